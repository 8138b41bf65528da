#include "received.h"

#include <assert.h>

#define BOX_META "coord.box"

/* A record's array part lists the keys in order. The addresses of these constants are the keys of
 * its other fields. */
static const char values_field = 'v'; /* by key: false for nil, the string for bytes, or true */
static const char keys_field = 'k';   /* by key: a box of the key as it came */
static const char length_field = 'l'; /* for a list: the index of its last nil, or 0 */

static int box_text(lua_State *L) {
  lua_getiuservalue(L, 1, 1);
  luaL_tolstring(L, -1, NULL);
  return 1;
}

void box_make(lua_State *L, coord_type type) {
  *(coord_type *)lua_newuserdatauv(L, sizeof type, 1) = type;
  if (luaL_newmetatable(L, BOX_META)) {
    lua_pushcfunction(L, box_text);
    lua_setfield(L, -2, "__tostring");
  }
  lua_setmetatable(L, -2);
  lua_insert(L, -2);
  lua_setiuservalue(L, -2, 1);
}

bool box_open(lua_State *L, int index, coord_type *type) {
  const coord_type *box = luaL_testudata(L, index, BOX_META);
  if (box) {
    *type = *box;
    lua_getiuservalue(L, index, 1);
  }
  return box != NULL;
}

bool record_push(lua_State *L, int index) {
  if (!lua_getmetatable(L, index))
    return false;
  bool found = lua_rawgetp(L, -1, &values_field) != LUA_TNIL;
  lua_pop(L, found ? 1 : 2);
  return found;
}

static void push_field(lua_State *L, int record, const char *field) {
  if (lua_rawgetp(L, record, field) != LUA_TNIL)
    return;
  lua_pop(L, 1);
  lua_newtable(L);
  lua_pushvalue(L, -1);
  lua_rawsetp(L, record, field);
}

/* Pushes the table's record, which may be new, and then that record's values. */
static void open_record(lua_State *L, int index) {
  if (!record_push(L, index)) {
    lua_newtable(L);
    lua_pushvalue(L, -1);
    lua_setmetatable(L, index);
  }
  push_field(L, lua_gettop(L), &values_field);
}

void record_map(lua_State *L, int index) {
  open_record(L, index);
  lua_pop(L, 2);
}

/* Whether the table at `index` has the key that is at `key`. */
static bool has(lua_State *L, int index, int key) {
  lua_pushvalue(L, key);
  bool found = lua_rawget(L, index) != LUA_TNIL;
  lua_pop(L, 1);
  return found;
}

/* A NaN, or a key that Lua would merge with an earlier one, is replaced by its box. */
static void record_key(lua_State *L, int index, int key, coord_type type) {
  int record = key + 2;
  if (!lua_rawequal(L, key, key) || has(L, index, key) || has(L, record + 1, key)) {
    lua_pushvalue(L, key);
    box_make(L, type);
    lua_replace(L, key);
  } else if (type == COORD_TYPE_BYTES || type == COORD_TYPE_FLOAT) {
    push_field(L, record, &keys_field);
    lua_pushvalue(L, key);
    lua_pushvalue(L, key);
    box_make(L, type);
    lua_rawset(L, -3);
    lua_pop(L, 1);
  }
}

void record_entry(lua_State *L, int index, bool list, coord_type key_type, coord_type value_type) {
  assert(index > 0 && lua_istable(L, index) && key_type != COORD_TYPE_NIL);
  int key = lua_gettop(L) - 1;
  int record = key + 2;
  open_record(L, index);
  if (!list) {
    record_key(L, index, key, key_type);
  } else if (value_type == COORD_TYPE_NIL) {
    lua_pushvalue(L, key);
    lua_rawsetp(L, record, &length_field);
  } else if (lua_rawgetp(L, record, &length_field) == LUA_TNIL) {
    lua_pushinteger(L, 0);
    lua_rawsetp(L, record, &length_field);
  }
  lua_pushvalue(L, key);
  lua_rawseti(L, record, (lua_Integer)lua_rawlen(L, record) + 1);
  lua_pushvalue(L, key);
  if (value_type == COORD_TYPE_BYTES)
    lua_pushvalue(L, key + 1);
  else
    lua_pushboolean(L, value_type != COORD_TYPE_NIL);
  lua_rawset(L, record + 1);
  lua_settop(L, key + 1);
  lua_rawset(L, index);
}

/* The entries that came as nil, and that the table has not been given since. */
static size_t count_nils(lua_State *L, int index, int record) {
  size_t count = 0;
  lua_rawgetp(L, record, &values_field);
  for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1))
    count += !lua_toboolean(L, -1) && !has(L, index, -2);
  lua_pop(L, 1);
  return count;
}

bool record_is_list(lua_State *L, int index, int record, size_t *count) {
  bool list = lua_rawgetp(L, record, &length_field) != LUA_TNIL;
  lua_Integer length = lua_tointeger(L, -1);
  lua_pop(L, 1);
  *count = count_nils(L, index, record);
  for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1), ++*count) {
    list = list && lua_isinteger(L, -2) && lua_tointeger(L, -2) >= 1;
    if (list && lua_tointeger(L, -2) > length)
      length = lua_tointeger(L, -2);
  }
  return list && *count == (size_t)length;
}

bool record_has_nil(lua_State *L, int index, int record) {
  int key = lua_gettop(L);
  lua_rawgetp(L, record, &values_field);
  lua_pushvalue(L, key);
  bool found = lua_rawget(L, -2) == LUA_TBOOLEAN && !lua_toboolean(L, -1);
  lua_pop(L, 2);
  return found && !has(L, index, key);
}

void record_value(lua_State *L, int index, int record) {
  lua_rawgetp(L, record, &values_field);
  lua_pushvalue(L, -2);
  bool bytes = lua_rawget(L, -2) == LUA_TSTRING;
  lua_pushvalue(L, -3);
  lua_rawget(L, index);
  if (bytes && lua_rawequal(L, -1, -2))
    box_make(L, COORD_TYPE_BYTES);
  lua_replace(L, -4);
  lua_pop(L, 2);
}

void record_each(lua_State *L, int index, int record, void (*visit)(void *data), void *data) {
  assert(index > 0 && record > 0);
  int top = lua_gettop(L);
  int values = top + 1;
  int keys = top + 2;
  int key = top + 3;
  lua_rawgetp(L, record, &values_field);
  bool boxes = lua_rawgetp(L, record, &keys_field) != LUA_TNIL;
  for (lua_Integer i = 1; lua_rawgeti(L, record, i) != LUA_TNIL; i++, lua_settop(L, keys)) {
    lua_pushvalue(L, key);
    lua_rawget(L, values);
    if (lua_toboolean(L, -1) && !has(L, index, key))
      continue; /* it has been removed */
    lua_pushvalue(L, key);
    if (boxes && has(L, keys, key))
      lua_rawget(L, keys);
    lua_pushvalue(L, key);
    record_value(L, index, record);
    visit(data);
    assert(lua_gettop(L) == key + 3);
  }
  while (lua_next(L, index)) {
    if (!has(L, values, key))
      visit(data);
    lua_pop(L, 1);
  }
  lua_settop(L, top);
}
