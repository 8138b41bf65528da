/* Counts the items of a value as it would be sent, where a table that occurs many times is written
 * each time. Each large table is visited once, so the time is proportional to the size in
 * memory. */
#include "binding.h"

/* Counting a smaller table again is cheaper than remembering its count. */
enum { WORTH_REMEMBERING = 64 };

/* Counts the items in the table on top of the stack, without keys. Returns -1 if it nests too
 * deep. */
static lua_Integer count_in(lua_State *L, int known, int depth) {
  int table = lua_gettop(L);
  if (depth == COORD_MAX_NESTING)
    return -1;
  luaL_checkstack(L, 4, NULL);
  lua_pushvalue(L, table);
  lua_Integer total = lua_rawget(L, known) == LUA_TNIL ? 0 : lua_tointeger(L, -1);
  if (!total) {
    while (total >= 0 && total <= COORD_MAX_ITEMS && lua_next(L, table)) {
      lua_Integer inside = lua_istable(L, -1) ? count_in(L, known, depth + 1) : 0;
      total = inside < 0 ? -1 : total + 1 + inside;
      lua_pop(L, 1);
    }
  }
  lua_settop(L, table);
  if (total >= WORTH_REMEMBERING) {
    lua_pushvalue(L, table);
    lua_pushinteger(L, total);
    lua_rawset(L, known);
  }
  return total;
}

void binding_check_item_count(lua_State *L, int index) {
  lua_newtable(L);
  lua_pushvalue(L, index);
  if (count_in(L, lua_gettop(L) - 1, 0) > COORD_MAX_ITEMS)
    binding_raise(L, COORD_LIMIT, COORD_TOO_MANY_ITEMS);
  lua_pop(L, 2);
}
