/* Several hosts, incarnations, and what follows when either is lost. */
#include "rig.h"

#include "api/api.h"

#include <signal.h>

static void stay(coord_client *client, int64_t rank) {
  announce(client, "up");
  (void)coord_serve(client, NULL);
}

static bool alive(int64_t pid) {
  return coord_sim_signal(world, pid, 0);
}

static void pause_for(double seconds) {
  OK(coord_sleep(coordinator, seconds, NULL));
}

STAGED(a_silent_host_is_lost_after_lost_after, .hosts = 2) {
  set_lost_after(8);
  pause_for(100.5);
  double crashed = coord_sim_now(world);
  assert_true(coord_sim_crash(world, 1));
  assert_string_equal(await_event("host_lost"), "it was silent for 8 s");
  assert_in_range((int)((coord_sim_now(world) - crashed) * 10), 80, 90);
}

STAGED(a_short_partition_loses_nothing, .hosts = 2) {
  set_lost_after(8);
  declare(2);
  launch(1, stay);
  await_key(coordinator, "up");
  double cut = coord_sim_now(world);
  assert_true(coord_sim_partition(world, 1, 6));
  order_stop(1);
  finish();
  assert_true(coord_sim_now(world) >= cut + 6);
  assert_true(alive(agent_pid(1)));
}

STAGED(an_agent_that_loses_the_coordinator_kills_its_workers, .hosts = 2) {
  set_lost_after(8);
  declare(2);
  launch(1, stay);
  await_key(coordinator, "up");
  int64_t worker = pid_of(1);
  assert_true(coord_sim_partition(world, 1, 1000));
  await_event("host_lost");
  pause_for(3);
  assert_false(alive(worker) || alive(agent_pid(1)));
}

STAGED(a_coordinator_that_was_held_up_blames_no_host, .hosts = 1) {
  set_lost_after(8);
  pause_for(1);
  coord_sim_work(world, 1000);
  pause_for(20);
  launch_all(1, stay);
  await_key(coordinator, "up");
}

static void compute(coord_client *client, int64_t rank) {
  coord_sim_work(world, 3600);
  announce(client, "done");
}

STAGED(a_worker_that_computes_for_an_hour_is_not_taken_for_dead, .hosts = 2) {
  set_lost_after(8);
  launch_all(2, compute);
  finish();
}

static void publish(coord_client *client, int64_t rank) {
  coord_buffer *buffer = NULL;
  OK(coord_buffer_open(client, "b", 2, NULL, &buffer));
  OK(coord_buffer_put(buffer, 0, floats(1000000, 5), NULL, NULL));
  OK(coord_buffer_put(buffer, 1, number(6), NULL, NULL));
}

static void read_published(coord_client *client, int64_t rank) {
  coord_buffer *buffer = NULL;
  coord_value *value = NULL;
  OK(coord_buffer_open(client, "b", 0, NULL, &buffer));
  OK(coord_buffer_get(buffer, 0, NULL, &value, NULL));
  assert_true(take_last_float(value) == 5);
}

STAGED(a_large_value_outlives_its_writer_but_not_its_host, .hosts = 3) {
  coord_buffer *buffer = NULL;
  set_lost_after(8);
  declare(3);
  launch(1, publish);
  finish();
  launch(2, read_published);
  finish();
  coord_sim_crash(world, 1);
  await_event("host_lost");
  OK(coord_buffer_open(coordinator, "b", 0, NULL, &buffer));
  FAILS(coord_buffer_get(buffer, 0, NULL, NULL, NULL), COORD_PEER_LOST, "host is lost");
  OK(coord_buffer_get(buffer, 1, NULL, NULL, NULL));
}

STAGED(a_get_that_is_on_its_way_to_a_crashed_host_fails, .hosts = 2) {
  coord_buffer *buffer = NULL;
  set_lost_after(8);
  declare(2);
  launch(1, publish);
  finish();
  OK(coord_buffer_open(coordinator, "b", 0, NULL, &buffer));
  coord_sim_crash(world, 1);
  FAILS(coord_buffer_get(buffer, 0, NULL, NULL, NULL), COORD_PEER_LOST, "host is lost");
}

STAGED(a_slow_transfer_is_not_taken_for_silence, .hosts = 2, .bandwidth = 1e5) {
  coord_buffer *buffer = NULL;
  set_lost_after(8);
  declare(2);
  launch(1, publish);
  finish();
  double began = coord_sim_now(world);
  OK(coord_buffer_open(coordinator, "b", 0, NULL, &buffer));
  OK(coord_buffer_get(buffer, 0, NULL, NULL, NULL));
  assert_in_range((int)(coord_sim_now(world) - began), 40, 41);
  pause_for(20);
  assert_true(alive(agent_pid(1)));
}

static void meet(coord_client *client, int64_t rank) {
  coord_barrier *barrier = NULL;
  OK(coord_barrier_open(client, "b", NULL, 0, NULL, &barrier));
  OK(coord_barrier_wait(barrier, NULL, NULL));
}

STAGED(a_new_host_takes_a_lost_ones_workers, .hosts = 2) {
  set_lost_after(8);
  declare(2);
  launch(0, meet);
  launch(1, stay);
  await_key(coordinator, "up");
  coord_sim_crash(world, 1);
  await_event("host_lost");
  launch_on(add_host(), 1, meet);
  finish();
}

static void hold(coord_request *request, const coord_value *args, void *client) {
  announce(client, "called");
}

static void never_answer(coord_client *client, int64_t rank) {
  OK(coord_handle(client, "hold", hold, client));
  (void)coord_serve(client, NULL);
}

static void call_in_vain(coord_client *client, int64_t rank) {
  FAILS(coord_call(client, "w/1", "hold", NULL, NULL, NULL), COORD_PEER_LOST, "w/1");
}

STAGED(a_call_to_a_worker_on_a_crashed_host_fails, .hosts = 3) {
  set_lost_after(8);
  declare(3);
  launch(1, never_answer);
  launch(2, call_in_vain);
  await_key(coordinator, "called");
  coord_sim_crash(world, 1);
  assert_int_equal(await_exit(2), 0);
}

EVERYWHERE(the_death_of_an_agent_ends_its_workers_and_not_the_coordinator) {
  launch_all(1, stay);
  await_key(coordinator, "up");
  int64_t worker = pid_of(0);
  coord_sim_signal(world, agent_pid(0), SIGKILL);
  coord_sim_work(world, 1); /* so that the ends of both links are seen in one step */
  await_event("host_lost");
  announce(coordinator, "still here");
  assert_false(alive(worker));
}

static void write_late(coord_client *client, int64_t rank) {
  announce(client, "up");
  coord_sim_work(world, 5);
  FAILS(coord_store_put(client, "late", number(1), NULL), COORD_DENIED, "replaced");
  coord_sim_write(world, 0, "refused\n", 8);
}

static void do_nothing(coord_client *client, int64_t rank) {
}

EVERYWHERE(an_earlier_incarnation_is_refused) {
  launch_all(1, write_late);
  await_key(coordinator, "up");
  launch(0, do_nothing);
  assert_string_equal(await_event("output"), "refused\n");
  FAILS(coord_store_wait(coordinator, "late", WITHIN(0), NULL), COORD_TIMEOUT, "");
}

static int visit(void *data) {
  coord_client *client = NULL;
  coord_connect_options options = {.size = sizeof options, .address = coordinator_address()};
  OK(coord_connect(&options, &client));
  coord_engine *engine = coord_client_engine(client);
  engine_enter(engine);
  FAILS(engine_attach_client(engine, "w/0", 0, INFINITY), COORD_EXISTS, "attached already");
  FAILS(engine_attach_client(engine, "w/9", 0, INFINITY), COORD_NOT_FOUND, "no worker 'w/9'");
  engine_leave(engine);
  assert_string_equal(coord_client_name(client), "guest/0");
  FAILS(perform(client, OP_CONTROL_RESET, NULL, ARGS(0), NULL, OUTPUTS(0)), COORD_DENIED, "only");
  announce(client, "visited");
  coord_client_close(client);
  return 0;
}

EVERYWHERE(a_guest_can_attach_but_not_as_a_worker_that_is_there) {
  launch_all(1, stay);
  await_key(coordinator, "up");
  OK(coord_sim_start(world, 5, &(coord_sim_program){.main = visit}, NULL));
  await_key(coordinator, "visited");
}

static void send_nonsense(coord_client *client, int64_t rank) {
  struct message order = {.type = MSG_SPAWN, .to = HUB_ID};
  OK(node_send(client->endpoint->node, &order));
  FAILS(coord_store_wait(client, "never", NULL, NULL), COORD_PEER_LOST, "out of reach");
}

STAGED(a_message_that_is_not_for_the_hub_closes_that_link_alone, .hosts = 1) {
  declare(2);
  launch(0, send_nonsense);
  launch(1, compute);
  finish();
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_silent_host_is_lost_after_lost_after),
      cmocka_unit_test(a_short_partition_loses_nothing),
      cmocka_unit_test(an_agent_that_loses_the_coordinator_kills_its_workers),
      cmocka_unit_test(a_coordinator_that_was_held_up_blames_no_host),
      cmocka_unit_test(a_worker_that_computes_for_an_hour_is_not_taken_for_dead),
      cmocka_unit_test(a_large_value_outlives_its_writer_but_not_its_host),
      cmocka_unit_test(a_get_that_is_on_its_way_to_a_crashed_host_fails),
      cmocka_unit_test(a_slow_transfer_is_not_taken_for_silence),
      cmocka_unit_test(a_new_host_takes_a_lost_ones_workers),
      cmocka_unit_test(a_call_to_a_worker_on_a_crashed_host_fails),
      cmocka_unit_test(the_death_of_an_agent_ends_its_workers_and_not_the_coordinator),
      cmocka_unit_test(an_earlier_incarnation_is_refused),
      cmocka_unit_test(a_guest_can_attach_but_not_as_a_worker_that_is_there),
      cmocka_unit_test(a_message_that_is_not_for_the_hub_closes_that_link_alone),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
