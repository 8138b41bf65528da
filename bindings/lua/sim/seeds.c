/* Runs seeds in parallel, each in a fork of this process, so that none can affect another. */
#include "sim.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static sigset_t awaited_signals(void) {
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, SIGCHLD);
  sigaddset(&set, SIGINT);
  sigaddset(&set, SIGTERM);
  return set;
}

static _Noreturn void run_child(lua_State *L, pid_t parent) {
  sigset_t signals = awaited_signals();
  int nowhere = open("/dev/null", O_RDWR);
  if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent)
    _exit(1);
  for (int descriptor = 0; descriptor <= 2 && nowhere >= 0; descriptor++)
    dup2(nowhere, descriptor);
  sigprocmask(SIG_UNBLOCK, &signals, NULL);
  _exit(lua_pcall(L, lua_gettop(L) - 1, 0, 0) != LUA_OK);
}

static int start(lua_State *L) {
  sigset_t signals = awaited_signals();
  pid_t parent = getpid();
  luaL_checktype(L, 1, LUA_TFUNCTION);
  sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
  sigprocmask(SIG_BLOCK, &signals, NULL);
  (void)fflush(NULL);
  pid_t pid = fork();
  if (pid == 0)
    run_child(L, parent);
  if (pid < 0)
    return luaL_fileresult(L, 0, "no process could be started");
  lua_pushinteger(L, pid);
  return 1;
}

static int await(lua_State *L) {
  sigset_t signals = awaited_signals();
  int status = 0;
  for (struct timespec timeout = {0};; timeout.tv_sec = 1) {
    int number = sigtimedwait(&signals, NULL, &timeout);
    bool stop = number == SIGINT || number == SIGTERM;
    pid_t pid = stop ? 0 : waitpid(-1, &status, WNOHANG);
    if (stop || pid) {
      stop || pid < 0 ? lua_pushnil(L) : lua_pushinteger(L, pid);
      lua_pushinteger(L, stop ? number : WIFSIGNALED(status) ? WTERMSIG(status) : 0);
      return 2;
    }
  }
}

static int temporary_folder(lua_State *L) {
  const char *parent = getenv("TMPDIR");
  size_t size = 0;
  lua_pushfstring(L, "%s/coord-sim-XXXXXX", parent && parent[0] ? parent : "/tmp");
  const char *pattern = lua_tolstring(L, -1, &size);
  char *path = memcpy(lua_newuserdatauv(L, size + 1, 0), pattern, size + 1);
  if (!mkdtemp(path))
    return luaL_fileresult(L, 0, pattern);
  lua_pushstring(L, path);
  return 1;
}

const luaL_Reg sim_seed_functions[] = {
    {"start", start}, {"await", await}, {"temporary_folder", temporary_folder}, {NULL, NULL}};
