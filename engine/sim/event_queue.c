#include "sim/event_queue.h"

#include "base/bytes.h"
#include "base/error.h"

#include <stdlib.h>

enum { BRANCHES = 4 };

struct appointment {
  int64_t when;
  uint64_t order;
  struct sim_event *event;
  uint32_t slot;
};

coord_status agenda_promise(struct agenda *agenda, uint32_t events) {
  TRY(ARRAY_RESERVE(agenda->heap, agenda->capacity, (size_t)agenda->promised + events));
  TRY(ARRAY_RESERVE(agenda->places, agenda->place_capacity, (size_t)agenda->promised + events + 1));
  agenda->promised += events;
  return COORD_OK;
}

void agenda_release(struct agenda *agenda, uint32_t events) {
  agenda->promised -= events;
}

static bool before(const struct appointment *a, const struct appointment *b) {
  return a->when < b->when || (a->when == b->when && a->order < b->order);
}

static void put(struct agenda *agenda, uint32_t at, struct appointment appointment) {
  agenda->heap[at] = appointment;
  agenda->places[appointment.slot] = at;
}

/* Fills the hole at `at`, moving it up or down to where the appointment belongs. */
static void settle(struct agenda *agenda, uint32_t at, struct appointment appointment) {
  const struct appointment *heap = agenda->heap;
  for (; at && before(&appointment, &heap[(at - 1) / BRANCHES]); at = (at - 1) / BRANCHES)
    put(agenda, at, heap[(at - 1) / BRANCHES]);
  for (uint64_t first; (first = (uint64_t)at * BRANCHES + 1) < agenda->count;) {
    uint64_t least = first;
    for (uint64_t i = first + 1; i < first + BRANCHES && i < agenda->count; i++)
      least = before(&heap[i], &heap[least]) ? i : least;
    if (!before(&heap[least], &appointment))
      break;
    put(agenda, at, heap[least]);
    at = (uint32_t)least;
  }
  put(agenda, at, appointment);
}

void agenda_plan(struct agenda *agenda, struct sim_event *event, int64_t when,
                 void (*happen)(struct sim_event *event)) {
  event->when = when;
  event->happen = happen;
  uint32_t at = event->slot ? agenda->places[event->slot] : agenda->count++;
  if (!event->slot && agenda->vacant) {
    event->slot = agenda->vacant;
    agenda->vacant = agenda->places[event->slot];
  } else if (!event->slot) {
    event->slot = ++agenda->slots;
  }
  settle(agenda, at, (struct appointment){when, ++agenda->planned, event, event->slot});
}

void agenda_cancel(struct agenda *agenda, struct sim_event *event) {
  if (!event->slot)
    return;
  uint32_t at = agenda->places[event->slot];
  agenda->places[event->slot] = agenda->vacant;
  agenda->vacant = event->slot;
  event->slot = 0;
  if (at < --agenda->count)
    settle(agenda, at, agenda->heap[agenda->count]);
}

struct sim_event *agenda_first(const struct agenda *agenda) {
  return agenda->count ? agenda->heap[0].event : NULL;
}

/* The one after the next is among the next's children. */
void agenda_look_ahead(const struct agenda *agenda) {
  const struct sim_event *next = agenda_first(agenda);
  for (uint32_t i = 1; i <= BRANCHES && i < agenda->count; i++)
    __builtin_prefetch(agenda->heap[i].event->needs);
  for (int i = 0; next && i < EVENT_NEEDS; i++)
    for (int offset = 0; next->needs[i] && offset < 256; offset += 64)
      __builtin_prefetch((const char *)next->needs[i] + offset);
}

void agenda_free(struct agenda *agenda) {
  free(agenda->heap);
  free(agenda->places);
}
