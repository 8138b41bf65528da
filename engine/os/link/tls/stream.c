#include "os/link/tls/stream.h"

#include "base/error.h"
#include "core/node/channel/channel.h"

#include <assert.h>
#include <stdlib.h>

enum { IN_BUFFER = 2 * FRAME_MAX, PIECE_FRAMES = 1 << 16 };

/* A run of frames, followed by the attached values of the last one. Once it has those it is
 * `sealed`. */
struct piece {
  struct list node;
  struct bytes frames;
  coord_value attached[MESSAGE_VALUES];
  bool sealed;
};

static void free_piece(struct piece *piece) {
  list_remove(&piece->node);
  bytes_free(&piece->frames);
  for (int i = 0; i < MESSAGE_VALUES; i++)
    value_drop(&piece->attached[i]);
  free(piece);
}

static coord_status open_piece(struct stream_out *out, struct piece **piece) {
  *piece = list_empty(&out->pieces) ? NULL : CONTAINER(out->pieces.prev, struct piece, node);
  if (*piece && !(*piece)->sealed && (*piece)->frames.size < PIECE_FRAMES)
    return COORD_OK;
  if (!(*piece = calloc(1, sizeof **piece)))
    return FAIL_MEMORY();
  list_append(&out->pieces, &(*piece)->node);
  return COORD_OK;
}

static coord_status attach(struct piece *piece, const struct frame *frame,
                           const struct message *message) {
  for (int i = 0; i < MESSAGE_VALUES; i++)
    if (frame->locator[i])
      TRY(value_keep(&piece->attached[i], &message->value[i]));
  return COORD_OK;
}

static coord_status put(struct stream_out *out, const struct message *message, bool borrowed) {
  struct piece *piece = NULL;
  struct frame frame;
  uint32_t size = frame_measure(&frame, message);
  TRY(open_piece(out, &piece));
  TRY(bytes_reserve(&piece->frames, size));
  if (borrowed)
    piece->attached[0] = message->value[0];
  coord_status status =
      borrowed || !frame_has_attached(&frame) ? COORD_OK : attach(piece, &frame, message);
  if (status != COORD_OK) {
    for (int i = 0; i < MESSAGE_VALUES; i++)
      value_drop(&piece->attached[i]);
    return status;
  }
  piece->sealed = frame_has_attached(&frame);
  char *to = piece->frames.data + piece->frames.size;
  memcpy(to, &size, sizeof size);
  frame_encode(&frame, message, to);
  piece->frames.size += size;
  return COORD_OK;
}

coord_status stream_put(struct stream_out *out, const struct message *message) {
  return put(out, message, false);
}

coord_status stream_put_borrowed(struct stream_out *out, const struct message *message) {
  return put(out, message, true);
}

coord_status stream_put_frame(struct stream_out *out, const char *frame) {
  struct piece *piece = NULL;
  TRY(open_piece(out, &piece));
  return bytes_append(&piece->frames, frame, frame_bytes_size(frame));
}

static size_t piece_peek(const struct piece *piece, uint64_t position, const char **data) {
  const char *start = piece->frames.data;
  uint64_t whole = piece->frames.size;
  for (int i = 0; position >= whole; i++) {
    if (i == MESSAGE_VALUES)
      return 0;
    position -= whole;
    start = piece->attached[i].bytes;
    whole = piece->attached[i].size;
  }
  *data = start + position;
  return whole - position;
}

size_t stream_peek(struct stream_out *out, const char **data) {
  LIST_EACH (struct piece, piece, &out->pieces, node) {
    size_t size = piece_peek(piece, out->position, data);
    if (size)
      return size;
    out->position = piece->frames.size = 0;
    if (piece->sealed || piece_next) /* the last is kept for the next frames */
      free_piece(piece);
  }
  return 0;
}

void stream_consume(struct stream_out *out, size_t size) {
  assert(!list_empty(&out->pieces));
  out->position += size;
}

void stream_out_free(struct stream_out *out) {
  for (struct piece *piece; (piece = LIST_POP(&out->pieces, struct piece, node));)
    free_piece(piece);
}

coord_status stream_space(struct stream_in *in, char **space, size_t *size) {
  if (in->partial) {
    *space = (char *)in->partial->message.value[in->part].bytes + in->filled;
    *size = in->frame.size[in->part] - in->filled;
    return COORD_OK;
  }
  if (!in->buffer && !(in->buffer = malloc(IN_BUFFER)))
    return FAIL_MEMORY();
  *space = in->buffer + in->size;
  *size = IN_BUFFER - in->size;
  return COORD_OK;
}

static void deliver(struct os_link *link, struct message *message) {
  if (!link->closed)
    node_receive(link->os->node, &link->link, message);
}

/* Makes room for the next attached value, or delivers the message if it has them all. */
static coord_status next_part(struct stream_in *in, struct os_link *link) {
  in->filled = 0;
  while (++in->part < MESSAGE_VALUES) {
    if (!in->frame.locator[in->part])
      continue;
    struct message *partial = &in->partial->message;
    return channel_place(link->os->node, &link->link, partial, in->frame.size[in->part],
                         &partial->value[in->part]);
  }
  struct owned_message *owned = in->partial;
  struct message message = owned->message; /* the receiver may change what it is given */
  in->partial = NULL;
  deliver(link, &message);
  owned_message_free(owned);
  return COORD_OK;
}

static coord_status fill(struct stream_in *in, size_t size, struct os_link *link) {
  in->filled += size;
  assert(in->filled <= in->frame.size[in->part]);
  return in->filled == in->frame.size[in->part] ? next_part(in, link) : COORD_OK;
}

/* Takes one frame, or some of a value, from `data`; `*used` is 0 if more must come first. */
static coord_status take_some(struct stream_in *in, const char *data, size_t size,
                              struct os_link *link, size_t *used) {
  struct message message;
  uint32_t frame_bytes = 0;
  if (in->partial) {
    char *space = NULL;
    TRY(stream_space(in, &space, used));
    *used = *used < size ? *used : size;
    memcpy(space, data, *used);
    return fill(in, *used, link);
  }
  *used = 0;
  if (size < sizeof frame_bytes)
    return COORD_OK;
  memcpy(&frame_bytes, data, sizeof frame_bytes);
  if (!frame_size_valid(frame_bytes))
    return FAIL(COORD_INVALID, "it sent a frame of %u bytes, which cannot be", frame_bytes);
  if (size < frame_bytes)
    return COORD_OK;
  *used = frame_bytes;
  TRY(frame_decode(data, frame_bytes, &in->frame, &message));
  if (!frame_has_attached(&in->frame)) {
    deliver(link, &message);
    return COORD_OK;
  }
  TRY(owned_message_new(&message, &in->partial));
  in->part = -1;
  return next_part(in, link);
}

coord_status stream_take(struct stream_in *in, size_t size, struct os_link *link) {
  size_t at = 0;
  if (in->partial)
    return fill(in, size, link);
  in->size += size;
  assert(in->size <= IN_BUFFER);
  for (size_t used = 1; used && at < in->size; at += used)
    TRY(take_some(in, in->buffer + at, in->size - at, link, &used));
  in->size -= at;
  memmove(in->buffer, in->buffer + at, in->size);
  return COORD_OK;
}

void stream_in_free(struct stream_in *in) {
  if (in->partial)
    owned_message_free(in->partial);
  free(in->buffer);
}
