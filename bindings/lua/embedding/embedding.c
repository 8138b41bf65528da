#include "embedding.h"

#include <coord/lua.h>

#include <string.h>

/* Its address is the key of the tie in the registry. */
static const char tie_key = 't';

coord_status hosting_status(const char *code) {
  for (int status = COORD_TIMEOUT; code && status <= COORD_CANCELLED; status++)
    if (!strcmp(code, coord_status_name((coord_status)status)))
      return (coord_status)status;
  return COORD_INVALID;
}

/* Leaves "code\0message". */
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

coord_status hosting_protect(lua_State *L, lua_CFunction body, void *data) {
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
    status = coord_error_set(hosting_status(code), code + strlen(code) + 1);
  } else if (outcome != LUA_OK) {
    status = coord_error_set(COORD_LIMIT, "out of memory");
  }
  lua_settop(L, top);
  return status;
}

void hosting_prepare(lua_State *L) {
  static const char *const needed[] = {"require", "coroutine", "debug", "io",   "math",
                                       "os",      "string",    "table", "utf8", NULL};
  luaL_checkversion(L);
  for (const char *const *name = needed; *name; name++, lua_pop(L, 1))
    if (lua_getglobal(L, *name) == LUA_TNIL)
      binding_raise(L, COORD_INVALID, "this Lua state has no `%s`: call luaL_openlibs first",
                    *name);
  binding_preload(L);
}

void hosting_push_function(lua_State *L, const char *name) {
  binding_require(L, "coord.coordinator.embedded");
  lua_getfield(L, -1, name);
  lua_remove(L, -2);
}

static void part(struct hosting *hosting) {
  hosting->engine = NULL;
  attachment_close(hosting->attachment);
}

/* The engine is being freed. */
static void release(void *data) {
  struct hosting *hosting = data;
  part(hosting);
  if (hosting->owns_state)
    lua_close(hosting->L);
}

/* The state is being closed. */
static int collect(lua_State *L) {
  struct hosting *hosting = lua_touserdata(L, 1);
  if (hosting->engine) {
    hosting_abandon_run(hosting);
    (void)coord_script_set(hosting->engine, NULL);
    part(hosting);
  }
  return 0;
}

void hosting_take_turns(struct hosting *hosting, bool (*turn)(void *hosting)) {
  (void)coord_script_set(hosting->engine,
                         &(coord_script){turn, release, hosting, hosting->entrance});
}

struct hosting *hosting_new(lua_State *L, coord_engine *engine) {
  struct attachment *attachment = attachment_find(L);
  attachment_prepare(L, attachment);
  struct hosting *hosting = lua_newuserdatauv(L, sizeof *hosting, 1);
  memset(hosting, 0, sizeof *hosting);
  lua_createtable(L, 0, 1);
  lua_pushcfunction(L, collect);
  lua_setfield(L, -2, "__gc");
  lua_setmetatable(L, -2);
  lua_pushvalue(L, -1);
  lua_rawsetp(L, LUA_REGISTRYINDEX, &tie_key);
  lua_rawgeti(L, LUA_REGISTRYINDEX, LUA_RIDX_MAINTHREAD);
  hosting->L = lua_tothread(L, -1);
  lua_pop(L, 1);
  binding_check(L, coord_script_set(engine, &(coord_script){NULL, release, hosting, NULL}));
  hosting->engine = engine;
  hosting->attachment = attachment;
  attachment->engine = engine;
  attachment->client = coord_engine_client(engine);
  attachment->borrowed = true;
  return hosting;
}

void hosting_undo(struct hosting *hosting) {
  (void)coord_script_set(hosting->engine, NULL);
  part(hosting);
  hosting->attachment->closed = false;
}

static int open_state(lua_State *L) {
  coord_client *client = lua_touserdata(L, 1);
  hosting_prepare(L);
  if (client) {
    hosting_push_function(L, "adopt");
    hosting_new(L, coord_client_engine(client));
    lua_call(L, 1, 0);
  }
  return 0;
}

coord_status coord_lua_open(lua_State *L, coord_client *client) {
  if (!L)
    return coord_error_set(COORD_INVALID, "coord_lua_open needs a Lua state");
  return hosting_protect(L, open_state, client);
}
