#include "base/timers.h"

#include <assert.h>
#include <stddef.h>

static struct timer *meld(struct timer *a, struct timer *b) {
  if (!a || !b)
    return a ? a : b;
  if (b->deadline < a->deadline || (b->deadline == a->deadline && b->order < a->order)) {
    struct timer *later = a;
    a = b;
    b = later;
  }
  b->prev = a;
  b->next = a->child;
  if (a->child)
    a->child->prev = b;
  a->child = b;
  return a;
}

/* Melds a list of siblings into one heap: in pairs from the left, and then from the right. */
static struct timer *meld_row(struct timer *row) {
  struct timer *pairs = NULL;
  while (row) {
    struct timer *a = row;
    struct timer *b = a->next;
    row = b ? b->next : NULL;
    struct timer *pair = meld(a, b);
    pair->next = pairs;
    pairs = pair;
  }
  struct timer *heap = NULL;
  while (pairs) {
    struct timer *pair = pairs;
    pairs = pair->next;
    pair->next = pair->prev = NULL;
    heap = meld(heap, pair);
  }
  return heap;
}

void timer_stop(struct timers *timers, struct timer *timer) {
  if (!timer_running(timer))
    return;
  assert(timer == timers->first || timer->prev);
  assert(timer->deadline >= timers->first->deadline);
  if (timer == timers->first) {
    timers->first = NULL;
  } else {
    *(timer->prev->child == timer ? &timer->prev->child : &timer->prev->next) = timer->next;
    if (timer->next)
      timer->next->prev = timer->prev;
  }
  timers->first = meld(timers->first, meld_row(timer->child));
  timer->order = 0;
}

void timer_start(struct timers *timers, struct timer *timer, int64_t deadline,
                 void (*fire)(struct timer *timer)) {
  timer_stop(timers, timer);
  *timer = (struct timer){.deadline = deadline, .order = ++timers->started, .fire = fire};
  timers->first = meld(timers->first, timer);
}

bool timers_fire(struct timers *timers, int64_t now) {
  uint64_t last = timers->started; /* one started by a callback waits for the next call */
  bool fired = false;
  while (timers->first && timers->first->deadline <= now && timers->first->order <= last) {
    struct timer *timer = timers->first;
    timer_stop(timers, timer);
    timer->fire(timer);
    fired = true;
  }
  return fired;
}
