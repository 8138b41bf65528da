/* The record of a client's calls, from which scripts/coord/diagnose/trace/ makes a timeline.
 *
 * Records gather in a *batch*, which goes to the coordinator as the report "trace" when it is full
 * or has waited a while. Where memory is shared the agent holds the batch too, and sends what is
 * left in it when its process goes, however that ends. Recording never waits and never fails a
 * call: what cannot be sent is counted. A simulation takes each record at once and outside its
 * world, so that a seed has the same history with a trace and without. */
#ifndef CORE_CLIENT_TRACE_H
#define CORE_CLIENT_TRACE_H

#include "core/client/client.h"
#include "core/wire/trace.h"

/* Marks each test for a trace on the path of every call. A benchmark builds without them. */
#ifndef TRACED
#define TRACED(test) (test)
#endif

/* The `meeting` of a record. */
static inline uint64_t trace_meeting(uint64_t object, uint64_t round) {
  return object * UINT64_C(0x9e3779b97f4a7c15) + round;
}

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

#endif
