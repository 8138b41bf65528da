/* The life of a tensor, and its way into and out of values. */
#include "tensor/tensor.h"

#include "base/dtype.h"
#include "base/error.h"
#include "base/value.h"

#include <coord/bind.h>

#include <stdlib.h>
#include <string.h>

static uint64_t byte_count(const coord_tensor *tensor) {
  return tensor->count * coord_dtype_size(tensor->dtype);
}

/* A tensor that has no memory yet. */
static coord_status shaped(coord_dtype dtype, size_t dims, const uint64_t *shape,
                           coord_tensor **tensor) {
  uint64_t bytes = 0;
  if (!tensor || (dims && !shape))
    return FAIL(COORD_INVALID, "a tensor needs a shape, and somewhere to be put");
  TRY(shape_bytes(dtype, dims, shape, &bytes));
  coord_tensor *made = calloc(1, sizeof *made + dims * sizeof *shape);
  if (!made)
    return FAIL_MEMORY();
  made->dtype = dtype;
  made->count = bytes / coord_dtype_size(dtype);
  made->dims = dims;
  if (dims)
    memcpy(made->shape, shape, dims * sizeof *shape);
  *tensor = made;
  return COORD_OK;
}

/* GPU memory is freed in the order of the device's stream, so that stream first waits for the
 * tensor's. */
static void release_memory(coord_tensor *tensor) {
  coord_device *device = tensor->device;
  if (device && tensor->owner)
    (void)device_follow(device, device->stream, device, tensor->stream);
  blob_drop(tensor->owner);
}

/* Gives the tensor memory of its own on `device`: a copy of `from`, or with no data zeros. */
static coord_status own(coord_tensor *tensor, coord_device *device, struct span from,
                        enum purpose purpose) {
  static const uint64_t zero = 0;
  struct blob *blob = NULL;
  uint64_t size = byte_count(tensor);
  TRY(device && size ? device_allocate(device, purpose, size, &blob)
                     : blob_new(size, !from.data, &blob));
  struct span to = span_on(device, blob->data);
  if (tensor->device)
    to.stream = tensor->stream;
  coord_status status = COORD_OK;
  if (from.data && size)
    status = span_copy(to, from, size);
  else if (device)
    status = span_fill(to, tensor->dtype, tensor->count, &zero);
  if (status != COORD_OK) {
    blob_drop(blob);
    return status;
  }
  release_memory(tensor);
  device_used(device);
  tensor->stream = to.stream;
  tensor->device = device;
  tensor->owner = blob;
  tensor->data = blob->data;
  tensor->frozen = false;
  return COORD_OK;
}

static coord_status own_or_free(coord_tensor **tensor, coord_device *device, struct span from,
                                enum purpose purpose) {
  coord_status status = own(*tensor, device, from, purpose);
  if (status != COORD_OK) {
    coord_tensor_free(*tensor);
    *tensor = NULL;
  }
  return status;
}

coord_status coord_tensor_new_on(coord_device *device, coord_dtype dtype, size_t dims,
                                 const uint64_t *shape, coord_tensor **tensor) {
  TRY(shaped(dtype, dims, shape, tensor));
  return own_or_free(tensor, device, (struct span){0}, FOR_TENSOR);
}

coord_status coord_tensor_new(coord_dtype dtype, size_t dims, const uint64_t *shape,
                              coord_tensor **tensor) {
  return coord_tensor_new_on(NULL, dtype, dims, shape, tensor);
}

coord_status coord_tensor_to(const coord_tensor *tensor, coord_device *device,
                             coord_tensor **copy) {
  if (!tensor)
    return FAIL(COORD_INVALID, "coord_tensor_to needs a tensor");
  TRY(shaped(tensor->dtype, tensor->dims, tensor->shape, copy));
  return own_or_free(copy, device, tensor_span(tensor), tensor->frozen ? FOR_TRANSFER : FOR_TENSOR);
}

coord_status coord_tensor_wrap(coord_dtype dtype, size_t dims, const uint64_t *shape, void *data,
                               coord_tensor **tensor) {
  size_t size = coord_dtype_size(dtype);
  if (!data || (size && (uintptr_t)data % size))
    return FAIL(COORD_INVALID, "a tensor's memory must be given, and aligned to its elements");
  TRY(shaped(dtype, dims, shape, tensor));
  (*tensor)->data = data;
  return COORD_OK;
}

coord_status coord_tensor_wrap_on(coord_device *device, void *stream, coord_dtype dtype,
                                  size_t dims, const uint64_t *shape, void *data,
                                  coord_tensor **tensor) {
  uint64_t bytes = 0;
  bool owns = true;
  if (device && (shape || !dims))
    TRY(shape_bytes(dtype, dims, shape, &bytes));
  if (device && !bytes) /* frameworks give an empty tensor no memory */
    return coord_tensor_new_on(device, dtype, dims, shape, tensor);
  if (device && data)
    TRY(DEVICE_CALL(device, owns, data, &owns));
  if (!owns)
    return FAIL(COORD_INVALID, "the memory given for a tensor is not on %s", device->name);
  TRY(coord_tensor_wrap(dtype, dims, shape, data, tensor));
  device_used(device);
  (*tensor)->device = device;
  (*tensor)->stream = device ? stream : NULL;
  return COORD_OK;
}

void coord_tensor_free(coord_tensor *tensor) {
  if (tensor)
    release_memory(tensor);
  free(tensor);
}

void coord_tensor_mark(coord_tensor *tensor) {
  if (tensor)
    tensor->marked = true;
}

void coord_tensor_mark_from_device(coord_tensor *tensor) {
  tensor->from_device = true;
}

coord_device *coord_tensor_device(const coord_tensor *tensor) {
  return tensor->device;
}

void *coord_tensor_stream(const coord_tensor *tensor) {
  return tensor->stream;
}

coord_status coord_tensor_set_stream(coord_tensor *tensor, void *stream) {
  if (!tensor || !tensor->device)
    return FAIL(COORD_INVALID, "only a tensor on a GPU has a stream");
  TRY(device_follow(tensor->device, stream, tensor->device, tensor->stream));
  tensor->stream = stream;
  return COORD_OK;
}

coord_status coord_tensor_export_to(coord_tensor *tensor, void *stream) {
  if (!stream)
    return coord_tensor_set_stream(tensor, NULL);
  TRY(device_follow(tensor->device, stream, tensor->device, tensor->stream));
  allocation_escape(tensor->owner);
  return coord_tensor_set_stream(tensor, NULL);
}

coord_status coord_tensor_wait(const coord_tensor *tensor) {
  coord_device *device = tensor->device;
  bool idle = false;
  TRY(DEVICE_CALL(device, stream_query, tensor->stream, &idle));
  if (idle)
    return COORD_OK;
  TRY(device_follow(device, device->stream, device, tensor->stream));
  return device_wait(device);
}

coord_dtype coord_tensor_dtype(const coord_tensor *tensor) {
  return tensor->dtype;
}

size_t coord_tensor_dims(const coord_tensor *tensor) {
  return tensor->dims;
}

const uint64_t *coord_tensor_shape(const coord_tensor *tensor) {
  return tensor->shape;
}

uint64_t coord_tensor_count(const coord_tensor *tensor) {
  return tensor->count;
}

const void *coord_tensor_data(const coord_tensor *tensor) {
  return tensor->data;
}

coord_status coord_tensor_edit(coord_tensor *tensor, void **data) {
  if (!tensor)
    return FAIL(COORD_INVALID, "coord_tensor_edit needs a tensor");
  if (is_allocation(tensor->owner) && tensor->owner->references == 1)
    tensor->frozen = false; /* its value has gone, so nobody else can see a write */
  if (tensor->frozen)
    TRY(own(tensor, tensor->device, tensor_span(tensor), FOR_TENSOR));
  if (data)
    *data = tensor->data;
  return COORD_OK;
}

coord_status coord_value_add_tensor(coord_value *value, const coord_tensor *tensor) {
  if (!tensor)
    return FAIL(COORD_INVALID, "coord_value_add_tensor needs a tensor");
  coord_item item = {.type = COORD_TYPE_TENSOR,
                     .data = tensor->data,
                     .size = byte_count(tensor),
                     .dtype = tensor->dtype,
                     .dims = tensor->dims,
                     .device = tensor->device,
                     .stream = tensor->stream,
                     .from_device = tensor->device || tensor->from_device,
                     .marked = tensor->marked};
  memcpy(item.shape, tensor->shape, tensor->dims * sizeof *item.shape);
  return value_add_elements(value, &item, tensor->owner, !tensor->frozen);
}

/* With `moves`, a tensor that was staged is copied to the receiving GPU if that is possible. */
static coord_status read_tensor(coord_reader *reader, bool moves, coord_tensor **tensor) {
  coord_item item;
  struct segment where;
  if (!reader)
    return FAIL(COORD_INVALID, "coord_reader_tensor needs a reader");
  TRY(reader_next(reader, &item, &where));
  if (item.type != COORD_TYPE_TENSOR)
    return FAIL(COORD_MISMATCH, "expected a tensor, not %s", type_phrase(item.type));
  TRY(shaped(item.dtype, item.dims, item.shape, tensor));
  (*tensor)->marked = item.marked;
  bool staged = item.from_device && !item.device && receiving_device_index() >= 0;
  coord_device *device = staged && moves ? receiving_device() : NULL;
  bool moved = device && own(*tensor, device, span_in(&where), FOR_TRANSFER) == COORD_OK;
  if (moved || (staged && !moves))
    device_stats.received[COORD_PATH_STAGED] += item.size;
  if (moved)
    return COORD_OK;
  if (!where.owner || where.writable)
    return own_or_free(tensor, item.device, span_of(&item), FOR_TENSOR);
  (*tensor)->data = (char *)item.data;
  (*tensor)->device = item.device;
  (*tensor)->stream = item.stream;
  (*tensor)->owner = blob_hold(where.owner);
  (*tensor)->frozen = true;
  return COORD_OK;
}

coord_status coord_reader_tensor(coord_reader *reader, coord_tensor **tensor) {
  return read_tensor(reader, true, tensor);
}

coord_status coord_reader_take(coord_reader *reader, coord_tensor **tensor) {
  TRY(read_tensor(reader, false, tensor));
  if ((*tensor)->device && reader->value->blob && reader->value->blob->references == 1)
    (*tensor)->frozen = false;
  return COORD_OK;
}
