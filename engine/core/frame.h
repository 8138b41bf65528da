/* A message as bytes, the same on every link. All numbers are little-endian.
 *
 *     u32 size | u16 version | u8 type, status, flags, given | u16 fields | u32 worker
 *     a u64 for each bit of `fields` (those that are 0 are left out)
 *     the name, then each value that is inline, each padded to 8
 *
 * `size` and `version` keep their places in every version. A value that is not inline is
 * *attached*: the frame has its size and a locator, and its bytes travel as the link sees fit. */
#ifndef CORE_FRAME_H
#define CORE_FRAME_H

#include "core/message.h"

enum {
  PROTOCOL_VERSION = 2,
  FRAME_HEAD = 16,
  FRAME_FIELDS = 15,
  INLINE_MAX = 8192,
  FRAME_MAX = 32768
};

/* How a message will be laid out. A locator is not 0 exactly if its value is attached. */
struct frame {
  uint64_t size[MESSAGE_VALUES];
  uint64_t locator[MESSAGE_VALUES];
};

/* Fills in the sizes, with a locator of 1 for each value that is too large to be inline. */
void frame_plan(struct frame *frame, const struct message *message);

/* The bytes that `frame_encode` writes: a multiple of 8, and at most FRAME_MAX. */
uint32_t frame_size(const struct frame *frame, const struct message *message);

/* Writes all but the first four bytes, the size, with which the link publishes the frame. */
void frame_encode(const struct frame *frame, const struct message *message, char *to);

/* Whether a frame can have this size. */
static inline bool frame_size_valid(uint32_t size) {
  return size >= FRAME_HEAD && size <= FRAME_MAX && size % 8 == 0;
}

/* Reads a frame of a valid `size`. The message borrows from `bytes`, and its attached values are
 * absent. INVALID if the frame is malformed. */
coord_status frame_decode(const char *bytes, uint32_t size, struct frame *frame,
                          struct message *message);

#endif
