#include "core/node/batch.h"

#include "base/error.h"
#include "base/limits.h"
#include "core/node/channel/channel.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

struct batch_item {
  uint64_t node, id, worker;
};

enum { MOST_ITEMS = MAX_NAME / sizeof(struct batch_item) };

struct batch {
  struct message first;
  uint64_t to;
  uint32_t count;
  struct batch_item items[MOST_ITEMS];
};

static bool may_join(const struct node *node, const struct link *link,
                     const struct message *message) {
  bool relayed = node->hub ? message->type == MSG_REPLY && node->batches_replies &&
                                 message->from == HUB_ID && link->peer != message->to
                           : message->type == OP_BATCHED && message->to == HUB_ID;
  for (int i = 0; relayed && i < MESSAGE_VALUES; i++)
    relayed = !value_present(&message->value[i]);
  return relayed && !message->name_size;
}

static bool alike(const struct message *a, const struct message *b) {
  return a->status == b->status && a->flags == b->flags && a->given == b->given &&
         a->object == b->object && !memcmp(a->word, b->word, sizeof a->word);
}

bool batch_join(struct node *node, const struct link *link, const struct message *message) {
  bool joins = may_join(node, link, message);
  if (joins && !node->batch && (node->batch = malloc(sizeof *node->batch)))
    node->batch->count = 0;
  struct batch *batch = node->batch;
  if (!batch)
    return false;
  if (batch->count && (!joins || batch->to != link->peer || batch->count == MOST_ITEMS ||
                       !alike(&batch->first, message)))
    batch_send(node);
  if (!joins)
    return false;
  if (!batch->count) {
    batch->first = *message;
    batch->to = link->peer;
  }
  assert(batch->count < MOST_ITEMS);
  batch->items[batch->count++] =
      (struct batch_item){node->hub ? message->to : message->from, message->id, message->worker};
  return true;
}

bool batch_send(struct node *node) {
  struct batch *batch = node->batch;
  if (!batch || !batch->count)
    return false;
  struct message *message = &batch->first;
  if (batch->count > 1) {
    message->type = MSG_BATCHED;
    message->to = batch->to;
    message->from = node->id;
    message->name = (const char *)batch->items;
    message->name_size = batch->count * (uint32_t)sizeof *batch->items;
  }
  batch->count = 0;
  struct link *link = node_link(node, batch->to);
  if (link && link_send(node, link, message) != COORD_OK)
    node_break(node, link, NULL);
  return true;
}

coord_status batch_receive(struct node *node, const struct message *batch) {
  bool expected = node->hub ? batch->from == agent_of(host_of(batch->from))
                            : node->agent && batch->from == HUB_ID;
  if (!expected || batch->name_size % sizeof(struct batch_item))
    return FAIL(COORD_INVALID, "it sent a batch that is malformed, or is not for this node");

  for (uint32_t at = 0; at < batch->name_size; at += sizeof(struct batch_item)) {
    struct batch_item item;
    memcpy(&item, batch->name + at, sizeof item);
    struct message message = {node->hub ? OP_BATCHED : MSG_REPLY,
                              batch->status,
                              batch->flags,
                              batch->given,
                              (uint32_t)item.worker,
                              .to = node->hub ? HUB_ID : item.node,
                              .from = node->hub ? item.node : HUB_ID,
                              .id = item.id,
                              .object = batch->object};
    memcpy(message.word, batch->word, sizeof message.word);
    if (node->hub)
      TRY(node->roles->receive(node, &message));
    else
      node_tell(node, &message);
  }
  return COORD_OK;
}
