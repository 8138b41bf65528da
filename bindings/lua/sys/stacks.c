/* stacks.h says how this works. Signal handlers take no argument, so its state is global. */
#include "sys/stacks.h"

#include "sys.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { MOST_LEVELS = 200, MOST_FRAMES = 40, PIPE_SIZE = 1 << 20 };

/* Their addresses are the registry keys of the function that writes a worker's tasks, and of the
 * userdata that keeps its name. */
static const char writer_key = 'w', name_key = 'n';

static struct followed_worker *workers, *volatile turn;
static size_t worker_count;
static pthread_t lua_thread;
static lua_CFunction plain_resume;

/* The question that the hook has yet to answer, and the hook that it has replaced. */
static volatile struct {
  lua_State *thread; /* NULL if there is none */
  lua_Hook hook;
  int mask, count, pid, descriptor;
} asked;

/* Finds the next frame of the user's own code, from `*level` outwards. It allocates nothing. */
static bool next_frame(lua_State *thread, int *level, lua_Debug *frame) {
  while (*level < MOST_LEVELS && lua_getstack(thread, (*level)++, frame)) {
    lua_getinfo(thread, "Sln", frame);
    if (frame->source[0] == '@' || (frame->source[0] == '=' && frame->source[1] != '['))
      return true;
  }
  return false;
}

static int list_frames(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTHREAD);
  lua_Debug frame;
  lua_newtable(L);
  for (int level = 0, i = 1; i <= MOST_FRAMES && next_frame(lua_tothread(L, 1), &level, &frame);) {
    lua_createtable(L, 0, 4);
    lua_pushboolean(L, true);
    lua_setfield(L, -2, "own");
    binding_set_text(L, "file", frame.source + 1);
    binding_set_integer(L, "line", frame.currentline);
    binding_set_text(L, "name", frame.name);
    lua_rawseti(L, -2, i++);
  }
  return 1;
}

static int open_pipe(int pid, int descriptor) {
  char path[64];
  (void)snprintf(path, sizeof path, "/proc/%d/fd/%d", pid, descriptor);
  return open(path, O_WRONLY | O_NONBLOCK | O_CLOEXEC);
}

/* Writes the running coroutine as the worker's only task, in the format of worker/stacks.lua. */
static void write_blocked(int pipe) {
  char record[PIPE_BUF];
  lua_Debug frame;
  int size = snprintf(record, sizeof record, "%s\0371\0371\037task\037running\037", turn->name);
  for (int level = 0; next_frame(turn->thread, &level, &frame);) {
    int room = (int)sizeof record - 1 - size;
    int more = snprintf(record + size, (size_t)room, "%s\037%d\037%s\037", frame.source + 1,
                        frame.currentline, frame.name ? frame.name : "");
    if (more >= room)
      break;
    size += more;
  }
  record[size++] = '\036';
  if (write(pipe, record, (size_t)size) < 0) {
    /* The pipe is full, and the agent asks again. */
  }
}

/* The writer runs on the main thread, which has none of the user's hooks, and with the collector
 * stopped, so that none of the user's finalizers runs out of its worker's turn. */
static void write_tasks(const struct followed_worker *worker, int pipe) {
  lua_State *L = worker->L;
  lua_State *thread = worker->thread;
  if (!worker->name || !thread || !lua_checkstack(L, 4) || !lua_checkstack(thread, 1))
    return;
  int top = lua_gettop(L);
  bool collects = lua_gc(L, LUA_GCISRUNNING) == 1;
  lua_gc(L, LUA_GCSTOP);
  lua_rawgetp(L, LUA_REGISTRYINDEX, &writer_key);
  lua_pushinteger(L, pipe);
  lua_pushthread(thread);
  lua_xmove(thread, L, 1);
  lua_pushboolean(L, worker == turn);
  (void)lua_pcall(L, 3, 0, 0);
  lua_settop(L, top);
  if (collects)
    lua_gc(L, LUA_GCRESTART);
}

static void put_hook_back(void) {
  lua_sethook(asked.thread, asked.hook, asked.mask, asked.count);
}

/* Drops the question, which the agent repeats. So `asked.thread` is only ever the running one. */
static inline void withdraw(void) {
  if (asked.thread) {
    put_hook_back();
    asked.thread = NULL;
  }
}

static void on_hook(lua_State *L, lua_Debug *event) {
  if (L != asked.thread) { /* a C module has made it, and it has inherited this hook */
    lua_sethook(L, NULL, 0, 0);
    return;
  }
  int error = errno;
  lua_Hook replaced = asked.hook;
  put_hook_back();
  int pipe = open_pipe(asked.pid, asked.descriptor);
  if (pipe >= 0) {
    for (size_t i = 0; i < worker_count; i++)
      write_tasks(&workers[((size_t)(turn - workers) + i) % worker_count], pipe);
    close(pipe);
  }
  errno = error;
  asked.thread = NULL;
  if (event->event != LUA_HOOKCOUNT)
    replaced(L, event);
}

/* Whether the signal has interrupted `read` or `wait4`. The system has then moved back to the
 * instruction that makes the call, in order to restart it. */
static bool is_blocked(const ucontext_t *context) {
#if defined(__x86_64__)
  const unsigned char *next = NULL;
  memcpy((void *)&next, &context->uc_mcontext.gregs[REG_RIP], sizeof next);
  long long number = context->uc_mcontext.gregs[REG_RAX];
  return (number == SYS_read || number == SYS_wait4) && next[0] == 0x0f && next[1] == 0x05;
#elif defined(__aarch64__)
  const uint32_t *next = NULL;
  memcpy((void *)&next, &context->uc_mcontext.pc, sizeof next);
  unsigned long long number = context->uc_mcontext.regs[8];
  return (number == SYS_read || number == SYS_wait4) && *next == 0xd4000001;
#else
  return false;
#endif
}

static void on_signal(int number, siginfo_t *info, void *context) {
  if (info->si_code != SI_QUEUE || !pthread_equal(pthread_self(), lua_thread) || !turn ||
      !turn->name || !turn->thread)
    return;
  int error = errno;
  lua_State *thread = turn->thread;
  if (is_blocked(context)) {
    int pipe = open_pipe(info->si_pid, info->si_value.sival_int);
    if (pipe >= 0) {
      write_blocked(pipe);
      close(pipe);
    }
  } else if (!asked.thread) {
    asked.pid = info->si_pid;
    asked.descriptor = info->si_value.sival_int;
    asked.hook = lua_gethook(thread);
    asked.mask = lua_gethookmask(thread);
    asked.count = lua_gethookcount(thread);
    asked.thread = thread;
    lua_sethook(thread, on_hook, asked.mask | LUA_MASKCOUNT, 1);
  }
  errno = error;
}

/* The wrapped functions have no upvalue and do not yield, so they can run in the wrapper's frame.
 * This is inlined, since after a yield the processor mispredicts the return from each frame. */
__attribute__((always_inline)) static inline int call_while_running(lua_State *L, lua_State *thread,
                                                                    lua_CFunction wrapped) {
  struct followed_worker *worker = turn;
  if (!worker) /* a finalizer, as the process ends */
    return wrapped(L);
  lua_State *outer = worker->thread;
  worker->thread = thread;
  withdraw();
  int results = wrapped(L);
  worker->thread = NULL;
  withdraw();
  worker->thread = outer ? outer : L;
  return results;
}

static int resume(lua_State *L) {
  lua_State *thread = lua_tothread(L, 1);
  return thread ? call_while_running(L, thread, plain_resume) : plain_resume(L);
}

/* For the functions that read, set or copy a hook, and so must never see this file's. */
static int call_unasked(lua_State *L) {
  return call_while_running(L, NULL, lua_tocfunction(L, lua_upvalueindex(1)));
}

/* Returns the function that it has replaced. */
static lua_CFunction wrap(lua_State *L, const char *library, const char *name,
                          lua_CFunction wrapper) {
  lua_getglobal(L, library);
  lua_getfield(L, -1, name);
  lua_CFunction wrapped = lua_tocfunction(L, -1);
  lua_pushcclosure(L, wrapper, 1);
  lua_setfield(L, -2, name);
  lua_pop(L, 1);
  return wrapped;
}

void stacks_follow_coroutines(lua_State *L) {
  turn->L = turn->thread = L;
  plain_resume = wrap(L, "coroutine", "resume", resume);
  wrap(L, "coroutine", "create", call_unasked);
  wrap(L, "debug", "gethook", call_unasked);
  wrap(L, "debug", "sethook", call_unasked);
}

void stacks_listen(struct followed_worker *followed, size_t count) {
  turn = NULL;
  workers = followed;
  worker_count = count;
  lua_thread = pthread_self();
  turn = followed;
  sigaction(SIGURG,
            &(struct sigaction){.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_RESTART},
            NULL);
}

void stacks_turn(size_t index) {
  turn = NULL;
  withdraw();
  turn = &workers[index];
}

/* The worker's state is being closed. */
static int forget(lua_State *L) {
  struct followed_worker **worker = lua_touserdata(L, 1);
  (*worker)->name = NULL;
  withdraw();
  return 0;
}

static int set_writer(lua_State *L) {
  const char *name = luaL_checkstring(L, 1);
  luaL_checktype(L, 2, LUA_TFUNCTION);
  if (!turn)
    return 0;
  lua_settop(L, 2);
  lua_rawsetp(L, LUA_REGISTRYINDEX, &writer_key);
  *(struct followed_worker **)lua_newuserdatauv(L, sizeof(void *), 1) = turn;
  binding_set_metamethod(L, "__gc", forget);
  lua_pushvalue(L, 1);
  lua_setiuservalue(L, -2, 1);
  lua_rawsetp(L, LUA_REGISTRYINDEX, &name_key);
  turn->name = name;
  return 0;
}

/* Whether a sleeping process is in a call that goes on after a signal. A socket may have a timeout,
 * and reading it would then fail. */
static bool is_restarted(lua_Integer pid) {
  char path[64];
  char text[64] = "";
  char *rest = NULL;
  struct stat file;
  (void)snprintf(path, sizeof path, "/proc/%lld/syscall", pid);
  int call = open(path, O_RDONLY | O_CLOEXEC);
  if (call < 0)
    return false;
  ssize_t size = read(call, text, sizeof text - 1);
  close(call);
  long number = strtol(text, &rest, 10);
  if (size <= 0 || rest == text)
    return false;
  (void)snprintf(path, sizeof path, "/proc/%lld/fd/%ld", pid, strtol(rest, NULL, 16));
  return number == SYS_wait4 ||
         (number == SYS_read && stat(path, &file) == 0 && !S_ISSOCK(file.st_mode));
}

static int ask_for_stacks(lua_State *L) {
  lua_Integer pid = luaL_checkinteger(L, 1);
  union sigval pipe = {.sival_int = (int)luaL_checkinteger(L, 2)};
  luaL_argcheck(L, pid > 0, 1, "not a process");
  lua_pushboolean(L, (lua_toboolean(L, 3) || is_restarted(pid)) &&
                         sigqueue((pid_t)pid, SIGURG, pipe) == 0);
  return 1;
}

/* The end for writing stays open, so that the pipe never seems to have ended. */
static int make_pipe(lua_State *L) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) != 0)
    return luaL_fileresult(L, 0, NULL);
  (void)fcntl(ends[0], F_SETPIPE_SZ, PIPE_SIZE);
  lua_pushinteger(L, ends[0]);
  return 1;
}

const luaL_Reg sys_stack_functions[] = {{"frames", list_frames},
                                        {"answer_for_stacks", set_writer},
                                        {"ask_for_stacks", ask_for_stacks},
                                        {"stack_pipe", make_pipe},
                                        {NULL, NULL}};
