#include "tensor/device.h"

#include "base/error.h"
#include "tensor/bundle.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

struct tally device_tally;

/* Its address stands for the host, where NULL stands for no choice yet. */
static coord_device host;
static _Atomic(coord_device *) home;
static _Atomic(coord_device *(*)(void)) find_home;

struct device_blob {
  struct blob blob;
  coord_device *device;
};

coord_status device_outcome(const coord_device *device, const char *call, coord_status status) {
  if (status == COORD_OK)
    return COORD_OK;
  return FAIL(status, "%s failed in %s: %s", device->name, call, device->plugin->error());
}

coord_status device_start(coord_device *device) {
  device->far = (struct far){bundle_keep, bundle_copy_tensors};
  (void)snprintf(device->name, sizeof device->name, "cuda:%d", device->index);
  TRY(DEVICE_CALL(device, identify, device->uuid));
  if (!device->stream)
    TRY(DEVICE_CALL(device, stream_new, &device->stream));
  if (!device->express)
    TRY(DEVICE_CALL(device, stream_new, &device->express));
  return device->mark ? COORD_OK : DEVICE_CALL(device, event_new, NULL, &device->mark);
}

coord_status stage_prepare(coord_device *device, struct stage *stage, uint64_t size) {
  if (!stage->event)
    TRY(DEVICE_CALL(device, event_new, NULL, &stage->event));
  return stage->data ? COORD_OK : DEVICE_CALL(device, pin, size, (void **)&stage->data);
}

static void destroy_on_device(struct blob *blob) {
  coord_device *device = ((struct device_blob *)blob)->device;
  device->plugin->release(device->index, device->stream, blob->data);
  device_tally.held -= blob->size;
  free(blob);
}

coord_status device_allocate(coord_device *device, void *stream, uint64_t size,
                             struct blob **blob) {
  struct device_blob *made = malloc(sizeof *made);
  void *data = NULL;
  if (!made)
    return FAIL_MEMORY();
  coord_status status = DEVICE_CALL(device, allocate, stream, size ? size : 1, &data);
  if (status != COORD_OK) {
    free(made);
    if (status == COORD_LIMIT)
      error_format("%s is out of memory for %" PRIu64 " bytes", device->name, size);
    return status;
  }
  *made = (struct device_blob){{1, data, size, destroy_on_device}, device};
  device_tally.held += size;
  *blob = &made->blob;
  return COORD_OK;
}

coord_status device_follow(coord_device *device, void *stream, coord_device *other, void *leader) {
  if (device == other && stream == leader)
    return COORD_OK;
  other->lock(other, true);
  coord_status status = DEVICE_CALL(other, event_record, leader, other->mark);
  if (status == COORD_OK)
    status = DEVICE_CALL(device, stream_wait, stream, other->mark);
  other->lock(other, false);
  return status;
}

coord_status device_wait(coord_device *device) {
  device->lock(device, true);
  coord_status status = DEVICE_CALL(device, event_record, device->stream, device->mark);
  if (status == COORD_OK)
    status = DEVICE_CALL(device, event_wait, device->mark);
  device->lock(device, false);
  return status;
}

void device_used(coord_device *device) {
  coord_device *none = NULL;
  if (device && !home)
    atomic_compare_exchange_strong(&home, &none, device);
}

void device_expect(coord_device *(*find)(void)) {
  find_home = find;
}

coord_device *device_home(void) {
  coord_device *(*find)(void) = find_home;
  if (!home && find) {
    device_used(find());
    find_home = NULL;
  }
  coord_device *device = home;
  return device == &host ? NULL : device;
}

void coord_device_receive_on(coord_device *device) {
  home = device ? device : &host;
}

const char *coord_device_name(const coord_device *device) {
  return device ? device->name : "cpu";
}

int coord_device_index(const coord_device *device) {
  return device ? device->index : -1;
}

coord_status coord_device_free_memory(coord_device *device, uint64_t *bytes) {
  if (!device || !bytes)
    return FAIL(COORD_INVALID, "only a GPU can be asked for its free memory");
  TRY(device_wait(device));
  return DEVICE_CALL(device, free_memory, bytes);
}

const char *coord_path_name(coord_path path) {
  static const char *const names[COORD_PATH_COUNT] = {"local", "ipc", "peer", "staged"};
  return (unsigned)path < COORD_PATH_COUNT ? names[path] : NULL;
}

coord_status coord_device_stats_get(coord_device_stats *stats) {
  if (!stats || stats->size != sizeof *stats)
    return FAIL(COORD_INVALID, "coord_device_stats_get needs a struct with its own `size`");
  for (int path = 0; path < COORD_PATH_COUNT; path++) {
    stats->sent[path] = device_tally.sent[path];
    stats->received[path] = device_tally.received[path];
  }
  stats->fallbacks = device_tally.fallbacks;
  stats->opened = device_tally.opened;
  stats->held = device_tally.held;
  return COORD_OK;
}
