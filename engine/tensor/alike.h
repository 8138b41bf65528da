/* Comparing the dtypes and shapes of tensors, and showing them in errors. */
#ifndef TENSOR_ALIKE_H
#define TENSOR_ALIKE_H

#include "base/dtype.h"
#include "base/error.h"
#include "tensor/tensor.h"

#include <string.h>

/* "f32[2, 3]", valid to the end of the enclosing block. */
#define TENSOR_TEXT(tensor)                                                                        \
  shape_text((tensor)->dtype, (tensor)->dims, (tensor)->shape, (char[SHAPE_TEXT_MAX]){0})

/* Fails with INVALID if a tensor is missing, and with MISMATCH if dtypes or shapes differ. */
static inline coord_status tensors_alike(const char *operation, const coord_tensor *a,
                                         const coord_tensor *b) {
  if (!a || !b)
    return FAIL(COORD_INVALID, "%s needs two tensors", operation);
  if (a->dtype == b->dtype && a->dims == b->dims &&
      memcmp(a->shape, b->shape, a->dims * sizeof *a->shape) == 0)
    return COORD_OK;
  return FAIL(COORD_MISMATCH, "%s needs tensors of one dtype and shape, not %s and %s", operation,
              TENSOR_TEXT(a), TENSOR_TEXT(b));
}

#endif
