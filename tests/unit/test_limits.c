/* The limits that are too dear to reach with real hosts and real keys. */
#include "rig.h"

#include "api/api.h"
#include "base/limits.h"
#include "core/hub.h"

static unsigned joined, refused;

static int try_to_join(void *data) {
  coord_engine *engine = NULL;
  coord_engine_options options = {.size = sizeof options, .join = coordinator_address()};
  coord_status status = coord_engine_new(&options, &engine);
  joined += status == COORD_OK;
  refused += status == COORD_LIMIT && strstr(coord_error_message(), "at most 4096 hosts");
  if (status == COORD_OK)
    (void)coord_sleep(coord_engine_client(engine), 1, NULL);
  coord_engine_free(engine);
  return 0;
}

static void start_hosts(uint32_t first, uint32_t count) {
  for (uint32_t host = first; host < first + count; host++)
    OK(coord_sim_start(world, host, &(coord_sim_program){.main = try_to_join}, NULL));
  OK(coord_sleep(coordinator, 0.01, NULL));
}

STAGED(a_host_past_the_limit_is_told_so_at_once_and_one_that_leaves_makes_room, .hosts = 1) {
  start_hosts(1, MAX_HOSTS + 1);
  assert_int_equal(joined, MAX_HOSTS - 1);
  assert_int_equal(refused, 2);
  OK(coord_sleep(coordinator, 1, NULL));
  start_hosts(1, 1);
  assert_int_equal(joined, MAX_HOSTS);
}

/* So many keys would take gigabytes, so the store is made to count all but one as there. */
STAGED(a_key_past_the_limit_is_refused_and_deleting_one_makes_room, .hosts = 1) {
  struct hub *hub = engine_of(coordinator)->node.hub;
  hub->key_count += MAX_KEYS - 1;
  OK(coord_store_put(coordinator, "last", number(1), NULL));
  FAILS(coord_store_put(coordinator, "more", number(1), NULL), COORD_LIMIT, "16777216");
  FAILS(coord_store_add(coordinator, "more", 1, NULL, NULL), COORD_LIMIT, "16777216");
  OK(coord_store_put(coordinator, "last", number(2), NULL));
  OK(coord_store_delete(coordinator, "last", NULL, NULL));
  OK(coord_store_put(coordinator, "more", number(1), NULL));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_host_past_the_limit_is_told_so_at_once_and_one_that_leaves_makes_room),
      cmocka_unit_test(a_key_past_the_limit_is_refused_and_deleting_one_makes_room),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
