/* The client side of a node: its logical workers, and their operations.
 *
 * An operation completes exactly once. Until then it has a `withdraw`, which either completes it
 * or asks whoever holds it to; nothing here ever calls into a user's code. */
#ifndef CORE_CLIENT_CLIENT_H
#define CORE_CLIENT_CLIENT_H

#include "base/error.h"
#include "base/tickets.h"
#include "core/node/node.h"
#include "core/wire/primitive.h"

struct endpoint {
  struct node *node;
  struct tickets tickets; /* of the operations that await a reply */
  struct table clients;   /* by worker id, once attached */
  struct list all_clients;
  struct list spinning;      /* operations that a change in shared memory completes: see `poll` */
  void *state[FAMILY_COUNT]; /* each primitive's own: see `endpoint_size` */
  struct list early;         /* owned messages for a worker that is still attaching */
  coord_status failure;      /* once the run is out of reach */
  char *failure_text;
  bool has_refused; /* see `endpoint_refuse` */
  coord_op *spare;  /* freed operations, each the `parent` of the one before */
  unsigned spares;
  struct timer review; /* see waits.h */
  bool unreviewed;
  bool has_cancelled; /* some client may have, as its `cancelled` */
  uint64_t hearings;  /* how often a look at the links has found that a peer was heard */
};

/* The latest failure that a caller has read, and how many operations its client had started then.
 */
struct raised {
  atomic_int status;
  _Atomic int64_t started;
};

/* A call to a worker or to a table is refused while this many bytes of earlier calls to it are
 * unanswered. */
#define MAX_BACKLOG_BYTES (UINT64_C(4) << 30)

struct coord_client {
  struct entry entry;
  struct list in_endpoint;
  struct endpoint *endpoint;
  uint32_t worker;
  char *name;
  coord_value name_value, profile;
  coord_value rounds; /* its part of its group's latest topology */
  struct list running, finished, notified, objects;
  unsigned metrics;
  struct trace *trace; /* NULL unless the run is traced */
  int64_t completed;   /* operations that are not steady */

  /* stopping.c */
  enum stop_phase stop;
  bool heeds, told_to_stop;
  bool meets; /* it works with peers that may be some steps ahead or behind */
  int64_t steps;

  /* progress.c */
  _Atomic int64_t progress_due; /* when a sign is next reported */
  bool has_hung_after;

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

  void *state[FAMILY_COUNT]; /* each primitive's own: see `client_size` */
  struct list overtaking;    /* see opening.h */
  coord_op *borrowing; /* a blocking call that reads its GPU tensors in place: see `client_wakes` */
  uint64_t hearings;   /* the endpoint's, when it last listed its waits */
  bool closed;
  unsigned opens; /* that are under way: see opening.h */

  /* For the layer above. */
  void *handlers, *fiber;
  unsigned waiters;
  void (*on_completion)(coord_client *client); /* or a call is due; may be NULL */
};

/* A client's handle on an object. */
struct coord_object {
  struct list in_client;
  coord_client *client;
  unsigned references;
  enum family family;
  const char *kind, *name;
  uint64_t id;
  struct raised raised;
  max_align_t state[]; /* its primitive's: see `handle_size` */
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
  bool congests;      /* it is an asynchronous write, and its node was congested when it began */
  bool loss_is_false; /* a binding gives true for its success, and false for PEER_LOST */
  atomic_uchar claim;
  int64_t number; /* among the asynchronous ones */
  coord_status status;
  coord_status partial;  /* of one that has succeeded, but for a part: see `failure_of` */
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
  void (*on_free)(coord_op *op);
  void *state, *parent;
  uint64_t backlog; /* the bytes that it counts for, toward MAX_BACKLOG_BYTES */
  char room[];      /* for `result`: see `message_keep_in` */
};

enum readiness { READY_NEVER, READY_SOON, READY_NOW };

/* The client's half of a primitive. Any of it may be NULL or 0. */
struct client_handlers {
  /* The bytes of its state in an endpoint, a client and a handle. Each starts zeroed. */
  size_t endpoint_size, client_size, handle_size;

  /* Starts an operation. Without it, that is `op_ask`. */
  coord_status (*begin)(coord_op *op, const coord_start *start);

  /* Takes a message of one of its types. A failure means that the sender is at fault. */
  coord_status (*receive)(coord_client *client, const struct message *message);

  /* See `endpoint_destination`. */
  enum readiness (*destination)(coord_client *client, const struct message *message, coord_op **op,
                                coord_value *list);

  /* The links to a node have ended; the hub has sent MSG_GONE. */
  void (*unlinked)(struct endpoint *endpoint, const struct link_end *end);
  void (*gone)(struct endpoint *endpoint, const struct message *notice);

  /* See `endpoint_send_held` and `client_leave`. */
  void (*send_held)(struct endpoint *endpoint, uint64_t peer);
  void (*leave)(coord_client *client);

  /* Frees what its state holds. */
  void (*free)(coord_client *client);
  void (*free_handle)(coord_object *handle);

  /* For an operation that is `spinning`. `poll` returns whether it has changed. `rest` takes it out
   * of that list, since the node is about to sleep. */
  bool (*poll)(coord_op *op);
  void (*rest)(coord_op *op);

  /* For outcomes.c. `give_back` returns what an operation has taken. `name_call` names a call that
   * is not answered, and returns whether it has been sent. */
  void (*give_back)(const coord_op *op);
  bool (*name_call)(const coord_op *op, char *text, size_t size);

  /* For waits.c. `describe` says what an operation waits for, and returns false unless that is
   * other workers and the hub does not know. `missing` then writes a list of them. */
  bool (*describe)(const coord_op *op, char *text, size_t size);
  coord_status (*missing)(const coord_op *op, coord_value *list);

  /* The client's waits are being listed. `report` brings the hub up to date. `traffic` counts its
   * entries of the map of that name, and writes them if there is a `map`. `held_sends` does the
   * same for the waits of messages that go out in the background: see `waits_write_held_send`. */
  void (*report)(coord_client *client);
  size_t (*traffic)(const coord_client *client, coord_value *map);
  size_t (*held_sends)(const coord_client *client, coord_value *list);

  /* For the fields of a trace record. `meeting` is for an operation that is about to begin.
   * `waited_for` is for one that has just ended, and gives a `peer` or writes a name; the client's
   * latest message came from `last_sender`. */
  uint64_t (*meeting)(const coord_op *op);
  uint64_t (*waited_for)(const coord_op *op, uint64_t last_sender, char *name, size_t size);
};

static inline const struct client_handlers *handlers_of(const coord_op *op) {
  return primitives[operations[op->code].family].client;
}

static inline void endpoint_break(struct endpoint *endpoint) {
  node_give_up(endpoint->node);
}

/* Lets the primitives send what they hold back for a full channel to `peer`; with 0, to any. */
void endpoint_send_held(struct endpoint *endpoint, uint64_t peer);

/* The client is about to go, and its primitives tell their peers so. */
void client_leave(coord_client *client);

/* Fails if the run is out of reach, or the client is closed. */
coord_status client_check(const coord_client *client);

/* Tells the supervisor something of the client, and wants no answer. `text` may be NULL. */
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

/* Fails it with the thread's message, and a draft of details, which is dropped. */
void op_fail_with(coord_op *op, coord_status status, coord_value *details);
/* The same, with details that name one worker under `key`. */
void op_fail_naming(coord_op *op, coord_status status, const char *key, const char *worker);

/* Completes it with a reply. */
void op_answer(coord_op *op, const struct message *reply);

/* Sends a request to the hub, and sets `withdraw` to `op_withdraw_request`. */
coord_status op_request(coord_op *op, struct message *request);
void op_withdraw_request(coord_op *op, coord_status status);

/* A `withdraw` for an operation that no other node knows of. */
void op_withdraw_here(coord_op *op, coord_status status);

/* Keeps a reference to tensors that the operation will write, as its `state`. */
coord_status op_hold_tensors(coord_op *op, const coord_value *tensors);

/* Sends an operation's arguments to the hub as its request. An open is given its handle. */
coord_status op_ask(coord_op *op, const coord_start *start);

/* Gives an open the handle that it is to return. */
coord_status op_make_handle(coord_op *op, const char *name, size_t size);

static inline coord_status op_begin(coord_op *op, const coord_start *start) {
  const struct client_handlers *handlers = handlers_of(op);
  return handlers->begin ? handlers->begin(op, start) : op_ask(op, start);
}

/* Sends the hub a request about the operation's object, and wants no answer. */
void op_tell_hub(const coord_op *op, struct message *request);

#endif
