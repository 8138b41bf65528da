/* The hub's record of a gossip: its members, and the topologies that they mix by.
 *
 * A member is *admitted* while the latest topology has a place for it. To its neighbours, one that
 * is not admitted has gone. Two members that have ever been peers stay *neighbours*, and each is
 * told of the other's presence. */
#ifndef CORE_PRIMITIVES_GOSSIP_MEMBERS_H
#define CORE_PRIMITIVES_GOSSIP_MEMBERS_H

#include "core/hub/objects.h"
#include "core/hub/roster.h"
#include "core/primitives/gossip/wire.h"

struct member {
  struct monitor monitor;
  struct gossip_object *gossip;
  enum presence presence;
  bool admitted;
  bool has_opened; /* its present incarnation */
  bool rejoins;    /* that is a replacement, and has yet to be given its first round */
  int64_t joining, rounds_sent;
  int64_t first;   /* the round at which it was admitted */
  int64_t reached; /* it needs no topology for an earlier round */
  double weight;   /* that its next incarnation begins with */
  uint32_t *neighbours;
  uint32_t neighbour_count, neighbour_capacity;

  /* See change.c. */
  bool has_answered, is_newcomer;
  bool is_mixing;    /* while it waits to be admitted */
  int64_t wanted;    /* the rounds that it has claimed and not been granted, or 0 */
  int64_t awaited;   /* the rank that it has been told the change waits for, or -1 */
  int64_t passed_at; /* when its mix was last ended without a round */
};

/* One topology at one size: the rounds of each rank. */
struct layout {
  struct list in_gossip;
  int64_t first; /* the round from which it is in force */
  uint32_t size;
  coord_value rounds[];
};

struct gossip_object {
  struct object object;
  struct hub *hub;
  struct group *group;
  struct group_monitor group_monitor;
  struct member **members; /* by rank */
  uint32_t count, capacity;
  struct list
      layouts; /* oldest first; none until the first open, or after a restart of the group */

  /* See change.c. */
  bool is_outdated; /* the group has a newer topology, or a member waits to be admitted */
  struct layout *proposed;
  int64_t change;  /* counts the changes that members have been asked about */
  int64_t claimed; /* no member has used that round, or a later one */
  struct timer patience, watch;
};

/* Makes a layout of the group's present topology. */
coord_status layout_new(const struct group *group, struct layout **layout);
coord_status layout_copy(const struct layout *original, struct layout **layout);
void layout_free(struct layout *layout);

/* Sends a member MSG_TOPOLOGY. */
void member_tell(const struct member *member, enum topology_notice kind, struct message notice);

/* Gives a member its part of a layout. With no layout, it has no peers in any round. */
void member_tell_layout(const struct member *member, enum topology_notice kind,
                        const struct layout *layout);

void member_tell_presence(const struct member *listener, const struct member *about,
                          enum presence presence);

/* Adds the member's peers in a layout to the end of its neighbours, unless they are there. */
coord_status member_add_neighbours(struct member *member, const struct layout *layout);

/* change.c */

/* Takes a change of topology as far as it can go now. */
void change_review(struct gossip_object *gossip);

/* Brings a member that has just opened the gossip into the change that is under way, if any. */
void change_include(struct member *member);

void change_take_claim(struct member *member, const struct message *claim);

/* A member that waits to be admitted has begun a mix. */
void change_take_mix(struct member *member);

/* Gives up the change that is under way, if any. */
void change_drop(struct gossip_object *gossip);

#endif
