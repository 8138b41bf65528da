/* A GPU inside the engine. Devices belong to the process, as the CUDA runtime does, and not to an
 * engine; os/devices.c makes them.
 *
 * Coord's work on a GPU runs on the device's own stream, and memory that coord owns is ready, and
 * is freed, in that stream's order. span.h orders it against other streams. */
#ifndef TENSOR_DEVICE_H
#define TENSOR_DEVICE_H

#include "base/value.h"
#include "tensor/plugin.h"

#include <coord/device.h>

enum { STAGES = 2, STAGE_BYTES = 4 << 20, LANES = 8, OUTFLOW_CHUNK = 1 << 20 };

/* A pinned buffer, and the event after which the device is done with it. */
struct stage {
  char *data;
  void *event;
};

/* The buffers of one outflow (outflow.h), which has them to itself while they are `taken`. */
struct lane {
  struct stage stages[STAGES];
  bool taken;
};

struct coord_device {
  struct far far;
  const struct plugin *plugin;
  int index;
  char name[24];
  char uuid[UUID_BYTES];
  void *stream;
  void *
      express; /* copies to and from other processes, which must not queue behind this one's work */

  /* The lock guards the rest. */
  void (*lock)(coord_device *device, bool take);
  void *mark; /* an event, for one stream to follow another */
  struct stage stages[STAGES];
  unsigned next_stage;
  struct lane lanes[LANES];
};

/* Makes the streams of a device that has its plug-in, index and lock. */
coord_status device_start(coord_device *device);

/* Passes on the outcome of a plug-in's call, with a message if it failed. */
coord_status device_outcome(const coord_device *device, const char *call, coord_status status);

#define DEVICE_CALL(device, call, ...)                                                             \
  device_outcome(device, #call, (device)->plugin->call((device)->index, __VA_ARGS__))

/* Gives a stage its event, and `size` pinned bytes, unless it has them. */
coord_status stage_prepare(coord_device *device, struct stage *stage, uint64_t size);

/* Memory that is ready in the order of `stream`, and is freed in that of the device's own. */
coord_status device_allocate(coord_device *device, void *stream, uint64_t size, struct blob **blob);

/* Makes `stream` of `device` wait for what `leader` of `other` has been given so far. */
coord_status device_follow(coord_device *device, void *stream, coord_device *other, void *leader);

/* Waits until the device's own stream has done what it has been given so far. */
coord_status device_wait(coord_device *device);

/* Where tensors from a GPU are received: see coord_device_receive_on. */
coord_device *device_home(void);

/* Notes that the process has a tensor there. */
void device_used(coord_device *device);

/* Has `find` name the home device, when one is first needed and none is known. */
void device_expect(coord_device *(*find)(void));

/* The counts behind coord_device_stats. */
struct tally {
  _Atomic uint64_t sent[COORD_PATH_COUNT], received[COORD_PATH_COUNT];
  _Atomic uint64_t fallbacks, opened, held;
};

extern struct tally device_tally;

#endif
