/* What the files of the module `coord.tensor` share. `what` names an argument in errors. */
#ifndef LUA_TENSOR_H
#define LUA_TENSOR_H

#include "binding.h"

/* box.c: the userdata that owns a tensor. */

/* Pushes a new zeroed tensor. */
coord_tensor *tensor_push_new(lua_State *L, coord_device *device, coord_dtype dtype, size_t dims,
                              const uint64_t *shape);

/* Pushes a new tensor with the elements of `from`. */
coord_tensor *tensor_push_copy(lua_State *L, const coord_tensor *from, coord_device *device);

/* tensor.c */

/* Adds everything but __gc to the metatable on top of the stack. */
void tensor_add_methods(lua_State *L);

/* Raises `invalid`, saying what the value at `index` should have been. */
_Noreturn void tensor_refuse(lua_State *L, int index, const char *what, const char *expected);

/* The tensor at `index`; raises `invalid` for any other value. */
coord_tensor *tensor_check(lua_State *L, int index, const char *what);

/* The index in `names` of the string at `index`; raises `invalid` with the nearest name. */
int tensor_check_name(lua_State *L, int index, const char *what, const char *const *names);

/* Raises unless `status` is COORD_OK, and otherwise returns the first argument to Lua. */
int tensor_return_first(lua_State *L, coord_status status);

/* The device that the string at `index` names; NULL for the CPU. */
coord_device *tensor_check_device(lua_State *L, int index);

/* gpu.c */

/* Pushes the table `coord.gpu`. */
void tensor_push_gpu(lua_State *L);

/* dense.c */

/* Pushes the table of network operations. */
void tensor_push_dense(lua_State *L);

#endif
