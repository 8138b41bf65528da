/* The `coord` command: a Lua state that runs the module `coord.main`. */
#include "binding.h"
#include "sys/stacks.h"

#include <coord/lua.h>

#include <fcntl.h>
#include <lualib.h>
#include <stdio.h>
#include <string.h>

static int run_command(lua_State *L) {
  int argc = (int)lua_tointeger(L, 1);
  char **argv = lua_touserdata(L, 2);
  luaL_openlibs(L);
  if (argc > 1 && !strcmp(argv[1], "--as-worker")) {
    static struct followed_worker worker;
    stacks_listen(&worker, 1);
    stacks_follow_coroutines(L);
  }
  binding_check(L, coord_lua_open(L, NULL));
  binding_set_main_modules(L, lua_touserdata(L, 3));
  binding_require(L, "coord.main");
  lua_createtable(L, argc, 0);
  for (int i = 1; i < argc; i++) {
    lua_pushstring(L, argv[i]);
    lua_rawseti(L, -2, i);
  }
  lua_call(L, 1, 1);
  return 1;
}

/* If a standard stream were closed, the first link would get its descriptor. */
static void fill_standard_streams(void) {
  for (int descriptor = 0; descriptor <= 2; descriptor++)
    if (fcntl(descriptor, F_GETFD) < 0)
      (void)open("/dev/null", O_RDWR);
}

bool coord_lua_launched(int argc, char **argv) {
  return argc > 1 && argv && argv[1] &&
         (!strcmp(argv[1], "--as-worker") || !strcmp(argv[1], "--as-agent"));
}

int coord_lua_main(int argc, char **argv, const coord_lua_module *modules) {
  fill_standard_streams();
  (void)setvbuf(stdout, NULL, _IOLBF, 0);
  lua_State *L = luaL_newstate();
  if (!L) {
    (void)fputs("coord: out of memory\n", stderr);
    return 1;
  }
  lua_pushcfunction(L, binding_traceback);
  lua_pushcfunction(L, run_command);
  lua_pushinteger(L, argv ? argc : 0);
  lua_pushlightuserdata(L, (void *)argv);
  lua_pushlightuserdata(L, (void *)modules);
  int status = 1;
  if (lua_pcall(L, 3, 1, 1) == LUA_OK)
    status = (int)lua_tointeger(L, -1);
  else
    (void)fprintf(stderr, "coord: %s\n", lua_tostring(L, -1));
  lua_close(L);
  return status;
}
