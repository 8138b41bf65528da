/* Frames. A message is the same after it has been encoded and decoded; any bytes can be decoded
 * without harm; and a coordinator survives whatever sequence of frames its peers send. */
#include "core/wire/frame.h"
#include "stage.h"

enum { MOST_FRAMES = 48 };

static void check_same(const struct message *a, const struct frame *plan, const struct message *b) {
  CHECK(a->type == b->type && a->status == b->status && a->flags == b->flags);
  CHECK(a->given == b->given && a->worker == b->worker && a->to == b->to && a->from == b->from);
  CHECK(a->id == b->id && a->object == b->object && !memcmp(a->word, b->word, sizeof a->word));
  CHECK(a->name_size == b->name_size && (!a->name_size || !memcmp(a->name, b->name, a->name_size)));
  for (int i = 0; i < MESSAGE_VALUES; i++) {
    CHECK(b->value[i].size == (plan->locator[i] ? 0 : plan->size[i]));
    CHECK(!b->value[i].size || !memcmp(a->value[i].bytes, b->value[i].bytes, plan->size[i]));
  }
}

/* A message that is mostly as its sender's link would have it. Its values are kept. */
static void make_message(struct input *input, struct stage *stage, unsigned link,
                         struct message *message) {
  uint16_t parts = input_short(input);
  size_t size = 0;
  *message = (struct message){.type = input_byte(input) % MSG_FOREIGN, .to = HUB_ID};
  message->from = stage_peer(stage, link);
  message->worker = link < STAGE_LINKS ? link + 1 : 0;
  message->id = input_byte(input) % 4;
  message->object = stage->objects[input_byte(input) % STAGE_OBJECTS];
  message->name = input_text(input, &size);
  message->name_size = (uint32_t)size;
  for (int i = 0; i < MESSAGE_WORDS; i++)
    if (parts >> i & 1)
      message_give(message, i, input_integer(input));
  for (int i = 0; i < MESSAGE_VALUES; i++) {
    coord_value written;
    struct draft draft;
    if (!(parts >> (MESSAGE_WORDS + i) & 1))
      continue;
    value_begin(&written, &draft);
    input_value(input, &written);
    (void)value_keep(&message->value[i], &written);
    value_drop(&written);
  }
  if (parts >> 8 & 1) {
    message->flags = input_byte(input);
    message->status = input_byte(input) % (COORD_CANCELLED + 1);
  }
}

/* Main's own client refuses an empty name; and a large group is allowed, and only slow. */
static bool worth_delivering(const struct message *message, unsigned link) {
  if (message->type == OP_CONTROL_GROUP && message->word[0] > 100)
    return false;
  if (link < STAGE_LINKS || message->name_size || message->type >= OP_COUNT)
    return true;
  const coord_param *first = operations[message->type].public.params;
  return first->type != COORD_ARG_NAME || first->role != COORD_ARG_REQUIRED;
}

static void send_frame(struct input *input, struct stage *stage, unsigned link, bool damaged) {
  static char bytes[FRAME_MAX];
  struct message message;
  struct message decoded;
  struct frame plan;
  struct frame found;
  make_message(input, stage, link, &message);
  uint32_t size = frame_measure(&plan, &message);
  CHECK(frame_size_valid(size));
  frame_encode(&plan, &message, bytes);
  for (unsigned left = damaged ? input_byte(input) % 8 : 0; left; left--) {
    size_t at = input_short(input) % size;
    bytes[at] = (char)input_byte(input);
  }
  struct blob *copy = exact_copy(bytes, size);
  coord_status status = frame_decode(copy->data, size, &found, &decoded);
  if (!damaged) {
    CHECK(status == COORD_OK && !memcmp(&plan, &found, sizeof plan));
    if (message.flags & FLAG_DIRECT)
      message.to = message.from = 0;
    check_same(&message, &plan, &decoded);
  }
  for (int i = 0; i < MESSAGE_VALUES && status == COORD_OK; i++)
    if (found.locator[i])
      decoded.value[i] = message.value[i];
  if (status == COORD_OK && worth_delivering(&decoded, link))
    stage_deliver(stage, link, &decoded);
  blob_drop(copy);
  for (int i = 0; i < MESSAGE_VALUES; i++)
    value_drop(&message.value[i]);
}

static void decode_bytes(const uint8_t *data, uint32_t size) {
  struct frame frame;
  struct message message;
  struct message kept;
  struct blob *copy = exact_copy(data, size);
  if (frame_decode(copy->data, size, &frame, &message) == COORD_OK) {
    CHECK(message_keep(&kept, &message) == COORD_OK);
    message_drop(&kept);
  }
  blob_drop(copy);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  struct input input = {data, size};
  struct stage stage;
  if (frame_size_valid((uint32_t)size))
    decode_bytes(data, (uint32_t)size);
  stage_open(&stage);
  for (int i = 0; i < MOST_FRAMES && input.left; i++) {
    uint8_t step = input_byte(&input);
    unsigned link = (step & 7) % (STAGE_LINKS + 1);
    if (step >= 248)
      stage_pass_time(&stage, SECOND);
    else if (step >= 240 && link < STAGE_LINKS && !stage.closed[link])
      node_link_ended(&stage.node, &stage.links[link], COORD_PEER_LOST, "it has ended");
    else
      send_frame(&input, &stage, link, step >= 208 && link < STAGE_LINKS);
  }
  stage_close(&stage);
  return 0;
}
