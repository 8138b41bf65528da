/* Clients and operations.
 *
 * A client is one attachment to a run. Any thread may use it; it starts no thread of its own and
 * installs no signal handler, so its links move only while some thread is inside a call.
 *
 * Every call is an operation: it starts, may be cancelled, and completes exactly once. */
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

/* Attaches to a run. With NULL options a launched worker attaches as its environment says; in a
 * process of several, each call takes the next, and their clients share one connection.
 * Fails with NOT_FOUND, EXISTS (the worker is attached), CLOSED (it has ended), DENIED, STOPPED,
 * TIMEOUT or IO. */
COORD_API coord_status coord_connect(const coord_connect_options *options, coord_client **client);

/* Waits for its asynchronous writes, gives back the items that it has not read, then detaches and
 * frees the client with its objects and operations. If such a write has failed and nothing has read
 * that, the worker fails and this returns REMOTE; the client is freed all the same.
 * Values and tensors that were received stay valid. An external worker has then completed, and so
 * has one whose process goes on with others.
 * INVALID, with no effect, for an engine's own client, or while a call on this one is under way. */
COORD_API coord_status coord_client_close(coord_client *client);

/* "group/rank", "main", or "guest/N". */
COORD_API const char *coord_client_name(const coord_client *client);

/* A map of the fields that docs/experiments.md gives a worker, but for `pid`: name, group, rank and
 * so on. Any others in it are coord's own. */
COORD_API const coord_value *coord_client_self(const coord_client *client);

/* Lists of the ranks that it sends to in that round of its topology, and of those it hears from.
 * Either may be NULL; the caller frees them. INVALID unless it is a worker of a group. */
COORD_API coord_status coord_client_peers(const coord_client *client, int64_t round,
                                          coord_value **to, coord_value **from);

/* Whether to stop now: the run, or this worker, has been asked to. During the notice it may wait,
 * so that the workers of a group are told at the same step. */
COORD_API bool coord_client_stopping(coord_client *client);

/* Seconds on a clock that never goes back. It means nothing on another host. */
COORD_API double coord_client_now(coord_client *client);

/* The last argument of every call; NULL stands for COORD_OPTIONS_INIT. An option that is set and
 * is not the call's is INVALID. */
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

/* Blocks until `count` of the `n` operations are complete, or fails with TIMEOUT. Operations must
 * be of one client. This is the one call that blocks: the others are built on it. */
COORD_API coord_status coord_wait(coord_op *const *ops, size_t n, size_t count, double timeout);

COORD_API bool coord_op_ready(coord_op *op);

/* Blocks until the operation is complete, and returns its status. */
COORD_API coord_status coord_op_wait(coord_op *op);

/* Asks for the operation to be withdrawn. It then completes with its own outcome if it came first,
 * or with CANCELLED and no effect. A call or a mix may have had its effect all the same. An item
 * that it has taken goes back, and the outcome is CANCELLED, unless it is read before the next
 * call. */
COORD_API void coord_op_cancel(coord_op *op);

/* A complete operation's integer or boolean result. */
COORD_API int64_t coord_op_integer(const coord_op *op);

/* Its value, or after a failure the map of details. Borrowed from the operation. */
COORD_API const coord_value *coord_op_value(const coord_op *op);

typedef void (*coord_op_callback)(coord_op *op, void *data);

/* Hands the operation over. The callback runs once, inside some call that waits or steps, or at the
 * latest when the client is closed; the operation is then complete, and is freed after it. */
COORD_API coord_status coord_op_then(coord_op *op, coord_op_callback callback, void *data);

/* Frees the operation. One that is not complete still runs its course, unless it would take an
 * item. An item that it has taken, and that has not been read, goes back. */
COORD_API void coord_op_free(coord_op *op);

#endif
