#include "tensor/d2h_stream.h"

#include "base/error.h"
#include "tensor/bundle.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

struct d2h_stream {
  coord_value snapshot;
  coord_device *device;
  struct lane *lane;
  uint64_t size;
  uint64_t queued, arrived; /* counts of chunks */
  uint32_t segment;         /* the first that may reach into the next chunk to be queued */
};

/* The bytes [start, end) of the packed form, and where they go. */
struct chunk {
  char *to;
  uint64_t start, end;
};

static uint64_t least(uint64_t a, uint64_t b) {
  return a < b ? a : b;
}

/* Copies those bytes of `part`, which begins at offset `at`, that fall inside the chunk. */
static coord_status copy_overlap(const struct chunk *chunk, uint64_t at,
                                 const struct segment *part) {
  uint64_t from = at > chunk->start ? at : chunk->start;
  uint64_t end = least(at + part->size, chunk->end);
  if (from >= end)
    return COORD_OK;
  char *to = chunk->to + (from - chunk->start);
  if (part->device)
    return DEVICE_CALL(part->device, copy, part->device->transfer_stream, to, part->device->index,
                       part->data + (from - at), end - from);
  if (part->data)
    memcpy(to, part->data + (from - at), end - from);
  else
    memset(to, 0, end - from);
  return COORD_OK;
}

static coord_status fill(struct d2h_stream *stream, const struct chunk *chunk) {
  const struct draft *draft = stream->snapshot.draft;
  uint64_t tree_size = draft->tree.size;
  uint64_t data = stream->size - draft->data_size;
  TRY(copy_overlap(chunk, 0,
                   &(struct segment){.data = (const char *)&tree_size, .size = VALUE_HEADER}));
  TRY(copy_overlap(chunk, VALUE_HEADER,
                   &(struct segment){.data = draft->tree.data, .size = tree_size}));
  for (; stream->segment < draft->segment_count; stream->segment++) {
    const struct segment *part = &draft->segments[stream->segment];
    uint64_t gap =
        stream->segment ? data + part[-1].offset + part[-1].size : VALUE_HEADER + tree_size;
    TRY(copy_overlap(chunk, gap, &(struct segment){.size = data + part->offset - gap}));
    TRY(copy_overlap(chunk, data + part->offset, part));
    if (data + part->offset + part->size > chunk->end)
      break;
  }
  return COORD_OK;
}

/* The buffer is marked as in use even if only some of its copies were queued. */
static coord_status queue_next(struct d2h_stream *stream) {
  const struct stage *stage = &stream->lane->stages[stream->queued % STAGES];
  uint64_t start = stream->queued++ * D2H_CHUNK;
  coord_status status =
      fill(stream, &(struct chunk){stage->data, start, least(start + D2H_CHUNK, stream->size)});
  coord_status marked =
      DEVICE_CALL(stream->device, event_record, stream->device->transfer_stream, stage->event);
  return marked != COORD_OK ? marked : status;
}

coord_status d2h_stream_peek(struct d2h_stream *stream, uint64_t position, const char **data,
                             size_t *size) {
  uint64_t chunk = position / D2H_CHUNK;
  assert(stream->arrived == chunk || stream->arrived == chunk + 1);
  const struct stage *stage = &stream->lane->stages[chunk % STAGES];
  while (stream->queued < chunk + STAGES && stream->queued * D2H_CHUNK < stream->size)
    TRY(queue_next(stream));
  if (stream->arrived == chunk) {
    TRY(DEVICE_CALL(stream->device, event_wait, stage->event));
    stream->arrived++;
  }
  *data = stage->data + position % D2H_CHUNK;
  *size = least((chunk + 1) * D2H_CHUNK, stream->size) - position;
  return COORD_OK;
}

static coord_status take_lane(struct d2h_stream *stream) {
  coord_device *device = stream->device;
  device->lock(device, true);
  for (int i = 0; i < LANES && !stream->lane; i++)
    if (!device->lanes[i].taken)
      (stream->lane = &device->lanes[i])->taken = true;
  device->lock(device, false);
  if (!stream->lane)
    return FAIL(COORD_LIMIT, "%s is sending %d values already", device->name, LANES);
  for (int i = 0; i < STAGES; i++)
    TRY(stage_prepare(device, &stream->lane->stages[i], D2H_CHUNK));
  return COORD_OK;
}

/* The first chunk is fetched here, so that a GPU which has failed is the caller's error. */
static coord_status begin(struct d2h_stream *stream, const coord_value *value) {
  const char *data = NULL;
  size_t size = 0;
  TRY(take_lane(stream));
  TRY(value->blob ? value_keep(&stream->snapshot, value)
                  : bundle_make(&stream->snapshot, value, &(struct bundling){0}));
  if (value_size(&stream->snapshot) != stream->size)
    return FAIL(COORD_LIMIT, "the snapshot of a value is laid out unlike the value");
  TRY(device_wait(stream->device));
  return d2h_stream_peek(stream, 0, &data, &size);
}

coord_status d2h_stream_open(const coord_value *value, struct d2h_stream **stream) {
  struct d2h_stream *made = malloc(sizeof *made);
  if (!made)
    return FAIL_MEMORY();
  *made = (struct d2h_stream){.device = value_device(value), .size = value_size(value)};
  coord_status status = begin(made, value);
  if (status != COORD_OK) {
    d2h_stream_close(made);
    return status;
  }
  device_stats.sent[COORD_PATH_STAGED] += value_gpu_bytes(value);
  *stream = made;
  return COORD_OK;
}

void d2h_stream_close(struct d2h_stream *stream) {
  if (!stream)
    return;
  coord_device *device = stream->device;
  for (; stream->arrived < stream->queued; stream->arrived++)
    (void)device->plugin->event_wait(device->index,
                                     stream->lane->stages[stream->arrived % STAGES].event);
  value_drop(&stream->snapshot);
  if (stream->lane) {
    device->lock(device, true);
    stream->lane->taken = false;
    device->lock(device, false);
  }
  free(stream);
}
