/* The table of operations, and the rest of what a language binding needs. A binding converts its
 * arguments as the table says, starts the operation, and converts the results back, so it needs no
 * code for any one operation.
 *
 * This header is not public: it may change in any release. Programs use <coord/coord.h>. */
#ifndef COORD_BIND_H
#define COORD_BIND_H

#include <coord/device.h>
#include <coord/engine.h>
#include <coord/objects.h>

enum { COORD_MAX_PARAMS = 7, COORD_MAX_RESULTS = 5 };

typedef enum coord_arg_type {
  COORD_ARG_INT = 0,
  COORD_ARG_BOUND = 1, /* an integer, or INT64_MAX for unbounded */
  COORD_ARG_FLOAT = 2,
  COORD_ARG_BOOL = 3, /* in `integer` */
  COORD_ARG_NAME = 4,
  COORD_ARG_VALUE = 5,
  COORD_ARG_TENSORS = 6, /* a value whose tensors the operation writes */
  COORD_ARG_OBJECT = 7
} coord_arg_type;

typedef enum coord_arg_role {
  COORD_ARG_REQUIRED = 0,
  COORD_ARG_OPTIONAL = 1, /* by position, and may be left out */
  COORD_ARG_OPTION = 2    /* by name */
} coord_arg_role;

typedef struct coord_param {
  const char *name; /* NULL ends a list */
  coord_arg_type type;
  coord_arg_role role;
  int slot; /* for the engine's use */
} coord_param;

/* What would be lost if nobody looked at an operation's outcome. */
typedef enum coord_effect {
  COORD_EFFECT_NONE = 0,
  COORD_EFFECT_WRITES = 1, /* its failure would be lost */
  COORD_EFFECT_TAKES = 2   /* the item or the flags that it has taken would be lost */
} coord_effect;

typedef struct coord_operation {
  const char *kind; /* "barrier" */
  const char *verb; /* "wait" */
  coord_param params[COORD_MAX_PARAMS + 1];
  coord_param results[COORD_MAX_RESULTS + 1];
  bool method; /* it acts on an object of that kind */
  bool waits;  /* it may depend on others, and a stop ends it */
  coord_effect effect;
} coord_operation;

typedef struct coord_arg {
  bool given;
  union {
    int64_t integer;
    double number;
    const coord_value *value;
    coord_object *object;
    const char *text;
  };
  size_t size; /* of the text */
} coord_arg;

/* Returns the static table entry at `index`, or NULL past the last. */
COORD_API const coord_operation *coord_operation_at(size_t index);

/* What the caller does until the operation is complete. */
typedef enum coord_caller {
  COORD_CALLER_WAITS = 0, /* it waits, but other code of the client's may run */
  /* It runs no code until the operation is complete, or another of the client's is. A call may then
   * read its GPU tensors where they lie. */
  COORD_CALLER_BLOCKS = 1,
  COORD_CALLER_GOES_ON = 2 /* the call is asynchronous, and may never be waited for */
} coord_caller;

typedef struct coord_start {
  const coord_operation *operation;
  coord_object *object;  /* for a method */
  const coord_arg *args; /* COORD_MAX_PARAMS of them; read only during the start */
  double timeout;
  bool steady; /* a stop does not end it */

  coord_caller caller;
} coord_start;

/* Starts an operation, which the caller frees with coord_op_free. Fails with INVALID or LIMIT for
 * its arguments, and with CLOSED if the client has ended. Any later failure is the operation's
 * outcome. */
COORD_API coord_status coord_op_start(coord_client *client, const coord_start *start,
                                      coord_op **op);

/* Applies back-pressure after the start of an asynchronous operation. If that is a write and the
 * buffers for resending are full, this waits until there is room or some operation of the client
 * completes. Returns false if `timeout` ran out first. */
COORD_API bool coord_op_await_room(coord_op *op, double timeout);

/* Tries the barrier's fast path, which makes no operation and succeeds if the other members arrive
 * at once. It is for a wait with no options, by a caller that has nothing else to run. If it
 * returns false, the caller must start the ordinary wait. */
COORD_API bool coord_barrier_fast_path(coord_barrier *barrier, int64_t *generation);

/* Returns the status of a complete operation, and fills in one result for each in its table entry.
 * Texts and values are valid until the operation is freed. An object is handed out once, for the
 * caller to close. Fails with INVALID if the operation is not complete. */
COORD_API coord_status coord_op_results(coord_op *op, coord_arg results[COORD_MAX_RESULTS]);

/* Blocks until the operation is complete, or coord_client_next has a tag to return. Returns true in
 * the first case. In the second, the caller goes on with coord_op_notify. */
COORD_API bool coord_op_await_alone(coord_op *op);

/* Returns whether the operation is complete. Unlike coord_op_ready, it does not look for new
 * events. */
COORD_API bool coord_op_done(coord_op *op);

/* Returns whether a complete operation has taken an item, or is an asynchronous write that has
 * failed. Reading the outcome of such an operation counts as its caller's having seen it. */
COORD_API bool coord_op_must_be_seen(const coord_op *op);

/* For a caller that has been interrupted: withdraws the operation, and gives back any item that it
 * has taken, even if its outcome has been read. */
COORD_API void coord_op_abandon(coord_op *op);

/* Returns the number, from 1, by which a list of the client's waits knows an asynchronous
 * operation. That of any other is 0. */
COORD_API int64_t coord_op_number(const coord_op *op);

/* Withdraws the operation as coord_op_cancel does, but to complete with TIMEOUT. */
COORD_API void coord_op_expire(coord_op *op);

/* Has coord_client_next return `tag`, which is not 0, once the operation is complete. Returns
 * false, and does nothing, if the operation is complete and is not already queued for
 * coord_client_next. */
COORD_API bool coord_op_notify(coord_op *op, int64_t tag);

/* Returns the tag of the next operation to have completed, or 0 if none does within `timeout`
 * seconds. With a negative timeout it does not look for new events. */
COORD_API int64_t coord_client_next(coord_client *client, double timeout);

/* Returns whether the client has been asked to stop. Unlike coord_client_stopping, it never waits
 * and does not count as one of the worker's steps. */
COORD_API bool coord_client_noticed(coord_client *client);

/* Does the first half of coord_client_stopping, and never waits. If it returns false, the worker
 * goes on. If it returns true, the operation `stopping` gives the answer. */
COORD_API bool coord_client_heed(coord_client *client);

/* Returns whether the client's waits are being ended with STOPPED. */
COORD_API bool coord_client_stopped(coord_client *client);

/* An allocator for the tensors of calls and replies that arrive by CUDA IPC. */
typedef struct coord_allocator {
  /* Sets the `data` of each tensor, and the `stream` of the first, on which all of them may be
   * written. Returns a token for them, or NULL to let coord allocate. It is called as handlers
   * are. */
  void *(*allocate)(coord_device *device, coord_item *tensors, size_t count);

  /* Called on any thread once coord has finished with those tensors. It must not call coord. */
  void (*release)(void *token);
} coord_allocator;

/* Sets the allocator for all the clients of this client's engine. It must outlive the engine. */
COORD_API void coord_client_set_allocator(coord_client *client, const coord_allocator *allocator);

/* Returns the token of the tensor that the reader is at, or NULL unless the allocator gave it its
 * memory. The token is valid until the allocator is told to release it. */
COORD_API void *coord_reader_allocation(coord_reader reader);

/* Reads a tensor as coord_reader_tensor does, from a value that the caller reads once and then
 * frees. A tensor that was staged stays in host memory, and one on a GPU may be written without a
 * copy. */
COORD_API coord_status coord_reader_take(coord_reader *reader, coord_tensor **tensor);

/* Returns the index of the GPU on which tensors are received, or -1 for the CPU. Neither this nor
 * coord_device_note loads the plug-in, so both work for a GPU that coord cannot use. */
COORD_API int coord_device_receiving_index(void);

/* Records that the process has a tensor on that GPU or, with `chosen`, that it is to receive
 * there. */
COORD_API void coord_device_note(int index, bool chosen);

/* Gives the memory that coord has cached on that GPU back to the driver. */
COORD_API void coord_device_empty_cache(int index);

/* Sets the calling thread's cudaStreamCaptureMode, and returns the one that it had. */
COORD_API int coord_device_exchange_capture_mode(int mode);

/* Makes a tensor in host memory arrive as if it had been sent from a GPU. */
COORD_API void coord_tensor_mark_from_device(coord_tensor *tensor);

/* Makes `stream` wait for the work so far on a GPU's tensor. The stream may be destroyed at any
 * time afterwards, so the tensor itself moves to the default stream. Fails as <coord/device.h>
 * says. */
COORD_API coord_status coord_tensor_export_to(coord_tensor *tensor, void *stream);

/* Waits until the work so far on a GPU's tensor is done. Fails as <coord/device.h> says. */
COORD_API coord_status coord_tensor_wait(const coord_tensor *tensor);

/* The workers of a launched process, for a binding that runs them all on one thread. */
typedef struct coord_workers {
  size_t size;                                                  /* sizeof(coord_workers) */
  const char *ranks;                                            /* as COORD_RANKS has them */
  void (*work)(coord_client *client, size_t index, void *data); /* the client is closed after it */
  void (*turn)(size_t index, void *data); /* called before each turn of a worker; may be NULL */
  void *data;
} coord_workers;

/* Attaches each worker and calls `work` for it on a stack of its own. Whenever one waits, another
 * runs. Returns once all have ended, with the failure, as of coord_connect, of the first that could
 * not attach. */
COORD_API coord_status coord_workers_run(const coord_workers *workers);

/* The two halves of coord_connect in a spare's process, for a binding that has work to do between
 * them. The first attaches as a guest, and fails as coord_connect does. The second waits until the
 * process is to be a worker, and replaces `*client` by that worker's client. If it fails, the
 * caller closes `*client`. */
COORD_API coord_status coord_spare_connect(coord_client **client);
COORD_API coord_status coord_spare_take_over(coord_client **client);

/* Lets a value nest a few levels past the limit until it is cleared, so that it can wrap other
 * values that nest to the limit. */
COORD_API void coord_value_make_envelope(coord_value *value);

/* Copies `message` to the calling thread's message, and returns `status`. */
COORD_API coord_status coord_error_set(coord_status status, const char *message);

/* These return the transport that the engine was made with, and whether it listens for other
 * hosts. */
COORD_API coord_transport coord_engine_transport(const coord_engine *engine);
COORD_API bool coord_engine_listens(const coord_engine *engine);

/* Starts a thread that runs a coordinator's loop whenever no other thread does, until the engine is
 * freed. Fails with INVALID for any other engine, or with IO. */
COORD_API coord_status coord_engine_stand_by(coord_engine *engine);

/* The run sees a client's end when its sockets close, so a forked child must close its copies or it
 * would hide its parent's death. In the parent, this gives the sockets of the shared-memory links
 * to the agent and the hub, or -1. They stay the client's and never change. */
COORD_API void coord_client_lifelines(coord_client *client, int sockets[2]);

/* In a forked child, closes the copies of the client's TCP sockets and listening sockets. */
COORD_API void coord_client_disown(coord_client *client);

/* Returns whether all that the client has sent has reached its peers' hosts. The rest is sent only
 * during a call. */
COORD_API bool coord_client_flushed(coord_client *client);

/* Waits until all that the client has sent has been delivered or handed to the hub. It is for a
 * process that is about to exit without closing the client. */
COORD_API void coord_client_linger(coord_client *client);

/* Forks a process that is about to be an agent. The child returns at once with `*child` true. The
 * parent, which is the guard, forwards SIGTERM, SIGINT and the user signals, waits for the child,
 * kills whatever it left, and returns with the status to exit with. If the guard dies first, the
 * agent ends its run. Fails with IO if the fork does, and in the child with STOPPED if the guard
 * has died already. */
COORD_API coord_status coord_engine_guard(bool *child, int *exit_status);

/* The hooks by which an engine runs a binding's script. They are called as handlers are. */
typedef struct coord_script {
  /* Takes the client's completed tags, and does not wait; returns whether it has more to do. It is
   * called again only then, or once there is a tag. NULL if the script is not a run. */
  bool (*turn)(void *data);
  void (*release)(void *data); /* the engine is being freed */
  void *data;
  const char *entrance; /* unless NULL or empty, the local agent's address, for clients */
} coord_script;

/* Sets the engine's script, or with NULL removes it. The struct is copied, but `data` and
 * `entrance` must be valid until `release` is called. Fails with EXISTS if the engine has a script
 * with other `data`, and with INVALID if workers share the engine. */
COORD_API coord_status coord_script_set(coord_engine *engine, const coord_script *script);

/* Runs `turn` now, on the calling thread, as a turn of a script that has no `turn` of its own
 * yet. */
COORD_API void coord_script_turn(coord_engine *engine, bool (*turn)(void *data), void *data);

/* Ends the run, with the status and message that coord_engine_run is to return. It may be called
 * once. The engine takes over `result`. */
COORD_API void coord_script_end(coord_engine *engine, coord_status status, const char *message,
                                coord_value *result);

#endif
