/* How the members of a gossip change to a new topology or size at one round.
 *
 *   1. The hub waits until the group's new ranks have opened the gossip, or have ended for good.
 *      The members go on meanwhile.
 *   2. It asks each member that is in. That one answers with a *claim* to the rounds that it has
 *      used. From then on it claims each further round, and uses it only once that is granted.
 *   3. When all have answered, the new topology is in force from the first round that nobody has
 *      claimed, and the new ranks begin at that round.
 *
 * A member that is computing does not answer, and it may be waiting outside coord for one that has.
 * So a claim is held back for no longer than PATIENCE, and nobody waits for another's answer.
 *
 * A newer topology takes the place of the proposed one, and the claims stand. */
#include "core/primitives/gossip/members.h"

/* Members that are all between the same two rounds answer within this time, and so the change is at
 * the very next round. */
#define PATIENCE (100 * MILLISECOND)

static struct layout *latest_layout(const struct gossip_object *gossip) {
  return CONTAINER(gossip->layouts.prev, struct layout, in_gossip);
}

static bool has_ended(const struct member *member) {
  return member->monitor.worker->state == WORKER_RETIRED;
}

static bool waits_for_admission(const struct member *member) {
  return member->has_opened && !member->admitted && !worker_removed(member->monitor.worker);
}

/* The last of the group's new ranks that has yet to come, or -1. */
static int64_t absent_rank(const struct gossip_object *gossip) {
  for (uint32_t rank = gossip->group->topology_size; rank--;) {
    const struct member *member = gossip->members[rank];
    if (!member->admitted && !member->has_opened && !has_ended(member))
      return rank;
  }
  return -1;
}

/* The last member that has yet to answer, or -1. */
static int64_t silent_rank(const struct gossip_object *gossip) {
  for (uint32_t rank = gossip->count; rank--;)
    if (gossip->members[rank]->presence == PRESENCE_IN && !gossip->members[rank]->has_answered)
      return rank;
  return -1;
}

static void ask(struct member *member) {
  member->has_answered = false;
  member->wanted = 0;
  member_tell(member, TOPOLOGY_ASK,
              (struct message){.word = {[NOTICE_CHANGE] = member->gossip->change}});
}

static void claim_up_to(struct gossip_object *gossip, int64_t rounds) {
  if (rounds > gossip->claimed)
    gossip->claimed = rounds;
}

static void grant(struct member *member) {
  claim_up_to(member->gossip, member->wanted);
  member_tell(member, TOPOLOGY_GRANT, (struct message){.word = {[ROUND] = member->wanted}});
  member->wanted = 0;
}

static void end_patience(struct timer *timer) {
  struct gossip_object *gossip = CONTAINER(timer, struct gossip_object, patience);
  for (uint32_t rank = 0; rank < gossip->count; rank++)
    if (gossip->members[rank]->presence == PRESENCE_IN && gossip->members[rank]->wanted)
      grant(gossip->members[rank]);
  change_review(gossip);
}

/* A topology for another size than the group's is meant for a gossip that still has that size. */
static bool is_meant_for(const struct gossip_object *gossip) {
  const struct group *group = gossip->group;
  const struct layout *next = gossip->proposed ? gossip->proposed : latest_layout(gossip);
  return group->topology_size == group->size ||
         (group->topology_size < group->size && group->topology_size == next->size);
}

static coord_status propose(struct gossip_object *gossip) {
  struct node *node = gossip->hub->node;
  struct layout *earlier = gossip->proposed;
  struct layout *layout = NULL;
  TRY(layout_new(gossip->group, &layout));
  gossip->proposed = layout;
  gossip->is_outdated = false;
  if (earlier) {
    layout_free(earlier);
    return COORD_OK;
  }
  gossip->change++;
  timer_start(&node->timers, &gossip->patience, node_now(node) + PATIENCE, end_patience);
  for (uint32_t rank = 0; rank < gossip->count; rank++)
    if (gossip->members[rank]->presence == PRESENCE_IN)
      ask(gossip->members[rank]);
  return COORD_OK;
}

/* A member that opens the gossip later is given every layout that is kept. */
static void forget_layouts(struct gossip_object *gossip) {
  int64_t needed = INT64_MAX;
  for (uint32_t rank = 0; rank < gossip->count; rank++) {
    const struct member *member = gossip->members[rank];
    if (member->presence <= PRESENCE_IN && member->reached < needed)
      needed = member->reached;
  }
  LIST_EACH (struct layout, layout, &gossip->layouts, in_gossip) {
    if (layout == latest_layout(gossip))
      break;
    int64_t end = CONTAINER(layout->in_gossip.next, struct layout, in_gossip)->first;
    if (end <= needed || end == layout->first)
      layout_free(layout);
  }
}

static void admit(struct member *member, const struct layout *layout) {
  bool has_place = member->monitor.worker->rank < layout->size;
  member->is_newcomer = has_place && waits_for_admission(member);
  if (member->is_newcomer && member->presence != PRESENCE_LEFT)
    member->presence = PRESENCE_IN;
  if (member->is_newcomer || (has_place && !member->admitted && has_ended(member) &&
                              !worker_removed(member->monitor.worker))) {
    member->admitted = true;
    member->first = member->reached = layout->first;
  }
}

/* A member hears of its new neighbours before it can reach their round. A newcomer must know its
 * round first, since it tells each neighbour. */
static coord_status announce(struct member *member, const struct layout *layout) {
  uint32_t known = member->neighbour_count;
  TRY(member_add_neighbours(member, layout));
  if (member->presence != PRESENCE_IN)
    return COORD_OK;
  if (member->is_newcomer)
    member_tell_layout(member, TOPOLOGY_ADMIT, layout);
  for (uint32_t i = 0; i < member->neighbour_count; i++) {
    const struct member *other = member->gossip->members[member->neighbours[i]];
    if ((i >= known || member->is_newcomer || other->is_newcomer) &&
        other->presence != PRESENCE_AWAITED)
      member_tell_presence(member, other, other->presence);
  }
  if (!member->is_newcomer)
    member_tell_layout(member, TOPOLOGY_FROM, layout);
  return COORD_OK;
}

static coord_status decide(struct gossip_object *gossip) {
  struct layout *layout = gossip->proposed;
  assert(gossip->claimed >= latest_layout(gossip)->first);
  gossip->proposed = NULL;
  change_drop(gossip);
  layout->first = gossip->claimed;
  list_append(&gossip->layouts, &layout->in_gossip);
  for (uint32_t rank = 0; rank < gossip->count; rank++)
    admit(gossip->members[rank], layout);
  for (uint32_t rank = 0; rank < gossip->count; rank++)
    TRY(announce(gossip->members[rank], layout));
  forget_layouts(gossip);
  return COORD_OK;
}

static void tell_of_awaited(const struct member *member) {
  member_tell(member, TOPOLOGY_AWAITS,
              (struct message){.word = {[NOTICE_AWAITED] = member->gossip->awaited}});
}

static coord_status review(struct gossip_object *gossip) {
  int64_t awaited = gossip->is_outdated ? absent_rank(gossip) : -1;
  if (gossip->is_outdated && awaited < 0 && is_meant_for(gossip))
    TRY(propose(gossip));
  int64_t silent = gossip->proposed ? silent_rank(gossip) : -1;
  if (gossip->proposed && silent < 0)
    TRY(decide(gossip));
  if (awaited < 0 && !timer_running(&gossip->patience))
    awaited = silent;
  if (awaited == gossip->awaited)
    return COORD_OK;
  gossip->awaited = awaited;
  for (uint32_t rank = 0; rank < gossip->count; rank++)
    if (waits_for_admission(gossip->members[rank]))
      tell_of_awaited(gossip->members[rank]);
  return COORD_OK;
}

void change_review(struct gossip_object *gossip) {
  if (!list_empty(&gossip->layouts) && review(gossip) != COORD_OK)
    node_give_up(gossip->hub->node);
}

void change_include(struct member *member) {
  struct gossip_object *gossip = member->gossip;
  if (waits_for_admission(member)) {
    gossip->is_outdated = true;
    tell_of_awaited(member);
  } else if (gossip->proposed && member->presence == PRESENCE_IN) {
    ask(member);
  }
  change_review(gossip);
}

coord_status change_take_claim(struct member *member, const struct message *claim) {
  struct gossip_object *gossip = member->gossip;
  if (!gossip->proposed || claim->word[CLAIM_CHANGE] != gossip->change)
    return COORD_OK; /* the decision is on its way to the member */
  member->reached = claim->word[CLAIM_REACHED];
  if (member->has_answered) {
    member->wanted = claim->word[CLAIM_ROUNDS];
    if (!timer_running(&gossip->patience))
      grant(member);
    return COORD_OK;
  }
  member->has_answered = true;
  claim_up_to(gossip, claim->word[CLAIM_ROUNDS]);
  change_review(gossip);
  return COORD_OK;
}

void change_drop(struct gossip_object *gossip) {
  timer_stop(&gossip->hub->node->timers, &gossip->patience);
  layout_free(gossip->proposed);
  gossip->proposed = NULL;
}
