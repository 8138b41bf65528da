/* How the members of a gossip change to a new topology or size at one round.
 *
 *   1. The hub waits until the group's new ranks have opened the gossip, or have ended for good.
 *      The members go on meanwhile.
 *   2. It asks each member that is in. That one answers with a *claim* to the rounds that it has
 *      used. From then on it claims each further round, and uses it only once that is granted.
 *   3. When all have answered, the new topology is in force from the first round that nobody has
 *      claimed. The *newcomers*, which are new ranks and replacements, begin at that round.
 *
 * A loop may also meet at a barrier, before its mix or after it. A newcomer whose first round was
 * in another step than the members' would then be in a deadlock with them. So newcomers are
 * admitted only when all of them are in a mix, and a member is about to begin a new round. Until
 * then, those who are in a mix give way to those who wait for them at a barrier: the members are
 * granted their round, or a newcomer's mix *passes*, which ends it without a round.
 *
 * A member that is computing does not answer, and it may be waiting outside coord for one that has.
 * So a claim is held back for no longer than PATIENCE, and nobody waits for another's answer.
 *
 * A newer topology takes the place of the proposed one, and the claims stand. */
#include "core/primitives/gossip/members.h"

#include "core/hub/hub.h"

#include <stdlib.h>

/* Members that are all between the same two rounds answer within this time, and so the change is at
 * the very next round. */
#define PATIENCE (100 * MILLISECOND)

/* How often the barriers are looked at, while a mix waits for a change. */
#define WATCH_EVERY (20 * MILLISECOND)

static struct layout *latest_layout(const struct gossip_object *gossip) {
  return CONTAINER(gossip->layouts.prev, struct layout, in_gossip);
}

static bool has_ended(const struct member *member) {
  return member->monitor.worker->state == WORKER_RETIRED;
}

static bool waits_for_admission(const struct member *member) {
  return member->has_opened && (!member->admitted || member->rejoins) &&
         !worker_removed(member->monitor.worker);
}

static bool has_replacement(const struct gossip_object *gossip) {
  for (uint32_t rank = 0; rank < gossip->count; rank++)
    if (gossip->members[rank]->rejoins && waits_for_admission(gossip->members[rank]))
      return true;
  return false;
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

static void ask(struct member *member) {
  member->has_answered = false;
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
  change_review(CONTAINER(timer, struct gossip_object, patience));
}

/* A topology for another size than the group's is meant for a gossip that still has that size. */
static bool is_meant_for(const struct gossip_object *gossip) {
  const struct group *group = gossip->group;
  const struct layout *next = gossip->proposed ? gossip->proposed : latest_layout(gossip);
  return group->topology_size == group->size ||
         (group->topology_size < group->size && group->topology_size == next->size);
}

static void propose(struct gossip_object *gossip, struct layout *layout) {
  struct node *node = gossip->hub->node;
  struct layout *earlier = gossip->proposed;
  gossip->proposed = layout;
  if (earlier) {
    layout_free(earlier);
    return;
  }
  gossip->change++;
  timer_start(&node->timers, &gossip->patience, node_now(node) + PATIENCE, end_patience);
  for (uint32_t rank = 0; rank < gossip->count; rank++)
    if (gossip->members[rank]->presence == PRESENCE_IN)
      ask(gossip->members[rank]);
}

/* A replacement does not wait for a new size, so it may be admitted to the topology as it is. */
static coord_status propose_if_due(struct gossip_object *gossip) {
  struct layout *layout = NULL;
  if (gossip->is_outdated && absent_rank(gossip) < 0 && is_meant_for(gossip)) {
    TRY(layout_new(gossip->group, &layout));
    gossip->is_outdated = false;
  } else if (!gossip->proposed && has_replacement(gossip)) {
    TRY(layout_copy(latest_layout(gossip), &layout));
  }
  if (layout)
    propose(gossip, layout);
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
  member->wanted = 0;
  if (member->is_newcomer || member->presence == PRESENCE_IN)
    member->awaited = -1; /* as it is told of the layout */
  if (member->is_newcomer && member->presence != PRESENCE_LEFT)
    member->presence = PRESENCE_IN;
  if (member->is_newcomer || (has_place && !member->admitted && has_ended(member) &&
                              !worker_removed(member->monitor.worker))) {
    member->admitted = true;
    member->rejoins = false;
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
  if (member->is_newcomer) {
    member_tell_layout(member, TOPOLOGY_START, layout);
    member->weight = 1;
  }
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

/* Whether it is in a mix of another gossip that has yet to admit it. */
static bool mixes_elsewhere(const struct member *member) {
  LIST_EACH (struct monitor, monitor, &member->monitor.worker->monitors, in_worker) {
    if (monitor->changed != member->monitor.changed)
      continue;
    const struct member *other = CONTAINER(monitor, struct member, monitor);
    if (waits_for_admission(other) && other->is_mixing)
      return true;
  }
  return false;
}

static struct request *arrival_of(const struct member *member) {
  LIST_EACH (struct request, request, &member->monitor.worker->requests, in_worker)
    if (operations[request->message.type].arrival)
      return request;
  return NULL;
}

/* Ends the mix of each newcomer that this wait at a barrier lacks. It does so once for each wait,
 * so that one which never comes to the barrier is in a deadlock, and does not spin. */
static coord_status pass_missing(struct gossip_object *gossip, struct request *arrival) {
  struct workers missing = {0};
  coord_status status = request_missing(arrival, &missing);
  for (uint32_t i = 0; i < missing.count; i++) {
    const struct worker *worker = missing.at[i];
    struct member *member = worker->group == gossip->group ? gossip->members[worker->rank] : NULL;
    if (!member || !waits_for_admission(member) || !member->is_mixing ||
        member->passed_at >= arrival->since)
      continue;
    member->is_mixing = false;
    member->passed_at = node_now(gossip->hub->node);
    member_tell(member, TOPOLOGY_PASS, (struct message){0});
  }
  free((void *)missing.at);
  return status;
}

static coord_status pass_newcomers(struct gossip_object *gossip) {
  const struct object *seen = NULL;
  for (uint32_t rank = 0; rank < gossip->count; rank++) {
    const struct member *member = gossip->members[rank];
    struct request *arrival = member->presence == PRESENCE_IN ? arrival_of(member) : NULL;
    if (!arrival || arrival->object == seen)
      continue;
    seen = arrival->object;
    TRY(pass_missing(gossip, arrival));
  }
  return COORD_OK;
}

/* Where those stand whom a change concerns. A rank is the last of its kind, or -1. */
struct standing {
  int64_t in, silent;   /* a member; and one that has yet to answer */
  int64_t late;         /* a newcomer that has yet to begin its mix */
  bool is_held_off;     /* such a one waits for the members first */
  bool has_newcomers;   /* that the proposed topology has a place for */
  bool has_waiters;     /* someone is in a mix that waits for the change */
  bool is_round_wanted; /* a member would begin the first round that nobody has claimed */
};

static struct standing take_standing(const struct gossip_object *gossip) {
  struct standing standing = {.in = -1, .silent = -1, .late = -1};
  for (uint32_t rank = 0; rank < gossip->count; rank++) {
    const struct member *member = gossip->members[rank];
    if (member->presence == PRESENCE_IN) {
      standing.in = rank;
      standing.silent = gossip->proposed && !member->has_answered ? rank : standing.silent;
      standing.is_round_wanted |= member->wanted > gossip->claimed;
      standing.has_waiters |= member->wanted > 0;
    } else if (waits_for_admission(member) && member->presence != PRESENCE_LEFT) {
      standing.has_waiters |= member->is_mixing;
      if (!gossip->proposed || rank >= gossip->proposed->size)
        continue;
      standing.has_newcomers = true;
      standing.late = member->is_mixing ? standing.late : rank;
      standing.is_held_off |= !member->is_mixing && (arrival_of(member) || mixes_elsewhere(member));
    }
  }
  return standing;
}

static bool can_decide(const struct standing *standing) {
  return standing->silent < 0 && (!standing->has_newcomers || standing->in < 0 ||
                                  (standing->late < 0 && standing->is_round_wanted));
}

static void tell_of_awaited(struct member *member, int64_t rank) {
  if (member->awaited != rank)
    member_tell(member, TOPOLOGY_AWAITS, (struct message){.word = {[NOTICE_AWAITED] = rank}});
  member->awaited = rank;
}

/* The rank that keeps the newcomers waiting, or -1. */
static int64_t awaited_rank(const struct gossip_object *gossip, const struct standing *standing) {
  if (!gossip->proposed)
    return gossip->is_outdated ? absent_rank(gossip) : -1;
  if (standing->silent >= 0)
    return timer_running(&gossip->patience) ? -1 : standing->silent;
  return standing->late >= 0 ? standing->late : standing->in;
}

static void look_again(struct timer *timer) {
  struct gossip_object *gossip = CONTAINER(timer, struct gossip_object, watch);
  if (pass_newcomers(gossip) != COORD_OK)
    node_give_up(gossip->hub->node);
  change_review(gossip);
}

static coord_status review(struct gossip_object *gossip) {
  struct node *node = gossip->hub->node;
  TRY(propose_if_due(gossip));
  struct standing standing = take_standing(gossip);
  if (gossip->proposed && can_decide(&standing)) {
    TRY(decide(gossip));
    standing = take_standing(gossip);
  }
  bool goes_on = standing.silent < 0 ? standing.is_held_off : !timer_running(&gossip->patience);
  int64_t awaited = awaited_rank(gossip, &standing);
  for (uint32_t rank = 0; rank < gossip->count; rank++) {
    struct member *member = gossip->members[rank];
    if (waits_for_admission(member))
      tell_of_awaited(member, awaited);
    else if (member->presence != PRESENCE_IN || !member->wanted)
      continue;
    else if (goes_on || member->wanted <= gossip->claimed)
      grant(member);
    else
      tell_of_awaited(member, standing.silent < 0 ? standing.late : -1);
  }
  if (standing.has_waiters && !timer_running(&gossip->watch))
    timer_start(&node->timers, &gossip->watch, node_now(node) + WATCH_EVERY, look_again);
  return COORD_OK;
}

void change_review(struct gossip_object *gossip) {
  if (!list_empty(&gossip->layouts) && review(gossip) != COORD_OK)
    node_give_up(gossip->hub->node);
}

void change_include(struct member *member) {
  struct gossip_object *gossip = member->gossip;
  member->is_mixing = false;
  member->awaited = member->passed_at = -1;
  member->wanted = 0;
  gossip->is_outdated |= waits_for_admission(member) && !member->rejoins;
  if (gossip->proposed && member->presence == PRESENCE_IN)
    ask(member);
  change_review(gossip);
}

void change_take_claim(struct member *member, const struct message *claim) {
  struct gossip_object *gossip = member->gossip;
  if (!gossip->proposed || claim->word[CLAIM_CHANGE] != gossip->change)
    return; /* the decision is on its way to the member */
  member->reached = claim->word[CLAIM_REACHED];
  if (member->has_answered)
    member->wanted = claim->word[CLAIM_ROUNDS];
  else
    claim_up_to(gossip, claim->word[CLAIM_ROUNDS]);
  member->has_answered = true;
  if (member->wanted && member->wanted <= gossip->claimed)
    grant(member);
  else
    change_review(gossip);
}

void change_take_mix(struct member *member) {
  if (member->is_mixing)
    return;
  member->is_mixing = true;
  change_review(member->gossip);
}

void change_drop(struct gossip_object *gossip) {
  timer_stop(&gossip->hub->node->timers, &gossip->patience);
  timer_stop(&gossip->hub->node->timers, &gossip->watch);
  layout_free(gossip->proposed);
  gossip->proposed = NULL;
}
