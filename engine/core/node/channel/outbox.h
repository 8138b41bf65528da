/* The messages that a channel has sent and its peer has not acknowledged, numbered from 0.
 *
 * They are kept as frames, one after another, and their attached values by reference. A value of
 * more than PART_BYTES goes ahead of its message in MSG_PARTs, which are numbered like any other.
 * So a connection that ends loses a part of a large value at most, and not all of it. */
#ifndef CORE_NODE_CHANNEL_OUTBOX_H
#define CORE_NODE_CHANNEL_OUTBOX_H

#include "core/wire/message.h"

enum { PART_BYTES_MOST = 1 << 20, SPARE_BLOBS = 16 };

/* Words of MSG_PART. */
enum { PART_SLOT, PART_OFFSET, PART_WHOLE };

/* The place of the next message to be read. */
struct outbox_cursor {
  uint64_t number;
  size_t offset;
  struct attached *attached; /* of that message or a later one; NULL if none has any */
  uint64_t attached_bytes;   /* of all before it */
};

/* The last copies of lent values that a node's outboxes have freed. A long transfer would otherwise
 * have the system take their pages back, and clear new ones, all the time. */
struct spare_blobs {
  struct blob *at[SPARE_BLOBS];
  unsigned count;
};

void spare_blobs_free(struct spare_blobs *spares);

/* Empty when zeroed, but for `spares`. */
struct outbox {
  struct spare_blobs *spares;
  struct bytes frames;
  struct list attached;
  struct outbox_cursor first, unsent, end;
  unsigned uncopied_count;
};

/* Adds a snapshot of the message, or fails and adds nothing. Its first value may be on a GPU. */
coord_status outbox_add(struct outbox *outbox, const struct message *message);

/* The same, but a first value that is lent is not copied until `outbox_copy_pending`. */
coord_status outbox_add_uncopied(struct outbox *outbox, const struct message *message);
coord_status outbox_copy_pending(struct outbox *outbox);

/* Lends the message at a cursor that is not at the end, and moves the cursor on. It fails only if
 * memory or a GPU does. */
coord_status outbox_read(struct outbox *outbox, struct outbox_cursor *cursor,
                         struct message *message);

/* Frees the messages with numbers below `count`, which is at most that of the end. */
void outbox_acknowledge(struct outbox *outbox, uint64_t count);

void outbox_free(struct outbox *outbox);

static inline bool outbox_is_empty(const struct outbox *outbox) {
  return outbox->first.number == outbox->end.number;
}

static inline uint64_t outbox_attached_bytes(const struct outbox *outbox) {
  return outbox->end.attached_bytes - outbox->first.attached_bytes;
}

static inline uint64_t outbox_bytes(const struct outbox *outbox) {
  return outbox->end.offset - outbox->first.offset + outbox_attached_bytes(outbox);
}

#endif
