#include "os/link/tls/fork_gate.h"

#include <assert.h>
#include <openssl/crypto.h>
#include <pthread.h>
#include <stdbool.h>

/* glibc's hook for the destructors of C++'s thread-local objects. Its functions run before those of
 * any thread-specific key, and so before OpenSSL's own. */
int __cxa_thread_atexit_impl(void (*function)(void *), void *argument, void *library);
extern void *__dso_handle;

/* A fork takes the write lock, and goes ahead of threads that arrive later. */
static pthread_rwlock_t gate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;

static _Thread_local struct { bool known, inside; } this_thread;

/* OpenSSL also takes its locks when it frees a thread's state, so that happens inside the gate. */
static void end_thread(void *unused) {
  fork_gate_enter();
  OPENSSL_thread_stop();
  fork_gate_leave();
}

void fork_gate_enter(void) {
  assert(!this_thread.inside);
  if (!this_thread.known)
    this_thread.known = __cxa_thread_atexit_impl(end_thread, NULL, (void *)&__dso_handle) == 0;
  this_thread.inside = true;
  pthread_rwlock_rdlock(&gate);
}

void fork_gate_leave(void) {
  assert(this_thread.inside);
  pthread_rwlock_unlock(&gate);
  this_thread.inside = false;
}

/* A thread inside the gate can fork only from a signal handler, and must not wait for itself. */
static void before_fork(void) {
  if (!this_thread.inside)
    pthread_rwlock_wrlock(&gate);
}

static void in_parent(void) {
  if (!this_thread.inside)
    pthread_rwlock_unlock(&gate);
}

static void in_child(void) {
  if (!this_thread.inside)
    gate = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
}

/* The handlers are installed at load time. On first use, a fork might have begun already. */
__attribute__((constructor)) static void watch_forks(void) {
  (void)pthread_atfork(before_fork, in_parent, in_child);
}
