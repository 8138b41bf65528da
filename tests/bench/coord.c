/* coord's side of the benchmarks: a worker of the group `w`. */
#include "measure.h"

#include <coord/coord.h>

#include <signal.h>
#include <stdlib.h>
#include <string.h>

static coord_client *client;
static coord_barrier *barrier;
static coord_object *object;
static coord_value *payload;
static char *memory;
static long rank;

static void ok(coord_status status) {
  if (status != COORD_OK)
    require(false, coord_error_message());
}

static coord_item first_item(const coord_value *value) {
  coord_item item;
  coord_reader reader = {value, 0};
  ok(coord_reader_next(&reader, &item));
  return item;
}

static void make_payload(coord_dtype dtype) {
  coord_tensor *tensor = NULL;
  uint64_t count = bytes / coord_dtype_size(dtype);
  memory = pages_new(bytes);
  ok(coord_tensor_wrap(dtype, 1, &count, memory, &tensor));
  ok(coord_value_add_tensor(payload, tensor));
  coord_tensor_free(tensor);
}

static void barrier_round(long number) {
  int64_t generation = 0;
  ok(coord_barrier_wait(barrier, NULL, &generation));
  require(generation == number, "the generation");
}

static void barriers(void) {
  measure(barrier_round, rank == 0);
}

static void meet(void) {
  ok(coord_barrier_wait(barrier, NULL, NULL));
}

static void late(void) {
  meet_late(meet, rank == 0);
}

static void echo(coord_request *request, const coord_value *args, void *data) {
  ok(coord_request_reply(request, args));
}

static void write_args(long number) {
  pages_mark(memory, bytes, number);
  coord_value_clear(payload);
  ok(coord_value_lend(payload, COORD_TYPE_BYTES, memory, bytes));
}

static void call_round(long number) {
  coord_value *reply = NULL;
  write_args(number);
  ok(coord_call(client, "w/1", "echo", payload, NULL, &reply));
  pages_check(first_item(reply).data, bytes, number);
  coord_value_free(reply);
}

static bool batched = true;

static void batch_round(long number) {
  coord_op *calls[BATCH];
  coord_options options = COORD_OPTIONS_INIT;
  for (long i = 0; i < BATCH; i++) {
    options.async = &calls[i];
    options.more = batched;
    write_args(number * BATCH + i);
    ok(coord_call(client, "w/1", "echo", payload, &options, NULL));
  }
  for (long i = 0; i < BATCH; i++) {
    ok(coord_op_wait(calls[i]));
    pages_check(first_item(coord_op_value(calls[i])).data, bytes, number * BATCH + i);
    coord_op_free(calls[i]);
  }
}

/* Rank 1 answers from inside its wait at the barrier. */
static void calls(bool pipelined) {
  memory = pages_new(bytes);
  if (rank)
    ok(coord_handle(client, "echo", echo, NULL));
  else if (pipelined)
    measure_batches(batch_round);
  else
    measure(call_round, true);
  meet();
}

static void single_calls(void) {
  calls(false);
}

static void pipelined_calls(void) {
  calls(true);
}

static void unbatched_calls(void) {
  batched = false;
  calls(true);
}

/* In turn it sets the flag, finds it set, clears it and finds it clear. */
static void flag_round(long number) {
  coord_cells cell = {&(int64_t){0}, 1, &(int64_t){1}, 1};
  bool wanted = (number - 1) % 4 < 2;
  bool set = wanted;
  if (number % 2)
    ok((wanted ? coord_flags_set : coord_flags_clear)(object, cell, NULL));
  else
    ok(coord_flags_get(object, cell, NULL, &set));
  require(set == wanted, "the flag");
}

static void flags(void) {
  ok(coord_flags_open(client, "flags", 4, 4, false, NULL, &object));
  measure(flag_round, true);
}

static void counter_round(long number) {
  int64_t sum = 0;
  ok(coord_counters_add(object, 0, 1, NULL, &sum));
  require(sum == number, "the sum");
}

static void counters(void) {
  ok(coord_counters_open(client, "counters", 4, NULL, &object));
  measure(counter_round, true);
}

static void store_round(long number) {
  int64_t sum = 0;
  ok(coord_store_add(client, "sum", 1, NULL, &sum));
  require(sum == number, "the sum");
}

static void store(void) {
  measure(store_round, true);
}

static bool copies;

/* A round ends when the reader has looked at every page. */
static void buffer_round(long number) {
  coord_value *value = NULL;
  coord_options options = COORD_OPTIONS_INIT;
  options.after = number - 1;
  options.into = copies ? payload : NULL;
  if (rank == 0) {
    pages_mark(memory, bytes, number);
    ok(coord_buffer_put(object, 0, payload, NULL, NULL));
  } else {
    ok(coord_buffer_get(object, 0, &options, &value, NULL));
    pages_check(copies ? memory : first_item(value).data, bytes, number);
    coord_value_free(value);
  }
  ok(coord_barrier_wait(barrier, NULL, NULL));
}

static void buffers(void) {
  make_payload(COORD_U8);
  ok(coord_buffer_open(client, "bulk", 1, NULL, &object));
  measure(buffer_round, rank == 0);
}

static void buffers_into(void) {
  copies = true;
  buffers();
}

static void gossip_round(long number) {
  bool merged = false;
  ok(coord_gossip_mix(object, payload, NULL, &merged));
  require(merged, "a merge was skipped");
}

static void gossip(void) {
  make_payload(COORD_F32);
  float *weights = (void *)memory;
  size_t count = bytes / sizeof *weights;
  for (size_t i = 0; i < count; i++)
    weights[i] = (float)rank + 1;
  ok(coord_gossip_open(client, "weights", "gala", 0, NULL, &object));
  ok(coord_barrier_wait(barrier, NULL, NULL));
  measure(gossip_round, rank == 0);
  ok(coord_barrier_wait(barrier, NULL, NULL));
  require(weights[0] > 1 && weights[0] < 4 && weights[count - 1] == weights[0],
          "the mixed weights");
}

/* Rank 1 kills itself once the others have had time to fall asleep. */
static void death(void) {
  coord_value *when = NULL;
  ok(coord_barrier_wait(barrier, NULL, NULL));
  if (rank == 1) {
    ok(coord_sleep(client, 0.1, NULL));
    ok(coord_value_add_float(payload, seconds()));
    ok(coord_store_put(client, "killed", payload, NULL));
    raise(SIGKILL);
  }
  require(coord_barrier_wait(barrier, NULL, NULL) == COORD_PEER_LOST, "the waiter's error");
  double now = seconds();
  ok(coord_store_get(client, "killed", NULL, &when));
  report_seconds(now - first_item(when).number);
  coord_value_free(when);
}

int main(int argc, char **argv) {
  static const struct work works[] = {
      {"barrier", barriers}, {"call", single_calls}, {"pipelined", pipelined_calls},
      {"flag", flags},       {"counter", counters},  {"store", store},
      {"late", late},        {"bulk", buffers},      {"bulk_into", buffers_into},
      {"gossip", gossip},    {"death", death},       {"unbatched", unbatched_calls},
      {NULL, NULL}};
  ok(coord_connect(NULL, &client));
  rank = strtol(strchr(coord_client_name(client), '/') + 1, NULL, 10);
  ok(coord_value_new(&payload));
  ok(coord_barrier_open(client, "all", NULL, 0, NULL, &barrier));
  run_work(argc, argv, works);
  coord_value_free(payload);
  coord_client_close(client);
  return 0;
}
