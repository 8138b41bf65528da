/* Outcomes that must not pass unseen: an item that a wait has taken, and the failure of an
 * asynchronous write.
 *
 * An item goes either to its caller or back to where it came from, and never both: whichever comes
 * first claims it, in one atomic step. A failure that nobody has read fails the client's *drain*,
 * which is the wait for its asynchronous writes before it ends. */
#ifndef CORE_CLIENT_OUTCOMES_H
#define CORE_CLIENT_OUTCOMES_H

#include "core/client/client.h"

enum outcome_claim { OUTCOME_OPEN, OUTCOME_SEEN, OUTCOME_RETURNED };

static inline coord_effect effect_of(const coord_op *op) {
  return operations[op->code].public.effect;
}

/* How a complete operation has failed. A call to many succeeds, and keeps the first failure among
 * its replies as `partial`, with the message as the name of its result. */
static inline coord_status failure_of(const coord_op *op) {
  return op->status == COORD_OK ? op->partial : op->status;
}

/* The caller reads a complete operation, perhaps without the lock. False if its item has gone back.
 */
static inline bool outcome_read(const coord_op *op) {
  unsigned char open = OUTCOME_OPEN;
  return !op->must_be_seen ||
         atomic_compare_exchange_strong(&((coord_op *)op)->claim, &open, OUTCOME_SEEN) ||
         open == OUTCOME_SEEN;
}

/* Records that the caller has read this failure. Writes that it had started on the same object by
 * then, and that fail with the same status, count as seen too, since a caller stops at the first
 * error of a batch.
 */
void outcome_raise(const coord_op *op);

/* These two are for an operation that has an effect: as it completes, and as it is freed. */
void outcome_arrive(coord_op *op);
void outcome_drop(coord_op *op);

/* Cancels it. Its failure then need not be seen. An item that it has taken, or is yet to,
 * can still be read until the client next calls or sleeps; then it goes back. */
void outcome_cancel(coord_op *op);

/* The same, but the item goes back at once, even if it has been read. */
void outcome_abandon(coord_op *op);

/* Returns the items of the operations that have been cancelled. */
void outcomes_return(coord_client *client);

/* Starts OP_WORKER_DRAIN. It completes once the asynchronous writes that are under way have, and
 * fails with the first failure that nobody has seen. With `hurried`, or after the worker has
 * reported a fault, those that wait for others are withdrawn. With `closing`, every item that has
 * not been read goes back, and the drain also waits for those that are on their way. */
coord_status outcomes_drain(coord_op *op, bool hurried, bool closing);

#endif
