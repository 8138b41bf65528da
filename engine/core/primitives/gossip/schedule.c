#include "core/primitives/gossip/schedule.h"

#include "base/error.h"

#include <stdlib.h>
#include <string.h>

/* So many are kept though no mix needs them, since `peers` may be asked about a past round. */
enum { SCHEDULES_KEPT = 64 };

static coord_status malformed(void) {
  return FAIL(COORD_INVALID, "the worker's topology is malformed");
}

static coord_status read_ranks(struct schedule *schedule, coord_reader *reader, size_t index) {
  coord_item item;
  uint32_t end = schedule->starts[index];
  TRY(coord_reader_next(reader, &item));
  if (!item_is_list(&item))
    return malformed();
  TRY(ARRAY_RESERVE(schedule->ranks, schedule->capacity, end + item.size));
  for (size_t left = item.size; left; left--) {
    TRY(reader_expect(reader, COORD_TYPE_INT, &item));
    if (item.integer < 0 || item.integer >= schedule->size)
      return malformed();
    schedule->ranks[end++] = (uint32_t)item.integer;
  }
  schedule->starts[index + 1] = end;
  return COORD_OK;
}

coord_status schedule_read(struct schedule *schedule, const coord_value *rounds, int64_t size) {
  coord_reader reader = {rounds, 0};
  coord_item item = {0};
  *schedule = (struct schedule){.size = size};
  if (value_present(rounds))
    TRY(reader_expect(&reader, COORD_TYPE_LIST, &item));
  size_t given = item.size;
  schedule->period = given ? given : 1;
  TRY(ARRAY_RESERVE(schedule->ranks, schedule->capacity, 1));
  if (!(schedule->starts = calloc(2 * schedule->period + 1, sizeof *schedule->starts)))
    return FAIL_MEMORY();
  for (size_t round = 0; round < given; round++) {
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

coord_status schedule_write_peers(const struct schedule *schedule, int64_t round,
                                  enum direction direction, coord_value *list) {
  coord_value written;
  struct draft draft;
  uint32_t count = 0;
  const uint32_t *ranks = schedule_peers(schedule, round, direction, &count);
  value_begin(&written, &draft);
  (void)coord_value_add_list(&written, count);
  for (uint32_t i = 0; i < count; i++)
    (void)coord_value_add_int(&written, ranks[i]);
  return value_finish(list, &written, COORD_OK);
}

coord_status schedules_add(struct schedules *schedules, const coord_value *rounds, int64_t size,
                           int64_t first, int64_t needed) {
  struct schedule added;
  TRY(ARRAY_RESERVE(schedules->at, schedules->capacity, schedules->count + 1));
  coord_status status = schedule_read(&added, rounds, size);
  if (status != COORD_OK) {
    schedule_free(&added);
    return status;
  }
  added.first = first;
  while (schedules->count && schedules->at[schedules->count - 1].first >= first)
    schedule_free(&schedules->at[--schedules->count]);
  schedules->at[schedules->count++] = added;
  while (schedules->count > SCHEDULES_KEPT && schedules->at[1].first <= needed) {
    schedule_free(schedules->at);
    memmove(schedules->at, schedules->at + 1, --schedules->count * sizeof *schedules->at);
  }
  return COORD_OK;
}

void schedules_free(struct schedules *schedules) {
  while (schedules->count)
    schedule_free(&schedules->at[--schedules->count]);
  free(schedules->at);
  *schedules = (struct schedules){0};
}
