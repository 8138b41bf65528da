#include "core/client/opening.h"

static void release(coord_op *open) {
  if (!--open->client->opens)
    letters_free(&open->client->overtaking);
}

void opening_begin(coord_op *open) {
  open->client->opens++;
  open->release = release;
}

coord_status opening_hold(coord_client *client, const struct message *message) {
  return client->opens ? letter_post(&client->overtaking, message) : COORD_OK;
}

coord_status opening_deliver(coord_client *client, uint64_t object,
                             coord_status (*receive)(coord_client *, const struct message *)) {
  struct list due = {0};
  coord_status status = COORD_OK;
  LIST_EACH (struct letter, letter, &client->overtaking, node) {
    if (letter->message.object == object) {
      list_remove(&letter->node);
      list_append(&due, &letter->node);
    }
  }
  for (struct letter *letter; (letter = LIST_POP(&due, struct letter, node)); letter_free(letter))
    if (status == COORD_OK)
      status = receive(client, &letter->message);
  return status;
}
