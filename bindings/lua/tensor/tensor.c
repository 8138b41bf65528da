/* Tensors as Lua sees them: `coord.tensor`, elements from 1, fields and methods. */
#include "tensor.h"

#include <limits.h>
#include <string.h>

enum { DTYPES = COORD_F64 + 1 };

void tensor_refuse(lua_State *L, int index, const char *what, const char *expected) {
  const char *found = luaL_typename(L, index);
  if (lua_isnoneornil(L, index))
    found = "nil";
  else if (lua_type(L, index) == LUA_TSTRING)
    found = lua_pushfstring(L, "\"%s\"", lua_tostring(L, index));
  else if (lua_isnumber(L, index) || lua_isboolean(L, index))
    found = luaL_tolstring(L, index, NULL);
  else
    found = lua_pushfstring(L, "a %s", binding_to_tensor(L, index) ? "tensor" : found);
  binding_raise(L, COORD_INVALID, "%s must be %s, not %s", what, expected, found);
}

coord_tensor *tensor_check(lua_State *L, int index, const char *what) {
  coord_tensor *tensor = binding_to_tensor(L, index);
  if (!tensor)
    tensor_refuse(L, index, what, "a tensor");
  return tensor;
}

static const char *check_word(lua_State *L, int index, const char *what) {
  if (lua_type(L, index) != LUA_TSTRING)
    tensor_refuse(L, index, what, "a string");
  if (strlen(lua_tostring(L, index)) != lua_rawlen(L, index))
    binding_raise(L, COORD_INVALID, "%s cannot contain a zero byte", what);
  return lua_tostring(L, index);
}

int tensor_check_name(lua_State *L, int index, const char *what, const char *const *names) {
  const char *word = check_word(L, index, what);
  for (int i = 0; names[i]; i++)
    if (strcmp(word, names[i]) == 0)
      return i;
  const char *nearest = binding_nearest(word, names);
  if (nearest)
    binding_raise(L, COORD_INVALID, "\"%s\" is not %s; did you mean \"%s\"?", word, what, nearest);
  const char *choices = names[0];
  for (int i = 1; names[i]; i++)
    choices = lua_pushfstring(L, "%s, %s", choices, names[i]);
  binding_raise(L, COORD_INVALID, "\"%s\" is not %s; choose from %s", word, what, choices);
}

static coord_tensor *check_self(lua_State *L) {
  return tensor_check(L, 1, "the object of a tensor method (call it with a colon)");
}

int tensor_return_first(lua_State *L, coord_status status) {
  binding_check(L, status);
  lua_settop(L, 1);
  return 1;
}

/* Numbers */

static bool to_integer(lua_State *L, int index, lua_Integer *integer) {
  int is_whole = 0;
  if (lua_type(L, index) == LUA_TNUMBER)
    *integer = lua_tointegerx(L, index, &is_whole);
  return is_whole;
}

static coord_scalar check_number(lua_State *L, int index, const char *what) {
  if (lua_type(L, index) != LUA_TNUMBER)
    tensor_refuse(L, index, what, "a number");
  if (lua_isinteger(L, index))
    return coord_scalar_int(lua_tointeger(L, index));
  return coord_scalar_float(lua_tonumber(L, index));
}

static coord_scalar check_element(lua_State *L, int index, const coord_tensor *tensor) {
  if (coord_tensor_dtype(tensor) == COORD_BOOL && lua_isboolean(L, index))
    return coord_scalar_int(lua_toboolean(L, index));
  return check_number(L, index, "a tensor's element");
}

static void push_number(lua_State *L, coord_scalar value) {
  if (value.is_integer)
    lua_pushinteger(L, value.integer);
  else
    lua_pushnumber(L, value.number);
}

static void push_element(lua_State *L, const coord_tensor *tensor, uint64_t place) {
  coord_scalar value;
  binding_check(L, coord_tensor_get(tensor, place, &value));
  if (coord_tensor_dtype(tensor) == COORD_BOOL)
    lua_pushboolean(L, value.integer != 0);
  else
    push_number(L, value);
}

/* The offset, from 0, of the element that the key at `index` names. */
static uint64_t check_place(lua_State *L, int index, const coord_tensor *tensor) {
  lua_Integer key = 0;
  lua_Integer count = (lua_Integer)coord_tensor_count(tensor);
  if (!to_integer(L, index, &key))
    tensor_refuse(L, index, "a tensor's index", "a whole number");
  if (key < 1 || key > count)
    binding_raise(L, COORD_INVALID, "index %I is outside a tensor of %I elements, counted from 1",
                  key, count);
  return (uint64_t)key - 1;
}

/* Making tensors */

static coord_dtype check_dtype(lua_State *L, int index) {
  const char *names[DTYPES + 1] = {NULL};
  for (int dtype = 0; dtype < DTYPES; dtype++)
    names[dtype] = coord_dtype_name((coord_dtype)dtype);
  /* NumPy's and PyTorch's names for them differ too much for the spelling check to find. */
  static const char *const foreign[DTYPES] = {"boolean", "int8",   "uint8",   "int32",
                                              "int64",   "uint64", "float16", "bfloat16",
                                              "float32", "float64"};
  const char *word = check_word(L, index, "a dtype");
  for (int dtype = 0; dtype < DTYPES; dtype++)
    if (strcmp(word, foreign[dtype]) == 0)
      binding_raise(L, COORD_INVALID, "\"%s\" is not a dtype; did you mean \"%s\"?", word,
                    names[dtype]);
  return (coord_dtype)tensor_check_name(L, index, "a dtype", names);
}

static size_t check_shape(lua_State *L, int index, uint64_t shape[COORD_MAX_DIMS]) {
  if (!lua_istable(L, index))
    tensor_refuse(L, index, "a tensor's shape", "a list of sizes such as { 2, 3 }");
  size_t dims = 0;
  for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1))
    dims++;
  if (dims > COORD_MAX_DIMS)
    binding_raise(L, COORD_LIMIT, "a tensor has at most %d dimensions, not %I", COORD_MAX_DIMS,
                  (lua_Integer)dims);
  for (size_t i = 0; i < dims; i++) {
    lua_Integer size = 0;
    if (lua_rawgeti(L, index, (lua_Integer)i + 1) == LUA_TNIL)
      binding_raise(L, COORD_INVALID, "a tensor's shape must be a list, with no other keys");
    if (!to_integer(L, -1, &size) || size < 0)
      tensor_refuse(L, lua_gettop(L), "each size in a shape", "a whole number of at least 0");
    shape[i] = (uint64_t)size;
    lua_pop(L, 1);
  }
  return dims;
}

coord_device *tensor_check_device(lua_State *L, int index) {
  coord_device *device = NULL;
  binding_check(L, coord_device_find(check_word(L, index, "a device"), &device));
  return device;
}

/* The device that the options name. */
static coord_device *check_options(lua_State *L, int index) {
  static const char *const names[] = {"device", NULL};
  coord_device *device = NULL;
  if (lua_isnoneornil(L, index))
    return NULL;
  if (!lua_istable(L, index))
    tensor_refuse(L, index, "a tensor's options", "a table");
  for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1)) {
    tensor_check_name(L, lua_gettop(L) - 1, "an option of a tensor", names);
    device = tensor_check_device(L, lua_gettop(L));
  }
  return device;
}

static int tensor_new(lua_State *L) {
  uint64_t shape[COORD_MAX_DIMS];
  coord_dtype dtype = check_dtype(L, 1);
  size_t dims = check_shape(L, 2, shape);
  tensor_push_new(L, check_options(L, 3), dtype, dims, shape);
  return 1;
}

static coord_tensor *push_like(lua_State *L, const coord_tensor *tensor) {
  return tensor_push_new(L, NULL, coord_tensor_dtype(tensor), coord_tensor_dims(tensor),
                         coord_tensor_shape(tensor));
}

/* Pushes a tensor shaped `like` another, with the elements of the flat list at `index`. */
static coord_tensor *push_from_list(lua_State *L, int index, const coord_tensor *like) {
  uint64_t count = coord_tensor_count(like);
  if (lua_rawlen(L, index) != count)
    binding_raise(L, COORD_MISMATCH, "copy needs a flat list of %I elements, not %I",
                  (lua_Integer)count, (lua_Integer)lua_rawlen(L, index));
  coord_tensor *tensor = push_like(L, like);
  int element = lua_gettop(L) + 1;
  for (uint64_t i = 0; i < count; i++) {
    lua_rawgeti(L, index, (lua_Integer)i + 1);
    binding_check(L, coord_tensor_set(tensor, i, check_element(L, element, tensor)));
    lua_pop(L, 1);
  }
  return tensor;
}

/* Methods */

static int method_fill(lua_State *L) {
  coord_tensor *self = check_self(L);
  return tensor_return_first(L, coord_tensor_fill(self, check_element(L, 2, self)));
}

static int method_scale(lua_State *L) {
  coord_tensor *self = check_self(L);
  return tensor_return_first(L,
                             coord_tensor_scale(self, check_number(L, 2, "the factor of scale")));
}

static int method_axpy(lua_State *L) {
  coord_tensor *self = check_self(L);
  coord_scalar a = check_number(L, 2, "the factor of axpy");
  return tensor_return_first(L, coord_tensor_axpy(self, a, tensor_check(L, 3, "what axpy adds")));
}

static int method_copy(lua_State *L) {
  coord_tensor *self = check_self(L);
  coord_tensor *from = lua_istable(L, 2) ? push_from_list(L, 2, self) : binding_to_tensor(L, 2);
  if (!from)
    tensor_refuse(L, 2, "the source of copy", "a tensor or a list of its elements");
  return tensor_return_first(L, coord_tensor_copy(self, from));
}

static int method_sum(lua_State *L) {
  coord_scalar sum;
  binding_check(L, coord_tensor_sum(check_self(L), &sum));
  push_number(L, sum);
  return 1;
}

static int method_to(lua_State *L) {
  coord_tensor *self = check_self(L);
  coord_device *device = tensor_check_device(L, 2);
  if (device == coord_tensor_device(self))
    return tensor_return_first(L, COORD_OK);
  tensor_push_copy(L, self, device);
  return 1;
}

static int method_clone(lua_State *L) {
  coord_tensor *self = check_self(L);
  tensor_push_copy(L, self, coord_tensor_device(self));
  return 1;
}

static int method_totable(lua_State *L) {
  coord_tensor *self = check_self(L);
  uint64_t count = coord_tensor_count(self);
  if (count > INT_MAX)
    binding_raise(L, COORD_LIMIT, "a Lua list cannot hold %I elements", (lua_Integer)count);
  if (coord_tensor_device(self))
    self = tensor_push_copy(L, self, NULL);
  lua_createtable(L, (int)count, 0);
  for (uint64_t i = 0; i < count; i++) {
    push_element(L, self, i);
    lua_rawseti(L, -2, (lua_Integer)i + 1);
  }
  return 1;
}

static const luaL_Reg methods[] = {
    {"fill", method_fill},   {"scale", method_scale},     {"axpy", method_axpy},
    {"copy", method_copy},   {"sum", method_sum},         {"to", method_to},
    {"clone", method_clone}, {"totable", method_totable}, {NULL, NULL}};

/* Metamethods */

static void push_shape(lua_State *L, const coord_tensor *tensor) {
  lua_createtable(L, (int)coord_tensor_dims(tensor), 0);
  for (size_t i = 0; i < coord_tensor_dims(tensor); i++) {
    lua_pushinteger(L, (lua_Integer)coord_tensor_shape(tensor)[i]);
    lua_rawseti(L, -2, (lua_Integer)i + 1);
  }
}

static void push_field(lua_State *L, int index, const coord_tensor *tensor) {
  enum { SHAPE, DTYPE, DEVICE, FIELDS, METHODS = sizeof methods / sizeof *methods - 1 };
  const char *names[FIELDS + METHODS + 1] = {"shape", "dtype", "device"};
  for (int i = 0; i < METHODS; i++)
    names[FIELDS + i] = methods[i].name;
  int field = tensor_check_name(L, index, "a field of a tensor", names);
  if (field == SHAPE)
    push_shape(L, tensor);
  else if (field == DTYPE)
    lua_pushstring(L, coord_dtype_name(coord_tensor_dtype(tensor)));
  else if (field == DEVICE)
    lua_pushstring(L, coord_device_name(coord_tensor_device(tensor)));
  else
    lua_pushcfunction(L, methods[field - FIELDS].func);
}

static int meta_index(lua_State *L) {
  coord_tensor *self = check_self(L);
  if (lua_type(L, 2) == LUA_TSTRING)
    push_field(L, 2, self);
  else
    push_element(L, self, check_place(L, 2, self));
  return 1;
}

static int meta_newindex(lua_State *L) {
  coord_tensor *self = check_self(L);
  uint64_t place = check_place(L, 2, self);
  binding_check(L, coord_tensor_set(self, place, check_element(L, 3, self)));
  return 0;
}

static int meta_len(lua_State *L) {
  lua_pushinteger(L, (lua_Integer)coord_tensor_count(check_self(L)));
  return 1;
}

static int meta_tostring(lua_State *L) {
  coord_tensor *self = check_self(L);
  lua_pushfstring(L, "tensor %s[", coord_dtype_name(coord_tensor_dtype(self)));
  for (size_t i = 0; i < coord_tensor_dims(self); i++) {
    lua_pushfstring(L, "%s%I", i ? ", " : "", (lua_Integer)coord_tensor_shape(self)[i]);
    lua_concat(L, 2);
  }
  if (coord_tensor_device(self))
    lua_pushfstring(L, "] on %s", coord_device_name(coord_tensor_device(self)));
  else
    lua_pushliteral(L, "]");
  lua_concat(L, 2);
  return 1;
}

void tensor_add_methods(lua_State *L) {
  static const luaL_Reg metamethods[] = {{"__index", meta_index},
                                         {"__newindex", meta_newindex},
                                         {"__len", meta_len},
                                         {"__tostring", meta_tostring},
                                         {NULL, NULL}};
  luaL_setfuncs(L, metamethods, 0);
  binding_set_text(L, "__name", "coord.tensor");
}

int binding_open_tensor(lua_State *L) {
  lua_createtable(L, 0, 3);
  lua_pushcfunction(L, tensor_new);
  lua_setfield(L, -2, "new");
  tensor_push_dense(L);
  lua_setfield(L, -2, "dense");
  tensor_push_gpu(L);
  lua_setfield(L, -2, "gpu");
  return 1;
}
