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

#endif
