/* Element types and shapes, which values and tensors have in common. */
#ifndef BASE_DTYPE_H
#define BASE_DTYPE_H

#include <coord/tensor.h>

enum { DTYPE_COUNT = COORD_F64 + 1, SHAPE_TEXT_MAX = 384 };

/* Gives the size in bytes of a tensor of that dtype and shape. Fails with INVALID or LIMIT. */
coord_status shape_bytes(coord_dtype dtype, size_t dims, const uint64_t *shape, uint64_t *bytes);

/* Writes "f32[2, 3]" and returns `text`. */
const char *shape_text(coord_dtype dtype, size_t dims, const uint64_t *shape,
                       char text[SHAPE_TEXT_MAX]);

#endif
