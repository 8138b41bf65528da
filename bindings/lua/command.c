/* The `coord` command: a Lua state that runs the module `coord.main`. */
#include "binding.h"

#include <coord/lua.h>

#include <fcntl.h>
#include <lualib.h>
#include <stdio.h>

static int run_command(lua_State *L) {
  int argc = (int)lua_tointeger(L, 1);
  char **argv = lua_touserdata(L, 2);
  luaL_checkversion(L);
  luaL_openlibs(L);
  binding_preload(L);
  lua_getglobal(L, "require");
  lua_pushliteral(L, "coord.main");
  lua_call(L, 1, 1);
  lua_createtable(L, argc, 0);
  for (int i = 1; i < argc; i++) {
    lua_pushstring(L, argv[i]);
    lua_rawseti(L, -2, i);
  }
  lua_call(L, 1, 1);
  return 1;
}

static int describe_error(lua_State *L) {
  luaL_traceback(L, L, luaL_tolstring(L, 1, NULL), 1);
  return 1;
}

/* A standard stream that is closed would otherwise be taken by the first link. */
static void fill_standard_streams(void) {
  for (int descriptor = 0; descriptor <= 2; descriptor++)
    if (fcntl(descriptor, F_GETFD) < 0)
      (void)open("/dev/null", O_RDWR);
}

int coord_lua_main(int argc, char **argv) {
  fill_standard_streams();
  (void)setvbuf(stdout, NULL, _IOLBF, 0);
  lua_State *L = luaL_newstate();
  if (!L) {
    (void)fputs("coord: out of memory\n", stderr);
    return 1;
  }
  lua_pushcfunction(L, describe_error);
  lua_pushcfunction(L, run_command);
  lua_pushinteger(L, argc);
  lua_pushlightuserdata(L, (void *)argv);
  int status = 1;
  if (lua_pcall(L, 2, 1, 1) == LUA_OK)
    status = (int)lua_tointeger(L, -1);
  else
    (void)fprintf(stderr, "coord: %s\n", lua_tostring(L, -1));
  lua_close(L);
  return status;
}
