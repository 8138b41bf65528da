/* Mirrors of GPU tensors in host memory, for code that works only on the CPU. */
#ifndef TENSOR_HOST_MIRROR_H
#define TENSOR_HOST_MIRROR_H

#include "base/value.h"

/* Makes a value like `tensors`, in which each GPU tensor is replaced by new, writable host memory.
 * With `filled` that holds a copy. `values_copy_tensors` copies it back. A tensor that occurs twice
 * has one mirror. */
coord_status value_host_mirror(const coord_value *tensors, bool filled, coord_value **mirror);

#endif
