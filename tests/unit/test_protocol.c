/* The messages behind each step of a run, as traces that document the protocol. */
#include "rig.h"

#include <signal.h>

static void do_nothing(coord_client *client, int64_t rank) {
}

static void stay(coord_client *client, int64_t rank) {
  (void)coord_serve(client, NULL);
}

static void settle(void) {
  OK(coord_sleep(coordinator, 0.05, NULL));
}

STAGED(an_agent_says_hello_and_attaches, .hosts = 1) {
  rig_trace_begin();
  add_host();
  settle();
  assert_string_equal(rig_trace_end(), "agent1 > hub: hello\n"
                                       "hub > agent1: hello\n"
                                       "agent1 > hub: worker attach\n"
                                       "hub > agent1: reply ok\n");
}

STAGED(a_worker_on_the_coordinators_host_links_to_the_hub_itself, .hosts = 1) {
  declare(1);
  rig_trace_begin();
  launch(0, stay);
  settle();
  assert_string_equal(rig_trace_end(), "hub > agent0: spawn\n"
                                       "agent0 > hub: event started\n"
                                       "w/0 > agent0: hello\n"
                                       "agent0 > w/0: hello\n"
                                       "w/0 > hub: hello\n"
                                       "hub > w/0: hello\n"
                                       "w/0 > hub: worker attach\n"
                                       "hub > w/0: reply ok\n");
}

STAGED(a_worker_on_another_host_goes_through_its_agent, .hosts = 2) {
  declare(1);
  rig_trace_begin();
  launch_on(1, 0, do_nothing);
  assert_int_equal(await_exit(0), 0);
  assert_string_equal(rig_trace_end(), "hub > agent1: spawn\n"
                                       "agent1 > hub: event started\n"
                                       "w/0 > agent1: hello\n"
                                       "agent1 > w/0: hello\n"
                                       "w/0 > agent1: worker attach\n"
                                       "agent1 > hub: worker attach\n"
                                       "hub > agent1: reply ok\n"
                                       "agent1 > w/0: reply ok\n"
                                       "agent1 > hub: unlinked\n"
                                       "agent1 > hub: event exited\n");
}

static void time_out(coord_client *client, int64_t rank) {
  rig_trace_begin();
  FAILS(coord_store_wait(client, "never", WITHIN(0.1), NULL), COORD_TIMEOUT, "never");
  FAILS(coord_store_wait(client, "never", WITHIN(0), NULL), COORD_TIMEOUT, "never");
  assert_string_equal(rig_trace_end(), "w/0 > hub: store wait\n"
                                       "w/0 > hub: cancel\n"
                                       "hub > w/0: reply timeout\n"
                                       "w/0 > hub: store wait\n"
                                       "hub > w/0: reply timeout\n");
}

STAGED(a_timeout_asks_the_hub_to_withdraw_and_a_try_does_not_need_to, .hosts = 1) {
  launch_all(1, time_out);
  finish();
}

static void publish_bulk(coord_client *client, int64_t rank) {
  coord_buffer *buffer = NULL;
  coord_value *got = NULL;
  OK(coord_buffer_open(client, "b", 1, NULL, &buffer));
  OK(coord_sleep(client, 0.01 + 0.02 * (double)rank, NULL));
  if (rank == 0) {
    rig_trace_begin();
    OK(coord_buffer_put(buffer, 0, floats(100000, 1), NULL, NULL));
    OK(coord_sleep(client, 0.1, NULL));
    return;
  }
  OK(coord_buffer_get(buffer, 0, NULL, &got, NULL));
  assert_true(take_last_float(got) == 1);
  assert_string_equal(rig_trace_end(), "w/0 > agent1: buffer put (bulk)\n"
                                       "agent1 > hub: buffer put (claim)\n"
                                       "hub > agent1: reply ok\n"
                                       "agent1 > w/0: reply ok\n"
                                       "w/1 > agent1: buffer get\n"
                                       "agent1 > hub: buffer get\n"
                                       "hub > agent1: reply ok (claim)\n"
                                       "agent1 > w/1: reply ok (bulk)\n");
}

STAGED(a_large_value_stays_with_its_writers_agent, .hosts = 2) {
  declare(2);
  launch_on(1, 0, publish_bulk);
  launch_on(1, 1, publish_bulk);
  finish();
}

static void fetch_bulk(coord_client *client, int64_t rank) {
  coord_buffer *buffer = NULL;
  OK(coord_buffer_open(client, "b", 1, NULL, &buffer));
  OK(coord_sleep(client, 0.03, NULL));
  rig_trace_begin();
  OK(coord_buffer_get(buffer, 0, NULL, NULL, NULL));
  OK(coord_sleep(client, 0.01, NULL));
  assert_string_equal(rig_trace_end(), "w/1 > agent2: buffer get\n"
                                       "agent2 > hub: buffer get\n"
                                       "hub > agent2: fetch\n"
                                       "hub > agent2: reply ok (claim)\n"
                                       "agent2 > agent1: hello\n"
                                       "agent2 > agent1: want\n"
                                       "agent1 > agent2: hello\n"
                                       "agent1 > agent2: bucket (bulk)\n"
                                       "agent2 > w/1: reply ok (bulk)\n"
                                       "agent2 > hub: fetched\n");
}

STAGED(a_large_value_goes_from_agent_to_agent_and_not_through_the_hub, .hosts = 3) {
  declare(2);
  launch_on(1, 0, publish_bulk);
  launch_on(2, 1, fetch_bulk);
  finish();
}

static void echo(coord_request *request, const coord_value *args, void *data) {
  OK(coord_request_reply(request, args));
}

static void serve_echo(coord_client *client, int64_t rank) {
  OK(coord_handle(client, "echo", echo, NULL));
  OK(coord_serve(client, NULL));
}

static void call_twice(coord_client *client, int64_t rank) {
  OK(coord_sleep(client, 0.01, NULL));
  rig_trace_begin();
  OK(coord_call(client, "w/1", "echo", NULL, NULL, NULL));
  OK(coord_call(client, "w/1", "echo", NULL, NULL, NULL));
  assert_string_equal(rig_trace_end(), "w/0 > hub: worker locate\n"
                                       "hub > w/0: reply ok\n"
                                       "w/0 > w/1: hello\n"
                                       "w/0 > w/1: call\n"
                                       "w/1 > w/0: hello\n"
                                       "w/1 > w/0: reply ok\n"
                                       "w/0 > w/1: call\n"
                                       "w/1 > w/0: reply ok\n");
}

STAGED(callers_look_a_worker_up_once_and_then_talk_to_it_directly, .hosts = 2) {
  declare(2);
  launch(0, call_twice);
  launch(1, serve_echo);
  assert_int_equal(await_exit(0), 0);
}

static void pass_many(coord_client *client, int64_t rank) {
  coord_barrier *barrier = NULL;
  OK(coord_barrier_open(client, "b", NULL, 0, NULL, &barrier));
  for (int64_t expected = 1, generation = 0; expected <= 300; expected++) {
    if (expected == 10 && rank == 0)
      rig_trace_begin();
    OK(coord_barrier_wait(barrier, NULL, &generation));
    assert_int_equal(generation, expected);
    if (expected == 290 && rank == 0)
      assert_string_equal(rig_trace_end(), "");
  }
}

STAGED(a_barrier_on_one_host_soon_needs_no_message, .hosts = 1) {
  launch_all(3, pass_many);
  finish();
}

static void say_and_die(coord_client *client, int64_t rank) {
  coord_op *op = NULL;
  OK(coord_store_put(client, "last", number(7), WITH(.async = &op)));
  coord_sim_write(world, 0, "one\ntw", 6);
  coord_sim_write(world, 0, "o", 1);
  coord_sim_signal(world, coord_sim_pid(world), SIGSEGV);
  coord_sim_work(world, 1);
}

EVERYWHERE(an_end_is_told_after_all_that_the_process_wrote_and_sent) {
  coord_value *last = NULL;
  declare(2);
  launch(1, say_and_die);
  assert_int_equal(await_exit(1), 128 + SIGSEGV);
  assert_string_equal(output_so_far(), "one\ntwo\n");
  OK(coord_store_get(coordinator, "last", NULL, &last));
  assert_int_equal(take_number(last), 7);
}

static int64_t lines_written;

static void flood(coord_client *client, int64_t rank) {
  char line[1024];
  memset(line, 'x', sizeof line);
  line[sizeof line - 1] = '\n';
  for (lines_written = 0; lines_written < 8192; lines_written++)
    coord_sim_write(world, 0, line, sizeof line);
}

STAGED(output_waits_for_the_hubs_credit_and_none_is_lost, .hosts = 1) {
  launch_all(1, flood);
  OK(coord_sleep(coordinator, 10, NULL));
  assert_in_range(lines_written, 1000, 1500);
  finish();
  assert_int_equal(strlen(output_so_far()), 8192 * 1024);
}

STAGED(a_process_that_cannot_start_ends_with_the_reason, .hosts = 1) {
  launch_all(1, NULL);
  assert_string_equal(await_event("exited"), "there is no such program");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(an_agent_says_hello_and_attaches),
      cmocka_unit_test(a_worker_on_the_coordinators_host_links_to_the_hub_itself),
      cmocka_unit_test(a_worker_on_another_host_goes_through_its_agent),
      cmocka_unit_test(a_timeout_asks_the_hub_to_withdraw_and_a_try_does_not_need_to),
      cmocka_unit_test(a_large_value_stays_with_its_writers_agent),
      cmocka_unit_test(a_large_value_goes_from_agent_to_agent_and_not_through_the_hub),
      cmocka_unit_test(callers_look_a_worker_up_once_and_then_talk_to_it_directly),
      cmocka_unit_test(a_barrier_on_one_host_soon_needs_no_message),
      cmocka_unit_test(an_end_is_told_after_all_that_the_process_wrote_and_sent),
      cmocka_unit_test(output_waits_for_the_hubs_credit_and_none_is_lost),
      cmocka_unit_test(a_process_that_cannot_start_ends_with_the_reason),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
