/* A worker's part of a topology: for each round of a period, the ranks it sends to and those it
 * hears from. The coordinator works it out as the worker's `rounds`, a list of pairs of lists. */
#ifndef CORE_PRIMITIVES_GOSSIP_SCHEDULE_H
#define CORE_PRIMITIVES_GOSSIP_SCHEDULE_H

#include "base/value.h"

enum direction { SENDS_TO, HEARS_FROM };

struct schedule {
  int64_t first; /* the round from which it is in force */
  int64_t size;  /* of the group */
  size_t period;
  uint32_t *starts; /* list j is ranks[starts[j]] up to ranks[starts[j + 1]] */
  uint32_t *ranks;
  uint32_t capacity;
};

/* With no value, the worker has no peers. The schedule is to be freed even after a failure. */
coord_status schedule_read(struct schedule *schedule, const coord_value *rounds, int64_t size);
void schedule_free(struct schedule *schedule);

static inline const uint32_t *schedule_peers(const struct schedule *schedule, int64_t round,
                                             enum direction direction, uint32_t *count) {
  const uint32_t *start = &schedule->starts[2 * ((size_t)round % schedule->period) + direction];
  *count = start[1] - start[0];
  return schedule->ranks + start[0];
}

/* Sets `list` to the same ranks. */
coord_status schedule_write_peers(const struct schedule *schedule, int64_t round,
                                  enum direction direction, coord_value *list);

/* The schedules that a member has been given, in the order of their first rounds. */
struct schedules {
  struct schedule *at;
  uint32_t count, capacity;
};

/* Puts a schedule in force from round `first`, in place of any that begin then or later. Old ones
 * that end by round `needed` may be forgotten. */
coord_status schedules_add(struct schedules *schedules, const coord_value *rounds, int64_t size,
                           int64_t first, int64_t needed);
void schedules_free(struct schedules *schedules);

/* The one in force in that round, or else the oldest. There must be one. */
static inline const struct schedule *schedule_at(const struct schedules *schedules, int64_t round) {
  const struct schedule *schedule = &schedules->at[schedules->count - 1];
  while (schedule->first > round && schedule > schedules->at)
    schedule--;
  return schedule;
}

#endif
