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
    device_stats.buffered += piece.size;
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

/* The cursor `ahead` queues the GPU's copies into buffers, and `behind` follows to empty them. */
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

static coord_status copy_buffered(coord_device *device, const struct move *moves, size_t count) {
  device->lock(device, true);
  coord_status status =
      (moves->to.device ? upload : download)(device, (struct cursor){moves, moves + count, 0});
  device->lock(device, false);
  return status;
}

/* It waits even if only some were queued, since the block may be freed next. */
static coord_status copy_directly(coord_device *device, const struct move *moves, size_t count) {
  coord_status status = COORD_OK;
  for (const struct move *move = moves; move != moves + count && status == COORD_OK; move++)
    status = DEVICE_CALL(device, copy, device->stream, move->to.data, device->index,
                         move->from.data, move->size);
  coord_status waited = device_wait(device);
  return waited != COORD_OK ? waited : status;
}

bool staging_is_direct(coord_device *device, struct blob *blob) {
  return blob && blob->size > WORTH_PINNING && device->pin(device, blob);
}

static bool is_direct(coord_device *device, const struct move *move) {
  return staging_is_direct(device, move->to.device ? move->from.owner : move->to.owner);
}

coord_status staging_copy(coord_device *device, const struct move *moves, size_t count) {
  for (size_t start = 0, end = 0; start < count; start = end) {
    bool direct = is_direct(device, &moves[end++]);
    while (end < count && is_direct(device, &moves[end]) == direct)
      end++;
    TRY((direct ? copy_directly : copy_buffered)(device, moves + start, end - start));
  }
  return COORD_OK;
}

/* Queues the part of the job from byte `start` on, with `share` bytes of a buffer for each input.
 */
static coord_status combine_part(coord_device *device, struct combine part, const struct span *in,
                                 uint64_t start, uint64_t share) {
  size_t element = coord_dtype_size(part.dtype);
  uint64_t size = part.count * element - start < share ? part.count * element - start : share;
  struct stage *stage = NULL;
  TRY(next_stage(device, &stage));
  TRY(DEVICE_CALL(device, event_wait, stage->event));
  char *pinned = stage->data;
  for (int i = 0; i < part.inputs; i++) {
    part.in[i] = (const char *)part.in[i] + start;
    if (in[i].device)
      continue;
    part.in[i] = memcpy(pinned, part.in[i], size);
    pinned += share;
    device_stats.buffered += size;
  }
  part.out = (char *)part.out + start;
  part.count = size / element;
  TRY(DEVICE_CALL(device, combine, device->stream, &part));
  return DEVICE_CALL(device, event_record, device->stream, stage->event);
}

coord_status staging_combine(coord_device *device, const struct combine *job,
                             const struct span *in) {
  unsigned on_host = 0;
  for (int i = 0; i < job->inputs; i++)
    on_host += !in[i].device;
  if (!on_host)
    return DEVICE_CALL(device, combine, device->stream, job);
  uint64_t share = (uint64_t)(STAGE_BYTES / on_host / VALUE_ALIGN) * VALUE_ALIGN;
  uint64_t size = job->count * coord_dtype_size(job->dtype);
  coord_status status = COORD_OK;
  device->lock(device, true);
  for (uint64_t start = 0; start < size && status == COORD_OK; start += share)
    status = combine_part(device, *job, in, start, share);
  device->lock(device, false);
  return status;
}

static coord_status sum_to_stage(coord_device *device, coord_dtype dtype, const void *data,
                                 uint64_t count, union number parts[SUM_PARTS]) {
  struct stage *stage = NULL;
  TRY(next_stage(device, &stage));
  TRY(DEVICE_CALL(device, sum, device->stream, dtype, data, count, (void *)stage->data));
  TRY(DEVICE_CALL(device, event_record, device->stream, stage->event));
  TRY(DEVICE_CALL(device, event_wait, stage->event));
  memcpy(parts, stage->data, SUM_PARTS * sizeof *parts);
  return COORD_OK;
}

coord_status staging_sum(coord_device *device, coord_dtype dtype, const void *data, uint64_t count,
                         union number parts[SUM_PARTS]) {
  device->lock(device, true);
  coord_status status = sum_to_stage(device, dtype, data, count, parts);
  device->lock(device, false);
  return status;
}
