/* A message as bytes, the same on every link. All numbers are little-endian.
 *
 *     u32 size | u16 version | u8 type, status, flags, given | u16 fields | u32 worker
 *     a u64 for each bit of `fields` (those that are 0 are left out, as are `to` and `from` of a
 * direct message) the name, then each value that is inline, each padded to 8
 *
 * `size` and `version` keep their places in every version. A value that is not inline is
 * *attached*: the frame has its size and a locator, and its bytes travel as the link sees fit. */
#ifndef CORE_WIRE_FRAME_H
#define CORE_WIRE_FRAME_H

#include "core/wire/message.h"

enum {
  PROTOCOL_VERSION = 8,
  FRAME_HEAD = 16,
  FRAME_FIELDS_AT = 10,
  FRAME_FIELDS = 15,
  FIELD_LOCATORS = 12,
  INLINE_MAX = 8192,
  FRAME_MAX = 32768
};

/* How a message will be laid out. A locator is not 0 exactly if its value is attached. */
struct frame {
  uint64_t size[MESSAGE_VALUES];
  uint64_t locator[MESSAGE_VALUES];
};

/* Fills in the sizes, with a locator of 1 for each value that is too large to be inline. Returns
 * the size of the frame: a multiple of 8, and at most FRAME_MAX. */
uint32_t frame_measure(struct frame *frame, const struct message *message);

/* Attaches a value that is present. Returns by how much that makes the frame smaller. */
uint32_t frame_locate(struct frame *frame, int value, uint64_t locator);

static inline bool frame_has_attached(const struct frame *frame) {
  return frame->locator[0] | frame->locator[1] | frame->locator[2];
}

/* Writes all but the first four bytes, the size, with which the link publishes the frame. */
void frame_encode(const struct frame *frame, const struct message *message, char *to);

/* Whether a frame can have this size. */
static inline bool frame_size_valid(uint32_t size) {
  return size >= FRAME_HEAD && size <= FRAME_MAX && size % 8 == 0;
}

/* These two read a frame that this node has encoded. */
static inline uint32_t frame_bytes_size(const char *bytes) {
  uint32_t size = 0;
  memcpy(&size, bytes, sizeof size);
  return size;
}

static inline bool frame_bytes_have_attached(const char *bytes) {
  uint16_t fields = 0;
  memcpy(&fields, bytes + FRAME_FIELDS_AT, sizeof fields);
  return fields >> FIELD_LOCATORS;
}

/* Reads a frame of a valid `size`. The message borrows from `bytes`, and its attached values are
 * absent. INVALID if the frame is malformed. */
coord_status frame_decode(const char *bytes, uint32_t size, struct frame *frame,
                          struct message *message);

/* How a *short* frame begins: one cache line, so that it can be written and recognised where it
 * lies. It is a direct message, whose link says whom it is to and from, with one inline value. */
struct short_head {
  uint32_t size;
  uint16_t version;
  uint8_t type, status, flags, given;
  uint16_t fields;
  uint32_t worker;
  uint64_t id, object;
  int64_t word[3];
  uint64_t value_size;
};

enum { SHORT_FIELDS = 0x27c };

static inline uint32_t short_frame_size(uint64_t value_size) {
  return (uint32_t)(sizeof(struct short_head) + round_up(value_size, 8));
}

/* Writes what comes before `id`, but for the size, and what comes after the words. */
static inline void short_head_begin(struct short_head *head, uint8_t type, uint32_t worker,
                                    uint64_t value_size) {
  head->version = PROTOCOL_VERSION;
  head->type = type;
  head->status = head->given = 0;
  head->flags = FLAG_DIRECT;
  head->fields = SHORT_FIELDS;
  head->worker = worker;
  head->value_size = value_size;
}

/* Writes the value of a frame at `to`, and returns its head. The head is best written last, since a
 * reader that polls it pulls its cache line away from the writer. */
static inline struct short_head *short_frame_fill(char *to, const char *value, uint64_t size) {
  memset(to + short_frame_size(size) - 8, 0, 8);
  memcpy(to + sizeof(struct short_head), value, size);
  return (struct short_head *)(void *)to;
}

#endif
