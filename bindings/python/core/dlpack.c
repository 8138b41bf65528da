/* Sharing a tensor's memory with other libraries by DLPack, both ways. */
#include "binding.h"

#include <dlpack/dlpack.h>
#include <stdio.h>
#include <stdlib.h>

/* The definitions that DLPack 1.0 added, which some systems' header lacks. */
#define PLAIN "dltensor"
#define VERSIONED "dltensor_versioned"
enum { DL_BOOL = 6, DL_MAJOR = 1, DL_READ_ONLY = 1, DL_IS_COPIED = 2 };

struct versioned {
  uint32_t major, minor;
  void *manager_ctx;
  void (*deleter)(struct versioned *self);
  uint64_t flags;
  DLTensor dl_tensor;
};

static const uint8_t CODES[] = {
    [COORD_BOOL] = DL_BOOL, [COORD_I8] = kDLInt,   [COORD_U8] = kDLUInt,   [COORD_I32] = kDLInt,
    [COORD_I64] = kDLInt,   [COORD_U64] = kDLUInt, [COORD_F16] = kDLFloat, [COORD_BF16] = kDLBfloat,
    [COORD_F32] = kDLFloat, [COORD_F64] = kDLFloat};

static bool is_row_major(const DLTensor *tensor) {
  int64_t stride = 1;
  bool in_order = true;
  for (int i = tensor->ndim - 1; tensor->strides && i >= 0; stride *= tensor->shape[i--])
    in_order &= tensor->shape[i] == 1 || tensor->strides[i] == stride;
  return in_order || stride == 0;
}

static int device_at(DLDevice place, coord_device **device) {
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

static const DLTensor *open_capsule(PyObject *capsule, bool writable) {
  if (!PyCapsule_IsValid(capsule, VERSIONED)) {
    const DLManagedTensor *managed = PyCapsule_GetPointer(capsule, PLAIN);
    return managed ? &managed->dl_tensor : NULL;
  }
  const struct versioned *versioned = PyCapsule_GetPointer(capsule, VERSIONED);
  if (versioned->major != DL_MAJOR)
    return raise_error(COORD_INVALID, "coord reads DLPack 1, and this tensor is of version %u",
                       versioned->major);
  if (writable && versioned->flags & (DL_READ_ONLY | DL_IS_COPIED))
    return raise_error(COORD_INVALID, "a read-only tensor cannot be written to");
  return &versioned->dl_tensor;
}

/* import_dlpack(capsule, writable, stream): None unless it is contiguous and aligned. Only a tensor
 * of PyTorch's has a `stream`. The capsule stays unused, so that its maker frees the tensor along
 * with it. */
PyObject *import_dlpack(PyObject *module, PyObject *args) {
  PyObject *capsule = NULL;
  PyObject *stream = NULL;
  int writable = 0;
  if (!PyArg_ParseTuple(args, "Op|O!", &capsule, &writable, &PyLong_Type, &stream))
    return NULL;
  const DLTensor *tensor = open_capsule(capsule, writable);
  if (!tensor)
    return NULL;
  struct layout layout = {.stream = stream ? PyLong_AsVoidPtr(stream) : NULL,
                          .dims = (size_t)tensor->ndim,
                          .of_torch = stream != NULL};
  while (layout.dtype < sizeof CODES &&
         (CODES[layout.dtype] != tensor->dtype.code || tensor->dtype.lanes != 1 ||
          coord_dtype_size(layout.dtype) * 8 != tensor->dtype.bits))
    layout.dtype++;
  if (layout.dtype == sizeof CODES)
    return raise_error(COORD_INVALID, "coord has no dtype for DLPack's code %d with %d bits",
                       tensor->dtype.code, tensor->dtype.bits);
  if (layout.dims > COORD_MAX_DIMS)
    return refuse_dims();
  if (PyErr_Occurred() || device_at(tensor->device, &layout.device) < 0)
    return NULL;
  layout.data = tensor->data ? (char *)tensor->data + tensor->byte_offset : NULL;
  for (size_t i = 0; i < layout.dims; i++)
    layout.shape[i] = (uint64_t)tensor->shape[i];
  if (!is_row_major(tensor) || (uintptr_t)layout.data % coord_dtype_size(layout.dtype))
    Py_RETURN_NONE;
  return tensor_wrap(&layout, capsule);
}

static DLDevice place_of(PyObject *object) {
  const coord_device *device = coord_tensor_device(((struct tensor *)object)->tensor);
  return device ? (DLDevice){kDLCUDA, coord_device_index(device)} : (DLDevice){kDLCPU, 0};
}

PyObject *export_dlpack_device(PyObject *object, PyObject *unused) {
  return Py_BuildValue("ii", place_of(object).device_type, place_of(object).device_id);
}

struct export {
  union {
    DLManagedTensor plain;
    struct versioned versioned;
  };
  PyObject *tensor;
  int64_t shape[COORD_MAX_DIMS], strides[COORD_MAX_DIMS];
};

/* The consumer may call this on any thread. */
static void end_export(struct export *export) {
  if (Py_IsInitialized()) {
    PyGILState_STATE state = PyGILState_Ensure();
    Py_DECREF(export->tensor);
    PyGILState_Release(state);
  }
  free(export);
}

static void end_plain(DLManagedTensor *plain) {
  end_export(plain->manager_ctx);
}

static void end_versioned(struct versioned *versioned) {
  end_export(versioned->manager_ctx);
}

/* A consumer renames the capsule that it takes. */
static void drop_capsule(PyObject *capsule) {
  if (PyCapsule_IsValid(capsule, PLAIN) || PyCapsule_IsValid(capsule, VERSIONED))
    end_export(PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule)));
}

/* To DLPack, None and 1 are the default stream, and -1 asks for no ordering. */
static int order_before(coord_tensor *tensor, PyObject *stream) {
  long long number = stream == Py_None ? 1 : PyLong_AsLongLong(stream);
  if (PyErr_Occurred())
    return -1;
  if (!coord_tensor_device(tensor) || number == -1)
    return 0;
  return check(coord_tensor_export_to(tensor, number == 1 ? NULL : PyLong_AsVoidPtr(stream)));
}

static PyObject *make_capsule(PyObject *object, bool versioned, bool copied) {
  const coord_tensor *tensor = ((struct tensor *)object)->tensor;
  coord_dtype dtype = coord_tensor_dtype(tensor);
  bool has_memory = coord_tensor_count(tensor) || !coord_tensor_device(tensor);
  struct export *export = calloc(1, sizeof *export);
  if (!export)
    return PyErr_NoMemory();
  int64_t stride = 1;
  for (size_t i = coord_tensor_dims(tensor); i--; stride *= export->shape[i]) {
    export->shape[i] = (int64_t)coord_tensor_shape(tensor)[i];
    export->strides[i] = stride;
  }
  DLTensor described = {.data = has_memory ? (void *)coord_tensor_data(tensor) : NULL,
                        .device = place_of(object),
                        .ndim = (int)coord_tensor_dims(tensor),
                        .dtype = {CODES[dtype], (uint8_t)(8 * coord_dtype_size(dtype)), 1},
                        .shape = export->shape,
                        .strides = export->strides};
  export->tensor = Py_NewRef(object);
  if (versioned)
    export->versioned = (struct versioned){
        DL_MAJOR, 0, export, end_versioned, copied ? DL_IS_COPIED : 0, described};
  else
    export->plain = (DLManagedTensor){described, export, end_plain};
  PyObject *capsule = PyCapsule_New(export, versioned ? VERSIONED : PLAIN, drop_capsule);
  if (!capsule)
    end_export(export);
  return capsule;
}

/* Reads None, or a pair of integers. */
static int read_pair(PyObject *pair, const char *format, int *first, int *second) {
  if (pair != Py_None && !PyTuple_Check(pair))
    PyErr_Format(PyExc_TypeError, "__dlpack__ takes a tuple of two integers, not %.80R", pair);
  else if (pair != Py_None)
    (void)PyArg_ParseTuple(pair, format, first, second);
  return PyErr_Occurred() ? -1 : 0;
}

static int wanted_device(PyObject *object, PyObject *wanted, coord_device **device) {
  int type = (int)place_of(object).device_type;
  int index = place_of(object).device_id;
  if (read_pair(wanted, "ii:dl_device", &type, &index) < 0)
    return -1;
  if (type == kDLCPU || type == kDLCUDA)
    return device_at((DLDevice){(DLDeviceType)type, index}, device);
  PyErr_Format(PyExc_BufferError, "%R cannot be exported to DLPack's device %R", object, wanted);
  return -1;
}

PyObject *export_dlpack(PyObject *object, PyObject *args, PyObject *options) {
  static char *names[] = {"stream", "max_version", "dl_device", "copy", NULL};
  PyObject *stream = Py_None;
  PyObject *version = Py_None;
  PyObject *wanted = Py_None;
  PyObject *copy = Py_None;
  coord_device *device = NULL;
  int major = 0;
  int minor = 0;
  if (!PyArg_ParseTupleAndKeywords(args, options, "|O$OOO:__dlpack__", names, &stream, &version,
                                   &wanted, &copy) ||
      read_pair(version, "ii:max_version", &major, &minor) < 0 ||
      wanted_device(object, wanted, &device) < 0)
    return NULL;
  bool moves = device != coord_tensor_device(((struct tensor *)object)->tensor);
  int copies = copy == Py_None ? moves : PyObject_IsTrue(copy);
  if (copies < 0)
    return NULL;
  if (moves && !copies)
    return PyErr_Format(PyExc_BufferError, "%R can be exported to %s only as a copy", object,
                        coord_device_name(device));
  struct tensor *given =
      (struct tensor *)(copies ? tensor_copy_on(object, device) : Py_NewRef(object));
  PyObject *capsule = NULL;
  if (given && tensor_make_writable(given) == 0 && order_before(given->tensor, stream) == 0)
    capsule = make_capsule((PyObject *)given, major >= DL_MAJOR, copies);
  Py_XDECREF((PyObject *)given);
  return capsule;
}
