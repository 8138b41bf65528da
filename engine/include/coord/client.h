/* Clients and operations.
 *
 * A client is one attachment to a run. Any thread may use it. It installs no signal handler, and
 * takes messages only while some thread is inside a call. If it has links over TCP, it has one
 * thread of its own, which only keeps those connected.
 *
 * Every call is an operation: it starts, may be cancelled, and completes exactly once. A call with
 * the option `async` hands its operation to the caller, who frees it with coord_op_free or passes
 * it on with coord_op_then. Closing a client frees the operations that are left. An operation has
 * been *read* once coord_op_wait or a function for its result has been called on it, or its
 * callback has run. */
#ifndef COORD_CLIENT_H
#define COORD_CLIENT_H

#include <coord/value.h>

#include <math.h>

typedef struct coord_client coord_client;
typedef struct coord_op coord_op;

typedef struct coord_connect_options {
  size_t size;            /* sizeof(coord_connect_options) */
  const char *address;    /* "HOST:PORT", or the address of a host's agent */
  const char *token_file; /* needed with "HOST:PORT" */
  const char *worker;     /* the `external` worker to be; NULL for a guest */
  double timeout;         /* seconds to keep trying; 0 for the default of 30 */
  const char *run_dir;    /* in place of the address: the directory of a live run on this host */
} coord_connect_options;

/* Attaches to a run, and makes a client for the caller to close. With NULL options a launched
 * worker attaches as its environment says. In a process of several workers each call takes the next
 * one, and their clients share one connection.
 *
 * Fails with NOT_FOUND if there is no such run or worker, or if the options are NULL and coord did
 * not start this process; with EXISTS if the worker is attached already; with CLOSED if it has
 * ended; with DENIED for a wrong token, another user's run or a group that is not external; with
 * STOPPED if the run is being stopped; or with TIMEOUT or IO. */
COORD_API coord_status coord_connect(const coord_connect_options *options, coord_client **client);

/* Waits for the client's asynchronous writes, gives back the items that it has not read, then
 * detaches and frees the client with its objects and operations. Values and tensors that were
 * received stay valid. An external worker has then completed, and so has a worker whose process
 * goes on with others.
 *
 * If an asynchronous write has failed unread, the worker fails and this returns REMOTE, but the
 * client is still freed. Fails with INVALID, and does nothing, for an engine's own client or while
 * another call on this client is under way. */
COORD_API coord_status coord_client_close(coord_client *client);

/* Returns "group/rank", "main" or "guest/N", which is valid until the client is closed. */
COORD_API const char *coord_client_name(const coord_client *client);

/* Returns a map of the fields that docs/experiments.md gives a worker, except `pid`: name, group,
 * rank and so on. Any other fields are coord's own. It is valid until the client is closed. */
COORD_API const coord_value *coord_client_self(const coord_client *client);

/* Gives the lists of the ranks that this worker sends to, and receives from, in that round of its
 * topology. The rounds are those of the gossip that it last opened or mixed; with none, the group's
 * latest topology holds in every round. Either output may be NULL. Fails with INVALID for a
 * negative round, or unless the client is a worker of a group. */
COORD_API coord_status coord_client_peers(const coord_client *client, int64_t round,
                                          coord_value **to, coord_value **from);

/* Returns whether to stop now, because the run or this worker has been asked to. During the notice
 * it may wait, so that the workers of a group are told at the same step. */
COORD_API bool coord_client_stopping(coord_client *client);

/* Returns seconds on a clock that never goes back. They cannot be compared between hosts. */
COORD_API double coord_client_now(coord_client *client);

/* The options of a call. NULL stands for COORD_OPTIONS_INIT. A call fails with INVALID if an option
 * is set that it does not take. */
typedef struct coord_options {
  size_t size;
  double timeout;          /* seconds; 0 tries once; INFINITY waits while it can still succeed */
  coord_op **async;        /* if set, receives the operation, and the call's outputs are unused */
  const char *from;        /* a selector: PEER_LOST once all of these have ended */
  bool once;               /* barrier open and wait: stay open from now on */
  bool any;                /* flags: one of the chosen flags is enough */
  bool clear;              /* flags wait: for clear flags; Lua's `value = false` */
  bool keep;               /* store put: EXISTS if it is there; Lua's `replace = false` */
  bool ephemeral;          /* store put: the key ends with this worker */
  bool durable;            /* store put: the key outlives the run */
  bool more;               /* call: it may be held back, to travel with those that follow */
  double ttl;              /* store put: seconds until the key goes; 0 for never */
  int64_t version;         /* buffer put: the version to give; 0 for the next */
  int64_t after;           /* buffer get: wait for a version above this */
  const coord_value *into; /* buffer get, and pulls: tensors to fill */
  const coord_value *each; /* call_all and control: arguments by worker name */
} coord_options;

#define COORD_OPTIONS_INIT                                                                         \
  { sizeof(coord_options), INFINITY, NULL, NULL, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, NULL, NULL }

/* Blocks until `count` of the `n` operations are complete, whether or not they succeeded. They must
 * all be of one client, and `count` at most `n`. Fails with TIMEOUT after `timeout` seconds, and
 * the operations then go on. */
COORD_API coord_status coord_wait(coord_op *const *ops, size_t n, size_t count, double timeout);

/* Looks for new events without waiting, and returns whether the operation is complete. */
COORD_API bool coord_op_ready(coord_op *op);

/* Blocks until the operation is complete, and returns the status that the blocking call would have
 * returned, or CANCELLED. It does not free the operation. */
COORD_API coord_status coord_op_wait(coord_op *op);

/* Asks for the operation to be withdrawn, and does not wait. The operation completes with its own
 * outcome if that came first, and otherwise with CANCELLED and no effect; but a call to a worker, a
 * collective or a mix may have had its effect. If it has taken an item that is not read before the
 * client's next call, the item goes back and the outcome is CANCELLED. The caller must still free
 * the operation. */
COORD_API void coord_op_cancel(coord_op *op);

/* Returns the integer or boolean result of an operation that has succeeded. */
COORD_API int64_t coord_op_integer(const coord_op *op);

/* Returns a complete operation's value, or after a failure the map of the error's details. It is
 * valid until the operation is freed. */
COORD_API const coord_value *coord_op_value(const coord_op *op);

typedef void (*coord_op_callback)(coord_op *op, void *data);

/* Hands the operation over to coord. The callback runs once, when the operation is complete, inside
 * some call that waits or steps, and at the latest when the client is closed. `data` must be valid
 * until then. coord frees the operation after the callback returns. Fails with EXISTS if the
 * operation has a callback already. */
COORD_API coord_status coord_op_then(coord_op *op, coord_op_callback callback, void *data);

/* Frees the operation. One that is not complete still goes on, unless it would take an item. An
 * item that it has taken, and that has not been read, goes back. */
COORD_API void coord_op_free(coord_op *op);

#endif
