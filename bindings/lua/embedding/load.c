/* A run inside a host's engine. It is the coordinator that `coord run` has, in a coroutine that
 * yields where that would wait; the engine resumes it whenever there is something to do. */
#include "embedding.h"

#include <coord/lua.h>

#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <lualib.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Those that `coord.sys` catches for a run. */
static const int caught[CAUGHT_SIGNALS] = {SIGINT,  SIGTERM, SIGHUP, SIGUSR1,
                                           SIGUSR2, SIGPIPE, SIGXFSZ};

static const char empty_script[] = "return require('coord').experiment { name = 'host' }";

struct loading {
  coord_engine *engine;
  const char *path;
  const coord_lua_options *options;
  struct hosting *hosting;
  coord_status status;
};

/* What the coroutine has returned. */
struct outcome {
  lua_State *thread;
  coord_value *record;
};

/* A program that is its own executable, and does not ask coord_lua_launched, would otherwise start
 * itself again and again. */
static bool was_launched(void) {
  char line[PATH_MAX + 32] = "";
  int file = open("/proc/self/cmdline", O_RDONLY | O_CLOEXEC);
  if (file < 0)
    return false;
  bool known = read(file, line, sizeof line - 2) > 0;
  close(file);
  return known && coord_lua_launched(2, (char *[]){line, line + strlen(line) + 1});
}

/* The `coord` that belongs with this code: where it is installed, built, or copied to. */
static const char *push_executable(lua_State *L, const char *chosen) {
  static const char *const places[] = {COORD_BINDIR_FROM_LIBDIR, "../bin", "."};
  char path[PATH_MAX];
  Dl_info library = {0};
  if (chosen)
    return lua_pushstring(L, strchr(chosen, '/') && realpath(chosen, path) ? path : chosen);
  bool shared = dladdr(caught, &library) && strstr(library.dli_fname, "libcoord-lua");
  bool known = realpath(shared ? library.dli_fname : COORD_LUA_SELF, path) != NULL;
  if (known)
    *strrchr(path, '/') = '\0';
  for (size_t i = 0; known && i < sizeof places / sizeof *places; i++, lua_pop(L, 1))
    if (access(lua_pushfstring(L, "%s/%s/coord", path, places[i]), X_OK) == 0)
      return lua_tostring(L, -1);
  return lua_pushstring(L, "coord");
}

static int on_begun(lua_State *L) {
  struct hosting *hosting = lua_touserdata(L, lua_upvalueindex(1));
  (void)snprintf(hosting->entrance, sizeof hosting->entrance, "%s", luaL_optstring(L, 1, ""));
  hosting->begun = true;
  return 0;
}

static void set_text(lua_State *L, const char *field, const char *text) {
  lua_pushstring(L, text);
  lua_setfield(L, -2, field);
}

static void set_flag(lua_State *L, const char *field, bool flag) {
  lua_pushboolean(L, flag);
  lua_setfield(L, -2, field);
}

/* A coord.Loading, as `coord.hosted` describes it. */
static void push_loading(lua_State *L, const struct loading *loading) {
  const coord_lua_options *options = loading->options;
  bool empty = !loading->path && !options->source;
  bool tls = coord_engine_transport(loading->engine) == COORD_TRANSPORT_TLS;
  lua_newtable(L);
  set_text(L, "path", loading->path ? loading->path : "script.lua");
  set_text(L, "source", empty ? empty_script : options->source);
  set_text(L, "run_dir", options->run_dir);
  set_text(L, "cpus", options->cpus);
  set_text(L, "gpus", options->gpus);
  set_text(L, "transport", tls ? "tls" : "auto");
  set_text(L, "listen",
           coord_engine_listens(loading->engine) ? coord_engine_address(loading->engine) : NULL);
  set_text(L, "token_file", coord_engine_token_file(loading->engine));
  lua_pushinteger(L, options->hosts);
  lua_setfield(L, -2, "hosts");
  set_flag(L, "resume", options->resume);
  set_flag(L, "stay", options->stay || empty);
  set_flag(L, "console", options->console);
  set_flag(L, "signals", options->signals);
  push_executable(L, options->executable);
  lua_setfield(L, -2, "executable");
  lua_newtable(L);
  for (int i = 0; options->args && options->args[i]; i++) {
    lua_pushstring(L, options->args[i]);
    lua_rawseti(L, -2, i + 1);
  }
  lua_setfield(L, -2, "args");
  lua_pushlightuserdata(L, loading->hosting);
  lua_pushcclosure(L, on_begun, 1);
  lua_setfield(L, -2, "on_begun");
}

static int prepare(lua_State *L) {
  struct loading *loading = lua_touserdata(L, 1);
  if (!loading->options->state)
    luaL_openlibs(L);
  hosting_prepare(L);
  binding_add_modules(L, loading->options->modules);
  loading->hosting = hosting_new(L, loading->engine);
  lua_State *thread = lua_newthread(L);
  lua_setiuservalue(L, -2, 1);
  hosting_push_function(L, "run");
  push_loading(L, loading);
  lua_xmove(L, thread, 2);
  loading->hosting->thread = thread;
  return 0;
}

static void hold_signals(struct hosting *hosting, bool hold) {
  for (int i = 0; i < CAUGHT_SIGNALS && hold != hosting->holds_signals; i++)
    sigaction(caught[i], hold ? NULL : &hosting->hosts_actions[i],
              hold ? &hosting->hosts_actions[i] : NULL);
  hosting->holds_signals = hold;
}

static int write_record(lua_State *L) {
  struct outcome *outcome = lua_touserdata(L, 1);
  lua_pushvalue(outcome->thread, 3);
  lua_xmove(outcome->thread, L, 1);
  binding_check(L, coord_value_new(&outcome->record));
  binding_write_envelope(L, 2, outcome->record);
  return 0;
}

/* The run's record, or NULL. Long strings are only lent to the first copy of it. */
static coord_value *take_record(struct hosting *hosting, lua_State *thread) {
  struct outcome outcome = {thread, NULL};
  coord_value *record = NULL;
  if (lua_istable(thread, 3) && hosting_protect(hosting->L, write_record, &outcome) == COORD_OK)
    (void)coord_value_copy(outcome.record, &record);
  coord_value_free(outcome.record);
  return record;
}

/* Resumes the run. Once that has ended, `thread` is NULL, and the engine is told unless the run was
 * refused before it had changed anything: the failure is then returned. */
static coord_status resume(struct hosting *hosting, int argument_count, bool *more) {
  lua_State *thread = hosting->thread;
  int count = 0;
  int outcome = lua_resume(thread, NULL, argument_count, &count);
  if (outcome == LUA_YIELD) {
    *more = count > 0 && lua_toboolean(thread, -1);
    lua_pop(thread, count);
    return COORD_OK;
  }
  hosting->thread = NULL;
  hold_signals(hosting, false);
  if (outcome != LUA_OK) {
    coord_script_end(hosting->engine, outcome == LUA_ERRMEM ? COORD_LIMIT : COORD_INVALID,
                     lua_type(thread, -1) == LUA_TSTRING ? lua_tostring(thread, -1) : NULL, NULL);
    return COORD_OK;
  }
  lua_settop(thread, 4);
  const char *code = lua_tostring(thread, 1);
  coord_status status = code ? hosting_status(code) : COORD_OK;
  if (lua_toboolean(thread, 4))
    return coord_error_set(status, lua_tostring(thread, 2));
  coord_script_end(hosting->engine, status, lua_tostring(thread, 2), take_record(hosting, thread));
  return COORD_OK;
}

static bool take_turn(void *hosting) {
  bool more = false;
  (void)resume(hosting, 0, &more);
  return more;
}

void hosting_abandon_run(struct hosting *hosting) {
  if (!hosting->thread)
    return;
  (void)lua_resetthread(hosting->thread); /* it lets go of the run directory */
  hosting->thread = NULL;
  hold_signals(hosting, false);
  coord_script_end(hosting->engine, COORD_CLOSED, "the run's Lua state was closed", NULL);
}

static coord_status check(coord_engine *engine, const coord_lua_options *options) {
  if (!engine || options->size != sizeof *options)
    return coord_error_set(COORD_INVALID,
                           "coord_lua_load needs an engine, and options whose `size` is their own");
  if (strcmp(coord_client_name(coord_engine_client(engine)), "main") != 0)
    return coord_error_set(COORD_INVALID, "only a coordinator's engine can load a script");
  if (coord_engine_ended(engine))
    return coord_error_set(COORD_EXISTS, "this engine has had its run: make another");
  if (options->hosts < 0 || (options->hosts > 1 && !coord_engine_listens(engine)))
    return coord_error_set(
        COORD_INVALID,
        "`hosts` is 0 or more, and above 1 it needs an engine that was made with `listen`");
  if (was_launched())
    return coord_error_set(COORD_INVALID,
                           "coord has started this program as its agent or worker: `main` must "
                           "begin by asking coord_lua_launched");
  return COORD_OK;
}

static bool take_first_turn(void *data) {
  struct loading *loading = data;
  bool more = false;
  hold_signals(loading->hosting, loading->options->signals);
  loading->status = resume(loading->hosting, 1, &more);
  return more;
}

static coord_status begin(lua_State *L, struct loading *loading) {
  loading->status = hosting_protect(L, prepare, loading);
  if (loading->status == COORD_OK)
    coord_script_turn(loading->engine, take_first_turn, loading);
  if (loading->status != COORD_OK && loading->hosting)
    hosting_undo(loading->hosting);
  return loading->status;
}

coord_status coord_lua_load(coord_engine *engine, const char *path,
                            const coord_lua_options *options) {
  const coord_lua_options defaults = {.size = sizeof defaults};
  options = options ? options : &defaults;
  struct loading loading = {engine, path, options, NULL, COORD_OK};
  coord_status status = check(engine, options);
  if (status != COORD_OK)
    return status;
  lua_State *L = options->state ? options->state : luaL_newstate();
  if (!L)
    return coord_error_set(COORD_LIMIT, "out of memory");
  if ((status = begin(L, &loading)) != COORD_OK) {
    if (!options->state)
      lua_close(L);
    return status;
  }
  struct hosting *hosting = loading.hosting;
  hosting->owns_state = !options->state;
  hosting_take_turns(hosting, take_turn);
  while (!hosting->begun && !coord_engine_ended(engine))
    (void)coord_engine_step(engine, 1);
  return hosting->begun ? COORD_OK : coord_engine_run(engine, NULL);
}
