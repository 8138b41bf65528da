#include "core/node/batch.h"

#include "base/limits.h"
#include "core/node/channel/channel.h"
#include "core/hub/roster.h"

#include <stdlib.h>

struct passenger {
  uint64_t node, id, worker;
};

enum { MOST_PASSENGERS = MAX_NAME / sizeof(struct passenger) };

struct convoy {
  struct message first;
  uint64_t to;
  uint32_t count;
  struct passenger passengers[MOST_PASSENGERS];
};

static bool may_join(const struct node *node, const struct link *link,
                     const struct message *message) {
  bool relayed = node->hub ? message->type == MSG_REPLY && node->hub->settling &&
                                 message->from == HUB_ID && link->peer != message->to
                           : message->type == OP_BARRIER_WAIT && message->to == HUB_ID;
  for (int i = 0; relayed && i < MESSAGE_VALUES; i++)
    relayed = !value_present(&message->value[i]);
  return relayed && !message->name_size;
}

static bool alike(const struct message *a, const struct message *b) {
  return a->status == b->status && a->flags == b->flags && a->given == b->given &&
         a->object == b->object && !memcmp(a->word, b->word, sizeof a->word);
}

bool convoy_join(struct node *node, const struct link *link, const struct message *message) {
  bool joins = may_join(node, link, message);
  if (joins && !node->convoy && (node->convoy = malloc(sizeof *node->convoy)))
    node->convoy->count = 0;
  struct convoy *convoy = node->convoy;
  if (!convoy)
    return false;
  if (convoy->count && (!joins || convoy->to != link->peer || convoy->count == MOST_PASSENGERS ||
                        !alike(&convoy->first, message)))
    convoy_send(node);
  if (!joins)
    return false;
  if (!convoy->count) {
    convoy->first = *message;
    convoy->to = link->peer;
  }
  convoy->passengers[convoy->count++] =
      (struct passenger){node->hub ? message->to : message->from, message->id, message->worker};
  return true;
}

bool convoy_send(struct node *node) {
  struct convoy *convoy = node->convoy;
  if (!convoy || !convoy->count)
    return false;
  struct message *message = &convoy->first;
  if (convoy->count > 1) {
    message->type = MSG_CONVOY;
    message->to = convoy->to;
    message->from = node->id;
    message->name = (const char *)convoy->passengers;
    message->name_size = convoy->count * (uint32_t)sizeof *convoy->passengers;
  }
  convoy->count = 0;
  struct link *link = node_link(node, convoy->to);
  if (link && link_send(node, link, message) != COORD_OK)
    node_break(node, link, NULL);
  return true;
}

static struct passenger passenger_at(const struct message *convoy, uint32_t at) {
  struct passenger passenger;
  memcpy(&passenger, convoy->name + at, sizeof passenger);
  return passenger;
}

/* Among thousands of workers none is in the cache; fetched together, they cost what one does. */
static void fetch_workers(const struct workers *all, const struct message *convoy) {
  for (uint32_t at = 0; at < convoy->name_size; at += sizeof(struct passenger)) {
    uint64_t id = passenger_at(convoy, at).worker;
    const struct worker *worker = all->at[id < all->count ? id : 0];
    __builtin_prefetch(&worker->state);
    __builtin_prefetch(&worker->node);
    __builtin_prefetch(worker->ties.prev);
  }
}

coord_status convoy_receive(struct node *node, const struct message *convoy) {
  bool expected = node->hub ? convoy->from == agent_of(host_of(convoy->from))
                            : node->agent && convoy->from == HUB_ID;
  if (!expected || convoy->name_size % sizeof(struct passenger))
    return FAIL(COORD_INVALID, "it sent a convoy that is malformed, or is not for this node");
  if (node->hub)
    fetch_workers(&node->hub->roster->by_id, convoy);
  for (uint32_t at = 0; at < convoy->name_size; at += sizeof(struct passenger)) {
    struct passenger passenger = passenger_at(convoy, at);
    struct message message = {node->hub ? OP_BARRIER_WAIT : MSG_REPLY,
                              convoy->status,
                              convoy->flags,
                              convoy->given,
                              (uint32_t)passenger.worker,
                              .to = node->hub ? HUB_ID : passenger.node,
                              .from = node->hub ? passenger.node : HUB_ID,
                              .id = passenger.id,
                              .object = convoy->object};
    memcpy(message.word, convoy->word, sizeof message.word);
    if (node->hub)
      TRY(hub_receive(node->hub, &message));
    else
      node_tell(node, &message);
  }
  return COORD_OK;
}
