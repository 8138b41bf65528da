/* External workers and guests, here threads of the host, and the run's control. */
#include "host.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* The run has a thread of its own, so that a test can be its clients. */
struct run {
  coord_engine *engine;
  pthread_t thread;
};

static void *let_run(void *engine) {
  (void)coord_engine_run(engine, NULL);
  return NULL;
}

static struct run begin_on(coord_transport transport, const char *source) {
  struct run run;
  OK(coord_engine_new(
      &(coord_engine_options){.size = sizeof(coord_engine_options), .transport = transport},
      &run.engine));
  OK(coord_lua_load(run.engine, NULL, OPTIONS(.source = source)));
  assert_int_equal(pthread_create(&run.thread, NULL, let_run, run.engine), 0);
  return run;
}

static struct run begin(const char *source) {
  return begin_on(COORD_TRANSPORT_AUTO, source);
}

static const coord_value *end(struct run run, coord_status expected, const char *words) {
  pthread_join(run.thread, NULL);
  return finish(run.engine, expected, words);
}

static coord_status try_attach(const char *worker, double timeout, coord_client **client) {
  coord_connect_options options = {
      .size = sizeof options, .run_dir = "run", .worker = worker, .timeout = timeout};
  return coord_connect(&options, client);
}

static coord_client *attach(const char *worker) {
  coord_client *client = NULL;
  OK(try_attach(worker, 0, &client));
  return client;
}

static void assert_state(coord_client *client, const char *worker, const char *expected) {
  coord_value **workers = kept();
  OK(coord_run_workers(client, worker, NULL, workers));
  assert_text_at(*workers, "0.state", expected);
}

static void an_external_worker_lives_as_long_as_its_client(void **state) {
  struct run run = begin(SCRIPT("groups = { e = { count = 2, external = true, config = function(w) "
                                "return w.rank + 5 end } }"));
  coord_client *host = coord_engine_client(run.engine);
  coord_client *first = attach("e/1");
  assert_string_equal(coord_client_name(first), "e/1");
  assert_int_equal(item_at(coord_client_self(first), "size").integer, 2);
  assert_int_equal(item_at(coord_client_self(first), "config").integer, 6);
  assert_state(host, "e/0", "pending");
  assert_state(host, "e/1", "running");
  OK(coord_result(first, integer(9)));
  OK(coord_client_close(first));
  OK(coord_run_wait(host, "e/1", NULL, NULL));
  FAILS(try_attach("e/1", 0, &first), COORD_CLOSED, "e/1 has ended (completed)");
  OK(coord_client_close(attach("e/0")));
  const coord_value *result = end(run, COORD_OK, "");
  assert_text_at(result, "workers.1.state", "completed");
  assert_int_equal(item_at(result, "workers.1.result").integer, 9);
  FAILS(try_attach(NULL, 0, &first), COORD_NOT_FOUND, "has ended");
}

static void a_worker_knows_its_peers_in_each_round(void **state) {
  struct run run = begin(SCRIPT("groups = { e = { count = 3, external = true, topology = "
                                "function(rank) return { { (rank + 1) % 3 }, {} } end } }"));
  coord_client *client = attach("e/0");
  coord_client *guest = attach(NULL);
  coord_value **lists[] = {kept(), kept(), kept()};
  OK(coord_client_peers(client, 2, lists[0], lists[1]));
  assert_true(item_at(*lists[0], "0").integer == 1 && item_at(*lists[1], "0").integer == 2);
  OK(coord_client_peers(client, 1, NULL, lists[2]));
  assert_true(item_at(*lists[2], "").type == COORD_TYPE_LIST && !item_at(*lists[2], "").size);
  FAILS(coord_client_peers(client, -1, NULL, NULL), COORD_INVALID, "round from 0");
  FAILS(coord_client_peers(guest, 0, NULL, NULL), COORD_INVALID, "worker of a group");
  FAILS(coord_client_peers(NULL, 0, NULL, NULL), COORD_INVALID, "worker of a group");
  OK(coord_run_finish(guest, NULL, NULL));
  OK(coord_client_close(client));
  OK(coord_client_close(guest));
  end(run, COORD_OK, "");
}

static void only_a_vacant_external_worker_can_be_taken(void **state) {
  struct run run = begin(SCRIPT(
      "groups = { env = { external = true }, own = { run = function() coord.serve() end } }"));
  coord_client *client = attach("env/0");
  coord_client *other = NULL;
  FAILS(try_attach("env/0", 0, &other), COORD_EXISTS, "attached already");
  FAILS(try_attach("own/0", 0, &other), COORD_DENIED, "not `external`");
  FAILS(try_attach("emv/0", 0, &other), COORD_NOT_FOUND, "did you mean 'env/0'");
  FAILS(try_attach("main", 0, &other), COORD_NOT_FOUND, "no worker 'main'");
  OK(coord_run_finish(client, integer(3), NULL));
  OK(coord_serve(client, NULL));
  OK(coord_client_close(client));
  const coord_value *result = end(run, COORD_OK, "");
  assert_int_equal(item_at(result, "result").integer, 3);
  assert_text_at(result, "workers.0.state", "interrupted");
}

static void an_external_worker_waits_for_those_it_comes_after(void **state) {
  struct run run = begin(SCRIPT("groups = { early = { external = true, ready = 'call' }, late = { "
                                "external = true, after = 'early' } }"));
  coord_client *early = attach("early/0");
  coord_client *late = NULL;
  FAILS(try_attach("late/0", 0.3, &late), COORD_TIMEOUT, "");
  assert_state(early, "early", "starting");
  OK(coord_ready(early));
  OK(coord_client_close(attach("late/0")));
  OK(coord_client_close(early));
  end(run, COORD_OK, "");
}

static void an_external_worker_that_fails_is_the_cause(void **state) {
  struct run run = begin(SCRIPT("groups = { e = { count = 2, external = true } }"));
  coord_client *client = attach("e/1");
  OK(coord_fail(client, "the physics blew up"));
  OK(coord_client_close(client));
  const coord_value *result = end(run, COORD_REMOTE, "the physics blew up");
  assert_text_at(result, "cause.worker", "e/1");
  assert_text_at(result, "workers.0.state", "interrupted");
}

static void a_failed_external_worker_can_be_replaced_at_once(void **state) {
  struct run run =
      begin(SCRIPT("groups = { e = { external = true, restart = 'worker', max_restarts = 20 } }"));
  for (int attempt = 0; attempt <= 20; attempt++) {
    coord_client *client = attach("e/0");
    assert_int_equal(item_at(coord_client_self(client), "attempt").integer, attempt);
    if (attempt < 20)
      OK(coord_fail(client, "again"));
    OK(coord_client_close(client));
  }
  end(run, COORD_OK, "");
}

static void an_external_worker_that_ignores_a_stop_is_cut_off(void **state) {
  struct run run = begin(SCRIPT("grace = 0.05, groups = { e = { external = true } }"));
  coord_client *client = attach("e/0");
  OK(coord_run_interrupt(coord_engine_client(run.engine), NULL));
  assert_text_at(end(run, COORD_STOPPED, ""), "workers.0.state", "interrupted");
  FAILS(coord_store_get(client, "key", NULL, NULL), COORD_PEER_LOST, "out of reach");
  assert_true(coord_engine_ended(coord_client_engine(client)));
  OK(coord_client_close(client));
}

enum { THREADS = 4, ROUNDS = 50, ELEMENTS = 1 << 16 };

struct member {
  pthread_t thread;
  coord_engine *engine;
  int rank;
  coord_status status;
};

static coord_status pass_round(coord_client *client, int rank, float *own) {
  coord_barrier *barrier = NULL;
  coord_buffer *buffer = NULL;
  coord_tensor *tensor = NULL;
  coord_value *value = NULL;
  coord_options into = COORD_OPTIONS_INIT;
  coord_status status = coord_barrier_open(client, "round", NULL, 0, NULL, &barrier);
  status = status ? status : coord_buffer_open(client, "ring", THREADS, NULL, &buffer);
  status = status ? status : coord_tensor_wrap(COORD_F32, 1, (uint64_t[]){ELEMENTS}, own, &tensor);
  status = status ? status : coord_value_new(&value);
  status = status ? status : coord_value_add_tensor(value, tensor);
  for (into.into = value; !status && into.after < ROUNDS; into.after++) {
    status = coord_buffer_put(buffer, rank, value, NULL, NULL);
    status = status ? status : coord_buffer_get(buffer, (rank + 1) % THREADS, &into, NULL, NULL);
    status = status ? status : coord_barrier_wait(barrier, NULL, NULL);
  }
  coord_value_free(value);
  coord_tensor_free(tensor);
  return status;
}

static void *be_member(void *argument) {
  struct member *member = argument;
  char name[16];
  coord_client *client = NULL;
  float *own = calloc(ELEMENTS, sizeof *own);
  own[ELEMENTS - 1] = (float)member->rank;
  (void)snprintf(name, sizeof name, "e/%d", member->rank);
  coord_connect_options options = {.size = sizeof options,
                                   .address = coord_engine_address(member->engine),
                                   .token_file = coord_engine_token_file(member->engine),
                                   .worker = name};
  member->status = coord_connect(&options, &client);
  if (member->status == COORD_OK)
    member->status = pass_round(client, member->rank, own);
  if (member->status == COORD_OK && (int)own[ELEMENTS - 1] != (member->rank + ROUNDS) % THREADS)
    member->status = COORD_MISMATCH;
  if (member->status == COORD_OK) /* all share the host's client too */
    member->status = coord_run_workers(coord_engine_client(member->engine), name, NULL, NULL);
  coord_client_close(client);
  free(own);
  return NULL;
}

static void threads_attach_by_address_and_trade_their_own_memory(void **state) {
  for (int transport = COORD_TRANSPORT_AUTO; transport <= COORD_TRANSPORT_TLS; transport++) {
    struct member members[THREADS];
    struct run run = begin_on((coord_transport)transport,
                              SCRIPT("groups = { e = { count = 4, external = true } }"));
    for (int rank = 0; rank < THREADS; rank++) {
      members[rank] = (struct member){.engine = run.engine, .rank = rank};
      assert_int_equal(pthread_create(&members[rank].thread, NULL, be_member, &members[rank]), 0);
    }
    for (int rank = 0; rank < THREADS; rank++) {
      pthread_join(members[rank].thread, NULL);
      assert_int_equal(members[rank].status, COORD_OK);
    }
    end(run, COORD_OK, "");
  }
}

static const char templates[] =
    SCRIPT("groups = { idle = { count = 0, run = function() coord.serve() end },"
           "  managed = { count = 0, worker = { poll = function() coord.sleep(0.01) end } } },"
           "main = function() coord.serve() end");

static void a_guest_controls_the_run(void **state) {
  struct run run = begin(templates);
  coord_client *guest = attach(NULL);
  coord_value **workers = kept();
  coord_value **replies = kept();
  assert_non_null(strstr(coord_client_name(guest), "guest/"));
  OK(coord_run_scale(guest, "managed", 2, NULL));
  OK(coord_run_wait_ready(guest, "managed", NULL, NULL));
  OK(coord_run_control(guest, "managed/1", "pause", NULL, NULL, replies));
  assert_true(item_at(*replies, "0.ok").boolean);
  assert_state(guest, "managed/1", "paused");
  coord_op *wait = NULL;
  OK(coord_run_wait(
      guest, "managed",
      &(coord_options){.size = sizeof(coord_options), .timeout = 0.01, .async = &wait}, NULL));
  FAILS(coord_op_wait(wait), COORD_TIMEOUT, "managed/0");
  assert_text_at(coord_op_value(wait), "missing.1", "managed/1");
  coord_op_free(wait);
  OK(coord_run_policy(guest, "managed", map_of("restart", "ignore", NULL), NULL));
  OK(coord_run_signal(guest, "managed/0", "KILL", NULL));
  OK(coord_run_stop(guest, "managed/1", NULL));
  OK(coord_run_wait(guest, "managed/0,managed/1", NULL, workers));
  assert_int_equal(item_at(*workers, "0.signal").integer, 9);
  assert_text_at(*workers, "1.state", "interrupted");
  FAILS(coord_run_scale(guest, "idel", 1, NULL), COORD_NOT_FOUND, "did you mean 'idle'");
  FAILS(coord_run_start(guest, "x", map_of("cuont", "1", NULL), NULL), COORD_INVALID, "'count'");
  FAILS(coord_run_start(guest, NULL, NULL, NULL), COORD_INVALID, "a group's name");
  FAILS(coord_run_signal(guest, "idle", NULL, NULL), COORD_INVALID, "no signal");
  OK(coord_run_finish(guest, NULL, NULL));
  OK(coord_client_close(guest));
  end(run, COORD_OK, "");
}

static void a_guest_restarts_drains_and_removes(void **state) {
  struct run run = begin(templates);
  coord_client *guest = attach(NULL);
  coord_value **names = kept();
  coord_value **hosts = kept();
  coord_value **spares = kept();
  char host[256];
  OK(coord_run_scale(guest, "idle", 2, NULL));
  OK(coord_run_wait_ready(guest, "idle", NULL, NULL));
  OK(coord_run_restart(guest, "idle/1", "slow", NULL, names));
  assert_text_at(*names, "0", "idle/1");
  OK(coord_run_hosts(guest, NULL, hosts));
  coord_item name = item_at(*hosts, "0.name");
  (void)snprintf(host, sizeof host, "%.*s", (int)name.size, name.data);
  OK(coord_run_drain(guest, host, NULL, NULL));
  assert_state(guest, "idle/0", "pending");
  OK(coord_run_undrain(guest, host, NULL));
  OK(coord_run_wait_ready(guest, "idle", NULL, NULL));
  OK(coord_run_spares(guest, "idle", NULL, spares));
  OK(coord_run_remove(guest, "idle", NULL));
  FAILS(coord_run_spares(guest, "idle", NULL, NULL), COORD_NOT_FOUND, "no group 'idle'");
  FAILS(coord_run_drain(guest, NULL, NULL, NULL), COORD_INVALID, "a host's name");
  OK(coord_run_finish(guest, NULL, NULL));
  OK(coord_client_close(guest));
  end(run, COORD_OK, "");
}

static void groups_that_a_guest_starts_end_with_it(void **state) {
  struct run run = begin(templates);
  coord_client *host = coord_engine_client(run.engine);
  coord_client *guest = attach(NULL);
  coord_value **workers = kept();
  OK(coord_run_start(host, "hosts", map_of("like", "idle", NULL), NULL));
  OK(coord_run_start(guest, "guests", map_of("like", "idle", "count", "2", NULL), NULL));
  OK(coord_run_wait_ready(guest, NULL, NULL, NULL));
  OK(coord_client_close(guest));
  OK(coord_run_wait(host, "guests", NULL, NULL));
  OK(coord_run_workers(host, "*", NULL, workers));
  assert_int_equal(item_at(*workers, "").size, 1);
  assert_text_at(*workers, "0.state", "running");
  OK(coord_run_finish(host, NULL, NULL));
  assert_text_at(end(run, COORD_OK, ""), "workers.2.state", "interrupted");
}

static void keep_event(coord_request *request, const coord_value *event, void *value) {
  OK(coord_value_copy(event, value));
  OK(coord_request_reply(request, NULL));
}

static void a_client_is_told_of_events_and_can_load_a_script(void **state) {
  struct run run = begin(NULL);
  coord_client *guest = attach(NULL);
  coord_value **event = kept();
  coord_value **value = kept();
  OK(coord_handle(guest, "heard", keep_event, (void *)event));
  OK(coord_run_on(guest, "metric", "heard", NULL));
  FAILS(coord_run_on(guest, "metrics", "heard", NULL), COORD_INVALID, "did you mean 'metric'");
  FAILS(coord_run_load(guest, "bad.lua", "return (", NULL, NULL), COORD_INVALID, "bad.lua:1");
  OK(coord_run_load(guest, "good.lua",
                    "return function(run) require('coord').metric('loss', 4) return run.name end",
                    NULL, value));
  assert_text_at(*value, "", "host");
  while (!*event)
    OK(coord_engine_step(coord_client_engine(guest), INFINITY));
  assert_text_at(*event, "name", "loss");
  OK(coord_run_interrupt(guest, NULL));
  OK(coord_client_close(guest));
  end(run, COORD_STOPPED, "interrupted");
}

static void a_wait_for_the_last_workers_is_answered_as_the_run_ends(void **state) {
  coord_engine *engine =
      start(OPTIONS(.source = SCRIPT("groups = { w = { run = function() return 8 end } }")));
  coord_value **workers = kept();
  OK(coord_run_wait(coord_engine_client(engine), NULL, NULL, workers));
  assert_int_equal(item_at(*workers, "0.result").integer, 8);
  finish(engine, COORD_OK, "");
}

static void a_restart_of_the_group_or_the_run_makes_room_for_all(void **state) {
  static const char *const sources[] = {
      SCRIPT("groups = { e = { count = 2, external = true, restart = 'group' } }"),
      SCRIPT("groups = { e = { count = 2, external = true, restart = 'run' } }")};
  for (int i = 0; i < 2; i++) {
    struct run run = begin(sources[i]);
    coord_client *clients[] = {attach("e/0"), attach("e/1")};
    OK(coord_fail(clients[0], "once"));
    OK(coord_client_close(clients[0]));
    FAILS(coord_store_wait(clients[1], "never", NULL, NULL), COORD_STOPPED, "");
    OK(coord_client_close(clients[1]));
    OK(coord_client_close(attach("e/1")));
    OK(coord_client_close(attach("e/0")));
    assert_int_equal(item_at(end(run, COORD_OK, ""), "workers.1.attempt").integer, 1);
  }
}

static void *await_done(void *client) {
  (void)coord_store_wait(client, "done", NULL, NULL);
  return NULL;
}

static void an_engine_with_no_script_serves_guests(void **state) {
  static const char large[1 << 20];
  coord_value **value = kept();
  OK(coord_value_new(value));
  OK(coord_value_add_bytes(*value, large, sizeof large));
  for (int transport = COORD_TRANSPORT_AUTO; transport <= COORD_TRANSPORT_TLS; transport++) {
    struct run run;
    coord_client *guest = NULL;
    coord_barrier *barrier = NULL;
    OK(coord_engine_new(&(coord_engine_options){.size = sizeof(coord_engine_options),
                                                .transport = (coord_transport)transport},
                        &run.engine));
    assert_int_equal(pthread_create(&run.thread, NULL, await_done, coord_engine_client(run.engine)),
                     0);
    OK(coord_connect(&(coord_connect_options){.size = sizeof(coord_connect_options),
                                              .address = coord_engine_address(run.engine),
                                              .token_file = coord_engine_token_file(run.engine)},
                     &guest));
    OK(coord_barrier_open(guest, "alone", NULL, 1, NULL, &barrier));
    OK(coord_barrier_wait(barrier, NULL, NULL));
    if (transport == COORD_TRANSPORT_TLS)
      OK(coord_store_put(guest, "large", *value, NULL));
    else
      FAILS(coord_store_put(guest, "large", *value, NULL), COORD_INVALID, "shares no memory");
    OK(coord_store_put(guest, "done", integer(1), ASYNC(&(coord_op *){NULL})));
    OK(coord_client_close(guest));
    pthread_join(run.thread, NULL);
    OK(coord_engine_free(run.engine));
  }
}

static void write_live(const char *text) {
  FILE *file = fopen("run/live.json", "w");
  assert_true(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static void a_directory_with_no_live_run_says_why(void **state) {
  coord_client *client = NULL;
  FAILS(try_attach(NULL, 0, &client), COORD_NOT_FOUND, "no run directory run");
  assert_int_equal(mkdir("run", 0700), 0);
  FAILS(try_attach(NULL, 0.01, &client), COORD_TIMEOUT, "no run has started in run");
  write_live("{\"format\": 1, \"addr");
  FAILS(try_attach(NULL, 0, &client), COORD_INVALID, "damaged");
  write_live("{\"format\": 2}");
  FAILS(try_attach(NULL, 0, &client), COORD_INVALID, "newer release");

  char text[256];
  coord_engine *gone = new_engine();
  (void)snprintf(text, sizeof text, "{\"format\": 1, \"address\": \"%s\"}",
                 coord_engine_address(gone));
  OK(coord_engine_free(gone));
  write_live(text);
  FAILS(try_attach(NULL, 0, &client), COORD_NOT_FOUND, "run: ");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      HOST_TEST(an_external_worker_lives_as_long_as_its_client),
      HOST_TEST(a_worker_knows_its_peers_in_each_round),
      HOST_TEST(only_a_vacant_external_worker_can_be_taken),
      HOST_TEST(an_external_worker_waits_for_those_it_comes_after),
      HOST_TEST(an_external_worker_that_fails_is_the_cause),
      HOST_TEST(a_failed_external_worker_can_be_replaced_at_once),
      HOST_TEST(an_external_worker_that_ignores_a_stop_is_cut_off),
      HOST_TEST(threads_attach_by_address_and_trade_their_own_memory),
      HOST_TEST(a_guest_controls_the_run),
      HOST_TEST(a_guest_restarts_drains_and_removes),
      HOST_TEST(groups_that_a_guest_starts_end_with_it),
      HOST_TEST(a_client_is_told_of_events_and_can_load_a_script),
      HOST_TEST(a_wait_for_the_last_workers_is_answered_as_the_run_ends),
      HOST_TEST(a_restart_of_the_group_or_the_run_makes_room_for_all),
      HOST_TEST(an_engine_with_no_script_serves_guests),
      HOST_TEST(a_directory_with_no_live_run_says_why),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
