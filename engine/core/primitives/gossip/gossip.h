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
 * MSG_MEMBER, from the hub: neighbour word[0], in its word[2]th joining, has presence word[1].
 * If it is in, word[3] is its node, `id` its worker and value[0] its address; if it has left,
 * word[3] is the rounds it sent.
 * MSG_GOSSIP: from rank word[0] in joining word[2], round word[1], with weight word[3]. With no
 * value it says only that the sender's next round is that one.
 * MSG_READ: rank word[0] in joining word[2] has merged one message. */
#ifndef CORE_PRIMITIVES_GOSSIP_GOSSIP_H
#define CORE_PRIMITIVES_GOSSIP_GOSSIP_H

#include "core/client/endpoint.h"

enum gossip_mode { MODE_GALA, MODE_SYNC, MODE_PUSH_SUM, MODE_COUNT };

enum presence {
  PRESENCE_AWAITED, /* it has yet to open the gossip */
  PRESENCE_IN,
  PRESENCE_LEFT,
  PRESENCE_GONE,
  PRESENCE_DESTROYED /* the gossip itself */
};

/* Words of the request to open, and of its reply. value[1] lists the neighbours' ranks. */
enum { OPEN_STALENESS, OPEN_MODE, OPEN_SIZE, OPEN_JOINING = OPEN_SIZE };

const char *gossip_mode_name(int64_t mode);

#endif
