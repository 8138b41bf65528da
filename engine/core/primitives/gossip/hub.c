/* The hub's part in gossip: it tells each member who its neighbours are, which of them take part,
 * and where they are. The weights themselves never come here: see wire.h. */
#include "core/primitives/gossip/members.h"

#include "core/hub/events.h"

#include <math.h>
#include <stdlib.h>

static void set_presence(struct member *member, enum presence presence) {
  if (member->presence == presence)
    return;
  member->presence = presence;
  if (!member->joining) /* it has been skipped, so it can come only as a replacement does */
    member->joining = 1;
  for (uint32_t i = 0; i < member->neighbour_count; i++) {
    const struct member *other = member->gossip->members[member->neighbours[i]];
    if (other->presence == PRESENCE_IN)
      member_tell_presence(other, member, presence);
  }
}

static void review_member(struct member *member) {
  const struct worker *worker = member->monitor.worker;
  member->has_opened &= worker->state == WORKER_ATTACHED;
  if (worker_removed(worker)) {
    member->admitted = false;
    member->weight = 1;
    if (member->has_opened)
      member_tell_layout(member, TOPOLOGY_FROM, NULL);
  }
  if (member->presence == PRESENCE_LEFT && member->has_opened)
    return;
  if (!member->admitted || worker->state == WORKER_RETIRED ||
      (member->joining && !member->has_opened))
    set_presence(member, PRESENCE_GONE);
}

static void forget_rounds(struct gossip_object *gossip) {
  change_drop(gossip);
  for (struct layout *layout; (layout = LIST_POP(&gossip->layouts, struct layout, in_gossip));)
    layout_free(layout);
}

static void member_changed(struct hub *hub, struct monitor *monitor, enum monitor_event event) {
  struct member *member = CONTAINER(monitor, struct member, monitor);
  if (event == MONITOR_RESTART) {
    member->has_opened = false;
    forget_rounds(member->gossip);
  }
  if (list_empty(&member->gossip->layouts))
    return;
  review_member(member);
  change_review(member->gossip);
}

static coord_status add_members(struct gossip_object *gossip) {
  const struct workers *workers = &gossip->group->workers;
  TRY(ARRAY_RESERVE(gossip->members, gossip->capacity, workers->count));
  while (gossip->count < workers->count) {
    struct member *member = malloc(sizeof *member);
    if (!member)
      return FAIL_MEMORY();
    *member =
        (struct member){.gossip = gossip, .presence = PRESENCE_GONE, .joining = 1, .weight = 1};
    monitor_start(&member->monitor, workers->at[gossip->count], member_changed);
    gossip->members[gossip->count++] = member;
  }
  return COORD_OK;
}

static coord_status group_grown(struct hub *hub, struct group_monitor *monitor) {
  return add_members(CONTAINER(monitor, struct gossip_object, group_monitor));
}

static void topology_changed(struct group_monitor *monitor) {
  struct gossip_object *gossip = CONTAINER(monitor, struct gossip_object, group_monitor);
  gossip->is_outdated = true;
  change_review(gossip);
}

/* The first open begins at round 0, with the group as it is then. */
static coord_status begin_rounds(struct gossip_object *gossip) {
  struct layout *layout = NULL;
  coord_status status = COORD_OK;
  TRY(layout_new(gossip->group, &layout));
  list_append(&gossip->layouts, &layout->in_gossip);
  gossip->is_outdated = false;
  gossip->claimed = 0;
  for (uint32_t rank = 0; rank < gossip->count; rank++) {
    struct member *member = gossip->members[rank];
    member->presence = PRESENCE_AWAITED;
    member->admitted = rank < layout->size;
    member->joining = member->first = member->reached = member->neighbour_count = 0;
    member->weight = 1;
    review_member(member);
  }
  for (uint32_t rank = 0; rank < layout->size && status == COORD_OK; rank++)
    status = member_add_neighbours(gossip->members[rank], layout);
  if (status != COORD_OK)
    forget_rounds(gossip);
  return status;
}

static coord_status create(struct request *request) {
  struct gossip_object *gossip = (struct gossip_object *)request->object;
  struct message *options = &gossip->object.options;
  gossip->hub = request->hub;
  gossip->group = request->worker->group;
  if (options->word[OPEN_STALENESS] < 0)
    return FAIL(COORD_INVALID, "staleness is 0 or more");
  if (options->word[OPEN_STALENESS] && options->word[OPEN_MODE] == MODE_SYNC)
    return FAIL(COORD_INVALID, "mode \"sync\" is in lock step, so its staleness is 0");
  if (!gossip->group || !gossip->group->topology_size)
    return FAIL(COORD_INVALID, NOT_OF_A_GROUP);
  message_give(options, OPEN_STALENESS, options->word[OPEN_STALENESS]);
  gossip->group_monitor.grown = group_grown;
  gossip->group_monitor.topology_changed = topology_changed;
  list_append(&gossip->group->monitors, &gossip->group_monitor.in_group);
  events_tell(request->hub, "gossip", 0, 0, 0, gossip->group->name);
  return add_members(gossip);
}

static void free_gossip(struct hub *hub, struct object *object) {
  struct gossip_object *gossip = (struct gossip_object *)object;
  gossip->hub = hub; /* `create` may not have run */
  forget_rounds(gossip);
  list_remove(&gossip->group_monitor.in_group);
  for (uint32_t rank = 0; rank < gossip->count; rank++) {
    struct member *member = gossip->members[rank];
    if (member->has_opened)
      member_tell_presence(member, member, PRESENCE_DESTROYED);
    monitor_stop(&member->monitor);
    free(member->neighbours);
    free(member);
  }
  free((void *)gossip->members);
}

static coord_status check_options(const struct request *request,
                                  const struct gossip_object *gossip) {
  const struct message *asked = &request->message;
  const struct message *options = &gossip->object.options;
  const char *name = OBJECT_NAME(&gossip->object);
  if (request->worker->group != gossip->group)
    return FAIL(COORD_MISMATCH, "gossip '%s' belongs to group '%s'", name, gossip->group->name);
  if (message_has(asked, OPEN_MODE) && asked->word[OPEN_MODE] != options->word[OPEN_MODE])
    return FAIL(COORD_MISMATCH, "gossip '%s' has mode = %s, not %s", name,
                gossip_mode_name(options->word[OPEN_MODE]),
                gossip_mode_name(asked->word[OPEN_MODE]));
  return COORD_OK;
}

/* Takes in one of the first members. Those who come later are admitted by change.c. */
static void take_in(struct member *member) {
  struct gossip_object *gossip = member->gossip;
  LIST_EACH (struct layout, layout, &gossip->layouts, in_gossip)
    member_tell_layout(member,
                       &layout->in_gossip == gossip->layouts.next ? TOPOLOGY_START : TOPOLOGY_FROM,
                       layout);
  set_presence(member, PRESENCE_IN);
  for (uint32_t i = 0; i < member->neighbour_count; i++) {
    const struct member *other = gossip->members[member->neighbours[i]];
    if (other->presence != PRESENCE_AWAITED)
      member_tell_presence(member, other, other->presence);
  }
}

static coord_status join(struct request *request) {
  struct gossip_object *gossip = (struct gossip_object *)request->object;
  struct message *reply = &request->hub->reply;
  TRY(check_options(request, gossip));
  TRY(add_members(gossip));
  if (list_empty(&gossip->layouts))
    TRY(begin_rounds(gossip));
  struct member *member = gossip->members[request->worker->rank];
  if (member->presence == PRESENCE_LEFT)
    return FAIL(COORD_CLOSED, "%s has left gossip '%s'", request->worker->name,
                OBJECT_NAME(&gossip->object));
  if (!member->has_opened) {
    member->has_opened = true;
    member->joining++;
    review_member(member);
    member->rejoins = member->admitted && member->joining > 1;
    if (member->admitted && !member->rejoins)
      take_in(member);
    change_include(member);
  }
  reply->word[OPEN_STALENESS] = gossip->object.options.word[OPEN_STALENESS];
  reply->word[OPEN_MODE] = gossip->object.options.word[OPEN_MODE];
  reply->word[OPEN_JOINING] = member->joining;
  reply->word[OPEN_RANK] = request->worker->rank;
  return COORD_OK;
}

/* Its rounds count as claimed, so that those who are behind it mix them as it did. */
static void leave(struct member *member, const struct message *message) {
  struct gossip_object *gossip = member->gossip;
  double weight = word_to_float(message->word[LEAVE_WEIGHT]);
  bool was_in = member->presence == PRESENCE_IN;
  if (was_in && isfinite(weight) && weight > 0)
    member->weight = weight;
  member->rounds_sent = message->word[CLAIM_ROUNDS];
  if (was_in && member->rounds_sent > gossip->claimed)
    gossip->claimed = member->rounds_sent;
  set_presence(member, PRESENCE_LEFT);
  change_review(gossip);
}

static coord_status handle(struct request *request) {
  struct gossip_object *gossip = (struct gossip_object *)request->object;
  const struct message *message = &request->message;
  const struct worker *worker = request->worker;
  if (message->word[CLAIM_ROUNDS] < 0 || message->word[CLAIM_ROUNDS] > INT64_MAX / 2)
    return FAIL(COORD_INVALID, "there is no such round");
  if (worker->group != gossip->group || worker->rank >= gossip->count ||
      !gossip->members[worker->rank]->has_opened)
    return COORD_OK;
  struct member *member = gossip->members[worker->rank];
  if (member->presence == PRESENCE_LEFT)
    return COORD_OK;
  if (message->type != OP_GOSSIP_MIX)
    leave(member, message);
  else if (member->presence == PRESENCE_IN)
    change_take_claim(member, message);
  else
    change_take_mix(member);
  return COORD_OK;
}

const struct handlers gossip_handlers = {.handle = handle,
                                         .size = sizeof(struct gossip_object),
                                         .create = create,
                                         .join = join,
                                         .free = free_gossip};
