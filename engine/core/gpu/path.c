#include <assert.h>

#include "core/gpu/path.h"

#include "core/client/endpoint.h"
#include "core/gpu/export.h"
#include "core/gpu/import.h"
#include "core/node/channel/channel.h"
#include "core/wire/frame.h"
#include "tensor/d2h_stream.h"

static bool for_endpoint(const struct message *message) {
  return message->type >= MSG_REPLY && message->type < MSG_HELLO;
}

static bool worth_exporting(const struct node *node, const coord_value *value) {
  return node->driver->shares_devices && !node->hub && !node->agent && node->uplink &&
         node->uplink->shared && value_gpu_bytes(value) >= WORTH_EXPORTING;
}

static bool can_export(struct node *node, const struct message *message) {
  const struct link *link = node_link(node, message->to);
  bool to_worker = message->to != HUB_ID && message->to != agent_of(host_of(message->to));
  return link && link->shared && to_worker && for_endpoint(message) &&
         !value_is_on_gpu(&message->value[1]) && !value_present(&message->value[IPC_OFFER]) &&
         worth_exporting(node, &message->value[0]) && !export_was_refused(node, message->to);
}

/* The link to a peer over the network, if that should read the message from the GPU as it sends. */
static struct link *streaming_link(struct node *node, const struct message *message) {
  struct link *link = node_link(node, message->to);
  bool streams = link && !link->shared && node->driver->shares_devices && for_endpoint(message) &&
                 value_gpu_bytes(&message->value[0]) >= WORTH_STREAMING &&
                 !value_is_on_gpu(&message->value[1]) && !value_is_on_gpu(&message->value[2]);
  return streams ? link : NULL;
}

coord_status gpu_keep(struct node *node, coord_value *to, const coord_value *from, coord_op *op) {
  if (from->blob)
    return value_keep(to, from);
  TRY(value_check(from));
  if (worth_exporting(node, from)) {
    if (export_bundle(node, to, from, op) == COORD_OK)
      return COORD_OK;
    device_stats.fallbacks++;
  }
  return gpu_stage(node, to, from);
}

static coord_status send_locally(struct node *node, const struct message *message) {
  struct owned_message *owned = NULL;
  TRY(owned_message_new(message, &owned));
  list_append(&node->loopback, &owned->node);
  for (int i = 0; i < MESSAGE_VALUES; i++) {
    device_stats.sent[COORD_PATH_LOCAL] += value_gpu_bytes(&owned->message.value[i]);
    device_stats.received[COORD_PATH_LOCAL] += value_gpu_bytes(&owned->message.value[i]);
  }
  return COORD_OK;
}

static coord_status send_staged(struct node *node, struct message message) {
  coord_value staged[MESSAGE_VALUES] = {0};
  coord_status status = COORD_OK;
  for (int i = 0; i < MESSAGE_VALUES && status == COORD_OK; i++) {
    if (!value_is_on_gpu(&message.value[i]))
      continue;
    status = gpu_stage(node, &staged[i], &message.value[i]);
    message.value[i] = staged[i];
  }
  if (status == COORD_OK)
    status = node_send(node, &message);
  for (int i = 0; i < MESSAGE_VALUES; i++)
    value_drop(&staged[i]);
  return status;
}

coord_status gpu_send(struct node *node, const struct message *message, coord_op *op) {
  struct message sent = *message;
  sent.from = sent.from ? sent.from : node->id;
  if (can_export(node, &sent)) {
    if (export_send(node, &sent, op) == COORD_OK)
      return COORD_OK;
    device_stats.fallbacks++;
  }
  sent.value[0] = value_unsealed(&sent.value[0]);
  if (sent.to == node->id && for_endpoint(&sent))
    return send_locally(node, &sent);
  struct link *link = streaming_link(node, &sent);
  return link ? link_send(node, link, &sent) : send_staged(node, sent);
}

static coord_status gpu_own(struct node *node, coord_value *kept) {
  coord_value unsealed = value_unsealed(kept);
  coord_value snapshot = {0};
  if (!kept->blob || unsealed.blob)
    return COORD_OK;
  TRY(gpu_keep(node, &snapshot, &unsealed, NULL));
  value_drop(kept);
  *kept = snapshot;
  return COORD_OK;
}

void gpu_detach(coord_op *op) {
  struct node *node = op->client->endpoint->node;
  assert(op->borrows);
  if (op->client->borrowing == op)
    op->client->borrowing = NULL;
  op->borrows = false;
  export_detach(node, op);
  import_detach(node, op);
}

coord_status gpu_receive(struct node *node, const struct message *message) {
  if (message->type == MSG_IPC && !value_present(&message->value[IPC_OFFER]) &&
      message->word[IPC_KIND] < IPC_STAGED)
    return export_receive(node, message);
  return import_receive(node, message);
}

static void sweep(struct timer *timer) {
  struct node *node = CONTAINER(timer, struct node, gpu_sweep);
  bool again = export_close_idle(node, false);
  again |= import_sweep(node);
  caches_sweep();
  if (again || caches_overfull())
    gpu_sweep_soon(node);
}

void gpu_rest(struct node *node) {
  if (caches_overfull() && node->driver->shares_devices)
    gpu_sweep_soon(node);
}

static void gpu_unlinked(struct node *node, uint64_t peer) {
  export_unlinked(node, peer);
  import_unlinked(node, peer);
}

void gpu_free(struct node *node) {
  timer_stop(&node->timers, &node->gpu_sweep);
  export_free(node);
  import_free(node);
}

const struct gpu_path gpu_path = {.send = gpu_send,
                                  .keep = gpu_keep,
                                  .own = gpu_own,
                                  .detach = gpu_detach,
                                  .is_importing = import_busy,
                                  .is_exporting_to = export_awaits,
                                  .unlinked = gpu_unlinked,
                                  .sweep = sweep};
