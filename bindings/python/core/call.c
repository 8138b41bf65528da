/* The one function that starts every operation, as the engine's table describes it. */
#include "binding.h"

#include <string.h>

/* A wait that lasts longer than this continues in Python, where signal handlers can run. */
#define BRIEF_WAIT 0.05

struct call {
  const coord_operation *operation;
  PyObject *given[COORD_MAX_PARAMS]; /* borrowed */
  coord_arg args[COORD_MAX_PARAMS];
  coord_value *values[COORD_MAX_PARAMS];
  coord_start start;
  bool detached;
};

const coord_operation *operation_named(const char *kind, const char *verb) {
  const coord_operation *each = NULL;
  for (size_t i = 0; (each = coord_operation_at(i)); i++)
    if (!strcmp(each->kind, kind) && !strcmp(each->verb, verb))
      break;
  return each;
}

/* "wait" for a method, and "barrier" for its open. */
static const char *title_of(const struct call *call) {
  return strcmp(call->operation->verb, "open") != 0 ? call->operation->verb : call->operation->kind;
}

static int refuse(const struct call *call, const char *name, const char *expected, PyObject *got) {
  PyErr_Clear();
  raise_error(COORD_INVALID, "`%s` of %s must be %s, not %.80R", name, title_of(call), expected,
              got);
  return -1;
}

static int to_number(const struct call *call, const char *name, PyObject *object, double *number) {
  *number = PyFloat_AsDouble(object);
  return PyBool_Check(object) || PyErr_Occurred() ? refuse(call, name, "a number", object) : 0;
}

static int to_boolean(const struct call *call, const char *name, PyObject *object, bool *boolean) {
  *boolean = object == Py_True;
  return PyBool_Check(object) ? 0 : refuse(call, name, "True or False", object);
}

static int to_integer(const struct call *call, const coord_param *param, PyObject *object,
                      int64_t *integer) {
  *integer = INT64_MAX;
  if (param->type == COORD_ARG_BOUND && PyFloat_Check(object) &&
      PyFloat_AsDouble(object) == INFINITY)
    return 0;
  *integer = PyLong_AsLongLong(object);
  return PyBool_Check(object) || PyErr_Occurred()
             ? refuse(call, param->name, "an integer of 64 bits", object)
             : 0;
}

static int read_arg(struct call *call, int position, struct op *op) {
  const coord_param *param = &call->operation->params[position];
  PyObject *object = call->given[position];
  coord_arg *arg = &call->args[position];
  Py_ssize_t size = 0;
  bool boolean = false;
  if (!object && param->role == COORD_ARG_REQUIRED) {
    raise_error(COORD_INVALID, "%s needs its argument `%s`", title_of(call), param->name);
    return -1;
  }
  if (!object ||
      (object == Py_None && (param->role != COORD_ARG_REQUIRED || param->type == COORD_ARG_VALUE)))
    return 0;
  arg->given = true;
  switch (param->type) {
  case COORD_ARG_TENSORS:
  case COORD_ARG_VALUE:
    if (check(coord_value_new(&call->values[position])) < 0)
      return -1;
    arg->value = call->values[position];
    if (param->type == COORD_ARG_TENSORS && param->role == COORD_ARG_OPTION)
      op->into = Py_NewRef(object);
    return write_value(call->values[position], object, param->name,
                       param->type == COORD_ARG_TENSORS, &op->held);
  case COORD_ARG_NAME:
    arg->text = PyUnicode_AsUTF8AndSize(object, &size);
    arg->size = (size_t)size;
    return arg->text ? 0 : refuse(call, param->name, "a string", object);
  case COORD_ARG_BOOL:
    arg->integer = object == Py_True;
    return to_boolean(call, param->name, object, &boolean);
  case COORD_ARG_FLOAT:
    return to_number(call, param->name, object, &arg->number);
  default:
    return to_integer(call, param, object, &arg->integer);
  }
}

/* A name that is a Python keyword, such as `from`, is written with a trailing underscore. */
static bool is_named(const char *word, const char *name) {
  size_t size = strlen(name);
  return !strncmp(word, name, size) && (!word[size] || !strcmp(word + size, "_"));
}

static int take_keyword(struct call *call, PyObject *index, PyObject *key, PyObject *object) {
  const char *word = PyUnicode_AsUTF8AndSize(key, NULL);
  bool waits = true;
  if (!word)
    return -1;
  if (!strcmp(word, "timeout"))
    return object == Py_None ? 0 : to_number(call, word, object, &call->start.timeout);
  if (!strcmp(word, "wait")) {
    int status = to_boolean(call, word, object, &waits);
    call->detached = !waits;
    return status;
  }
  for (int position = 0; call->operation->params[position].name; position++) {
    if (!is_named(word, call->operation->params[position].name))
      continue;
    if (call->given[position]) {
      raise_error(COORD_INVALID, "%s was given `%s` twice", title_of(call), word);
      return -1;
    }
    call->given[position] = object;
    return 0;
  }
  Py_XDECREF(HOOK("refuse_option", "OO", index, key));
  return -1;
}

static int take_args(struct call *call, PyObject *index, PyObject *args, PyObject *options) {
  Py_ssize_t count = PyTuple_Size(args);
  Py_ssize_t used = 0;
  PyObject *key = NULL;
  PyObject *object = NULL;
  for (int position = 0; used < count && call->operation->params[position].name; position++)
    if (call->operation->params[position].role != COORD_ARG_OPTION)
      call->given[position] = PyTuple_GetItem(args, used++);
  if (used < count) {
    raise_error(COORD_INVALID,
                "%s was given too many arguments; options go by name, as in timeout=5",
                title_of(call));
    return -1;
  }
  for (Py_ssize_t at = 0; PyDict_Next(options, &at, &key, &object);)
    if (take_keyword(call, index, key, object) < 0)
      return -1;
  return 0;
}

/* Starting copies the values. That can be slow only if they borrow memory, and then the GIL is
 * released. */
static int start(struct call *call, struct op *op) {
  for (int position = 0; call->operation->params[position].name; position++)
    if (read_arg(call, position, op) < 0)
      return -1;
  coord_client *client = link_client(op->link);
  if (!client)
    return -1;
  PyThreadState *thread = op->held ? link_enter(op->link) : NULL;
  coord_status status = coord_op_start(client, &call->start, &op->op);
  if (thread)
    link_leave(op->link, thread);
  return check(status) == 0 && link_client(op->link) ? 0 : -1;
}

static int await_room(struct op *op) {
  const double signals_every = 0.1;
  for (bool has_room = coord_op_await_room(op->op, 0); !has_room;) {
    PyThreadState *thread = link_enter(op->link);
    has_room = coord_op_await_room(op->op, signals_every);
    link_leave(op->link, thread);
    if (PyErr_CheckSignals() < 0 || !link_client(op->link))
      return -1;
  }
  return 0;
}

static PyObject *wait_briefly(struct op *op) {
  struct link *link = op->link;
  if (op->detached) {
    for (Py_ssize_t i = 0; op->held && i < PyList_Size(op->held); i++)
      op->writes_back |= PyCallable_Check(PyList_GetItem(op->held, i));
    op_await_unordered(op);
    return await_room(op) < 0 ? NULL : Py_NewRef((PyObject *)op);
  }
  op_tag(op, (int64_t)PyThread_get_thread_ident()); /* how `coord why` finds the line */
  bool serves = op->operation->waits && link->inboxes[INBOX_USER];
  /* The wait of a spawned function can be cancelled only once Python has the operation. */
  bool brief = !serves && !(op->operation->waits && threads_is_ours());
  if (!op->done && brief && link_block(link, &op, 1, false, BRIEF_WAIT) == WOKEN_FAILED)
    return NULL;
  op->prompt = op->done && !(serves && link_called(link));
  /* A signal handler can raise just after this returns, and a taken item would be lost. So Python
   * reads the item itself, where it can catch that and give the item back. */
  return op->prompt && op->operation->effect != COORD_EFFECT_TAKES ? op_results(op)
                                                                   : Py_NewRef((PyObject *)op);
}

static bool is_barrier_wait(const coord_operation *operation) {
  static const coord_operation *wait;
  wait = wait ? wait : operation_named("barrier", "wait");
  return operation == wait;
}

static bool passes_barrier(struct link *link, const struct call *call, int64_t *generation) {
  if (!is_barrier_wait(call->operation) || call->given[0] || call->detached ||
      !(call->start.timeout > 0))
    return false;
  if (link->inboxes[INBOX_USER] && link->inboxes[INBOX_USER]->done)
    return false; /* a call is already waiting here; the engine knows of any other */
  PyThreadState *thread = link_enter(link);
  bool passed = coord_barrier_fast_path(call->start.object, generation);
  link_leave(link, thread);
  return passed;
}

/* link.call(index, handle, args, options, steady): the results; or the operation, if the options
 * say `wait=False` or it has to be waited for. */
PyObject *call_operation(PyObject *self, PyObject *const *args, Py_ssize_t count) {
  struct link *link = (struct link *)self;
  struct call call = {.operation =
                          count == 5 ? coord_operation_at(PyLong_AsSize_t(args[0])) : NULL};
  int64_t generation = 0;
  if (!call.operation || !PyTuple_Check(args[2]) || !PyDict_Check(args[3]))
    return PyErr_Format(PyExc_TypeError, "call takes an index, a handle, args, options and steady");
  const struct handle *handle = Py_IS_TYPE(args[1], shared.handle) ? (void *)args[1] : NULL;
  call.start =
      (coord_start){call.operation,     handle && handle->link == link ? handle->object : NULL,
                    call.args,          INFINITY,
                    args[4] == Py_True, COORD_CALLER_WAITS};
  if (take_args(&call, args[0], args[2], args[3]) < 0 || !link_client(link))
    return NULL;
  if (passes_barrier(link, &call, &generation))
    return PyLong_FromLongLong(generation);
  struct op *op = op_new(link, call.operation);
  if (!op)
    return NULL;
  op->detached = call.detached;
  call.start.caller = call.detached ? COORD_CALLER_GOES_ON : COORD_CALLER_BLOCKS;
  int status = start(&call, op);
  for (int position = 0; position < COORD_MAX_PARAMS; position++)
    coord_value_free(call.values[position]);
  PyObject *result = status < 0 ? NULL : wait_briefly(op);
  Py_DECREF(op);
  return result;
}
