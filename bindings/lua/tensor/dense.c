/* <coord/dense.h> for Lua. A function that writes a tensor takes it first, and returns it. */
#include "tensor.h"

#include <coord/dense.h>

static coord_activation check_activation(lua_State *L, int index) {
  static const char *const names[] = {[COORD_TANH] = "tanh", [COORD_RELU] = "relu", NULL};
  return (coord_activation)tensor_check_name(L, index, "an activation", names);
}

static int dense_matmul(lua_State *L) {
  static const char *const names[] = {[COORD_TRANSPOSE_NONE] = "none",
                                      [COORD_TRANSPOSE_A] = "a",
                                      [COORD_TRANSPOSE_B] = "b",
                                      [COORD_TRANSPOSE_BOTH] = "both",
                                      NULL};
  coord_tensor *out = tensor_check(L, 1, "the output of matmul");
  coord_tensor *a = tensor_check(L, 2, "the first factor of matmul");
  coord_tensor *b = tensor_check(L, 3, "the second factor of matmul");
  int transpose = lua_isnoneornil(L, 4) ? 0 : tensor_check_name(L, 4, "a transposition", names);
  return tensor_return_first(L, coord_dense_matmul(out, a, b, (coord_transpose)transpose));
}

static int dense_add_bias(lua_State *L) {
  coord_tensor *matrix = tensor_check(L, 1, "the matrix of add_bias");
  return tensor_return_first(L, coord_dense_add_bias(matrix, tensor_check(L, 2, "a bias")));
}

static int dense_column_sums(lua_State *L) {
  coord_tensor *out = tensor_check(L, 1, "the output of column_sums");
  coord_tensor *matrix = tensor_check(L, 2, "the matrix of column_sums");
  return tensor_return_first(L, coord_dense_column_sums(out, matrix));
}

static int dense_dot(lua_State *L) {
  double dot = 0;
  coord_tensor *a = tensor_check(L, 1, "the first factor of dot");
  binding_check(L, coord_dense_dot(a, tensor_check(L, 2, "the second factor of dot"), &dot));
  lua_pushnumber(L, dot);
  return 1;
}

static int dense_activate(lua_State *L) {
  coord_tensor *tensor = tensor_check(L, 1, "what is activated");
  return tensor_return_first(L, coord_dense_activate(tensor, check_activation(L, 2)));
}

static int dense_activate_backward(lua_State *L) {
  coord_tensor *gradient = tensor_check(L, 1, "a gradient");
  coord_tensor *output = tensor_check(L, 2, "the output of an activation");
  return tensor_return_first(
      L, coord_dense_activate_backward(gradient, output, check_activation(L, 3)));
}

/* Replaces the defaults in `options` with what the table at `index` gives, if there is one. */
static void read_optimizer(lua_State *L, int index, bool has_mean, coord_optimizer *options) {
  const char *const names[] = {"lr", "eps", "beta2", has_mean ? "beta1" : NULL, NULL};
  double *fields[] = {&options->lr, &options->eps, &options->beta2, &options->beta1};
  if (lua_isnoneornil(L, index))
    return;
  if (!lua_istable(L, index))
    tensor_refuse(L, index, "an optimizer's options", "a table");
  for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1)) {
    int field = tensor_check_name(L, lua_gettop(L) - 1, "an option of this optimizer", names);
    if (lua_type(L, -1) != LUA_TNUMBER)
      tensor_refuse(L, lua_gettop(L), names[field], "a number");
    *fields[field] = lua_tonumber(L, -1);
  }
}

static int dense_rmsprop(lua_State *L) {
  coord_optimizer options = {.size = sizeof options, .lr = 0.01, .beta2 = 0.99, .eps = 1e-8};
  coord_tensor *weights = tensor_check(L, 1, "the weights");
  coord_tensor *gradient = tensor_check(L, 2, "a gradient");
  coord_tensor *square = tensor_check(L, 3, "the mean square");
  read_optimizer(L, 4, false, &options);
  return tensor_return_first(L, coord_dense_rmsprop(weights, gradient, square, &options));
}

static int dense_adam(lua_State *L) {
  coord_optimizer options = {
      .size = sizeof options, .lr = 0.001, .beta1 = 0.9, .beta2 = 0.999, .eps = 1e-8};
  coord_tensor *weights = tensor_check(L, 1, "the weights");
  coord_tensor *gradient = tensor_check(L, 2, "a gradient");
  coord_tensor *mean = tensor_check(L, 3, "the mean gradient");
  coord_tensor *square = tensor_check(L, 4, "the mean square");
  if (!lua_isinteger(L, 5))
    tensor_refuse(L, 5, "the step of adam", "an integer");
  read_optimizer(L, 6, true, &options);
  lua_Integer step = lua_tointeger(L, 5);
  return tensor_return_first(L, coord_dense_adam(weights, gradient, mean, square, step, &options));
}

void tensor_push_dense(lua_State *L) {
  static const luaL_Reg functions[] = {{"matmul", dense_matmul},
                                       {"add_bias", dense_add_bias},
                                       {"column_sums", dense_column_sums},
                                       {"dot", dense_dot},
                                       {"activate", dense_activate},
                                       {"activate_backward", dense_activate_backward},
                                       {"rmsprop", dense_rmsprop},
                                       {"adam", dense_adam},
                                       {NULL, NULL}};
  luaL_newlib(L, functions);
}
