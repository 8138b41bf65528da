/* Staging: work between a GPU and host memory, on the device's own stream.
 *
 * The GPU reads and writes a large block of the arena directly. Any other host memory goes through
 * the device's pinned buffers: while the GPU works on one, the CPU works on the other. Small moves
 * share a buffer. */
#ifndef TENSOR_STAGING_H
#define TENSOR_STAGING_H

#include "tensor/span.h"

/* Whether the GPU can read and write this blob of host memory directly. `blob` may be NULL. */
bool staging_is_direct(coord_device *device, struct blob *blob);

/* Either all the moves are from `device` to host memory, or all are the other way. */
coord_status staging_copy(coord_device *device, const struct move *moves, size_t count);

/* Runs a job whose inputs are `in`. The kernel reads those that are on the host from a pinned
 * buffer, so they take none of the GPU's memory. */
coord_status staging_combine(coord_device *device, const struct combine *job,
                             const struct span *in);

/* Adds up elements on the device. The kernel writes its parts to a pinned buffer. */
coord_status staging_sum(coord_device *device, coord_dtype dtype, const void *data, uint64_t count,
                         union number parts[SUM_PARTS]);

#endif
