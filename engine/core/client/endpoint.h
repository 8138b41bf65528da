/* The client side of a node: its logical workers, and their operations.
 *
 * An operation completes exactly once. Until then it has a `withdraw`, which either completes it
 * or asks whoever holds it to; nothing here ever calls into a user's code. */
#ifndef CORE_CLIENT_ENDPOINT_H
#define CORE_CLIENT_ENDPOINT_H

#include "base/error.h"
#include "base/tickets.h"
#include "core/node/node.h"

struct endpoint {
  struct node *node;
  struct tickets tickets; /* of the operations that await a reply */
  struct table clients;   /* by worker id, once attached */
  struct list all_clients;
  struct list spinning; /* barrier waits on the fast path */
  struct table places;  /* see primitives/rpc/caller.h */
  struct list early;    /* owned messages for a worker that is still attaching */
  coord_status failure; /* once the run is out of reach */
  char *failure_text;
  bool has_refused; /* see `endpoint_refuse` */
  coord_op *spare;  /* freed operations, each the `parent` of the one before */
  unsigned spares;
  struct timer review; /* see waits.h */
  bool unreviewed;
  bool has_cancelled; /* some client may have, as its `cancelled` */
  uint64_t hearings;  /* how often a look at the links has found that a peer was heard */
};

enum { INBOXES = 3 };

/* The latest failure that a caller has read, and how many operations its client had started then.
 */
struct raised {
  atomic_int status;
  _Atomic int64_t started;
};

/* A call to a worker or to a table is refused while this much of its like is unanswered. */
#define MAX_BACKLOG_BYTES (UINT64_C(4) << 30)

struct coord_client {
  struct entry entry;
  struct list in_endpoint;
  struct endpoint *endpoint;
  uint32_t worker;
  char *name;
  coord_value name_value, profile;
  struct list running, finished, notified, objects;
  unsigned metrics;
  struct trace *trace; /* NULL unless the run is traced */
  int64_t completed;   /* operations that are not steady */

  /* stopping.c */
  enum stop_phase stop;
  bool heeds, told_to_stop;
  bool meets; /* it has mixed in gossip, where ranks may be some steps apart */
  int64_t steps;

  /* outcomes.c */
  struct list cancelled; /* in place of `finished`: those that hold an item all the same */
  coord_op *drain;
  unsigned draining, idle_looks; /* how many operations that waits for, and for how long */
  unsigned unseen_count;         /* failures, and the first of them */
  coord_status unseen_status;
  char *unseen_text;
  bool faulted, told_of_calls;
  _Atomic int64_t started; /* asynchronous operations */
  struct raised raised;    /* by those that act on no object */

  /* primitives/rpc/callee.c */
  struct table methods;
  struct list unclaimed, due, taken, calls[INBOXES], accepts[INBOXES];
  struct tickets call_tickets;
  struct list spare_calls;
  const struct coord_request *newest_call; /* until it is answered */
  unsigned spares;
  unsigned accepted; /* calls that an operation has been given, and its binding has yet to read */
  bool serving;

  struct table contacts, gossips, params;
  struct list overtaking;         /* see opening.h */
  struct table teams, open_teams; /* by epoch; and the latest that it has opened, by object */
  struct team *recent_team;       /* of those, the last that was looked up */
  uint64_t last_epoch;            /* that the hub has told it of */
  coord_op *borrowing; /* a blocking call that reads its GPU tensors in place: see `client_wakes` */
  uint64_t hearings;   /* the endpoint's, when it last listed its waits */
  bool closed;
  unsigned opens; /* that are under way: see opening.h */

  /* For the layer above. */
  void *handlers, *fiber;
  unsigned waiters;
  void (*on_completion)(coord_client *client); /* or a call is due; may be NULL */
};

struct coord_object {
  struct list in_client;
  coord_client *client;
  unsigned references;
  const char *kind;
  uint64_t id;
  struct blob *word; /* a barrier's fast path */
  int64_t serial;
  struct raised raised;
  bool gave_back;       /* an item, since it last found its queue closed */
  unsigned slot, slots; /* for a team, the rank and the size that its open gave */
  uint64_t arrived;     /* see `barrier_fast_arrive` */
  char name[];
};

struct coord_op {
  coord_client *client;
  coord_object *object; /* held: what it acts on, or what it opens */
  enum opcode code;
  uint8_t flags;    /* for its request */
  atomic_bool done; /* its outcome may then be read without the engine's lock */
  bool steady, orphan, withdrawing, object_given;
  bool borrows; /* its GPU tensors may be in use by another process's copy: see `gpu_detach` */
  bool async, must_be_seen, given_up, abandoned, drained; /* see outcomes.h */
  bool congests; /* it is an asynchronous write, and its node was congested when it began */
  atomic_uchar claim;
  int64_t number; /* among the asynchronous ones */
  coord_status status;
  struct message result; /* kept; after a failure its name is the message */

  uint64_t ticket, answerer; /* while a reply is awaited */
  struct list in_client, in_line;
  struct timer timer;
  int64_t tag;
  int64_t since;             /* when it was first seen waiting */
  uint32_t traced, freed_by; /* its number in the trace, and the `worker` of the hub's reply */
  bool noticed;
  void (*withdraw)(coord_op *op, coord_status status);
  void (*on_reply)(coord_op *op, const struct message *reply);   /* op_answer if NULL */
  void (*on_refusal)(coord_op *op, const struct message *reply); /* the same, for a failure */
  void (*on_done)(coord_op *op); /* for one that the engine started; it may free it */
  void (*release)(coord_op *op); /* frees `state`, on completion */
  void *state, *parent;
  uint64_t backlog; /* the bytes that a call counts for, until it is answered: see
                       primitives/rpc/caller.c */
  char room[];      /* for `result`: see `message_keep_in` */
};

coord_status endpoint_new(struct node *node);
void endpoint_free(struct endpoint *endpoint);
coord_status endpoint_receive(struct endpoint *endpoint, const struct message *message);

/* Whether an operation waits for the tensors of a message that is yet to be received. With
 * READY_NOW this gives the operation, and writes a list of its tensors that they are for. */
enum readiness { READY_NEVER, READY_SOON, READY_NOW };
enum readiness endpoint_destination(struct endpoint *endpoint, const struct message *message,
                                    coord_op **op, coord_value *list);

/* The links to another node have ended, with that node or while it `lives`. */
void endpoint_unlinked(struct endpoint *endpoint, uint64_t id, const char *reason, bool lives);

/* The run is out of reach: every operation fails, now and from now on. */
void endpoint_fail(struct endpoint *endpoint, coord_status status, const char *reason);

/* Gives up the run, since something that it had to be told could not be sent. */
void endpoint_break(struct endpoint *endpoint);

/* A caller is being turned away at a limit, and will see only that its link has closed. The first
 * time, this tells the coordinator why. */
void endpoint_refuse(struct endpoint *endpoint, const char *reason);

/* A client that is yet to attach, with OP_WORKER_ATTACH. */
coord_status client_new(struct endpoint *endpoint, coord_client **client);

/* Delivers what came for it while the answer to its attaching was on the way. */
void client_attached(coord_client *client);

/* Fails its operations, now and from now on. */
void client_close(coord_client *client);
void client_free(coord_client *client);

/* Fails if the run is out of reach, or the client is closed. */
coord_status client_check(const coord_client *client);

/* Tells the run's script something of the client, and wants no answer. `text` may be NULL. */
void client_report(coord_client *client, const char *kind, const char *text);

static inline bool client_is_guest(const coord_client *client) {
  return !client->name || !strncmp(client->name, "guest/", strlen("guest/"));
}

void object_release(coord_object *object);

/* op.c */

coord_status op_start(coord_client *client, const coord_start *start, coord_op **op);

/* Starts an operation for the engine's own use. `on_done` never runs before this has returned. */
coord_status op_start_child(coord_client *client, enum opcode code,
                            const coord_arg args[static COORD_MAX_PARAMS], void *parent,
                            void (*on_done)(coord_op *op), coord_op **op);

/* A handler, a callback or a task of the client is about to run. It could write the tensors of a
 * blocking call, so they can no longer be read in place. */
void client_wakes(coord_client *client);

void op_withdraw(coord_op *op, coord_status status);

/* Frees a complete operation, and any other once it is. */
void op_free(coord_op *op);

/* Completes it with what `result` holds, or with the thread's message if it failed. */
void op_complete(coord_op *op, coord_status status);

/* Fails it with the thread's message, and details that name one worker under `key`. */
void op_fail_naming(coord_op *op, coord_status status, const char *key, const char *worker);

/* Completes it with a reply. */
void op_answer(coord_op *op, const struct message *reply);

/* Sends a request to the hub, and sets `withdraw` to `op_withdraw_request`. */
coord_status op_request(coord_op *op, struct message *request);
void op_withdraw_request(coord_op *op, coord_status status);

/* A `withdraw` for an operation that nobody else knows of. */
void op_withdraw_here(coord_op *op, coord_status status);

/* Keeps a reference to tensors that the operation will write, as its `state`. */
coord_status op_hold_tensors(coord_op *op, const coord_value *tensors);

/* start.c: what each kind of operation does first. */
coord_status op_begin(coord_op *op, const coord_start *start);

#endif
