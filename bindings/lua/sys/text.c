/* The part of `coord.sys` about text: encodings, globs and widths on a terminal. Lua's strings are
 * taken as UTF-8 whatever the locale of the process is, and that locale is never changed. */
#include "sys.h"

#include <fnmatch.h>
#include <iconv.h>
#include <locale.h>
#include <wchar.h>

static int free_locale(lua_State *L) {
  locale_t *locale = lua_touserdata(L, 1);
  if (*locale)
    freelocale(*locale);
  *locale = (locale_t)0;
  return 0;
}

/* Switches the calling thread to UTF-8, and returns the locale that the caller must restore. */
static locale_t use_utf8(lua_State *L) {
  if (lua_getfield(L, LUA_REGISTRYINDEX, "coord.locale") == LUA_TNIL) {
    locale_t *locale = lua_newuserdatauv(L, sizeof(locale_t), 0);
    binding_set_metamethod(L, "__gc", free_locale);
    *locale = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
    lua_pushvalue(L, -1);
    lua_setfield(L, LUA_REGISTRYINDEX, "coord.locale");
  }
  return uselocale(*(locale_t *)lua_touserdata(L, -1));
}

static int match_glob(lua_State *L) {
  const char *glob = luaL_checkstring(L, 1);
  const char *name = luaL_checkstring(L, 2);
  locale_t before = use_utf8(L);
  lua_pushboolean(L, fnmatch(glob, name, FNM_NOESCAPE) == 0);
  uselocale(before);
  return 1;
}

static int character_width(lua_State *L) {
  wchar_t character = (wchar_t)luaL_checkinteger(L, 1);
  locale_t before = use_utf8(L);
  int width = wcwidth(character);
  uselocale(before);
  lua_pushinteger(L, width < 0 ? 1 : width);
  return 1;
}

static int to_utf8(lua_State *L) {
  size_t size = 0;
  luaL_Buffer result;
  char *from = (char *)luaL_checklstring(L, 1, &size);
  const char *encoding = luaL_checkstring(L, 2);
  size_t room = 4 * size; /* a character has at most four bytes in UTF-8 */
  char *to = luaL_buffinitsize(L, &result, room);
  iconv_t converter = iconv_open("UTF-8//IGNORE", encoding);
  if ((intptr_t)converter == -1)
    binding_raise(L, COORD_IO, "this system's iconv cannot read %s: save the file as UTF-8",
                  encoding);
  (void)iconv(converter, &from, &size, &to, &room);
  iconv_close(converter);
  luaL_pushresultsize(&result, (size_t)(to - luaL_buffaddr(&result)));
  return 1;
}

const luaL_Reg sys_text_functions[] = {
    {"fnmatch", match_glob}, {"wcwidth", character_width}, {"to_utf8", to_utf8}, {NULL, NULL}};
