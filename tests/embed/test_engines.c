/* An engine inside a host's process: how it is driven, and what it leaves alone. */
#include "host.h"

#include <event2/event.h>
#include <fcntl.h>
#include <malloc.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static const char asking[] = SCRIPT("groups = { asker = { count = 2, run = function(w)"
                                    "  print('asking') io.stderr:write('loudly\\n') return "
                                    "coord.call('main', 'double', w.rank + 20)"
                                    "end } },"
                                    "main = function(run) coord.sleep(0.01) print('waiting') "
                                    "return run:wait('asker')[2].result end");

static const char serving[] =
    SCRIPT("groups = { w = { daemon = true, run = function()"
           "  coord.handle('pid', function() return coord.self().pid end) coord.serve() end } },"
           "main = function() coord.serve() end");

static void double_it(coord_request *request, const coord_value *args, void *data) {
  OK(coord_request_reply(request, integer(2 * item_at(args, "").integer)));
}

static coord_engine *start_asking(const coord_lua_options *options) {
  coord_engine *engine = new_engine();
  OK(coord_handle(coord_engine_client(engine), "double", double_it, NULL));
  OK(coord_lua_load(engine, NULL, options));
  return engine;
}

static void finish_asking(coord_engine *engine) {
  const coord_value *result = finish(engine, COORD_OK, "");
  assert_text_at(result, "status", "completed");
  assert_int_equal(item_at(result, "result").integer, 42);
}

static void a_run_that_is_let_run_returns_its_result(void **state) {
  finish_asking(start_asking(OPTIONS(.source = asking)));
  assert_int_equal(access("run/result.json", R_OK), 0);
}

static void a_run_goes_over_tls_when_its_engine_does(void **state) {
  coord_engine *engine = NULL;
  OK(coord_engine_new(&(coord_engine_options){.size = sizeof(coord_engine_options),
                                              .transport = COORD_TRANSPORT_TLS},
                      &engine));
  OK(coord_handle(coord_engine_client(engine), "double", double_it, NULL));
  OK(coord_lua_load(engine, NULL, OPTIONS(.source = asking)));
  assert_non_null(strstr(coord_engine_address(engine), "127.0.0.1:"));
  finish_asking(engine);
}

static void agents_of_other_hosts_join_an_engine_that_listens(void **state) {
  static const char source[] = SCRIPT(
      "groups = { w = { count = 2, placement = 'spread', run = function(w) return w.host end } }");
  int descriptors = count_entries("/proc/self/fd");
  coord_engine *engine = new_engine();
  FAILS(coord_lua_load(engine, NULL, OPTIONS(.hosts = 2)), COORD_INVALID, "`listen`");
  OK(coord_engine_free(engine));
  OK(coord_engine_new(
      &(coord_engine_options){.size = sizeof(coord_engine_options), .listen = "127.0.0.1:0"},
      &engine));
  pid_t agent = 0;
  char *words[] = {COORD_COMMAND,
                   "agent",
                   "--name",
                   "far",
                   "--join",
                   strchr(coord_engine_address(engine), ' ') + 1,
                   "--token-file",
                   (char *)coord_engine_token_file(engine),
                   NULL};
  assert_int_equal(posix_spawn(&agent, words[0], NULL, NULL, words, environ), 0);
  OK(coord_lua_load(engine, NULL, OPTIONS(.source = source, .hosts = 2, .stay = true)));
  coord_value **hosts = kept();
  OK(coord_run_hosts(coord_engine_client(engine), NULL, hosts));
  assert_text_at(*hosts, "1.name", "far");
  OK(coord_run_wait(coord_engine_client(engine), "w", NULL, NULL));
  OK(coord_run_finish(coord_engine_client(engine), NULL, NULL));
  assert_text_at(finish(engine, COORD_OK, ""), "workers.1.result", "far");
  assert_int_equal(waitpid(agent, NULL, 0), agent);
  assert_int_equal(count_entries("/proc/self/fd"), descriptors);
}

static void a_run_can_be_stepped(void **state) {
  coord_engine *engine = start_asking(OPTIONS(.source = asking));
  while (!coord_engine_ended(engine))
    OK(coord_engine_step(engine, INFINITY));
  OK(coord_engine_step(engine, INFINITY));
  finish_asking(engine);
}

static void a_step_of_an_idle_run_ends_with_its_time(void **state) {
  coord_engine *engine = start(OPTIONS(.source = serving));
  coord_client *client = coord_engine_client(engine);
  OK(coord_call(client, "w/0", "pid", NULL, NULL, NULL));
  double took = 0;
  for (int steps = 0; took < 0.02; steps++) {
    double began = coord_client_now(client);
    OK(coord_engine_step(engine, 0.02));
    took = coord_client_now(client) - began;
    assert_true(steps < 1000);
  }
  assert_false(coord_engine_ended(engine));
  OK(coord_engine_free(engine));
}

static void count_end(coord_engine *engine, void *ends) {
  ++*(int *)ends;
}

static void two_engines_share_a_process_and_its_loop(void **state) {
  int ends = 0;
  struct event_base *base = event_base_new();
  coord_lua_options other = *OPTIONS(.source = asking);
  other.run_dir = "other";
  coord_engine *engines[] = {start_asking(OPTIONS(.source = asking)), start_asking(&other)};
  for (int i = 0; i < 2; i++) {
    OK(coord_store_put(
        coord_engine_client(engines[i]), "key", integer(i),
        &(coord_options){.size = sizeof(coord_options), .timeout = 9, .keep = true}));
    OK(coord_engine_attach(engines[i], base, count_end, &ends));
  }
  FAILS(coord_engine_attach(engines[0], base, NULL, NULL), COORD_EXISTS, "already");
  assert_int_equal(event_base_dispatch(base), 1); /* no event is left */
  assert_int_equal(ends, 2);
  finish_asking(engines[0]);
  finish_asking(engines[1]);
  event_base_free(base);
}

static void note_status(coord_op *op, void *status) {
  *(int *)status = (int)coord_op_wait(op);
}

static void step_when_readable(coord_engine *engine, int descriptor, const int *status) {
  while (*status < 0) {
    assert_int_equal(poll(&(struct pollfd){descriptor, POLLIN, 0}, 1, 60000), 1);
    OK(coord_engine_step(engine, 0));
  }
}

static void the_descriptor_wakes_a_loop_for_work_and_only_for_work(void **state) {
  int descriptor = -1;
  coord_op *op = NULL;
  coord_engine *engine = start(OPTIONS(.source = serving));
  coord_client *client = coord_engine_client(engine);
  OK(coord_engine_descriptor(engine, &descriptor));
  for (int round = 0; round < 60; round++) {
    int status = -1;
    if (round % 3 == 0)
      OK(coord_sleep(client, 0.001, ASYNC(&op)));
    else
      OK(coord_call(client, "w/0", "pid", NULL, ASYNC(&op), NULL));
    OK(coord_op_then(op, note_status, &status));
    if (round % 3 == 2) /* a call that blocks takes the loop's wake-ups */
      OK(coord_run_workers(client, NULL, NULL, NULL));
    step_when_readable(engine, descriptor, &status);
    assert_int_equal(status, COORD_OK);
  }
  for (int steps = 0; poll(&(struct pollfd){descriptor, POLLIN, 0}, 1, 20); steps++) {
    OK(coord_engine_step(engine, 0));
    assert_true(steps < 1000);
  }
  OK(coord_engine_free(engine));
}

/* The script's timer falls due while the host is away for long enough to be stood in for. */
static void a_loop_that_was_busy_is_woken_for_what_fell_due(void **state) {
  static const char source[] =
      SCRIPT("lost_after = math.huge, main = function() for _ = 1, 3 do coord.sleep(0.05) end end");
  int descriptor = -1;
  coord_engine *engine = start(OPTIONS(.source = source));
  OK(coord_engine_descriptor(engine, &descriptor));
  while (!coord_engine_ended(engine)) {
    poll(NULL, 0, 60);
    assert_int_equal(poll(&(struct pollfd){descriptor, POLLIN, 0}, 1, 20000), 1);
    OK(coord_engine_step(engine, 0));
  }
  finish(engine, COORD_OK, "");
}

static void callbacks_that_are_left_run_when_the_engine_is_freed(void **state) {
  int status = -1;
  coord_op *op = NULL;
  coord_engine *engine = new_engine();
  OK(coord_store_wait(coord_engine_client(engine), "never", ASYNC(&op), NULL));
  OK(coord_op_then(op, note_status, &status));
  FAILS(coord_op_then(op, note_status, &status), COORD_EXISTS, "already");
  OK(coord_engine_free(engine));
  assert_int_equal(status, COORD_CLOSED);
}

static void freeing_an_engine_ends_its_run_and_its_processes(void **state) {
  coord_value **pid = kept();
  coord_engine *engine = start(OPTIONS(.source = serving));
  OK(coord_call(coord_engine_client(engine), "w/0", "pid", NULL, NULL, pid));
  OK(coord_engine_free(engine));
  assert_int_equal(kill((pid_t)item_at(*pid, "").integer, 0), -1);
  assert_int_equal(waitpid(-1, NULL, WNOHANG), -1);
  assert_int_equal(access("run/result.json", R_OK), 0);
}

static void a_failed_run_gives_its_cause(void **state) {
  coord_engine *engine = start(
      OPTIONS(.source = SCRIPT("groups = { w = { run = function() error('no luck') end } }")));
  FAILS(coord_engine_run(engine, NULL), COORD_REMOTE, "no luck");
  FAILS(coord_store_get(coord_engine_client(engine), "key", NULL, NULL), COORD_CLOSED, "has ended");
  FAILS(coord_lua_load(engine, NULL, NULL), COORD_EXISTS, "has had its run");
  assert_text_at(finish(engine, COORD_REMOTE, "w/0"), "cause.worker", "w/0");
}

static void a_refused_script_leaves_the_engine_fit_for_another(void **state) {
  coord_engine *engine = new_engine();
  int descriptors = count_entries("/proc/self/fd"); /* a live run opens its own at any time */
  coord_engine *holder = start(OPTIONS());
  FAILS(coord_lua_load(engine, "none.lua", NULL), COORD_INVALID, "none.lua");
  FAILS(coord_lua_load(engine, "x.lua", OPTIONS(.source = SCRIPT("grups = {}"))), COORD_INVALID,
        "x.lua:1");
  FAILS(coord_lua_load(engine, NULL,
                       OPTIONS(.source = SCRIPT(""), .args = (const char *[]){"n=1", NULL})),
        COORD_INVALID, "no argument 'n'");
  FAILS(coord_lua_load(
            engine, NULL,
            OPTIONS(.cpus = "1", .source = SCRIPT("groups = { w = { cpus = 2, run = print } }"))),
        COORD_INVALID, "needs 2 CPUs");
  FAILS(coord_lua_load(engine, NULL, OPTIONS()), COORD_INVALID, "in use by a live run");
  OK(coord_engine_free(holder));
  assert_int_equal(count_entries("/proc/self/fd"), descriptors);
  OK(coord_handle(coord_engine_client(engine), "double", double_it, NULL));
  OK(coord_lua_load(engine, NULL, OPTIONS(.source = asking)));
  FAILS(coord_lua_load(engine, NULL, NULL), COORD_EXISTS, "has a script");
  finish_asking(engine);
}

static void an_executable_that_cannot_be_an_agent_is_named(void **state) {
  int descriptors = count_entries("/proc/self/fd");
  coord_engine *engine = new_engine();
  FAILS(coord_lua_load(engine, NULL, OPTIONS(.executable = "./absent")), COORD_IO, "./absent");
  OK(coord_engine_free(engine));
  finish(start(OPTIONS(.executable = "false")), COORD_REMOTE, "before it joined");
  assert_int_equal(count_entries("/proc/self/fd"), descriptors);
}

static void make_and_free(int count) {
  for (int i = 0; i < count; i++) {
    coord_engine *engine = new_engine();
    coord_queue *queue = NULL;
    OK(coord_handle(coord_engine_client(engine), "double", double_it, NULL));
    OK(coord_queue_open(coord_engine_client(engine), "left open", 4, NULL, &queue));
    OK(coord_queue_put(queue, NULL, NULL));
    OK(coord_engine_free(engine));
  }
}

/* Under AddressSanitizer the heap is that tool's, which reports leaks itself. */
static void a_thousand_engines_leave_no_memory_and_no_descriptor(void **state) {
  make_and_free(20);
  int descriptors = count_entries("/proc/self/fd");
  size_t memory = mallinfo2().uordblks;
  make_and_free(1000);
  assert_true(mallinfo2().uordblks < memory + (size_t)1000 * 8);
  assert_int_equal(count_entries("/proc/self/fd"), descriptors);
}

static void runs_leave_no_descriptor_and_no_process(void **state) {
  int descriptors = count_entries("/proc/self/fd");
  for (int i = 0; i < (getenv("COORD_FULL") ? 100 : 3); i++) {
    coord_engine *engine = start_asking(OPTIONS(.source = asking));
    OK(coord_engine_run(engine, NULL));
    OK(coord_engine_free(engine));
    leave_folder(state);
    enter_folder(state);
  }
  assert_int_equal(count_entries("/proc/self/fd"), descriptors);
  assert_int_equal(waitpid(-1, NULL, WNOHANG), -1);
}

struct process_state {
  void (*handlers[32])(int);
  bool blocked[32];
  rlim_t files;
  int threads;
};

static struct process_state look_at_process(void) {
  struct process_state now = {.threads = count_entries("/proc/self/task")};
  struct sigaction action;
  struct rlimit files;
  sigset_t blocked;
  sigprocmask(SIG_BLOCK, NULL, &blocked);
  for (int number = 1; number < 32; number++) {
    sigaction(number, NULL, &action);
    now.handlers[number] = action.sa_handler;
    now.blocked[number] = sigismember(&blocked, number);
  }
  getrlimit(RLIMIT_NOFILE, &files);
  now.files = files.rlim_cur;
  return now;
}

static void assert_process_is(const struct process_state *before, int more_threads) {
  struct process_state now = look_at_process();
  assert_memory_equal(now.handlers, before->handlers, sizeof now.handlers);
  assert_memory_equal(now.blocked, before->blocked, sizeof now.blocked);
  assert_int_equal(now.files, before->files);
  for (int i = 0; i < 6000 && now.threads > before->threads + more_threads; i++) {
    poll(NULL, 0, 10); /* a thread that has been joined is listed a little longer */
    now.threads = count_entries("/proc/self/task");
  }
  assert_int_equal(now.threads, before->threads + more_threads);
}

static void *await_input(void *descriptor) {
  poll(&(struct pollfd){*(int *)descriptor, POLLIN, 0}, 1, -1);
  return NULL;
}

static void a_run_takes_no_signal_and_two_threads_that_end_with_it(void **state) {
  struct rlimit files;
  int ends[2] = {-1, -1};
  pthread_t first = 0; /* ThreadSanitizer starts one of its own with a process's first */
  assert_true(pipe(ends) == 0 && pthread_create(&first, NULL, await_input, ends) == 0);
  getrlimit(RLIMIT_NOFILE, &files);
  setrlimit(RLIMIT_NOFILE, &(struct rlimit){512, files.rlim_max});
  struct process_state before = look_at_process();
  coord_engine *engine = start(OPTIONS(.source = serving));
  coord_client *client = coord_engine_client(engine);
  OK(coord_call(client, "w/0", "pid", NULL, NULL, NULL));
  assert_process_is(&before, 1);
  OK(coord_store_put(
      client, "kept", integer(7),
      &(coord_options){.size = sizeof(coord_options), .timeout = 60, .durable = true}));
  assert_process_is(&before, 2);
  OK(coord_engine_free(engine));

  coord_value **value = kept();
  engine = start(OPTIONS(.source = serving, .resume = true));
  OK(coord_store_get(coord_engine_client(engine), "kept", NULL, value));
  assert_int_equal(item_at(*value, "").integer, 7);
  OK(coord_engine_free(engine));
  assert_process_is(&before, 0);
  assert_true(write(ends[1], "", 1) == 1 && pthread_join(first, NULL) == 0);
  close(ends[0]);
  close(ends[1]);
}

static void signals_that_were_asked_for_stop_the_run_and_are_given_back(void **state) {
  struct process_state before = look_at_process();
  coord_engine *engine = start(OPTIONS(.source = serving, .signals = true));
  assert_int_equal(raise(SIGTERM), 0);
  assert_text_at(finish(engine, COORD_STOPPED, "interrupted"), "status", "interrupted");
  assert_process_is(&before, 0);
}

/* What a run that prints, and then fails, writes to the standard streams. */
static const char *output_of_a_run(bool console) {
  static char text[4096];
  int streams[] = {dup(1), dup(2)};
  int file = open("output", O_RDWR | O_CREAT | O_TRUNC | O_APPEND, 0600);
  coord_engine *engine = NULL;
  (void)fflush(NULL);
  dup2(file, 1);
  dup2(file, 2);
  (void)coord_engine_new(NULL, &engine);
  (void)coord_lua_load(engine, NULL, OPTIONS(.source = asking, .console = console));
  (void)coord_run_wait_ready(coord_engine_client(engine), "asker", NULL, NULL);
  (void)coord_run_load(coord_engine_client(engine), "fail.lua",
                       "return function(run) local coord = require 'coord'"
                       "  coord.handle('double', function() print('refusing') error('no') end) end",
                       NULL, NULL);
  coord_status status = coord_engine_run(engine, NULL);
  (void)coord_engine_free(engine);
  (void)fflush(NULL);
  for (int i = 0; i < 2; i++) {
    dup2(streams[i], i + 1);
    close(streams[i]);
  }
  assert_int_equal(status, COORD_REMOTE);
  ssize_t size = pread(file, text, sizeof text - 1, 0);
  text[size > 0 ? size : 0] = '\0';
  close(file);
  return text;
}

static void a_run_prints_only_when_asked(void **state) {
  struct stat log;
  assert_string_equal(output_of_a_run(false), "");
  assert_true(stat("run/logs/main.log", &log) == 0 && log.st_size > 0);
  const char *text = output_of_a_run(true);
  assert_non_null(strstr(text, "] asking\n"));
  assert_non_null(strstr(text, "refusing\n"));
  assert_non_null(strstr(text, "coord: the run failed"));
}

static void the_hosts_descriptors_do_not_reach_its_workers(void **state) {
  int ends[2];
  assert_int_equal(pipe(ends), 0);
  coord_engine *engine = start(OPTIONS(.source = serving));
  OK(coord_call(coord_engine_client(engine), "w/0", "pid", NULL, NULL, NULL));
  close(ends[1]);
  assert_int_equal(poll(&(struct pollfd){ends[0], POLLIN, 0}, 1, 0), 1);
  close(ends[0]);
  OK(coord_engine_free(engine));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      HOST_TEST(a_run_that_is_let_run_returns_its_result),
      HOST_TEST(a_run_goes_over_tls_when_its_engine_does),
      HOST_TEST(agents_of_other_hosts_join_an_engine_that_listens),
      HOST_TEST(a_run_can_be_stepped),
      HOST_TEST(a_step_of_an_idle_run_ends_with_its_time),
      HOST_TEST(two_engines_share_a_process_and_its_loop),
      HOST_TEST(the_descriptor_wakes_a_loop_for_work_and_only_for_work),
      HOST_TEST(a_loop_that_was_busy_is_woken_for_what_fell_due),
      HOST_TEST(callbacks_that_are_left_run_when_the_engine_is_freed),
      HOST_TEST(freeing_an_engine_ends_its_run_and_its_processes),
      HOST_TEST(a_failed_run_gives_its_cause),
      HOST_TEST(a_refused_script_leaves_the_engine_fit_for_another),
      HOST_TEST(an_executable_that_cannot_be_an_agent_is_named),
      HOST_TEST(a_thousand_engines_leave_no_memory_and_no_descriptor),
      HOST_TEST(runs_leave_no_descriptor_and_no_process),
      HOST_TEST(signals_that_were_asked_for_stop_the_run_and_are_given_back),
      HOST_TEST(a_run_takes_no_signal_and_two_threads_that_end_with_it),
      HOST_TEST(a_run_prints_only_when_asked),
      HOST_TEST(the_hosts_descriptors_do_not_reach_its_workers),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
