/* The Lua module `strict`, by which a test steers the device of its own process. */
#include "strict.h"

#include <lauxlib.h>

/* strict.fail(call, times = 1, skip = 0): whether the failures asked for before had all come. */
static int fail(lua_State *L) {
  const char *call = luaL_checkstring(L, 1);
  lua_Integer times = luaL_optinteger(L, 2, 1);
  lua_Integer skip = luaL_optinteger(L, 3, 0);
  LOCKED;
  lua_pushboolean(L, strict_fail(call, times, skip));
  return 1;
}

/* strict.hold(held) */
static int hold(lua_State *L) {
  LOCKED;
  streams_hold(lua_toboolean(L, 1));
  return 0;
}

/* strict.block(blocked): holds only the first stream, on which coord does a worker's own work. */
static int block(lua_State *L) {
  LOCKED;
  streams_block_first(lua_toboolean(L, 1));
  return 0;
}

/* strict.delay(seconds) */
static int delay(lua_State *L) {
  strict_delay(luaL_checknumber(L, 1));
  return 0;
}

/* strict.leave_free(bytes) */
static int leave_free(lua_State *L) {
  strict_leave_free((uint64_t)luaL_checkinteger(L, 1));
  return 0;
}

COORD_API int luaopen_strict(lua_State *L);

int luaopen_strict(lua_State *L) {
  static const luaL_Reg functions[] = {{"fail", fail},
                                       {"hold", hold},
                                       {"block", block},
                                       {"delay", delay},
                                       {"leave_free", leave_free},
                                       {NULL, NULL}};
  lua_newtable(L);
  luaL_setfuncs(L, functions, 0);
  return 1;
}
