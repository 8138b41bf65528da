/* The hub's part in a team: who is in it and where, who has not come, and whose loss ends a call.
 *
 * An *epoch* is one incarnation of each member. A loss breaks it for good, and the next open makes
 * another, so nothing that was sent in one epoch is ever taken for part of the next.
 *
 * Tensors never come here, and a call that ends quickly does not either. One that has waited a
 * moment *attends*: it sends a request that the hub holds until the call can no longer succeed, and
 * cancels it when it has. So every long wait is one that the hub knows of, and every member is
 * given the same culprit. */
#ifndef CORE_PRIMITIVES_TEAM_HUB_H
#define CORE_PRIMITIVES_TEAM_HUB_H

#include "core/hub/hub.h"

/* Words of the reply to an open. */
enum { OPENED_EPOCH, OPENED_RANK, OPENED_SIZE };

/* Words of an attending request, whose type is the call's own. */
enum {
  ATTEND_EPOCH,
  ATTEND_NUMBER,        /* of the collective, from 1; or the rank of the other end */
  ATTEND_ADDRESS_TABLE, /* answer as soon as the members that the call needs are attached */
  ATTEND_CUT            /* if it is given, the call needs this rank, and the link to it has ended */
};

/* In the refusal of a send: its receiver has left, and has taken something from this sender. */
enum { REFUSED_BY_TAKER };

/* Words of OP_TEAM_LEAVE, which tells the hub one of these things. */
enum { NOTE_EPOCH, NOTE_NUMBER, NOTE_KIND };
enum team_note {
  NOTE_LEFT,    /* having finished that many collectives; value[1] has its counts of sends */
  NOTE_GAVE_UP, /* on that collective */
  NOTE_REACHED, /* that collective has been called */
  NOTE_REFUSED, /* a send from that rank did not fit its recv, as `name` says */
  NOTE_RAISED   /* that loss has been raised */
};

/* The sends to a rank that a member takes to be delivered, and those from it that it has received
 * or refused. */
struct send_count {
  int64_t rank, sent, taken;
};

/* An address table is a list of two byte strings: an array of these, with each host's together, and
 * the addresses, each with its terminator. */
struct member_address {
  uint64_t node;
  uint32_t worker, rank;
  uint64_t address; /* its offset */
};

static inline bool is_collective(enum opcode code) {
  return code == OP_TEAM_ALLREDUCE || code == OP_TEAM_BROADCAST || code == OP_TEAM_ALLGATHER;
}

/* The object's name is its selector after this, which keeps it apart from those that users choose.
 */
#define TEAM_PREFIX "team:"

extern const struct handlers team_handlers;

#endif
