/* coord.Tensor: the engine's tensor, with memory of its own or over another library's. */
#include "binding.h"

enum { LONG_COPY = 1 << 14 };

static coord_tensor *inner(PyObject *self) {
  return ((struct tensor *)self)->tensor;
}

PyObject *tensor_adopt(coord_tensor *tensor, PyObject *base) {
  struct tensor *made = instance_new(shared.tensor);
  if (!made) {
    coord_tensor_free(tensor);
    return NULL;
  }
  made->tensor = tensor;
  made->base = Py_XNewRef(base);
  return (PyObject *)made;
}

void *refuse_dims(void) {
  return raise_error(COORD_LIMIT, "a tensor has at most %d dimensions", COORD_MAX_DIMS);
}

PyObject *tensor_wrap(const struct layout *layout, PyObject *base) {
  coord_tensor *tensor = NULL;
  bool empty = false;
  for (size_t i = 0; i < layout->dims; i++)
    empty |= layout->shape[i] == 0;
  /* A library may give any pointer for no elements. */
  if (check(empty ? coord_tensor_new_on(layout->device, layout->dtype, layout->dims, layout->shape,
                                        &tensor)
                  : coord_tensor_wrap_on(layout->device, layout->stream, layout->dtype,
                                         layout->dims, layout->shape, layout->data, &tensor)) < 0)
    return NULL;
  if (layout->of_torch)
    coord_tensor_mark(tensor);
  struct tensor *made = (struct tensor *)tensor_adopt(tensor, base);
  if (made)
    made->unordered = layout->device && !empty && !layout->of_torch;
  return (PyObject *)made;
}

coord_status tensor_wait(const struct tensor *tensor) {
  PyThreadState *thread = PyEval_SaveThread();
  coord_status status = coord_tensor_wait(tensor->tensor);
  PyEval_RestoreThread(thread);
  return status;
}

void tensor_await_unordered(PyObject *object) {
  if (Py_IS_TYPE(object, shared.tensor) && ((struct tensor *)object)->unordered)
    (void)tensor_wait((struct tensor *)object);
}

static void tensor_free(PyObject *self) {
  struct tensor *tensor = (struct tensor *)self;
  tensor_await_unordered(self);
  coord_tensor_free(tensor->tensor);
  Py_XDECREF(tensor->base);
  PyMem_Free(tensor->dims);
  instance_free(self);
}

int tensor_make_writable(struct tensor *self) {
  coord_status status = coord_tensor_edit(self->tensor, NULL);
  return check(gpu_made_room(status) ? coord_tensor_edit(self->tensor, NULL) : status);
}

/* zeros(dtype, shape, device) */
PyObject *tensor_zeros(PyObject *module, PyObject *args) {
  uint64_t shape[COORD_MAX_DIMS] = {0};
  int dtype = 0;
  PyObject *sizes = NULL;
  PyObject *name = NULL;
  coord_device *device = NULL;
  coord_tensor *tensor = NULL;
  if (!PyArg_ParseTuple(args, "iO!O", &dtype, &PyTuple_Type, &sizes, &name))
    return NULL;
  Py_ssize_t dims = PyTuple_Size(sizes);
  if (dims > COORD_MAX_DIMS)
    return refuse_dims();
  for (Py_ssize_t i = 0; i < dims; i++) {
    long long size = PyLong_AsLongLong(PyTuple_GetItem(sizes, i));
    if (size < 0) {
      PyErr_Clear();
      return raise_error(COORD_INVALID, "a shape has integers from 0, and this is %.80R", sizes);
    }
    shape[i] = (uint64_t)size;
  }
  if (gpu_find(name, &device) < 0)
    return NULL;
  coord_status status =
      coord_tensor_new_on(device, (coord_dtype)dtype, (size_t)dims, shape, &tensor);
  if (gpu_made_room(status))
    status = coord_tensor_new_on(device, (coord_dtype)dtype, (size_t)dims, shape, &tensor);
  return check(status) < 0 ? NULL : tensor_adopt(tensor, NULL);
}

/* extent(tensor): the address of its elements, and their size in bytes. */
PyObject *tensor_extent(PyObject *module, PyObject *args) {
  PyObject *self = NULL;
  if (!PyArg_ParseTuple(args, "O!", shared.tensor, &self))
    return NULL;
  uint64_t size =
      coord_tensor_count(inner(self)) * coord_dtype_size(coord_tensor_dtype(inner(self)));
  return Py_BuildValue("NK", PyLong_FromVoidPtr((void *)coord_tensor_data(inner(self))),
                       (unsigned long long)size);
}

static int to_scalar(PyObject *self, PyObject *object, coord_scalar *scalar) {
  int overflow = 0;
  if (PyIndex_Check(object)) {
    *scalar = coord_scalar_int(PyLong_AsLongLongAndOverflow(object, &overflow));
    if (overflow > 0 && coord_tensor_dtype(inner(self)) == COORD_U64 && PyLong_Check(object)) {
      *scalar = coord_scalar_int((int64_t)PyLong_AsUnsignedLongLong(object));
      overflow = 0;
    }
    if (!overflow && !PyErr_Occurred())
      return 0;
    PyErr_Clear();
  }
  *scalar = coord_scalar_float(PyFloat_AsDouble(object));
  if (!PyErr_Occurred())
    return 0;
  PyErr_Clear();
  raise_error(COORD_INVALID, "a number is needed, not %.80R", object);
  return -1;
}

static PyObject *from_scalar(PyObject *self, coord_scalar scalar) {
  if (!scalar.is_integer)
    return PyFloat_FromDouble(scalar.number);
  return coord_tensor_dtype(inner(self)) == COORD_U64
             ? PyLong_FromUnsignedLongLong((uint64_t)scalar.integer)
             : PyLong_FromLongLong(scalar.integer);
}

static Py_ssize_t length(PyObject *self) {
  return (Py_ssize_t)coord_tensor_count(inner(self));
}

static int check_index(PyObject *self, Py_ssize_t index) {
  if (index >= 0 && index < length(self))
    return 0;
  PyErr_SetString(PyExc_IndexError, "tensor index out of range");
  return -1;
}

static PyObject *get_element(PyObject *self, Py_ssize_t index) {
  coord_scalar scalar;
  if (check_index(self, index) < 0 ||
      check(coord_tensor_get(inner(self), (uint64_t)index, &scalar)) < 0)
    return NULL;
  return coord_tensor_dtype(inner(self)) == COORD_BOOL ? PyBool_FromLong(scalar.integer != 0)
                                                       : from_scalar(self, scalar);
}

static int set_element(PyObject *self, Py_ssize_t index, PyObject *object) {
  coord_scalar scalar;
  if (check_index(self, index) < 0 || to_scalar(self, object ? object : Py_None, &scalar) < 0)
    return -1;
  return check(coord_tensor_set(inner(self), (uint64_t)index, scalar));
}

static PyObject *fill(PyObject *self, PyObject *object) {
  coord_scalar scalar;
  if (to_scalar(self, object, &scalar) < 0 || check(coord_tensor_fill(inner(self), scalar)) < 0)
    return NULL;
  return Py_NewRef(self);
}

static PyObject *scale(PyObject *self, PyObject *object) {
  coord_scalar scalar;
  if (to_scalar(self, object, &scalar) < 0 || check(coord_tensor_scale(inner(self), scalar)) < 0)
    return NULL;
  return Py_NewRef(self);
}

static PyObject *as_tensor(PyObject *object) {
  return Py_IS_TYPE(object, shared.tensor) ? Py_NewRef(object) : HOOK("as_tensor", "(O)", object);
}

static PyObject *axpy(PyObject *self, PyObject *args) {
  PyObject *factor = NULL;
  PyObject *other = NULL;
  coord_scalar scalar;
  if (!PyArg_ParseTuple(args, "OO:axpy", &factor, &other) || to_scalar(self, factor, &scalar) < 0 ||
      !(other = as_tensor(other)))
    return NULL;
  int status = check(coord_tensor_axpy(inner(self), scalar, inner(other)));
  Py_DECREF(other);
  return status < 0 ? NULL : Py_NewRef(self);
}

static PyObject *copy(PyObject *self, PyObject *object) {
  PyObject *other = tensor_make_writable((struct tensor *)self) < 0 ? NULL : as_tensor(object);
  if (!other)
    return NULL;
  PyThreadState *thread = length(self) > LONG_COPY ? PyEval_SaveThread() : NULL;
  coord_status copied = coord_tensor_copy(inner(self), inner(other));
  if (thread)
    PyEval_RestoreThread(thread);
  int status = check(copied);
  Py_DECREF(other);
  return status < 0 ? NULL : Py_NewRef(self);
}

static PyObject *sum(PyObject *self, PyObject *unused) {
  coord_scalar scalar;
  return check(coord_tensor_sum(inner(self), &scalar)) < 0 ? NULL : from_scalar(self, scalar);
}

PyObject *tensor_copy_on(PyObject *self, coord_device *device) {
  coord_tensor *made = NULL;
  coord_status status = coord_tensor_to(inner(self), device, &made);
  if (gpu_made_room(status))
    status = coord_tensor_to(inner(self), device, &made);
  return check(status) < 0 ? NULL : tensor_adopt(made, NULL);
}

static PyObject *clone_tensor(PyObject *self, PyObject *unused) {
  return tensor_copy_on(self, coord_tensor_device(inner(self)));
}

static PyObject *to(PyObject *self, PyObject *name) {
  coord_device *device = NULL;
  if (gpu_find(name, &device) < 0)
    return NULL;
  return device == coord_tensor_device(inner(self)) ? Py_NewRef(self)
                                                    : tensor_copy_on(self, device);
}

PyObject *shape_tuple(size_t dims, const uint64_t *shape) {
  PyObject *tuple = PyTuple_New((Py_ssize_t)dims);
  for (size_t i = 0; tuple && i < dims; i++) {
    PyObject *size = PyLong_FromUnsignedLongLong(shape[i]);
    if (!size || PyTuple_SetItem(tuple, (Py_ssize_t)i, size) < 0)
      Py_CLEAR(tuple);
  }
  return tuple;
}

static PyObject *get_shape(PyObject *self, void *unused) {
  return shape_tuple(coord_tensor_dims(inner(self)), coord_tensor_shape(inner(self)));
}

static PyObject *get_dtype(PyObject *self, void *unused) {
  return PyUnicode_FromString(coord_dtype_name(coord_tensor_dtype(inner(self))));
}

static PyObject *get_device(PyObject *self, void *unused) {
  return PyUnicode_FromString(coord_device_name(coord_tensor_device(inner(self))));
}

static PyObject *text(PyObject *self) {
  PyObject *shape = get_shape(self, NULL);
  PyObject *shown =
      shape ? PyUnicode_FromFormat("<coord.Tensor %s%R on %s>",
                                   coord_dtype_name(coord_tensor_dtype(inner(self))), shape,
                                   coord_device_name(coord_tensor_device(inner(self))))
            : NULL;
  Py_XDECREF(shape);
  return shown;
}

static PyMethodDef methods[] = {
    {"fill", fill, METH_O, "fill($self, value, /)\n--\n\nSets every element."},
    {"scale", scale, METH_O, "scale($self, a, /)\n--\n\nt = a * t"},
    {"axpy", axpy, METH_VARARGS, "axpy($self, a, x, /)\n--\n\nt = t + a * x"},
    {"copy", copy, METH_O, "copy($self, x, /)\n--\n\nt = x"},
    {"sum", sum, METH_NOARGS, "sum($self, /)\n--\n\nIn f64, or as a 64-bit integer."},
    {"clone", clone_tensor, METH_NOARGS, "clone($self, /)\n--\n\nA copy on the same device."},
    {"to", to, METH_O,
     "to($self, device, /)\n--\n\nA copy on that device, or the tensor itself if it is there."},
    {"__dlpack__", (PyCFunction)(void (*)(void))export_dlpack, METH_VARARGS | METH_KEYWORDS, NULL},
    {"__dlpack_device__", export_dlpack_device, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL}};

static PyGetSetDef fields[] = {{"shape", get_shape, NULL, NULL, NULL},
                               {"dtype", get_dtype, NULL, NULL, NULL},
                               {"device", get_device, NULL, NULL, NULL},
                               {NULL, NULL, NULL, NULL, NULL}};

static PyType_Slot slots[] = {
    {Py_tp_doc, "A contiguous, typed array, indexed as a flat one. numpy.asarray and "
                "torch.from_dlpack share its memory."},
    {Py_tp_methods, methods},
    {Py_tp_getset, fields},
    {Py_tp_repr, text},
    {Py_sq_length, length},
    {Py_sq_item, get_element},
    {Py_sq_ass_item, set_element},
    {Py_bf_getbuffer, export_buffer},
    {Py_tp_dealloc, tensor_free},
    {0, NULL}};

PyType_Spec tensor_spec = {"coord.Tensor", sizeof(struct tensor), 0,
                           Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
