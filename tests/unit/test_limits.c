/* The limits that are too dear to reach with real hosts and real keys. */
#include "rig.h"

#include "api/api.h"
#include "base/limits.h"
#include "core/primitives/store/store.h"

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
  store_in(hub)->key_count += MAX_KEYS - 1;
  OK(coord_store_put(coordinator, "last", number(1), NULL));
  FAILS(coord_store_put(coordinator, "more", number(1), NULL), COORD_LIMIT, "16777216");
  FAILS(coord_store_add(coordinator, "more", 1, NULL, NULL), COORD_LIMIT, "16777216");
  OK(coord_store_put(coordinator, "last", number(2), NULL));
  OK(coord_store_delete(coordinator, "last", NULL, NULL));
  OK(coord_store_put(coordinator, "more", number(1), NULL));
}

static void a_value_with_too_many_items_is_refused_as_they_are_declared(void **state) {
  coord_value *value = NULL;
  OK(coord_value_new(&value));
  OK(coord_value_add_list(value, COORD_MAX_ITEMS - 2));
  OK(coord_value_add_map(value, 1));
  OK(coord_value_add_int(value, 1));
  assert_int_equal(coord_value_add_list(value, 1), COORD_LIMIT);
  assert_int_equal(coord_value_add_nil(value), COORD_LIMIT);
  coord_value_clear(value);
  OK(coord_value_add_list(value, COORD_MAX_ITEMS));
  coord_value_free(value);
}

/* The value is made to count nearly all of that as written. */
static void a_value_is_refused_before_its_tree_outgrows_the_limit(void **state) {
  static const char text[1000];
  coord_value *value = NULL;
  OK(coord_value_new(&value));
  OK(coord_value_add_list(value, 2));
  value->draft->tree.size = MAX_TREE_BYTES - sizeof text;
  assert_int_equal(coord_value_add_bytes(value, text, sizeof text), COORD_LIMIT);
  assert_non_null(strstr(coord_error_message(), "at most 1 GiB"));
  coord_value_free(value);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_host_past_the_limit_is_told_so_at_once_and_one_that_leaves_makes_room),
      cmocka_unit_test(a_key_past_the_limit_is_refused_and_deleting_one_makes_room),
      cmocka_unit_test(a_value_with_too_many_items_is_refused_as_they_are_declared),
      cmocka_unit_test(a_value_is_refused_before_its_tree_outgrows_the_limit),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
