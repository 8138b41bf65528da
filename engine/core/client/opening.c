#include "core/client/opening.h"

#include <assert.h>

static void release(coord_op *open) {
  assert(open->client->opens > 0);
  if (!--open->client->opens)
    owned_messages_free(&open->client->overtaking);
}

void opening_begin(coord_op *open) {
  open->client->opens++;
  open->release = release;
}

coord_status opening_hold(coord_client *client, const struct message *message) {
  return client->opens ? owned_message_append(&client->overtaking, message) : COORD_OK;
}

coord_status opening_deliver(coord_client *client, uint64_t object,
                             coord_status (*receive)(coord_client *, const struct message *)) {
  struct list due = {0};
  coord_status status = COORD_OK;
  LIST_EACH (struct owned_message, owned, &client->overtaking, node)
    if (owned->message.object == object)
      list_move(&due, &owned->node);
  for (struct owned_message *owned; (owned = LIST_POP(&due, struct owned_message, node));
       owned_message_free(owned))
    if (status == COORD_OK)
      status = receive(client, &owned->message);
  return status;
}
