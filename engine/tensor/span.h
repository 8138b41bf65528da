/* Copies and arithmetic on memory wherever it lies.
 *
 * Each call comes after the work that the streams of its spans already have, and before what they
 * are given later. When it returns, host memory has been read or written. */
#ifndef TENSOR_SPAN_H
#define TENSOR_SPAN_H

#include "tensor/device.h"

struct span {
  char *data;
  coord_device *device; /* NULL for host memory */
  void *stream;
};

static inline struct span span_of(const coord_item *tensor) {
  return (struct span){(char *)tensor->data, tensor->device, tensor->stream};
}

/* Memory that coord owns, on `device` or with NULL on the host. */
static inline struct span span_on(coord_device *device, const void *data) {
  return (struct span){(char *)data, device, device ? device->stream : NULL};
}

static inline struct span span_at(struct span span, uint64_t offset) {
  return (struct span){span.data + offset, span.device, span.stream};
}

/* On the heap if `device` is NULL. */
coord_status span_allocate(coord_device *device, uint64_t size, struct blob **blob);

/* The two ends are the same memory or lie apart, unless both are the host's. */
struct move {
  struct span to, from;
  uint64_t size;
};

/* Many moves cost less in one call: they share their events and their staging buffers. */
coord_status spans_copy(const struct move *moves, size_t count);

static inline coord_status span_copy(struct span to, struct span from, uint64_t size) {
  return spans_copy(&(struct move){to, from, size}, 1);
}

/* The rest write, or read, a span that is on a device. */

/* Sets `count` elements to the one at `element`. */
coord_status span_fill(struct span to, coord_dtype dtype, uint64_t count, const void *element);

/* As `struct combine` says, for 1 to MOST_INPUTS inputs. Those that lie elsewhere than `out` are
 * brought there first. Only COMBINE_WEIGH has `weights`. */
coord_status spans_combine(enum combine_op op, coord_dtype dtype, uint64_t count, struct span out,
                           size_t inputs, const struct span *in, const union number *weights);

coord_status span_sum(struct span from, coord_dtype dtype, uint64_t count, union number *sum);

#endif
