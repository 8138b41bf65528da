/* Whom a member works with in a collective.
 *
 * Members are split into *subgroups* of a few: inside each host for as long as a host has several,
 * then across hosts. Some members of each subgroup have a *lane*. Those with the same lane, one
 * from each subgroup, are split in the same way at the next level, until one subgroup is left: the
 * top.
 *
 * With one lane to a subgroup the levels are a tree, which suits a small tensor. With as many lanes
 * as the smallest subgroup has members they share a large one out, each level taking a slice of
 * what the level below had, so that a host sends its part once however many members it has. */
#ifndef CORE_PRIMITIVES_TEAM_HIERARCHY_H
#define CORE_PRIMITIVES_TEAM_HIERARCHY_H

#include "core/primitives/team/wire.h"

enum { SUBGROUP_MOST = 8, LEVELS_MOST = 16 };

struct level {
  uint32_t size, own, lanes; /* the first `lanes` members have one each */
  bool top;
  uint32_t rows[SUBGROUP_MOST];
  struct team_peer *peers[SUBGROUP_MOST]; /* for the caller to fill in */
};

/* A member's own subgroups, up to the top or to the first in which it has no lane. */
struct hierarchy {
  uint32_t count;
  struct level levels[LEVELS_MOST];
};

/* For the member at `own` of the address table's member addresses. Fails with LIMIT. */
coord_status hierarchy_make(struct hierarchy *hierarchy, const struct member_address *rows,
                            uint32_t count, uint32_t own, uint32_t most_lanes);

#endif
