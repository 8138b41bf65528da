/* The hub's part in gossip: it tells each member which of its neighbours take part, and where
 * they are. The weights themselves never come here: see gossip.h. */
#include "core/hub/objects.h"
#include "core/hub/roster.h"
#include "core/primitives/gossip/gossip.h"

#include <inttypes.h>
#include <stdlib.h>

struct member {
  struct monitor monitor;
  struct gossip_object *gossip;
  enum presence presence;
  int64_t joining, rounds_sent;
  uint32_t *neighbours; /* the ranks that have said they are */
  uint32_t neighbour_count, neighbour_capacity;
};

struct gossip_object {
  struct object object;
  const struct group *group;
  uint32_t size;
  struct member *members;
};

static void tell(struct hub *hub, const struct member *listener, const struct member *about,
                 enum presence presence) {
  const struct worker *worker = about->monitor.worker;
  if (listener->presence != PRESENCE_IN &&
      (listener->presence != PRESENCE_LEFT || presence != PRESENCE_DESTROYED))
    return;
  struct message notice = {.type = MSG_MEMBER,
                           .to = listener->monitor.worker->node,
                           .worker = listener->monitor.worker->id,
                           .id = worker->id,
                           .object = about->gossip->object.id,
                           .word = {[RANK] = worker->rank,
                                    [MEMBER_PRESENCE] = presence,
                                    [JOINING] = about->joining,
                                    [MEMBER_ROUNDS_SENT] = about->rounds_sent}};
  if (presence == PRESENCE_IN) {
    notice.word[MEMBER_NODE] = (int64_t)worker->node;
    notice.value[0] = worker->address;
  }
  node_tell(hub->node, &notice);
}

static void set_presence(struct hub *hub, struct member *member, enum presence presence) {
  if (member->presence == presence)
    return;
  member->presence = presence;
  for (uint32_t i = 0; i < member->neighbour_count; i++)
    tell(hub, &member->gossip->members[member->neighbours[i]], member, presence);
}

static void member_changed(struct hub *hub, struct monitor *monitor, enum monitor_event event) {
  struct member *member = CONTAINER(monitor, struct member, monitor);
  const struct worker *worker = monitor->worker;
  if (event == MONITOR_RESTART) {
    member->presence = PRESENCE_AWAITED;
    member->joining = member->neighbour_count = 0;
  }
  if (worker->state == WORKER_RETIRED || worker_removed(worker) ||
      (worker->state != WORKER_ATTACHED && member->joining))
    set_presence(hub, member, PRESENCE_GONE);
  else if (!member->joining)
    member->presence = PRESENCE_AWAITED; /* it had ended, and is expected again */
}

static coord_status create(struct request *request) {
  struct gossip_object *gossip = (struct gossip_object *)request->object;
  struct message *options = &gossip->object.options;
  gossip->group = request->worker->group;
  if (!gossip->group || options->word[OPEN_SIZE] < 1 ||
      options->word[OPEN_SIZE] > gossip->group->workers.count)
    return FAIL(COORD_INVALID, "only the workers of a group can gossip, and %s is not one",
                request->worker->name);
  if (options->word[OPEN_STALENESS] < 0)
    return FAIL(COORD_INVALID, "staleness is 0 or more");
  if (options->word[OPEN_STALENESS] && options->word[OPEN_MODE] == MODE_SYNC)
    return FAIL(COORD_INVALID, "mode \"sync\" is in lock step, so its staleness is 0");
  message_give(options, OPEN_STALENESS, options->word[OPEN_STALENESS]);
  if (!(gossip->members = calloc((size_t)options->word[OPEN_SIZE], sizeof *gossip->members)))
    return FAIL_MEMORY();
  gossip->size = (uint32_t)options->word[OPEN_SIZE];
  for (uint32_t rank = 0; rank < gossip->size; rank++) {
    struct member *member = &gossip->members[rank];
    member->gossip = gossip;
    monitor_start(&member->monitor, gossip->group->workers.at[rank], member_changed);
    member_changed(request->hub, &member->monitor, MONITOR_STATE);
  }
  return COORD_OK;
}

static void free_gossip(struct hub *hub, struct object *object) {
  struct gossip_object *gossip = (struct gossip_object *)object;
  for (uint32_t rank = 0; rank < gossip->size; rank++) {
    struct member *member = &gossip->members[rank];
    tell(hub, member, member, PRESENCE_DESTROYED);
    monitor_stop(&member->monitor);
    free(member->neighbours);
  }
  free(gossip->members);
}

static coord_status check_options(const struct request *request,
                                  const struct gossip_object *gossip) {
  const struct message *asked = &request->message;
  const struct message *options = &gossip->object.options;
  const char *name = OBJECT_NAME(&gossip->object);
  if (request->worker->group != gossip->group)
    return FAIL(COORD_MISMATCH, "gossip '%s' belongs to group '%s'", name, gossip->group->name);
  if (asked->word[OPEN_SIZE] != gossip->size || request->worker->rank >= gossip->size)
    return FAIL(COORD_MISMATCH,
                "gossip '%s' is among %" PRIu32 " workers, and %s was started as one of %" PRId64,
                name, gossip->size, request->worker->name, asked->word[OPEN_SIZE]);
  if (message_has(asked, OPEN_MODE) && asked->word[OPEN_MODE] != options->word[OPEN_MODE])
    return FAIL(COORD_MISMATCH, "gossip '%s' has mode = %s, not %s", name,
                gossip_mode_name(options->word[OPEN_MODE]),
                gossip_mode_name(asked->word[OPEN_MODE]));
  return COORD_OK;
}

static coord_status meet_neighbours(struct request *request, struct member *member) {
  struct gossip_object *gossip = member->gossip;
  coord_reader reader = {&request->message.value[OPEN_NEIGHBOURS], 0};
  coord_item item;
  TRY(reader_expect(&reader, COORD_TYPE_LIST, &item));
  for (size_t left = item.size; left; left--) {
    TRY(reader_expect(&reader, COORD_TYPE_INT, &item));
    TRY(object_check_index(&gossip->object, "rank", item.integer, gossip->size));
    struct member *other = &gossip->members[item.integer];
    if (member->joining == 1) {
      TRY(ARRAY_RESERVE(other->neighbours, other->neighbour_capacity, other->neighbour_count + 1));
      other->neighbours[other->neighbour_count++] = request->worker->rank;
    }
    if (other->presence != PRESENCE_AWAITED)
      tell(request->hub, member, other, other->presence);
  }
  return COORD_OK;
}

static coord_status join(struct request *request) {
  struct gossip_object *gossip = (struct gossip_object *)request->object;
  struct message *reply = &request->hub->reply;
  TRY(check_options(request, gossip));
  struct member *member = &gossip->members[request->worker->rank];
  if (member->presence == PRESENCE_LEFT)
    return FAIL(COORD_CLOSED, "%s has left gossip '%s'", request->worker->name,
                OBJECT_NAME(&gossip->object));
  if (member->presence != PRESENCE_IN) {
    member->joining++;
    set_presence(request->hub, member, PRESENCE_IN);
    TRY(meet_neighbours(request, member));
  }
  reply->word[OPEN_STALENESS] = gossip->object.options.word[OPEN_STALENESS];
  reply->word[OPEN_MODE] = gossip->object.options.word[OPEN_MODE];
  reply->word[OPEN_JOINING] = member->joining;
  return COORD_OK;
}

static coord_status leave(struct request *request) {
  struct gossip_object *gossip = (struct gossip_object *)request->object;
  const struct worker *worker = request->worker;
  if (worker->group == gossip->group && worker->rank < gossip->size &&
      gossip->members[worker->rank].presence == PRESENCE_IN) {
    gossip->members[worker->rank].rounds_sent = request->message.word[LEAVE_ROUNDS_SENT];
    set_presence(request->hub, &gossip->members[worker->rank], PRESENCE_LEFT);
  }
  return COORD_OK;
}

const struct handlers gossip_handlers = {.handle = leave,
                                         .size = sizeof(struct gossip_object),
                                         .create = create,
                                         .join = join,
                                         .free = free_gossip};
