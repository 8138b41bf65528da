/* The life of a tensor, and its way into and out of values. */
#include "tensor/tensor.h"

#include "base/dtype.h"
#include "base/error.h"
#include "base/value.h"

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

/* Gives the tensor memory of its own: a copy of what it had, or zeros. */
static coord_status own(coord_tensor *tensor) {
  struct blob *blob = NULL;
  TRY(blob_new(byte_count(tensor), !tensor->data, &blob));
  if (tensor->data)
    memcpy(blob->data, tensor->data, blob->size);
  blob_drop(tensor->owner);
  tensor->owner = blob;
  tensor->data = blob->data;
  tensor->frozen = false;
  return COORD_OK;
}

static coord_status own_or_free(coord_tensor **tensor) {
  coord_status status = own(*tensor);
  if (status != COORD_OK) {
    coord_tensor_free(*tensor);
    *tensor = NULL;
  }
  return status;
}

coord_status coord_tensor_new(coord_dtype dtype, size_t dims, const uint64_t *shape,
                              coord_tensor **tensor) {
  TRY(shaped(dtype, dims, shape, tensor));
  return own_or_free(tensor);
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

void coord_tensor_free(coord_tensor *tensor) {
  if (tensor)
    blob_drop(tensor->owner);
  free(tensor);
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
  if (tensor->frozen)
    TRY(own(tensor));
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
                     .dims = tensor->dims};
  memcpy(item.shape, tensor->shape, tensor->dims * sizeof *item.shape);
  return value_add_elements(value, &item, tensor->owner, !tensor->frozen);
}

coord_status coord_reader_tensor(coord_reader *reader, coord_tensor **tensor) {
  coord_item item;
  struct segment where;
  if (!reader)
    return FAIL(COORD_INVALID, "coord_reader_tensor needs a reader");
  TRY(reader_next(reader, &item, &where));
  if (item.type != COORD_TYPE_TENSOR)
    return FAIL(COORD_MISMATCH, "expected a tensor, not %s", type_phrase(item.type));
  TRY(shaped(item.dtype, item.dims, item.shape, tensor));
  (*tensor)->data = (char *)item.data;
  if (!where.owner || where.writable)
    return own_or_free(tensor);
  (*tensor)->owner = blob_hold(where.owner);
  (*tensor)->frozen = true;
  return COORD_OK;
}
