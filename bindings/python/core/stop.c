/* A stop ends a worker's waits and sends it SIGTERM at the same moment. So that it can act on the
 * first, a launched worker that has no handler of its own puts the second off: for a second, and
 * for good once it has shown that it heeds stops. This is not a Python handler, which would never
 * run in a process that is stuck in another library. */
#include "binding.h"

#include <errno.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

static timer_t reminder;
static pid_t owner; /* a child may be signalled before its `stop_forget` */
static volatile sig_atomic_t cooperates;

static void on_sigterm(int number, siginfo_t *info, void *context) {
  int error = errno;
  if (getpid() == owner && info->si_code == SI_USER && info->si_pid == getppid()) {
    timer_settime(reminder, 0, &(struct itimerspec){.it_value = {1, 0}}, NULL);
  } else if (info->si_code != SI_TIMER || !cooperates) {
    sigaction(SIGTERM, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    kill(getpid(), SIGTERM);
  }
  errno = error;
}

PyObject *stop_defer(PyObject *module, PyObject *unused) {
  struct sigaction action;
  struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGTERM};
  if (sigaction(SIGTERM, NULL, &action) == 0 && action.sa_handler == SIG_DFL &&
      timer_create(CLOCK_MONOTONIC, &event, &reminder) == 0) {
    owner = getpid();
    action = (struct sigaction){.sa_sigaction = on_sigterm, .sa_flags = SA_SIGINFO | SA_RESTART};
    sigaction(SIGTERM, &action, NULL);
  }
  Py_RETURN_NONE;
}

PyObject *stop_cooperate(PyObject *module, PyObject *unused) {
  cooperates = 1;
  Py_RETURN_NONE;
}

void stop_forget(void) {
  struct sigaction action;
  if (sigaction(SIGTERM, NULL, &action) == 0 && action.sa_sigaction == on_sigterm)
    sigaction(SIGTERM, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
}
