#include "core/client/client.h"

#include <assert.h>
#include <stdlib.h>

coord_status client_check(const coord_client *client) {
  const struct endpoint *endpoint = client->endpoint;
  if (endpoint->failure != COORD_OK)
    return FAIL(endpoint->failure, "%s",
                endpoint->failure_text ? endpoint->failure_text : "out of memory");
  return client->closed ? FAIL(COORD_CLOSED, "the client was closed") : COORD_OK;
}

void client_report(coord_client *client, const char *kind, const char *text) {
  struct message report = {
      .type = OP_WORKER_REPORT, .flags = FLAG_QUIET, .to = HUB_ID, .worker = client->worker};
  struct draft draft;
  if (client->closed || client->endpoint->failure != COORD_OK)
    return;
  message_name(&report, kind);
  if (text)
    value_begin(&report.value[0], &draft);
  if (!text || value_add_text(&report.value[0], text) == COORD_OK)
    node_tell(client->endpoint->node, &report);
  value_drop(&report.value[0]);
}

void client_leave(coord_client *client) {
  PRIMITIVES_EACH (each)
    if (each->client->leave)
      each->client->leave(client);
}

void endpoint_send_held(struct endpoint *endpoint, uint64_t peer) {
  PRIMITIVES_EACH (each)
    if (each->client->send_held)
      each->client->send_held(endpoint, peer);
}

void object_release(coord_object *object) {
  assert(!object || object->references > 0);
  if (!object || --object->references)
    return;
  const struct client_handlers *handlers = primitives[object->family].client;
  list_remove(&object->in_client);
  if (handlers->free_handle)
    handlers->free_handle(object);
  free(object);
}
