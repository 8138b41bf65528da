#include "core/client/endpoint.h"

#include "core/client/outcomes.h"
#include "core/client/stopping.h"
#include "core/client/trace.h"
#include "core/primitives/gossip/gossip.h"
#include "core/primitives/params/params.h"
#include "core/primitives/rpc/callee.h"
#include "core/primitives/rpc/caller.h"
#include "core/primitives/team/team.h"

#include <stdio.h>
#include <stdlib.h>

coord_status endpoint_new(struct node *node) {
  node->endpoint = calloc(1, sizeof *node->endpoint);
  if (!node->endpoint)
    return FAIL_MEMORY();
  node->endpoint->node = node;
  node->patience = USUAL_PATIENCE;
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
  *client = calloc(1, sizeof **client);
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

void object_release(coord_object *object) {
  if (!object || --object->references)
    return;
  list_remove(&object->in_client);
  blob_drop(object->word);
  free(object);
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
  trace_free(client);
  params_free(client);
  rpc_free(client);
  contacts_free(client);
  gossips_free(client);
  teams_free(client);
  if (client->entry.hh.tbl)
    table_remove(&client->endpoint->clients, &client->entry);
  list_remove(&client->in_endpoint);
  value_drop(&client->name_value);
  value_drop(&client->profile);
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

void endpoint_break(struct endpoint *endpoint) {
  if (endpoint->node->uplink)
    node_break(endpoint->node, endpoint->node->uplink, NULL);
  endpoint->node->broken = true;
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

void endpoint_refuse(struct endpoint *endpoint, const char *reason) {
  coord_client *client = endpoint ? TABLE_FIRST(&endpoint->clients, coord_client, entry) : NULL;
  if (!client || endpoint->has_refused)
    return;
  endpoint->has_refused = true;
  client_report(client, "refusing", reason);
}

void endpoint_unlinked(struct endpoint *endpoint, uint64_t id, const char *reason, bool lives) {
  contacts_unlinked(endpoint, id, reason, lives);
  params_unlinked(endpoint, id, reason, lives);
  LIST_EACH (coord_client, client, &endpoint->all_clients, in_endpoint) {
    gossips_unlinked(client, id, lives ? reason : NULL);
    teams_unlinked(client, id);
  }
}

/* The hub keeps an item until its value has come from another host: see primitives/queue.c. A
 * caller will never have the ticket of a lease whose value did not. */
static void settle_delivery(const coord_op *op, const struct message *reply) {
  bool goes_back = reply->status != COORD_OK && reply->word[1];
  struct message request = {.type = goes_back ? OP_QUEUE_RELEASE : OP_QUEUE_ACK,
                            .flags = FLAG_QUIET,
                            .worker = op->client->worker,
                            .to = HUB_ID,
                            .object = op->object->id,
                            .word = {reply->word[0]}};
  op->object->gave_back |= goes_back;
  node_tell(op->client->endpoint->node, &request);
}

/* It fails only if the queue is gone, which leaves the item to this reader too. */
static void confirmed(coord_op *op, const struct message *reply) {
  op_complete(op, COORD_OK);
}

static void confirm(coord_op *op, const struct message *reply) {
  struct message request = {.type = OP_QUEUE_ACK,
                            .worker = op->client->worker,
                            .to = HUB_ID,
                            .id = op->ticket,
                            .object = op->object->id,
                            .word = {reply->word[0]}};
  op->on_reply = op->on_refusal = confirmed;
  op->withdrawing = true;
  message_drop(&op->result);
  if (message_keep_in(&op->result, reply, op->room) == COORD_OK)
    node_tell(op->client->endpoint->node, &request);
  else
    endpoint_break(op->client->endpoint);
}

static void take_reply(struct endpoint *endpoint, const struct message *reply) {
  coord_op *op = tickets_find(&endpoint->tickets, reply->id);
  if (!op || op->answerer != reply->from)
    return;
  if (TRACED(op->client->trace))
    trace_heard(op->client, op, reply);
  if (op->code == OP_QUEUE_GET && reply->word[ITEM_UNCONFIRMED]) {
    confirm(op, reply);
    return;
  }
  if (reply->word[0] &&
      (op->code == OP_QUEUE_GET || (op->code == OP_QUEUE_LEASE && reply->status != COORD_OK)))
    settle_delivery(op, reply);
  if (reply->status == COORD_CLOSED && outcome_ask_again(op))
    return;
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
  coord_client *client = message->type == MSG_TEAM ? client_for(endpoint, message) : NULL;
  return client ? team_destination(client, message, op, list) : READY_NEVER;
}

coord_status endpoint_receive(struct endpoint *endpoint, const struct message *message) {
  if (message->type == MSG_REPLY) {
    take_reply(endpoint, message);
    return COORD_OK;
  }
  if (message->type == MSG_GONE) {
    contacts_gone(endpoint, message);
    return COORD_OK;
  }
  coord_client *client = client_for(endpoint, message);
  if (!client) /* if it has gone, the hub tells the sender */
    return any_attaching(endpoint) ? owned_message_append(&endpoint->early, message) : COORD_OK;
  if (TRACED(client->trace))
    trace_heard(client, NULL, message);
  if (message->type == MSG_CALL || message->type == MSG_UNCALL)
    return rpc_receive(client, message);
  if (message->type == MSG_PARAMS)
    return params_receive(client, message);
  if (message->type == MSG_TEAM)
    return team_receive(client, message);
  if (message->type != MSG_STOP)
    return gossip_receive(client, message);
  stopping_receive(client, (enum stop_phase)message->word[0]);
  return COORD_OK;
}
