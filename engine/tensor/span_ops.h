/* Copies and arithmetic on spans, whether in host memory or on a GPU.
 *
 * Each call is ordered after the work already queued on its spans' streams, and before their later
 * work. When it returns, any host memory has been read or written. */
#ifndef TENSOR_SPAN_OPS_H
#define TENSOR_SPAN_OPS_H

#include "tensor/allocator.h"
#include "tensor/span.h"

/* Many moves cost less in one call: they share their events and their staging buffers. */
coord_status spans_copy(const struct move *moves, size_t count);

static inline coord_status span_copy(struct span to, struct span from, uint64_t size) {
  return spans_copy(&(struct move){to, from, size}, 1);
}

/* A growing list of moves. Zeroed, it is empty. */
struct moves {
  struct move *list;
  uint32_t count, capacity;
};

coord_status moves_add(struct moves *moves, struct span to, struct span from, uint64_t size);

/* Makes the moves if `status` says that all were added, and frees the list. */
coord_status moves_run(struct moves *moves, coord_status status);

/* Queues moves into the device's memory, from any GPU's, on `stream`. It orders them after no other
 * stream. Small ones share a kernel. */
coord_status moves_queue(coord_device *device, void *stream, const struct move *moves,
                         size_t count);

/* The functions below write a span that is on a GPU, or for a sum read one. */

/* Sets `count` elements to the one at `element`. */
coord_status span_fill(struct span to, coord_dtype dtype, uint64_t count, const void *element);

/* As `struct combine` says, for 1 to MOST_INPUTS inputs. They may lie anywhere.
 * Only COMBINE_WEIGH has `weights`. */
coord_status spans_combine(enum combine_op op, coord_dtype dtype, uint64_t count, struct span out,
                           size_t inputs, const struct span *in, const union number *weights);

coord_status span_sum(struct span from, coord_dtype dtype, uint64_t count, union number *sum);

#endif
