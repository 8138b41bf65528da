/* The module `coord.json`. Whatever is a value can be written: NaN and the infinities as strings,
 * bytes that are not UTF-8 as \xNN, and a tensor as its dtype, shape and elements. Every entry of a
 * map gets a name of its own. */
#include "received.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FEWEST_DIGITS = 15, MOST_DIGITS = 17 };
/* The stack index of `encode`'s function that stores large tensors. */
enum { STORE = 3 };
/* A tensor is large if it is past the first bound, or if it is not small and the document's
 * tensors together are past the second. */
enum { MOST_IN_TENSOR = 1 << 20, MOST_IN_DOCUMENT = 1 << 24, SMALL_TENSOR = 1 << 10 };

/* Owns what jansson has allocated while Lua may raise. */
struct document {
  json_t *root;
  char *text;
  int digits; /* enough for every float in it to read back the same */
  uint64_t elements;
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

static bool is_utf8(const char *text, size_t size) {
  size_t step = 1;
  for (size_t at = 0; at < size && step; at += step)
    step = character_size((const unsigned char *)text + at, size - at);
  return step;
}

/* Backslashes are escaped too, so that the bytes can be told from the escapes. */
static const char *push_escaped(lua_State *L, const char *text, size_t size, size_t *result_size) {
  luaL_Buffer buffer;
  luaL_buffinit(L, &buffer);
  for (size_t at = 0, step = 0; at < size; at += step ? step : 1) {
    char escape[5];
    bool plain = text[at] && text[at] != '\\';
    step = plain ? character_size((const unsigned char *)text + at, size - at) : 0;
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

/* jansson's integers are signed, so a u64 that is too large for them is a string of digits. */
static json_t *from_element(struct document *document, coord_dtype dtype, coord_scalar element) {
  if (coord_dtype_is_float(dtype))
    return from_float(document, element.number);
  if (dtype == COORD_U64 && element.integer < 0)
    return json_sprintf("%" PRIu64, (uint64_t)element.integer);
  return json_integer(element.integer);
}

static json_t *from_tensor(const coord_tensor *tensor) {
  json_t *shape = json_array();
  for (size_t i = 0; i < coord_tensor_dims(tensor); i++)
    json_array_append_new(shape, json_integer((json_int_t)coord_tensor_shape(tensor)[i]));
  return json_pack("{s:s, s:o, s:n}", "dtype", coord_dtype_name(coord_tensor_dtype(tensor)),
                   "shape", shape, "values");
}

static void check_added(lua_State *L, int failed) {
  if (failed)
    binding_raise(L, COORD_LIMIT, "out of memory");
}

static void store_tensor(lua_State *L, json_t *node, int index) {
  lua_getfield(L, index, "to");
  lua_pushvalue(L, index);
  lua_pushliteral(L, "cpu");
  lua_call(L, 2, 1);
  const coord_tensor *tensor = binding_to_tensor(L, -1);
  lua_pushvalue(L, STORE);
  lua_pushlstring(L, coord_tensor_data(tensor),
                  coord_tensor_count(tensor) * coord_dtype_size(coord_tensor_dtype(tensor)));
  lua_call(L, 1, 1);
  json_t *file = lua_isstring(L, -1) ? json_string(lua_tostring(L, -1)) : json_null();
  check_added(L, json_object_set_new(node, "file", file));
  lua_pop(L, 2);
}

static void fill_tensor(lua_State *L, struct document *document, json_t *node, int index) {
  const coord_tensor *tensor = binding_to_tensor(L, index);
  uint64_t count = coord_tensor_count(tensor);
  bool large = count > MOST_IN_TENSOR ||
               (count > SMALL_TENSOR && document->elements + count > MOST_IN_DOCUMENT);
  if (large && lua_isfunction(L, STORE)) {
    store_tensor(L, node, index);
    return;
  }
  json_t *values = json_array();
  check_added(L, json_object_set_new(node, "values", values));
  document->elements += count;
  for (uint64_t i = 0; i < count; i++) {
    coord_scalar element;
    binding_check(L, coord_tensor_get(tensor, i, &element));
    check_added(L, json_array_append_new(
                       values, from_element(document, coord_tensor_dtype(tensor), element)));
  }
}

/* A table or a tensor begins empty, and is filled once it has an owner. */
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
    return from_tensor(binding_to_tensor(L, index));
  const char *text = lua_tolstring(L, index, &size);
  if (!text)
    binding_raise(L, COORD_INVALID, "a %s cannot be written as JSON", luaL_typename(L, index));
  if (is_utf8(text, size))
    return json_stringn_nocheck(text, size);
  text = push_escaped(L, text, size, &size);
  json_t *string = json_stringn_nocheck(text, size);
  lua_pop(L, 1);
  return string;
}

static int encode(lua_State *L);
static void fill_node(lua_State *L, struct document *document, json_t *node, int index, int depth);

/* Whether the key is a name as it stands. jansson reads no name with a zero byte. */
static bool is_name(lua_State *L, int key) {
  size_t size = 0;
  const char *text = lua_type(L, key) == LUA_TSTRING ? lua_tolstring(L, key, &size) : NULL;
  return text && strlen(text) == size && is_utf8(text, size);
}

/* Pushes a name for any other key: its escaped bytes or its JSON, followed by its type if the
 * object already has that name. */
static const char *push_name(lua_State *L, const json_t *object, int key) {
  size_t size = 0;
  if (lua_type(L, key) == LUA_TSTRING) {
    const char *bytes = lua_tolstring(L, key, &size);
    push_escaped(L, bytes, size, &size);
  } else if (lua_isinteger(L, key) || (lua_isnumber(L, key) && !isfinite(lua_tonumber(L, key)))) {
    luaL_tolstring(L, key, NULL);
  } else {
    lua_pushcfunction(L, encode);
    lua_pushvalue(L, key);
    lua_call(L, 1, 1);
  }
  while (json_object_get(object, lua_tostring(L, -1))) {
    lua_pushfstring(L, " (%s)", lua_type(L, key) == LUA_TSTRING ? "bytes" : luaL_typename(L, key));
    lua_concat(L, 2);
  }
  return lua_tostring(L, -1);
}

/* One pass over a map, which adds the entries whose keys are names, or else the rest. */
struct pass {
  lua_State *L;
  struct document *document;
  json_t *object;
  int depth;
  bool names;
};

/* Pushes the value at `index`, or what it holds if it is a box. */
static int push_unboxed(lua_State *L, int index) {
  coord_type type = COORD_TYPE_NIL;
  if (!box_open(L, index, &type))
    lua_pushvalue(L, index);
  return lua_gettop(L);
}

static void add_entry(void *data) {
  const struct pass *pass = data;
  lua_State *L = pass->L;
  int top = lua_gettop(L);
  if (is_name(L, top - 1) != pass->names)
    return;
  const char *name =
      pass->names ? lua_tostring(L, top - 1) : push_name(L, pass->object, push_unboxed(L, top - 1));
  int value = push_unboxed(L, top);
  json_t *child = begin_node(L, pass->document, value);
  check_added(L, json_object_set_new_nocheck(pass->object, name, child));
  fill_node(L, pass->document, child, value, pass->depth + 1);
  lua_settop(L, top);
}

static void fill_node(lua_State *L, struct document *document, json_t *node, int index, int depth) {
  size_t count = 0;
  luaL_checkstack(L, 20, NULL);
  if (binding_to_tensor(L, index))
    fill_tensor(L, document, node, index);
  if (!lua_istable(L, index))
    return;
  if (depth > 2 * COORD_MAX_NESTING)
    binding_raise(L, COORD_LIMIT, "a value nests at most %d deep", COORD_MAX_NESTING);
  if (!binding_is_list(L, index, &count)) {
    binding_each_entry(L, index, add_entry, &(struct pass){L, document, node, depth, true});
    if (json_object_size(node) < count)
      binding_each_entry(L, index, add_entry, &(struct pass){L, document, node, depth, false});
    return;
  }
  for (size_t i = 1; i <= count; i++, lua_pop(L, 1)) {
    lua_rawgeti(L, index, (lua_Integer)i);
    json_t *child = begin_node(L, document, lua_gettop(L));
    check_added(L, json_array_append_new(node, child));
    fill_node(L, document, child, lua_gettop(L), depth + 1);
  }
}

static int encode(lua_State *L) {
  size_t layout = lua_toboolean(L, 2) ? JSON_INDENT(2) : JSON_COMPACT;
  lua_settop(L, STORE);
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

/* With `nulls`, a null is `json.null` and not nil. */
static void push_node(lua_State *L, json_t *node, bool nulls) {
  luaL_checkstack(L, 4, NULL);
  if (json_is_object(node)) {
    lua_newtable(L);
    for (void *at = json_object_iter(node); at; at = json_object_iter_next(node, at)) {
      push_node(L, json_object_iter_value(at), nulls);
      lua_setfield(L, -2, json_object_iter_key(at));
    }
  } else if (json_is_array(node)) {
    lua_newtable(L);
    for (size_t i = 0; i < json_array_size(node); i++) {
      if (json_is_null(json_array_get(node, i))) /* a nil would make the list a map */
        lua_pushlightuserdata(L, NULL);
      else
        push_node(L, json_array_get(node, i), nulls);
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
  } else if (nulls) {
    lua_pushlightuserdata(L, NULL);
  } else {
    lua_pushnil(L);
  }
}

static int decode(lua_State *L) {
  size_t size = 0;
  json_error_t error;
  const char *text = luaL_checklstring(L, 1, &size);
  size_t mark = size >= 3 && !memcmp(text, "\xef\xbb\xbf", 3) ? 3 : 0;
  bool exact = lua_toboolean(L, 2);
  size_t flags = JSON_DECODE_ANY | JSON_ALLOW_NUL | (exact ? JSON_REJECT_DUPLICATES : 0);
  struct document *document = push_document(L);
  document->root = json_loadb(text + mark, size - mark, flags, &error);
  if (!document->root)
    binding_raise(L, COORD_INVALID, "not JSON: %s, at line %d, column %d", error.text, error.line,
                  error.column);
  push_node(L, document->root, exact);
  return 1;
}

int binding_open_json(lua_State *L) {
  static const luaL_Reg functions[] = {{"encode", encode}, {"decode", decode}, {NULL, NULL}};
  luaL_newlib(L, functions);
  lua_pushlightuserdata(L, NULL);
  lua_setfield(L, -2, "null");
  return 1;
}
