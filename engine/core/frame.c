#include "core/frame.h"

#include "base/error.h"
#include "base/limits.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "frames are written as memory is");
_Static_assert(FRAME_HEAD + 8 * FRAME_FIELDS + MAX_NAME + MESSAGE_VALUES * INLINE_MAX <= FRAME_MAX,
               "every message fits a frame");

struct head {
  uint16_t version;
  uint8_t type, status, flags, given;
  uint16_t fields;
  uint32_t worker;
};

enum { FIELD_WORDS = 4, FIELD_NAME = 8, FIELD_SIZES = 9, FIELD_LOCATORS = 12 };
_Static_assert(sizeof(struct short_head) == 64 &&
                   SHORT_FIELDS == (3 << 2 | 7 << FIELD_WORDS | 1 << FIELD_SIZES),
               "a short frame is a frame");

/* The loops over this are unrolled, which leaves one load of it. */
static inline uint64_t field_at(const struct frame *frame, const struct message *message, int i) {
  if (i < FIELD_WORDS)
    return (uint64_t[]){message->to, message->from, message->id, message->object}[i];
  if (i < FIELD_NAME)
    return (uint64_t)message->word[i - FIELD_WORDS];
  if (i == FIELD_NAME)
    return message->name_size;
  return i < FIELD_LOCATORS ? frame->size[i - FIELD_SIZES] : frame->locator[i - FIELD_LOCATORS];
}

void frame_plan(struct frame *frame, const struct message *message) {
  for (int i = 0; i < MESSAGE_VALUES; i++) {
    frame->size[i] = value_present(&message->value[i]) ? value_size(&message->value[i]) : 0;
    frame->locator[i] = frame->size[i] > INLINE_MAX;
  }
}

uint32_t frame_size(const struct frame *frame, const struct message *message) {
  uint64_t size = FRAME_HEAD + round_up(message->name_size, 8);
#pragma GCC unroll 16
  for (int i = 0; i < FRAME_FIELDS; i++)
    size += field_at(frame, message, i) ? 8 : 0;
  for (int i = 0; i < MESSAGE_VALUES; i++)
    size += frame->locator[i] ? 0 : round_up(frame->size[i], 8);
  return (uint32_t)size;
}

/* Zeroes the padding after `size` bytes at `at`, which are yet to be written, and passes it. */
static char *pad(char *at, uint64_t size) {
  char *end = at + round_up(size, 8);
  memset(end - 8, 0, 8);
  return end;
}

void frame_encode(const struct frame *frame, const struct message *message, char *to) {
  struct head head = {PROTOCOL_VERSION, message->type,  message->status,
                      message->flags,   message->given, 0,
                      message->worker};
  char *at = to + FRAME_HEAD;
#pragma GCC unroll 16
  for (int i = 0; i < FRAME_FIELDS; i++) {
    uint64_t field = field_at(frame, message, i);
    if (!field)
      continue;
    head.fields |= (uint16_t)(1 << i);
    memcpy(at, &field, 8);
    at += 8;
  }
  memcpy(to + 4, &head, sizeof head);
  if (message->name_size) {
    char *name = at;
    at = pad(at, message->name_size);
    memcpy(name, message->name, message->name_size);
  }
  for (int i = 0; i < MESSAGE_VALUES; i++) {
    if (!frame->size[i] || frame->locator[i])
      continue;
    char *value = at;
    at = pad(at, frame->size[i]);
    value_pack(&message->value[i], value);
  }
}

static coord_status malformed(void) {
  return FAIL(COORD_INVALID, "it sent a malformed frame");
}

coord_status frame_decode(const char *bytes, uint32_t size, struct frame *frame,
                          struct message *message) {
  struct head head;
  memcpy(&head, bytes + 4, sizeof head);
  if (head.version != PROTOCOL_VERSION) {
    *frame = (struct frame){0};
    *message = (struct message){.type = MSG_FOREIGN, .word = {head.version}};
    return COORD_OK;
  }
  uint64_t at = FRAME_HEAD;
  uint64_t fields[FRAME_FIELDS] = {0};
  if (head.type >= MSG_FOREIGN || head.status > COORD_CANCELLED || head.fields >> FRAME_FIELDS)
    return malformed();
  for (unsigned left = head.fields; left; left &= left - 1, at += 8) {
    if (at == size)
      return malformed();
    memcpy(&fields[__builtin_ctz(left)], bytes + at, 8);
  }
  if (fields[FIELD_NAME] > MAX_NAME)
    return malformed();
  *message = (struct message){head.type,
                              head.status,
                              head.flags,
                              head.given,
                              head.worker,
                              fields[0],
                              fields[1],
                              fields[2],
                              fields[3],
                              .name = bytes + at,
                              .name_size = (uint32_t)fields[FIELD_NAME]};
  memcpy(message->word, fields + FIELD_WORDS, sizeof message->word);
  at += round_up(message->name_size, 8);
  for (int i = 0; i < MESSAGE_VALUES; i++) {
    uint64_t part = frame->size[i] = fields[FIELD_SIZES + i];
    bool attached = (frame->locator[i] = fields[FIELD_LOCATORS + i]) != 0;
    if (at > size || part > (attached ? 2 * MAX_VALUE_BYTES : INLINE_MAX) || (attached && !part))
      return malformed();
    if (part && !attached) {
      message->value[i] = (coord_value){.bytes = bytes + at, .size = part};
      at += round_up(part, 8);
    }
  }
  return at == size ? COORD_OK : malformed();
}
