#include "os/process/children.h"

#include "core/node/agent.h"
#include "os/process/reaper.h"
#include "os/process/spawn.h"
#include "os/token.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

struct pipe {
  struct child *child;
  int descriptor;
  struct event *readable;
};

struct child {
  struct entry by_launch, by_pid;
  struct list in_lingering;
  struct children *children;
  int64_t launch;
  pid_t pid;
  bool stopping; /* its group has been asked to stop, and not yet killed */
  int status;
  struct pipe pipes[STREAM_COUNT];
};

struct children {
  struct os *os;
  int signals;
  struct event *signalled;
  struct table by_launch, by_pid;
  struct list lingering; /* reaped, while the rest of their groups stop */
  struct rlimit files;   /* the limit that this process was given */
  bool paused;
};

static void close_pipe(struct os *os, struct pipe *pipe) {
  os_unwatch(os, pipe->readable, pipe->descriptor);
  pipe->readable = NULL;
  pipe->descriptor = -1;
}

static ssize_t read_pipe(struct pipe *pipe) {
  char data[1 << 16];
  struct child *child = pipe->child;
  ssize_t size = read(pipe->descriptor, data, sizeof data);
  child->children->os->progress = true;
  if (size > 0)
    agent_output(child->children->os->node->agent, child->launch,
                 (enum stream)(pipe - child->pipes), data, (size_t)size);
  else if (size == 0 || (errno != EAGAIN && errno != EINTR))
    close_pipe(child->children->os, pipe);
  return size;
}

static void on_output(evutil_socket_t descriptor, short what, void *argument) {
  read_pipe(argument);
}

static void free_child(struct child *child) {
  for (int stream = 0; stream < STREAM_COUNT; stream++)
    close_pipe(child->children->os, &child->pipes[stream]);
  if (child->by_launch.hh.tbl)
    table_remove(&child->children->by_launch, &child->by_launch);
  if (child->by_pid.hh.tbl)
    table_remove(&child->children->by_pid, &child->by_pid);
  list_remove(&child->in_lingering);
  free(child);
}

static void report_end(struct child *child) {
  assert(list_linked(&child->in_lingering));
  struct os *os = child->children->os;
  int64_t launch = child->launch;
  int status = child->status;
  for (int stream = 0; stream < STREAM_COUNT; stream++) {
    struct pipe *pipe = &child->pipes[stream];
    int left = 0; /* read only what is there now: an escaped process may write for ever */
    if (pipe->descriptor >= 0 && ioctl(pipe->descriptor, FIONREAD, &left) == 0)
      for (ssize_t size = 1; left > 0 && size > 0; left -= (int)size)
        size = read_pipe(pipe);
  }
  free_child(child);
  os->progress = true;
  agent_exited(os->node->agent, launch, WIFEXITED(status) ? WEXITSTATUS(status) : -1,
               WIFSIGNALED(status) ? WTERMSIG(status) : 0);
}

static void reap(struct children *children) {
  for (;;) {
    siginfo_t info = {0};
    if (waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || !info.si_pid)
      break;
    struct child *child =
        TABLE_FIND(&children->by_pid, &info.si_pid, sizeof(pid_t), struct child, by_pid);
    if (child && !child->stopping)
      kill(-child->pid, SIGKILL); /* before reaping, while the pid cannot be reused */
    waitpid(info.si_pid, child ? &child->status : NULL, 0);
    if (!child)
      continue;
    table_remove(&children->by_pid, &child->by_pid);
    child->by_pid = (struct entry){0};
    list_append(&children->lingering, &child->in_lingering);
  }
  LIST_EACH (struct child, child, &children->lingering, in_lingering)
    if (!child->stopping || kill(-child->pid, 0) != 0)
      report_end(child);
}

static void on_signal(evutil_socket_t descriptor, short what, void *argument) {
  struct children *children = argument;
  struct node *node = children->os->node;
  struct signalfd_siginfo info;
  while (read(descriptor, &info, sizeof info) == sizeof info) {
    children->os->progress = true;
    if ((int)info.ssi_signo != GUARD_GONE && info.ssi_signo != SIGCHLD)
      agent_event(node->agent, "host_signal", info.ssi_signo);
    /* the uplink may not have been greeted yet */
    else if (info.ssi_signo != SIGCHLD && node->uplink)
      node_link_ended(node, node->uplink, COORD_PEER_LOST, "the agent's parent was killed");
  }
  reap(children);
}

coord_status children_new(struct os *os) {
  sigset_t taken;
  struct children *children = os->children = calloc(1, sizeof *children);
  if (!children)
    return FAIL_MEMORY();
  children->os = os;
  getrlimit(RLIMIT_NOFILE, &children->files);
  (void)setrlimit(RLIMIT_NOFILE,
                  &(struct rlimit){children->files.rlim_max, children->files.rlim_max});
  reaper_take_signals(&taken);
  children->signals = signalfd(-1, &taken, SFD_NONBLOCK | SFD_CLOEXEC);
  if (children->signals < 0 || prctl(PR_SET_CHILD_SUBREAPER, 1) != 0)
    return os_fail(errno, "the agent cannot watch processes");
  children->signalled = os_watch(os, children->signals, EV_READ, on_signal, children);
  return children->signalled ? COORD_OK : FAIL_MEMORY();
}

void children_free(struct children *children) {
  if (!children)
    return;
  TABLE_EACH (struct child, child, &children->by_launch, by_launch) {
    kill(-child->pid, SIGKILL);
    free_child(child);
  }
  reaper_kill_all();
  os_unwatch(children->os, children->signalled, children->signals);
  free(children);
}

static coord_status open_pipe(struct child *child, int stream, int *write_end) {
  struct pipe *pipe = &child->pipes[stream];
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0)
    return os_fail(errno, "no pipe could be made for its output");
  pipe->child = child;
  pipe->descriptor = ends[0];
  *write_end = ends[1];
  fcntl(ends[0], F_SETFL, O_NONBLOCK);
  if (!(pipe->readable = os_watch(child->children->os, ends[0], EV_READ, on_output, pipe)))
    return FAIL_MEMORY();
  if (child->children->paused)
    os_set_watching(child->children->os, pipe->readable, false);
  return COORD_OK;
}

static coord_status start(struct child *child, const coord_value *command,
                          int outputs[STREAM_COUNT]) {
  struct children *children = child->children;
  char launch[24];
  (void)snprintf(launch, sizeof launch, "%" PRId64, child->launch);
  const char *const settings[] = {"COORD_ADDRESS",
                                  children->os->driver.address,
                                  "COORD_HUB_HOST",
                                  children->os->hub_host,
                                  "COORD_LAUNCH",
                                  launch,
                                  "COORD_TOKEN_FILE",
                                  token_file(children->os->token),
                                  NULL};
  TRY(table_add(&children->by_launch, &child->by_launch, &child->launch, sizeof child->launch));
  for (int stream = 0; stream < STREAM_COUNT; stream++)
    TRY(open_pipe(child, stream, &outputs[stream]));
  TRY(spawn(command, settings, outputs, &children->files, &child->pid));
  coord_status status =
      table_add(&children->by_pid, &child->by_pid, &child->pid, sizeof child->pid);
  if (status != COORD_OK)
    kill(-child->pid, SIGKILL);
  return status;
}

coord_status children_spawn(struct driver *driver, int64_t launch, const coord_value *command,
                            int64_t *pid) {
  int outputs[STREAM_COUNT] = {-1, -1};
  struct child *child = calloc(1, sizeof *child);
  if (!child)
    return FAIL_MEMORY();
  child->children = os_of(driver)->children;
  child->launch = launch;
  child->pipes[STREAM_OUT].descriptor = child->pipes[STREAM_ERR].descriptor = -1;
  coord_status status = start(child, command, outputs);
  for (int stream = 0; stream < STREAM_COUNT; stream++)
    descriptor_close(outputs[stream]);
  *pid = child->pid;
  if (status != COORD_OK)
    free_child(child);
  return status;
}

static bool is_suspended(const struct child *child) {
  siginfo_t info = {0};
  return waitid(P_PID, (id_t)child->pid, &info, WSTOPPED | WNOHANG | WNOWAIT) == 0 && info.si_pid;
}

void children_signal(struct driver *driver, int64_t launch, int number, bool tree) {
  struct children *children = os_of(driver)->children;
  struct child *child =
      TABLE_FIND(&children->by_launch, &launch, sizeof launch, struct child, by_launch);
  if (!child)
    return;
  bool reaped = list_linked(&child->in_lingering);
  if (!tree && !reaped) /* queued, so that a worker can tell it from the order to stop */
    (void)sigqueue(child->pid, number, (union sigval){0});
  if (!tree)
    return;
  child->stopping = number != SIGKILL;
  kill(-child->pid, number);
  /* A needless SIGCONT would swallow the SIGSTOP of a tracer that is attaching, and hang it. */
  if (child->stopping && (reaped || is_suspended(child)))
    kill(-child->pid, SIGCONT);
  else if (reaped)
    kill(getpid(), SIGCHLD); /* its end is reported from the loop */
}

void children_throttle(struct driver *driver, bool paused) {
  struct children *children = os_of(driver)->children;
  children->paused = paused;
  TABLE_EACH (struct child, child, &children->by_launch, by_launch)
    for (int stream = 0; stream < STREAM_COUNT; stream++)
      if (child->pipes[stream].readable)
        os_set_watching(children->os, child->pipes[stream].readable, !paused);
}
