/* What an importer has open of one other process: its allocations and its events.
 *
 * Opening is slow, so they stay open. Nothing may be closed while a copy from it is under way. */
#ifndef CORE_GPU_MAPPINGS_H
#define CORE_GPU_MAPPINGS_H

#include "core/gpu/offer.h"

/* Zeroed, it has nothing open. */
struct mappings {
  coord_device *device; /* that they are open on */
  struct table memory;
  struct list events;
  void *mark; /* an event of this process's own, on that device */
};

/* Opens all that the offer names on `device`. `*ready` is its event, or NULL if it has none. */
coord_status mappings_open(struct mappings *mappings, coord_device *device, struct offer *offer,
                           void **ready);

/* Where a tensor of an offer that has been opened lies. */
struct span mappings_span(const struct mappings *mappings, const struct source *source);

void mappings_close(struct mappings *mappings, uint64_t allocation);

/* Closes the foreign allocations that have been idle for a sweep, since their owner may have freed
 * them. Returns whether any are left. */
bool mappings_sweep(struct mappings *mappings);

void mappings_free(struct mappings *mappings);

#endif
