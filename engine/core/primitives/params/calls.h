/* The calls that a worker makes on a table.
 *
 * A handle's calls leave in the order they were started. One is *held* until those before it have
 * left and its servers are there. A pull that must wait for the clocks steps *aside*, to the hub,
 * and comes back. A call that is *sent* has a *leg* out to each of its servers. A tick, a leave, a
 * save and a load first wait for the pushes before them, and hold back all that comes after.
 *
 * A call that ends with legs out is *abandoned*. Its bytes count toward the handle's backlog until
 * the servers have answered, since until then they are on a link or in a queue. */
#ifndef CORE_PRIMITIVES_PARAMS_CALLS_H
#define CORE_PRIMITIVES_PARAMS_CALLS_H

#include "core/primitives/params/handle.h"

struct leg {
  struct call *call;
  uint64_t ticket; /* while an answer is awaited */
};

struct call {
  struct list in_handle;
  struct handle *handle;
  coord_op *op;   /* NULL once it is abandoned */
  uint64_t bytes; /* of its request and its answer */
  bool cleared;   /* it need not wait for the clocks, or no longer */
  bool unapplied; /* it is counted in its handle's */
  coord_status withdrawn;
  int64_t priority;
  uint64_t count;
  uint16_t *owners;
  struct rowset *slices; /* by server: what is to be sent, and then what it has answered */
  coord_value *into;
  struct transfer *transfer;
  uint32_t awaited;
  struct leg legs[];
};

/* Starts a push, a pull, a pushpull, a tick or a leave. */
coord_status call_begin(struct handle *handle, coord_op *op, const coord_arg *args);

/* Makes the operation a call that is held. Its completion frees it. */
coord_status call_hold(struct handle *handle, coord_op *op, struct call **call);

/* Sends a request with the parts of `rowset`, if there is one. With `answered`, a leg goes out. */
coord_status call_send(struct call *call, uint32_t server, struct head head,
                       const struct rowset *rowset, bool answered);

/* Completes it. A failure has the thread's message, after the names of the call and the table. */
void call_finish(struct call *call, coord_status status);

void calls_advance(struct handle *handle);
void calls_take_answer(struct handle *handle, const struct message *answer);

/* Fails the calls that are under way with a server; or all calls. */
void calls_lose(struct handle *handle, uint32_t server, const char *fate, const char *reason);
void calls_fail(struct handle *handle, coord_status status, const char *reason);

/* The `describe` and `missing` of the primitive. */
bool params_describe(const coord_op *op, char *text, size_t size);
coord_status params_missing(const coord_op *op, coord_value *list);

/* transfer.c: a save or a load, on the side of the worker that calls it and has the file. Rows pass
 * through it a chunk at a time, so the servers need no shared disk, and it needs no room for the
 * table. freeze.c has the steps. */

struct transfer;

/* Starts OP_PARAMS_SAVE or OP_PARAMS_LOAD. */
coord_status transfer_begin(struct handle *handle, coord_op *op, const coord_arg *path);

/* Its turn has come, and every server is there. */
coord_status transfer_start(struct transfer *transfer);
void transfer_take_answer(struct transfer *transfer, uint32_t server, const struct message *answer);

/* Whether it is a load that can no longer be undone. */
bool transfer_committed(const struct transfer *transfer);

/* Also thaws the servers. */
void transfer_free(struct transfer *transfer);

#endif
