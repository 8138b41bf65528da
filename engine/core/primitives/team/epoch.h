/* The hub's record of an epoch, shared by hub.c, losses.c and elastic/. */
#ifndef CORE_PRIMITIVES_TEAM_EPOCH_H
#define CORE_PRIMITIVES_TEAM_EPOCH_H

#include "core/hub/objects.h"
#include "core/hub/roster.h"
#include "core/primitives/team/wire.h"

struct member_slot {
  struct monitor monitor;
  struct team_epoch *epoch;
  int64_t reached;
  int64_t launch; /* of its worker, once that is attached */
  bool attached, detached, opened, gone;
  enum { LINKS_WHOLE, LINKS_SUSPECT, LINKS_CUT } links;
  const struct member_slot
      *unlinked_from; /* the last that has reported the end of its link to this one */
  bool is_unreached;  /* that was not for its own end */
  bool left;          /* it said so */
  bool excused;       /* a collective has failed for it, so its going is no cause */
  bool has_retried;   /* it has opened the team again, though a member had ended for good */
  bool told;          /* a send or a recv has failed for it */

  /* losses.c */
  struct list inbound, outbound; /* the counts of what was sent to it, and by it */
  int64_t losses;                /* that it has been told of */
  struct message loss;           /* the latest of those, until it has raised that */
};

/* The first collective that cannot complete, and because of whom. */
struct fault {
  const struct member_slot *slot;
  int64_t from;
};

struct team_epoch {
  struct list in_team;
  struct hub *hub;
  struct team_object *team;
  int64_t serial;
  uint32_t size, attached;
  uint32_t users; /* who have opened it and are not gone */
  bool stale;     /* the next open is to make another */
  struct fault lost, abandoned;
  const struct member_slot *doubted;
  const struct member_slot *first_cause; /* whose loss broke the epoch before this one */
  struct timer doubt, suspicion;
  coord_value address_table;
  char *outage;       /* why the first link that has ended between living members did */
  struct table pairs; /* losses.c */
  struct member_slot slots[];
};

struct team_object {
  struct object object;
  struct list epochs;      /* the latest first */
  struct elastic *elastic; /* NULL unless it is */
};

static inline const char *team_name(const struct object *object) {
  size_t prefix = strlen(TEAM_PREFIX);
  return object->options.name_size > prefix ? object->options.name + prefix : "";
}

/* Makes the latest epoch of the request's team. */
coord_status epoch_add(struct request *request, const struct workers *members);
void epoch_free(struct team_epoch *epoch);

/* NULL if it has been freed. */
struct team_epoch *epoch_find(const struct team_object *team, int64_t serial);

/* Sends a MSG_TEAM to the slot's worker, if that is there. */
void slot_tell(const struct member_slot *slot, struct message notice, enum wire_kind kind);

/* Takes NOTE_REFUSED or NOTE_RAISED; and the counts of NOTE_LEFT. */
coord_status losses_take_note(struct member_slot *slot, const struct message *note);
coord_status losses_take_counts(struct member_slot *slot, const coord_value *counts);

/* How many sends a receiver that has left says it took from that sender. */
int64_t losses_taken(const struct member_slot *sender, const struct member_slot *receiver);

/* The slot has been vacated. */
void losses_settle(struct member_slot *slot);

void losses_free(struct team_epoch *epoch);

#endif
