/* What is going to happen, in order of time, and for one time in the order it was planned.
 *
 * It is a heap in one array, and not base/timers.h, so that finding the next event touches nothing
 * that belongs to the thousands of processes, and that what it will need can be fetched ahead. */
#ifndef SIM_EVENT_QUEUE_H
#define SIM_EVENT_QUEUE_H

#include <coord/status.h>

enum { EVENT_NEEDS = 5 };

/* Zeroed, it is not planned. */
struct sim_event {
  uint32_t slot; /* from 1 */
  int64_t when;
  void (*fire)(struct sim_event *event);
  const void *needs[EVENT_NEEDS]; /* hints: memory that it will read */
};

struct event_queue {
  struct heap_entry *heap;
  uint32_t *places; /* in the heap, by slot; or the next vacant slot */
  uint32_t count, capacity, place_capacity, reserved, slots, vacant;
  uint64_t scheduled;
};

/* Makes room for `events` more, so that planning cannot fail; and gives that room back. */
coord_status event_queue_reserve(struct event_queue *queue, uint32_t events);
void event_queue_unreserve(struct event_queue *queue, uint32_t events);

/* Plans the event, or moves it. */
void event_queue_schedule(struct event_queue *queue, struct sim_event *event, int64_t when,
                          void (*fire)(struct sim_event *event));

/* Does nothing to one that is not planned. */
void event_queue_cancel(struct event_queue *queue, struct sim_event *event);

/* NULL if there is none. */
struct sim_event *event_queue_first(const struct event_queue *queue);

/* Fetches into the cache what the next few events need. */
void event_queue_look_ahead(const struct event_queue *queue);

void event_queue_free(struct event_queue *queue);

#endif
