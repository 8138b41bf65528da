/* MSG_TEAM: what the members of an epoch send each other.
 *
 * `object` is the epoch, and `id` the sender's worker above its rank. Bytes travel in value[0], as
 * they are; or, between members that share memory, they stay in a *region*, a block that the sender
 * writes again and again, and the message says where. WIRE_REGION brings the region the first time.
 */
#ifndef CORE_PRIMITIVES_TEAM_WIRE_H
#define CORE_PRIMITIVES_TEAM_WIRE_H

#include "core/wire/message.h"

enum {
  WIRE_KIND,      /* with the mark below, and above those the receiver's rank */
  WIRE_TAG,       /* which step of which collective; or the bytes of all that a send sends */
  WIRE_SIGNATURE, /* of the call: see payload.h */
  WIRE_EXTENT     /* in the region: the offset above the size, or 0 */
};

/* The further values. */
enum { WIRE_REGION = 1, WHOLE_OUTLINE = 1, FIRST_OUTLINE = 2 };

enum wire_kind {
  WIRE_PIECE,         /* of a collective */
  WIRE_PIECE_HEARD,   /* one that was marked has arrived */
  WIRE_FIRST,         /* part of a send; with FIRST_OUTLINE, if that has changed */
  WIRE_NEXT,          /* a further part */
  WIRE_WHOLE,         /* all of a send from a GPU, as `payload_list` has it; with WHOLE_OUTLINE */
  WIRE_RECALLED,      /* the send was withdrawn, and no more of it will come */
  WIRE_PARTS_HEARD,   /* WIRE_TAG marked parts have been taken */
  WIRE_FAREWELL,      /* the sender has left, and nothing of its is still on the way */
  WIRE_FORMED,        /* from the hub, as are the next two: the receiver is in this new epoch */
  WIRE_DISBANDED,     /* the hub has freed the epoch */
  WIRE_LOST,          /* a send was lost: see losses.c */
  WIRE_KINDS = 0xff,  /* the mask */
  WIRE_MARKED = 0x100 /* the sender wants to hear that this has arrived */
};

/* The further words of WIRE_LOST. It has the status and the text to be raised, and the receiver's
 * name in value[0]. */
enum { LOSS_NUMBER = WIRE_KIND + 1, LOSS_RECEIVER_RANK, LOSS_RECEIVER_LAUNCH };

enum { WIRE_RANK_SHIFT = 16 };

static inline uint64_t wire_sender(uint32_t worker, uint32_t rank) {
  return (uint64_t)worker << 32 | rank;
}

/* What members and the hub send each other: see hub.c. */

/* Words of the reply to an open. */
enum {
  OPENED_EPOCH, /* an elastic team has none yet */
  OPENED_RANK,
  OPENED_SIZE,
  OPENED_STEP_TIMEOUT /* 0 unless it is elastic */
};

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
enum { NOTE_COUNTS = 1 }; /* a value */
enum team_note {
  NOTE_LEFT,    /* having finished that many collectives; NOTE_COUNTS has its counts of sends */
  NOTE_GAVE_UP, /* on that collective */
  NOTE_REACHED, /* that collective has been called */
  NOTE_REFUSED, /* a send from that rank did not fit its recv, as `name` says */
  NOTE_RAISED,  /* that loss has been raised */
  NOTE_QUIT     /* the member takes no more steps of its elastic team */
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

#endif
