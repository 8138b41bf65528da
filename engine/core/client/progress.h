/* A worker's signs of progress, which tell the coordinator that it is not hung.
 *
 * A sign is reported at once, unless another was reported less than PROGRESS_EVERY before it. So
 * the last sign that the coordinator knows of is never further behind than that, and nothing is
 * left to send while the worker computes. */
#ifndef CORE_CLIENT_PROGRESS_H
#define CORE_CLIENT_PROGRESS_H

#include "core/client/client.h"

#define PROGRESS_EVERY (200 * MILLISECOND)

/* This needs no lock. */
static inline bool progress_is_due(const coord_client *client, int64_t now) {
  return now >= atomic_load_explicit(&client->progress_due, memory_order_relaxed);
}

void progress_show(coord_client *client);

/* Reads from the client's profile whether its group has `hung_after`. */
void progress_attached(coord_client *client);

/* A collective has completed. Only a group with `hung_after` pays for reporting that. */
static inline void progress_after_collective(coord_client *client) {
  if (client->has_hung_after)
    progress_show(client);
}

#endif
