/* The modules that `require` finds without reading a file: the C modules, the scripts that are
 * compiled in, and the application's own. */
#include "binding.h"

#include <string.h>

/* Its address is the registry key of the modules that were given to coord_lua_main. */
static const char main_modules_key = 'm';

static const coord_lua_module c_modules[] = {{"coord.engine", binding_open_engine},
                                             {"coord.http", binding_open_http},
                                             {"coord.json", binding_open_json},
                                             {"coord.sys", binding_open_sys},
                                             {"coord.tensor", binding_open_tensor},
                                             {"coord.tracks", binding_open_tracks},
                                             {NULL, NULL}};

static int load_script(lua_State *L) {
  const struct binding_script *script = lua_touserdata(L, lua_upvalueindex(1));
  if (luaL_loadbufferx(L, (const char *)script->code, script->size, script->name, "b") != LUA_OK)
    return lua_error(L);
  lua_pushstring(L, script->name);
  lua_call(L, 1, 1);
  return 1;
}

void binding_preload(lua_State *L) {
  binding_add_modules(L, c_modules);
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
  for (const struct binding_script *script = binding_scripts; script->name; script++) {
    lua_pushlightuserdata(L, (void *)script);
    lua_pushcclosure(L, load_script, 1);
    lua_setfield(L, -2, script->name);
  }
  lua_pop(L, 1);
}

/* The __index of package.preload. */
static int find_stripped(lua_State *L) {
  const struct binding_script *script = binding_scripts;
  const char *name = lua_type(L, 2) == LUA_TSTRING ? lua_tostring(L, 2) : "";
  while (script->name && strcmp(script->name, name) != 0)
    script++;
  if (!script->name)
    return 0;
  if (luaL_loadbufferx(L, (const char *)script->stripped, script->stripped_size, name, "b"))
    return lua_error(L);
  return 1;
}

void binding_preload_stripped(lua_State *L) {
  binding_add_modules(L, c_modules);
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
  binding_set_metamethod(L, "__index", find_stripped);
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

void binding_set_main_modules(lua_State *L, const coord_lua_module *modules) {
  binding_add_modules(L, modules);
  lua_pushlightuserdata(L, (void *)modules);
  lua_rawsetp(L, LUA_REGISTRYINDEX, &main_modules_key);
}

const coord_lua_module *binding_main_modules(lua_State *L) {
  lua_rawgetp(L, LUA_REGISTRYINDEX, &main_modules_key);
  const coord_lua_module *modules = lua_touserdata(L, -1);
  lua_pop(L, 1);
  return modules;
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

void binding_set_text(lua_State *L, const char *field, const char *text) {
  lua_pushstring(L, text);
  lua_setfield(L, -2, field);
}

void binding_set_integer(lua_State *L, const char *field, lua_Integer integer) {
  lua_pushinteger(L, integer);
  lua_setfield(L, -2, field);
}

void binding_set_metamethod(lua_State *L, const char *name, lua_CFunction method) {
  lua_createtable(L, 0, 1);
  lua_pushcfunction(L, method);
  lua_setfield(L, -2, name);
  lua_setmetatable(L, -2);
}
