#include "tensor/device.h"

#include "base/error.h"

#include <stdio.h>

struct device_stats device_stats;

static _Atomic(coord_device *) started[MOST_DEVICES];

/* For each reason, 2 more than the index that was chosen, or 0. */
static atomic_int choices[RECEIVE_REASONS];
static _Atomic(coord_device *(*)(int)) find_chosen;

coord_status device_outcome(const coord_device *device, const char *call, coord_status status) {
  if (status == COORD_OK)
    return COORD_OK;
  return FAIL(status, "%s failed in %s: %s", device->name, call, device->plugin->error());
}

coord_status device_start(coord_device *device) {
  (void)snprintf(device->name, sizeof device->name, "cuda:%d", device->index);
  TRY(DEVICE_CALL(device, identify, device->uuid));
  if (!device->stream)
    TRY(DEVICE_CALL(device, stream_new, &device->stream));
  if (!device->transfer_stream)
    TRY(DEVICE_CALL(device, stream_new, &device->transfer_stream));
  if (!device->mark)
    TRY(DEVICE_CALL(device, event_new, NULL, &device->mark));
  started[device->index] = device;
  return COORD_OK;
}

coord_device *device_started(int index) {
  return index >= 0 && index < MOST_DEVICES ? started[index] : NULL;
}

coord_status stage_prepare(coord_device *device, struct stage *stage, uint64_t size) {
  if (!stage->event)
    TRY(DEVICE_CALL(device, event_new, NULL, &stage->event));
  return stage->data ? COORD_OK : DEVICE_CALL(device, pin, size, (void **)&stage->data);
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

void receiving_device_choose(enum receive_reason reason, int index,
                             coord_device *(*find)(int index)) {
  int none = 0;
  if (find)
    find_chosen = find;
  if (reason == RECEIVE_USED)
    atomic_compare_exchange_strong(&choices[reason], &none, index + 2);
  else
    choices[reason] = index + 2;
}

void device_used(coord_device *device) {
  if (device && !choices[RECEIVE_USED])
    receiving_device_choose(RECEIVE_USED, device->index, NULL);
}

int receiving_device_index(void) {
  for (int reason = RECEIVE_REASONS; reason--;)
    if (choices[reason])
      return choices[reason] - 2;
  return -1;
}

coord_device *receiving_device(void) {
  int index = receiving_device_index();
  coord_device *(*find)(int) = find_chosen;
  coord_device *device = device_started(index);
  if (!device && index >= 0 && find)
    device = find(index);
  device_used(device);
  return device;
}

void coord_device_receive_on(coord_device *device) {
  receiving_device_choose(RECEIVE_CHOSEN, coord_device_index(device), NULL);
}

const char *coord_device_name(const coord_device *device) {
  return device ? device->name : "cpu";
}

int coord_device_index(const coord_device *device) {
  return device ? device->index : -1;
}

const char *coord_path_name(coord_path path) {
  static const char *const names[COORD_PATH_COUNT] = {"local", "ipc", "peer", "staged"};
  return (unsigned)path < COORD_PATH_COUNT ? names[path] : NULL;
}

coord_status coord_device_stats_get(coord_device_stats *stats) {
  if (!stats || stats->size < offsetof(coord_device_stats, copied) || stats->size > sizeof *stats)
    return FAIL(COORD_INVALID, "coord_device_stats_get needs a struct with its own `size`");
  coord_device_stats now = {.size = stats->size,
                            .fallbacks = device_stats.fallbacks,
                            .opened = device_stats.opened,
                            .held = device_stats.held,
                            .copied = device_stats.copied,
                            .buffered = device_stats.buffered};
  for (int path = 0; path < COORD_PATH_COUNT; path++) {
    now.sent[path] = device_stats.sent[path];
    now.received[path] = device_stats.received[path];
  }
  memcpy(stats, &now, now.size);
  return COORD_OK;
}
