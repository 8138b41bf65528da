/* `coord.gpu`: this process's GPUs, and the statistics of their transfers. */
#include "tensor.h"

static int gpu_count(lua_State *L) {
  lua_pushinteger(L, coord_device_count());
  return 1;
}

static int gpu_free_memory(lua_State *L) {
  uint64_t bytes = 0;
  binding_check(L, coord_device_free_memory(tensor_check_device(L, 1), &bytes));
  lua_pushinteger(L, (lua_Integer)bytes);
  return 1;
}

static int gpu_receive_on(lua_State *L) {
  coord_device_receive_on(tensor_check_device(L, 1));
  return 0;
}

static void set_paths(lua_State *L, const char *name, const uint64_t *bytes) {
  lua_createtable(L, 0, COORD_PATH_COUNT);
  for (int path = 0; path < COORD_PATH_COUNT; path++)
    binding_set_integer(L, coord_path_name((coord_path)path), (lua_Integer)bytes[path]);
  lua_setfield(L, -2, name);
}

static int gpu_stats(lua_State *L) {
  coord_device_stats stats = {.size = sizeof stats};
  binding_check(L, coord_device_stats_get(&stats));
  lua_newtable(L);
  set_paths(L, "sent", stats.sent);
  set_paths(L, "received", stats.received);
  binding_set_integer(L, "fallbacks", (lua_Integer)stats.fallbacks);
  binding_set_integer(L, "opened", (lua_Integer)stats.opened);
  binding_set_integer(L, "held", (lua_Integer)stats.held);
  binding_set_integer(L, "copied", (lua_Integer)stats.copied);
  binding_set_integer(L, "buffered", (lua_Integer)stats.buffered);
  return 1;
}

void tensor_push_gpu(lua_State *L) {
  static const luaL_Reg functions[] = {{"count", gpu_count},
                                       {"free_memory", gpu_free_memory},
                                       {"receive_on", gpu_receive_on},
                                       {"stats", gpu_stats},
                                       {NULL, NULL}};
  luaL_newlib(L, functions);
}
