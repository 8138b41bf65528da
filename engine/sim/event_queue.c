#include "sim/event_queue.h"

#include "base/bytes.h"
#include "base/error.h"

#include <stdlib.h>

enum { BRANCHES = 4 };

struct heap_entry {
  int64_t when;
  uint64_t order;
  struct sim_event *event;
  uint32_t slot;
};

coord_status event_queue_reserve(struct event_queue *queue, uint32_t events) {
  TRY(ARRAY_RESERVE(queue->heap, queue->capacity, (size_t)queue->reserved + events));
  TRY(ARRAY_RESERVE(queue->places, queue->place_capacity, (size_t)queue->reserved + events + 1));
  queue->reserved += events;
  return COORD_OK;
}

void event_queue_unreserve(struct event_queue *queue, uint32_t events) {
  queue->reserved -= events;
}

static bool before(const struct heap_entry *a, const struct heap_entry *b) {
  return a->when < b->when || (a->when == b->when && a->order < b->order);
}

static void put(struct event_queue *queue, uint32_t at, struct heap_entry entry) {
  queue->heap[at] = entry;
  queue->places[entry.slot] = at;
}

/* Fills the hole at `at`, moving it up or down to where the entry belongs. */
static void sift(struct event_queue *queue, uint32_t at, struct heap_entry entry) {
  const struct heap_entry *heap = queue->heap;
  for (; at && before(&entry, &heap[(at - 1) / BRANCHES]); at = (at - 1) / BRANCHES)
    put(queue, at, heap[(at - 1) / BRANCHES]);
  for (uint64_t first; (first = (uint64_t)at * BRANCHES + 1) < queue->count;) {
    uint64_t least = first;
    for (uint64_t i = first + 1; i < first + BRANCHES && i < queue->count; i++)
      least = before(&heap[i], &heap[least]) ? i : least;
    if (!before(&heap[least], &entry))
      break;
    put(queue, at, heap[least]);
    at = (uint32_t)least;
  }
  put(queue, at, entry);
}

void event_queue_schedule(struct event_queue *queue, struct sim_event *event, int64_t when,
                          void (*fire)(struct sim_event *event)) {
  event->when = when;
  event->fire = fire;
  uint32_t at = event->slot ? queue->places[event->slot] : queue->count++;
  if (!event->slot && queue->vacant) {
    event->slot = queue->vacant;
    queue->vacant = queue->places[event->slot];
  } else if (!event->slot) {
    event->slot = ++queue->slots;
  }
  sift(queue, at, (struct heap_entry){when, ++queue->scheduled, event, event->slot});
}

void event_queue_cancel(struct event_queue *queue, struct sim_event *event) {
  if (!event->slot)
    return;
  uint32_t at = queue->places[event->slot];
  queue->places[event->slot] = queue->vacant;
  queue->vacant = event->slot;
  event->slot = 0;
  if (at < --queue->count)
    sift(queue, at, queue->heap[queue->count]);
}

struct sim_event *event_queue_first(const struct event_queue *queue) {
  return queue->count ? queue->heap[0].event : NULL;
}

/* The one after the next is among the next's children. */
void event_queue_look_ahead(const struct event_queue *queue) {
  const struct sim_event *next = event_queue_first(queue);
  for (uint32_t i = 1; i <= BRANCHES && i < queue->count; i++)
    __builtin_prefetch(queue->heap[i].event->needs);
  for (int i = 0; next && i < EVENT_NEEDS; i++)
    for (int offset = 0; next->needs[i] && offset < 256; offset += 64)
      __builtin_prefetch((const char *)next->needs[i] + offset);
}

void event_queue_free(struct event_queue *queue) {
  free(queue->heap);
  free(queue->places);
}
