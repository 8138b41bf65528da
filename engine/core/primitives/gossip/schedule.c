#include "core/primitives/gossip/schedule.h"

#include "base/error.h"
#include "base/limits.h"

#include <stdlib.h>

static coord_status find(const coord_value *profile, const char *key, coord_reader *reader,
                         coord_item *item) {
  *reader = (coord_reader){profile, 0};
  if (coord_reader_find(reader, key) != COORD_OK)
    return FAIL(COORD_INVALID, "only the workers of a group can gossip");
  return coord_reader_next(reader, item);
}

static coord_status malformed(void) {
  return FAIL(COORD_INVALID, "the worker's topology is malformed");
}

static coord_status read_ranks(struct schedule *schedule, coord_reader *reader, size_t index) {
  coord_item item;
  uint32_t end = schedule->starts[index];
  TRY(coord_reader_next(reader, &item));
  if (!item_is_list(&item))
    return malformed();
  TRY(ARRAY_RESERVE(schedule->ranks, schedule->capacity, end + item.size + 1));
  for (size_t left = item.size; left; left--) {
    TRY(reader_expect(reader, COORD_TYPE_INT, &item));
    if (item.integer < 0 || item.integer >= schedule->size || item.integer == schedule->rank)
      return malformed();
    schedule->ranks[end++] = (uint32_t)item.integer;
  }
  schedule->starts[index + 1] = end;
  return COORD_OK;
}

coord_status schedule_read(struct schedule *schedule, const coord_value *profile) {
  coord_reader reader;
  coord_item rank = {0};
  coord_item size = {0};
  coord_item item;
  *schedule = (struct schedule){0};
  TRY(find(profile, "rank", &reader, &rank));
  TRY(find(profile, "size", &reader, &size));
  TRY(find(profile, "rounds", &reader, &item));
  if (item.type != COORD_TYPE_LIST || !item.size || size.integer < 1 || size.integer > MAX_WORKERS)
    return malformed();
  *schedule = (struct schedule){.rank = rank.integer, .size = size.integer, .period = item.size};
  if (!(schedule->starts = calloc(2 * item.size + 1, sizeof *schedule->starts)))
    return FAIL_MEMORY();
  for (size_t round = 0; round < schedule->period; round++) {
    TRY(reader_expect(&reader, COORD_TYPE_LIST, &item));
    TRY(read_ranks(schedule, &reader, 2 * round + SENDS_TO));
    TRY(read_ranks(schedule, &reader, 2 * round + HEARS_FROM));
  }
  return COORD_OK;
}

void schedule_free(struct schedule *schedule) {
  free(schedule->starts);
  free(schedule->ranks);
  *schedule = (struct schedule){0};
}

coord_status schedule_write_neighbours(const struct schedule *schedule, coord_value *list) {
  uint8_t seen[MAX_WORKERS / 8] = {0};
  uint32_t total = schedule->starts[2 * schedule->period];
  size_t count = 0;
  for (uint32_t i = 0; i < total; i++) {
    uint32_t rank = schedule->ranks[i];
    count += !(seen[rank / 8] >> rank % 8 & 1);
    seen[rank / 8] |= (uint8_t)(1 << rank % 8);
  }
  TRY(coord_value_add_list(list, count));
  for (uint32_t i = 0; i < total; i++) {
    uint32_t rank = schedule->ranks[i];
    if (seen[rank / 8] >> rank % 8 & 1)
      TRY(coord_value_add_int(list, rank));
    seen[rank / 8] &= (uint8_t) ~(1 << rank % 8);
  }
  return COORD_OK;
}
