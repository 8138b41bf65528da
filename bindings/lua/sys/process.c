/* The part of `coord.sys` about this process: who it is, its signals and its children. Signals
 * belong to a whole process, so their pipe is a global. */
#include "sys.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static int signal_pipe[2] = {-1, -1};

static int identity(lua_State *L) {
  char name[HOST_NAME_MAX + 1] = "";
  gethostname(name, HOST_NAME_MAX);
  lua_pushinteger(L, getpid());
  lua_pushinteger(L, geteuid());
  lua_pushstring(L, name);
  return 3;
}

static int count_cpus(lua_State *L) {
  cpu_set_t allowed[16];
  bool known = sched_getaffinity(0, sizeof allowed, allowed) == 0;
  lua_pushinteger(L, known ? CPU_COUNT_S(sizeof allowed, allowed) : sysconf(_SC_NPROCESSORS_ONLN));
  return 1;
}

static int wall_time(lua_State *L) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  lua_pushnumber(L, (double)now.tv_sec + (double)now.tv_nsec / 1e9);
  return 1;
}

static int pause_for(lua_State *L) {
  lua_Number seconds = luaL_checknumber(L, 1);
  luaL_argcheck(L, seconds >= 0 && seconds < 1, 1, "not a fraction of a second");
  nanosleep(&(struct timespec){.tv_nsec = (long)(seconds * 1e9)}, NULL);
  return 0;
}

static int page_size(lua_State *L) {
  lua_pushinteger(L, sysconf(_SC_PAGESIZE));
  return 1;
}

static int raise_file_limit(lua_State *L) {
  struct rlimit files;
  if (getrlimit(RLIMIT_NOFILE, &files) == 0)
    (void)setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
  return 0;
}

static int signal_name(lua_State *L) {
  int number = (int)luaL_checkinteger(L, 1);
  const char *name = sigabbrev_np(number);
  if (name)
    lua_pushfstring(L, "SIG%s", name);
  else
    lua_pushfstring(L, "signal %d", number);
  return 1;
}

static void note_signal(int number) {
  int error = errno;
  unsigned char byte = (unsigned char)number;
  if (number != SIGPIPE && number != SIGXFSZ && write(signal_pipe[1], &byte, 1) < 0) {
    /* The pipe is full of signals that have yet to be read. */
  }
  errno = error;
}

/* A handler, unlike SIG_IGN, is not inherited by what this process starts. */
static void catch_signal(int number) {
  sigaction(number, &(struct sigaction){.sa_handler = note_signal, .sa_flags = SA_RESTART}, NULL);
}

static int survive_writes(lua_State *L) {
  catch_signal(SIGPIPE);
  catch_signal(SIGXFSZ);
  return 0;
}

static int catch_signals(lua_State *L) {
  static const int numbers[] = {SIGINT,  SIGTERM, SIGHUP,   SIGUSR1, SIGUSR2,
                                SIGQUIT, SIGTSTP, SIGWINCH, SIGCONT};
  enum { OF_TERMINAL = 4 }; /* the last four, which only a full-screen command wants */
  size_t count = sizeof numbers / sizeof *numbers - (lua_toboolean(L, 1) ? 0 : OF_TERMINAL);
  sigset_t caught;
  if (signal_pipe[0] < 0 && pipe2(signal_pipe, O_CLOEXEC | O_NONBLOCK) != 0)
    return luaL_fileresult(L, 0, NULL);
  sigemptyset(&caught);
  for (size_t i = 0; i < count; i++) {
    struct sigaction before;
    sigaction(numbers[i], NULL, &before);
    if (numbers[i] != SIGHUP || before.sa_handler != SIG_IGN) /* nohup */
      catch_signal(numbers[i]);
    sigaddset(&caught, numbers[i]);
  }
  sigprocmask(SIG_UNBLOCK, &caught, NULL);
  lua_pushinteger(L, signal_pipe[0]);
  return 1;
}

/* Whether the process is Slurm's slurmstepd. This runs in a signal handler, so it cannot use
 * snprintf. */
static bool is_slurmstepd(pid_t pid) {
  static const char expected[] = "slurmstepd\n";
  char path[] = "/proc////////////comm";
  char name[sizeof expected] = "";
  char *at = strrchr(path, '/');
  for (; pid > 0; pid /= 10)
    *--at = (char)('0' + pid % 10);
  int error = errno;
  int file = open(path, O_RDONLY | O_CLOEXEC);
  bool same =
      file >= 0 && read(file, name, sizeof name) == sizeof name - 1 && !strcmp(name, expected);
  if (file >= 0)
    close(file);
  errno = error;
  return same;
}

/* Ignores a SIGTERM from the agent or from Slurm. The agent's comes with a stop message, which ends
 * the worker's waits and gives it the grace period. Slurm may signal every process of a job; the
 * agent then gets the signal too, and a stop follows. */
static void on_sigterm(int number, siginfo_t *info, void *context) {
  if (info->si_code == SI_USER && (info->si_pid == getppid() || is_slurmstepd(info->si_pid)))
    return;
  sigaction(SIGTERM, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
  (void)raise(SIGTERM);
}

static int defer_stop(lua_State *L) {
  sigaction(SIGTERM,
            &(struct sigaction){.sa_sigaction = on_sigterm, .sa_flags = SA_SIGINFO | SA_RESTART},
            NULL);
  return 0;
}

static int set_environment(lua_State *L) {
  return luaL_fileresult(L, setenv(luaL_checkstring(L, 1), luaL_checkstring(L, 2), 1) == 0, NULL);
}

static int start_process(char **argv, const char *input, int output, pid_t *pid) {
  posix_spawn_file_actions_t actions;
  posix_spawnattr_t attributes;
  sigset_t none;
  sigemptyset(&none);
  posix_spawn_file_actions_init(&actions);
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK);
  int error = posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, input, O_RDONLY, 0);
  error = error ? error : posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  error = error ? error : posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
  error = error ? error : posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
  error = error ? error : posix_spawnp(pid, argv[0], &actions, &attributes, argv, environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return error;
}

static int spawn(lua_State *L) {
  int ends[2];
  pid_t pid = 0;
  const char *input = luaL_optstring(L, 1, "/dev/null");
  int count = lua_gettop(L) - 1;
  char **argv = lua_newuserdatauv(L, (size_t)(count + 1) * sizeof *argv, 0);
  const char *program = luaL_checkstring(L, 2);
  for (int i = 0; i < count; i++)
    argv[i] = (char *)luaL_checkstring(L, i + 2);
  argv[count] = NULL;
  if (pipe2(ends, O_CLOEXEC) != 0)
    return luaL_fileresult(L, 0, program);
  fcntl(ends[0], F_SETFL, O_NONBLOCK);
  int error = start_process(argv, input, ends[1], &pid);
  close(ends[1]);
  if (error) {
    close(ends[0]);
    errno = error;
    return luaL_fileresult(L, 0, program);
  }
  lua_pushinteger(L, pid);
  lua_pushinteger(L, ends[0]);
  return 2;
}

/* Replaces os.execute, whose `system` would ignore SIGINT until the command had ended. */
static int execute(lua_State *L) {
  const char *command = luaL_optstring(L, 1, NULL);
  char *argv[] = {"sh", "-c", (char *)command, NULL};
  pid_t pid = 0;
  int status = -1;
  if (!command) {
    lua_pushboolean(L, true);
    return 1;
  }
  errno = posix_spawn(&pid, "/bin/sh", NULL, NULL, argv, environ);
  while (pid && waitpid(pid, &status, 0) < 0 && errno == EINTR)
    errno = 0;
  return luaL_execresult(L, status);
}

static int reap(lua_State *L) {
  int status = 0;
  pid_t reaped =
      waitpid((pid_t)luaL_checkinteger(L, 1), &status, lua_toboolean(L, 2) ? WNOHANG : 0);
  if (reaped < 0)
    return luaL_fileresult(L, 0, NULL);
  lua_pushinteger(L, WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
  return reaped > 0;
}

static int send_signal(lua_State *L) {
  lua_Integer pid = luaL_checkinteger(L, 1);
  luaL_argcheck(L, pid > 0, 1, "not a process");
  int number = (int)luaL_checkinteger(L, 2);
  pid_t thread = (pid_t)luaL_optinteger(L, 3, 0);
  return luaL_fileresult(
      L, (thread ? tgkill((pid_t)pid, thread, number) : kill((pid_t)pid, number)) == 0, NULL);
}

const luaL_Reg sys_process_functions[] = {{"identity", identity},
                                          {"cpus", count_cpus},
                                          {"time", wall_time},
                                          {"pause", pause_for},
                                          {"page_size", page_size},
                                          {"raise_file_limit", raise_file_limit},
                                          {"signal_name", signal_name},
                                          {"survive_writes", survive_writes},
                                          {"catch_signals", catch_signals},
                                          {"defer_stop", defer_stop},
                                          {"setenv", set_environment},
                                          {"spawn", spawn},
                                          {"execute", execute},
                                          {"reap", reap},
                                          {"kill", send_signal},
                                          {NULL, NULL}};
