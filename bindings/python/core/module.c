/* The module, its errors, and the table of operations as Python sees it. */
#include "binding.h"

struct shared shared;

void *raise_with(coord_status status, PyObject *message, PyObject *details) {
  PyObject *error = HOOK("error", "sOO", coord_status_name(status), message, details);
  if (error)
    PyErr_SetObject((PyObject *)Py_TYPE(error), error);
  Py_XDECREF(error);
  return NULL;
}

void *raise_error(coord_status status, const char *format, ...) {
  va_list args;
  va_start(args, format);
  PyObject *message = PyUnicode_FromFormatV(format, args);
  va_end(args);
  if (message)
    raise_with(status, message, Py_None);
  Py_XDECREF(message);
  return NULL;
}

int check(coord_status status) {
  if (status == COORD_OK)
    return 0;
  raise_error(status, "%s", coord_error_message());
  return -1;
}

void *instance_new(PyTypeObject *type) {
  return PyType_GenericAlloc(type, 0);
}

void instance_free(PyObject *self) {
  PyTypeObject *type = Py_TYPE(self);
  PyObject_Free(self);
  Py_DECREF(type);
}

int append_new(PyObject *list, PyObject *item) {
  int status = item ? PyList_Append(list, item) : -1;
  Py_XDECREF(item);
  return status;
}

static PyObject *describe_params(const coord_param *param) {
  static const char *const roles[] = {"required", "optional", "option"};
  PyObject *list = PyList_New(0);
  for (; list && param->name; param++)
    if (append_new(list, Py_BuildValue("ss", param->name, roles[param->role])) < 0)
      Py_CLEAR(list);
  return list;
}

static PyObject *describe_operations(PyObject *module, PyObject *unused) {
  PyObject *list = PyList_New(0);
  const coord_operation *each = NULL;
  for (size_t i = 0; list && (each = coord_operation_at(i)); i++)
    if (append_new(list,
                   Py_BuildValue("ssNN", each->kind, each->verb, PyBool_FromLong(each->method),
                                 describe_params(each->params))) < 0)
      Py_CLEAR(list);
  return list;
}

static PyObject *set_hooks(PyObject *module, PyObject *hooks) {
  Py_XDECREF(shared.hooks);
  shared.hooks = Py_NewRef(hooks);
  Py_RETURN_NONE;
}

static PyMethodDef functions[] = {{"operations", describe_operations, METH_NOARGS, NULL},
                                  {"set_hooks", set_hooks, METH_O, NULL},
                                  {"connect", link_connect, METH_VARARGS, NULL},
                                  {"managed", managed_new, METH_VARARGS, NULL},
                                  {"zeros", tensor_zeros, METH_VARARGS, NULL},
                                  {"extent", tensor_extent, METH_VARARGS, NULL},
                                  {"import_buffer", import_buffer, METH_VARARGS, NULL},
                                  {"import_dlpack", import_dlpack, METH_VARARGS, NULL},
                                  {"defer_stop", sigterm_defer, METH_NOARGS, NULL},
                                  {"mark_thread", threads_mark, METH_NOARGS, NULL},
                                  {"guard_threads", threads_guard, METH_NOARGS, NULL},
                                  {NULL, NULL, 0, NULL}};

static bool add_type(PyObject *module, PyType_Spec *spec, PyTypeObject **type) {
  *type = (PyTypeObject *)PyType_FromSpec(spec);
  return *type && PyModule_AddType(module, *type) == 0;
}

PyMODINIT_FUNC PyInit__core(void);
PyMODINIT_FUNC PyInit__core(void) {
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "coord._core", .m_size = -1,
                                   .m_methods = functions};
  PyObject *module = PyModule_Create(&definition);
  if (module && PyModule_AddFunctions(module, gpu_functions) == 0 &&
      add_type(module, &link_spec, &shared.link) && add_type(module, &op_spec, &shared.op) &&
      add_type(module, &handle_spec, &shared.handle) &&
      add_type(module, &tensor_spec, &shared.tensor) &&
      PyModule_AddStringConstant(module, "version", coord_version()) == 0 &&
      PyModule_AddIntConstant(module, "BY_OP", WOKEN_BY_OP) == 0 &&
      PyModule_AddIntConstant(module, "BY_CALL", WOKEN_BY_CALL) == 0 &&
      PyModule_AddIntConstant(module, "BY_PROBE", WOKEN_BY_PROBE) == 0 &&
      links_watch_process() == 0)
    return module;
  Py_XDECREF(module);
  return NULL;
}
