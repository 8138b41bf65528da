/* Every simulated worker loads coord's own scripts, and half of what they take is the names of
 * their variables and lines. So workers and agents get their lean forms. */
#include "sim/sim.h"

#include <string.h>

struct sim_module {
  const char *name; /* NULL ends a list */
  lua_CFunction open;
  const char *code;
  size_t size;
};

const struct sim_module *sim_gather_modules(lua_State *L) {
  size_t count = 0;
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
  int preload = lua_gettop(L);
  for (lua_pushnil(L); lua_next(L, preload); lua_pop(L, 1))
    count++;
  for (const struct binding_script *script = binding_scripts; script->name; script++)
    count++;
  struct sim_module *modules = lua_newuserdatauv(L, (count + 1) * sizeof *modules, 0);
  struct sim_module *next = modules;
  for (const struct binding_script *script = binding_scripts; script->name; script++)
    *next++ =
        (struct sim_module){script->name, NULL, (const char *)script->lean, script->lean_size};
  for (lua_pushnil(L); lua_next(L, preload); lua_settop(L, preload + 2))
    if (lua_type(L, -2) == LUA_TSTRING && lua_iscfunction(L, -1) && !lua_getupvalue(L, -1, 1))
      *next++ = (struct sim_module){.name = lua_tostring(L, -2), .open = lua_tocfunction(L, -1)};
  *next = (struct sim_module){0};
  lua_remove(L, preload);
  return modules;
}

/* The __index of package.preload. */
static int find_module(lua_State *L) {
  const struct sim_module *module = lua_touserdata(L, lua_upvalueindex(1));
  const char *name = lua_type(L, 2) == LUA_TSTRING ? lua_tostring(L, 2) : "";
  while (module->name && strcmp(module->name, name) != 0)
    module++;
  if (module->open)
    lua_pushcfunction(L, module->open);
  else if (module->name && mold_load(L, module->code, module->size, name) != LUA_OK)
    return lua_error(L);
  return module->name != NULL;
}

void sim_use_modules(lua_State *L, const struct sim_module *modules) {
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
  lua_createtable(L, 0, 1);
  lua_pushlightuserdata(L, (void *)modules);
  lua_pushcclosure(L, find_module, 1);
  lua_setfield(L, -2, "__index");
  lua_setmetatable(L, -2);
  lua_pop(L, 1);
}

void sim_load_worker(lua_State *L) {
  static const char *const names[] = {"coord.main", "coord.worker", "coord"};
  for (size_t i = 0; i < sizeof names / sizeof *names; i++, lua_pop(L, 1))
    binding_require(L, names[i]);
}
