#include "core/roles.h"

#include "core/bulk/object_store.h"
#include "core/client/endpoint.h"
#include "core/gpu/path.h"
#include "core/hub/hosts.h"
#include "core/hub/hub.h"
#include "core/node/agent.h"

#include <stdlib.h>

static coord_status receive(struct node *node, struct message *message) {
  if (message->type < MSG_SPAWN && node->hub)
    return hub_receive(node->hub, message);
  if (message->type >= MSG_FETCH && message->type < MSG_REPLY && (node->agent || node->hub))
    return object_store_receive(node, message);
  if (message->type >= MSG_REPLY && message->type < MSG_HELLO)
    return message->type == MSG_IPC || node->gpu_senders.head
               ? gpu_receive(node, message)
               : endpoint_receive(node->endpoint, message);
  return FAIL(COORD_INVALID, "it sent a message of type %d, which is not for this node",
              message->type);
}

/* Large values stay in the host's object store on their way to the hub, and are put back into the
 * replies that come from it. */
static coord_status intercept(struct node *node, const struct link *link, struct message *message,
                              bool *taken) {
  if (link != node->uplink)
    return is_for_object_store(message) ? object_store_keep(node, message) : COORD_OK;
  if ((*taken = message->flags & FLAG_REF))
    object_store_deliver(node, message);
  return COORD_OK;
}

static void unlinked(struct node *node, const struct link_end *end) {
  if (node->hub && end->was_linked)
    hub_unlinked(node->hub, end->peer, end->reason);
  object_store_unlinked(node, end->peer, end->lives ? end->reason : NULL);
  if (end->was_to_run)
    endpoint_fail(node->endpoint, end->status, end->reason);
  else
    endpoint_unlinked(node->endpoint, end);
}

static void has_room(struct node *node, uint64_t peer) {
  endpoint_send_held(node->endpoint, peer);
}

static void fail(struct node *node, coord_status status, const char *reason) {
  endpoint_fail(node->endpoint, status, reason);
}

static bool has_failed(const struct node *node) {
  return node->endpoint->failure != COORD_OK;
}

static bool is_stopped(const struct node *node) {
  LIST_EACH (coord_client, client, &node->endpoint->all_clients, in_endpoint)
    if (client->stop != STOP_NOW)
      return false;
  return true;
}

static void rest(struct node *node) {
  endpoint_rest(node->endpoint);
  gpu_rest(node);
}

coord_status node_open(struct node *node) {
  static const struct roles roles = {.receive = receive,
                                     .intercept = intercept,
                                     .admit_host = hosts_admit,
                                     .unlinked = unlinked,
                                     .has_room = has_room,
                                     .refused = endpoint_refuse,
                                     .fail = fail,
                                     .has_failed = has_failed,
                                     .is_stopped = is_stopped,
                                     .poll = endpoint_poll,
                                     .rest = rest};
  node->roles = &roles;
  node->gpu = &gpu_path;
  node->lost_after = DEFAULT_LOST_AFTER;
  return endpoint_new(node);
}

void node_free(struct node *node) {
  gpu_free(node);
  node_close_links(node);
  endpoint_free(node->endpoint);
  owned_messages_free(&node->loopback);
  agent_free(node->agent);
  hub_free(node->hub);
  object_store_free(node);
  free(node->batch);
  owned_messages_free(&node->loopback);
}
