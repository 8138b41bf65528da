/* A small run in which the Nth allocation fails, for every N: it ends, whatever succeeds is right,
 * and some call says that it failed unless all succeeded. The sanitizers see crashes and leaks. */
#include "shared.h"

#include "api/api.h"

#include <inttypes.h>

enum { WORKERS = 2, LARGE = 3000 };

/* The linker sends the engine's allocations here. */
void *__real_malloc(size_t size);
void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *block, size_t size);
void *__wrap_malloc(size_t size);
void *__wrap_calloc(size_t count, size_t size);
void *__wrap_realloc(void *block, size_t size);

static atomic_uint_fast64_t allocations;
static uint64_t first_failing, last_failing;

static bool fails(void) {
  uint64_t number = ++allocations;
  return number >= first_failing && number <= last_failing;
}

void *__wrap_malloc(size_t size) {
  return fails() ? NULL : __real_malloc(size);
}

void *__wrap_calloc(size_t count, size_t size) {
  return fails() ? NULL : __real_calloc(count, size);
}

void *__wrap_realloc(void *block, size_t size) {
  return fails() ? NULL : __real_realloc(block, size);
}

/* What one client has, so that it is freed however the client ends. */
struct user {
  coord_client *client;
  coord_value *small, *large, *received;
  coord_tensor *tensor;
  coord_op *op;
  coord_options later;
  int64_t rank;
  bool done;
};

static struct {
  coord_sim *sim;
  unsigned hosts;
  char address[32];
  struct user users[WORKERS];
  atomic_uint errors;
  bool ended;
} run;

static coord_status noted(coord_status status) {
  run.errors += status != COORD_OK;
  return status;
}

static void free_user(struct user *user) {
  coord_value_free(user->small);
  coord_value_free(user->large);
  coord_value_free(user->received);
  coord_tensor_free(user->tensor);
}

static coord_value **receiving(struct user *user) {
  coord_value_free(user->received);
  user->received = NULL;
  return &user->received;
}

static bool received(const struct user *user, coord_type type, size_t size) {
  coord_item item;
  return reader_expect(&(coord_reader){user->received, 0}, type, &item) == COORD_OK &&
         item.size == size;
}

/* A blocking call that has a value on its stack would leak that if its simulated process were
 * killed, so those calls are started and then waited for. The client frees their operations. */
static const coord_options *later(struct user *user) {
  user->later = (coord_options)COORD_OPTIONS_INIT;
  user->later.async = &user->op;
  return &user->later;
}

static coord_status awaited(struct user *user, coord_status started) {
  return started == COORD_OK ? coord_op_wait(user->op) : started;
}

static coord_status make_values(struct user *user, uint64_t elements) {
  TRY(coord_tensor_new(COORD_F32, 1, &elements, &user->tensor));
  TRY(coord_value_new(&user->large));
  TRY(coord_value_add_tensor(user->large, user->tensor));
  TRY(coord_value_new(&user->small));
  (void)coord_value_add_map(user->small, 1);
  (void)value_add_text(user->small, "key");
  return value_add_text(user->small, "item");
}

static coord_status use_store(struct user *user, const char *key) {
  coord_watch *watch = NULL;
  coord_options ephemeral = COORD_OPTIONS_INIT;
  bool swapped = false;
  ephemeral.ephemeral = true;
  TRY(coord_store_watch(user->client, key, NULL, &watch));
  TRY(coord_store_put(user->client, key, user->small, &ephemeral));
  TRY(coord_store_cas(user->client, key, user->small, user->small, NULL, &swapped));
  MUST(swapped);
  TRY(coord_watch_next(watch, NULL, receiving(user)));
  MUST(received(user, COORD_TYPE_LIST, 2));
  TRY(coord_store_list(user->client, key, NULL, receiving(user)));
  MUST(received(user, COORD_TYPE_MAP, 1));
  return coord_object_destroy(watch, NULL);
}

/* Each user takes what it has put, or what another has. */
static coord_status use_objects(struct user *user) {
  static const int64_t many[] = {0, 1, 2, 3, 4};
  coord_object *object = NULL;
  coord_options briefly = COORD_OPTIONS_INIT;
  size_t bytes = coord_tensor_count(user->tensor) * sizeof(float);
  int64_t number = 0;
  briefly.timeout = 0.001;
  TRY(coord_flags_open(user->client, "flags", 5, 5, false, NULL, &object));
  TRY(awaited(user, coord_flags_set(object, (coord_cells){many, 5, many, 5}, later(user))));
  TRY(coord_counters_open(user->client, "counters", 2, NULL, &object));
  TRY(coord_counters_add(object, user->rank, 5, NULL, &number));
  MUST(number == 5);
  coord_status status = coord_counters_wait_min(object, 6, &briefly, NULL);
  MUST(status != COORD_OK);
  TRY(status == COORD_TIMEOUT ? COORD_OK : status);
  TRY(coord_buffer_open(user->client, "buffer", 1, NULL, &object));
  TRY(coord_buffer_put(object, 0, user->large, NULL, NULL));
  TRY(coord_buffer_get(object, 0, NULL, receiving(user), NULL));
  MUST(received(user, COORD_TYPE_TENSOR, bytes));
  TRY(coord_queue_open(user->client, "queue", 1, NULL, &object));
  TRY(coord_queue_put(object, user->large, NULL));
  TRY(coord_queue_lease(object, NULL, receiving(user), &number));
  MUST(received(user, COORD_TYPE_TENSOR, bytes));
  TRY(coord_queue_ack(object, number, NULL));
  return use_store(user, user->rank ? "keys/1" : "keys/0");
}

static void echo(coord_request *request, const coord_value *args, void *data) {
  if (noted(coord_request_reply(request, args)) != COORD_OK)
    coord_sim_exit(run.sim, 1);
}

static coord_status meet(struct user *user) {
  coord_options durable = COORD_OPTIONS_INIT;
  int64_t generation = 0;
  bool merged = false;
  durable.durable = true;
  TRY(coord_store_put(user->client, "saved", user->small, &durable));
  TRY(coord_handle(user->client, "echo", echo, NULL));
  TRY(coord_call(user->client, user->rank ? "w/0" : "w/1", "echo", user->small, NULL,
                 receiving(user)));
  MUST(received(user, COORD_TYPE_MAP, 1));
  TRY(awaited(user, coord_call_all(user->client, "w", "echo", user->large, later(user), NULL)));
  TRY(coord_value_copy(coord_op_value(user->op), receiving(user)));
  MUST(received(user, COORD_TYPE_LIST, WORKERS));
  TRY(awaited(user, coord_gossip_open(user->client, "gossip", "sync", -1, later(user), NULL)));
  TRY(coord_gossip_mix(coord_op_object(user->op), user->large, NULL, &merged));
  TRY(coord_metric(user->client, "loss", 1, 1));
  TRY(awaited(user, coord_barrier_open(user->client, "barrier", NULL, 0, later(user), NULL)));
  coord_barrier *barrier = coord_op_object(user->op);
  for (int64_t round = 1; round <= 4; round++) {
    TRY(coord_barrier_wait(barrier, NULL, &generation));
    MUST(generation == round);
  }
  return COORD_OK;
}

static int be_worker(void *data) {
  struct user *user = data;
  user->done = noted(coord_connect(NULL, &user->client)) == COORD_OK &&
               noted(make_values(user, LARGE)) == COORD_OK &&
               noted(use_objects(user)) == COORD_OK && noted(meet(user)) == COORD_OK;
  coord_client_close(user->client);
  return !user->done;
}

static const char *find_program(void *data, const coord_value *command,
                                coord_sim_program *program) {
  coord_reader reader = {command, 0};
  coord_item name;
  MUST(coord_reader_find(&reader, "env") == COORD_OK);
  MUST(coord_reader_find(&reader, "COORD_NAME") == COORD_OK);
  MUST(coord_reader_next(&reader, &name) == COORD_OK);
  int rank = name.data[name.size - 1] - '0';
  run.users[rank].rank = rank;
  *program = (coord_sim_program){.main = be_worker, .data = &run.users[rank]};
  return NULL;
}

/* An agent that cannot join ends the run, as the script would have it. */
static int be_agent(void *data) {
  coord_engine *engine = NULL;
  coord_engine_options options = {.size = sizeof options, .join = run.address};
  if (noted(coord_engine_new(&options, &engine)) == COORD_OK)
    (void)coord_sleep(coord_engine_client(engine), INFINITY, NULL);
  else
    run.ended = true;
  coord_engine_free(engine);
  return 0;
}

static coord_status order(coord_client *main, enum opcode code, coord_arg *args) {
  return perform(main, code, NULL, args, NULL, OUTPUTS(0));
}

static coord_status make_ring(coord_client *main, const char *group) {
  coord_value ring;
  struct draft draft;
  value_begin(&ring, &draft);
  (void)coord_value_add_list(&ring, WORKERS);
  for (int64_t rank = 0; rank < WORKERS; rank++) {
    (void)coord_value_add_list(&ring, 1);
    (void)coord_value_add_list(&ring, 2);
    for (int direction = 0; direction < 2; direction++) {
      (void)coord_value_add_list(&ring, 1);
      (void)coord_value_add_int(&ring, !rank);
    }
  }
  coord_status status = order(main, OP_CONTROL_TOPOLOGY, ARGS(NAME(group), {true, .value = &ring}));
  value_drop(&ring);
  return status;
}

/* A worker's profile; and its command, which has only its name. */
static void describe(int64_t rank, const char *name, coord_value *profile, coord_value *command) {
  (void)coord_value_add_map(profile, 2);
  (void)value_add_text(profile, "rank");
  (void)coord_value_add_int(profile, rank);
  (void)value_add_text(profile, "size");
  (void)coord_value_add_int(profile, WORKERS);
  (void)coord_value_add_map(command, 1);
  (void)value_add_text(command, "env");
  (void)coord_value_add_map(command, 1);
  (void)value_add_text(command, "COORD_NAME");
  (void)value_add_text(command, name);
}

static coord_status launch(coord_client *main, int64_t rank) {
  const char *name = rank ? "w/1" : "w/0";
  coord_value values[2];
  struct draft drafts[2];
  value_begin(&values[0], &drafts[0]);
  value_begin(&values[1], &drafts[1]);
  describe(rank, name, &values[0], &values[1]);
  coord_status status =
      order(main, OP_CONTROL_EXPECT, ARGS(NAME(name), INT(rank + 1), {true, .value = &values[0]}));
  if (status == COORD_OK)
    status = order(main, OP_CONTROL_LAUNCH,
                   ARGS(INT(rank % run.hosts + 1), INT(rank + 1), {true, .value = &values[1]}));
  value_drop(&values[0]);
  value_drop(&values[1]);
  return status;
}

/* Takes events until `count` are of that kind. A worker's failure or a host's loss is a failure. */
static coord_status await_events(coord_client *main, const char *kind, unsigned count) {
  while (count) {
    coord_op *op = NULL;
    coord_options later = COORD_OPTIONS_INIT;
    coord_arg event[COORD_MAX_RESULTS];
    later.async = &op;
    TRY(perform(main, OP_CONTROL_EVENT, NULL, ARGS(0), &later, OUTPUTS(0)));
    TRY(coord_op_wait(op));
    TRY(coord_op_results(op, event));
    if (!strcmp(event[0].text, "host_lost") ||
        (!strcmp(event[0].text, "exited") && event[2].integer))
      return COORD_PEER_LOST;
    count -= !strcmp(event[0].text, kind);
    coord_op_free(op);
  }
  return COORD_OK;
}

static coord_status coordinate(coord_client *main) {
  const char *group = "w";
  TRY(order(main, OP_CONTROL_STORAGE, ARGS(0)));
  TRY(await_events(main, "attached", 1));
  for (unsigned host = 0; host < run.hosts; host++) {
    TRY(coord_sim_start(run.sim, host, &(coord_sim_program){.main = be_agent}, NULL));
    TRY(await_events(main, "attached", 1));
  }
  TRY(order(main, OP_CONTROL_GROUP, ARGS(NAME(group), INT(WORKERS))));
  TRY(make_ring(main, group));
  for (int64_t rank = 0; rank < WORKERS; rank++)
    TRY(launch(main, rank));
  return await_events(main, "exited", WORKERS);
}

static int be_coordinator(void *data) {
  coord_engine *engine = NULL;
  if (noted(coord_engine_new(NULL, &engine)) == COORD_OK) {
    (void)snprintf(run.address, sizeof run.address, "%s", coord_engine_address(engine));
    (void)noted(coordinate(coord_engine_client(engine)));
  }
  run.ended = true;
  coord_engine_free(engine);
  return 0;
}

static void simulate(unsigned hosts) {
  coord_sim_options options = {
      .size = sizeof options, .latency = 50e-6, .bandwidth = 1e9, .launch = find_program};
  run.hosts = hosts;
  run.ended = noted(coord_sim_new(&options, &run.sim)) != COORD_OK ||
              noted(coord_sim_start(run.sim, 0, &(coord_sim_program){.main = be_coordinator},
                                    NULL)) != COORD_OK;
  if (run.sim)
    coord_sim_run(run.sim, 1000, 1000000);
  bool ended = run.ended;
  coord_sim_free(run.sim);
  run.ended = ended;
}

static void *be_guest(void *engine) {
  struct user *user = &run.users[0];
  coord_connect_options options = {.size = sizeof options,
                                   .address = coord_engine_address(engine),
                                   .token_file = coord_engine_token_file(engine),
                                   .timeout = TIMEOUT_SECONDS};
  user->done = noted(coord_connect(&options, &user->client)) == COORD_OK &&
               noted(make_values(user, run.hosts > 1 ? LARGE : 1)) == COORD_OK &&
               noted(use_objects(user)) == COORD_OK;
  coord_client_close(user->client);
  return NULL;
}

/* A guest in a thread, by way of rings if `hosts` is 1 and otherwise of TLS. */
static void run_for_real(unsigned hosts) {
  coord_engine *engine = NULL;
  pthread_t guest;
  coord_engine_options options = {
      .size = sizeof options, .transport = hosts > 1 ? COORD_TRANSPORT_TLS : COORD_TRANSPORT_AUTO};
  time_t began = time(NULL);
  run.hosts = hosts;
  run.users[1].done = run.ended = true;
  if (noted(coord_engine_new(&options, &engine)) != COORD_OK)
    return;
  assert_int_equal(pthread_create(&guest, NULL, be_guest, engine), 0);
  while (pthread_tryjoin_np(guest, NULL) != 0) {
    MUST(time(NULL) - began < TIMEOUT_SECONDS / 2 && "the guest ends");
    OK(coord_engine_step(engine, 0.0005));
  }
  coord_engine_free(engine);
}

/* The failure lasts for `span` allocations. */
static void fail_each(void (*play)(unsigned hosts), unsigned hosts, uint64_t span) {
  uint64_t failed_runs = 0;
  for (first_failing = 1;; first_failing++) {
    memset(&run, 0, sizeof run);
    allocations = 0;
    last_failing = first_failing + span - 1;
    play(hosts);
    last_failing = 0;
    bool done = run.users[0].done && run.users[1].done;
    free_user(&run.users[0]);
    free_user(&run.users[1]);
    if (!run.ended || (!done && !run.errors))
      fail_msg("the run %s when allocation %" PRIu64 " failed", run.ended ? "said nothing" : "hung",
               first_failing);
    failed_runs += !done;
    if (allocations < first_failing) {
      print_message("%" PRIu64 " allocations; %" PRIu64 " runs failed\n", first_failing - 1,
                    failed_runs);
      assert_true(done && failed_runs > first_failing / 2);
      return;
    }
  }
}

static void one_failure_on_one_simulated_host(void **state) {
  fail_each(simulate, 1, 1);
}

static void one_failure_on_two_simulated_hosts(void **state) {
  fail_each(simulate, 2, 1);
}

static void a_few_failures_in_a_row(void **state) {
  fail_each(simulate, 2, 3);
}

static void one_failure_with_real_rings(void **state) {
  fail_each(run_for_real, 1, 1);
}

static void one_failure_with_real_tls(void **state) {
  fail_each(run_for_real, 2, 1);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(one_failure_on_one_simulated_host),
      cmocka_unit_test(one_failure_on_two_simulated_hosts),
      cmocka_unit_test(a_few_failures_in_a_row),
      cmocka_unit_test(one_failure_with_real_rings),
      cmocka_unit_test(one_failure_with_real_tls),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
