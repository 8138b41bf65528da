/* The state machine of a managed worker, as a function that holds its state. */
#include "binding.h"

#include "../../common/managed.h"

/* step(now, event, samples=0, batches=0) returns the effects. */
static PyObject *step(PyObject *state, PyObject *args) {
  struct managed_event event = {0};
  coord_value *effects = NULL;
  if (!PyArg_ParseTuple(args, "ds|dd", &event.now, &event.name, &event.samples, &event.batches) ||
      check(coord_value_new(&effects)) < 0)
    return NULL;
  managed_step((void *)PyByteArray_AsString(state), &event, effects);
  PyObject *list = read_value(effects);
  coord_value_free(effects);
  return list;
}

PyObject *managed_new(PyObject *module, PyObject *args) {
  static PyMethodDef definition = {"step", step, METH_VARARGS, NULL};
  int manual = 0, polls = 0;
  if (!PyArg_ParseTuple(args, "pp", &manual, &polls))
    return NULL;
  struct managed worker = {.manual = manual, .polls = polls};
  PyObject *state = PyByteArray_FromStringAndSize((const char *)&worker, sizeof worker);
  PyObject *function = state ? PyCFunction_New(&definition, state) : NULL;
  Py_XDECREF(state);
  return function;
}
