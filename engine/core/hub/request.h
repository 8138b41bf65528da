/* The hub's state, its requests, and the wait queues that they wait in: see hub.h.
 *
 * A waiting request is in exactly one list: its wait queue's, or the hub's `woken`. A wait queue
 * exists only while it has a request. */
#ifndef CORE_HUB_REQUEST_H
#define CORE_HUB_REQUEST_H

#include "base/error.h"
#include "base/tickets.h"
#include "core/node/node.h"
#include "core/wire/primitive.h"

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
  struct list in_hub; /* in `unindexed`, or in `spare_requests` */
  struct entry entry;
  uint64_t key[2]; /* the node that asked, and its id for the request */
};

struct wait_queue {
  struct entry entry;
  struct list requests;
  struct timers *levels; /* see `request_wait_for_level` */
  struct timer level;
  char key[]; /* the scope, then the key */
};

/* Workers, in the order they were added. */
struct workers {
  struct worker **at;
  uint32_t count, capacity;
};

/* The hub's half of a primitive. All but `handle` may be NULL. */
struct handlers {
  /* Returns the outcome, with results in `hub->reply`; or WAITING, from `request_wait`. */
  coord_status (*handle)(struct request *request);

  /* Undoes what a waiting request has done so far. */
  void (*withdraw)(struct request *request);

  /* Adds the workers that a waiting request cannot do without. */
  coord_status (*missing)(struct request *request, struct workers *workers);

  /* Says what a request waits for, as in "waiting for ...". */
  void (*describe)(struct request *request, char *text, size_t size);

  /* Whether the hub will end the wait by itself, if nobody else does. */
  bool (*is_timed)(struct request *request);

  /* For an arrival: whether workers other than the missing ones could end the wait. */
  bool (*is_open_to_others)(const struct request *request);

  /* For a primitive that has state outside its objects, in `hub->state`. `reset` is for a run that
   * starts afresh. */
  coord_status (*start)(struct hub *hub);
  void (*reset)(struct hub *hub);
  void (*stop)(struct hub *hub);

  /* For objects: see objects.h. */
  size_t size;
  bool anonymous; /* every open makes a new one */
  coord_status (*create)(struct request *request);
  coord_status (*join)(struct request *request);
  void (*free)(struct hub *hub, struct object *object);
};

/* How the hub handles values that are kept on other hosts: see bulk/refs.h. */
struct object_refs {
  /* Makes value[0] an object ref if it is a bulk object or is to be one. If the message then has
   * FLAG_REF, the caller drops that value. */
  coord_status (*take)(struct hub *hub, struct message *message);
  coord_status (*check)(struct hub *hub, const coord_value *value); /* `object_ref_check` */
  /* Sends a reply, whether or not it carries an object ref. */
  void (*send)(struct hub *hub, struct message *reply);
  /* A request is withdrawn whose reply may be waiting for a fetch. That fails with `status` if the
   * fetch makes no progress. */
  void (*recall)(struct hub *hub, const struct message *request, coord_status status);
  /* Takes MSG_FETCHED. */
  void (*fetched)(struct hub *hub, const struct message *report);
  /* Those that fetch from the host go elsewhere, or fail. */
  void (*host_lost)(struct hub *hub, uint32_t host);
  /* Has the values that a host keeps copied to another, which then keeps them. It is to be called
   * again for as long as some are `moving`. */
  coord_status (*evacuate)(struct hub *hub, uint32_t host, uint32_t to, int64_t *moving);
  /* Ends every fetch, so that no object ref outlasts the hub. */
  void (*free)(struct hub *hub);
};

struct hub {
  struct node *node;
  const struct object_refs *refs;
  void *state[FAMILY_COUNT]; /* each primitive's own */
  struct table requests, wait_queues;
  struct list unindexed, spare_requests;
  unsigned spares;
  struct list all_refs;
  struct list moving; /* object refs that some host is fetching */
  struct list woken;
  uint32_t
      actor; /* 1 + the worker whose request is being taken, for the traces of those it wakes */

  /* The reply being made. Its values are owned, but for `scratch`; its name is borrowed. */
  struct message reply;
  coord_value scratch;
  struct draft draft;
  struct owned_message *spent; /* freed once the reply is sent */

  struct table objects_by_name;
  struct tickets objects;
  struct list all_objects;
  size_t object_count;

  struct roster *roster;
  struct table hosts; /* see hosts.h */
  uint32_t hosts_admitted;
  double lost_after;    /* in seconds */
  struct table outages; /* see outages.h */

  struct list events; /* owned messages for the supervisor */
  size_t event_count;
};

/* The scope of a wait queue is the id of an object, or one of these. The last two are for a
 * primitive whose state is not in objects. */
enum { SCOPE_UNMADE = 1, SCOPE_WORKER, SCOPE_EVENT, SCOPE_KEY, SCOPE_DURABLE };

/* Opens go to objects.c, whatever they open. */
static inline const struct handlers *handlers_for(const struct request *request) {
  enum opcode code = request->message.type;
  return primitives[operation_opens(code) ? FAMILY_OBJECT : operations[code].family].hub;
}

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

/* Makes the reply of an owned message, which is taken from its list and freed. */
void reply_with_owned(struct hub *hub, struct owned_message *owned);

/* The first value of the reply, to be written. */
coord_value *reply_value(struct hub *hub);

/* Takes a request out of its wait queue, and lets its primitive undo what it has done so far. */
void request_withdraw(struct request *request);

/* Frees a request that has waited. */
void request_free(struct request *request);

/* Says what a waiting request waits for. */
void request_describe(struct request *request, char *text, size_t size);

#endif
