/* A heap of deadlines, in nanoseconds on whichever clock the owner reads. Timers that are due
 * together fire in the order they were started. It is a pairing heap, so nothing is allocated. */
#ifndef BASE_TIMERS_H
#define BASE_TIMERS_H

#include <stdbool.h>
#include <stdint.h>

#define NEVER INT64_MAX
#define SECOND INT64_C(1000000000)
#define MILLISECOND INT64_C(1000000)

struct timer {
  int64_t deadline;
  uint64_t order; /* 0 while the timer is not running */
  struct timer *child, *next, *prev;
  void (*fire)(struct timer *timer);
};

struct timers {
  struct timer *first;
  uint64_t started;
};

/* Starts the timer, or moves it if it is running. */
void timer_start(struct timers *timers, struct timer *timer, int64_t deadline,
                 void (*fire)(struct timer *timer));

/* Does nothing to a timer that is not running. */
void timer_stop(struct timers *timers, struct timer *timer);

/* Fires what is due at `now`. Returns whether anything was. */
bool timers_fire(struct timers *timers, int64_t now);

static inline bool timer_running(const struct timer *timer) {
  return timer->order != 0;
}

static inline int64_t timers_next(const struct timers *timers) {
  return timers->first ? timers->first->deadline : NEVER;
}

/* `seconds` after `now`, or NEVER if that is out of reach. */
static inline int64_t deadline_after(int64_t now, double seconds) {
  return seconds < 4e9 ? now + (int64_t)(seconds * 1e9) : NEVER;
}

#endif
