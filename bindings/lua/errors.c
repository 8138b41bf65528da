/* coord's errors as Lua tables. */
#include "binding.h"

#include <assert.h>
#include <stdlib.h>

static int error_text(lua_State *L) {
  lua_getfield(L, 1, "code");
  lua_getfield(L, 1, "message");
  const char *code = luaL_tolstring(L, 2, NULL);
  lua_pushfstring(L, "%s: %s", code, luaL_tolstring(L, 3, NULL));
  return 1;
}

static int error_concat(lua_State *L) {
  luaL_tolstring(L, 1, NULL);
  luaL_tolstring(L, 2, NULL);
  lua_concat(L, 2);
  return 1;
}

void binding_push_error_meta(lua_State *L) {
  static const luaL_Reg methods[] = {
      {"__tostring", error_text}, {"__concat", error_concat}, {NULL, NULL}};
  if (luaL_newmetatable(L, "coord.error"))
    luaL_setfuncs(L, methods, 0);
}

void binding_make_error(lua_State *L, coord_status status, const char *message) {
  assert(status != COORD_OK && lua_istable(L, -1));
  binding_set_text(L, "message", message);
  binding_set_text(L, "code", coord_status_name(status));
  binding_push_error_meta(L);
  lua_setmetatable(L, -2);
}

void binding_raise(lua_State *L, coord_status status, const char *format, ...) {
  va_list args;
  va_start(args, format);
  const char *message = lua_pushvfstring(L, format, args);
  va_end(args);
  lua_createtable(L, 0, 2);
  binding_make_error(L, status, message);
  lua_error(L);
  abort(); /* lua_error does not return, and is not declared so */
}

void binding_check(lua_State *L, coord_status status) {
  if (status != COORD_OK)
    binding_raise(L, status, "%s", coord_error_message());
}

int binding_traceback(lua_State *L) {
  luaL_traceback(L, L, luaL_tolstring(L, 1, NULL), 1);
  return 1;
}
