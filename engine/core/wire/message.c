#include "core/wire/message.h"

#include "base/error.h"

#include <stdlib.h>

coord_status message_keep(struct message *to, const struct message *from) {
  struct message kept = *from;
  memset(kept.value, 0, sizeof kept.value);
  kept.in_room = false;
  kept.name = from->name_size ? text_copy(from->name, from->name_size) : NULL;
  coord_status status = from->name_size && !kept.name ? FAIL_MEMORY() : COORD_OK;
  for (int i = 0; i < MESSAGE_VALUES && status == COORD_OK; i++)
    if (value_present(&from->value[i]))
      status = value_keep(&kept.value[i], &from->value[i]);
  if (status != COORD_OK)
    message_drop(&kept);
  *to = kept;
  return status;
}

static bool fits_a_room(const struct message *message) {
  uint64_t size = message->name_size + 1;
#pragma GCC unroll 4
  for (int i = 0; i < MESSAGE_VALUES; i++) {
    if (value_present(&message->value[i]) && !value_is_lent_tree(&message->value[i]))
      return false;
    size += message->value[i].size;
  }
  return size <= MESSAGE_ROOM;
}

coord_status message_keep_in(struct message *to, const struct message *from, char *room) {
  if (!fits_a_room(from))
    return message_keep(to, from);
  to->type = from->type;
  to->status = from->status;
  to->flags = from->flags;
  to->given = from->given;
  to->worker = from->worker;
  to->to = from->to;
  to->from = from->from;
  to->id = from->id;
  to->object = from->object;
#pragma GCC unroll 4
  for (int i = 0; i < MESSAGE_WORDS; i++)
    to->word[i] = from->word[i];
  to->in_room = true;
  to->name_size = from->name_size;
#pragma GCC unroll 4
  for (int i = 0; i < MESSAGE_VALUES; i++) {
    uint64_t size = to->value[i].size = from->value[i].size;
    to->value[i].bytes = size ? memcpy(room, from->value[i].bytes, size) : NULL;
    to->value[i].blob = NULL;
    to->value[i].draft = NULL;
    room += size;
  }
  to->name = to->name_size ? memcpy(room, from->name, to->name_size) : NULL;
  room[to->name_size] = '\0';
  return COORD_OK;
}

coord_status message_name_in(struct message *message, const char *name, size_t size, char *room) {
  message->name_size = (uint32_t)size;
  message->in_room = size < MESSAGE_ROOM;
  if (!message->in_room)
    return (message->name = text_copy(name, size)) ? COORD_OK : FAIL_MEMORY();
  room[size] = '\0';
  message->name = memcpy(room, name, size);
  return COORD_OK;
}

void message_drop(struct message *message) {
  if (message->name && !message->in_room)
    free((char *)message->name);
  message->in_room = false;
  message->name = NULL;
  message->name_size = 0;
#pragma GCC unroll 4
  for (int i = 0; i < MESSAGE_VALUES; i++) {
    if (message->value[i].blob || message->value[i].draft)
      value_drop(&message->value[i]);
    message->value[i].bytes = NULL;
    message->value[i].size = 0;
  }
}

coord_status owned_message_new(const struct message *message, struct owned_message **owned) {
  struct owned_message *made = malloc(sizeof *made);
  if (!made)
    return FAIL_MEMORY();
  made->node = (struct list){0};
  coord_status status = message_keep(&made->message, message);
  if (status == COORD_OK)
    *owned = made;
  else
    free(made);
  return status;
}

coord_status owned_message_append(struct list *list, const struct message *message) {
  struct owned_message *owned = NULL;
  TRY(owned_message_new(message, &owned));
  list_append(list, &owned->node);
  return COORD_OK;
}

void owned_message_free(struct owned_message *owned) {
  list_remove(&owned->node);
  message_drop(&owned->message);
  free(owned);
}

void owned_messages_free(struct list *list) {
  for (struct owned_message *owned; (owned = LIST_POP(list, struct owned_message, node));)
    owned_message_free(owned);
}

void operation_marshal(const coord_operation *operation, const coord_arg *args,
                       struct message *message) {
  message->type = (uint8_t)opcode_of(operation);
  for (const coord_param *param = operation->params; param->name; param++, args++) {
    if (!args->given || param->slot == SLOT_LOCAL)
      continue;
    if (param->type == COORD_ARG_NAME) {
      message->name = args->text;
      message->name_size = (uint32_t)args->size;
    } else if (param->type != COORD_ARG_VALUE) {
      message_give(message, param->slot, args->integer); /* a float travels as its bits */
    } else if (args->value) {
      message->value[param->slot] = *args->value;
    }
  }
}

void operation_results(const coord_operation *operation, const struct message *reply,
                       coord_arg *results) {
  for (const coord_param *param = operation->results; param->name; param++, results++) {
    if (param->type == COORD_ARG_NAME)
      *results = (coord_arg){true, .text = reply->name ? reply->name : "", reply->name_size};
    else if (param->type == COORD_ARG_VALUE)
      *results = (coord_arg){param->role == COORD_ARG_REQUIRED ||
                                 value_present(&reply->value[param->slot]),
                             .value = &reply->value[param->slot]};
    else
      *results = (coord_arg){param->role == COORD_ARG_REQUIRED || message_has(reply, param->slot),
                             .integer = reply->word[param->slot]};
  }
}
