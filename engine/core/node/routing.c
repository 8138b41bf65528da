/* Making and ending links, and the way that each message takes. */
#include "core/node/node.h"

#include "base/error.h"
#include "core/node/agent.h"
#include "core/node/batch.h"
#include "core/node/channel/channel.h"
#include "core/node/channel/handover.h"
#include "core/wire/frame.h"

#include <stdio.h>
#include <stdlib.h>

static void close_peer(struct node *node, struct peer *peer, const char *reason) {
  for (struct link *link; (link = LIST_POP(&peer->links, struct link, in_peer));) {
    if (link == node->uplink)
      node->uplink = NULL;
    link_close(node, link, reason);
  }
  table_remove(&node->peers, &peer->entry);
  node->recent = NULL;
  free(peer);
}

static coord_status say_hello(struct node *node, struct link *link, const char *next) {
  struct message hello = {.type = MSG_HELLO, .to = link->peer, .from = node->id};
  hello.word[HELLO_ROLE] = node->agent ? ROLE_AGENT : ROLE_ENDPOINT;
  hello.word[HELLO_LAUNCH] = link->launch;
  hello.word[HELLO_LOST_AFTER] = node->lost_after;
  hello.word[HELLO_REPLACES] = link->outgoing ? (int64_t)channel_last_broken(node, link->peer) : 0;
  message_name(&hello, next);
  return link_send(node, link, &hello);
}

static coord_status dial(struct node *node, uint64_t id, const char *address, int64_t launch,
                         struct link **link) {
  const char *space = strchr(address, ' ');
  bool remote = space && id && id != HUB_ID && host_of(id) != host_of(node->id);
  address = remote ? space + 1 : address;
  TRY(node->driver->connect(node->driver, address, link));
  if (!(*link)->shared)
    TRY(channel_open(node, *link, address, link));
  (*link)->outgoing = true;
  (*link)->launch = launch;
  coord_status status = id ? node_add_link(node, *link, id) : COORD_OK;
  if (status == COORD_OK)
    status = say_hello(node, *link, node->agent ? node->driver->address : "");
  if (status != COORD_OK && (*link)->peer)
    close_peer(node, node_peer(node, id), "out of memory");
  else if (status != COORD_OK)
    link_close(node, *link, "out of memory");
  return status;
}

coord_status node_join(struct node *node, const char *address, int64_t launch) {
  struct link *link = NULL;
  TRY(dial(node, 0, address, launch, &link));
  node->uplink = link;
  node->greetings = 1;
  return COORD_OK;
}

coord_status node_dial(struct node *node, uint64_t id, const char *address) {
  struct link *link = NULL;
  return node_peer(node, id) ? COORD_OK : dial(node, id, address, 0, &link);
}

coord_status node_reach(struct node *node, uint64_t id, const char *address, uint8_t *flags) {
  if (id == node->id || !address[0] || node->hub || node->agent)
    return COORD_OK;
  *flags |= FLAG_DIRECT;
  return node_dial(node, id, address);
}

static struct link *route(struct node *node, const struct message *message) {
  struct link *link = node_link(node, message->to);
  if (link || message->flags & FLAG_DIRECT)
    return link;
  if (node->hub)
    return node_link(node, agent_of(host_of(message->to)));
  return node->agent && host_of(message->to) == host_of(node->id) ? NULL : node->uplink;
}

coord_status node_send(struct node *node, struct message *message) {
  if (!message->from)
    message->from = node->id;
  if (message_on_device(message)) {
    batch_send(node);
    return node->gpu->send(node, message, NULL);
  }
  if (message->to == node->id)
    return owned_message_append(&node->loopback, message);
  struct link *link = route(node, message);
  if (!link || ((node->hub || node->agent) && batch_join(node, link, message)))
    return COORD_OK;
  return link_send(node, link, message);
}

void node_tell(struct node *node, struct message *message) {
  if (node_send(node, message) == COORD_OK)
    return;
  struct link *link = message->to == node->id ? NULL : route(node, message);
  if (link && list_linked(&link->in_peer))
    node_break(node, link, NULL);
  else
    node->broken = true;
}

coord_status node_keep(struct node *node, coord_value *to, const coord_value *from) {
  if (value_is_on_gpu(from))
    return node->gpu->keep(node, to, from, NULL);
  if (!from->draft || value_size(from) <= INLINE_MAX)
    return value_keep(to, from);
  struct blob *blob = NULL;
  TRY(node->driver->allocate(node->driver, value_size(from), false, &blob));
  value_pack(from, blob->data);
  *to = value_in(blob);
  return COORD_OK;
}

void node_drain(struct node *node, uint64_t id) {
  /* Draining may end the links, so each is looked for afresh. Two nodes have at most two. */
  for (int last = 0; last < 2; last++) {
    struct peer *peer = node_peer(node, id);
    if (!peer || (last && peer->links.next == peer->links.prev))
      return;
    struct list *link = last ? peer->links.prev : peer->links.next;
    link_drain(node, CONTAINER(link, struct link, in_peer));
  }
}

/* If the peer `lives`, it may have been trying to reach this node, so the roles are told even if
 * there is no link. */
static void unlink_peer(struct node *node, uint64_t id, coord_status status, const char *reason,
                        bool lives) {
  node_drain(node, id);
  if (!lives)
    handovers_forget(node, id);
  struct peer *peer = node_peer(node, id);
  if (!peer && !lives)
    return;
  struct link_end end = {id,
                         status,
                         reason,
                         lives,
                         .was_linked = peer != NULL,
                         .was_to_run = id == HUB_ID || (node->uplink && node->uplink->peer == id)};
  node->gpu->unlinked(node, id);
  if (peer)
    close_peer(node, peer, lives ? reason : NULL);

  if (node->agent && end.was_linked && host_of(id) == host_of(node->id))
    agent_unlinked(node->agent, id);
  node->roles->unlinked(node, &end);
}

void node_unlink(struct node *node, uint64_t id, const char *reason) {
  unlink_peer(node, id, COORD_PEER_LOST, reason, false);
}

/* Takes a link that has ended. Returns true if the rest of its peer's messages are being handed
 * over through the hub, or if the link has been closed meanwhile. Two nodes that dial each other
 * each send on their own link, and this node may not have accepted the peer's yet. */
static bool await_handover(struct node *node, struct link *link) {
  struct link *links[2], *stand_in = NULL;
  if (!link->shared || link == node->uplink || link->peer == HUB_ID)
    return false;
  if (link->outgoing)
    node->driver->take_callers(node->driver);
  node_drain(node, link->peer);
  if (!list_linked(&link->in_peer) || !node_links(node, link->peer, links))
    return true;
  if (!(links[0]->continued || links[1]->continued) || handover_await(node, &stand_in) != COORD_OK)
    return false;
  stand_in->peer = link->peer;
  list_insert_after(&link->in_peer, &stand_in->in_peer);
  list_remove(&link->in_peer);
  link_close(node, link, NULL);
  return true;
}

static bool is_connection(const struct link *link) {
  return !link->shared && link != (struct link *)link->channel;
}

void node_link_ended(struct node *node, struct link *link, coord_status status,
                     const char *reason) {
  char copy[ERROR_TEXT_MAX]; /* the reason may be the thread's message, which is about to change */
  (void)snprintf(copy, sizeof copy, "%s", reason);
  bool lives = status != COORD_PEER_LOST && status != COORD_NOT_FOUND;
  if (link->channel && is_connection(link)) {
    channel_disconnected(node, link, status, copy);
    return;
  }
  if (list_linked(&link->in_peer)) {
    if (lives || !await_handover(node, link))
      unlink_peer(node, link->peer, status, copy, lives);
    return;
  }
  if (status == COORD_LIMIT && !link->outgoing)
    node->roles->refused(node, copy);
  link_close(node, link, lives ? copy : NULL);
  if (link == node->uplink) {
    node->uplink = NULL;
    node->roles->fail(node, status, copy);
  }
}

/* Takes the answer to this node's own hello. */
static coord_status greeted_back(struct node *node, struct link *link,
                                 const struct message *hello) {
  if (link == node->uplink) {
    node->id = hello->to;
    node->lost_after =
        hello->word[HELLO_LOST_AFTER] > 0 ? hello->word[HELLO_LOST_AFTER] : DEFAULT_LOST_AFTER;
    node->greetings--;
    TRY(node_add_link(node, link, hello->from));
    if (node->agent)
      return agent_joined(node->agent, link);
  } else if (link->peer == HUB_ID) {
    node->greetings--;
  }
  if (link != node->uplink || !hello->name_size)
    return COORD_OK;
  char *address = text_copy(hello->name, hello->name_size);
  struct link *direct = NULL;
  coord_status status = address ? dial(node, HUB_ID, address, 0, &direct) : FAIL_MEMORY();
  node->greetings++;
  free(address);
  return status;
}

/* Refuses a caller: sends it the thread's error message in place of a hello. */
static coord_status turn_away(struct node *node, struct link *link, coord_status status) {
  struct message refusal = {.type = MSG_HELLO, .status = (uint8_t)status};
  message_name(&refusal, coord_error_message());
  (void)link_send(node, link, &refusal);
  return status;
}

static coord_status greet(struct node *node, struct link *link, const struct message *hello) {
  uint64_t id = hello->from;
  bool new_host = node->hub && hello->word[HELLO_ROLE] == ROLE_AGENT;
  if (id && (id == HUB_ID || id == node->id || new_host || (hello->to && hello->to != node->id)))
    return FAIL(COORD_DENIED, "it asked for another node");
  if (new_host && node->roles->admit_host(node, hello, &id) != COORD_OK)
    return turn_away(node, link, COORD_LIMIT);
  if (!id && (node->hub || (node->agent && node->id)))
    id = node->id + ++node->ids_given;
  else if (!id)
    return FAIL(COORD_DENIED, "this is neither a coordinator nor an agent");
  if (hello->word[HELLO_REPLACES] && channel_is_open(node, (uint64_t)hello->word[HELLO_REPLACES]))
    unlink_peer(node, id, COORD_PEER_LOST, "it has given the link up", true);
  link->launch = hello->word[HELLO_LAUNCH];
  coord_status status = node_add_link(node, link, id);
  if (status != COORD_OK && new_host)
    node->roles->unlinked(node,
                          &(struct link_end){id, status, "out of memory", .was_linked = true});
  TRY(status);
  const char *next = "";
  if (node->agent && !hello->from)
    TRY(agent_admit(node->agent, link, &next));
  return say_hello(node, link, next);
}

void node_cut_off(struct node *node, uint32_t host) {
  TABLE_EACH (struct peer, peer, &node->peers, entry) {
    bool below = node->hub ? !host_of(peer->id) || peer->id == agent_of(host_of(peer->id))
                           : node->agent && host_of(peer->id) == host_of(node->id);
    struct message notice = {
        .type = MSG_CUT_OFF, .to = peer->id, .from = HUB_ID, .word = {[CUT_OFF_HOST] = host}};
    if (host_of(peer->id) == host)
      node_break(node, LIST_HEAD_OF(&peer->links, struct link, in_peer), "its host is lost");
    else if (below)
      node_tell(node, &notice);
  }
}

static coord_status take_notice(struct node *node, const struct message *notice) {
  char reason[ERROR_TEXT_MAX];
  uint64_t peer = (uint64_t)notice->word[UNLINK_PEER];
  uint64_t superior = notice->type == MSG_PAUSE ? agent_of(host_of(node->id)) : HUB_ID;
  if (notice->from != superior || node->hub)
    return FAIL(COORD_INVALID, "it sent a notice that is not its to give");
  (void)snprintf(reason, sizeof reason, "%.*s", NAME_OF(notice));
  if (notice->type == MSG_UNLINK && !notice->word[UNLINK_LIVES])
    channel_forget(node, notice->id);
  if (notice->type == MSG_PAUSE)
    node->paused = notice->word[PAUSE_IS_ON];
  else if (notice->type == MSG_CUT_OFF)
    node_cut_off(node, (uint32_t)notice->word[CUT_OFF_HOST]);
  else if (!notice->word[UNLINK_LIVES] || !node_peer(node, peer) ||
           channel_is_open(node, notice->id))
    unlink_peer(node, peer, COORD_PEER_LOST, reason, notice->word[UNLINK_LIVES]);
  return COORD_OK;
}

static coord_status dispatch(struct node *node, struct message *message) {
  if (message->type >= MSG_SPAWN && message->type < MSG_FETCH && node->agent)
    return agent_receive(node->agent, message);
  if (message->type >= MSG_CUT_OFF && message->type <= MSG_PAUSE)
    return take_notice(node, message);
  if (message->type == MSG_BATCHED)
    return batch_receive(node, message);
  return node->roles->receive(node, message);
}

coord_status node_refuse_version(struct node *node, struct link *link,
                                 const struct message *foreign) {
  if (!link->outgoing)
    (void)say_hello(node, link, "");
  return FAIL(COORD_MISMATCH,
              "it speaks protocol version %d, and this is coord %s with version %d: use the same "
              "release on every host",
              (int)foreign->word[FOREIGN_VERSION], coord_version(), PROTOCOL_VERSION);
}

static bool takes_handover(struct node *node, const struct link *link, struct message *message) {
  return (message->type == MSG_HANDOVER || !list_empty(&node->handovers)) &&
         (link == node->uplink || link->peer == HUB_ID) && handover_receive(node, message);
}

static coord_status receive(struct node *node, struct link *link, struct message *message) {
  if (message->type == MSG_FOREIGN)
    return node_refuse_version(node, link, message);
  if (!link->greeted) {
    link->greeted = true;
    if (message->type == MSG_HELLO && link->outgoing && message->status != COORD_OK)
      return FAIL(message->status, "%.*s", NAME_OF(message));
    if (message->type != MSG_HELLO || (link->outgoing && (!message->from || !message->to)))
      return FAIL(COORD_INVALID, "it did not begin with a hello");
    return link->outgoing ? greeted_back(node, link, message) : greet(node, link, message);
  }
  if (message->flags & FLAG_DIRECT && !message->to) { /* its frame leaves these to the link */
    message->to = node->id;
    message->from = link->peer;
  }
  bool taken = false;
  if (node->agent)
    TRY(node->roles->intercept(node, link, message, &taken));
  if (taken)
    return COORD_OK;
  if (message->to == node->id)
    return takes_handover(node, link, message) ? COORD_OK : dispatch(node, message);
  if (node->hub || node->agent)
    node_tell(node, message);
  return COORD_OK;
}

void node_deliver(struct node *node, struct link *link, struct message *message) {
  coord_status status = receive(node, link, message);
  if (status != COORD_OK)
    node_link_ended(node, link, status, coord_error_message());
}

void node_receive(struct node *node, struct link *link, struct message *message) {
  (link->shared ? node_deliver : channel_receive)(node, link, message);
}

static void end_broken_links(struct node *node) {
  node->links_broken = false;
  channels_work(node);
  for (bool again = node->has_broken_peer; again;) {
    again = node->has_broken_peer = false;
    TABLE_EACH (struct peer, peer, &node->peers, entry) {
      const struct link *link = LIST_HEAD_OF(&peer->links, struct link, in_peer);
      if (link->broken) {
        unlink_peer(node, peer->id, link->why_broken ? COORD_PEER_LOST : COORD_LIMIT,
                    link->why_broken ? link->why_broken : "out of memory", !link->why_broken);
        again = true;
        break;
      }
    }
  }
}

bool node_work(struct node *node) {
  bool worked = node->roles->poll(node);
  for (struct owned_message *owned;
       (owned = LIST_POP(&node->loopback, struct owned_message, node));) {
    if (dispatch(node, &owned->message) != COORD_OK)
      node->broken = true;
    owned_message_free(owned);
    worked = true;
  }
  worked |= node->batch && batch_send(node);
  worked |= node->links_broken || node->broken;
  if (node->links_broken || node->broken)
    end_broken_links(node);
  if (node->broken) {
    node->broken = false;
    node->roles->fail(node, COORD_LIMIT, "out of memory");
  }
  return worked;
}

void node_close_links(struct node *node) {
  if (node->uplink && !list_linked(&node->uplink->in_peer))
    link_close(node, node->uplink, NULL);
  node->uplink = NULL;
  TABLE_EACH (struct peer, peer, &node->peers, entry)
    close_peer(node, peer, NULL);
  channels_free(node);
  handovers_forget(node, 0);
}
