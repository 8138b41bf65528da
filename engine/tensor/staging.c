#include "tensor/staging.h"

#include "base/error.h"

#include <string.h>

/* A place in a list of moves. */
struct cursor {
  const struct move *move, *end;
  uint64_t done;
};

static bool finished(struct cursor *cursor) {
  for (; cursor->move != cursor->end && cursor->done == cursor->move->size; cursor->move++)
    cursor->done = 0;
  return cursor->move == cursor->end;
}

/* The next piece that fits in a buffer of which `used` bytes are taken; false if none does. */
static bool next_piece(struct cursor *cursor, uint64_t used, struct move *piece) {
  if (finished(cursor) || used >= STAGE_BYTES)
    return false;
  uint64_t left = cursor->move->size - cursor->done;
  *piece = (struct move){span_at(cursor->move->to, cursor->done),
                         span_at(cursor->move->from, cursor->done),
                         left < STAGE_BYTES - used ? left : STAGE_BYTES - used};
  cursor->done += piece->size;
  return true;
}

static uint64_t after(uint64_t used, uint64_t size) {
  return round_up(used + size, VALUE_ALIGN);
}

static coord_status next_stage(coord_device *device, struct stage **next) {
  *next = &device->stages[device->next_stage++ % STAGES];
  return stage_prepare(device, *next, STAGE_BYTES);
}

/* Queues the copies for one buffer. It is marked as in use even if only some were queued. */
static coord_status queue(coord_device *device, struct stage *stage, struct cursor *cursor) {
  struct move piece;
  coord_status status = COORD_OK;
  for (uint64_t used = 0; next_piece(cursor, used, &piece); used = after(used, piece.size)) {
    char *pinned = stage->data + used;
    bool upload = piece.to.device;
    if (upload)
      memcpy(pinned, piece.from.data, piece.size);
    status = DEVICE_CALL(device, copy, device->stream, upload ? piece.to.data : pinned,
                         device->index, upload ? pinned : piece.from.data, piece.size);
    if (status != COORD_OK)
      break;
  }
  coord_status marked = DEVICE_CALL(device, event_record, device->stream, stage->event);
  return marked != COORD_OK ? marked : status;
}

static coord_status upload(coord_device *device, struct cursor cursor) {
  while (!finished(&cursor)) {
    struct stage *stage = NULL;
    TRY(next_stage(device, &stage));
    TRY(DEVICE_CALL(device, event_wait, stage->event));
    TRY(queue(device, stage, &cursor));
  }
  return COORD_OK;
}

/* `ahead` has the GPU fill buffers, and `behind` follows it to empty them. */
static coord_status download(coord_device *device, struct cursor ahead) {
  struct cursor behind = ahead;
  unsigned first = device->next_stage;
  struct move piece;
  for (size_t queued = 0, emptied = 0; !finished(&behind); emptied++) {
    for (; queued - emptied < STAGES && !finished(&ahead); queued++) {
      struct stage *next = NULL;
      TRY(next_stage(device, &next));
      TRY(queue(device, next, &ahead));
    }
    const struct stage *stage = &device->stages[(first + emptied) % STAGES];
    TRY(DEVICE_CALL(device, event_wait, stage->event));
    for (uint64_t used = 0; next_piece(&behind, used, &piece); used = after(used, piece.size))
      memcpy(piece.to.data, stage->data + used, piece.size);
  }
  return COORD_OK;
}

coord_status staging_download(coord_device *device, const struct move *moves, size_t count) {
  device->lock(device, true);
  coord_status status = download(device, (struct cursor){moves, moves + count, 0});
  device->lock(device, false);
  return status;
}

coord_status staging_upload(coord_device *device, const struct move *moves, size_t count) {
  device->lock(device, true);
  coord_status status = upload(device, (struct cursor){moves, moves + count, 0});
  device->lock(device, false);
  return status;
}
