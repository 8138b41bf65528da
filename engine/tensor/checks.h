/* Comparing the dtypes, shapes and memory of tensors, and showing them in errors. */
#ifndef TENSOR_CHECKS_H
#define TENSOR_CHECKS_H

#include "base/dtype.h"
#include "base/error.h"
#include "base/overlap.h"
#include "tensor/tensor.h"

#include <string.h>

/* "f32[2, 3]", valid to the end of the enclosing block. */
#define TENSOR_TEXT(tensor)                                                                        \
  shape_text((tensor)->dtype, (tensor)->dims, (tensor)->shape, (char[SHAPE_TEXT_MAX]){0})

/* Fails with INVALID if a tensor is missing, and with MISMATCH if dtypes or shapes differ. */
static inline coord_status tensors_match(const char *operation, const coord_tensor *a,
                                         const coord_tensor *b) {
  if (!a || !b)
    return FAIL(COORD_INVALID, "%s needs two tensors", operation);
  if (a->dtype == b->dtype && a->dims == b->dims &&
      memcmp(a->shape, b->shape, a->dims * sizeof *a->shape) == 0)
    return COORD_OK;
  return FAIL(COORD_MISMATCH, "%s needs tensors of one dtype and shape, not %s and %s", operation,
              TENSOR_TEXT(a), TENSOR_TEXT(b));
}

/* INVALID if a tensor that has been made writable shares memory with another. */
static inline coord_status tensors_apart(const char *operation, const coord_tensor *written,
                                         const coord_tensor *other) {
  if (written->device != other->device ||
      !bytes_overlap(written->data, written->count * coord_dtype_size(written->dtype), other->data,
                     other->count * coord_dtype_size(other->dtype)))
    return COORD_OK;
  return FAIL(COORD_INVALID, "%s cannot write over one of its other tensors: %s overlaps %s",
              operation, TENSOR_TEXT(written), TENSOR_TEXT(other));
}

/* Like `tensors_apart`, for elementwise work, in which the two may also be the very same tensor. */
static inline coord_status tensors_apart_or_same(const char *operation, const coord_tensor *written,
                                                 const coord_tensor *read) {
  bool same = written->data == read->data && written->count == read->count;
  return same ? COORD_OK : tensors_apart(operation, written, read);
}

#endif
