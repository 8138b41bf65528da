#include "core/node/channel/outbox.h"

#include "base/error.h"
#include "core/wire/frame.h"
#include "tensor/bundle.h"
#include "tensor/d2h_stream.h"

#include <assert.h>
#include <stdlib.h>

/* An empty outbox keeps no more room than this. */
enum { IDLE_CAPACITY = 1 << 16 };
enum { WORTH_SPARING = 1 << 16 };

/* The attached values of one frame. */
struct attached {
  struct list node;
  coord_value value[MESSAGE_VALUES];
  uint64_t bytes;

  /* A part of a value on a GPU is copied from the GPU when it is first read. The last closes
   * `stream`. */
  struct d2h_stream *stream;
  bool is_last;

  bool is_copy, is_uncopied; /* value[0] was lent; it still is */
};

void spare_blobs_free(struct spare_blobs *spares) {
  while (spares->count)
    blob_drop(spares->at[--spares->count]);
}

static coord_status keep_copy(struct spare_blobs *spares, coord_value *to,
                              const coord_value *lent) {
  while (spares->count) {
    struct blob *spare = spares->at[--spares->count];
    if (spare->size == value_size(lent)) {
      value_pack(lent, spare->data);
      *to = value_in(spare);
      return COORD_OK;
    }
    blob_drop(spare);
  }
  return value_keep(to, lent);
}

static void free_attached(struct outbox *outbox, struct attached *attached) {
  struct blob *copy = attached->is_copy ? attached->value[0].blob : NULL;
  if (copy && copy->references == 1 && outbox->spares->count < SPARE_BLOBS)
    outbox->spares->at[outbox->spares->count++] = blob_hold(copy);
  outbox->uncopied_count -= attached->is_uncopied;
  list_remove(&attached->node);
  for (int i = 0; i < MESSAGE_VALUES; i++)
    value_drop(&attached->value[i]);
  if (attached->is_last)
    d2h_stream_close(attached->stream);
  free(attached);
}

static coord_status add_frame(struct outbox *outbox, const struct frame *frame, uint32_t size,
                              const struct message *message) {
  assert(outbox->end.offset == outbox->frames.size);
  TRY(bytes_reserve(&outbox->frames, size));
  char *to = outbox->frames.data + outbox->frames.size;
  memcpy(to, &size, sizeof size);
  frame_encode(frame, message, to);
  outbox->end.offset = outbox->frames.size += size;
  outbox->end.number++;
  return COORD_OK;
}

/* The caller fills in the values. */
static coord_status add_attached(struct outbox *outbox, const struct frame *frame,
                                 struct attached **made) {
  struct attached *attached = *made = calloc(1, sizeof *attached);
  if (!attached)
    return FAIL_MEMORY();
  for (int i = 0; i < MESSAGE_VALUES; i++)
    attached->bytes += frame->locator[i] ? frame->size[i] : 0;
  list_append(&outbox->attached, &attached->node);
  outbox->end.attached_bytes += attached->bytes;
  return COORD_OK;
}

/* The bytes are those of `whole` if it is present, and else they come from `stream`. */
static coord_status add_parts(struct outbox *outbox, int slot, uint64_t size,
                              const coord_value *whole, struct d2h_stream *stream) {
  struct attached *attached = NULL;
  for (uint64_t offset = 0; offset < size; offset += PART_BYTES_MOST) {
    struct frame frame;
    struct message part = {
        .type = MSG_PART,
        .flags = FLAG_DIRECT,
        .word = {[PART_SLOT] = slot, [PART_OFFSET] = (int64_t)offset, [PART_WHOLE] = (int64_t)size},
        .value = {{.size = size - offset < PART_BYTES_MOST ? size - offset : PART_BYTES_MOST}}};
    uint32_t frame_size = frame_measure(&frame, &part);
    frame_size -= frame_locate(&frame, 0, 1);
    TRY(add_frame(outbox, &frame, frame_size, &part));
    TRY(add_attached(outbox, &frame, &attached));
    attached->stream = stream;
    if (!stream)
      attached->value[0] = (coord_value){
          .bytes = whole->bytes + offset, .size = frame.size[0], .blob = blob_hold(whole->blob)};
  }
  if (attached)
    attached->is_last = true;
  return COORD_OK;
}

/* A value on a GPU that cannot be streamed is staged whole. */
static coord_status add_in_parts(struct outbox *outbox, int slot, const coord_value *value) {
  struct d2h_stream *stream = NULL;
  coord_value whole = {0};
  coord_status status =
      value_is_on_gpu(value) ? d2h_stream_open(value, &stream) : value_keep(&whole, value);
  if (status == COORD_LIMIT && value_is_on_gpu(value))
    status = value_stage(&whole, value, NULL);
  if (status == COORD_OK)
    status = add_parts(outbox, slot, value_size(value), &whole, stream);
  if (status != COORD_OK)
    d2h_stream_close(stream);
  value_drop(&whole);
  return status;
}

static coord_status add_large(struct outbox *outbox, struct message rest, bool uncopied) {
  struct frame frame;
  struct attached *attached = NULL;
  for (int i = 0; i < MESSAGE_VALUES; i++) {
    if (value_size(&rest.value[i]) <= PART_BYTES_MOST)
      continue;
    TRY(add_in_parts(outbox, i, &rest.value[i]));
    rest.value[i] = (coord_value){0};
  }
  uint32_t size = frame_measure(&frame, &rest);
  TRY(add_frame(outbox, &frame, size, &rest));
  if (!frame_has_attached(&frame))
    return COORD_OK;
  TRY(add_attached(outbox, &frame, &attached));
  attached->is_copy = frame.size[0] >= WORTH_SPARING && !rest.value[0].blob;
  attached->is_uncopied = attached->is_copy && uncopied && !rest.value[0].draft;
  outbox->uncopied_count += attached->is_uncopied;
  if (attached->is_uncopied)
    attached->value[0] = rest.value[0];
  else if (attached->is_copy)
    TRY(keep_copy(outbox->spares, &attached->value[0], &rest.value[0]));
  for (int i = attached->is_copy; i < MESSAGE_VALUES; i++)
    if (frame.locator[i])
      TRY(value_keep(&attached->value[i], &rest.value[i]));
  return COORD_OK;
}

static struct attached *attached_after(struct outbox *outbox, const struct list *at) {
  return list_after(&outbox->attached, at, offsetof(struct attached, node));
}

static inline coord_status add(struct outbox *outbox, const struct message *message,
                               bool uncopied) {
  struct frame frame;
  uint32_t size = frame_measure(&frame, message);
  if (!frame_has_attached(&frame))
    return add_frame(outbox, &frame, size, message);
  const struct list *last = outbox->attached.prev ? outbox->attached.prev : &outbox->attached;
  struct outbox_cursor end = outbox->end;
  coord_status status = add_large(outbox, *message, uncopied);
  if (status != COORD_OK) {
    while (attached_after(outbox, last))
      free_attached(outbox, attached_after(outbox, last));
    outbox->end = end;
    outbox->frames.size = end.offset;
  }
  if (!outbox->first.attached)
    outbox->first.attached = attached_after(outbox, last);
  if (!outbox->unsent.attached)
    outbox->unsent.attached = attached_after(outbox, last);
  return status;
}

coord_status outbox_add(struct outbox *outbox, const struct message *message) {
  return add(outbox, message, false);
}

coord_status outbox_add_uncopied(struct outbox *outbox, const struct message *message) {
  return add(outbox, message, true);
}

coord_status outbox_copy_pending(struct outbox *outbox) {
  for (struct list *at = outbox->attached.prev; outbox->uncopied_count; at = at->prev) {
    struct attached *attached = CONTAINER(at, struct attached, node);
    coord_value lent = attached->value[0];
    if (!attached->is_uncopied)
      continue;
    TRY(keep_copy(outbox->spares, &attached->value[0], &lent));
    attached->is_uncopied = false;
    outbox->uncopied_count--;
  }
  return COORD_OK;
}

static coord_status copy_from_gpu(struct attached *part, uint64_t offset) {
  struct blob *blob = NULL;
  TRY(blob_new(part->bytes, false, &blob));
  part->value[0] = value_in(blob);
  size_t size = 0;
  for (uint64_t filled = 0; filled < blob->size; filled += size) {
    const char *data = NULL;
    TRY(d2h_stream_peek(part->stream, offset + filled, &data, &size));
    size = size < blob->size - filled ? size : blob->size - filled;
    memcpy(blob->data + filled, data, size);
  }
  if (part->is_last)
    d2h_stream_close(part->stream);
  part->stream = NULL;
  return COORD_OK;
}

/* Returns what is attached to the frame that it has passed. */
static struct attached *advance(struct outbox *outbox, struct outbox_cursor *cursor) {
  assert(cursor->number < outbox->end.number && cursor->offset < outbox->end.offset);
  const char *bytes = outbox->frames.data + cursor->offset;
  struct attached *attached = frame_bytes_have_attached(bytes) ? cursor->attached : NULL;
  cursor->number++;
  cursor->offset += frame_bytes_size(bytes);
  if (attached) {
    cursor->attached = attached_after(outbox, &attached->node);
    cursor->attached_bytes += attached->bytes;
  }
  return attached;
}

coord_status outbox_read(struct outbox *outbox, struct outbox_cursor *cursor,
                         struct message *message) {
  struct frame frame;
  const char *bytes = outbox->frames.data + cursor->offset;
  TRY(frame_decode(bytes, frame_bytes_size(bytes), &frame, message));
  struct attached *attached = advance(outbox, cursor);
  if (!attached)
    return COORD_OK;
  if (attached->stream)
    TRY(copy_from_gpu(attached, (uint64_t)message->word[PART_OFFSET]));
  for (int i = 0; i < MESSAGE_VALUES; i++)
    if (frame.locator[i])
      message->value[i] = attached->value[i];
  return COORD_OK;
}

/* Moves the frames to the front, once that costs no more than writing the freed ones did. */
static void compact(struct outbox *outbox) {
  size_t freed = outbox->first.offset;
  size_t kept = outbox->end.offset - freed;
  if (freed < kept || !freed)
    return;
  memmove(outbox->frames.data, outbox->frames.data + freed, kept);
  outbox->first.offset = 0;
  outbox->unsent.offset -= freed;
  outbox->end.offset = outbox->frames.size = kept;
  if (!kept && outbox->frames.capacity > IDLE_CAPACITY)
    bytes_free(&outbox->frames);
}

void outbox_acknowledge(struct outbox *outbox, uint64_t count) {
  assert(count <= outbox->end.number);
  assert(outbox->first.number <= outbox->unsent.number &&
         outbox->unsent.number <= outbox->end.number);
  while (outbox->first.number < count) {
    struct attached *attached = advance(outbox, &outbox->first);
    if (attached)
      free_attached(outbox, attached);
  }
  if (outbox->unsent.number < count)
    outbox->unsent = outbox->first;
  compact(outbox);
}

void outbox_free(struct outbox *outbox) {
  outbox_acknowledge(outbox, outbox->end.number);
  assert(list_empty(&outbox->attached) && !outbox_bytes(outbox) && !outbox->uncopied_count);
  bytes_free(&outbox->frames);
}
