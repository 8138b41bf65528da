/* A device-to-host stream: the packed form of a GPU value (tensor/bundle.h), read in order, a chunk
 * at a time, from two pinned buffers. The GPU fills one while a link sends the other, so the value
 * is never whole in host memory. Its snapshot is a bundle on the GPU. */
#ifndef TENSOR_D2H_STREAM_H
#define TENSOR_D2H_STREAM_H

#include "tensor/device.h"

/* With fewer bytes than this on the GPU, copying and sending cannot overlap. */
enum { WORTH_STREAMING = 2 * D2H_CHUNK };

struct d2h_stream;

/* Takes the snapshot, and waits for it. LIMIT if the device has no room or no buffers left. */
coord_status d2h_stream_open(const coord_value *value, struct d2h_stream **stream);

/* Gives the bytes at `position`, and how many are contiguous. They are valid until a later position
 * is asked for. `position` must lie within what the last call gave, or just after it. */
coord_status d2h_stream_peek(struct d2h_stream *stream, uint64_t position, const char **data,
                             size_t *size);

void d2h_stream_close(struct d2h_stream *stream);

#endif
