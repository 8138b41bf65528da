/* Barriers. A generation is released when every member that counts has arrived at it.
 *
 * An arrival lasts only as long as its wait and its worker do. A member that is gone is waited for
 * while it is expected back, and breaks the barrier once it is retired. While all members share
 * memory with the hub they pass generations by themselves (fast_path.h); the hub closes that way,
 * and takes over the arrivals, before it looks at or changes anything. */
#ifndef CORE_PRIMITIVES_BARRIER_HUB_H
#define CORE_PRIMITIVES_BARRIER_HUB_H

#include "core/hub/roster.h"

extern const struct handlers barrier_handlers;

/* Slots the workers that the group has gained, at the barriers whose selectors choose them. */
coord_status barriers_grow(struct hub *hub, struct group *group);

#endif
