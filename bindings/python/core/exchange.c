/* Sharing a tensor's memory with other libraries, both ways: the buffer protocol and DLPack. */
#include "binding.h"

#include <dlpack/dlpack.h>
#include <stdio.h>
#include <stdlib.h>

enum { DL_BOOL = 6 }; /* newer than some systems' header */

static const struct {
  const char *format; /* of the buffer protocol */
  uint8_t code;       /* of DLPack */
} KINDS[] = {
    [COORD_BOOL] = {"?", DL_BOOL}, [COORD_I8] = {"b", kDLInt},       [COORD_U8] = {"B", kDLUInt},
    [COORD_I32] = {"i", kDLInt},   [COORD_I64] = {"l", kDLInt},      [COORD_U64] = {"L", kDLUInt},
    [COORD_F16] = {"e", kDLFloat}, [COORD_BF16] = {NULL, kDLBfloat}, [COORD_F32] = {"f", kDLFloat},
    [COORD_F64] = {"d", kDLFloat}};

enum { KIND_COUNT = sizeof KINDS / sizeof *KINDS };

struct layout {
  coord_device *device;
  void *stream, *data;
  coord_dtype dtype;
  size_t dims;
  uint64_t shape[COORD_MAX_DIMS];
};

static PyObject *wrap(struct layout *layout, PyObject *base, bool marked) {
  coord_tensor *tensor = NULL;
  bool empty = false;
  for (size_t i = 0; i < layout->dims; i++)
    empty |= layout->shape[i] == 0;
  /* A library may give any pointer for no elements. */
  if (check(empty ? coord_tensor_new(layout->dtype, layout->dims, layout->shape, &tensor)
                  : coord_tensor_wrap_on(layout->device, layout->stream, layout->dtype,
                                         layout->dims, layout->shape, layout->data, &tensor)) < 0)
    return NULL;
  if (marked)
    coord_tensor_mark(tensor);
  return tensor_adopt(tensor, base);
}

static void *refuse_dims(void) {
  return raise_error(COORD_LIMIT, "a tensor has at most %d dimensions", COORD_MAX_DIMS);
}

/* borrow_buffer(memoryview, dtype): None unless it is contiguous and aligned. */
PyObject *borrow_buffer(PyObject *module, PyObject *args) {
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
  return fits ? wrap(&layout, memory, false) : Py_NewRef(Py_None);
}

static bool is_row_major(const DLTensor *tensor) {
  int64_t stride = 1;
  bool in_order = true;
  for (int i = tensor->ndim - 1; tensor->strides && i >= 0; stride *= tensor->shape[i--])
    in_order &= tensor->shape[i] == 1 || tensor->strides[i] == stride;
  return in_order || stride == 0;
}

static int find_device(DLDevice place, coord_device **device) {
  char name[32];
  if (place.device_type == kDLCPU || place.device_type == kDLCUDAHost)
    return 0;
  if (place.device_type != kDLCUDA && place.device_type != kDLCUDAManaged) {
    raise_error(COORD_INVALID,
                "a tensor must be on the CPU or a CUDA device, and DLPack's number "
                "for this one's device is %d",
                place.device_type);
    return -1;
  }
  (void)snprintf(name, sizeof name, "cuda:%d", place.device_id);
  return check(coord_device_find(name, device));
}

/* borrow_dlpack(capsule, stream, marked): None unless it is contiguous and aligned. The capsule
 * stays unused, so that its maker frees the tensor along with it. */
PyObject *borrow_dlpack(PyObject *module, PyObject *args) {
  PyObject *capsule = NULL;
  PyObject *stream = NULL;
  int marked = 0;
  if (!PyArg_ParseTuple(args, "OO!p", &capsule, &PyLong_Type, &stream, &marked))
    return NULL;
  const DLManagedTensor *managed = PyCapsule_GetPointer(capsule, "dltensor");
  if (!managed)
    return NULL;
  const DLTensor *tensor = &managed->dl_tensor;
  struct layout layout = {.stream = PyLong_AsVoidPtr(stream), .dims = (size_t)tensor->ndim};
  while ((int)layout.dtype < KIND_COUNT &&
         (KINDS[layout.dtype].code != tensor->dtype.code || tensor->dtype.lanes != 1 ||
          coord_dtype_size(layout.dtype) * 8 != tensor->dtype.bits))
    layout.dtype++;
  if ((int)layout.dtype == KIND_COUNT)
    return raise_error(COORD_INVALID, "coord has no dtype for DLPack's code %d with %d bits",
                       tensor->dtype.code, tensor->dtype.bits);
  if (layout.dims > COORD_MAX_DIMS)
    return refuse_dims();
  if (PyErr_Occurred() || find_device(tensor->device, &layout.device) < 0)
    return NULL;
  layout.data = tensor->data ? (char *)tensor->data + tensor->byte_offset : NULL;
  for (size_t i = 0; i < layout.dims; i++)
    layout.shape[i] = (uint64_t)tensor->shape[i];
  if (!is_row_major(tensor) || (uintptr_t)layout.data % coord_dtype_size(layout.dtype))
    Py_RETURN_NONE;
  return wrap(&layout, capsule, marked);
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

int lend_buffer(PyObject *object, Py_buffer *view, int flags) {
  struct tensor *self = (struct tensor *)object;
  coord_dtype dtype = coord_tensor_dtype(self->tensor);
  int dims = (int)coord_tensor_dims(self->tensor);
  size_t size = coord_dtype_size(dtype);
  void *data = NULL;
  view->obj = NULL;
  if (coord_tensor_device(self->tensor) || !KINDS[dtype].format ||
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
  view->format = flags & PyBUF_FORMAT ? (char *)KINDS[dtype].format : NULL;
  view->itemsize = (Py_ssize_t)size;
  view->ndim = flags & PyBUF_ND ? dims : 1;
  view->shape = flags & PyBUF_ND ? self->dims : NULL;
  view->strides = (flags & PyBUF_STRIDES) == PyBUF_STRIDES ? self->dims + dims : NULL;
  return 0;
}

static DLDevice place_of(PyObject *object) {
  const coord_device *device = coord_tensor_device(((struct tensor *)object)->tensor);
  return device ? (DLDevice){kDLCUDA, coord_device_index(device)} : (DLDevice){kDLCPU, 0};
}

PyObject *lend_dlpack_device(PyObject *object, PyObject *unused) {
  return Py_BuildValue("ii", place_of(object).device_type, place_of(object).device_id);
}

struct loan {
  DLManagedTensor managed;
  int64_t shape[COORD_MAX_DIMS];
};

/* The borrower may call this on any thread. */
static void end_loan(DLManagedTensor *managed) {
  if (Py_IsInitialized()) {
    PyGILState_STATE state = PyGILState_Ensure();
    Py_DECREF((PyObject *)managed->manager_ctx);
    PyGILState_Release(state);
  }
  free(managed);
}

static void drop_capsule(PyObject *capsule) {
  if (PyCapsule_IsValid(capsule, "dltensor"))
    end_loan(PyCapsule_GetPointer(capsule, "dltensor"));
}

/* To DLPack, None and 1 are the default stream, and -1 asks for no ordering. */
static int order_before(coord_tensor *tensor, PyObject *stream) {
  long long number = stream == Py_None ? 1 : PyLong_AsLongLong(stream);
  if (PyErr_Occurred())
    return -1;
  if (!coord_tensor_device(tensor) || number == -1)
    return 0;
  return check(coord_tensor_set_stream(tensor, number == 1 ? NULL : PyLong_AsVoidPtr(stream)));
}

PyObject *lend_dlpack(PyObject *object, PyObject *args, PyObject *options) {
  static char *names[] = {"stream", NULL}; /* a borrower that asks for more then asks again */
  coord_tensor *tensor = ((struct tensor *)object)->tensor;
  coord_dtype dtype = coord_tensor_dtype(tensor);
  PyObject *stream = Py_None;
  void *data = NULL;
  if (!PyArg_ParseTupleAndKeywords(args, options, "|O", names, &stream) ||
      check(coord_tensor_edit(tensor, &data)) < 0 || order_before(tensor, stream) < 0)
    return NULL;
  struct loan *loan = calloc(1, sizeof *loan);
  if (!loan)
    return PyErr_NoMemory();
  for (size_t i = 0; i < coord_tensor_dims(tensor); i++)
    loan->shape[i] = (int64_t)coord_tensor_shape(tensor)[i];
  loan->managed = (DLManagedTensor){
      .dl_tensor = {.data = data,
                    .device = place_of(object),
                    .ndim = (int)coord_tensor_dims(tensor),
                    .dtype = {KINDS[dtype].code, (uint8_t)(8 * coord_dtype_size(dtype)), 1},
                    .shape = loan->shape},
      .manager_ctx = Py_NewRef(object),
      .deleter = end_loan};
  PyObject *capsule = PyCapsule_New(loan, "dltensor", drop_capsule);
  if (!capsule)
    end_loan(&loan->managed);
  return capsule;
}
