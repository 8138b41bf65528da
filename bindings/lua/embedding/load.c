/* coord_lua_load: a run inside an application's engine. It is the same coordinator as in `coord
 * run`, but in a coroutine that yields where that would wait. The engine resumes it whenever there
 * is something to do. */
#include "embedding.h"

#include <coord/lua.h>

#include <assert.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <lualib.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The signals that `coord.sys` catches during a run. */
static const int caught[CAUGHT_SIGNALS] = {SIGINT,  SIGTERM, SIGHUP, SIGUSR1,
                                           SIGUSR2, SIGPIPE, SIGXFSZ};

static const char empty_script[] = "return require('coord').experiment { name = 'host' }";

struct loading {
  coord_engine *engine;
  const char *path;
  const coord_lua_options *options;
  struct embedding *embedding;
  coord_status status;
};

/* What the coroutine has returned. */
struct outcome {
  lua_State *thread;
  coord_value *record;
};

/* Whether coord started this process as an agent or a worker. An application that is its own
 * `executable`, and does not call coord_lua_launched, would otherwise start itself without end. */
static bool was_launched(void) {
  char line[PATH_MAX + 32] = "";
  int file = open("/proc/self/cmdline", O_RDONLY | O_CLOEXEC);
  if (file < 0)
    return false;
  bool known = read(file, line, sizeof line - 2) > 0;
  close(file);
  return known && coord_lua_launched(2, (char *[]){line, line + strlen(line) + 1});
}

/* Pushes the path of the `coord` program that belongs with this library, whether the two are
 * installed, in a build directory or copied together. */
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
  struct embedding *embedding = lua_touserdata(L, lua_upvalueindex(1));
  (void)snprintf(embedding->address, sizeof embedding->address, "%s", luaL_optstring(L, 1, ""));
  embedding->begun = true;
  return 0;
}

static void set_flag(lua_State *L, const char *field, bool flag) {
  lua_pushboolean(L, flag);
  lua_setfield(L, -2, field);
}

/* A coord.Loading, as `coord.coordinator.embedded` describes it. */
static void push_loading(lua_State *L, const struct loading *loading) {
  const coord_lua_options *options = loading->options;
  bool empty = !loading->path && !options->source;
  bool tls = coord_engine_transport(loading->engine) == COORD_TRANSPORT_TLS;
  lua_newtable(L);
  binding_set_text(L, "path", loading->path ? loading->path : "script.lua");
  binding_set_text(L, "source", empty ? empty_script : options->source);
  binding_set_text(L, "run_dir", options->run_dir);
  binding_set_text(L, "cpus", options->cpus);
  binding_set_text(L, "gpus", options->gpus);
  binding_set_text(L, "transport", tls ? "tls" : "auto");
  binding_set_text(L, "listen",
                   coord_engine_listens(loading->engine) ? coord_engine_address(loading->engine)
                                                         : NULL);
  binding_set_text(L, "token_file", coord_engine_token_file(loading->engine));
  binding_set_integer(L, "hosts", options->hosts);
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
  lua_pushlightuserdata(L, loading->embedding);
  lua_pushcclosure(L, on_begun, 1);
  lua_setfield(L, -2, "on_begun");
}

static int prepare(lua_State *L) {
  struct loading *loading = lua_touserdata(L, 1);
  if (!loading->options->state)
    luaL_openlibs(L);
  embedding_prepare(L);
  binding_add_modules(L, loading->options->modules);
  loading->embedding = embedding_new(L, loading->engine);
  lua_State *thread = lua_newthread(L);
  lua_setiuservalue(L, -2, 1);
  embedding_push_function(L, "run");
  push_loading(L, loading);
  lua_xmove(L, thread, 2);
  loading->embedding->thread = thread;
  return 0;
}

static void hold_signals(struct embedding *embedding, bool hold) {
  for (int i = 0; i < CAUGHT_SIGNALS && hold != embedding->holds_signals; i++)
    sigaction(caught[i], hold ? NULL : &embedding->saved_actions[i],
              hold ? &embedding->saved_actions[i] : NULL);
  embedding->holds_signals = hold;
}

static int write_record(lua_State *L) {
  struct outcome *outcome = lua_touserdata(L, 1);
  lua_pushvalue(outcome->thread, 3);
  lua_xmove(outcome->thread, L, 1);
  binding_check(L, coord_value_new(&outcome->record));
  binding_write_envelope(L, 2, outcome->record);
  return 0;
}

/* Returns the run's record, or NULL. It is copied because the first value borrows Lua's strings. */
static coord_value *take_record(struct embedding *embedding, lua_State *thread) {
  struct outcome outcome = {thread, NULL};
  coord_value *record = NULL;
  if (lua_istable(thread, 3) && embedding_protect(embedding->L, write_record, &outcome) == COORD_OK)
    (void)coord_value_copy(outcome.record, &record);
  coord_value_free(outcome.record);
  return record;
}

/* Resumes the run. When the run ends, `thread` becomes NULL and the engine is told. But if the run
 * was refused before it had changed anything, the failure is returned instead. */
static coord_status resume(struct embedding *embedding, int argument_count, bool *more) {
  lua_State *thread = embedding->thread;
  assert(thread && embedding->engine); /* the engine gives no turn to a run that has ended */
  int count = 0;
  int outcome = lua_resume(thread, NULL, argument_count, &count);
  if (outcome == LUA_YIELD) {
    *more = count > 0 && lua_toboolean(thread, -1);
    lua_pop(thread, count);
    return COORD_OK;
  }
  embedding->thread = NULL;
  hold_signals(embedding, false);
  if (outcome != LUA_OK) {
    coord_script_end(embedding->engine, outcome == LUA_ERRMEM ? COORD_LIMIT : COORD_INVALID,
                     lua_type(thread, -1) == LUA_TSTRING ? lua_tostring(thread, -1) : NULL, NULL);
    return COORD_OK;
  }
  lua_settop(thread, 4);
  const char *code = lua_tostring(thread, 1);
  coord_status status = code ? embedding_status(code) : COORD_OK;
  if (lua_toboolean(thread, 4))
    return coord_error_set(status, lua_tostring(thread, 2));
  coord_script_end(embedding->engine, status, lua_tostring(thread, 2),
                   take_record(embedding, thread));
  return COORD_OK;
}

static bool take_turn(void *embedding) {
  bool more = false;
  (void)resume(embedding, 0, &more);
  return more;
}

void embedding_abandon_run(struct embedding *embedding) {
  if (!embedding->thread)
    return;
  (void)lua_resetthread(embedding->thread); /* this unlocks the run directory */
  embedding->thread = NULL;
  hold_signals(embedding, false);
  coord_script_end(embedding->engine, COORD_CLOSED, "the run's Lua state was closed", NULL);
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
  hold_signals(loading->embedding, loading->options->signals);
  loading->status = resume(loading->embedding, 1, &more);
  return more;
}

static coord_status begin(lua_State *L, struct loading *loading) {
  loading->status = embedding_protect(L, prepare, loading);
  if (loading->status == COORD_OK)
    coord_script_turn(loading->engine, take_first_turn, loading);
  if (loading->status != COORD_OK && loading->embedding)
    embedding_undo(loading->embedding);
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
  struct embedding *embedding = loading.embedding;
  embedding->owns_state = !options->state;
  embedding_set_turn(embedding, take_turn);
  while (!embedding->begun && !coord_engine_ended(engine))
    (void)coord_engine_step(engine, 1);
  return embedding->begun ? COORD_OK : coord_engine_run(engine, NULL);
}
