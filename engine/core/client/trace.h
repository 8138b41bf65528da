/* The record of a client's calls, from which scripts/coord/trace/ makes a timeline.
 *
 * Records gather in a *batch*, which goes to the coordinator as the report "trace" when it is full
 * or has waited a while. Where memory is shared the agent holds the batch too, and sends what is
 * left in it when its process goes, however that ends. Recording never waits and never fails a
 * call: what cannot be sent is counted. A simulation takes each record at once and outside its
 * world, so that a seed has the same history with a trace and without. */
#ifndef CORE_CLIENT_TRACE_H
#define CORE_CLIENT_TRACE_H

#include "core/client/endpoint.h"

#define TRACE_REPORT "trace"

/* Marks each test for a trace on the path of every call. A benchmark builds without them. */
#ifndef TRACED
#define TRACED(test) (test)
#endif

struct trace_batch {
  _Atomic uint32_t size; /* with this head; a record counts once this has been raised past it */
  uint32_t worker;
  uint64_t node;
  uint32_t serial;  /* from 0; the agent may send one again */
  uint32_t dropped; /* batches before this one */
};

/* Each is followed by its words, with a zero byte after each.
 *
 *     HELLO   the worker's name and host; `call` is its attempt
 *     BEGIN   the operation's kind and verb, what it names, and the worker that it calls
 *     END     the failure, and the worker that it waited for, if that is known by name */
enum trace_kind { TRACE_HELLO, TRACE_BEGIN, TRACE_END, TRACE_END_AT_ONCE };

struct trace_record {
  uint16_t kind, words_size;
  uint32_t call;
  int64_t time;
  uint64_t bytes;   /* of the values that it takes, or gives */
  uint64_t meeting; /* the same for all at one generation of a barrier, or in one collective */
  uint64_t peer;    /* whom it waited for: a worker's id plus 1, a node's id, or 0 */
};

/* Starts recording if the client's profile, or the simulation, says so. */
void trace_attached(coord_client *client);

/* OP_WORKER_TRACE: starts recording, or sends what has been recorded. */
coord_status trace_order(coord_op *op);

/* In place of `op_begin`, for a client that is traced. */
coord_status trace_begin(coord_op *op, const coord_start *start);

/* For an operation that is traced, before it lets go of its state. */
void trace_end(coord_op *op, coord_status status);

/* A message has come for a client that is traced; for a reply, `op` is what it answers. */
void trace_heard(coord_client *client, coord_op *op, const struct message *message);

/* These two take any client. */
void trace_flush(coord_client *client);
void trace_free(coord_client *client);

/* For an agent, whose `kept` holds each MSG_TRACE: sends what the node `id` has left. */
void trace_salvage(struct node *node, struct list *kept, uint64_t id);

#endif
