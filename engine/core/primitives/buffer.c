/* Message buffers: the latest value of each slot, with a version that only rises. A writer never
 * waits, and a reader gets a reference to a value that never changes. */
#include "base/compare.h"
#include "base/limits.h"
#include "core/client/client.h"
#include "core/hub/objects.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* Words of the requests. The result of a put and of a get is a version. */
enum { OPEN_SLOTS };
enum { SLOT_INDEX, PUT_VERSION = 1, GET_AFTER = 1 };

struct slot {
  struct entry entry;
  int64_t index, version;
  coord_value value;
};

struct buffer {
  struct object object;
  int64_t size;
  struct table slots; /* those that have been written */
};

static coord_status create(struct request *request) {
  return object_size_option(request, OPEN_SLOTS, "slots", MAX_SLOTS,
                            &((struct buffer *)request->object)->size);
}

static void free_buffer(struct hub *hub, struct object *object) {
  struct buffer *buffer = (struct buffer *)object;
  TABLE_EACH (struct slot, slot, &buffer->slots, entry) {
    table_remove(&buffer->slots, &slot->entry);
    value_drop(&slot->value);
    free(slot);
  }
}

static struct slot *find_slot(const struct request *request) {
  const struct buffer *buffer = (struct buffer *)request->object;
  return TABLE_FIND(&buffer->slots, &request->message.word[SLOT_INDEX], sizeof(int64_t),
                    struct slot, entry);
}

static coord_status put(struct request *request, struct slot *slot) {
  struct buffer *buffer = (struct buffer *)request->object;
  const struct message *message = &request->message;
  if (!slot && !(slot = TABLE_NEW(&buffer->slots, &message->word[SLOT_INDEX], struct slot, index)))
    return FAIL_MEMORY();
  int64_t version =
      message_word_or(message, PUT_VERSION, slot->version + (slot->version < INT64_MAX));
  if (version <= slot->version)
    return FAIL(COORD_INVALID,
                "slot %" PRId64 " of buffer '%s' is at version %" PRId64
                ", so a new version must be higher, not %" PRId64,
                slot->index, OBJECT_NAME(&buffer->object), slot->version, version);
  coord_value value;
  TRY(value_keep(&value, &message->value[0]));
  value_drop(&slot->value);
  slot->value = value;
  request->hub->reply.word[RESULT] = slot->version = version;
  if (!list_empty(&buffer->object.requests))
    hub_wake(request->hub, buffer->object.id, &slot->index, sizeof slot->index);
  return COORD_OK;
}

static coord_status handle(struct request *request) {
  const struct buffer *buffer = (struct buffer *)request->object;
  const struct message *message = &request->message;
  TRY(object_check_index(&buffer->object, "slot", message->word[SLOT_INDEX], buffer->size));
  struct slot *slot = find_slot(request);
  if (message->type == OP_BUFFER_PUT)
    return put(request, slot);
  if (!slot || !slot->version || slot->version <= message->word[GET_AFTER])
    return request_wait(request, buffer->object.id, &message->word[SLOT_INDEX], sizeof(int64_t));
  request->hub->reply.word[RESULT] = slot->version;
  return value_keep(&request->hub->reply.value[0], &slot->value);
}

static void describe(struct request *request, char *text, size_t size) {
  const struct slot *slot = find_slot(request);
  (void)snprintf(text, size,
                 "slot %" PRId64 " of buffer '%s' to pass version %" PRId64 " (it is at %" PRId64
                 ")",
                 request->message.word[SLOT_INDEX], OBJECT_NAME(request->object),
                 request->message.word[GET_AFTER], slot ? slot->version : 0);
}

const struct handlers buffer_handlers = {.handle = handle,
                                         .describe = describe,
                                         .size = sizeof(struct buffer),
                                         .create = create,
                                         .free = free_buffer};

/* The client's half. */

enum { ARG_INTO = 2 };

static void fill(coord_op *op, const struct message *reply) {
  coord_status status = values_copy_tensors(op->state, &reply->value[0]);
  if (status == COORD_MISMATCH)
    error_format("`into` does not fit the value in buffer '%s': %s", op->object->name,
                 coord_error_message());
  op->result.word[RESULT] = reply->word[RESULT];
  op_complete(op, status);
}

static coord_status begin(coord_op *op, const coord_start *start) {
  if (op->code == OP_BUFFER_GET && start->args[ARG_INTO].given) {
    TRY(op_hold_tensors(op, start->args[ARG_INTO].value));
    op->on_reply = fill;
  }
  return op_ask(op, start);
}

const struct client_handlers buffer_client = {.begin = begin};
