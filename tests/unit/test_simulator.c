/* The simulator itself: its clock, its faults, its disk, and that one seed gives one history. */
#include "rig.h"

#include "api/api.h"

#include <signal.h>
#include <stdlib.h>

static char *history;

static void chatter(coord_client *client, int64_t rank) {
  for (int i = 0; i < 10; i++)
    OK(coord_store_add(client, "sum", 1, NULL, NULL));
}

static void record_history(void) {
  rig_trace_begin();
  launch_all(4, chatter);
  finish();
  history = strdup(rig_trace_end());
}

static char *history_of(uint64_t seed) {
  play((struct staging){.seed = seed, .hosts = 3, .delay_chance = 0.2}, record_history);
  return history;
}

static void one_seed_gives_one_history(void **state) {
  char *histories[] = {history_of(1), history_of(1), history_of(2)};
  assert_string_equal(histories[0], histories[1]);
  assert_string_not_equal(histories[0], histories[2]);
  for (int i = 0; i < 3; i++)
    free(histories[i]);
}

static void time_a_round_trip(coord_client *client, int64_t rank) {
  double began = coord_client_now(client);
  OK(coord_store_get(client, "k", NULL, NULL));
  int microseconds = (int)((coord_client_now(client) - began) * 1e6);
  assert_in_range(microseconds, rank ? 100 : 3, rank ? 131 : 5);
}

STAGED(a_round_trip_takes_twice_the_latency, .hosts = 2) {
  launch_all(2, time_a_round_trip);
  finish();
}

static void poll_the_clock(coord_client *client, int64_t rank) {
  while (coord_client_now(client) < 2)
    continue;
  announce(client, "late");
}

STAGED(loops_that_poll_see_time_pass, .hosts = 1) {
  coord_op *op = NULL;
  launch_all(1, poll_the_clock);
  OK(coord_store_wait(coordinator, "late", WITH(.async = &op), NULL));
  while (!coord_op_ready(op))
    continue;
  assert_float_equal(coord_sim_now(world), 2, 0.01);
}

static void nap(coord_client *client, int64_t rank) {
  announce(client, "up");
  OK(coord_sleep(client, 1, NULL));
}

STAGED(a_stalled_or_suspended_process_does_nothing_meanwhile, .hosts = 1) {
  launch_all(2, nap);
  OK(coord_sleep(coordinator, 0.5, NULL));
  assert_true(coord_sim_stall(world, pid_of(0), 10));
  assert_true(coord_sim_signal(world, pid_of(1), SIGSTOP));
  assert_true(coord_sim_has_pending(world, 30));
  assert_int_equal(await_exit(0), 0);
  assert_float_equal(coord_sim_now(world), 10.5, 0.01);
  assert_true(coord_sim_signal(world, pid_of(1), SIGCONT));
  finish();
  assert_false(coord_sim_has_pending(world, 30));
}

static int saves_acknowledged;

static coord_client *open_disk(void) {
  coord_engine *engine = NULL;
  OK(coord_engine_new(NULL, &engine));
  coord_client *client = coord_engine_client(engine);
  coord_value *path = number(0);
  coord_value_clear(path);
  OK(value_add_text(path, "keys"));
  OK(perform(client, OP_CONTROL_STORAGE, NULL, ARGS({true, .value = path}), NULL, OUTPUTS(0)));
  return client;
}

static int save_until_killed(void *data) {
  coord_client *client = open_disk();
  OK(coord_store_put(client, "plain", number(1), NULL));
  for (saves_acknowledged = 0;; saves_acknowledged++)
    OK(coord_store_put(client, "step", number(saves_acknowledged + 1), WITH(.durable = true)));
  return 0;
}

static int find_what_was_saved(void *data) {
  coord_client *client = open_disk();
  coord_value *step = NULL;
  OK(coord_store_get(client, "step", NULL, &step));
  assert_int_equal(take_number(step), saves_acknowledged);
  FAILS(coord_store_wait(client, "plain", WITHIN(0), NULL), COORD_TIMEOUT, "");
  saves_acknowledged = -1;
  return 0;
}

STAGED(the_disk_keeps_what_was_synced_and_loses_the_rest, .hosts = 1) {
  int64_t pid = 0;
  OK(coord_sim_start(world, 1, &(coord_sim_program){.main = save_until_killed}, &pid));
  OK(coord_sleep(coordinator, 0.1, NULL));
  assert_true(saves_acknowledged > 10 && coord_sim_signal(world, pid, SIGKILL));
  OK(coord_sim_start(world, 1, &(coord_sim_program){.main = find_what_was_saved}, NULL));
  OK(coord_sleep(coordinator, 0.1, NULL));
  assert_int_equal(saves_acknowledged, -1);
}

static int work_for_ever(void *simulation) {
  for (;;)
    coord_sim_work(simulation, 1);
  return 0;
}

static void note_end(void *data, int status, int signal) {
  saves_acknowledged = signal;
}

static void a_run_stops_at_its_bounds_and_when_no_event_is_left(void **state) {
  coord_sim *own = NULL;
  int64_t pid = 0;
  coord_sim_options options = {.size = sizeof options};
  FAILS(coord_sim_new(&options, &own), COORD_INVALID, "bandwidth");
  options.bandwidth = INFINITY;
  OK(coord_sim_new(&options, &own));
  OK(coord_sim_start(own, 0, &(coord_sim_program){work_for_ever, note_end, own}, &pid));
  assert_int_equal(coord_sim_run(own, 50, UINT64_MAX), COORD_SIM_OUT_OF_TIME);
  assert_true(coord_sim_now(own) == 50);
  assert_int_equal(coord_sim_run(own, INFINITY, 100), COORD_SIM_OUT_OF_EVENTS);
  assert_true(coord_sim_crash(own, 0));
  assert_int_equal(coord_sim_run(own, INFINITY, UINT64_MAX), COORD_SIM_IDLE);
  assert_int_equal(saves_acknowledged, SIGKILL);
  FAILS(coord_sim_start(own, 0, &(coord_sim_program){.main = work_for_ever}, NULL), COORD_PEER_LOST,
        "crashed");
  coord_sim_free(own);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(one_seed_gives_one_history),
      cmocka_unit_test(a_round_trip_takes_twice_the_latency),
      cmocka_unit_test(loops_that_poll_see_time_pass),
      cmocka_unit_test(a_stalled_or_suspended_process_does_nothing_meanwhile),
      cmocka_unit_test(the_disk_keeps_what_was_synced_and_loses_the_rest),
      cmocka_unit_test(a_run_stops_at_its_bounds_and_when_no_event_is_left),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
