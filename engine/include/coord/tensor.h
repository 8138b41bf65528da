/* Tensors: contiguous, row-major, typed arrays. Elements count from 0.
 *
 * A tensor read from a value shares that value's memory until it is first written; it then takes
 * a copy, so a received value never changes. One thread at a time may write a tensor. */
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

/* "f32" and so on; NULL for a number that is no dtype. */
COORD_API const char *coord_dtype_name(coord_dtype dtype);
COORD_API size_t coord_dtype_size(coord_dtype dtype);
COORD_API bool coord_dtype_is_float(coord_dtype dtype);

/* A zeroed tensor in host memory. Fails with INVALID or LIMIT. */
COORD_API coord_status coord_tensor_new(coord_dtype dtype, size_t dims, const uint64_t *shape,
                                        coord_tensor **tensor);

/* A tensor over the caller's memory, which must outlive it and every value it is added to. */
COORD_API coord_status coord_tensor_wrap(coord_dtype dtype, size_t dims, const uint64_t *shape,
                                         void *data, coord_tensor **tensor);
COORD_API void coord_tensor_free(coord_tensor *tensor);

COORD_API coord_dtype coord_tensor_dtype(const coord_tensor *tensor);
COORD_API size_t coord_tensor_dims(const coord_tensor *tensor);
COORD_API const uint64_t *coord_tensor_shape(const coord_tensor *tensor);
COORD_API uint64_t coord_tensor_count(const coord_tensor *tensor);

/* The elements, to read. */
COORD_API const void *coord_tensor_data(const coord_tensor *tensor);

/* The elements, to write. Fails with LIMIT if a received tensor cannot be copied. */
COORD_API coord_status coord_tensor_edit(coord_tensor *tensor, void **data);

/* Sets a bit that travels with the tensor and means nothing to coord, for a binding that has two
 * kinds of tensor. A reader finds it in `coord_item.marked`. */
COORD_API void coord_tensor_mark(coord_tensor *tensor);

/* A number on its way into or out of a tensor. Integers stay exact: a u64 is the integer with the
 * same bits, so -1 is the highest, and a bool is 0 or 1. */
typedef struct coord_scalar {
  bool is_integer;
  int64_t integer;
  double number; /* a float; in a result, also an integer converted */
} coord_scalar;

static inline coord_scalar coord_scalar_int(int64_t integer) {
  coord_scalar scalar = {true, integer, (double)integer};
  return scalar;
}

static inline coord_scalar coord_scalar_float(double number) {
  coord_scalar scalar = {false, 0, number};
  return scalar;
}

/* The calls below change nothing when they fail. Those that write can fail as coord_tensor_edit
 * does. A float dtype takes any number, rounded to the nearest with ties to even; any other takes
 * only whole numbers in its range, and fails with INVALID for the rest. */

/* One element, by its place in memory. INVALID past the end. */
COORD_API coord_status coord_tensor_get(const coord_tensor *tensor, uint64_t index,
                                        coord_scalar *value);
COORD_API coord_status coord_tensor_set(coord_tensor *tensor, uint64_t index, coord_scalar value);

/* Sets every element. */
COORD_API coord_status coord_tensor_fill(coord_tensor *tensor, coord_scalar value);

/* y = x. MISMATCH unless they have the same dtype and shape; on a GPU, INVALID if they overlap in
 * part. */
COORD_API coord_status coord_tensor_copy(coord_tensor *y, const coord_tensor *x);

/* y = a * y. Integers need a whole `a` and wrap around; INVALID for bools. */
COORD_API coord_status coord_tensor_scale(coord_tensor *y, coord_scalar a);

/* y = y + a * x, by the rules of both scale and copy. INVALID if they overlap in part. */
COORD_API coord_status coord_tensor_axpy(coord_tensor *y, coord_scalar a, const coord_tensor *x);

/* Floats are summed in f64; the rest as 64-bit integers that wrap around. */
COORD_API coord_status coord_tensor_sum(const coord_tensor *tensor, coord_scalar *sum);

#endif
