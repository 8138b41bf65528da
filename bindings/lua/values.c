/* Lua values to coord's values, and back. */
#include "binding.h"

#include <string.h>

struct writer {
  lua_State *L;
  coord_value *value;
  bool editable;
  int keys[COORD_MAX_NESTING]; /* where on the stack the key of each enclosing table is */
  int depth;
};

void binding_push_list_meta(lua_State *L) {
  luaL_newmetatable(L, "coord.list");
}

bool binding_is_list(lua_State *L, int index, size_t *count) {
  lua_Integer length = (lua_Integer)lua_rawlen(L, index);
  bool list = true;
  *count = 0;
  for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1), ++*count)
    list =
        list && lua_isinteger(L, -2) && lua_tointeger(L, -2) >= 1 && lua_tointeger(L, -2) <= length;
  if (*count)
    return list && *count == (size_t)length;
  if (!lua_getmetatable(L, index))
    return false;
  binding_push_list_meta(L);
  list = lua_rawequal(L, -1, -2);
  lua_pop(L, 2);
  return list;
}

static _Noreturn void refuse(struct writer *writer, int index) {
  lua_State *L = writer->L;
  luaL_Buffer place;
  const char *type = lua_istable(L, index) ? "future" : luaL_typename(L, index);
  luaL_buffinit(L, &place);
  for (int i = 0; i < writer->depth; i++) {
    luaL_addstring(&place, i ? "[" : " (at [");
    luaL_tolstring(L, writer->keys[i], NULL);
    luaL_addvalue(&place);
    luaL_addstring(&place, i + 1 < writer->depth ? "]" : "])");
  }
  luaL_pushresult(&place);
  binding_raise(L, COORD_INVALID,
                "a %s cannot be sent%s: a value is nil, a boolean, a number, a string, a tensor or "
                "a table of those",
                type, lua_tostring(L, -1));
}

/* A future is a table, and sending one is most likely a `wait` left out. */
static bool is_future(lua_State *L, int index) {
  int type = luaL_getmetafield(L, index, "__name");
  if (type == LUA_TNIL)
    return false;
  bool future = type == LUA_TSTRING && !strcmp(lua_tostring(L, -1), "coord.future");
  lua_pop(L, 1);
  return future;
}

static void write_item(struct writer *writer, int index);

static void write_table(struct writer *writer, int index) {
  lua_State *L = writer->L;
  size_t count = 0;
  luaL_checkstack(L, 8, NULL);
  if (is_future(L, index))
    refuse(writer, index);
  bool list = binding_is_list(L, index, &count);
  if (writer->depth == COORD_MAX_NESTING)
    binding_raise(L, COORD_LIMIT, "a value nests at most %d deep; does this table hold itself?",
                  COORD_MAX_NESTING);
  binding_check(L, (list ? coord_value_add_list : coord_value_add_map)(writer->value, count));
  int key = writer->keys[writer->depth++] = lua_gettop(L) + 1;
  if (list) {
    for (lua_Integer i = 1; i <= (lua_Integer)count; i++, lua_pop(L, 2)) {
      lua_pushinteger(L, i);
      lua_rawgeti(L, index, i);
      write_item(writer, key + 1);
    }
  } else {
    for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1)) {
      write_item(writer, key);
      write_item(writer, key + 1);
    }
  }
  writer->depth--;
}

static coord_status write_scalar(struct writer *writer, int index) {
  lua_State *L = writer->L;
  size_t size = 0;
  switch (lua_type(L, index)) {
  case LUA_TNONE:
  case LUA_TNIL:
    return coord_value_add_nil(writer->value);
  case LUA_TLIGHTUSERDATA: /* JSON's null */
    if (lua_touserdata(L, index))
      break;
    return coord_value_add_nil(writer->value);
  case LUA_TBOOLEAN:
    return coord_value_add_bool(writer->value, lua_toboolean(L, index));
  case LUA_TNUMBER:
    return lua_isinteger(L, index) ? coord_value_add_int(writer->value, lua_tointeger(L, index))
                                   : coord_value_add_float(writer->value, lua_tonumber(L, index));
  case LUA_TSTRING: {
    const char *text = lua_tolstring(L, index, &size);
    return coord_value_lend(writer->value, COORD_TYPE_STRING, text, size);
  }
  default:
    break;
  }
  coord_tensor *tensor = binding_to_tensor(L, index);
  if (!tensor)
    refuse(writer, index);
  if (writer->editable)
    binding_check(L, coord_tensor_edit(tensor, NULL));
  return coord_value_add_tensor(writer->value, tensor);
}

static void write_item(struct writer *writer, int index) {
  if (lua_type(writer->L, index) == LUA_TTABLE)
    write_table(writer, index);
  else
    binding_check(writer->L, write_scalar(writer, index));
}

void binding_write_value(lua_State *L, int index, coord_value *value, bool editable) {
  struct writer writer;
  writer.L = L;
  writer.value = value;
  writer.editable = editable;
  writer.depth = 0;
  coord_value_clear(value);
  write_item(&writer, lua_absindex(L, index));
}

static void push_item(lua_State *L, coord_reader *reader, int depth);

static void push_table(lua_State *L, coord_reader *reader, bool list, size_t count, int depth) {
  enum { MOST_AHEAD = 1 << 20 };
  int room = count < MOST_AHEAD ? (int)count : MOST_AHEAD;
  if (depth > 2 * COORD_MAX_NESTING)
    binding_raise(L, COORD_LIMIT, "a value nests at most %d deep", COORD_MAX_NESTING);
  luaL_checkstack(L, 8, NULL);
  lua_createtable(L, list ? room : 0, list ? 0 : room);
  if (list && !count) {
    binding_push_list_meta(L);
    lua_setmetatable(L, -2);
  }
  for (size_t i = 1; i <= count; i++) {
    if (list)
      lua_pushinteger(L, (lua_Integer)i);
    else
      push_item(L, reader, depth + 1);
    if (!lua_rawequal(L, -1, -1) || lua_isnil(L, -1))
      binding_raise(L, COORD_INVALID, "a map has a key that a Lua table cannot have");
    push_item(L, reader, depth + 1);
    lua_rawset(L, -3);
  }
}

static void push_item(lua_State *L, coord_reader *reader, int depth) {
  coord_reader start = *reader;
  coord_item item;
  binding_check(L, coord_reader_next(reader, &item));
  switch (item.type) {
  case COORD_TYPE_NIL:
    lua_pushnil(L);
    break;
  case COORD_TYPE_BOOL:
    lua_pushboolean(L, item.boolean);
    break;
  case COORD_TYPE_INT:
    lua_pushinteger(L, item.integer);
    break;
  case COORD_TYPE_FLOAT:
    lua_pushnumber(L, item.number);
    break;
  case COORD_TYPE_STRING:
  case COORD_TYPE_BYTES:
    lua_pushlstring(L, item.data, item.size);
    break;
  case COORD_TYPE_LIST:
  case COORD_TYPE_MAP:
    push_table(L, reader, item.type == COORD_TYPE_LIST, item.size, depth);
    break;
  case COORD_TYPE_TENSOR:
    binding_read_tensor(L, &start);
    break;
  }
}

void binding_push_value(lua_State *L, const coord_value *value) {
  push_item(L, &(coord_reader){value, 0}, 0);
}
