#include "embedding.h"

#include <coord/lua.h>

#include <assert.h>
#include <string.h>

/* Its address is the registry key of the embedding. */
static const char embedding_key = 't';

coord_status embedding_status(const char *code) {
  for (int status = COORD_TIMEOUT; code && status <= COORD_CANCELLED; status++)
    if (!strcmp(code, coord_status_name((coord_status)status)))
      return (coord_status)status;
  return COORD_INVALID;
}

/* A message handler that returns the error as "code\0message". */
static int describe(lua_State *L) {
  bool ours = lua_istable(L, 1) && lua_getfield(L, 1, "code") == LUA_TSTRING;
  if (!ours)
    lua_pushliteral(L, "invalid");
  lua_pushlstring(L, "", 1);
  if (!ours)
    luaL_tolstring(L, 1, NULL);
  else
    lua_getfield(L, 1, "message");
  lua_concat(L, 3);
  return 1;
}

coord_status embedding_protect(lua_State *L, lua_CFunction body, void *data) {
  int top = lua_gettop(L);
  if (!lua_checkstack(L, 3))
    return coord_error_set(COORD_LIMIT, "the Lua stack is full");
  lua_pushcfunction(L, describe);
  lua_pushcfunction(L, body);
  lua_pushlightuserdata(L, data);
  int outcome = lua_pcall(L, 1, 0, top + 1);
  coord_status status = COORD_OK;
  if (outcome == LUA_ERRRUN) {
    const char *code = lua_tostring(L, -1);
    status = coord_error_set(embedding_status(code), code + strlen(code) + 1);
  } else if (outcome != LUA_OK) {
    status = coord_error_set(COORD_LIMIT, "out of memory");
  }
  lua_settop(L, top);
  return status;
}

void embedding_prepare(lua_State *L) {
  static const char *const needed[] = {"require", "coroutine", "debug", "io",   "math",
                                       "os",      "string",    "table", "utf8", NULL};
  luaL_checkversion(L);
  for (const char *const *name = needed; *name; name++, lua_pop(L, 1))
    if (lua_getglobal(L, *name) == LUA_TNIL)
      binding_raise(L, COORD_INVALID, "this Lua state has no `%s`: call luaL_openlibs first",
                    *name);
  binding_preload(L);
}

void embedding_push_function(lua_State *L, const char *name) {
  binding_require(L, "coord.coordinator.embedded");
  lua_getfield(L, -1, name);
  lua_remove(L, -2);
}

static void separate(struct embedding *embedding) {
  assert(embedding->engine);
  embedding->engine = NULL;
  attachment_close(embedding->attachment);
}

/* The engine is being freed. */
static void release(void *data) {
  struct embedding *embedding = data;
  separate(embedding);
  if (embedding->owns_state)
    lua_close(embedding->L);
}

/* The state is being closed. */
static int collect(lua_State *L) {
  struct embedding *embedding = lua_touserdata(L, 1);
  if (embedding->engine) {
    embedding_abandon_run(embedding);
    (void)coord_script_set(embedding->engine, NULL);
    separate(embedding);
  }
  return 0;
}

void embedding_set_turn(struct embedding *embedding, bool (*turn)(void *embedding)) {
  (void)coord_script_set(embedding->engine,
                         &(coord_script){turn, release, embedding, embedding->address});
}

struct embedding *embedding_new(lua_State *L, coord_engine *engine) {
  struct attachment *attachment = attachment_find(L);
  attachment_prepare(L, attachment);
  struct embedding *embedding = lua_newuserdatauv(L, sizeof *embedding, 1);
  memset(embedding, 0, sizeof *embedding);
  binding_set_metamethod(L, "__gc", collect);
  lua_pushvalue(L, -1);
  lua_rawsetp(L, LUA_REGISTRYINDEX, &embedding_key);
  lua_rawgeti(L, LUA_REGISTRYINDEX, LUA_RIDX_MAINTHREAD);
  embedding->L = lua_tothread(L, -1);
  lua_pop(L, 1);
  binding_check(L, coord_script_set(engine, &(coord_script){NULL, release, embedding, NULL}));
  embedding->engine = engine;
  embedding->attachment = attachment;
  attachment->engine = engine;
  attachment->client = coord_engine_client(engine);
  attachment->borrowed = true;
  return embedding;
}

void embedding_undo(struct embedding *embedding) {
  (void)coord_script_set(embedding->engine, NULL);
  separate(embedding);
  embedding->attachment->closed = false;
}

static int open_state(lua_State *L) {
  coord_client *client = lua_touserdata(L, 1);
  embedding_prepare(L);
  if (client) {
    embedding_push_function(L, "adopt");
    embedding_new(L, coord_client_engine(client));
    lua_call(L, 1, 0);
  }
  return 0;
}

coord_status coord_lua_open(lua_State *L, coord_client *client) {
  if (!L)
    return coord_error_set(COORD_INVALID, "coord_lua_open needs a Lua state");
  return embedding_protect(L, open_state, client);
}
