/* Ignores the SIGTERM that a launched worker's own agent sends.
 *
 * A stop ends the worker's waits and sends it SIGTERM at the same moment. Ignoring the signal lets
 * a worker that has no handler of its own use its whole grace period. The handler is in C because a
 * SIGTERM from anyone else must end the process, even while it is stuck in another library. */
#include "binding.h"

#include <errno.h>
#include <signal.h>
#include <unistd.h>

static pid_t owner; /* a child may be signalled before its `sigterm_restore` */

static void on_sigterm(int number, siginfo_t *info, void *context) {
  int error = errno;
  if (getpid() != owner || info->si_code != SI_USER || info->si_pid != getppid()) {
    sigaction(SIGTERM, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    kill(getpid(), SIGTERM);
  }
  errno = error;
}

PyObject *sigterm_defer(PyObject *module, PyObject *unused) {
  struct sigaction action;
  if (sigaction(SIGTERM, NULL, &action) == 0 && action.sa_handler == SIG_DFL) {
    owner = getpid();
    action = (struct sigaction){.sa_sigaction = on_sigterm, .sa_flags = SA_SIGINFO | SA_RESTART};
    sigaction(SIGTERM, &action, NULL);
  }
  Py_RETURN_NONE;
}

void sigterm_restore(void) {
  struct sigaction action;
  if (sigaction(SIGTERM, NULL, &action) == 0 && action.sa_sigaction == on_sigterm)
    sigaction(SIGTERM, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
}
