/* Operations and handles as Python objects, and the results of an operation. */
#include "binding.h"

#include <structmember.h>

/* An operation whose Python object is gone, while the engine may still use the memory that it
 * holds. */
struct orphan {
  struct orphan *next;
  coord_op *op;
  PyObject *held;
};

struct op *op_new(struct link *link, const coord_operation *operation) {
  struct op *op = instance_new(shared.op);
  if (op) {
    op->link = (struct link *)Py_NewRef((PyObject *)link);
    op->operation = operation;
  }
  return op;
}

bool op_done(struct op *op) {
  if (!op->done && op->link->client)
    op->done = coord_op_done(op->op);
  return op->done;
}

void op_tag(struct op *op, int64_t tag) {
  if (!op->done && op->link->client)
    op->done = !coord_op_notify(op->op, tag);
}

void op_await_unordered(const struct op *op) {
  for (Py_ssize_t i = 0; op->held && i < PyList_Size(op->held); i++)
    tensor_await_unordered(PyList_GetItem(op->held, i));
}

void ops_sweep(struct link *link) {
  struct orphan *finished = NULL;
  for (struct orphan **place = &link->orphans, *each; (each = *place);) {
    if (link->client && !coord_op_done(each->op)) {
      place = &each->next;
      continue;
    }
    if (link->client)
      coord_op_free(each->op);
    *place = each->next;
    each->next = finished;
    finished = each;
  }
  for (struct orphan *each; (each = finished);) { /* a second pass, as this can run any code */
    finished = each->next;
    Py_DECREF(each->held);
    PyMem_Free(each);
  }
}

/* If the record cannot be allocated, the held memory leaks, which is safe. */
static void make_orphan(struct op *op) {
  struct orphan *orphan = PyMem_Malloc(sizeof *orphan);
  if (orphan) {
    *orphan = (struct orphan){op->link->orphans, op->op, op->held};
    op->link->orphans = orphan;
  }
  op->held = NULL;
  ops_sweep(op->link);
}

/* A blocking call whose caller was interrupted is cancelled. An asynchronous one goes on. */
static void op_free(PyObject *self) {
  struct op *op = (struct op *)self;
  if (op->op && op->link->client) {
    if (!op->done && !op->detached)
      coord_op_cancel(op->op);
    if (op->held && !op_done(op))
      make_orphan(op);
    else
      coord_op_free(op->op);
  }
  Py_XDECREF(op->held);
  Py_XDECREF(op->into);
  Py_DECREF(op->link);
  instance_free(self);
}

static PyObject *handle_new(struct link *link, coord_object *object) {
  struct handle *handle = instance_new(shared.handle);
  if (!handle) {
    coord_object_close(object);
    return NULL;
  }
  handle->link = (struct link *)Py_NewRef((PyObject *)link);
  handle->object = object;
  return (PyObject *)handle;
}

/* Results on their way to Python. Reading a value can run any code, even the closing of the client,
 * so each is first made independent of the operation. */
struct results {
  PyObject *objects[COORD_MAX_RESULTS];
  coord_value *values[COORD_MAX_RESULTS];
  Py_ssize_t count;
};

static int detach_result(struct op *op, const coord_param *param, const coord_arg *arg,
                         struct results *results) {
  PyObject **object = &results->objects[results->count++];
  if (!arg->given)
    *object = Py_NewRef(Py_None);
  else if (param->type == COORD_ARG_VALUE && op->into && param == op->operation->results)
    *object = Py_NewRef(op->into);
  else if (param->type == COORD_ARG_VALUE)
    return check(coord_value_copy(arg->value, &results->values[results->count - 1]));
  else if (param->type == COORD_ARG_NAME)
    *object = PyUnicode_DecodeUTF8(arg->text, (Py_ssize_t)arg->size, "backslashreplace");
  else if (param->type == COORD_ARG_OBJECT)
    *object = handle_new(op->link, arg->object);
  else if (param->type == COORD_ARG_FLOAT)
    *object = PyFloat_FromDouble(arg->number);
  else
    *object = param->type == COORD_ARG_BOOL ? PyBool_FromLong(arg->integer != 0)
                                            : PyLong_FromLongLong(arg->integer);
  return *object ? 0 : -1;
}

static int detach_results(struct op *op, coord_status *status, struct results *results) {
  coord_arg args[COORD_MAX_RESULTS];
  const coord_arg *arg = args;
  if ((*status = coord_op_results(op->op, args)) != COORD_OK) {
    results->count = 2;
    results->objects[0] = PyUnicode_FromFormat("%s", coord_error_message());
    return results->objects[0]
               ? check(coord_value_copy(coord_op_value(op->op), &results->values[1]))
               : -1;
  }
  for (const coord_param *param = op->operation->results; param->name; param++, arg++)
    if ((arg->given || param->role == COORD_ARG_REQUIRED) &&
        detach_result(op, param, arg, results) < 0)
      return -1;
  return 0;
}

static int write_back(struct op *op) {
  PyObject *held = op->detached && !op->writes_back ? NULL : op->held;
  op->writes_back = false;
  for (Py_ssize_t i = 0; held && i < PyList_Size(held); i++) {
    PyObject *each = PyList_GetItem(held, i);
    PyObject *result = PyCallable_Check(each) ? PyObject_CallNoArgs(each) : Py_NewRef(Py_None);
    if (!result)
      return -1;
    Py_DECREF(result);
  }
  return 0;
}

/* None, the one result, or a tuple of them. */
static PyObject *pack(const struct results *results) {
  if (results->count < 2)
    return Py_NewRef(results->count ? results->objects[0] : Py_None);
  PyObject *tuple = PyTuple_New(results->count);
  for (Py_ssize_t i = 0; tuple && i < results->count; i++)
    PyTuple_SetItem(tuple, i, Py_NewRef(results->objects[i]));
  return tuple;
}

PyObject *op_results(struct op *op) {
  struct results results = {0};
  coord_status status = COORD_OK;
  PyObject *packed = NULL;
  if (!link_client(op->link))
    return NULL;
  if (op->taken || !op_done(op))
    return raise_error(COORD_INVALID, "the operation has no results to give");
  op->taken = true;
  op->ticket = coord_op_integer(op->op);
  bool read = detach_results(op, &status, &results) == 0;
  if (!op->waiters && op->link->client && op->operation->effect != COORD_EFFECT_TAKES) {
    coord_op_free(op->op);
    op->op = NULL;
  }
  op_await_unordered(op);
  for (Py_ssize_t i = 0; read && i < results.count; i++)
    read = results.objects[i] || (results.objects[i] = read_value(results.values[i]));
  if (read && status != COORD_OK)
    raise_with(status, results.objects[0], results.objects[1]);
  else if (read && write_back(op) == 0)
    packed = pack(&results);
  for (Py_ssize_t i = 0; i < results.count; i++) {
    Py_XDECREF(results.objects[i]);
    coord_value_free(results.values[i]);
  }
  gpu_collect();
  return packed;
}

static PyObject *results_method(PyObject *self, PyObject *unused) {
  return op_results((struct op *)self);
}

static PyObject *done_method(PyObject *self, PyObject *unused) {
  struct op *op = (struct op *)self;
  return PyBool_FromLong(!op->link->client || op_done(op));
}

static PyObject *cancel_method(PyObject *self, PyObject *unused) {
  struct op *op = (struct op *)self;
  if (op->link->client)
    coord_op_cancel(op->op);
  Py_RETURN_NONE;
}

static PyObject *abandon_method(PyObject *self, PyObject *unused) {
  struct op *op = (struct op *)self;
  if (op->link->client)
    coord_op_abandon(op->op);
  op->taken = !op->op;
  Py_RETURN_NONE;
}

/* Copies results to strided destinations. A failure is left unread, for `results` to raise. */
static PyObject *write_back_method(PyObject *self, PyObject *unused) {
  struct op *op = (struct op *)self;
  if (!op->writes_back || !op->link->client || op->taken || !op_done(op))
    Py_RETURN_NONE;
  if (coord_op_must_be_seen(op->op) || coord_op_wait(op->op) != COORD_OK)
    op->writes_back = false;
  return write_back(op) < 0 ? NULL : Py_NewRef(Py_None);
}

static PyObject *notify_method(PyObject *self, PyObject *tag) {
  int64_t number = PyLong_AsLongLong(tag);
  if (PyErr_Occurred())
    return NULL;
  op_tag((struct op *)self, number);
  Py_RETURN_NONE;
}

static PyObject *get_takes(PyObject *self, void *unused) {
  return PyBool_FromLong(((struct op *)self)->operation->effect == COORD_EFFECT_TAKES);
}

static PyObject *get_waits(PyObject *self, void *unused) {
  return PyBool_FromLong(((struct op *)self)->operation->waits);
}

static PyObject *get_number(PyObject *self, void *unused) {
  const struct op *op = (struct op *)self;
  return PyLong_FromLongLong(op->link->client ? coord_op_number(op->op) : 0);
}

static PyMethodDef op_methods[] = {{"results", results_method, METH_NOARGS, NULL},
                                   {"done", done_method, METH_NOARGS, NULL},
                                   {"cancel", cancel_method, METH_NOARGS, NULL},
                                   {"abandon", abandon_method, METH_NOARGS, NULL},
                                   {"write_back", write_back_method, METH_NOARGS, NULL},
                                   {"notify", notify_method, METH_O, NULL},
                                   {NULL, NULL, 0, NULL}};

static PyMemberDef op_members[] = {
    {"detached", T_BOOL, offsetof(struct op, detached), READONLY, NULL},
    {"prompt", T_BOOL, offsetof(struct op, prompt), READONLY, NULL},
    {"writes_back", T_BOOL, offsetof(struct op, writes_back), READONLY, NULL},
    {"ticket", T_LONGLONG, offsetof(struct op, ticket), READONLY, NULL},
    {NULL, 0, 0, 0, NULL}};

static PyGetSetDef op_fields[] = {{"takes", get_takes, NULL, NULL, NULL},
                                  {"waits", get_waits, NULL, NULL, NULL},
                                  {"number", get_number, NULL, NULL, NULL},
                                  {NULL, NULL, NULL, NULL, NULL}};

static PyType_Slot op_slots[] = {{Py_tp_methods, op_methods},
                                 {Py_tp_members, op_members},
                                 {Py_tp_getset, op_fields},
                                 {Py_tp_dealloc, op_free},
                                 {0, NULL}};

PyType_Spec op_spec = {"coord._core.Op", sizeof(struct op), 0,
                       Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, op_slots};

static void handle_free(PyObject *self) {
  struct handle *handle = (struct handle *)self;
  if (handle->link->client)
    coord_object_close(handle->object);
  Py_DECREF(handle->link);
  instance_free(self);
}

static PyType_Slot handle_slots[] = {{Py_tp_dealloc, handle_free}, {0, NULL}};

PyType_Spec handle_spec = {"coord._core.Handle", sizeof(struct handle), 0,
                           Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, handle_slots};
