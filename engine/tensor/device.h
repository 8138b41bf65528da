/* A GPU inside the engine. Devices belong to the process, as the CUDA runtime does, and not to an
 * engine; os/devices.c makes them.
 *
 * Coord's work on a GPU runs on the device's own stream, and memory that coord owns is ready, and
 * is freed, in that stream's order. span.h orders it against other streams. */
#ifndef TENSOR_DEVICE_H
#define TENSOR_DEVICE_H

#include "base/error.h"
#include "base/table.h"
#include "base/value.h"
#include "tensor/plugin.h"

#include <coord/device.h>

enum { MOST_DEVICES = 64, WORTH_PINNING = 8 << 20 };
enum { STAGES = 2, STAGE_BYTES = 4 << 20, LANES = 8, D2H_CHUNK = 1 << 20 };

/* A pinned buffer, and the event after which the device is done with it. */
struct stage {
  char *data;
  void *event;
};

/* The buffers of one device-to-host stream, which has them to itself while they are `taken`. */
struct lane {
  struct stage stages[STAGES];
  bool taken;
};

/* The memory that allocator.h keeps for one device. */
struct cache {
  struct table allocations; /* by address */
  struct list bins[64];     /* the freed ones, by the logarithm of their size */
  struct list freed;        /* the same ones, oldest first */
  uint64_t bytes;           /* the capacity of the freed ones */
  uint64_t tensor_bytes;    /* the part of that whose last purpose was FOR_TENSOR */
};

struct coord_device {
  struct gpu_value_ops value_ops;
  const struct plugin *plugin;
  int index;
  bool forked; /* this process is a forked child, and must not use the device */
  char name[24];
  char uuid[UUID_BYTES];
  void *stream;

  /* For copies to and from other processes, which must not queue behind this one's work. */
  void *transfer_stream;

  /* Pins a blob that is larger than WORTH_PINNING, if it is a block of the arena. Returns whether
   * it is pinned. It then stays pinned while it is held. */
  bool (*pin)(coord_device *device, struct blob *blob);

  /* The lock guards the rest. */
  void (*lock)(coord_device *device, bool take);
  void *mark; /* the event with which one stream waits for another */
  struct stage stages[STAGES];
  unsigned next_stage;
  struct lane lanes[LANES];
  struct cache cache;
};

/* Makes the streams of a device that has its plug-in, index and functions. */
coord_status device_start(coord_device *device);

/* The device of that index; NULL until it has been started. */
coord_device *device_started(int index);

/* Passes on the outcome of a plug-in's call, with a message if it failed. */
coord_status device_outcome(const coord_device *device, const char *call, coord_status status);

static inline coord_status device_forked(void) {
  return FAIL(COORD_NOT_FOUND, "this process was forked from one that had used CUDA; start it anew "
                               "instead, or fork before the first use");
}

#define DEVICE_CALL(device, call, ...)                                                             \
  ((device)->forked                                                                                \
       ? device_forked()                                                                           \
       : device_outcome(device, #call, (device)->plugin->call((device)->index, __VA_ARGS__)))

/* Gives a stage its event, and `size` pinned bytes, unless it has them. */
coord_status stage_prepare(coord_device *device, struct stage *stage, uint64_t size);

/* Makes `stream` of `device` wait for the work queued so far on `leader`, a stream of `other`. */
coord_status device_follow(coord_device *device, void *stream, coord_device *other, void *leader);

/* Waits for the work queued so far on the device's own stream. */
coord_status device_wait(coord_device *device);

/* Where tensors from a GPU are received: see coord_device_receive_on. The first returns a GPU's
 * index, or -1 for the CPU, and works without the plug-in. The second returns NULL for the CPU, or
 * if that GPU cannot be used. */
int receiving_device_index(void);
coord_device *receiving_device(void);

/* The reasons for a choice, from the weakest. The first choice for RECEIVE_USED stays. */
enum receive_reason { RECEIVE_RESERVED, RECEIVE_USED, RECEIVE_CHOSEN, RECEIVE_REASONS };

/* Records a choice. `find` starts the device of an index, or returns NULL. It may itself be NULL if
 * the device has been started. */
void receiving_device_choose(enum receive_reason reason, int index,
                             coord_device *(*find)(int index));

/* Notes that the process has a tensor there. */
void device_used(coord_device *device);

/* The counts behind coord_device_stats. */
struct device_stats {
  _Atomic uint64_t sent[COORD_PATH_COUNT], received[COORD_PATH_COUNT];
  _Atomic uint64_t fallbacks, opened, held, copied, buffered;
};

extern struct device_stats device_stats;

#endif
