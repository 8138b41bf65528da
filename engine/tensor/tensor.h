/* A tensor inside the engine: a shape over memory that a blob holds or a caller lends. */
#ifndef TENSOR_TENSOR_H
#define TENSOR_TENSOR_H

#include "tensor/span_ops.h"

struct coord_tensor {
  coord_dtype dtype;
  bool frozen; /* the memory is a received value's: coord_tensor_edit copies it first */
  bool marked;
  bool from_device; /* it is in host memory, but was sent from a GPU */
  char *data;
  struct blob *owner; /* NULL for the caller's memory */
  coord_device *device;
  void *stream;
  uint64_t count;
  size_t dims;
  uint64_t shape[];
};

static inline struct span tensor_span(const coord_tensor *tensor) {
  return (struct span){tensor->data, tensor->device, tensor->stream, tensor->owner};
}

#endif
