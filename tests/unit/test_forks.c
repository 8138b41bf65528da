/* What a child inherits from the threads that were busy in coord when it was forked. */
#include "shared.h"

#include <coord/coord.h>

#include <fcntl.h>
#include <openssl/crypto.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { VISITS = 20 };

/* OpenSSL's locks cannot be seen from here, so its allocations stand for them. */
static atomic_int allocating, gated, ungated;
static _Thread_local bool in_gate;

/* These see the engine's one read-write lock, and none of a shared library's. */
int __real_pthread_rwlock_rdlock(pthread_rwlock_t *lock);
int __real_pthread_rwlock_unlock(pthread_rwlock_t *lock);
int __wrap_pthread_rwlock_rdlock(pthread_rwlock_t *lock);
int __wrap_pthread_rwlock_unlock(pthread_rwlock_t *lock);

int __wrap_pthread_rwlock_rdlock(pthread_rwlock_t *lock) {
  in_gate = true;
  return __real_pthread_rwlock_rdlock(lock);
}

int __wrap_pthread_rwlock_unlock(pthread_rwlock_t *lock) {
  in_gate = false;
  return __real_pthread_rwlock_unlock(lock);
}

static void *reallocate(void *block, size_t size, const char *file, int line) {
  void *made = NULL;
  allocating++;
  atomic_fetch_add(in_gate ? &gated : &ungated, block || size);
  if (size)
    made = realloc(block, size);
  else
    free(block);
  allocating--;
  return made;
}

static void *allocate(size_t size, const char *file, int line) {
  return reallocate(NULL, size, file, line);
}

static void release(void *block, const char *file, int line) {
  (void)reallocate(block, 0, file, line);
}

static void expect_of_child(bool (*holds)(void)) {
  int status = -1;
  pid_t child = fork();
  MUST(child >= 0);
  if (!child) {
    alarm(TIMEOUT_SECONDS);
    _exit(!holds());
  }
  MUST(waitpid(child, &status, 0) == child && status == 0);
}

static atomic_bool visited;

static void *visit(void *options) {
  coord_client *client = NULL;
  MUST(coord_connect(options, &client) == COORD_OK);
  MUST(coord_client_close(client) == COORD_OK);
  return NULL;
}

static void *visit_from_new_threads(void *options) {
  for (int i = 0; i < VISITS; i++) {
    pthread_t thread;
    MUST(pthread_create(&thread, NULL, visit, options) == 0);
    pthread_join(thread, NULL);
  }
  visited = true;
  return NULL;
}

static void *serve(void *engine) {
  while (!visited)
    MUST(coord_engine_step(engine, 0.01) == COORD_OK);
  return NULL;
}

static bool nobody_is_allocating(void) {
  return !allocating;
}

static void no_thread_is_in_openssl_at_a_fork(void **state) {
  coord_engine *engine = NULL;
  pthread_t server;
  pthread_t visitor;
  coord_engine_options over_tls = {.size = sizeof over_tls, .transport = COORD_TRANSPORT_TLS};
  OK(coord_engine_new(&over_tls, &engine));
  coord_connect_options options = {.size = sizeof options,
                                   .address = coord_engine_address(engine),
                                   .token_file = coord_engine_token_file(engine)};
  MUST(pthread_create(&server, NULL, serve, engine) == 0);
  MUST(pthread_create(&visitor, NULL, visit_from_new_threads, &options) == 0);
  while (!visited)
    expect_of_child(nobody_is_allocating);
  pthread_join(visitor, NULL);
  pthread_join(server, NULL);
  OK(coord_engine_free(engine));
  assert_true(gated > 0);
  assert_int_equal(ungated, 0);
}

static void *count_devices(void *unused) {
  MUST(coord_device_count() == 0);
  return NULL;
}

static bool is_refused_a_gpu(const char *words) {
  coord_device *device = NULL;
  return coord_device_count() == 0 && coord_device_find("cuda", &device) == COORD_NOT_FOUND &&
         strstr(coord_error_message(), words);
}

static bool is_told_of_the_fork(void) {
  return is_refused_a_gpu("was forked from");
}

static bool is_told_of_the_plugin(void) {
  return is_refused_a_gpu("could not be loaded");
}

/* The plug-in is a pipe, so its loading lasts until the test closes that. */
static void a_child_is_refused_a_gpu_while_its_parent_is_loading_the_plugin(void **state) {
  char folder[] = "/tmp/coord-forks-XXXXXX";
  char path[sizeof folder + 8];
  pthread_t loader;
  assert_non_null(mkdtemp(folder));
  (void)snprintf(path, sizeof path, "%s/plugin", folder);
  MUST(mkfifo(path, 0600) == 0 && setenv("COORD_DEVICE_PLUGIN", path, 1) == 0);
  MUST(pthread_create(&loader, NULL, count_devices, NULL) == 0);
  int writer = open(path, O_WRONLY);
  MUST(writer >= 0 && unlink(path) == 0 && rmdir(folder) == 0);
  expect_of_child(is_told_of_the_fork);
  close(writer);
  pthread_join(loader, NULL);
  expect_of_child(is_told_of_the_plugin);
}

int main(void) {
  MUST(CRYPTO_set_mem_functions(allocate, reallocate, release));
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(no_thread_is_in_openssl_at_a_fork),
      cmocka_unit_test(a_child_is_refused_a_gpu_while_its_parent_is_loading_the_plugin),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
