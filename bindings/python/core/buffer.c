/* Sharing a tensor's memory with other libraries by the buffer protocol, both ways. */
#include "binding.h"

static const char *const FORMATS[] = {
    [COORD_BOOL] = "?", [COORD_I8] = "b",  [COORD_U8] = "B",  [COORD_I32] = "i",
    [COORD_I64] = "l",  [COORD_U64] = "L", [COORD_F16] = "e", [COORD_BF16] = NULL,
    [COORD_F32] = "f",  [COORD_F64] = "d"};

/* import_buffer(memoryview, dtype): None unless it is contiguous and aligned. */
PyObject *import_buffer(PyObject *module, PyObject *args) {
  PyObject *memory = NULL;
  int dtype = 0;
  Py_buffer view;
  if (!PyArg_ParseTuple(args, "O!i", &PyMemoryView_Type, &memory, &dtype) ||
      PyObject_GetBuffer(memory, &view, PyBUF_STRIDES) < 0)
    return NULL;
  struct layout layout = {.data = view.buf, .dtype = (coord_dtype)dtype, .dims = (size_t)view.ndim};
  size_t size = coord_dtype_size(layout.dtype);
  bool fits = size && size == (size_t)view.itemsize &&
              (!view.len || (PyBuffer_IsContiguous(&view, 'C') && (uintptr_t)view.buf % size == 0));
  for (size_t i = 0; i < layout.dims && i < COORD_MAX_DIMS; i++)
    layout.shape[i] = (uint64_t)view.shape[i];
  PyBuffer_Release(&view);
  if (layout.dims > COORD_MAX_DIMS)
    return refuse_dims();
  return fits ? tensor_wrap(&layout, memory) : Py_NewRef(Py_None);
}

static int describe_dims(struct tensor *self) {
  size_t dims = coord_tensor_dims(self->tensor);
  Py_ssize_t stride = (Py_ssize_t)coord_dtype_size(coord_tensor_dtype(self->tensor));
  if (!self->dims && !(self->dims = PyMem_Calloc(2 * dims + 1, sizeof *self->dims))) {
    PyErr_NoMemory();
    return -1;
  }
  for (size_t i = dims; i--; stride *= self->dims[i]) {
    self->dims[i] = (Py_ssize_t)coord_tensor_shape(self->tensor)[i];
    self->dims[dims + i] = stride;
  }
  return 0;
}

int export_buffer(PyObject *object, Py_buffer *view, int flags) {
  struct tensor *self = (struct tensor *)object;
  coord_dtype dtype = coord_tensor_dtype(self->tensor);
  int dims = (int)coord_tensor_dims(self->tensor);
  size_t size = coord_dtype_size(dtype);
  void *data = NULL;
  view->obj = NULL;
  if (coord_tensor_device(self->tensor) || !FORMATS[dtype] ||
      (dims > 1 && (flags & PyBUF_F_CONTIGUOUS) == PyBUF_F_CONTIGUOUS)) {
    PyErr_Format(PyExc_BufferError, "%R cannot be that kind of buffer: use DLPack", object);
    return -1;
  }
  if (check(coord_tensor_edit(self->tensor, &data)) < 0 || describe_dims(self) < 0 ||
      PyBuffer_FillInfo(view, object, data, (Py_ssize_t)(coord_tensor_count(self->tensor) * size),
                        0, flags) < 0)
    return -1;
  if ((flags & PyBUF_ND) != PyBUF_ND && !(flags & PyBUF_FORMAT))
    return 0;
  view->format = flags & PyBUF_FORMAT ? (char *)FORMATS[dtype] : NULL;
  view->itemsize = (Py_ssize_t)size;
  view->ndim = flags & PyBUF_ND ? dims : 1;
  view->shape = flags & PyBUF_ND ? self->dims : NULL;
  view->strides = (flags & PyBUF_STRIDES) == PyBUF_STRIDES ? self->dims + dims : NULL;
  return 0;
}
