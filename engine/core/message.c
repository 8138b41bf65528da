#include "core/message.h"

#include "base/error.h"

#include <stdlib.h>

coord_status message_keep(struct message *to, const struct message *from) {
  struct message kept = *from;
  memset(kept.value, 0, sizeof kept.value);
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

void message_drop(struct message *message) {
  free((char *)message->name);
  message->name = NULL;
  message->name_size = 0;
  for (int i = 0; i < MESSAGE_VALUES; i++)
    if (value_present(&message->value[i]))
      value_drop(&message->value[i]);
}

coord_status letter_new(const struct message *message, struct letter **letter) {
  struct letter *made = malloc(sizeof *made);
  if (!made)
    return FAIL_MEMORY();
  made->node = (struct list){0};
  coord_status status = message_keep(&made->message, message);
  if (status == COORD_OK)
    *letter = made;
  else
    free(made);
  return status;
}

coord_status letter_post(struct list *list, const struct message *message) {
  struct letter *letter = NULL;
  TRY(letter_new(message, &letter));
  list_append(list, &letter->node);
  return COORD_OK;
}

void letter_free(struct letter *letter) {
  list_remove(&letter->node);
  message_drop(&letter->message);
  free(letter);
}

void letters_free(struct list *list) {
  for (struct letter *letter; (letter = LIST_POP(list, struct letter, node));)
    letter_free(letter);
}
