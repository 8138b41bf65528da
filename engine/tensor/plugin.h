/* The device interface: what a plug-in such as libcoord_cuda gives the engine.
 *
 * A plug-in only translates: it keeps no protocol. Any thread may call it, and finds its current
 * device unchanged afterwards. No call disturbs a graph capture. A call with a stream queues its
 * work and returns. A failure is LIMIT for want of memory, INVALID for a stream that is being
 * captured, and otherwise IO. This header is both C and C++. */
#ifndef TENSOR_PLUGIN_H
#define TENSOR_PLUGIN_H

#include <coord/tensor.h>

/* The one symbol that a plug-in exports: a `const struct plugin *(void)`. */
#define PLUGIN_ENTRY "coord_device_plugin"

enum { PLUGIN_VERSION = 2, HANDLE_BYTES = 64, UUID_BYTES = 16 };
enum { MOST_INPUTS = 64, MOST_COPIES = 128, SUM_PARTS = 512 };

/* The driver packs allocations of up to this size into shared pages, so they are never exported. */
enum { SMALL_TENSOR = 1 << 20 };

/* A thread's mode of graph capture in which it may allocate while another thread captures. */
enum { CAPTURE_RELAXED = 2 };

/* An IPC handle for memory or an event. It is valid for as long as its exporter has that. */
struct handle {
  char bytes[HANDLE_BYTES];
};

/* A whole allocation. No other in the process ever has its `id`. */
struct extent {
  char *base;
  uint64_t size, id;
};

struct copy {
  void *to;
  const void *from;
  uint64_t size;
};

/* Copies of at most SMALL_TENSOR each, which one kernel makes. */
struct copies {
  int count;
  struct copy each[MOST_COPIES];
};

/* A float for a float dtype, and otherwise an integer modulo 2^64. */
union number {
  double real;
  uint64_t whole;
};

enum combine_op { COMBINE_WEIGH, COMBINE_SUM, COMBINE_MEAN, COMBINE_MIN, COMBINE_MAX };

/* out[i] = the weighted sum, sum, mean, least or greatest of in[0][i], in[1][i] and so on, taken in
 * that order. `out` is one of the inputs or lies apart from them all. Inputs may be pinned. */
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

  /* The calling thread's current device, or 0 if it has none. */
  int (*current)(void);

  /* Sets the calling thread's mode of graph capture, and returns the one that it had. */
  int (*exchange_capture_mode)(int mode);

  coord_status (*identify)(int device, char uuid[UUID_BYTES]);
  coord_status (*free_memory)(int device, uint64_t *bytes);

  /* Whether the device's kernels can use the memory at `data`. */
  coord_status (*owns)(int device, const void *data, bool *owns);

  /* A stream that waits for no other unless it is told to. It lasts as long as the process. */
  coord_status (*stream_new)(int device, void **stream);
  coord_status (*stream_wait)(int device, void *stream, void *event);
  coord_status (*stream_query)(int device, void *stream, bool *idle);

  /* Releasing waits for all work that uses the memory. Nobody may have it open. */
  coord_status (*allocate)(int device, uint64_t size, void **data);
  void (*release)(int device, void *data);

  /* The allocation that `data` lies in, whoever made it. Fails if that cannot be exported. */
  coord_status (*locate)(int device, const void *data, struct extent *extent);
  coord_status (*export_memory)(int device, void *base, struct handle *handle);

  /* Fails in the exporter itself, and where `device` cannot reach the memory. */
  coord_status (*open_memory)(int device, const struct handle *handle, void **data);
  void (*close_memory)(int device, void *data);

  /* Allocates pinned host memory, for asynchronous copies. It lasts as long as the process. */
  coord_status (*pin)(int device, uint64_t size, void **data);

  /* Pins the pages that a range of host memory has now, for every device. */
  coord_status (*register_host)(int device, void *data, uint64_t size);
  void (*unregister_host)(int device, void *data);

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

  /* Each end is opened or the device's own. */
  coord_status (*copy_many)(int device, void *stream, const struct copies *copies);

  /* Sets `count` elements of `size` bytes to the low bytes of `bits`. */
  coord_status (*fill)(int device, void *stream, void *to, uint64_t count, size_t size,
                       uint64_t bits);
  coord_status (*combine)(int device, void *stream, const struct combine *combine);

  /* Writes SUM_PARTS numbers, in pinned memory, whose sum is that of the elements. */
  coord_status (*sum)(int device, void *stream, coord_dtype dtype, const void *data, uint64_t count,
                      union number *parts);
};

#endif
