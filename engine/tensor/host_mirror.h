/* Stand-ins on the host for tensors on a GPU, for code that works on host memory alone. */
#ifndef TENSOR_HOST_MIRROR_H
#define TENSOR_HOST_MIRROR_H

#include "base/value.h"

/* Makes a value like `tensors` in which each tensor on a GPU is new, writable host memory: with
 * `filled`, a copy. `values_copy_tensors` takes them back. Tensors that were one stay one. */
coord_status value_host_mirror(const coord_value *tensors, bool filled, coord_value **mirror);

#endif
