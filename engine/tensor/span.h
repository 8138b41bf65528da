/* A span is an address in CPU memory or on a GPU, with the stream on which that memory is ready.
 * span_ops.h has the operations on spans. */
#ifndef TENSOR_SPAN_H
#define TENSOR_SPAN_H

#include "tensor/device.h"

struct span {
  char *data;
  coord_device *device; /* NULL for host memory */
  void *stream;
  struct blob *owner; /* may be NULL; with it, a GPU can use a block of the arena directly */
};

static inline struct span span_of(const coord_item *tensor) {
  return (struct span){(char *)tensor->data, tensor->device, tensor->stream, NULL};
}

/* Like `span_of`, for a tensor that has been read from `value`. */
static inline struct span span_within(const coord_value *value, const coord_item *tensor) {
  struct span span = span_of(tensor);
  span.owner = value->draft ? NULL : value->blob;
  return span;
}

static inline struct span span_in(const struct segment *segment) {
  return (struct span){(char *)segment->data, segment->device, segment->stream, segment->owner};
}

static inline struct segment segment_at(struct span span, uint64_t size) {
  return (struct segment){span.data, size, 0, span.owner, false, span.device, span.stream};
}

/* A span over memory that coord owns: on `device`, or with NULL in host memory. */
static inline struct span span_on(coord_device *device, const void *data) {
  return (struct span){(char *)data, device, device ? device->stream : NULL, NULL};
}

static inline struct span span_over(coord_device *device, struct blob *blob) {
  return (struct span){blob->data, device, device ? device->stream : NULL, blob};
}

static inline struct span span_at(struct span span, uint64_t offset) {
  span.data += offset;
  return span;
}

/* A copy. Unless both ends are in host memory, they must be identical or not overlap. */
struct move {
  struct span to, from;
  uint64_t size;
};

#endif
