#include "core/wire/frame.h"

#include "base/error.h"
#include "base/limits.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "frames are written as memory is");
_Static_assert(FRAME_HEAD + 8 * FRAME_FIELDS + MAX_NAME + MESSAGE_VALUES * INLINE_MAX <= FRAME_MAX,
               "every message fits a frame");

enum { FIELD_ID = 2, FIELD_WORDS = 4, FIELD_NAME = 8, FIELD_SIZES = 9 };

struct head {
  uint16_t version;
  uint8_t type, status, flags, given;
  uint16_t fields;
  uint32_t worker;
};

_Static_assert(sizeof(struct short_head) == 64 &&
                   SHORT_FIELDS == (3 << 2 | 7 << FIELD_WORDS | 1 << FIELD_SIZES),
               "a short frame is a frame");

/* The loops that call this are unrolled, so each call compiles to one load. */
static inline uint64_t field_at(const struct frame *frame, const struct message *message, int i) {
  if (i < FIELD_ID)
    return message->flags & FLAG_DIRECT ? 0 : (uint64_t[]){message->to, message->from}[i];
  if (i < FIELD_WORDS)
    return i == FIELD_ID ? message->id : message->object;
  if (i < FIELD_NAME)
    return (uint64_t)message->word[i - FIELD_WORDS];
  if (i == FIELD_NAME)
    return message->name_size;
  return i < FIELD_LOCATORS ? frame->size[i - FIELD_SIZES] : frame->locator[i - FIELD_LOCATORS];
}

uint32_t frame_measure(struct frame *frame, const struct message *message) {
  uint64_t size = FRAME_HEAD + round_up(message->name_size, 8);
#pragma GCC unroll 16
  for (int i = 0; i < FIELD_SIZES; i++)
    size += field_at(frame, message, i) ? 8 : 0;
#pragma GCC unroll 4
  for (int i = 0; i < MESSAGE_VALUES; i++) {
    uint64_t part = frame->size[i] = value_size(&message->value[i]);
    frame->locator[i] = part > INLINE_MAX;
    if (part)
      size += 8 + (part > INLINE_MAX ? 8 : round_up(part, 8));
  }
  return (uint32_t)size;
}

uint32_t frame_locate(struct frame *frame, int value, uint64_t locator) {
  bool was_inline = !frame->locator[value];
  frame->locator[value] = locator;
  return was_inline ? (uint32_t)round_up(frame->size[value], 8) - 8 : 0;
}

/* Zeroes the padding after `size` bytes at `at`, which are yet to be written, and passes it. */
static char *pad(char *at, uint64_t size) {
  char *end = at + round_up(size, 8);
  memset(end - 8, 0, 8);
  return end;
}

void frame_encode(const struct frame *frame, const struct message *message, char *to) {
  unsigned fields = 0;
  char *at = to + FRAME_HEAD;
#pragma GCC unroll 16
  for (int i = 0; i < FRAME_FIELDS; i++) {
    uint64_t field = field_at(frame, message, i);
    if (!field)
      continue;
    fields |= 1U << i;
    memcpy(at, &field, 8);
    at += 8;
  }
  *(struct head *)(void *)(to + 4) =
      (struct head){PROTOCOL_VERSION, message->type,    message->status, message->flags,
                    message->given,   (uint16_t)fields, message->worker};
  if (message->name_size) {
    char *name = at;
    at = pad(at, message->name_size);
    memcpy(name, message->name, message->name_size);
  }
#pragma GCC unroll 4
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

/* The next field, or 0 if the lowest of `*present` says that it was left out. */
static inline uint64_t next_field(const char **at, unsigned *present) {
  uint64_t field = 0;
  if (*present & 1) {
    memcpy(&field, *at, 8);
    *at += 8;
  }
  *present >>= 1;
  return field;
}

/* `__builtin_popcount` is a call, unless the build is for processors that are known to have it. */
static unsigned count_bits(unsigned bits) {
  bits -= bits >> 1 & 0x5555;
  bits = (bits & 0x3333) + (bits >> 2 & 0x3333);
  bits = (bits + (bits >> 4)) & 0x0f0f;
  return (bits + (bits >> 8)) & 0x1f;
}

coord_status frame_decode(const char *bytes, uint32_t size, struct frame *frame,
                          struct message *message) {
  struct head head;
  memcpy(&head, bytes + 4, sizeof head);
  if (head.version != PROTOCOL_VERSION) {
    *frame = (struct frame){0};
    *message = (struct message){.type = MSG_FOREIGN, .word = {[FOREIGN_VERSION] = head.version}};
    return COORD_OK;
  }
  unsigned present = head.fields;
  uint64_t at = FRAME_HEAD + 8 * count_bits(present);
  if (head.type >= MSG_FOREIGN || head.status > COORD_CANCELLED || present >> FRAME_FIELDS ||
      at > size)
    return malformed();
  const char *field = bytes + FRAME_HEAD;
  message->type = head.type;
  message->status = head.status;
  message->flags = head.flags;
  message->given = head.given;
  message->worker = head.worker;
  message->to = next_field(&field, &present);
  message->from = next_field(&field, &present);
  message->id = next_field(&field, &present);
  message->object = next_field(&field, &present);
#pragma GCC unroll 4
  for (int i = 0; i < MESSAGE_WORDS; i++)
    message->word[i] = (int64_t)next_field(&field, &present);
  uint64_t name_size = next_field(&field, &present);
  if (name_size > MAX_NAME)
    return malformed();
  message->name = bytes + at;
  message->name_size = (uint32_t)name_size;
  message->in_room = false;
  at += round_up(name_size, 8);
#pragma GCC unroll 4
  for (int i = 0; i < MESSAGE_VALUES; i++)
    frame->size[i] = next_field(&field, &present);
#pragma GCC unroll 4
  for (int i = 0; i < MESSAGE_VALUES; i++) {
    uint64_t part = frame->size[i];
    bool attached = (frame->locator[i] = next_field(&field, &present)) != 0;
    message->value[i] = (coord_value){0};
    if (attached ? !part || part > 2 * MAX_VALUE_BYTES : part > INLINE_MAX || at > size)
      return malformed();
    if (part && !attached) {
      message->value[i].bytes = bytes + at;
      message->value[i].size = part;
      at += round_up(part, 8);
    }
  }
  return at == size ? COORD_OK : malformed();
}
