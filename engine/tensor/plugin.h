/* The device interface: what a plug-in such as libcoord_cuda gives the engine.
 *
 * A plug-in only translates: it keeps no protocol. Any thread may call it, and finds its current
 * device unchanged afterwards. A call with a stream queues its work and returns. A failure is LIMIT
 * for want of memory, and otherwise IO. This header is both C and C++. */
#ifndef TENSOR_PLUGIN_H
#define TENSOR_PLUGIN_H

#include <coord/tensor.h>

/* The one symbol that a plug-in exports: a `const struct plugin *(void)`. */
#define PLUGIN_ENTRY "coord_device_plugin"

enum { PLUGIN_VERSION = 1, HANDLE_BYTES = 64, UUID_BYTES = 16, MOST_INPUTS = 64, SUM_PARTS = 512 };

/* Names memory or an event to other processes, for as long as its exporter has it. */
struct handle {
  char bytes[HANDLE_BYTES];
};

/* A float for a float dtype, and otherwise an integer modulo 2^64. */
union number {
  double real;
  uint64_t whole;
};

enum combine_op { COMBINE_WEIGH, COMBINE_SUM, COMBINE_MEAN, COMBINE_MIN, COMBINE_MAX };

/* out[i] = the weighted sum, sum, mean, least or greatest of in[0][i], in[1][i] and so on, taken in
 * that order. `out` is one of the inputs or lies apart from them all. */
struct combine {
  enum combine_op op;
  coord_dtype dtype;
  uint64_t count;
  int inputs;
  void *out;
  const void *in[MOST_INPUTS];
  union number weights[MOST_INPUTS];
};

struct plugin {
  uint32_t version;

  /* Why the calling thread's latest call failed. */
  const char *(*error)(void);

  coord_status (*count)(int *count);
  coord_status (*identify)(int device, char uuid[UUID_BYTES]);
  coord_status (*free_memory)(int device, uint64_t *bytes);

  /* Whether the device's kernels can use the memory at `data`. */
  coord_status (*owns)(int device, const void *data, bool *owns);

  /* A stream that waits for no other unless it is told to. It lasts as long as the process. */
  coord_status (*stream_new)(int device, void **stream);
  coord_status (*stream_wait)(int device, void *stream, void *event);

  /* Memory that comes and goes in a stream's order. It cannot be exported. */
  coord_status (*allocate)(int device, void *stream, uint64_t size, void **data);
  void (*release)(int device, void *stream, void *data);

  /* Memory for other processes. It is released once no work uses it and nobody has it open. */
  coord_status (*allocate_shared)(int device, uint64_t size, void **data, struct handle *handle);
  void (*release_shared)(int device, void *data);

  /* Fails in the exporter itself, and where `device` cannot reach the memory. */
  coord_status (*open_memory)(int device, const struct handle *handle, void **data);
  void (*close_memory)(int device, void *data);

  /* Host memory that copies can use while the host goes on. It lasts as long as the process. */
  coord_status (*pin)(int device, uint64_t size, void **data);

  /* With a `handle`, the event is one that other processes can open. */
  coord_status (*event_new)(int device, struct handle *handle, void **event);
  coord_status (*open_event)(int device, const struct handle *handle, void **event);
  void (*event_free)(int device, void *event);
  coord_status (*event_record)(int device, void *stream, void *event);
  coord_status (*event_query)(int device, void *event, bool *done);
  coord_status (*event_wait)(int device, void *event);

  /* Each end is pinned, opened or the device's own; only `from` may be of device `source`. */
  coord_status (*copy)(int device, void *stream, void *to, int source, const void *from,
                       uint64_t size);

  /* Sets `count` elements of `size` bytes to the low bytes of `bits`. */
  coord_status (*fill)(int device, void *stream, void *to, uint64_t count, size_t size,
                       uint64_t bits);
  coord_status (*combine)(int device, void *stream, const struct combine *combine);

  /* Writes SUM_PARTS numbers, in the device's memory, whose sum is that of the elements. */
  coord_status (*sum)(int device, void *stream, coord_dtype dtype, const void *data, uint64_t count,
                      union number *parts);
};

#endif
