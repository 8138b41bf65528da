#include "tensor/d2h_stream.h"

#include "base/error.h"
#include "tensor/bundle.h"

#include <stdlib.h>
#include <string.h>

struct outflow {
  coord_value snapshot;
  coord_device *device;
  struct lane *lane;
  uint64_t size;
  uint64_t queued, arrived; /* counts of chunks */
  uint32_t segment;         /* the first that may reach into the next chunk to be queued */
};

/* The bytes [start, end) of the packed form, and where they go. */
struct window {
  char *to;
  uint64_t start, end;
};

static uint64_t least(uint64_t a, uint64_t b) {
  return a < b ? a : b;
}

/* Copies as much as the window shows of a part that belongs at `at`. */
static coord_status show(const struct window *window, uint64_t at, const struct segment *part) {
  uint64_t from = at > window->start ? at : window->start;
  uint64_t end = least(at + part->size, window->end);
  if (from >= end)
    return COORD_OK;
  char *to = window->to + (from - window->start);
  if (part->device)
    return DEVICE_CALL(part->device, copy, part->device->transfer_stream, to, part->device->index,
                       part->data + (from - at), end - from);
  if (part->data)
    memcpy(to, part->data + (from - at), end - from);
  else
    memset(to, 0, end - from);
  return COORD_OK;
}

static coord_status fill(struct outflow *flow, const struct window *window) {
  const struct draft *draft = flow->snapshot.draft;
  uint64_t tree_size = draft->tree.size;
  uint64_t data = flow->size - draft->data_size;
  TRY(show(window, 0, &(struct segment){.data = (const char *)&tree_size, .size = VALUE_HEADER}));
  TRY(show(window, VALUE_HEADER, &(struct segment){.data = draft->tree.data, .size = tree_size}));
  for (; flow->segment < draft->segment_count; flow->segment++) {
    const struct segment *part = &draft->segments[flow->segment];
    uint64_t gap =
        flow->segment ? data + part[-1].offset + part[-1].size : VALUE_HEADER + tree_size;
    TRY(show(window, gap, &(struct segment){.size = data + part->offset - gap}));
    TRY(show(window, data + part->offset, part));
    if (data + part->offset + part->size > window->end)
      break;
  }
  return COORD_OK;
}

/* The buffer is marked as in use even if only some of its copies were queued. */
static coord_status queue_next(struct outflow *flow) {
  const struct stage *stage = &flow->lane->stages[flow->queued % STAGES];
  uint64_t start = flow->queued++ * OUTFLOW_CHUNK;
  coord_status status =
      fill(flow, &(struct window){stage->data, start, least(start + OUTFLOW_CHUNK, flow->size)});
  coord_status marked =
      DEVICE_CALL(flow->device, event_record, flow->device->transfer_stream, stage->event);
  return marked != COORD_OK ? marked : status;
}

coord_status outflow_peek(struct outflow *flow, uint64_t position, const char **data,
                          size_t *size) {
  uint64_t chunk = position / OUTFLOW_CHUNK;
  const struct stage *stage = &flow->lane->stages[chunk % STAGES];
  while (flow->queued < chunk + STAGES && flow->queued * OUTFLOW_CHUNK < flow->size)
    TRY(queue_next(flow));
  if (flow->arrived == chunk) {
    TRY(DEVICE_CALL(flow->device, event_wait, stage->event));
    flow->arrived++;
  }
  *data = stage->data + position % OUTFLOW_CHUNK;
  *size = least((chunk + 1) * OUTFLOW_CHUNK, flow->size) - position;
  return COORD_OK;
}

static coord_status take_lane(struct outflow *flow) {
  coord_device *device = flow->device;
  device->lock(device, true);
  for (int i = 0; i < LANES && !flow->lane; i++)
    if (!device->lanes[i].taken)
      (flow->lane = &device->lanes[i])->taken = true;
  device->lock(device, false);
  if (!flow->lane)
    return FAIL(COORD_LIMIT, "%s is sending %d values already", device->name, LANES);
  for (int i = 0; i < STAGES; i++)
    TRY(stage_prepare(device, &flow->lane->stages[i], OUTFLOW_CHUNK));
  return COORD_OK;
}

/* The first chunk is fetched here, so that a GPU which has failed is the caller's error. */
static coord_status begin(struct outflow *flow, const coord_value *value) {
  const char *data = NULL;
  size_t size = 0;
  TRY(take_lane(flow));
  TRY(value->blob ? value_keep(&flow->snapshot, value)
                  : bundle_make(&flow->snapshot, value, &(struct bundling){0}));
  if (value_size(&flow->snapshot) != flow->size)
    return FAIL(COORD_LIMIT, "the snapshot of a value is laid out unlike the value");
  TRY(device_wait(flow->device));
  return outflow_peek(flow, 0, &data, &size);
}

coord_status outflow_open(const coord_value *value, struct outflow **flow) {
  struct outflow *made = malloc(sizeof *made);
  if (!made)
    return FAIL_MEMORY();
  *made = (struct outflow){.device = value_device(value), .size = value_size(value)};
  coord_status status = begin(made, value);
  if (status != COORD_OK) {
    outflow_close(made);
    return status;
  }
  device_tally.sent[COORD_PATH_STAGED] += value_far_bytes(value);
  *flow = made;
  return COORD_OK;
}

void outflow_close(struct outflow *flow) {
  if (!flow)
    return;
  coord_device *device = flow->device;
  for (; flow->arrived < flow->queued; flow->arrived++)
    (void)device->plugin->event_wait(device->index,
                                     flow->lane->stages[flow->arrived % STAGES].event);
  value_drop(&flow->snapshot);
  if (flow->lane) {
    device->lock(device, true);
    flow->lane->taken = false;
    device->lock(device, false);
  }
  free(flow);
}
