/* One end of a channel, shared by the files of this folder.
 *
 * These messages belong to a connection, and are not numbered; nor are MSG_PING and MSG_PONG.
 *
 *     MSG_RESUME  the first each way: channel `id`, with the words below, and as its name where
 *                 its sender can be dialled
 *     MSG_ACK     how many messages have been received, and whether the sender wants a MSG_ACK back
 *     MSG_SKIP    the number of the next message: those before it have been acknowledged
 *     MSG_BYE     the channel is closed; with a `status` it is broken, as its name says */
#ifndef CORE_NODE_CHANNEL_STATE_H
#define CORE_NODE_CHANNEL_STATE_H

#include "base/error.h"
#include "core/node/channel/channel.h"
#include "core/node/channel/outbox.h"

enum {
  RESUME_NEXT,     /* the number of the message that follows */
  RESUME_RECEIVED, /* as in MSG_ACK */
  RESUME_RANK,     /* of two connections, both ends keep the higher */
  RESUME_KIND
};

enum { ACK_RECEIVED, ACK_WANTS_ANSWER };
enum { SKIP_TO };

enum resume_kind {
  RESUME_KNOWN,
  RESUME_NEW, /* its sender has made the channel, and has yet to hear from the other end */
  RESUME_IDLE /* see `idle` */
};

struct channel {
  struct link link; /* what the rest of the core sees */
  struct entry entry;
  struct list in_node; /* while it is failing, or is closed */
  struct list in_broken;
  char *why_broken;
  struct node *node;
  uint64_t id;
  bool answered;  /* the other end has sent a MSG_RESUME */
  bool confirmed; /* the other end is known to have had one */
  bool closed, full, congests;

  /* messages.c */
  struct outbox outbox;
  uint64_t received, incoming; /* how many; and the number of the next on `reader` */
  uint64_t owed_count, owed_bytes;
  struct timer acknowledging;
  struct blob *wholes[MESSAGE_VALUES]; /* values that are coming in parts */

  /* connections.c. The first two differ only until the other end has answered on a new one. */
  struct link *writer, *reader;
  struct link *attempts[2]; /* the first of an outage, and the latest */
  /* A process that ends with bytes unread resets its connections, as the network might. This one
   * carries nothing, so it is closed in order. Agents and guests keep one to where they joined. */
  struct link *idle;
  int64_t rank, round_trip;
  char *address;
  bool down;
  int64_t down_for, tended_at, dialled_at, pause;
  int64_t shut_at; /* when it was last closed in order by the peer's system */
  struct timer tending;
  coord_status failure; /* what it is to end with */
  char *error;

  /* handover.c */
  uint64_t handed_over;           /* messages */
  uint64_t acknowledged_at_leave; /* when this was last seen to grow: */
  int64_t progressed_at;
};

/* messages.c */

coord_status channel_new(struct node *node, uint64_t id, struct channel **channel);

static inline struct channel *channel_find(struct node *node, uint64_t id) {
  return TABLE_FIND(&node->channels, &id, sizeof id, struct channel, entry);
}

/* Takes the message with that number, unless it has had it. */
void channel_take(struct channel *channel, uint64_t number, struct message *message);

/* Takes the other end's count of what it has received. */
coord_status channel_take_count(struct channel *channel, int64_t count);

/* Sends as much of the outbox as the connection may have. */
void channel_flush(struct channel *channel);

/* Sends something that needs no answer, so that the driver notices a stall. */
void channel_touch(struct channel *channel);

/* Marks it to be ended by the next `node_work`, with the thread's error message. */
void channel_fail(struct channel *channel, coord_status status);

/* Brings `full` and `congests` up to date, and tells those who depend on them. */
void channel_weigh(struct channel *channel);

/* Sends the hub MSG_OUTAGE: see hub/outages.h. */
void outage_report(struct node *node, uint64_t channel, uint64_t peer, int64_t duration,
                   bool too_long, const char *error);

/* Whether the hub says when it is to end. */
bool channel_is_between_peers(const struct channel *channel);

/* connections.c */

/* Sends MSG_RESUME on a connection, and makes it the writer. */
void connection_begin(struct channel *channel, struct link *connection);

/* Takes the first message of a connection. */
void connection_resume(struct node *node, struct link *connection, const struct message *resume);

/* Closes them all. Unless the channel is closed, it then dials. */
void connections_drop(struct channel *channel);

/* The peer has closed the channel, so it is not dialled again. */
void connections_retire(struct channel *channel);

#endif
