/* Lua values to coord's values, and back. */
#include "received.h"

#include <coord/bind.h>

#include <assert.h>
#include <string.h>

enum { STACK_A_LEVEL = 16 };

/* Past this many items the whole value is counted first, since tables that occur many times can
 * make it exponentially large. */
enum { MANY_ITEMS = 1 << 20 };

struct writer {
  lua_State *L;
  coord_value *value;
  bool editable;
  int keys[2 * COORD_MAX_NESTING]; /* where on the stack the key of each enclosing table is */
  int depth, deepest;
  int uncounted; /* the stack index of the whole value, or 0 once it has been counted */
  size_t items;
};

void binding_push_list_meta(lua_State *L) {
  luaL_newmetatable(L, "coord.list");
}

bool binding_is_list(lua_State *L, int index, size_t *count) {
  assert(index > 0 && lua_istable(L, index));
  if (luaL_callmeta(L, index, "__open")) /* a table that is filled only when it is used */
    lua_pop(L, 1);
  lua_Integer length = (lua_Integer)lua_rawlen(L, index);
  bool list = true;
  if (record_push(L, index)) {
    list = record_is_list(L, index, lua_gettop(L), count);
    lua_pop(L, 1);
    return list;
  }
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

/* A future is a table. Sending one most likely means that the user forgot `wait`. */
static bool is_future(lua_State *L, int index) {
  int type = luaL_getmetafield(L, index, "__name");
  if (type == LUA_TNIL)
    return false;
  bool future = type == LUA_TSTRING && !strcmp(lua_tostring(L, -1), "coord.future");
  lua_pop(L, 1);
  return future;
}

static void write_item(struct writer *writer, int index);

/* The key and the value are on top of the stack. */
static void write_entry(void *data) {
  struct writer *writer = data;
  int key = writer->keys[writer->depth - 1] = lua_gettop(writer->L) - 1;
  write_item(writer, key);
  write_item(writer, key + 1);
}

static void write_list(struct writer *writer, int index, size_t count) {
  lua_State *L = writer->L;
  bool recorded = record_push(L, index);
  int key = writer->keys[writer->depth - 1] = lua_gettop(L) + 1;
  for (lua_Integer i = 1; i <= (lua_Integer)count; i++, lua_pop(L, 2)) {
    lua_pushinteger(L, i);
    if (recorded) {
      lua_pushinteger(L, i);
      record_value(L, index, key - 1);
    } else {
      lua_rawgeti(L, index, i);
    }
    write_item(writer, key + 1);
  }
  lua_pop(L, recorded);
}

void binding_each_entry(lua_State *L, int index, void (*visit)(void *data), void *data) {
  if (record_push(L, index)) {
    record_each(L, index, lua_gettop(L), visit, data);
    lua_pop(L, 1);
    return;
  }
  for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1))
    visit(data);
}

static void write_table(struct writer *writer, int index) {
  lua_State *L = writer->L;
  size_t count = 0;
  luaL_checkstack(L, STACK_A_LEVEL, NULL);
  if (is_future(L, index))
    refuse(writer, index);
  bool list = binding_is_list(L, index, &count);
  if (writer->depth == writer->deepest)
    binding_raise(L, COORD_LIMIT, "a value nests at most %d deep; does this table hold itself?",
                  COORD_MAX_NESTING);
  if (writer->items >= MANY_ITEMS && writer->uncounted) {
    binding_check_item_count(L, writer->uncounted);
    writer->uncounted = 0;
  }
  writer->items += count;
  binding_check(L, (list ? coord_value_add_list : coord_value_add_map)(writer->value, count));
  assert(writer->depth < (int)(sizeof writer->keys / sizeof *writer->keys));
  writer->depth++;
  if (list)
    write_list(writer, index, count);
  else
    binding_each_entry(L, index, write_entry, writer);
  writer->depth--;
}

/* A borrowed string is kept alive by its box, or by the table that it came from. */
static void write_boxed(struct writer *writer, int index) {
  lua_State *L = writer->L;
  coord_type type = COORD_TYPE_NIL;
  size_t size = 0;
  if (!box_open(L, index, &type))
    refuse(writer, index);
  if (type == COORD_TYPE_BYTES) {
    const char *bytes = lua_tolstring(L, -1, &size);
    binding_check(L, coord_value_lend(writer->value, type, bytes, size));
  } else {
    write_item(writer, lua_gettop(L));
  }
  lua_pop(L, 1);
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
  if (!tensor) {
    write_boxed(writer, index);
    return COORD_OK;
  }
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

static void write_value(lua_State *L, int index, coord_value *value, bool editable, bool envelope) {
  struct writer writer;
  writer.L = L;
  writer.value = value;
  writer.editable = editable;
  writer.depth = 0;
  writer.uncounted = lua_istable(L, index) ? lua_absindex(L, index) : 0;
  writer.items = 0;
  writer.deepest = (envelope ? 2 : 1) * COORD_MAX_NESTING;
  coord_value_clear(value);
  if (envelope)
    coord_value_make_envelope(value);
  write_item(&writer, lua_absindex(L, index));
  assert(writer.depth == 0);
}

void binding_write_value(lua_State *L, int index, coord_value *value, bool editable) {
  write_value(L, index, value, editable, false);
}

void binding_write_envelope(lua_State *L, int index, coord_value *value) {
  write_value(L, index, value, false, true);
}

struct reading {
  lua_State *L;
  coord_reader reader;
  bool ordered; /* the order of a map's keys is recorded */
};

static coord_type push_item(struct reading *reading, int depth);

static bool is_plain(coord_type type) {
  return type != COORD_TYPE_NIL && type != COORD_TYPE_BYTES;
}

static void fill_list(struct reading *reading, size_t count, int depth) {
  lua_State *L = reading->L;
  int index = lua_gettop(L);
  for (lua_Integer i = 1; i <= (lua_Integer)count; i++) {
    coord_type type = push_item(reading, depth + 1);
    if (is_plain(type)) {
      lua_rawseti(L, index, i);
      continue;
    }
    lua_pushinteger(L, i);
    lua_insert(L, -2);
    record_entry(L, index, true, COORD_TYPE_INT, type);
  }
  if (!count) {
    binding_push_list_meta(L);
    lua_setmetatable(L, index);
  }
}

static void fill_map(struct reading *reading, size_t count, int depth) {
  lua_State *L = reading->L;
  int index = lua_gettop(L);
  bool recorded = reading->ordered && count > 1;
  bool numbered = count > 0;
  for (size_t i = 0; i < count; i++) {
    coord_type key = push_item(reading, depth + 1);
    if (key == COORD_TYPE_NIL)
      binding_raise(L, COORD_INVALID, "a map has a key that a Lua table cannot have");
    coord_type value = push_item(reading, depth + 1);
    numbered = numbered && key == COORD_TYPE_INT;
    recorded = recorded || !is_plain(key) || !is_plain(value) || key == COORD_TYPE_FLOAT;
    if (recorded)
      record_entry(L, index, false, key, value);
    else
      lua_rawset(L, index);
  }
  assert(lua_gettop(L) == index);
  if (numbered && binding_is_list(L, index, &count))
    record_map(L, index);
}

static void push_table(struct reading *reading, bool list, size_t count, int depth) {
  enum { MOST_AHEAD = 1 << 20 };
  lua_State *L = reading->L;
  int room = count < MOST_AHEAD ? (int)count : MOST_AHEAD;
  if (depth > 2 * COORD_MAX_NESTING)
    binding_raise(L, COORD_LIMIT, "a value nests at most %d deep", COORD_MAX_NESTING);
  luaL_checkstack(L, STACK_A_LEVEL, NULL);
  lua_createtable(L, list ? room : 0, list ? 0 : room);
  (list ? fill_list : fill_map)(reading, count, depth);
}

static coord_type push_item(struct reading *reading, int depth) {
  lua_State *L = reading->L;
  coord_reader *reader = &reading->reader;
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
    push_table(reading, item.type == COORD_TYPE_LIST, item.size, depth);
    break;
  case COORD_TYPE_TENSOR:
    binding_read_tensor(L, &start);
    break;
  }
  return item.type;
}

void binding_push_value(lua_State *L, const coord_value *value) {
  push_item(&(struct reading){L, {value, 0}, false}, 0);
}

void binding_push_ordered(lua_State *L, const coord_value *value) {
  push_item(&(struct reading){L, {value, 0}, true}, 0);
}
