#include "core/primitives/team/hierarchy.h"

#include "base/error.h"

#include <stdlib.h>

/* Those who take part in a level, as indices of member addresses. */
struct field {
  const struct member_address *rows;
  uint32_t *at;
  uint32_t count;
  bool by_host;
};

static uint32_t host_at(const struct field *field, uint32_t i) {
  return host_of(field->rows[field->at[i]].node);
}

/* A walk through the subgroups of a level. Each run of one host, or the whole, is split evenly. */
struct walk {
  uint32_t start, size, run_end;
};

static bool next_subgroup(const struct field *field, struct walk *walk) {
  walk->start += walk->size;
  if (walk->start == field->count)
    return false;
  if (walk->start == walk->run_end)
    while (walk->run_end < field->count &&
           (!field->by_host || host_at(field, walk->run_end) == host_at(field, walk->start)))
      walk->run_end++;
  uint32_t left = walk->run_end - walk->start;
  walk->size = left / ((left + SUBGROUP_MOST - 1) / SUBGROUP_MOST);
  return true;
}

static void find_subgroup(struct field *field, uint32_t own, uint32_t most_lanes,
                          struct level *level) {
  field->by_host = false;
  for (uint32_t i = 1; i < field->count; i++)
    field->by_host |= host_at(field, i) == host_at(field, i - 1);
  *level = (struct level){.lanes = most_lanes};
  for (struct walk walk = {0}; next_subgroup(field, &walk);) {
    const uint32_t *subgroup = field->at + walk.start;
    level->lanes = walk.size < level->lanes ? walk.size : level->lanes;
    if (own < subgroup[0] || own > subgroup[walk.size - 1])
      continue;
    level->size = walk.size;
    memcpy(level->rows, subgroup, walk.size * sizeof *subgroup);
    while (subgroup[level->own] != own)
      level->own++;
  }
  level->top = level->size == field->count;
}

static void keep_lane(struct field *field, uint32_t lane, uint32_t *next) {
  uint32_t kept = 0;
  for (struct walk walk = {0}; next_subgroup(field, &walk);)
    next[kept++] = field->at[walk.start + lane];
  memcpy(field->at, next, kept * sizeof *next);
  field->count = kept;
}

coord_status hierarchy_make(struct hierarchy *hierarchy, const struct member_address *rows,
                            uint32_t count, uint32_t own, uint32_t most_lanes) {
  struct field field = {rows, calloc(count, 2 * sizeof(uint32_t)), count, false};
  if (!field.at)
    return FAIL_MEMORY();
  for (uint32_t i = 0; i < count; i++)
    field.at[i] = i;
  for (hierarchy->count = 0;;) {
    struct level *level = &hierarchy->levels[hierarchy->count++];
    find_subgroup(&field, own, most_lanes, level);
    if (level->top || level->own >= level->lanes)
      break;
    keep_lane(&field, level->own, field.at + count);
  }
  free(field.at);
  return COORD_OK;
}
