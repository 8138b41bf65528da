/* The packed form of a far value (tensor/bundle.h), read in order and a chunk at a time, straight
 * from two pinned buffers: the GPU fills one while a link sends the other. So the value is never
 * whole in host memory. Its snapshot is a bundle, on the GPU. */
#ifndef TENSOR_D2H_STREAM_H
#define TENSOR_D2H_STREAM_H

#include "tensor/device.h"

/* With fewer bytes than this on the GPU, there is nothing to overlap. */
enum { WORTH_AN_OUTFLOW = 2 * OUTFLOW_CHUNK };

struct outflow;

/* Takes the snapshot, and waits for it. LIMIT if the device has no room or no buffers left. */
coord_status outflow_open(const coord_value *value, struct outflow **flow);

/* The bytes at `position`, and how many there are in a row. They stay until a later position is
 * asked for. A position lies within what the last call gave, or just after it. */
coord_status outflow_peek(struct outflow *flow, uint64_t position, const char **data, size_t *size);

void outflow_close(struct outflow *flow);

#endif
