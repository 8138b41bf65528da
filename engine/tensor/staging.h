/* Copies between a GPU and ordinary host memory, through the device's pinned buffers: while the GPU
 * works on one, the host works on the other. Small moves share a buffer. */
#ifndef TENSOR_STAGING_H
#define TENSOR_STAGING_H

#include "tensor/span.h"

/* Each move is from `device` to the host, or each the other way. They run on its own stream. */
coord_status staging_download(coord_device *device, const struct move *moves, size_t count);
coord_status staging_upload(coord_device *device, const struct move *moves, size_t count);

#endif
