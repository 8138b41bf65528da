/* How a worker's waits become known, so that a run can say who waits for whom.
 *
 * The hub knows the waits that it holds. For the rest the coordinator asks: any worker that is
 * inside a call into coord answers WAITS_METHOD, and one that does not is computing. So that the
 * coordinator asks only those that wait, a worker reports "waiting" once for each wait that has
 * lasted a while; or "at_barrier", and then the hub can tell whether it still does. */
#ifndef CORE_CLIENT_WAITS_H
#define CORE_CLIENT_WAITS_H

#include "core/client/client.h"

/* The engine answers it, unless a binding registers it to add what only the binding knows. */
#define WAITS_METHOD "coord.waits"

/* The node is about to sleep. */
void waits_rest(struct endpoint *endpoint);

/* Keeps in `list` a map: `completed`, a count of operations; `heard`, whether another worker has
 * sent anything since the last list, or has yet to acknowledge something; `traffic`, counts of
 * messages by "sent WAY" and "received WAY", which differ while something is on that way;
 * `at_rest`, only if every thread of the process waits in coord with no timeout; and
 * `waits`, one for each operation that is not steady:
 *
 *     verb      the operation's
 *     tag, id   the binding's number for it, and the hub's
 *     number    see coord_op_number
 *     timed     false, or the seconds after which it ends by itself
 *     drained   it is a write that the worker waits for at its end
 *     idle      it waits for no worker in particular
 *     what, missing, seconds   unless the hub holds it
 *     fetch, seconds           for a get: what it waits for once the hub has answered */
coord_status waits_list(coord_client *client, coord_value *list);

/* Starts OP_WORKER_WAITS, whose result is that list. */
coord_status waits_begin(coord_op *op);

/* Writes the wait of a message that belongs to no operation, and is sent once other workers have
 * acted. The caller adds the list of those. While they may act, its sender is in no deadlock. */
void waits_write_held_send(const char *verb, const char *what, coord_value *list);

#endif
