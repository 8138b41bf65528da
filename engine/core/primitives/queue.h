/* Bounded queues, first in first out.
 *
 * Every item is either queued or leased to one attached worker, and both count toward the
 * capacity. A lease that is released, or whose holder goes, returns to the front. */
#ifndef CORE_PRIMITIVES_QUEUE_H
#define CORE_PRIMITIVES_QUEUE_H

#include "core/hub/hub.h"

extern const struct handlers queue_handlers;

/* Writes a list of the oldest 1,000: each a map of name, size, capacity, leased and closed. */
coord_status queues_write(struct hub *hub, coord_value *list);

#endif
