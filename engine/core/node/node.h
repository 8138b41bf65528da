/* A node is one process's place in a run: its links, its timers, and the roles it plays.
 *
 * A coordinator is a hub and an endpoint; an agent's process is an agent and an endpoint; a
 * worker's is an endpoint alone. A message goes over the first link to its node if there is one,
 * and otherwise by way of the agents and the hub, so that two nodes' messages keep their order. */
#ifndef CORE_NODE_NODE_H
#define CORE_NODE_NODE_H

#include "base/table.h"
#include "base/timers.h"
#include "core/node/channel/outbox.h"
#include "core/wire/driver.h"

enum role { ROLE_ENDPOINT, ROLE_AGENT };

/* A node that this one has links to. */
struct peer {
  struct entry entry;
  uint64_t id;
  struct list links;
};

/* The end of a node's links to a peer. */
struct link_end {
  uint64_t peer;
  coord_status status;
  const char *reason;
  bool lives;      /* the peer has not ended, and is only out of reach */
  bool was_linked; /* otherwise the peer was still trying to reach this node */
  bool was_to_run; /* the peer is the hub, or this node's way to it */
};

struct node;

/* What a node asks of the layers above it. core/roles.c connects them. */
struct roles {
  /* Takes a message for the hub, the object store or the endpoint. A failure ends its link. */
  coord_status (*receive)(struct node *node, struct message *message);

  /* On an agent: sees each message that has come, and may change it or take it. */
  coord_status (*intercept)(struct node *node, const struct link *link, struct message *message,
                            bool *taken);

  /* On the hub: gives the agent that has sent `hello` its node id. */
  coord_status (*admit_host)(struct node *node, const struct message *hello, uint64_t *id);

  void (*unlinked)(struct node *node, const struct link_end *end);
  void (*has_room)(struct node *node, uint64_t peer);     /* its channel is no longer full */
  void (*refused)(struct node *node, const char *reason); /* a caller, at a limit */
  void (*fail)(struct node *node, coord_status status, const char *reason); /* the run is lost */
  bool (*has_failed)(const struct node *node);
  bool (*is_stopped)(const struct node *node); /* all its workers have been stopped */

  /* Looks at shared memory, and returns whether anything has changed. */
  bool (*poll)(struct node *node);
  void (*rest)(struct node *node);
};

/* What a node and its clients ask of gpu/ for values on a GPU. See gpu/path.h. */
struct gpu_path {
  coord_status (*send)(struct node *node, const struct message *message, coord_op *op);
  coord_status (*keep)(struct node *node, coord_value *to, const coord_value *from, coord_op *op);
  coord_status (*own)(struct node *node, coord_value *kept); /* snapshots it, if it is borrowed */
  void (*detach)(coord_op *op);
  bool (*is_importing)(const struct node *node);
  bool (*is_exporting_to)(struct node *node, uint64_t peer);
  void (*unlinked)(struct node *node, uint64_t peer);
  void (*sweep)(struct timer *gpu_sweep);
};

struct node {
  struct driver *driver;
  const struct roles *roles;
  const struct gpu_path *gpu;
  uint64_t id;
  uint32_t ids_given;
  struct timers timers;
  struct table peers;
  struct peer *recent;      /* the last one looked up */
  struct link *uplink;      /* a worker's to its agent, an agent's to the hub */
  unsigned greetings;       /* links made on joining whose hello has not come back */
  struct list loopback;     /* owned messages to this node */
  bool broken;              /* a message that must not be lost could not be kept */
  bool links_broken;        /* some link or channel is to be ended */
  bool has_broken_peer;     /* see `node_break` */
  unsigned resting_threads; /* its own, and those that wait in it with no timeout */
  int64_t lost_after;       /* in nanoseconds */

  /* See channel/. */
  struct table channels;
  struct spare_blobs spare_blobs;
  struct list ending_channels, broken_channels, handovers;
  int full_channels, congested_channels;
  bool paused; /* by its agent */
  bool away;   /* its users are outside coord, and only its channels are looked after */
  int64_t leaving_since;

  struct hub *hub;
  struct agent *agent;
  struct endpoint *endpoint;
  uint64_t bulk_objects_made;
  bool batches_replies;              /* while the hub runs the requests that one change has woken */
  struct batch *batch;               /* see batch.h; made on first use */
  struct object_store *object_store; /* see bulk/object_store.h; made on first use */

  /* See gpu/. */
  struct table gpu_receivers,
      gpu_senders;     /* the processes that offers have gone to, and come from */
  uint64_t gpu_serial; /* the last number given to an offer or an event */
  const struct coord_allocator *allocator;
  struct list memory_requests; /* for it */
  struct timer gpu_sweep;
  int64_t awake_until; /* a message is expected by then, so the driver had better not sleep */
};

static inline int64_t node_now(struct node *node) {
  return node->driver->now(node->driver);
}

/* A node's `lost_after` until the run has told it. */
#define DEFAULT_LOST_AFTER (30 * SECOND)

/* Whether a channel is full that is down, or that leads to the hub. That cannot last longer than
 * `lost_after`, and whoever starts writes without waiting for them is held up meanwhile. */
static inline bool node_is_congested(const struct node *node) {
  return node->congested_channels || node->paused;
}

/* Links to the agent or hub at `address`, which gives this node its id. */
coord_status node_join(struct node *node, const char *address, int64_t launch);

static inline bool node_joined(const struct node *node) {
  return node->id && !node->greetings;
}

void node_close_links(struct node *node);

/* NULL if there is no link to `id`. */
struct peer *node_peer(struct node *node, uint64_t id);
coord_status node_add_link(struct node *node, struct link *link, uint64_t id);

/* The link that messages to `id` take, if it is a direct one. */
struct link *node_link(struct node *node, uint64_t id);

/* That link and the last to `id`, which is most often the same. False if there is none. */
bool node_links(struct node *node, uint64_t id, struct link *links[2]);

/* Links to `id`, unless there is a link. */
coord_status node_dial(struct node *node, uint64_t id, const char *address);

/* Makes sure of a direct link to `id`, and sets FLAG_DIRECT in `flags`. A hub or an agent keeps to
 * the links it has, and is reached by them: its `address` is empty. */
coord_status node_reach(struct node *node, uint64_t id, const char *address, uint8_t *flags);

/* Sends a snapshot of the message. One to a node that is gone is dropped. Never calls back. */
coord_status node_send(struct node *node, struct message *message);

/* Sends a message that must not be lost: if it cannot be, the link is ended in its place. */
void node_tell(struct node *node, struct message *message);

/* Marks the link to be ended by the next `node_work`. `reason` is static. */
void node_break(struct node *node, struct link *link, const char *reason);

/* Gives up the run, since something that it had to be told could not be sent. */
void node_give_up(struct node *node);

/* A host is lost, and nothing else may close the links to it: ends this node's, and has the
 * nodes that joined by way of this one do the same. */
void node_cut_off(struct node *node, uint32_t host);

/* Delivers what has arrived from `id`. */
void node_drain(struct node *node, uint64_t id);

/* Drains and ends the links to `id`, which has ended, and tells the roles. */
void node_unlink(struct node *node, uint64_t id, const char *reason);

/* Takes a message of a shared link, or of a channel in its turn. */
void node_deliver(struct node *node, struct link *link, struct message *message);

/* Fails with MISMATCH for a MSG_FOREIGN, and tells a caller this node's version. */
coord_status node_refuse_version(struct node *node, struct link *link,
                                 const struct message *foreign);

/* Keeps a value where links can pass it on with no further copy. */
coord_status node_keep(struct node *node, coord_value *to, const coord_value *from);

/* For the driver. */

void node_receive(struct node *node, struct link *link, struct message *message);
void node_link_ended(struct node *node, struct link *link, coord_status status, const char *reason);

/* Does what needs no event. Returns whether there was anything. */
bool node_work(struct node *node);

/* The driver is about to sleep, and will not call `node_work` until an event comes. */
static inline void node_rest(struct node *node) {
  node->roles->rest(node);
}

#endif
