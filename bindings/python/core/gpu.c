/* GPUs: their names and counters, and PyTorch's allocator as the engine's. */
#include "binding.h"

#include <stdlib.h>
#include <unistd.h>

/* What `coord._cuda.allocate` has returned, for as long as the engine uses its tensors. */
struct token {
  struct token *next;
  PyObject *tensors;
};

/* The engine releases tokens where the GIL cannot be taken, so they wait here for `gpu_collect`. */
static _Atomic(struct token *) released;

static void release(void *data) {
  struct token *token = data;
  token->next = released;
  while (!atomic_compare_exchange_weak(&released, &token->next, token)) {
  }
}

void gpu_collect(void) {
  struct token *next = released ? atomic_exchange(&released, NULL) : NULL;
  for (struct token *token; (token = next); free(token)) {
    next = token->next;
    Py_DECREF(token->tensors);
  }
}

static PyObject *describe(const coord_item *tensors, size_t count) {
  PyObject *list = PyList_New((Py_ssize_t)count);
  for (size_t i = 0; list && i < count; i++) {
    PyObject *each = Py_BuildValue("sN", coord_dtype_name(tensors[i].dtype),
                                   shape_tuple(tensors[i].dims, tensors[i].shape));
    if (!each || PyList_SetItem(list, (Py_ssize_t)i, each) < 0)
      Py_CLEAR(list);
  }
  return list;
}

static struct token *ask_for_tensors(coord_device *device, coord_item *tensors, size_t count) {
  PyObject *made = HOOK("allocate", "iN", coord_device_index(device), describe(tensors, count));
  PyObject *by_address = NULL;
  PyObject *stream = NULL;
  PyObject *address = NULL;
  struct token *token = NULL;
  if (made && made != Py_None &&
      PyArg_ParseTuple(made, "O!O", &PyDict_Type, &by_address, &stream) &&
      (size_t)PyDict_Size(by_address) == count && (token = malloc(sizeof *token))) {
    tensors->stream = PyLong_AsVoidPtr(stream);
    for (Py_ssize_t at = 0; PyDict_Next(by_address, &at, &address, NULL); tensors++)
      tensors->data = PyLong_AsVoidPtr(address);
    token->tensors = Py_NewRef(made);
  }
  Py_XDECREF(made);
  return token;
}

static int raise_now(void *error) {
  PyErr_SetObject((PyObject *)Py_TYPE((PyObject *)error), error);
  Py_DECREF((PyObject *)error);
  return -1;
}

/* A signal's handler may raise inside a hook on the main thread. That is raised again once the
 * thread is back in Python. */
static void raise_later(void) {
  PyObject *error[3];
  if (gettid() != getpid()) {
    PyErr_WriteUnraisable(shared.hooks);
    return;
  }
  PyErr_Fetch(&error[0], &error[1], &error[2]);
  PyErr_NormalizeException(&error[0], &error[1], &error[2]);
  if (Py_AddPendingCall(raise_now, error[1]) < 0)
    Py_XDECREF(error[1]);
  Py_XDECREF(error[0]);
  Py_XDECREF(error[2]);
}

static void *allocate(coord_device *device, coord_item *tensors, size_t count) {
  if (!Py_IsInitialized())
    return NULL;
  PyGILState_STATE state = PyGILState_Ensure();
  gpu_collect();
  struct token *token = ask_for_tensors(device, tensors, count);
  if (PyErr_Occurred())
    raise_later();
  PyGILState_Release(state);
  return token;
}

const coord_allocator gpu_allocator = {allocate, release};

PyObject *gpu_claim(void *token, const coord_item *tensor) {
  return HOOK("claim", "ON", ((struct token *)token)->tensors,
              PyLong_FromVoidPtr((void *)tensor->data));
}

bool gpu_made_room(coord_status status) {
  PyObject *made = status == COORD_LIMIT ? HOOK("make_room", NULL) : NULL;
  Py_XDECREF(made);
  if (PyErr_Occurred())
    raise_later();
  return made == Py_True;
}

int gpu_find(PyObject *device, coord_device **found) {
  PyObject *text = HOOK("device_name", "(O)", device);
  const char *name = text ? PyUnicode_AsUTF8AndSize(text, NULL) : NULL;
  int status = name ? check(coord_device_find(name, found)) : -1;
  Py_XDECREF(text);
  return status;
}

static PyObject *device_count(PyObject *module, PyObject *unused) {
  return PyLong_FromLong(coord_device_count());
}

static PyObject *free_memory(PyObject *module, PyObject *name) {
  coord_device *device = NULL;
  uint64_t bytes = 0;
  if (gpu_find(name, &device) < 0 || check(coord_device_free_memory(device, &bytes)) < 0)
    return NULL;
  return PyLong_FromUnsignedLongLong(bytes);
}

static PyObject *receive_on(PyObject *module, PyObject *name) {
  coord_device *device = NULL;
  if (gpu_find(name, &device) < 0)
    return NULL;
  coord_device_receive_on(device);
  Py_RETURN_NONE;
}

static PyObject *empty_cache(PyObject *module, PyObject *args) {
  int index = 0;
  if (!PyArg_ParseTuple(args, "i", &index))
    return NULL;
  coord_device_empty_cache(index);
  Py_RETURN_NONE;
}

static PyObject *note_device(PyObject *module, PyObject *args) {
  int index = 0;
  int chosen = 0;
  if (!PyArg_ParseTuple(args, "ip", &index, &chosen))
    return NULL;
  coord_device_note(index, chosen);
  Py_RETURN_NONE;
}

static PyObject *exchange_capture_mode(PyObject *module, PyObject *args) {
  int mode = 0;
  return PyArg_ParseTuple(args, "i", &mode)
             ? PyLong_FromLong(coord_device_exchange_capture_mode(mode))
             : NULL;
}

static PyObject *mark_from_device(PyObject *module, PyObject *args) {
  struct tensor *tensor = NULL;
  if (!PyArg_ParseTuple(args, "O!", shared.tensor, &tensor))
    return NULL;
  coord_tensor_mark_from_device(tensor->tensor);
  Py_RETURN_NONE;
}

static PyObject *await_tensor(PyObject *module, PyObject *args) {
  struct tensor *tensor = NULL;
  if (!PyArg_ParseTuple(args, "O!", shared.tensor, &tensor))
    return NULL;
  return check(tensor_wait(tensor)) < 0 ? NULL : Py_NewRef(Py_None);
}

static PyObject *device_stats(PyObject *module, PyObject *unused) {
  coord_device_stats stats = {.size = sizeof stats};
  if (check(coord_device_stats_get(&stats)) < 0)
    return NULL;
  PyObject *paths = PyList_New(0);
  for (coord_path path = 0; paths && path < COORD_PATH_COUNT; path++)
    if (append_new(paths, Py_BuildValue("sKK", coord_path_name(path), stats.sent[path],
                                        stats.received[path])) < 0)
      Py_CLEAR(paths);
  return Py_BuildValue("N{sKsKsKsKsK}", paths, "fallbacks", stats.fallbacks, "opened", stats.opened,
                       "held", stats.held, "copied", stats.copied, "buffered", stats.buffered);
}

PyMethodDef gpu_functions[] = {{"device_count", device_count, METH_NOARGS, NULL},
                               {"free_memory", free_memory, METH_O, NULL},
                               {"receive_on", receive_on, METH_O, NULL},
                               {"empty_cache", empty_cache, METH_VARARGS, NULL},
                               {"note_device", note_device, METH_VARARGS, NULL},
                               {"exchange_capture_mode", exchange_capture_mode, METH_VARARGS, NULL},
                               {"mark_from_device", mark_from_device, METH_VARARGS, NULL},
                               {"await_tensor", await_tensor, METH_VARARGS, NULL},
                               {"device_stats", device_stats, METH_NOARGS, NULL},
                               {NULL, NULL, 0, NULL}};
