/* Both sides of two parameter tables, through the public C interface: `params server|client`.
 * Each of the process's workers has a thread. */
#include <coord/coord.h>

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { KEYS = 10000, ROUNDS = 50, IN_FLIGHT = 10, UNLUCKY = 13, MOST_THREADS = 2 };

#define EXPECT(condition) expect(condition, #condition, __LINE__)
#define MUST(call) EXPECT((call) == COORD_OK)

static void expect(bool holds, const char *what, int line) {
  if (holds)
    return;
  (void)fprintf(stderr, "line %d: %s; the last error: %s\n", line, what, coord_error_message());
  exit(1);
}

static coord_tensor *over(coord_dtype dtype, uint64_t count, void *data) {
  coord_tensor *tensor = NULL;
  MUST(coord_tensor_wrap(dtype, 1, &count, data, &tensor));
  return tensor;
}

static coord_params *open_table(coord_client *client, const char *name, bool ragged) {
  coord_params_spec spec = COORD_PARAMS_SPEC_INIT;
  coord_params *params = NULL;
  spec.servers = "server";
  spec.clients = "client";
  spec.ragged = ragged;
  spec.staleness = 0;
  spec.dtype = ragged ? "i32" : NULL;
  MUST(coord_params_open(client, name, &spec, NULL, &params));
  return params;
}

static const char *keep_largest(const coord_params_batch *batch, void *calls) {
  const int32_t *pushed = coord_tensor_data(batch->pushed);
  int32_t *stored = NULL;
  ++*(int *)calls;
  EXPECT(batch->lengths && coord_tensor_count(batch->lengths) == coord_tensor_count(batch->keys));
  MUST(coord_tensor_edit(batch->stored, (void **)&stored));
  for (uint64_t i = 0; i < coord_tensor_count(batch->stored); i++)
    stored[i] = pushed[i] > stored[i] ? pushed[i] : stored[i];
  return *(const uint64_t *)coord_tensor_data(batch->keys) == UNLUCKY ? "unlucky" : NULL;
}

static void serve(coord_client *client) {
  coord_params_rule rule = COORD_PARAMS_RULE_INIT;
  coord_options async = COORD_OPTIONS_INIT;
  coord_op *adding = NULL;
  int calls = 0;
  async.async = &adding;
  MUST(coord_params_serve(open_table(client, "sums", false), NULL, &async));
  coord_params *largest = open_table(client, "largest", true);
  rule.function = keep_largest;
  rule.data = &calls;
  EXPECT(coord_params_serve(largest, &rule, &async) == COORD_INVALID);
  rule.lr = 1;
  EXPECT(coord_params_serve(largest, &rule, NULL) == COORD_INVALID);
  rule.lr = NAN;
  MUST(coord_params_serve(largest, &rule, NULL));
  MUST(coord_op_wait(adding));
  printf("%d calls\n", calls);
}

static void expect_times(coord_tensor *pulled, const float *values, float times) {
  const float *got = coord_tensor_data(pulled);
  EXPECT(coord_tensor_count(pulled) == KEYS);
  for (int i = 0; i < KEYS; i++)
    EXPECT(got[i] == times * values[i]);
  coord_tensor_free(pulled);
}

/* ps-lite's check. */
static void add_up(coord_params *params, uint64_t rank) {
  static _Thread_local uint64_t keys[KEYS];
  static _Thread_local float values[KEYS];
  static _Thread_local float last[KEYS];
  coord_options options = COORD_OPTIONS_INIT;
  coord_op *ops[ROUNDS];
  coord_tensor *pulled = NULL;
  coord_value *into = NULL;
  for (uint64_t i = 0; i < KEYS; i++) {
    keys[i] = UINT64_MAX / KEYS * i + rank;
    values[i] = (float)((i * 7919 + rank) % 1000);
  }
  coord_params_request request = {.keys = over(COORD_U64, KEYS, keys),
                                  .values = over(COORD_F32, KEYS, values)};
  for (int i = 0; i < ROUNDS + IN_FLIGHT; i++) {
    options.async = &ops[i % ROUNDS];
    if (i < ROUNDS)
      MUST(coord_params_push(params, request, &options));
    if (i >= IN_FLIGHT) {
      MUST(coord_op_wait(ops[i - IN_FLIGHT]));
      coord_op_free(ops[i - IN_FLIGHT]);
    }
  }
  options.async = &ops[0];
  MUST(coord_params_pull(params, request, &options, NULL, NULL));
  MUST(coord_op_wait(ops[0]));
  MUST(coord_params_pulled(ops[0], &pulled, NULL));
  expect_times(pulled, values, ROUNDS);
  for (int i = 1; i <= ROUNDS; i++) {
    MUST(coord_params_pushpull(params, request, NULL, &pulled, NULL));
    expect_times(pulled, values, (float)(ROUNDS + i));
  }
  MUST(coord_value_new(&into));
  MUST(coord_value_add_tensor(into, pulled = over(COORD_F32, KEYS, last)));
  options.async = NULL;
  options.into = into;
  MUST(coord_params_pull(params, request, &options, NULL, NULL));
  expect_times(pulled, values, 2 * ROUNDS);
  coord_value_free(into);
  coord_tensor_free((coord_tensor *)request.keys);
  coord_tensor_free((coord_tensor *)request.values);
}

static void use_the_function(coord_params *params, int32_t rank) {
  uint64_t key = 1;
  int64_t length = 2;
  int64_t clock = 0;
  int32_t values[] = {5 + rank, 9 - rank};
  coord_tensor *given[] = {over(COORD_U64, 1, &key), over(COORD_I32, 2, values),
                           over(COORD_I64, 1, &length), NULL, NULL};
  coord_params_request request = {given[0], given[1], given[2], 0};
  MUST(coord_params_push(params, request, NULL));
  MUST(coord_params_clock(params, NULL, &clock));
  MUST(coord_params_pull(params, request, NULL, &given[3], &given[4]));
  EXPECT(clock == 1 && *(const int64_t *)coord_tensor_data(given[4]) == 2);
  EXPECT(!memcmp(coord_tensor_data(given[3]), (int32_t[]){6, 9}, sizeof values));
  key = UNLUCKY;
  EXPECT(coord_params_push(params, request, NULL) == COORD_REMOTE);
  EXPECT(strstr(coord_error_message(), "unlucky"));
  length = 3;
  EXPECT(coord_params_push(params, request, NULL) == COORD_MISMATCH);
  EXPECT(coord_params_push(params, (coord_params_request){0}, NULL) == COORD_INVALID);
  EXPECT(coord_params_push(NULL, request, NULL) == COORD_INVALID);
  MUST(coord_params_leave(params, NULL));
  for (size_t i = 0; i < sizeof given / sizeof(void *); i++)
    coord_tensor_free(given[i]);
}

static void work(coord_client *client) {
  int32_t rank = strchr(coord_client_name(client), '/')[1] - '0';
  coord_params *sums = open_table(client, "sums", false);
  int64_t saved = 0;
  int64_t loaded = 0;
  add_up(sums, (uint64_t)rank);
  use_the_function(open_table(client, "largest", true), rank);
  if (rank)
    return;
  MUST(coord_params_save(sums, "sums.params", NULL, &saved));
  MUST(coord_params_load(sums, "sums.params", NULL, &loaded));
  EXPECT(saved == 2 * (int64_t)KEYS && loaded == saved);
}

static void *be(void *role) {
  coord_client *client = NULL;
  MUST(coord_connect(NULL, &client));
  (strcmp(role, "server") ? work : serve)(client);
  MUST(coord_client_close(client));
  return NULL;
}

int main(int argc, char **argv) {
  pthread_t threads[MOST_THREADS];
  const char *workers = getenv("COORD_WORKERS");
  long count = workers ? strtol(workers, NULL, 10) : 0;
  EXPECT(argc == 2 && count > 0 && count <= MOST_THREADS);
  for (long i = 0; i < count; i++)
    EXPECT(pthread_create(&threads[i], NULL, be, argv[1]) == 0);
  for (long i = 0; i < count; i++)
    pthread_join(threads[i], NULL);
  return 0;
}
