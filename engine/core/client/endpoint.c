#include "core/client/endpoint.h"

#include "core/client/progress.h"
#include "core/client/stopping.h"
#include "core/client/trace.h"
#include "core/client/waits.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

/* Allocates `size` zeroed bytes, and after them each primitive's state, to which it points the
 * array at `offset`. */
static void *new_with_states(size_t size, size_t offset, bool of_client) {
  size_t starts[FAMILY_COUNT];
  for (int family = 0; family < FAMILY_COUNT; family++) {
    const struct client_handlers *handlers = primitives[family].client;
    starts[family] = (size + sizeof(void *) - 1) / sizeof(void *) * sizeof(void *);
    size = starts[family] + (of_client ? handlers->client_size : handlers->endpoint_size);
  }
  char *made = calloc(1, size);
  for (int family = 0; made && family < FAMILY_COUNT; family++)
    ((void **)(void *)(made + offset))[family] = made + starts[family];
  return made;
}

coord_status endpoint_new(struct node *node) {
  node->endpoint =
      new_with_states(sizeof(struct endpoint), offsetof(struct endpoint, state), false);
  if (!node->endpoint)
    return FAIL_MEMORY();
  node->endpoint->node = node;
  return COORD_OK;
}

void endpoint_free(struct endpoint *endpoint) {
  if (!endpoint)
    return;
  endpoint_fail(endpoint, COORD_CLOSED, "the client was closed");
  for (coord_client *client;
       (client = LIST_POP(&endpoint->all_clients, coord_client, in_endpoint));)
    client_free(client);
  timer_stop(&endpoint->node->timers, &endpoint->review);
  owned_messages_free(&endpoint->early);
  tickets_free(&endpoint->tickets);
  for (coord_op *op; (op = endpoint->spare); free(op))
    endpoint->spare = op->parent;
  free(endpoint->failure_text);
  free(endpoint);
}

coord_status client_new(struct endpoint *endpoint, coord_client **client) {
  *client = new_with_states(sizeof **client, offsetof(coord_client, state), true);
  if (!*client)
    return FAIL_MEMORY();
  (*client)->endpoint = endpoint;
  list_append(&endpoint->all_clients, &(*client)->in_endpoint);
  return COORD_OK;
}

static void fail_running(coord_client *client, coord_status status, const char *text) {
  for (coord_op *op; (op = LIST_POP(&client->running, coord_op, in_client));)
    op_complete(op, FAIL(status, "%s", text));
}

void client_close(coord_client *client) {
  client->closed = true;
  fail_running(client, COORD_CLOSED, "the client was closed");
}

void client_free(coord_client *client) {
  client_close(client);
  for (coord_op *op; (op = LIST_POP(&client->finished, coord_op, in_client)) ||
                     (op = LIST_POP(&client->cancelled, coord_op, in_client));)
    op_free(op);
  for (coord_object *object; (object = LIST_POP(&client->objects, coord_object, in_client));) {
    object->references = 1;
    object_release(object);
  }
  assert(list_empty(&client->running) && list_empty(&client->notified) && !client->drain);
  trace_free(client);
  PRIMITIVES_EACH (each)
    if (each->client->free)
      each->client->free(client);
  if (client->entry.hh.tbl)
    table_remove(&client->endpoint->clients, &client->entry);
  list_remove(&client->in_endpoint);
  value_drop(&client->name_value);
  value_drop(&client->profile);
  value_drop(&client->rounds);
  free(client->unseen_text);
  free(client->name);
  free(client);
}

void endpoint_fail(struct endpoint *endpoint, coord_status status, const char *reason) {
  char text[ERROR_TEXT_MAX];
  if (!endpoint || endpoint->failure != COORD_OK)
    return;
  bool joined = node_joined(endpoint->node) && status != COORD_CLOSED;
  (void)snprintf(text, sizeof text, "%s%s", joined ? "the run is out of reach: " : "", reason);
  endpoint->failure = joined && status != COORD_LIMIT ? COORD_PEER_LOST : status;
  endpoint->failure_text = text_copy(text, strlen(text));
  LIST_EACH (coord_client, client, &endpoint->all_clients, in_endpoint) {
    client->stop = STOP_NOW;
    fail_running(client, endpoint->failure, text);
  }
}

void endpoint_refuse(struct node *node, const char *reason) {
  struct endpoint *endpoint = node->endpoint;
  coord_client *client = endpoint ? TABLE_FIRST(&endpoint->clients, coord_client, entry) : NULL;
  if (!client || endpoint->has_refused)
    return;
  endpoint->has_refused = true;
  client_report(client, "refusing", reason);
}

void endpoint_unlinked(struct endpoint *endpoint, const struct link_end *end) {
  PRIMITIVES_EACH (each)
    if (each->client->unlinked)
      each->client->unlinked(endpoint, end);
}

bool endpoint_poll(struct node *node) {
  bool changed = false;
  LIST_EACH (coord_op, op, &node->endpoint->spinning, in_line)
    changed |= handlers_of(op)->poll(op);
  return changed;
}

void endpoint_rest(struct endpoint *endpoint) {
  LIST_EACH (coord_op, op, &endpoint->spinning, in_line)
    handlers_of(op)->rest(op);
  waits_rest(endpoint);
}

static void take_reply(struct endpoint *endpoint, const struct message *reply) {
  coord_op *op = tickets_find(&endpoint->tickets, reply->id);
  if (!op || op->answerer != reply->from)
    return;
  assert(!op->done);
  if (TRACED(op->client->trace))
    trace_heard(op->client, op, reply);
  if (op->on_reply && reply->status == COORD_OK)
    op->on_reply(op, reply);
  else if (op->on_refusal && reply->status != COORD_OK)
    op->on_refusal(op, reply);
  else
    op_answer(op, reply);
}

static bool any_attaching(const struct endpoint *endpoint) {
  LIST_EACH (coord_client, client, &endpoint->all_clients, in_endpoint)
    if (!client->name)
      return true;
  return false;
}

void client_attached(coord_client *client) {
  trace_attached(client);
  progress_attached(client);
  LIST_EACH (struct owned_message, owned, &client->endpoint->early, node) {
    if (owned->message.worker != client->worker)
      continue;
    if (endpoint_receive(client->endpoint, &owned->message) != COORD_OK)
      endpoint_break(client->endpoint);
    owned_message_free(owned);
  }
}

static coord_client *client_for(const struct endpoint *endpoint, const struct message *message) {
  return TABLE_FIND(&endpoint->clients, &message->worker, sizeof message->worker, coord_client,
                    entry);
}

enum readiness endpoint_destination(struct endpoint *endpoint, const struct message *message,
                                    coord_op **op, coord_value *list) {
  const struct client_handlers *handlers = primitives[message_families[message->type]].client;
  coord_client *client = handlers->destination ? client_for(endpoint, message) : NULL;
  return client ? handlers->destination(client, message, op, list) : READY_NEVER;
}

coord_status endpoint_receive(struct endpoint *endpoint, const struct message *message) {
  if (message->type == MSG_REPLY) {
    take_reply(endpoint, message);
    return COORD_OK;
  }
  if (message->type == MSG_GONE) {
    PRIMITIVES_EACH (each)
      if (each->client->gone)
        each->client->gone(endpoint, message);
    return COORD_OK;
  }
  coord_client *client = client_for(endpoint, message);
  if (!client) /* if it has gone, the hub tells the sender */
    return any_attaching(endpoint) ? owned_message_append(&endpoint->early, message) : COORD_OK;
  if (TRACED(client->trace))
    trace_heard(client, NULL, message);
  if (message->type == MSG_STOP) {
    stopping_receive(client, (enum stop_phase)message->word[STOP_PHASE]);
    return COORD_OK;
  }
  const struct client_handlers *handlers = primitives[message_families[message->type]].client;
  return handlers->receive ? handlers->receive(client, message)
                           : FAIL(COORD_INVALID, "it sent a message that is not for a worker");
}
