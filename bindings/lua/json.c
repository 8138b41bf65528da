/* The module `coord.json`. Whatever is a value can be written: NaN and the infinities as strings,
 * bytes that are not UTF-8 as \xNN, and a tensor as its dtype, shape and elements. */
#include "binding.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A larger tensor is written without its elements. */
enum { MOST_ELEMENTS = 1 << 20, FEWEST_DIGITS = 15, MOST_DIGITS = 17 };

/* Owns what jansson has allocated while Lua may raise. */
struct document {
  json_t *root;
  char *text;
  int digits; /* enough for every float in it to read back the same */
};

static int free_document(lua_State *L) {
  struct document *document = lua_touserdata(L, 1);
  json_decref(document->root);
  free(document->text);
  *document = (struct document){0};
  return 0;
}

static struct document *push_document(lua_State *L) {
  struct document *document = lua_newuserdatauv(L, sizeof *document, 0);
  *document = (struct document){.digits = FEWEST_DIGITS};
  if (luaL_newmetatable(L, "coord.json")) {
    lua_pushcfunction(L, free_document);
    lua_setfield(L, -2, "__close");
  }
  lua_setmetatable(L, -2);
  lua_toclose(L, -1);
  return document;
}

/* The length of the UTF-8 character at `at`, or 0 if there is none. */
static size_t character_size(const unsigned char *at, size_t left) {
  static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
  size_t size = at[0] < 0x80 ? 1 : (size_t)__builtin_clz(~((unsigned)at[0] << 24));
  if (at[0] < 0x80)
    return 1;
  if (size < 2 || size > 4 || size > left)
    return 0;
  uint32_t code = at[0] & (0x7fU >> size);
  for (size_t i = 1; i < size; i++) {
    if ((at[i] & 0xc0) != 0x80)
      return 0;
    code = code << 6 | (at[i] & 0x3fU);
  }
  return code >= least[size] && code <= 0x10ffff && (code < 0xd800 || code > 0xdfff) ? size : 0;
}

static const char *push_utf8(lua_State *L, const char *text, size_t size, size_t *result_size) {
  luaL_Buffer buffer;
  luaL_buffinit(L, &buffer);
  for (size_t at = 0, step = 0; at < size; at += step ? step : 1) {
    char escape[5];
    step = character_size((const unsigned char *)text + at, size - at);
    if (!step)
      (void)snprintf(escape, sizeof escape, "\\x%02x", (unsigned char)text[at]);
    luaL_addlstring(&buffer, step ? text + at : escape, step ? step : 4);
  }
  luaL_pushresult(&buffer);
  return lua_tolstring(L, -1, result_size);
}

static json_t *from_float(struct document *document, double number) {
  char text[32];
  if (isnan(number))
    return json_string("NaN");
  if (isinf(number))
    return json_string(number > 0 ? "Infinity" : "-Infinity");
  while (document->digits < MOST_DIGITS &&
         snprintf(text, sizeof text, "%.*g", document->digits, number) > 0 &&
         strtod(text, NULL) != number)
    document->digits++;
  return json_real(number);
}

static json_t *from_tensor(struct document *document, const coord_tensor *tensor) {
  json_t *shape = json_array();
  json_t *elements = coord_tensor_count(tensor) <= MOST_ELEMENTS ? json_array() : NULL;
  for (size_t i = 0; i < coord_tensor_dims(tensor); i++)
    json_array_append_new(shape, json_integer((json_int_t)coord_tensor_shape(tensor)[i]));
  for (uint64_t i = 0; elements && i < coord_tensor_count(tensor); i++) {
    coord_scalar element;
    (void)coord_tensor_get(tensor, i, &element);
    json_array_append_new(elements, coord_dtype_is_float(coord_tensor_dtype(tensor))
                                        ? from_float(document, element.number)
                                        : json_integer(element.integer));
  }
  return json_pack("{s:s, s:o, s:o?}", "dtype", coord_dtype_name(coord_tensor_dtype(tensor)),
                   "shape", shape, "values", elements);
}

/* A table becomes an empty array or object, to be filled once it has an owner. */
static json_t *begin_node(lua_State *L, struct document *document, int index) {
  size_t size = 0;
  if (lua_isnil(L, index) || lua_islightuserdata(L, index))
    return json_null();
  if (lua_isboolean(L, index))
    return json_boolean(lua_toboolean(L, index));
  if (lua_type(L, index) == LUA_TNUMBER)
    return lua_isinteger(L, index) ? json_integer(lua_tointeger(L, index))
                                   : from_float(document, lua_tonumber(L, index));
  if (lua_istable(L, index))
    return binding_is_list(L, index, &size) ? json_array() : json_object();
  if (binding_to_tensor(L, index))
    return from_tensor(document, binding_to_tensor(L, index));
  const char *text = lua_tolstring(L, index, &size);
  if (!text)
    binding_raise(L, COORD_INVALID, "a %s cannot be written as JSON", luaL_typename(L, index));
  text = push_utf8(L, text, size, &size);
  json_t *string = json_stringn_nocheck(text, size);
  lua_pop(L, 1);
  return string;
}

static void fill_node(lua_State *L, struct document *document, json_t *node, int index, int depth) {
  if (!lua_istable(L, index))
    return;
  if (depth > 2 * COORD_MAX_NESTING)
    binding_raise(L, COORD_LIMIT, "a value nests at most %d deep", COORD_MAX_NESTING);
  luaL_checkstack(L, 8, NULL);
  int top = lua_gettop(L);
  for (size_t i = 1; json_is_array(node) && i <= lua_rawlen(L, index); i++, lua_settop(L, top)) {
    lua_rawgeti(L, index, (lua_Integer)i);
    json_t *child = begin_node(L, document, top + 1);
    if (json_array_append_new(node, child) != 0)
      binding_raise(L, COORD_LIMIT, "out of memory");
    fill_node(L, document, child, top + 1, depth + 1);
  }
  for (lua_pushnil(L); json_is_object(node) && lua_next(L, index); lua_settop(L, top + 1)) {
    size_t size = 0;
    const char *key = luaL_tolstring(L, top + 1, &size);
    key = push_utf8(L, key, size, &size);
    json_t *child = begin_node(L, document, top + 2);
    if (json_object_setn_new_nocheck(node, key, size, child) != 0)
      binding_raise(L, COORD_LIMIT, "out of memory");
    fill_node(L, document, child, top + 2, depth + 1);
  }
  lua_settop(L, top);
}

static int encode(lua_State *L) {
  size_t layout = lua_toboolean(L, 2) ? JSON_INDENT(2) : JSON_COMPACT;
  lua_settop(L, 1);
  struct document *document = push_document(L);
  document->root = begin_node(L, document, 1);
  fill_node(L, document, document->root, 1, 0);
  document->text = json_dumps(document->root, layout | JSON_SORT_KEYS | JSON_ENCODE_ANY |
                                                  JSON_REAL_PRECISION(document->digits));
  if (!document->text)
    binding_raise(L, COORD_LIMIT, "out of memory");
  lua_pushstring(L, document->text);
  return 1;
}

static void push_node(lua_State *L, json_t *node) {
  luaL_checkstack(L, 4, NULL);
  if (json_is_object(node)) {
    lua_newtable(L);
    for (void *at = json_object_iter(node); at; at = json_object_iter_next(node, at)) {
      push_node(L, json_object_iter_value(at));
      lua_setfield(L, -2, json_object_iter_key(at));
    }
  } else if (json_is_array(node)) {
    lua_newtable(L);
    for (size_t i = 0; i < json_array_size(node); i++) {
      if (json_is_null(json_array_get(node, i))) /* a nil would make the list a map */
        lua_pushlightuserdata(L, NULL);
      else
        push_node(L, json_array_get(node, i));
      lua_rawseti(L, -2, (lua_Integer)i + 1);
    }
    if (!json_array_size(node)) {
      binding_push_list_meta(L);
      lua_setmetatable(L, -2);
    }
  } else if (json_is_string(node)) {
    lua_pushlstring(L, json_string_value(node), json_string_length(node));
  } else if (json_is_integer(node)) {
    lua_pushinteger(L, json_integer_value(node));
  } else if (json_is_real(node)) {
    lua_pushnumber(L, json_real_value(node));
  } else if (json_is_boolean(node)) {
    lua_pushboolean(L, json_is_true(node));
  } else {
    lua_pushnil(L);
  }
}

static int decode(lua_State *L) {
  size_t size = 0;
  json_error_t error;
  const char *text = luaL_checklstring(L, 1, &size);
  size_t mark = size >= 3 && !memcmp(text, "\xef\xbb\xbf", 3) ? 3 : 0;
  struct document *document = push_document(L);
  document->root = json_loadb(text + mark, size - mark, JSON_DECODE_ANY | JSON_ALLOW_NUL, &error);
  if (!document->root)
    binding_raise(L, COORD_INVALID, "not JSON: %s, at line %d, column %d", error.text, error.line,
                  error.column);
  push_node(L, document->root);
  return 1;
}

int binding_open_json(lua_State *L) {
  static const luaL_Reg functions[] = {{"encode", encode}, {"decode", decode}, {NULL, NULL}};
  luaL_newlib(L, functions);
  lua_pushlightuserdata(L, NULL);
  lua_setfield(L, -2, "null");
  return 1;
}
