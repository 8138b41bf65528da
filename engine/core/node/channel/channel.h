/* Channels: links that outlive their connections. Every link that is not shared is one.
 *
 * Each end numbers its messages, and keeps them until the other has acknowledged them. When a
 * connection ends or stalls, both ends dial. On the new one each sends all that it has kept, and
 * the other drops what it has had. So what is above a link sees each message once and in order.
 *
 * The end of a connection is not the end of its channel. Between workers, or between agents, only
 * the hub ends one: see core/hub/outages.h. One to the hub or to a node's own agent ends when its
 * peer says so, or has been out of reach for the node's `lost_after`; or sooner, if the peer's
 * system has closed the connection in order, as it does for a process that has ended. */
#ifndef CORE_NODE_CHANNEL_CHANNEL_H
#define CORE_NODE_CHANNEL_CHANNEL_H

#include "core/node/node.h"

/* A channel is *full* while it keeps this much. Calls then wait: see `node_is_congested`. */
enum { CHANNEL_BYTES = 64 << 20 };

/* Makes a channel of a connection that this node has just dialled. On a failure that is closed. */
coord_status channel_open(struct node *node, struct link *connection, const char *address,
                          struct link **link);

/* These three are for any link. */

coord_status channel_send(struct node *node, struct link *link, const struct message *message);
void link_drain(struct node *node, struct link *link);

/* With a `reason`, the peer is told that the link is broken though this node lives. */
void link_close(struct node *node, struct link *link, const char *reason);

static inline coord_status link_send(struct node *node, struct link *link,
                                     const struct message *message) {
  return link->channel ? channel_send(node, link, message)
                       : node->driver->send(node->driver, link, message);
}

/* Sends a message whose first value is lent, and stays as it is until `link_copy_pending`. That
 * saves copying it, if the peer has it by then. */
coord_status link_send_uncopied(struct node *node, struct link *link,
                                const struct message *message);
void link_copy_pending(struct link *link);

/* Brings `link->heard` up to date, and returns it. */
bool link_heard(struct link *link);

/* Whether it keeps messages that its peer may not have; and whether it is full of them. */
bool link_has_unacknowledged(const struct link *link);
bool link_is_full(const struct link *link);

/* Whether it has no connection that works; and for how long its peer has been out of reach. */
bool link_is_down(const struct link *link);
int64_t link_down_for(const struct link *link);

/* The system's error that says why it has no connection; "" if it has one, or there was only
 * silence. */
const char *link_error(const struct link *link);

/* Sends something, so that it is noticed if the peer has gone or is out of reach. */
void link_probe(struct node *node, struct link *link);

/* The longest pause between two attempts to connect. */
static inline int64_t retry_interval(int64_t lost_after) {
  return lost_after / 32 < 250 * MILLISECOND ? lost_after / 32 + 1 : 250 * MILLISECOND;
}

bool channels_any_down(struct node *node);
bool channel_is_open(struct node *node, uint64_t id);

/* Its peer has ended, so it need not be remembered once it is closed. */
void channel_forget(struct node *node, uint64_t id);

/* The id of the last channel to `peer` that this node has recently closed with a reason; or 0. */
uint64_t channel_last_broken(struct node *node, uint64_t peer);

/* For node/node.c, with what the driver says of connections. */

void channel_receive(struct node *node, struct link *connection, struct message *message);
void channel_disconnected(struct node *node, struct link *connection, coord_status status,
                          const char *reason);

/* Ends the channels that have failed, and frees those that are closed. */
void channels_work(struct node *node);
void channels_free(struct node *node);

/* For the driver. */

/* A connection that this node has dialled is made. It need be told only for a `redial`. */
void channel_connected(struct node *node, struct link *connection);

/* The other host does not acknowledge what is sent on a connection, which may yet recover. */
void channel_stalled(struct node *node, struct link *connection);

/* Gives the memory into which an attached value of a message is to be read. */
coord_status channel_place(struct node *node, struct link *connection,
                           const struct message *message, uint64_t size, coord_value *value);

/* Does what the channels' timers would, for a node whose `away` is set. Returns whether some
 * channel is connecting. */
bool channels_tend(struct node *node);

#endif
