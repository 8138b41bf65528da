/* The hub: the coordinator's half of every homed operation.
 *
 * It takes one request at a time to its end, which is what makes each object linearizable. A
 * request that cannot be answered yet waits in a *wait queue*, named after the thing that must
 * change; whatever changes that thing wakes the wait queue, and its requests are simply run again.
 * Every request gets exactly one reply, unless its worker goes first. */
#ifndef CORE_HUB_HUB_H
#define CORE_HUB_HUB_H

#include "base/error.h"
#include "base/tickets.h"
#include "core/node/node.h"

/* What a handler returns for a request that has been given a wait queue. */
#define WAITING ((coord_status)15)

struct request {
  struct hub *hub;
  struct message message;
  struct worker *worker;
  struct object *object; /* for a method */
  int64_t since;         /* when it began to wait; 0 before */
  bool committed;        /* it has taken effect, and can no longer be withdrawn */
  void *state;           /* its family's, to keep between runs and to free */
  struct wait_queue *wait_queue;
  struct list in_wait_queue, in_worker, in_object, in_awaited;
  struct list in_hub; /* until it has an entry */
  struct entry entry;
  uint64_t key[2]; /* the node that asked, and its id for the request */
};

/* Workers, in the order they were added. */
struct workers {
  struct worker **at;
  uint32_t count, capacity;
};

/* A family of operations. All but `handle` may be NULL. */
struct handlers {
  /* Returns the outcome, with results in `hub->reply`; or WAITING, from `request_wait`. */
  coord_status (*handle)(struct request *request);

  /* Undoes what a waiting request has done so far. */
  void (*withdraw)(struct request *request);

  /* Adds the workers that a waiting request cannot do without. */
  coord_status (*missing)(struct request *request, struct workers *workers);

  /* Says what a request waits for, as in "waiting for ...". */
  void (*describe)(struct request *request, char *text, size_t size);

  /* For objects: see objects.h. */
  size_t size;
  coord_status (*create)(struct request *request);
  coord_status (*join)(struct request *request);
  void (*free)(struct hub *hub, struct object *object);
};

struct hub {
  struct node *node;
  struct table requests, wait_queues;
  struct list unindexed, spare_requests;
  unsigned spares;
  struct list moving; /* object refs that some host is fetching */
  struct list woken;
  uint32_t actor; /* 1 + the worker whose request is being taken: told to those whom it frees */
  bool settling;  /* those are being run: see node/batch.h */

  /* The reply being made. Its values are owned, but for `scratch`; its name is borrowed. */
  struct message reply;
  coord_value scratch;
  struct draft draft;
  struct owned_message *spent; /* freed once the reply is sent */

  struct table objects_by_name;
  struct tickets objects;
  struct list all_objects;
  struct list mixed_barriers; /* of members, whose selector is not the name of one group */
  size_t object_count, key_count;

  struct roster *roster;
  struct hosts *hosts;
  struct table outages; /* see outages.h */
  struct store *store;
  struct list events; /* owned messages for the lifecycle script */
  size_t event_count;
};

/* The scopes of wait queues, beside the ids of objects. */
enum { SCOPE_UNMADE = 1, SCOPE_KEY, SCOPE_WORKER, SCOPE_EVENT, SCOPE_DURABLE };

const struct handlers *handlers_of(enum family family);

coord_status hub_new(struct node *node);
void hub_free(struct hub *hub);

/* A failure means that the sender is at fault, and its link should end. */
coord_status hub_receive(struct hub *hub, struct message *message);

/* Most waiting requests are never looked for, so they enter `hub->requests` only through these. The
 * first fails with LIMIT. */
coord_status hub_index_requests(struct hub *hub);
struct request *hub_find_request(struct hub *hub, const uint64_t key[2]);

/* Runs the requests that were woken. Whatever enters the hub by another door ends with this. */
void hub_settle(struct hub *hub);

/* Puts the request in a wait queue and returns WAITING, or fails. A key is at most MAX_NAME bytes.
 */
coord_status request_wait(struct request *request, uint64_t scope, const void *key, size_t size);
void hub_wake(struct hub *hub, uint64_t scope, const void *key, size_t size);
void hub_wake_first(struct hub *hub, uint64_t scope, const void *key, size_t size);
void request_wake(struct request *request);

/* The same, for a wait until a number of the request's object reaches `level`. `levels` is that
 * object's heap of such wait queues, and `timers_fire` wakes those that the number has reached. */
coord_status request_wait_for_level(struct request *request, struct timers *levels, int64_t level);

/* Forgets a waiting request of a worker that is gone. */
void request_abandon(struct request *request);

/* Withdraws a waiting request, and replies with `status` and the thread's message. */
void request_fail(struct request *request, coord_status status);

/* Makes the reply of an owned message, which is taken from its list and freed. */
void reply_with_owned(struct hub *hub, struct owned_message *owned);

/* The first value of the reply, to be written. */
coord_value *reply_value(struct hub *hub);

/* Fails with PEER_LOST, naming `worker`. */
coord_status request_lost(struct request *request, const struct worker *worker);

/* What a waiting request waits for, and for whom. */
void request_describe(struct request *request, char *text, size_t size);
coord_status request_missing(struct request *request, struct workers *workers);

#endif
