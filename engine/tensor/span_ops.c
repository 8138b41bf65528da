#include "tensor/span_ops.h"

#include "base/error.h"
#include "tensor/staging.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

static bool same_stream(struct span a, struct span b) {
  return a.device == b.device && a.stream == b.stream;
}

/* Called before work on `span` is queued on the device's own stream, which then waits for the
 * span's. */
static coord_status enter(coord_device *device, struct span span) {
  return span.device ? device_follow(device, device->stream, span.device, span.stream) : COORD_OK;
}

/* Called after that work is queued, even in part, so that the span's stream waits for it. Passes
 * `status` on. */
static coord_status leave(coord_device *device, struct span span, coord_status status) {
  coord_status left =
      span.device ? device_follow(span.device, span.stream, device, device->stream) : COORD_OK;
  if (left == COORD_OK && span.device && span.device != device) /* its memory is freed there */
    left = device_follow(span.device, span.device->stream, device, device->stream);
  return left != COORD_OK ? left : status;
}

static coord_status queue_batch(coord_device *device, void *stream, struct copies *batch) {
  coord_status status = COORD_OK;
  if (batch->count == 1)
    status = DEVICE_CALL(device, copy, stream, batch->each->to, device->index, batch->each->from,
                         batch->each->size);
  else if (batch->count)
    status = DEVICE_CALL(device, copy_many, stream, batch);
  batch->count = 0;
  return status;
}

coord_status moves_queue(coord_device *device, void *stream, const struct move *moves,
                         size_t count) {
  struct copies batch;
  batch.count = 0;
  for (const struct move *move = moves; move != moves + count; move++) {
    if (!move->size || move->to.data == move->from.data)
      continue;
    device_stats.copied += move->size;
    bool alone = move->size > SMALL_TENSOR || move->from.device != device;
    if (alone || batch.count == MOST_COPIES)
      TRY(queue_batch(device, stream, &batch));
    if (alone)
      TRY(DEVICE_CALL(device, copy, stream, move->to.data, move->from.device->index,
                      move->from.data, move->size));
    else
      batch.each[batch.count++] = (struct copy){move->to.data, move->from.data, move->size};
  }
  return queue_batch(device, stream, &batch);
}

/* Moves that all have the same two streams. */
static coord_status copy_between_streams(const struct move *moves, size_t count) {
  struct span to = moves->to;
  struct span from = moves->from;
  coord_device *device = to.device ? to.device : from.device;
  if (!device) {
    for (size_t i = 0; i < count; i++)
      if (moves[i].size)
        memmove(moves[i].to.data, moves[i].from.data, moves[i].size);
    return COORD_OK;
  }
  TRY(enter(device, to));
  TRY(enter(device, from));
  coord_status status = to.device && from.device ? moves_queue(device, device->stream, moves, count)
                                                 : staging_copy(device, moves, count);
  return leave(device, to, leave(device, from, status));
}

coord_status spans_copy(const struct move *moves, size_t count) {
  for (size_t start = 0, end = 0; start < count; start = end) {
    if (moves[end++].to.data == moves[start].from.data)
      continue;
    while (end < count && same_stream(moves[end].to, moves[start].to) &&
           same_stream(moves[end].from, moves[start].from))
      end++;
    TRY(copy_between_streams(moves + start, end - start));
  }
  return COORD_OK;
}

coord_status moves_add(struct moves *moves, struct span to, struct span from, uint64_t size) {
  TRY(ARRAY_RESERVE(moves->list, moves->capacity, moves->count + 1));
  moves->list[moves->count++] = (struct move){to, from, size};
  return COORD_OK;
}

coord_status moves_run(struct moves *moves, coord_status status) {
  if (status == COORD_OK)
    status = spans_copy(moves->list, moves->count);
  free(moves->list);
  return status;
}

coord_status span_fill(struct span to, coord_dtype dtype, uint64_t count, const void *element) {
  coord_device *device = to.device;
  size_t size = coord_dtype_size(dtype);
  uint64_t bits = 0;
  if (!count)
    return COORD_OK;
  memcpy(&bits, element, size);
  TRY(enter(device, to));
  return leave(device, to, DEVICE_CALL(device, fill, device->stream, to.data, count, size, bits));
}

/* Copies an input to a blob on the device if it is on another GPU, or if it is in a large block of
 * the arena and the device has room. `in` is then that copy. */
static coord_status fetch_input(coord_device *device, struct span *in, uint64_t size,
                                struct blob **copy) {
  if (in->device == device || (!in->device && !staging_is_direct(device, in->owner)))
    return enter(device, *in);
  coord_status status = device_allocate(device, FOR_TRANSFER, size, copy);
  if (status != COORD_OK)
    return in->device ? status : COORD_OK;
  struct span from = *in;
  *in = span_over(device, *copy);
  return span_copy(*in, from, size);
}

coord_status spans_combine(enum combine_op op, coord_dtype dtype, uint64_t count, struct span out,
                           size_t inputs, const struct span *in, const union number *weights) {
  assert(out.device && inputs >= 1 && inputs <= MOST_INPUTS);
  coord_device *device = out.device;
  struct combine combine = {op, dtype, count, (int)inputs, .out = out.data};
  struct blob *copies[MOST_INPUTS] = {0};
  if (!count)
    return COORD_OK;
  if (weights)
    memcpy(combine.weights, weights, inputs * sizeof *weights);
  struct span local[MOST_INPUTS] = {0};
  coord_status status = COORD_OK;
  for (size_t i = 0; i < inputs && status == COORD_OK; i++) {
    local[i] = in[i];
    status = fetch_input(device, &local[i], count * coord_dtype_size(dtype), &copies[i]);
    combine.in[i] = local[i].data;
  }
  if (status == COORD_OK)
    status = enter(device, out);
  if (status == COORD_OK)
    status = staging_combine(device, &combine, local);
  for (size_t i = 0; i < inputs; i++) {
    if (in[i].device == device && !same_stream(in[i], out))
      status = leave(device, in[i], status);
    blob_drop(copies[i]);
  }
  return leave(device, out, status);
}

coord_status span_sum(struct span from, coord_dtype dtype, uint64_t count, union number *sum) {
  coord_device *device = from.device;
  union number parts[SUM_PARTS];
  *sum = (union number){0};
  if (!count)
    return COORD_OK;
  TRY(enter(device, from));
  TRY(leave(device, from, staging_sum(device, dtype, from.data, count, parts)));
  *sum = parts[0];
  for (size_t i = 1; i < SUM_PARTS; i++) {
    if (coord_dtype_is_float(dtype))
      sum->real += parts[i].real;
    else
      sum->whole += parts[i].whole;
  }
  return COORD_OK;
}
