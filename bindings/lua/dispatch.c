/* The one function that starts every operation, as the engine's table describes it, and the one
 * that returns its results. Neither waits: that is for the scheduler, `coord.tasks`. */
#include "attachment.h"

#include <string.h>

#define OP_META "coord.operation"

struct op_box {
  coord_op *op;
  const coord_operation *operation;
};

/* A call of `start` on its way to the engine. */
struct call {
  lua_State *L;
  const coord_operation *operation;
  coord_arg args[COORD_MAX_PARAMS];
  coord_start start;
  bool async;
};

/* An object's metatable is named after its kind. */
static void push_object_meta(lua_State *L, const char *kind) {
  luaL_newmetatable(L, lua_pushfstring(L, "coord.%s", kind));
  lua_remove(L, -2);
}

static int close_object(lua_State *L) {
  coord_object **box = lua_touserdata(L, 1);
  if (attachment_of(L)->client)
    coord_object_close(*box);
  *box = NULL;
  return 0;
}

static coord_object *to_object(lua_State *L, int index) {
  if (lua_type(L, index) != LUA_TUSERDATA || luaL_getmetafield(L, index, "__gc") == LUA_TNIL)
    return NULL;
  bool is_object = lua_tocfunction(L, -1) == close_object;
  lua_pop(L, 1);
  return is_object ? *(coord_object **)lua_touserdata(L, index) : NULL;
}

static int object_text(lua_State *L) {
  const coord_object *object = attachment_of(L)->client ? to_object(L, 1) : NULL;
  lua_pushfstring(L, "%s '%s'", coord_object_kind(object), coord_object_name(object));
  return 1;
}

/* "wait" for a method, and "barrier" for its open. */
static const char *title_of(const coord_operation *operation) {
  return strcmp(operation->verb, "open") != 0 ? operation->verb : operation->kind;
}

static _Noreturn void refuse(const struct call *call, const char *name, const char *expected,
                             int index) {
  lua_State *L = call->L;
  const char *got =
      lua_type(L, index) == LUA_TNUMBER ? luaL_tolstring(L, index, NULL) : luaL_typename(L, index);
  binding_raise(L, COORD_INVALID, "`%s` of %s must be %s, not %s", name, title_of(call->operation),
                expected, strcmp(got, "no value") != 0 ? got : "nil");
}

static double to_number(const struct call *call, const char *name, int index) {
  if (lua_type(call->L, index) != LUA_TNUMBER)
    refuse(call, name, "a number", index);
  return lua_tonumber(call->L, index);
}

static bool to_boolean(const struct call *call, const char *name, int index) {
  if (!lua_isboolean(call->L, index))
    refuse(call, name, "true or false", index);
  return lua_toboolean(call->L, index);
}

static void read_arg(struct call *call, int position, int index) {
  lua_State *L = call->L;
  const coord_param *param = &call->operation->params[position];
  coord_arg *arg = &call->args[position];
  int whole = 0;
  if (lua_isnoneornil(L, index) &&
      (param->role != COORD_ARG_REQUIRED || param->type == COORD_ARG_VALUE))
    return;
  arg->given = true;
  if (param->type == COORD_ARG_VALUE || param->type == COORD_ARG_TENSORS) {
    coord_value *value = attachment_of(L)->values[position];
    binding_write_value(L, index, value, param->type == COORD_ARG_TENSORS);
    arg->value = value;
  } else if (param->type == COORD_ARG_NAME) {
    if (lua_type(L, index) != LUA_TSTRING)
      refuse(call, param->name, "a string", index);
    arg->text = lua_tolstring(L, index, &arg->size);
  } else if (param->type == COORD_ARG_BOOL) {
    arg->integer = to_boolean(call, param->name, index);
  } else if (param->type == COORD_ARG_FLOAT) {
    arg->number = to_number(call, param->name, index);
  } else {
    arg->integer = lua_tointegerx(L, index, &whole);
    if (param->type == COORD_ARG_BOUND && lua_tonumber(L, index) == INFINITY)
      arg->integer = INT64_MAX;
    else if (!whole || lua_type(L, index) != LUA_TNUMBER)
      refuse(call, param->name, "an integer", index);
  }
}

static _Noreturn void refuse_option(const struct call *call, const char *name) {
  const char *names[COORD_MAX_PARAMS + 3] = {"timeout", "async"};
  const char *choices = "timeout, async";
  size_t count = 2;
  for (const coord_param *param = call->operation->params; param->name; param++) {
    if (param->role == COORD_ARG_OPTION) {
      names[count++] = param->name;
      choices = lua_pushfstring(call->L, "%s, %s", choices, param->name);
    }
  }
  const char *nearest = binding_nearest(name, names);
  binding_raise(call->L, COORD_INVALID,
                nearest ? "%s has no option '%s'; did you mean '%s'?"
                        : "%s has no option '%s'; it has: %s",
                title_of(call->operation), name, nearest ? nearest : choices);
}

/* The option's name and value are on top of the stack. */
static void read_option(struct call *call) {
  lua_State *L = call->L;
  int index = lua_gettop(L);
  if (lua_type(L, -2) != LUA_TSTRING)
    binding_raise(L, COORD_INVALID, "the options of %s have names, as in { timeout = 5 }",
                  title_of(call->operation));
  const char *name = lua_tostring(L, -2);
  if (!strcmp(name, "timeout")) {
    call->start.timeout = to_number(call, name, index);
    return;
  }
  if (!strcmp(name, "async")) {
    call->async = to_boolean(call, name, index);
    return;
  }
  for (int position = 0; call->operation->params[position].name; position++) {
    const coord_param *param = &call->operation->params[position];
    if (param->role == COORD_ARG_OPTION && !strcmp(name, param->name)) {
      read_arg(call, position, index);
      return;
    }
  }
  refuse_option(call, name);
}

static void read_args(struct call *call, int index) {
  lua_State *L = call->L;
  const coord_operation *operation = call->operation;
  if (operation->method && !(call->start.object = to_object(L, index++)))
    binding_raise(L, COORD_INVALID, "%s is a method: call it with a colon, as in x:%s()",
                  operation->verb, operation->verb);
  for (int position = 0; operation->params[position].name; position++)
    if (operation->params[position].role != COORD_ARG_OPTION)
      read_arg(call, position, index++);
  for (int extra = index + 1; extra <= lua_gettop(L); extra++)
    if (!lua_isnil(L, extra))
      binding_raise(L, COORD_INVALID, "%s was given too many arguments", title_of(operation));
  if (lua_isnoneornil(L, index))
    return;
  if (!lua_istable(L, index))
    refuse(call, "options", "a table, as in { timeout = 5 }", index);
  for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1))
    read_option(call);
}

static int start(lua_State *L) {
  struct call call = {.L = L, .operation = lua_touserdata(L, lua_upvalueindex(2))};
  coord_client *client = attachment_client(L);
  call.start = (coord_start){call.operation, NULL, call.args, INFINITY, lua_toboolean(L, 1)};
  /* Allocating may run a finalizer, which may start an operation; so the box comes first. */
  struct op_box *box = lua_newuserdatauv(L, sizeof *box, 0);
  *box = (struct op_box){NULL, call.operation};
  lua_pushvalue(L, lua_upvalueindex(3));
  lua_setmetatable(L, -2);
  lua_replace(L, 1);
  read_args(&call, 2);
  coord_status status = coord_op_start(client, &call.start, &box->op);
  for (int i = 0; call.operation->params[i].name; i++)
    coord_value_clear(attachment_of(L)->values[i]);
  binding_check(L, status);
  lua_settop(L, 1);
  lua_pushboolean(L, call.async);
  return 2;
}

static struct op_box *check_op(lua_State *L) {
  struct op_box *box = luaL_checkudata(L, 1, OP_META);
  attachment_client(L);
  return box;
}

static int free_op(lua_State *L) {
  struct op_box *box = lua_touserdata(L, 1);
  if (attachment_of(L)->client)
    coord_op_free(box->op);
  box->op = NULL;
  return 0;
}

static void push_result(lua_State *L, const coord_param *param, const coord_arg *result) {
  if (!result->given) {
    lua_pushnil(L);
  } else if (param->type == COORD_ARG_VALUE) {
    binding_push_value(L, result->value);
  } else if (param->type == COORD_ARG_NAME) {
    lua_pushlstring(L, result->text, result->size);
  } else if (param->type == COORD_ARG_BOOL) {
    lua_pushboolean(L, result->integer != 0);
  } else if (param->type == COORD_ARG_OBJECT) {
    *(coord_object **)lua_newuserdatauv(L, sizeof(void *), 0) = result->object;
    push_object_meta(L, coord_object_kind(result->object));
    lua_setmetatable(L, -2);
  } else {
    lua_pushinteger(L, result->integer);
  }
}

static int results(lua_State *L) {
  struct op_box *box = check_op(L);
  coord_arg values[COORD_MAX_RESULTS];
  coord_status status = coord_op_results(box->op, values);
  if (status != COORD_OK) {
    const char *message = lua_pushstring(L, coord_error_message());
    binding_push_value(L, coord_op_value(box->op));
    if (!lua_istable(L, -1))
      lua_newtable(L);
    binding_make_error(L, status, message);
    free_op(L);
    lua_pushboolean(L, false);
    lua_insert(L, -2);
    return 2;
  }
  int count = 0;
  lua_pushboolean(L, true);
  for (const coord_param *param = box->operation->results; param->name; param++) {
    if (values[count].given || param->role == COORD_ARG_REQUIRED)
      push_result(L, param, &values[count++]);
  }
  free_op(L);
  return 1 + count;
}

static int notify(lua_State *L) {
  struct op_box *box = check_op(L);
  lua_pushboolean(L, box->op && coord_op_notify(box->op, luaL_checkinteger(L, 2)));
  return 1;
}

static int cancel(lua_State *L) {
  coord_op_cancel(check_op(L)->op);
  return 0;
}

static int pass(lua_State *L) {
  int64_t generation = 0;
  if (!attachment_of(L)->client || !coord_barrier_pass(to_object(L, 1), &generation))
    return 0;
  lua_pushinteger(L, generation);
  return 1;
}

static int next_tag(lua_State *L) {
  lua_pushinteger(L, coord_client_next(attachment_client(L), luaL_checknumber(L, 1)));
  return 1;
}

/* The stack holds the module, the attachment, the metatable of operations and their table. */
static void add_operation(lua_State *L, const coord_operation *operation) {
  static const luaL_Reg object_methods[] = {
      {"__gc", close_object}, {"__tostring", object_text}, {NULL, NULL}};
  int attachment = lua_gettop(L) - 2;
  lua_createtable(L, 0, 5);
  lua_pushstring(L, operation->kind);
  lua_setfield(L, -2, "kind");
  lua_pushstring(L, operation->verb);
  lua_setfield(L, -2, "verb");
  lua_pushvalue(L, attachment);
  lua_pushlightuserdata(L, (void *)operation);
  lua_pushvalue(L, attachment + 1);
  lua_pushcclosure(L, start, 3);
  lua_setfield(L, -2, "start");
  if (operation->results[0].type == COORD_ARG_OBJECT) {
    push_object_meta(L, operation->kind);
    lua_pushvalue(L, attachment);
    luaL_setfuncs(L, object_methods, 1);
    lua_setfield(L, -2, "meta");
  }
}

void dispatch_add_functions(lua_State *L) {
  static const luaL_Reg functions[] = {{"results", results}, {"notify", notify}, {"cancel", cancel},
                                       {"next", next_tag},   {"pass", pass},     {NULL, NULL}};
  int module = lua_gettop(L) - 1;
  luaL_newmetatable(L, OP_META);
  lua_pushvalue(L, module + 1);
  lua_pushcclosure(L, free_op, 1);
  lua_setfield(L, -2, "__gc");
  lua_newtable(L);
  for (size_t i = 0; coord_operation_at(i); i++) {
    add_operation(L, coord_operation_at(i));
    lua_rawseti(L, -2, (lua_Integer)i + 1);
  }
  lua_setfield(L, module, "operations");
  lua_pushvalue(L, module);
  lua_pushvalue(L, module + 1);
  luaL_setfuncs(L, functions, 1);
  lua_settop(L, module + 1);
}
