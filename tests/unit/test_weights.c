/* How a large value of a buffer or a queue reaches readers on other hosts. */
#include "rig.h"

#include "core/bulk/object_store.h"

#include <signal.h>
#include <stdio.h>

/* At this bandwidth a bucket takes a tenth of a second. */
enum { BUCKETS = 20, FLOATS = BUCKETS * BUCKET_BYTES / 4 - 100, BANDWIDTH = 10 * BUCKET_BYTES };

static int lines_with(const char *trace, const char *text) {
  int count = 0;
  for (; (trace = strstr(trace, text)); trace++)
    count++;
  return count;
}

static int buckets_between(const char *trace, unsigned from, unsigned to) {
  char line[64];
  (void)snprintf(line, sizeof line, "agent%u > agent%u: bucket (bulk)", from, to);
  return lines_with(trace, line);
}

static coord_buffer *weights(coord_client *client) {
  coord_buffer *buffer = NULL;
  OK(coord_buffer_open(client, "weights", 1, NULL, &buffer));
  return buffer;
}

static void publish(coord_client *client, int64_t rank) {
  OK(coord_buffer_put(weights(client), 0, floats(FLOATS, 5), NULL, NULL));
}

/* Readers ask in the order of their ranks. */
static coord_status get_in_turn(coord_client *client, int64_t rank, coord_value **value) {
  OK(coord_sleep(client, 0.002 * (double)rank, NULL));
  return coord_buffer_get(weights(client), 0, NULL, value, NULL);
}

static void read_weights(coord_client *client, int64_t rank) {
  coord_value *value = NULL;
  OK(get_in_turn(client, rank, &value));
  assert_true(take_last_float(value) == 5);
}

/* Rank 0 publishes on `origin` and ends. Then `each` readers start on every later host. */
static double start_readers(unsigned origin, unsigned hosts, unsigned each, worker_body *reader) {
  int64_t rank = 0;
  set_lost_after(30);
  declare(1 + (int64_t)(hosts - origin - 1) * each);
  launch_on(origin, rank++, publish);
  finish();
  rig_trace_begin();
  for (unsigned host = origin + 1; host < hosts; host++)
    for (unsigned i = 0; i < each; i++)
      launch_on(host, rank++, reader);
  return coord_sim_now(world);
}

static void check_chain(unsigned origin, unsigned hosts) {
  double began = start_readers(origin, hosts, 3, read_weights);
  finish();
  const char *trace = rig_trace_end();
  for (unsigned host = origin + 1; host < hosts; host++)
    assert_int_equal(buckets_between(trace, host - 1, host), BUCKETS);
  assert_int_equal(lines_with(trace, "bucket (bulk)"), BUCKETS * (hosts - origin - 1));
  assert_true(coord_sim_now(world) - began < 0.1 * (BUCKETS + hosts));
}

STAGED(it_crosses_to_each_host_once_and_all_hosts_pass_it_on_together, .hosts = 8,
       .bandwidth = BANDWIDTH) {
  check_chain(1, 8);
}

STAGED(from_the_coordinators_host_it_is_the_agent_that_sends, .hosts = 4, .bandwidth = BANDWIDTH) {
  check_chain(0, 4);
}

STAGED(it_does_so_without_shared_memory_too, .hosts = 4, .bandwidth = BANDWIDTH, .unshared = true) {
  check_chain(0, 4);
}

STAGED(what_main_puts_leaves_the_coordinator_once, .hosts = 4, .bandwidth = BANDWIDTH) {
  publish(coordinator, 0);
  rig_trace_begin();
  launch_all(8, read_weights);
  finish();
  const char *trace = rig_trace_end();
  assert_int_equal(lines_with(trace, "hub > agent1: bucket (bulk)"), BUCKETS);
  assert_int_equal(lines_with(trace, "bucket (bulk)"), 3 * BUCKETS);
}

STAGED(a_relay_that_is_cut_off_is_passed_by, .hosts = 5, .bandwidth = BANDWIDTH) {
  double began = start_readers(1, 5, 1, read_weights);
  OK(coord_sleep(coordinator, 1, NULL));
  assert_true(coord_sim_partition(world, 2, 20));
  assert_int_equal(await_exit(2), 0);
  assert_int_equal(await_exit(3), 0);
  assert_true(coord_sim_now(world) - began < 6);
  assert_int_equal(await_exit(1), 0);
  assert_int_equal(buckets_between(rig_trace_end(), 3, 4), BUCKETS);
}

STAGED(a_relay_that_dies_is_passed_by_at_once, .hosts = 5, .bandwidth = BANDWIDTH) {
  double began = start_readers(1, 5, 1, read_weights);
  OK(coord_sleep(coordinator, 1, NULL));
  coord_sim_signal(world, agent_pid(2), SIGKILL);
  assert_int_equal(await_exit(2), 0);
  assert_int_equal(await_exit(3), 0);
  assert_true(coord_sim_now(world) - began < 3.2);
  (void)rig_trace_end();
}

static void read_in_vain(coord_client *client, int64_t rank) {
  FAILS(get_in_turn(client, rank, NULL), COORD_PEER_LOST, "host is lost");
}

STAGED(readers_get_nothing_of_a_value_whose_host_is_lost_midway, .hosts = 5,
       .bandwidth = BANDWIDTH) {
  start_readers(1, 5, 2, read_in_vain);
  OK(coord_sleep(coordinator, 1, NULL));
  coord_sim_crash(world, 1);
  finish();
  (void)rig_trace_end();
}

STAGED(a_replaced_version_still_arrives_whole_and_is_then_freed_everywhere, .hosts = 4,
       .bandwidth = BANDWIDTH) {
  start_readers(1, 4, 1, read_weights);
  OK(coord_sleep(coordinator, 1, NULL));
  OK(coord_buffer_put(weights(coordinator), 0, number(6), NULL, NULL));
  finish();
  OK(coord_sleep(coordinator, 0.1, NULL));
  assert_int_equal(lines_with(rig_trace_end(), ": drop"), 3);
}

static void read_slowly(coord_client *client, int64_t rank) {
  coord_op *get = NULL;
  OK(coord_buffer_get(weights(client), 0, WITH(.async = &get), NULL, NULL));
  coord_sim_work(world, rank == 1 ? 1000 : 0);
  OK(coord_op_wait(get));
}

STAGED(a_reader_that_computes_holds_back_nobody, .hosts = 4, .bandwidth = BANDWIDTH) {
  double began = start_readers(1, 4, 1, read_slowly);
  assert_int_equal(await_exit(2), 0);
  assert_true(coord_sim_now(world) - began < 3);
  assert_int_equal(await_exit(1), 0);
  (void)rig_trace_end();
}

static coord_queue *jobs(coord_client *client) {
  coord_queue *queue = NULL;
  OK(coord_queue_open(client, "jobs", 1, NULL, &queue));
  return queue;
}

static void put_job(coord_client *client, int64_t rank) {
  OK(coord_queue_put(jobs(client), floats(FLOATS, 5), NULL));
}

static void lease_in_vain(coord_client *client, int64_t rank) {
  coord_queue *queue = jobs(client);
  FAILS(coord_queue_lease(queue, NULL, NULL, NULL), COORD_PEER_LOST, "host is lost");
  OK(coord_queue_put(queue, number(1), WITHIN(1)));
}

STAGED(a_lease_whose_value_is_lost_on_the_way_gives_its_place_back, .hosts = 3,
       .bandwidth = BANDWIDTH) {
  set_lost_after(8);
  declare(2);
  launch_on(1, 0, put_job);
  finish();
  launch_on(2, 1, lease_in_vain);
  OK(coord_sleep(coordinator, 1, NULL));
  coord_sim_crash(world, 1);
  finish();
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(it_crosses_to_each_host_once_and_all_hosts_pass_it_on_together),
      cmocka_unit_test(from_the_coordinators_host_it_is_the_agent_that_sends),
      cmocka_unit_test(it_does_so_without_shared_memory_too),
      cmocka_unit_test(what_main_puts_leaves_the_coordinator_once),
      cmocka_unit_test(a_relay_that_is_cut_off_is_passed_by),
      cmocka_unit_test(a_relay_that_dies_is_passed_by_at_once),
      cmocka_unit_test(readers_get_nothing_of_a_value_whose_host_is_lost_midway),
      cmocka_unit_test(a_replaced_version_still_arrives_whole_and_is_then_freed_everywhere),
      cmocka_unit_test(a_reader_that_computes_holds_back_nobody),
      cmocka_unit_test(a_lease_whose_value_is_lost_on_the_way_gives_its_place_back)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
