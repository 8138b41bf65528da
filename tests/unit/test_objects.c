/* The blocking C API of <coord/objects.h>, on every kind of link. */
#include "rig.h"

#include "base/value.h"

#define CELL(row, col) ((coord_cells){(int64_t[]){row}, 1, (int64_t[]){col}, 1})

static coord_barrier *barrier_of(coord_client *client) {
  coord_barrier *barrier = NULL;
  OK(coord_barrier_open(client, "b", "w", 0, NULL, &barrier));
  return barrier;
}

static coord_queue *queue_of(coord_client *client, int64_t capacity) {
  coord_queue *queue = NULL;
  OK(coord_queue_open(client, "q", capacity, NULL, &queue));
  return queue;
}

static void count_between_barriers(coord_client *client, int64_t rank) {
  coord_barrier *barrier = barrier_of(client);
  coord_counters *rounds = NULL;
  OK(coord_counters_open(client, "rounds", 4, NULL, &rounds));
  for (int64_t round = 1, seen = 0; round <= 20; round++) {
    OK(coord_counters_add(rounds, rank, 1, NULL, &seen));
    assert_int_equal(seen, round);
    OK(coord_barrier_wait(barrier, NULL, &seen));
    assert_int_equal(seen, round);
    OK(coord_counters_min(rounds, NULL, &seen));
    assert_true(seen >= round);
  }
}

EVERYWHERE(nobody_passes_a_barrier_before_all_have_come) {
  launch_all(4, count_between_barriers);
  finish();
}

static void wait_in_vain(coord_client *client, int64_t rank) {
  coord_barrier *barrier = barrier_of(client);
  FAILS(coord_barrier_wait(barrier, WITHIN(1), NULL), COORD_TIMEOUT, "missing: w/1");
  announce(client, "timed out");
  FAILS(coord_barrier_wait(barrier, NULL, NULL), COORD_PEER_LOST, "w/1 gave up");
}

EVERYWHERE(a_barrier_names_who_is_missing_and_breaks_when_none_will_come) {
  declare(2);
  launch(0, wait_in_vain);
  await_key(coordinator, "timed out");
  retire(1, "gave up");
  finish();
}

static void pass_once(coord_client *client, int64_t rank) {
  OK(coord_barrier_wait(barrier_of(client), NULL, NULL));
}

static void leave(coord_client *client, int64_t rank) {
  OK(coord_barrier_leave(barrier_of(client), NULL));
}

EVERYWHERE(a_barrier_forgets_a_dead_arrival_and_waits_for_the_replacement) {
  declare(3);
  launch(1, pass_once);
  OK(coord_sleep(coordinator, 1, NULL));
  kill_worker(1);
  launch(0, pass_once);
  launch(2, leave);
  int64_t waiting = pid_of(0);
  OK(coord_sleep(coordinator, 10, NULL));
  assert_true(coord_sim_signal(world, waiting, 0));
  launch(1, pass_once);
  finish();
}

static void take_turns(coord_client *client, int64_t rank) {
  coord_flags *flags = NULL;
  int64_t sum = 0;
  OK(coord_flags_open(client, "f", 1, 2, false, NULL, &flags));
  for (int64_t turn = rank; turn < 10; turn += 2) {
    if (turn)
      OK(coord_flags_take(flags, CELL(0, rank), NULL, NULL));
    OK(coord_store_add(client, "turns", 1, NULL, &sum));
    assert_int_equal(sum, turn + 1);
    OK(coord_flags_set(flags, CELL(0, 1 - rank), NULL));
  }
}

EVERYWHERE(taking_a_flag_hands_a_turn_over) {
  launch_all(2, take_turns);
  finish();
}

STAGED(flags_can_be_awaited_singly_and_clear, .hosts = 1) {
  coord_flags *flags = NULL;
  coord_cells row = {(int64_t[]){1}, 1, (int64_t[]){0, 1, 2}, 3};
  int64_t found[2];
  bool set = false;
  OK(coord_flags_open(coordinator, "f", 2, 3, true, NULL, &flags));
  OK(coord_flags_clear(flags, row, NULL));
  OK(coord_flags_wait(flags, row, WITH(.clear = true), NULL));
  OK(coord_flags_set(flags, CELL(1, 2), NULL));
  OK(coord_flags_wait(flags, row, WITH(.any = true), found));
  assert_true(found[0] == 1 && found[1] == 2);
  coord_op *op = NULL;
  OK(coord_flags_take(flags, row, WITH(.any = true, .async = &op), NULL));
  OK(coord_op_wait(op));
  OK(coord_flags_found(op, memset(found, 0, sizeof found)));
  assert_true(found[0] == 1 && found[1] == 2);
  coord_op_free(op);
  FAILS(coord_flags_take(flags, row, WITH(.clear = true), NULL), COORD_INVALID,
        "no option `clear`");
  OK(coord_flags_get(flags, row, NULL, &set));
  assert_false(set);
  OK(coord_flags_get(flags, CELL(0, 0), NULL, &set));
  assert_true(set);
  FAILS(coord_flags_set(flags, CELL(2, 0), NULL), COORD_INVALID, "row");
}

static void raise_counter(coord_client *client, int64_t rank) {
  coord_counters *counters = NULL;
  OK(coord_counters_open(client, "c", 0, NULL, &counters));
  OK(coord_counters_set(counters, rank, 5 + rank, NULL));
}

EVERYWHERE(an_open_without_options_waits_for_the_creator) {
  coord_counters *counters = NULL;
  int64_t value = 0;
  launch_all(2, raise_counter);
  OK(coord_sleep(coordinator, 1, NULL));
  OK(coord_counters_open(coordinator, "c", 2, NULL, &counters));
  OK(coord_counters_wait_min(counters, 5, NULL, &value));
  assert_int_equal(value, 5);
  OK(coord_counters_get(counters, 1, NULL, &value));
  assert_int_equal(value, 6);
  FAILS(coord_counters_open(coordinator, "c", 3, NULL, NULL), COORD_MISMATCH, "size");
  FAILS(coord_queue_open(coordinator, "c", 2, NULL, NULL), COORD_MISMATCH, "counters");
  finish();
  FAILS(coord_counters_wait_min(counters, 9, WITH(.from = "w/0,w/1"), NULL), COORD_PEER_LOST, "");
}

static void write_versions(coord_client *client, int64_t rank) {
  coord_buffer *buffer = NULL;
  int64_t version = 0;
  OK(coord_buffer_open(client, "m", 1, NULL, &buffer));
  OK(coord_buffer_put(buffer, 0, floats(5000, 1), NULL, &version));
  assert_int_equal(version, 1);
  OK(coord_buffer_put(buffer, 0, floats(5000, 2), WITH(.version = 7), NULL));
  FAILS(coord_buffer_put(buffer, 0, floats(5000, 3), WITH(.version = 7), NULL), COORD_INVALID, "7");
}

EVERYWHERE(a_buffer_gives_the_latest_version_and_can_fill_a_tensor) {
  coord_buffer *buffer = NULL;
  coord_value *into = floats(5000, 0);
  coord_value *copy = NULL;
  int64_t version = 0;
  declare(2);
  launch(1, write_versions);
  OK(coord_buffer_open(coordinator, "m", 1, NULL, &buffer));
  OK(coord_buffer_get(buffer, 0, WITH(.after = 1, .into = into), NULL, &version));
  assert_int_equal(version, 7);
  OK(coord_value_copy(into, &copy));
  assert_true(take_last_float(copy) == 2);
  FAILS(coord_buffer_get(buffer, 0, WITH(.into = floats(3, 0)), NULL, NULL), COORD_MISMATCH,
        "into");
  finish();
}

static void produce(coord_client *client, int64_t rank) {
  coord_queue *queue = queue_of(client, 2);
  for (int64_t i = 0; i < 20; i++)
    OK(coord_queue_put(queue, number(i), NULL));
  OK(coord_queue_close(queue, NULL));
}

EVERYWHERE(timed_out_gets_lose_no_item_and_keep_the_order) {
  coord_queue *queue = queue_of(coordinator, 2);
  coord_value *item = NULL;
  int64_t next = 0;
  declare(2);
  launch(1, produce);
  for (coord_status status; (status = coord_queue_get(queue, WITHIN(1e-4), &item)) != COORD_CLOSED;)
    if (status == COORD_OK)
      assert_int_equal(take_number(item), next++);
  assert_int_equal(next, 20);
  finish();
}

static void lease_two(coord_client *client, int64_t rank) {
  coord_queue *queue = queue_of(client, 0);
  OK(coord_queue_lease(queue, NULL, NULL, NULL));
  OK(coord_queue_lease(queue, NULL, NULL, NULL));
  announce(client, "leased");
  (void)coord_serve(client, NULL);
}

EVERYWHERE(a_dead_holders_leases_return_to_the_front_in_order) {
  coord_queue *queue = queue_of(coordinator, 3);
  coord_value *item = NULL;
  int64_t ticket = 0;
  for (int64_t i = 0; i < 3; i++)
    OK(coord_queue_put(queue, number(i), NULL));
  launch_all(1, lease_two);
  await_key(coordinator, "leased");
  FAILS(coord_queue_put(queue, NULL, WITHIN(0)), COORD_TIMEOUT, "2 leased");
  kill_worker(0);
  OK(coord_queue_lease(queue, NULL, NULL, &ticket));
  OK(coord_queue_release(queue, ticket, NULL));
  for (int64_t i = 0; i < 3; i++) {
    OK(coord_queue_lease(queue, NULL, &item, &ticket));
    assert_int_equal(take_number(item), i);
    OK(coord_queue_ack(queue, ticket, NULL));
  }
  FAILS(coord_queue_ack(queue, ticket, NULL), COORD_NOT_FOUND, "ticket");
  OK(coord_queue_size(queue, NULL, &ticket));
  assert_int_equal(ticket, 0);
}

static bool has_key(const char *key) {
  return coord_store_wait(coordinator, key, WITHIN(0), NULL) == COORD_OK;
}

STAGED(the_store_swaps_lists_expires_and_deletes, .hosts = 1) {
  coord_value *all = NULL;
  coord_item item;
  bool done = false;
  OK(coord_store_put(coordinator, "a/b", number(1), NULL));
  OK(coord_store_put(coordinator, "a/c", number(2), WITH(.ttl = 5)));
  OK(coord_store_put(coordinator, "ab", number(3), NULL));
  FAILS(coord_store_put(coordinator, "a/b", number(9), WITH(.keep = true)), COORD_EXISTS, "a/b");
  OK(coord_store_cas(coordinator, "a/b", number(9), number(4), NULL, &done));
  assert_false(done);
  OK(coord_store_cas(coordinator, "a/b", number(1), number(4), NULL, &done));
  assert_true(done);
  OK(coord_store_list(coordinator, "a", NULL, &all));
  OK(reader_expect(&(coord_reader){all, 0}, COORD_TYPE_MAP, &item));
  assert_int_equal(item.size, 2);
  coord_value_free(all);
  OK(coord_sleep(coordinator, 4.9, NULL));
  assert_true(has_key("a/c"));
  OK(coord_sleep(coordinator, 0.2, NULL));
  assert_false(has_key("a/c"));
  OK(coord_store_delete(coordinator, "a/b", NULL, &done));
  assert_true(done && !has_key("a/b"));
}

STAGED(the_store_adds_integers_and_floats, .hosts = 1) {
  coord_op *op = NULL;
  double sum = 0;
  OK(coord_store_add(coordinator, "n", 7, WITH(.async = &op), NULL));
  OK(coord_op_wait(op));
  assert_int_equal(coord_op_integer(op), 7);
  coord_op_free(op);
  OK(coord_store_add_float(coordinator, "n", 0.5, NULL, &sum));
  assert_true(sum == 7.5);
}

static void put_ephemeral(coord_client *client, int64_t rank) {
  OK(coord_store_put(client, "here/0", number(1), WITH(.ephemeral = true)));
}

static coord_type next_change(coord_watch *watch) {
  coord_value *change = NULL;
  coord_item item;
  OK(coord_watch_next(watch, NULL, &change));
  coord_reader reader = {change, 0};
  for (int i = 0; i < 3; i++)
    OK(coord_reader_next(&reader, &item));
  coord_value_free(change);
  return item.type;
}

EVERYWHERE(a_watch_sees_an_ephemeral_key_come_and_go) {
  coord_watch *watch = NULL;
  OK(coord_store_watch(coordinator, "here", NULL, &watch));
  launch_all(1, put_ephemeral);
  assert_int_equal(next_change(watch), COORD_TYPE_INT);
  assert_int_equal(next_change(watch), COORD_TYPE_NIL);
}

static void twice(coord_request *request, const coord_value *args, void *data) {
  coord_item item;
  if (reader_expect(&(coord_reader){args, 0}, COORD_TYPE_INT, &item) == COORD_OK)
    OK(coord_request_reply(request, number(2 * item.integer)));
  else
    OK(coord_request_fail(request, "not a number"));
}

static void serve_twice(coord_client *client, int64_t rank) {
  OK(coord_sleep(client, 1, NULL));
  OK(coord_handle(client, "twice", twice, NULL));
  OK(coord_serve(client, NULL));
  assert_true(coord_client_stopping(client));
  FAILS(coord_sleep(client, 1, NULL), COORD_STOPPED, "");
}

static void call_server(coord_client *client, int64_t rank) {
  coord_value *answer = NULL;
  OK(coord_call(client, "w/1", "twice", number(21), NULL, &answer));
  assert_int_equal(take_number(answer), 42);
  FAILS(coord_call(client, "w/1", "twice", NULL, NULL, NULL), COORD_REMOTE, "not a number");
  FAILS(coord_call(client, "w/1", "thrice", NULL, NULL, NULL), COORD_NOT_FOUND, "thrice");
  FAILS(coord_call(client, "w/7", "twice", NULL, NULL, NULL), COORD_NOT_FOUND, "w/7");
}

EVERYWHERE(calls_wait_for_their_handler_and_a_stop_ends_serving) {
  coord_value *replies = NULL;
  coord_item item;
  declare(3);
  launch(0, call_server);
  launch(1, serve_twice);
  launch(2, serve_twice);
  OK(coord_call_all(coordinator, "w/1,w/2", "twice", number(4), NULL, &replies));
  coord_reader reader = {replies, 0};
  OK(reader_expect(&reader, COORD_TYPE_LIST, &item));
  assert_int_equal(item.size, 2);
  OK(coord_reader_find(&reader, "value"));
  OK(reader_expect(&reader, COORD_TYPE_INT, &item));
  assert_int_equal(item.integer, 8);
  coord_value_free(replies);
  assert_int_equal(await_exit(0), 0);
  order_stop(1);
  order_stop(2);
  finish();
}

static void average(coord_client *client, int64_t rank) {
  coord_gossip *gossip = NULL;
  coord_value *weights = floats(3000, (float)rank);
  coord_value *copy = NULL;
  bool merged = false;
  OK(coord_gossip_open(client, "g", "sync", -1, NULL, &gossip));
  for (int round = 0; round < 40; round++) {
    OK(coord_gossip_mix(gossip, weights, NULL, &merged));
    assert_true(merged);
  }
  int64_t next = 0;
  OK(coord_gossip_round(gossip, &next));
  assert_int_equal(next, 40);
  OK(coord_gossip_leave(gossip, NULL));
  OK(coord_value_copy(weights, &copy));
  assert_float_equal(take_last_float(copy), 1.5, 1e-3);
}

EVERYWHERE(gossip_on_a_ring_reaches_the_mean) {
  launch_all(4, average);
  finish();
}

STAGED(operations_can_be_awaited_together_and_cancelled, .hosts = 1) {
  coord_op *ops[3];
  coord_queue *queue = queue_of(coordinator, 1);
  OK(coord_sleep(coordinator, 2, WITH(.async = &ops[0])));
  OK(coord_store_wait(coordinator, "never", WITH(.async = &ops[1]), NULL));
  OK(coord_queue_get(queue, WITH(.async = &ops[2]), NULL));
  FAILS(coord_wait(ops, 3, 1, 1), COORD_TIMEOUT, "1 of 3");
  OK(coord_wait(ops, 3, 1, INFINITY));
  assert_true(coord_op_ready(ops[0]) && !coord_op_ready(ops[1]));
  coord_op_cancel(ops[1]);
  FAILS(coord_op_wait(ops[1]), COORD_CANCELLED, "never");
  OK(coord_object_destroy(queue, NULL));
  FAILS(coord_op_wait(ops[2]), COORD_CLOSED, "");
  coord_object_close(queue);
  for (int i = 0; i < 3; i++)
    coord_op_free(ops[i]);
}

static void report(coord_client *client, int64_t rank) {
  OK(coord_ready(client));
  OK(coord_metric(client, "loss", 0.5, 3));
  OK(coord_result(client, number(1)));
}

EVERYWHERE(what_a_worker_reports_reaches_the_script_in_order) {
  launch_all(1, report);
  await_event("ready");
  await_event("metric");
  await_event("result");
  finish();
}

STAGED(bad_arguments_are_refused_with_their_cause, .hosts = 1) {
  static char name[5000];
  coord_value *half = number(0);
  coord_queue *queue = queue_of(coordinator, 1);
  memset(name, 'n', sizeof name - 1);
  coord_value_clear(half);
  OK(coord_value_add_list(half, 2));
  FAILS(coord_queue_put(queue, half, NULL), COORD_INVALID, "incomplete");
  FAILS(coord_queue_put(NULL, NULL, NULL), COORD_INVALID, "null handle");
  FAILS(coord_barrier_wait(queue, NULL, NULL), COORD_INVALID, "needs a barrier");
  FAILS(coord_queue_get(queue, WITHIN(-1), NULL), COORD_INVALID, "timeout");
  FAILS(coord_queue_get(queue, &(coord_options){0}, NULL), COORD_INVALID, "COORD_OPTIONS_INIT");
  FAILS(coord_queue_close(queue, WITH(.from = "w")), COORD_INVALID, "no option `from`");
  FAILS(coord_queue_put(queue, NULL, WITH(.more = true)), COORD_INVALID, "no option `more`");
  FAILS(coord_queue_put(queue, NULL, WITH(.ttl = 1)), COORD_INVALID, "no option `ttl`");
  FAILS(coord_store_put(coordinator, "k", NULL, WITH(.clear = true)), COORD_INVALID, "`clear`");
  FAILS(coord_run_hosts(coordinator, WITH(.once = true), NULL), COORD_INVALID, "no option `once`");
  FAILS(coord_handle(coordinator, "coord.stop", twice, NULL), COORD_INVALID, "coord's own");
  FAILS(coord_store_get(coordinator, name, NULL, NULL), COORD_LIMIT, "4096");
  FAILS(coord_store_get(coordinator, NULL, NULL, NULL), COORD_INVALID, "key");
  FAILS(coord_queue_open(coordinator, "big", (1 << 24) + 1, NULL, NULL), COORD_LIMIT, "capacity");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(nobody_passes_a_barrier_before_all_have_come),
      cmocka_unit_test(a_barrier_names_who_is_missing_and_breaks_when_none_will_come),
      cmocka_unit_test(a_barrier_forgets_a_dead_arrival_and_waits_for_the_replacement),
      cmocka_unit_test(taking_a_flag_hands_a_turn_over),
      cmocka_unit_test(flags_can_be_awaited_singly_and_clear),
      cmocka_unit_test(an_open_without_options_waits_for_the_creator),
      cmocka_unit_test(a_buffer_gives_the_latest_version_and_can_fill_a_tensor),
      cmocka_unit_test(timed_out_gets_lose_no_item_and_keep_the_order),
      cmocka_unit_test(a_dead_holders_leases_return_to_the_front_in_order),
      cmocka_unit_test(the_store_swaps_lists_expires_and_deletes),
      cmocka_unit_test(the_store_adds_integers_and_floats),
      cmocka_unit_test(a_watch_sees_an_ephemeral_key_come_and_go),
      cmocka_unit_test(calls_wait_for_their_handler_and_a_stop_ends_serving),
      cmocka_unit_test(gossip_on_a_ring_reaches_the_mean),
      cmocka_unit_test(operations_can_be_awaited_together_and_cancelled),
      cmocka_unit_test(what_a_worker_reports_reaches_the_script_in_order),
      cmocka_unit_test(bad_arguments_are_refused_with_their_cause),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
