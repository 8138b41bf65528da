/* Whom a member works with in a collective.
 *
 * Members are split into *circles* of a few: inside each host for as long as a host has several,
 * then across hosts. Some members of each circle have a *lane*. Those with the same lane, one from
 * each circle, are split in the same way at the next level, until one circle is left: the top.
 *
 * With one lane to a circle the levels are a tree, which suits a small tensor. With as many lanes
 * as the smallest circle has members they share a large one out, each level taking a slice of what
 * the level below had, so that a host sends its part once however many members it has. */
#ifndef CORE_PRIMITIVES_TEAM_HIERARCHY_H
#define CORE_PRIMITIVES_TEAM_HIERARCHY_H

#include "core/primitives/team/hub.h"

enum { CIRCLE_MOST = 8, LEVELS_MOST = 16 };

struct level {
  uint32_t size, own, lanes; /* the first `lanes` members have one each */
  bool top;
  uint32_t berths[CIRCLE_MOST];
  struct mate *mates[CIRCLE_MOST]; /* for the caller to fill in */
};

/* A member's own circles, up to the top or to the first in which it has no lane. */
struct plan {
  uint32_t count;
  struct level levels[LEVELS_MOST];
};

/* For the member at `own` of the chart's berths. Fails with LIMIT. */
coord_status plan_make(struct plan *plan, const struct berth *berths, uint32_t count, uint32_t own,
                       uint32_t most_lanes);

#endif
