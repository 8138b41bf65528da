#include "core/primitives/gossip/members.h"

#include "core/primitives/gossip/schedule.h"

#include <stdlib.h>

static coord_status allocate_layout(uint32_t size, struct layout **layout) {
  if (!(*layout = calloc(1, sizeof **layout + size * sizeof(coord_value))))
    return FAIL_MEMORY();
  (*layout)->size = size;
  return COORD_OK;
}

/* Keeping a rank's rounds only shares their blob, and so cannot fail. */
coord_status layout_new(const struct group *group, struct layout **layout) {
  TRY(allocate_layout(group->topology_size, layout));
  for (uint32_t rank = 0; rank < group->topology_size; rank++)
    (void)value_keep(&(*layout)->rounds[rank], &group->workers.at[rank]->rounds);
  return COORD_OK;
}

coord_status layout_copy(const struct layout *original, struct layout **layout) {
  TRY(allocate_layout(original->size, layout));
  for (uint32_t rank = 0; rank < original->size; rank++)
    (void)value_keep(&(*layout)->rounds[rank], &original->rounds[rank]);
  return COORD_OK;
}

void layout_free(struct layout *layout) {
  if (!layout)
    return;
  for (uint32_t rank = 0; rank < layout->size; rank++)
    value_drop(&layout->rounds[rank]);
  list_remove(&layout->in_gossip);
  free(layout);
}

static void tell(const struct member *listener, struct message *notice) {
  notice->to = listener->monitor.worker->node;
  notice->worker = listener->monitor.worker->id;
  notice->object = listener->gossip->object.id;
  node_tell(listener->gossip->hub->node, notice);
}

void member_tell(const struct member *member, enum topology_notice kind, struct message notice) {
  notice.type = MSG_TOPOLOGY;
  notice.word[NOTICE_KIND] = kind;
  tell(member, &notice);
}

void member_tell_layout(const struct member *member, enum topology_notice kind,
                        const struct layout *layout) {
  struct message notice = {.word = {[NOTICE_WEIGHT] = float_to_word(member->weight)}};
  uint32_t rank = member->monitor.worker->rank;
  if (layout) {
    notice.word[ROUND] = layout->first > member->first ? layout->first : member->first;
    notice.word[NOTICE_SIZE] = layout->size;
  }
  if (layout && rank < layout->size)
    notice.value[0] = layout->rounds[rank];
  member_tell(member, kind, notice);
}

void member_tell_presence(const struct member *listener, const struct member *about,
                          enum presence presence) {
  const struct worker *worker = about->monitor.worker;
  struct message notice = {.type = MSG_MEMBER,
                           .id = worker->id,
                           .word = {[RANK] = worker->rank,
                                    [MEMBER_PRESENCE] = presence,
                                    [JOINING] = about->joining,
                                    [MEMBER_ROUNDS_SENT] = about->rounds_sent}};
  if (presence == PRESENCE_IN) {
    notice.word[MEMBER_NODE] = (int64_t)worker->node;
    notice.value[0] = worker->address;
  }
  tell(listener, &notice);
}

static coord_status add_peers(struct member *member, const struct schedule *schedule) {
  struct worker **workers = member->gossip->group->workers.at;
  uint64_t mark = ++member->gossip->hub->roster->marks;
  for (uint32_t i = 0; i < member->neighbour_count; i++)
    workers[member->neighbours[i]]->mark = mark;
  for (uint32_t i = 0; i < schedule->starts[2 * schedule->period]; i++) {
    uint32_t rank = schedule->ranks[i];
    if (workers[rank]->mark == mark)
      continue;
    workers[rank]->mark = mark;
    TRY(ARRAY_RESERVE(member->neighbours, member->neighbour_capacity, member->neighbour_count + 1));
    member->neighbours[member->neighbour_count++] = rank;
  }
  return COORD_OK;
}

coord_status member_add_neighbours(struct member *member, const struct layout *layout) {
  struct schedule schedule;
  uint32_t rank = member->monitor.worker->rank;
  if (rank >= layout->size)
    return COORD_OK;
  coord_status status = schedule_read(&schedule, &layout->rounds[rank], layout->size);
  if (status == COORD_OK)
    status = add_peers(member, &schedule);
  schedule_free(&schedule);
  return status;
}
