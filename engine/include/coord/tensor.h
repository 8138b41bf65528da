/* Tensors: contiguous, row-major, typed arrays. Elements count from 0.
 *
 * A tensor read from a value shares that value's memory until it is first written; it then takes a
 * copy, so a received value never changes. One thread at a time may write a tensor. A function that
 * returns no status cannot fail, and its tensor must not be NULL. <coord/device.h> gives the
 * further errors of tensors on a GPU. */
#ifndef COORD_TENSOR_H
#define COORD_TENSOR_H

#include <coord/status.h>

#define COORD_MAX_DIMS 16

typedef enum coord_dtype {
  COORD_BOOL = 0,
  COORD_I8 = 1,
  COORD_U8 = 2,
  COORD_I32 = 3,
  COORD_I64 = 4,
  COORD_U64 = 5,
  COORD_F16 = 6,
  COORD_BF16 = 7,
  COORD_F32 = 8,
  COORD_F64 = 9
} coord_dtype;

typedef struct coord_tensor coord_tensor;
typedef struct coord_device coord_device; /* see <coord/device.h> */

/* Returns a static name such as "f32", or NULL for a number that is no dtype. */
COORD_API const char *coord_dtype_name(coord_dtype dtype);

/* Returns the bytes of one element, or 0 for a number that is no dtype. */
COORD_API size_t coord_dtype_size(coord_dtype dtype);

/* Returns whether the dtype is f16, bf16, f32 or f64. */
COORD_API bool coord_dtype_is_float(coord_dtype dtype);

/* Makes a tensor of zeros in CPU memory, which the caller frees. Fails with LIMIT for more than
 * COORD_MAX_DIMS dimensions or 1 TiB. */
COORD_API coord_status coord_tensor_new(coord_dtype dtype, size_t dims, const uint64_t *shape,
                                        coord_tensor **tensor);

/* Makes a tensor over the caller's memory, which must outlive the tensor and every value that it is
 * added to. The caller frees the tensor, and coord never frees `data`. Fails as coord_tensor_new
 * does, and with INVALID if `data` is NULL or not aligned to its elements. */
COORD_API coord_status coord_tensor_wrap(coord_dtype dtype, size_t dims, const uint64_t *shape,
                                         void *data, coord_tensor **tensor);

/* Frees a tensor. Memory that coord allocated for it lasts while any value refers to it. */
COORD_API void coord_tensor_free(coord_tensor *tensor);

/* These return the element type, the number of dimensions, the size of each dimension, and the
 * number of elements. The shape is valid until the tensor is freed. */
COORD_API coord_dtype coord_tensor_dtype(const coord_tensor *tensor);
COORD_API size_t coord_tensor_dims(const coord_tensor *tensor);
COORD_API const uint64_t *coord_tensor_shape(const coord_tensor *tensor);
COORD_API uint64_t coord_tensor_count(const coord_tensor *tensor);

/* Returns the elements, for reading. The pointer is valid until the tensor is freed, or until the
 * first write to a received tensor moves them. */
COORD_API const void *coord_tensor_data(const coord_tensor *tensor);

/* Makes the tensor writable, and sets `data`, unless that is NULL, to its elements. The pointer is
 * valid until the tensor is freed. Fails with LIMIT if a received tensor cannot be copied. */
COORD_API coord_status coord_tensor_edit(coord_tensor *tensor, void **data);

/* Sets a bit that travels with the tensor and means nothing to coord, for a binding that has two
 * kinds of tensor. A reader finds it in `coord_item.marked`. */
COORD_API void coord_tensor_mark(coord_tensor *tensor);

/* A number that is written to a tensor or read from one. Integers stay exact: a u64 is the integer
 * with the same bits, so -1 is the highest, and a bool is 0 or 1. */
typedef struct coord_scalar {
  bool is_integer;
  int64_t integer;
  double number; /* a float; in a result, also an integer converted */
} coord_scalar;

/* Returns the scalar that holds an integer. */
static inline coord_scalar coord_scalar_int(int64_t integer) {
  coord_scalar scalar = {true, integer, (double)integer};
  return scalar;
}

/* Returns the scalar that holds a float. */
static inline coord_scalar coord_scalar_float(double number) {
  coord_scalar scalar = {false, 0, number};
  return scalar;
}

/* The calls below change nothing when they fail. Those that write can fail as coord_tensor_edit
 * does. A float dtype takes any number, rounded to the nearest with ties to even; any other takes
 * only whole numbers in its range, and fails with INVALID for the rest. */

/* These read and write the element at `index` in row-major order. They fail with INVALID past the
 * end. */
COORD_API coord_status coord_tensor_get(const coord_tensor *tensor, uint64_t index,
                                        coord_scalar *value);
COORD_API coord_status coord_tensor_set(coord_tensor *tensor, uint64_t index, coord_scalar value);

/* Sets every element to `value`. */
COORD_API coord_status coord_tensor_fill(coord_tensor *tensor, coord_scalar value);

/* Sets y = x. Fails with MISMATCH unless they have the same dtype and shape, and on a GPU with
 * INVALID if they overlap in part. */
COORD_API coord_status coord_tensor_copy(coord_tensor *y, const coord_tensor *x);

/* Sets y = a * y. Integers need a whole `a`, and wrap around. Fails with INVALID for bools. */
COORD_API coord_status coord_tensor_scale(coord_tensor *y, coord_scalar a);

/* Sets y = y + a * x, under the rules of both scale and copy. Fails with INVALID if they overlap in
 * part, and with MISMATCH if they are on different devices. */
COORD_API coord_status coord_tensor_axpy(coord_tensor *y, coord_scalar a, const coord_tensor *x);

/* Adds up all elements. Floats are summed in f64, and the rest as 64-bit integers that wrap
 * around. */
COORD_API coord_status coord_tensor_sum(const coord_tensor *tensor, coord_scalar *sum);

#endif
