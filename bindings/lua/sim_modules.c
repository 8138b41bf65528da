/* Every simulated worker loads coord's own scripts, and half of what they take is the names of
 * their variables and lines. So workers and agents get them without; the name of each script stays,
 * since that is how its frames are told from the user's. */
#include "sim.h"

#include <string.h>

struct sim_module {
  const char *name; /* NULL ends a list */
  lua_CFunction open;
  const char *code;
  size_t size;
};

/* Where a chunk of Lua 5.4 has the name of its source, and what it has there if it is stripped. */
enum { SOURCE_AT = 32, NO_SOURCE = 0x80 };

struct dump {
  luaL_Buffer buffer;
  bool begun;
};

static int write_piece(lua_State *L, const void *data, size_t size, void *context) {
  struct dump *dump = context;
  if (!dump->begun) /* lua_dump wants the function on top until its first piece */
    luaL_buffinit(L, &dump->buffer);
  dump->begun = true;
  luaL_addlstring(&dump->buffer, data, size);
  return 0;
}

/* Returns the lean form of the script that is its argument. */
static int strip(lua_State *L) {
  const struct binding_script *script = lua_touserdata(L, 1);
  struct dump dump = {.begun = false};
  size_t size = 0;
  if (luaL_loadbufferx(L, (const char *)script->code, script->size, script->name, "b") != LUA_OK)
    return lua_error(L);
  lua_dump(L, write_piece, &dump, 1);
  luaL_pushresult(&dump.buffer);
  const char *code = lua_tolstring(L, -1, &size);
  size_t length = strlen(script->name) + strlen("=[]");
  if ((unsigned char)code[SOURCE_AT] != NO_SOURCE || length >= NO_SOURCE - 1) {
    lua_pushlstring(L, (const char *)script->code, script->size);
    return 1;
  }
  lua_pushlstring(L, code, SOURCE_AT);
  lua_pushfstring(L, "%c=[%s]", (int)(NO_SOURCE | (length + 1)), script->name);
  lua_pushlstring(L, code + SOURCE_AT + 1, size - SOURCE_AT - 1);
  lua_concat(L, 3);
  return 1;
}

const struct sim_module *sim_gather_modules(lua_State *L) {
  size_t count = 0;
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
  int preload = lua_gettop(L);
  for (lua_pushnil(L); lua_next(L, preload); lua_pop(L, 1))
    count++;
  for (const struct binding_script *script = binding_scripts; script->name; script++)
    count++;
  struct sim_module *modules = lua_newuserdatauv(L, (count + 1) * sizeof *modules, 1);
  struct sim_module *next = modules;
  lua_newtable(L); /* keeps the code */
  for (const struct binding_script *script = binding_scripts; script->name; script++, next++) {
    lua_pushcfunction(L, strip);
    lua_pushlightuserdata(L, (void *)script);
    lua_call(L, 1, 1);
    *next = (struct sim_module){.name = script->name};
    next->code = lua_tolstring(L, -1, &next->size);
    lua_setfield(L, -2, script->name);
  }
  lua_setiuservalue(L, -2, 1);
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
