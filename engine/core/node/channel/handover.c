#include "core/node/channel/handover.h"

#include "core/node/channel/state.h"

#include <assert.h>
#include <stdlib.h>

/* How long a peer may take nothing before its messages are handed over. The hub should not relay
 * large values only because the network is slow. */
#define SMALL_TIMEOUT (20 * MILLISECOND)
#define LARGE_TIMEOUT (500 * MILLISECOND)

enum { HANDOVER_FIRST, HANDOVER_COUNT, HANDOVER_KIND };

/* What is still to come from one node. */
struct handover {
  struct list node;
  uint64_t from, channel, next, left;
};

static void send_by_hub(struct node *node, uint64_t to, struct message *message) {
  struct link *direct = node_link(node, HUB_ID);
  struct link *link = direct ? direct : node->uplink;
  message->to = to;
  message->from = node->id;
  message->flags &= (uint8_t) ~(FLAG_DIRECT | FLAG_MORE);
  if (link_send(node, link, message) != COORD_OK)
    node_give_up(node); /* the peer would take another message for this one */
}

static void hand_over_channel(struct channel *channel) {
  struct node *node = channel->node;
  struct outbox *outbox = &channel->outbox;
  bool is_new = channel->link.outgoing && !channel->answered;
  struct message message = {
      .type = MSG_HANDOVER,
      .id = channel->id,
      .word = {[HANDOVER_FIRST] = (int64_t)outbox->first.number,
               [HANDOVER_COUNT] = (int64_t)(outbox->end.number - outbox->first.number),
               [HANDOVER_KIND] = is_new ? RESUME_NEW : RESUME_KNOWN}};
  send_by_hub(node, channel->link.peer, &message);
  for (struct outbox_cursor cursor = outbox->first; cursor.number < outbox->end.number;) {
    if (outbox_read(outbox, &cursor, &message) != COORD_OK) {
      node_give_up(node);
      return;
    }
    send_by_hub(node, channel->link.peer, &message);
  }
  channel->handed_over = outbox->end.number;
}

bool link_is_flushed(struct node *node, struct link *link) {
  const struct channel *channel = link->channel;
  if (channel && (channel->down || channel->outbox.unsent.number < channel->outbox.end.number))
    return outbox_is_empty(&channel->outbox);
  if (channel && (!channel->writer || channel->writer != channel->reader)) /* none has been taken */
    return false;
  return link->greeted && node->driver->flushed(node->driver, channel ? channel->writer : link) &&
         !node->gpu->is_exporting_to(node, link->peer);
}

/* A hub or an agent that is held up reads a connection to its end before it takes another. */
static bool settle_channel(struct channel *channel, int64_t now) {
  const struct outbox *outbox = &channel->outbox;
  if (channel->failure != COORD_OK)
    return false; /* until it has been ended */
  if (outbox_is_empty(outbox) || channel->handed_over == outbox->end.number) {
    channel->progressed_at = 0;
    return true;
  }
  if (!channel->progressed_at || channel->acknowledged_at_leave != outbox->first.number) {
    channel->progressed_at = now;
    channel->acknowledged_at_leave = outbox->first.number;
    link_probe(channel->node, &channel->link);
  }
  int64_t timeout = outbox_attached_bytes(outbox) ? LARGE_TIMEOUT : SMALL_TIMEOUT;
  bool waits = channel->address && now - channel->progressed_at < timeout;
  if (waits || !channel_is_between_peers(channel))
    return !waits && link_is_flushed(channel->node, &channel->link);
  hand_over_channel(channel);
  return true;
}

static void hand_over_backlog(struct node *node, struct link *link) {
  struct list backlog;
  struct message heading = {.type = MSG_HANDOVER};
  node->driver->take_backlog(node->driver, link, &backlog);
  LIST_EACH (struct owned_message, owned, &backlog, node)
    heading.word[HANDOVER_COUNT]++;
  send_by_hub(node, link->peer, &heading);
  LIST_EACH (struct owned_message, owned, &backlog, node)
    send_by_hub(node, link->peer, &owned->message);
  owned_messages_free(&backlog);
  link->handed_over = true;
}

/* A peer that has not answered the hello may not have taken the link yet, and could not drain it.
 * While the node goes on, its later messages would overtake a backlog that was handed over. */
static bool settle_shared(struct node *node, struct link *link, bool with_node, bool overdue) {
  bool flushed = node->driver->flushed(node->driver, link);
  if (flushed && (link->greeted || link->handed_over))
    return true;
  if (!overdue || link == node->uplink || link->peer == HUB_ID || !(flushed || with_node))
    return false;
  hand_over_backlog(node, link);
  return true;
}

static bool leads_to_hub(const struct node *node, const struct link *link) {
  return link == node->uplink || link->peer == HUB_ID;
}

static bool has_run(const struct node *node) {
  return node->uplink && !node->roles->has_failed(node);
}

static bool settle_links(struct node *node, bool to_hub, bool with_node) {
  int64_t now = node_now(node);
  bool overdue = now - node->leaving_since >= SMALL_TIMEOUT;
  bool settled = true;
  TABLE_EACH (struct peer, peer, &node->peers, entry) {
    LIST_EACH (struct link, link, &peer->links, in_peer) {
      if (leads_to_hub(node, link) != to_hub)
        continue;
      settled &= link->channel ? settle_channel(link->channel, now)
                               : settle_shared(node, link, with_node, overdue);
      settled &= !node->gpu->is_exporting_to(node, peer->id);
    }
  }
  return settled;
}

/* Once all its workers have been stopped, only the hub waits for anything of the node's. */
bool handover_advance(struct node *node, bool with_node) {
  if (!has_run(node))
    return true;
  node->leaving_since = node->leaving_since ? node->leaving_since : node_now(node);
  bool settled = node->roles->is_stopped(node) || settle_links(node, false, with_node);
  settled &= !with_node || settle_links(node, true, true);
  node->leaving_since = settled ? 0 : node->leaving_since;
  return settled;
}

bool node_is_flushed(struct node *node) {
  if (!has_run(node))
    return true;
  bool stopped = node->roles->is_stopped(node);
  TABLE_EACH (struct peer, peer, &node->peers, entry)
    LIST_EACH (struct link, link, &peer->links, in_peer)
      if ((!stopped || leads_to_hub(node, link)) && !link_is_flushed(node, link))
        return false;
  return true;
}

/* Receiving. */

coord_status handover_await(struct node *node, struct link **link) {
  struct channel *channel = NULL;
  TRY(channel_new(node, node->driver->nonce++, &channel));
  channel->confirmed = channel->link.greeted = channel->link.outgoing = true;
  channel->link.continued = true;
  connections_retire(channel);
  *link = &channel->link;
  return COORD_OK;
}

static void free_handover(struct handover *handover) {
  list_remove(&handover->node);
  free(handover);
}

void handovers_forget(struct node *node, uint64_t id) {
  LIST_EACH (struct handover, handover, &node->handovers, node)
    if (!id || handover->from == id)
      free_handover(handover);
}

static coord_status begin(struct node *node, const struct message *heading) {
  struct channel *channel = NULL;
  if (!heading->id) {
    node->driver->take_callers(node->driver);
    node_drain(node, heading->from);
  } else if (heading->word[HANDOVER_KIND] == RESUME_NEW && !channel_find(node, heading->id)) {
    TRY(channel_new(node, heading->id, &channel));
    connections_drop(channel);
  }
  if (heading->word[HANDOVER_COUNT] <= 0)
    return COORD_OK;
  struct handover *handover = malloc(sizeof *handover);
  if (!handover)
    return FAIL_MEMORY();
  *handover = (struct handover){.from = heading->from,
                                .channel = heading->id,
                                .next = (uint64_t)heading->word[HANDOVER_FIRST],
                                .left = (uint64_t)heading->word[HANDOVER_COUNT]};
  list_append(&node->handovers, &handover->node);
  return COORD_OK;
}

static void take(struct node *node, struct handover *handover, struct message *message) {
  assert(handover->left > 0);
  struct channel *channel = handover->channel ? channel_find(node, handover->channel) : NULL;
  struct link *links[2];
  bool shared = !handover->channel && node_links(node, message->from, links);
  uint64_t number = handover->next++;
  if (!--handover->left)
    free_handover(handover);
  message->flags |= FLAG_DIRECT;
  if (shared)
    node_deliver(node, links[!links[0]->greeted], message);
  if (!channel || channel->closed)
    return;
  if (message->type == MSG_PART && number == channel->received)
    connections_drop(channel); /* one of them may be writing that very part */
  channel_take(channel, number, message);
}

bool handover_receive(struct node *node, struct message *message) {
  if (message->type == MSG_HANDOVER) {
    if (begin(node, message) != COORD_OK)
      node_give_up(node);
    return true;
  }
  LIST_EACH (struct handover, handover, &node->handovers, node) {
    if (handover->from == message->from) {
      take(node, handover, message);
      return true;
    }
  }
  return false;
}
