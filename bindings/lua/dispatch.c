/* The dispatcher: one function starts every operation, as the engine's table describes it, and one
 * returns its results. The scheduler, `coord.runtime.tasks`, does the waiting. As a fast path, a
 * task that is the only runnable one blocks here, until its operation completes or any other event
 * arrives. */
#include "attachment.h"

#include <assert.h>
#include <string.h>

#define OP_META "coord.operation"

/* The attachment's user values. */
enum { VALUE_OP_META = 1, VALUE_SCHEDULED = 2 };

struct op_box {
  coord_op *op;
  const coord_operation *operation;
  bool relays; /* its result is a value that coord's scripts may forward */
};

/* `mark` identifies this kind of userdata more cheaply than a check of its metatable would. */
struct object_box {
  coord_object *object;
  lua_CFunction mark;
};

/* An operation whose arguments are being read from Lua. */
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
  struct object_box *box = lua_touserdata(L, 1);
  if (attachment_of(L)->client)
    coord_object_close(box->object);
  box->object = NULL;
  return 0;
}

static coord_object *to_object(lua_State *L, int index) {
  const struct object_box *box = lua_touserdata(L, index);
  return box && lua_rawlen(L, index) == sizeof *box && box->mark == close_object ? box->object
                                                                                 : NULL;
}

static int object_text(lua_State *L) {
  const coord_object *object = attachment_of(L)->client ? to_object(L, 1) : NULL;
  lua_pushfstring(L, "%s '%s'", coord_object_kind(object), coord_object_name(object));
  return 1;
}

/* The operation's name in errors: the verb, such as "wait", or for an open the kind, "barrier". */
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
    coord_value *value = attachment_value(L, position);
    if (call->start.steady && param->type == COORD_ARG_VALUE)
      binding_write_envelope(L, index, value);
    else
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

static struct op_box *push_box(lua_State *L, const coord_operation *operation) {
  struct op_box *box = lua_newuserdatauv(L, sizeof *box, 0);
  *box = (struct op_box){NULL, operation, false};
  lua_getiuservalue(L, lua_upvalueindex(1), VALUE_OP_META);
  lua_setmetatable(L, -2);
  return box;
}

/* Starts an operation with the arguments from `index` on. Returns its option `async`. A `steady`
 * operation is one of coord's own, which the stop of a worker does not end. */
static bool begin(lua_State *L, struct op_box *box, int index, bool steady, bool alone) {
  assert(!box->op);
  struct call call = {.L = L, .operation = box->operation};
  coord_client *client = attachment_client(L);
  call.start = (coord_start){call.operation, NULL, call.args, INFINITY, steady, COORD_CALLER_WAITS};
  read_args(&call, index);
  call.start.caller = call.async ? COORD_CALLER_GOES_ON
                      : alone    ? COORD_CALLER_BLOCKS
                                 : COORD_CALLER_WAITS;
  coord_status status = coord_op_start(client, &call.start, &box->op);
  for (int i = 0; call.operation->params[i].name; i++)
    if (call.args[i].given && call.operation->params[i].type >= COORD_ARG_VALUE)
      coord_value_clear(attachment_of(L)->values[i]);
  binding_check(L, status);
  assert(box->op);
  if (call.async)
    (void)coord_op_await_room(box->op, INFINITY);
  return call.async;
}

static int perform(lua_State *L);

static bool can_relay(const coord_operation *operation) {
  return !strcmp(operation->verb, "event") || !strcmp(operation->verb, "accept") ||
         !strcmp(operation->verb, "call_all");
}

static int start(lua_State *L) {
  luaL_argexpected(L, lua_tocfunction(L, 1) == perform, 1, "operation");
  lua_getupvalue(L, 1, 2);
  /* Allocating may run a finalizer, which may start an operation; so the box comes first. */
  struct op_box *box = push_box(L, lua_touserdata(L, -1));
  lua_replace(L, 1);
  lua_pop(L, 1);
  box->relays = lua_toboolean(L, 2) && can_relay(box->operation);
  bool async = begin(L, box, 3, lua_toboolean(L, 2), false);
  lua_settop(L, 1);
  lua_pushboolean(L, async);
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

enum { HANDLE_KIB = 1 };

static void push_result(lua_State *L, const coord_param *param, const coord_arg *result,
                        bool ordered) {
  if (!result->given) {
    lua_pushnil(L);
  } else if (param->type == COORD_ARG_VALUE) {
    (ordered ? binding_push_ordered : binding_push_value)(L, result->value);
  } else if (param->type == COORD_ARG_NAME) {
    lua_pushlstring(L, result->text, result->size);
  } else if (param->type == COORD_ARG_BOOL) {
    lua_pushboolean(L, result->integer != 0);
  } else if (param->type == COORD_ARG_OBJECT) {
    struct object_box *box = lua_newuserdatauv(L, sizeof *box, 0);
    *box = (struct object_box){result->object, close_object};
    push_object_meta(L, coord_object_kind(result->object));
    lua_setmetatable(L, -2);
    /* Unless the collector counts what a handle holds outside Lua, it falls ever further behind. */
    if (lua_gc(L, LUA_GCISRUNNING) == 1)
      lua_gc(L, LUA_GCSTEP, HANDLE_KIB);
  } else {
    lua_pushinteger(L, result->integer);
  }
}

static int push_results(lua_State *L, const struct op_box *box, const coord_arg *values) {
  int count = 0;
  for (const coord_param *param = box->operation->results; param->name; param++)
    if (values[count].given || param->role == COORD_ARG_REQUIRED)
      push_result(L, param, &values[count++], box->relays);
  assert(count <= COORD_MAX_RESULTS);
  return count;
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
  lua_pushboolean(L, true);
  int count = push_results(L, box, values);
  free_op(L);
  return 1 + count;
}

static int notify(lua_State *L) {
  struct op_box *box = check_op(L);
  lua_pushboolean(L, box->op && coord_op_notify(box->op, luaL_checkinteger(L, 2)));
  return 1;
}

static int must_be_seen(lua_State *L) {
  lua_pushboolean(L, coord_op_must_be_seen(check_op(L)->op));
  return 1;
}

static int cancel(lua_State *L) {
  coord_op_cancel(check_op(L)->op);
  return 0;
}

static int return_all(lua_State *L, int status, lua_KContext context) {
  return lua_gettop(L);
}

/* Calls the scheduler's function with the running C function and the whole stack as arguments. */
static int schedule(lua_State *L) {
  lua_Debug running;
  lua_getiuservalue(L, lua_upvalueindex(1), VALUE_SCHEDULED);
  lua_getstack(L, 0, &running);
  lua_getinfo(L, "f", &running);
  lua_rotate(L, 1, 2);
  lua_callk(L, lua_gettop(L) - 1, LUA_MULTRET, 0, return_all);
  return lua_gettop(L);
}

/* Whether its results can be pushed with no chance of an error. */
static bool gives_scalars(const coord_operation *operation) {
  for (const coord_param *param = operation->results; param->name; param++)
    if (param->type > COORD_ARG_BOOL)
      return false;
  return true;
}

/* The function that scripts call for every operation. The commonest calls allocate nothing. */
static int perform(lua_State *L) {
  const struct attachment *attachment = attachment_of(L);
  const coord_operation *operation = lua_touserdata(L, lua_upvalueindex(2));
  struct op_box unboxed = {NULL, operation, false};
  struct op_box *box = &unboxed;
  coord_arg values[COORD_MAX_RESULTS];
  int64_t generation = 0;
  if (!attachment->alone || !attachment->client) {
    lua_pushnil(L);
    lua_insert(L, 1);
    return schedule(L);
  }
  if (operation == attachment->barrier_wait && lua_gettop(L) == 1 &&
      coord_barrier_fast_path(to_object(L, 1), &generation)) {
    lua_pushinteger(L, generation);
    return 1;
  }
  bool boxed = !gives_scalars(operation);
  if (boxed) {
    box = push_box(L, operation);
    lua_insert(L, 1);
  }
  bool async = begin(L, box, boxed ? 2 : 1, false, true);
  if (!async && coord_op_await_alone(box->op) && coord_op_results(box->op, values) == COORD_OK) {
    int count = push_results(L, box, values);
    coord_op_free(box->op);
    box->op = NULL;
    return count;
  }
  assert(box->op); /* the scheduler's box takes it over */
  lua_settop(L, boxed);
  if (!boxed)
    *push_box(L, operation) = unboxed;
  lua_pushboolean(L, async);
  return schedule(L);
}

static int set_alone(lua_State *L) {
  attachment_of(L)->alone = lua_toboolean(L, 1);
  return 0;
}

static int set_scheduled(lua_State *L) {
  luaL_checktype(L, 1, LUA_TFUNCTION);
  lua_settop(L, 1);
  lua_setiuservalue(L, lua_upvalueindex(1), VALUE_SCHEDULED);
  return 0;
}

static int next_tag(lua_State *L) {
  lua_pushinteger(L, coord_client_next(attachment_client(L), luaL_checknumber(L, 1)));
  return 1;
}

/* The stack ends with the attachment, the table of operations, and that of metatables. */
static void add_operation(lua_State *L, const coord_operation *operation) {
  static const luaL_Reg object_methods[] = {
      {"__gc", close_object}, {"__tostring", object_text}, {NULL, NULL}};
  int attachment = lua_gettop(L) - 2;
  luaL_getsubtable(L, attachment + 1, operation->kind);
  lua_pushvalue(L, attachment);
  lua_pushlightuserdata(L, (void *)operation);
  lua_pushcclosure(L, perform, 2);
  lua_setfield(L, -2, operation->verb);
  lua_pop(L, 1);
  if (!strcmp(operation->kind, "barrier") && !strcmp(operation->verb, "wait"))
    ((struct attachment *)lua_touserdata(L, attachment))->barrier_wait = operation;
  if (operation->results[0].type == COORD_ARG_OBJECT) {
    push_object_meta(L, operation->kind);
    lua_pushvalue(L, attachment);
    luaL_setfuncs(L, object_methods, 1);
    lua_setfield(L, -2, operation->kind);
  }
  assert(lua_gettop(L) == attachment + 2);
}

void dispatch_add_functions(lua_State *L) {
  static const luaL_Reg functions[] = {{"start", start},
                                       {"results", results},
                                       {"notify", notify},
                                       {"cancel", cancel},
                                       {"must_be_seen", must_be_seen},
                                       {"next", next_tag},
                                       {"set_alone", set_alone},
                                       {"schedule_with", set_scheduled},
                                       {NULL, NULL}};
  int module = lua_gettop(L) - 1;
  luaL_newmetatable(L, OP_META);
  lua_pushvalue(L, module + 1);
  lua_pushcclosure(L, free_op, 1);
  lua_setfield(L, -2, "__gc");
  lua_setiuservalue(L, module + 1, VALUE_OP_META);
  lua_newtable(L);
  lua_newtable(L);
  for (size_t i = 0; coord_operation_at(i); i++)
    add_operation(L, coord_operation_at(i));
  lua_setfield(L, module, "metas");
  lua_setfield(L, module, "operations");
  lua_pushvalue(L, module);
  lua_pushvalue(L, module + 1);
  luaL_setfuncs(L, functions, 1);
  lua_settop(L, module + 1);
}
