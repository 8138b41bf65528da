/* What `require` finds without reading a file. */
#include "binding.h"

static int load_script(lua_State *L) {
  const struct binding_script *script = lua_touserdata(L, lua_upvalueindex(1));
  if (luaL_loadbufferx(L, (const char *)script->code, script->size, script->name, "b") != LUA_OK)
    return lua_error(L);
  lua_pushstring(L, script->name);
  lua_call(L, 1, 1);
  return 1;
}

void binding_preload(lua_State *L) {
  static const luaL_Reg modules[] = {{"coord.engine", binding_open_engine},
                                     {"coord.http", binding_open_http},
                                     {"coord.json", binding_open_json},
                                     {"coord.sys", binding_open_sys},
                                     {"coord.tensor", binding_open_tensor},
                                     {"coord.tracks", binding_open_tracks},
                                     {NULL, NULL}};
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
  luaL_setfuncs(L, modules, 0);
  for (const struct binding_script *script = binding_scripts; script->name; script++) {
    lua_pushlightuserdata(L, (void *)script);
    lua_pushcclosure(L, load_script, 1);
    lua_setfield(L, -2, script->name);
  }
  lua_pop(L, 1);
}

void binding_add_modules(lua_State *L, const coord_lua_module *modules) {
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
  for (const coord_lua_module *module = modules; module && module->name; module++) {
    if (!module->open)
      binding_raise(L, COORD_INVALID, "the module '%s' has no function to open it", module->name);
    lua_pushcfunction(L, module->open);
    lua_setfield(L, -2, module->name);
  }
  lua_pop(L, 1);
}

void binding_require(lua_State *L, const char *name) {
  lua_getglobal(L, "require");
  lua_pushstring(L, name);
  lua_call(L, 1, 1);
}

void binding_define_class(lua_State *L, const char *name, const luaL_Reg *methods) {
  luaL_newmetatable(L, name);
  luaL_setfuncs(L, methods, 0);
  lua_pushvalue(L, -1);
  lua_setfield(L, -2, "__index");
  lua_pop(L, 1);
}
