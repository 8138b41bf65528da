/* A worker's part of its group's topology: for each round of a period, the ranks it sends to and
 * those it hears from. The supervisor works it out, and puts it in the worker's profile as
 * `rounds`, a list of pairs of lists. */
#ifndef CORE_PRIMITIVES_GOSSIP_SCHEDULE_H
#define CORE_PRIMITIVES_GOSSIP_SCHEDULE_H

#include "base/value.h"

enum direction { SENDS_TO, HEARS_FROM };

struct schedule {
  int64_t rank, size;
  size_t period;
  uint32_t *starts; /* list j is ranks[starts[j]] up to ranks[starts[j + 1]] */
  uint32_t *ranks;
  uint32_t capacity;
};

/* INVALID for a profile with no topology. The schedule is to be freed even so. */
coord_status schedule_read(struct schedule *schedule, const coord_value *profile);
void schedule_free(struct schedule *schedule);

static inline const uint32_t *schedule_peers(const struct schedule *schedule, int64_t round,
                                             enum direction direction, uint32_t *count) {
  const uint32_t *start = &schedule->starts[2 * ((size_t)round % schedule->period) + direction];
  *count = start[1] - start[0];
  return schedule->ranks + start[0];
}

/* Writes the list of every rank that is a peer in any round, each once. */
coord_status schedule_write_neighbours(const struct schedule *schedule, coord_value *list);

#endif
