/* Gossip: workers average their tensors with their neighbours, over direct links.
 *
 * A member counts the rounds it has sent and the rounds it has merged. Its message of round r goes
 * to that round's out-peers, and merging round r needs that message from each in-peer that takes
 * part. All three modes are this one machine:
 *
 *   gala      An edge holds one unread message. A send that must wait is skipped, and so is a
 *             merge, up to `staleness` times in a row. A member *owes* a message for each round it
 *             has merged or is blocked in, and sends it as soon as it can; so the member that has
 *             merged the fewest rounds can always go on, and there is no deadlock.
 *   sync      Each call sends a round and merges it.
 *   push_sum  The same, but a message carries a share of its sender's weight, and the merge waits
 *             only for rounds that are `staleness` old.
 *
 * Each message has the RANK of the member that it is from or about, and that member's JOINING,
 * which counts the incarnations that have opened the gossip.
 *
 *   MSG_MEMBER  from the hub: a neighbour's presence. If it is in, `id` is its worker and
 *               value[0] its address.
 *   MSG_GOSSIP  a round's tensors. With no value it says only which round its sender is at.
 *   MSG_READ    the sender has merged one message.
 *   MSG_RETURN  in push_sum, a share that comes back since its receiver has left.
 *
 * The hub gives a member its schedule in MSG_TOPOLOGY, and change.c says how all of them change to
 * another. A member's claim is a request of the type OP_GOSSIP_MIX, and so is a newcomer's news
 * that it is in a mix. */
#ifndef CORE_PRIMITIVES_GOSSIP_WIRE_H
#define CORE_PRIMITIVES_GOSSIP_WIRE_H

#include "core/client/endpoint.h"

enum gossip_mode { MODE_GALA, MODE_SYNC, MODE_PUSH_SUM, MODE_COUNT };

enum presence {
  PRESENCE_AWAITED, /* it has yet to open the gossip */
  PRESENCE_IN,
  PRESENCE_LEFT,
  PRESENCE_GONE,
  PRESENCE_DESTROYED /* the gossip itself */
};

/* Words of those messages. A member that is in has a node, and one that has left a count of rounds.
 */
enum { RANK, ROUND, JOINING, WEIGHT };
enum { MEMBER_PRESENCE = ROUND, MEMBER_NODE = WEIGHT, MEMBER_ROUNDS_SENT = WEIGHT };

/* What MSG_TOPOLOGY says. The first two have a schedule in value[0], in force from ROUND. */
enum topology_notice {
  TOPOLOGY_START, /* the member begins at ROUND */
  TOPOLOGY_FROM,
  TOPOLOGY_ASK,    /* it is to claim its rounds */
  TOPOLOGY_GRANT,  /* it may use the rounds before ROUND */
  TOPOLOGY_AWAITS, /* the change waits for that rank, or for none */
  TOPOLOGY_PASS    /* it is not yet admitted, and its mix is to end without a round */
};
enum { NOTICE_KIND, NOTICE_SIZE = 2, NOTICE_WEIGHT };
enum { NOTICE_CHANGE = NOTICE_SIZE, NOTICE_AWAITED = NOTICE_SIZE };

/* Words of a claim, and of a leave. */
enum { CLAIM_ROUNDS, CLAIM_CHANGE, CLAIM_REACHED, LEAVE_WEIGHT };

/* Words of an open, and of its reply. */
enum { OPEN_STALENESS, OPEN_MODE, OPEN_JOINING, OPEN_RANK };

#define NOT_OF_A_GROUP "only the workers of a group can gossip"

const char *gossip_mode_name(int64_t mode);

#endif
