/* Mirrors of GPU tensors in host memory, for code that works only on the CPU. */
#ifndef TENSOR_HOST_MIRROR_H
#define TENSOR_HOST_MIRROR_H

#include "base/value.h"

/* Makes a value like the GPU value `tensors`, in which each GPU tensor is replaced by a writable
 * copy in host memory. A tensor that occurs twice has one mirror. */
coord_status value_host_mirror(const coord_value *tensors, coord_value **mirror);

#endif
