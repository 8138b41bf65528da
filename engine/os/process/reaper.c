#include "os/process/reaper.h"

#include "os/os.h"

#include <coord/bind.h>

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* How long to wait for a process that is stuck in the kernel, or that this user may not kill. */
#define KILL_TIME (10 * SECOND)

void reaper_take_signals(sigset_t *taken) {
  const int numbers[] = {SIGCHLD, SIGTERM, SIGINT, SIGUSR1, SIGUSR2, GUARD_GONE};
  sigemptyset(taken);
  for (size_t i = 0; i < COUNT_OF(numbers); i++)
    sigaddset(taken, numbers[i]);
  sigprocmask(SIG_BLOCK, taken, NULL);
  (void)signal(SIGCHLD, SIG_DFL); /* if it were ignored, no exit status would be kept */
}

bool reaper_stop_is_pending(void) {
  sigset_t pending;
  return sigpending(&pending) == 0 &&
         (sigismember(&pending, SIGTERM) || sigismember(&pending, SIGINT) ||
          sigismember(&pending, GUARD_GONE));
}

static pid_t parent_of(int proc, const char *name) {
  char path[NAME_MAX + 8];
  char text[512];
  (void)snprintf(path, sizeof path, "%s/stat", name);
  int file = openat(proc, path, O_RDONLY | O_CLOEXEC);
  ssize_t size = file < 0 ? 0 : read(file, text, sizeof text - 1);
  descriptor_close(file);
  text[size > 0 ? size : 0] = '\0';
  const char *end =
      strrchr(text, ')'); /* "pid (name) state parent", and a name may hold anything */
  return end && strlen(end) > 4 ? (pid_t)strtol(end + 4, NULL, 10) : 0;
}

/* A child's pid cannot be reused before it is reaped, so this never kills an unrelated process. */
static void kill_children(void) {
  DIR *proc = opendir("/proc");
  if (!proc)
    return;
  for (const struct dirent *entry; (entry = readdir(proc));) {
    pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
    if (pid > 0 && parent_of(dirfd(proc), entry->d_name) == getpid())
      kill(pid, SIGKILL);
  }
  closedir(proc);
}

void reaper_kill_all(void) {
  sigset_t child;
  sigemptyset(&child);
  sigaddset(&child, SIGCHLD);
  for (int64_t deadline = os_now() + KILL_TIME; os_now() < deadline;) {
    pid_t reaped = waitpid(-1, NULL, WNOHANG);
    if (reaped < 0 && errno == ECHILD)
      return;
    if (reaped > 0)
      continue;
    kill_children();
    sigtimedwait(&child, NULL, &(struct timespec){.tv_nsec = 50 * MILLISECOND});
  }
}

static int wait_for(pid_t agent, const sigset_t *taken) {
  for (;;) {
    int status = 0;
    int number = sigwaitinfo(taken, NULL);
    if (number > 0 && number != SIGCHLD && number != GUARD_GONE)
      kill(agent, number);
    for (pid_t reaped; (reaped = waitpid(-1, &status, WNOHANG)) > 0;)
      if (reaped == agent)
        return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  }
}

coord_status coord_engine_guard(bool *child, int *exit_status) {
  sigset_t taken;
  if (!child || !exit_status)
    return FAIL(COORD_INVALID, "coord_engine_guard needs somewhere to put its results");
  reaper_take_signals(&taken);
  pid_t guard = getpid();
  pid_t agent = prctl(PR_SET_CHILD_SUBREAPER, 1) == 0 ? fork() : -1;
  if (agent < 0)
    return os_fail(errno, "the agent could not be started");
  *child = agent == 0;
  if (*child) {
    (void)setpgid(0, 0); /* a signal to the guard's group leaves one of the two to clean up */
    if (prctl(PR_SET_PDEATHSIG, GUARD_GONE) != 0 || getppid() != guard)
      return FAIL(COORD_STOPPED, "the agent's parent has ended");
    return COORD_OK;
  }
  *exit_status = wait_for(agent, &taken);
  reaper_kill_all();
  return COORD_OK;
}
