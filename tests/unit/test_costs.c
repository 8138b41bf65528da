/* What is withdrawn or destroyed is freed, and what piles up has a bound. Under the simulator the
 * hub and all workers have one heap, which is measured whole. */
#include "rig.h"

#include <coord/params.h>
#include <coord/team.h>

#include <malloc.h>

enum { WORKERS = 3, WARMING = 100, ROUNDS = 400, SLACK = 16 << 10 };

typedef void round_body(coord_client *client, int64_t rank, coord_barrier *barrier);

static round_body *each_round;
static coord_value *tensors[WORKERS];
static coord_tensor *key;

static void repeat(coord_client *client, int64_t rank) {
  coord_barrier *barrier = NULL;
  size_t warm = 0;
  OK(coord_barrier_open(client, "b", NULL, 0, NULL, &barrier));
  for (int round = 1; round <= WARMING + ROUNDS; round++) {
    each_round(client, rank, barrier);
    OK(coord_sleep(client, 0.01, NULL)); /* in virtual time, for what is still on its way */
    OK(coord_barrier_wait(barrier, NULL, NULL));
    warm = round == WARMING ? mallinfo2().uordblks : warm;
  }
  assert_in_range(mallinfo2().uordblks, 0, warm + SLACK);
  OK(coord_barrier_wait(barrier, NULL, NULL));
}

static void check_flat(round_body *body) {
  each_round = body;
  for (int rank = 0; rank < WORKERS; rank++)
    tensors[rank] = floats(4, 1);
  OK(coord_tensor_new(COORD_U64, 1, (uint64_t[]){1}, &key));
  launch_all(WORKERS, repeat);
  finish();
  coord_tensor_free(key);
}

/* The others may be in a call, or have messages on the way. */
static void destroy_from_rank_0(coord_object *object, int64_t rank) {
  if (rank == 0)
    OK(coord_object_destroy(object, NULL));
  coord_object_close(object);
}

/* The last rank is sent to, and never opens the team. */
static void use_a_team(coord_client *client, int64_t rank, coord_barrier *barrier) {
  coord_team *team = NULL;
  if (rank < WORKERS - 1)
    OK(coord_team_open(client, NULL, NULL, &team));
  OK(coord_barrier_wait(barrier, NULL, NULL));
  if (!team)
    return;
  for (int64_t to = 0; to < WORKERS; to++)
    (void)coord_team_send(team, to, tensors[rank], NULL);
  destroy_from_rank_0(team, rank);
}

static void use_a_gossip(coord_client *client, int64_t rank, coord_barrier *barrier) {
  coord_gossip *gossip = NULL;
  OK(coord_gossip_open(client, "g", "push_sum", INT64_MAX, NULL, &gossip));
  if (rank == 1)
    OK(coord_gossip_leave(gossip, NULL));
  OK(coord_barrier_wait(barrier, NULL, NULL));
  for (int i = 0; i < 2 * rank; i++)
    (void)coord_gossip_mix(gossip, tensors[rank], NULL, NULL);
  destroy_from_rank_0(gossip, rank);
}

/* Its server never serves. */
static coord_params *pull_in_vain(coord_client *client) {
  coord_params_spec spec = COORD_PARAMS_SPEC_INIT;
  coord_params *params = NULL;
  spec.servers = "w/1";
  OK(coord_params_open(client, "p", &spec, NULL, &params));
  FAILS(coord_params_pull(params, (coord_params_request){.keys = key}, WITHIN(1e-3), NULL, NULL),
        COORD_TIMEOUT, "");
  return params;
}

static void use_a_table(coord_client *client, int64_t rank, coord_barrier *barrier) {
  coord_params *params = pull_in_vain(client);
  OK(coord_barrier_wait(barrier, NULL, NULL));
  (void)coord_params_pull(params, (coord_params_request){.keys = key}, WITHIN(0), NULL, NULL);
  destroy_from_rank_0(params, rank);
}

static void time_out(coord_client *client, int64_t rank, coord_barrier *barrier) {
  enum { OBJECTS = 4 };
  static int64_t fresh;
  const int64_t cells[] = {fresh % 4000, fresh % 4000 + 1};
  coord_options any = *WITHIN(1e-3);
  coord_object *objects[OBJECTS] = {pull_in_vain(client), NULL, NULL, NULL};
  any.any = true;
  OK(coord_flags_open(client, "f", 4096, 4096, false, NULL, &objects[1]));
  OK(coord_counters_open(client, "n", 1, NULL, &objects[2]));
  OK(coord_team_open(client, NULL, NULL, &objects[3]));
  FAILS(coord_flags_wait(objects[1], (coord_cells){cells, 2, cells, 2}, &any, NULL), COORD_TIMEOUT,
        "");
  FAILS(coord_counters_wait_min(objects[2], ++fresh, WITHIN(1e-3), NULL), COORD_TIMEOUT, "");
  FAILS(coord_team_recv(objects[3], 0, tensors[rank], WITHIN(1e-3)), COORD_TIMEOUT, "");
  FAILS(coord_call(client, "w/1", "unhandled", NULL, WITHIN(1e-3), NULL), COORD_TIMEOUT, "");
  for (size_t i = 0; i < OBJECTS; i++)
    coord_object_close(objects[i]);
}

EVERYWHERE(a_destroyed_team_leaves_nothing) {
  check_flat(use_a_team);
}

EVERYWHERE(a_destroyed_gossip_leaves_nothing) {
  check_flat(use_a_gossip);
}

EVERYWHERE(a_destroyed_table_leaves_nothing) {
  check_flat(use_a_table);
}

EVERYWHERE(waits_that_time_out_leave_nothing) {
  check_flat(time_out);
}

/* A value that has been received is shared by the calls that it is given to. */
static coord_value *received(uint64_t bytes) {
  coord_value *value = NULL;
  OK(coord_store_put(coordinator, "large", floats(bytes / sizeof(float), 1), NULL));
  OK(coord_store_get(coordinator, "large", NULL, &value));
  return value;
}

STAGED(unanswered_calls_to_one_worker_hold_4_gib, .hosts = 1) {
  coord_value *args = received(32 << 20);
  coord_op *ops[128];
  declare(2);
  for (size_t i = 0; i < 128; i++)
    OK(coord_call(coordinator, "w/0", "m", args, WITH(.async = &ops[i]), NULL));
  FAILS(coord_call(coordinator, "w/0", "m", args, NULL, NULL), COORD_LIMIT, "4096 MiB");
  FAILS(coord_call(coordinator, "w/1", "m", args, WITHIN(0), NULL), COORD_TIMEOUT, "");
  for (size_t i = 0; i < 128; i++) {
    coord_op_cancel(ops[i]);
    coord_op_free(ops[i]);
  }
  FAILS(coord_call(coordinator, "w/0", "m", args, WITHIN(0), NULL), COORD_TIMEOUT, "");
  coord_value_free(args);
}

STAGED(a_watch_fails_as_soon_as_it_is_256_mib_behind, .hosts = 1) {
  coord_value *value = received(1 << 20);
  coord_watch *watches[2];
  for (size_t i = 0; i < 2; i++)
    OK(coord_store_watch(coordinator, "k", NULL, &watches[i]));
  for (int i = 0; i < 300; i++) {
    OK(coord_store_put(coordinator, "k", value, NULL));
    OK(coord_watch_next(watches[0], NULL, NULL));
  }
  FAILS(coord_watch_next(watches[1], NULL, NULL), COORD_LIMIT, "256 MiB");
  coord_value_free(value);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_destroyed_team_leaves_nothing),
      cmocka_unit_test(a_destroyed_gossip_leaves_nothing),
      cmocka_unit_test(a_destroyed_table_leaves_nothing),
      cmocka_unit_test(waits_that_time_out_leave_nothing),
      cmocka_unit_test(unanswered_calls_to_one_worker_hold_4_gib),
      cmocka_unit_test(a_watch_fails_as_soon_as_it_is_256_mib_behind),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
