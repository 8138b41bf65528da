#include "os/loop.h"

#include "core/client/endpoint.h"
#include "os/link/link.h"

#include <errno.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>

enum { SPINS = 96, BRIEF_YIELDS = 8, MOST_YIELDS = 256 };
#define MICROSECOND INT64_C(1000)
#define CONTEXT_SWITCH_TIME (2 * MICROSECOND)
#define LONG_WAIT MILLISECOND
#define SOON_AGAIN (100 * MILLISECOND)
#define FIRST_BACKOFF (3 * MILLISECOND)
#define LONGEST_BACKOFF (256 * MILLISECOND)
#define POLL_EVERY (16 * MICROSECOND)

static void relax(void) {
#if defined(__x86_64__) || defined(__i386__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

static void on_tick(evutil_socket_t descriptor, short what, void *argument) {
  struct os *os = argument;
  uint64_t count = 0;
  if (read(descriptor, &count, sizeof count) > 0 && descriptor == os->timer_descriptor)
    os->timer_armed = NEVER;
  if (descriptor == os->kick_descriptor)
    os->application_woken = false;
}

coord_status loop_open(struct os *os) {
  os->timer_armed = NEVER;
  os->yields = MOST_YIELDS;
  os->timer_descriptor = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
  os->kick_descriptor = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
  if (os->timer_descriptor < 0 || os->kick_descriptor < 0)
    return os_fail(errno, "the event loop could not start");
  struct event_config *config = event_config_new();
  if (!config)
    return FAIL_MEMORY();
  event_config_set_flag(config, EVENT_BASE_FLAG_NOLOCK | EVENT_BASE_FLAG_IGNORE_ENV);
  os->base = event_base_new_with_config(config);
  event_config_free(config);
  if (!os->base)
    return os_fail(errno, "the event loop could not start");
  os->timer_event = os_watch(os, os->timer_descriptor, EV_READ, on_tick, os);
  os->kick_event = os_watch(os, os->kick_descriptor, EV_READ, on_tick, os);
  return os->timer_event && os->kick_event ? COORD_OK : FAIL_MEMORY();
}

void loop_close(struct os *os) {
  os_unwatch(os, os->timer_event, os->timer_descriptor);
  os_unwatch(os, os->kick_event, os->kick_descriptor);
  if (os->watched)
    close(os->application_epoll);
  if (os->base)
    event_base_free(os->base);
}

void os_kick(struct os *os) {
  (void)eventfd_write(os->kick_descriptor, 1);
}

/* Does the work that needs no system call to find. Returns whether anything has happened in this
 * step. */
static bool poll_memory(struct os *os) {
  LIST_EACH (struct os_link, link, &os->polled, in_polled)
    if (!link->closed)
      link->kind->poll(link);
  os->progress |= node_work(os->node);
  if (!list_empty(&os->holding))
    links_release(os);
  if (!list_empty(&os->closed_links))
    links_sweep(os);
  return os->progress;
}

static bool poll_events(struct os *os, int flags) {
  event_base_loop(os->base, EVLOOP_ONCE | flags);
  os->polled_at = os_now();
  os->progress |= timers_fire(&os->node->timers, os->polled_at);
  return poll_memory(os);
}

/* The coarse clock is five times cheaper to read than the precise one, and lags by at most a
 * tick. */
static bool events_are_stale(struct os *os) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * SECOND + now.tv_nsec > os->polled_at || ++os->turns % 1024 == 0;
}

void os_refresh(struct os *os) {
  if (!events_are_stale(os))
    return;
  os->dispatching = true;
  poll_events(os, EVLOOP_NONBLOCK);
  os->dispatching = false;
}

static void back_off(struct os *os, int64_t before, int64_t now) {
  bool again = os->no_yield_until && before - os->no_yield_until < SOON_AGAIN;
  os->backoff = again ? 2 * os->backoff + FIRST_BACKOFF : 0;
  os->backoff = os->backoff < LONGEST_BACKOFF ? os->backoff : LONGEST_BACKOFF;
  os->no_yield_until = now + os->backoff;
  os->yields = again ? 0 : os->yields / 4;
}

/* Yields, and returns the time afterwards. */
static int64_t yield_core(struct os *os, int64_t before) {
  sched_yield();
  int64_t now = os_now();
  os->contended = now - before > CONTEXT_SWITCH_TIME;
  if (now - before > LONG_WAIT)
    back_off(os, before, now);
  else
    os->yield_time += (now - before - os->yield_time) / 8;
  return now;
}

static bool spin(struct os *os, int64_t deadline) {
  bool in_memory = !list_empty(&os->polled) || !list_empty(&os->node->endpoint->spinning);
  for (unsigned i = 0; i < SPINS && in_memory && !os->contended && os->yields; i++) {
    relax();
    if (poll_memory(os))
      return true;
  }
  int64_t now = os_now();
  int64_t next_poll = os->unshared_links || !in_memory ? now : os->polled_at + POLL_EVERY;
  for (unsigned i = 0; i < os->yields || (now < os->node->awake_until && now > os->no_yield_until);
       i++) {
    if (now >= deadline || atomic_load_explicit(&os->wanted, memory_order_relaxed))
      return false;
    if ((i % 4 == 3 || os->unshared_links || !in_memory) &&
        (now >= next_poll || now >= timers_next(&os->node->timers))) {
      if (poll_events(os, EVLOOP_NONBLOCK))
        return true;
      now = os->polled_at;
      next_poll = os->unshared_links || !in_memory ? now : now + POLL_EVERY;
    }
    now = yield_core(os, now);
    if (poll_memory(os))
      return true;
  }
  return false;
}

bool os_await_briefly(struct os *os, bool (*ready)(void *context), void *context) {
  for (unsigned i = 0; i < SPINS && !os->contended && os->yields; i++) {
    if (ready(context))
      return true;
    relax();
  }
  for (unsigned i = 0; i < BRIEF_YIELDS && i < os->yields && !ready(context); i++)
    yield_core(os, os_now());
  return ready(context);
}

/* Returns false if a link has something to read, so that the node must not sleep. */
static bool stop_polling_links(struct os *os) {
  LIST_EACH (struct os_link, link, &os->polled, in_polled)
    if (!link->kind->stop_polling(link))
      return false;
  return true;
}

static void arm_timer(struct os *os, int64_t deadline) {
  if (deadline >= os->timer_armed)
    return; /* an early wake-up costs less than setting the timer for every wait */
  struct itimerspec when = {.it_value = {deadline / SECOND, deadline % SECOND}};
  os->timer_armed = deadline;
  timerfd_settime(os->timer_descriptor, TFD_TIMER_ABSTIME, &when, NULL);
}

/* It checks `wanted` first, because a thread that wants the lock kicks only once, and an earlier
 * poll may have consumed that kick. */
static void sleep_until(struct os *os, int64_t deadline) {
  if (atomic_load(&os->wanted))
    return;
  int64_t start = os_now();
  if (start < deadline)
    node_rest(os->node);
  if (poll_memory(os))
    return;
  int64_t next = timers_next(&os->node->timers);
  next = next < deadline ? next : deadline;
  if (next <= start || !stop_polling_links(os)) {
    poll_events(os, EVLOOP_NONBLOCK);
    return;
  }
  arm_timer(os, next);
  poll_events(os, 0);
  /* Yield more next time if more yields would have outlasted this wait, and less if not. A yield
   * takes longer when more threads are runnable. */
  int64_t within_reach = LONG_WAIT / 4 + MOST_YIELDS / 4 * os->yield_time;
  if (os->polled_at - start > (within_reach < 2 * LONG_WAIT ? within_reach : 2 * LONG_WAIT))
    os->yields /= 2;
  else if (os->yields < MOST_YIELDS && os->polled_at >= os->no_yield_until)
    os->yields = 2 * os->yields + 1;
}

void os_step(struct os *os, int64_t deadline) {
  os->progress = false;
  os->dispatching = true;
  bool idle = !poll_memory(os);
  if (idle && deadline && !spin(os, deadline))
    sleep_until(os, deadline);
  else if ((idle && !deadline) || events_are_stale(os))
    poll_events(os, EVLOOP_NONBLOCK);
  os->dispatching = false;
}

void os_step_standby(struct os *os) {
  os->progress = false;
  os->dispatching = true;
  if (!poll_memory(os))
    sleep_until(os, NEVER);
  else if (events_are_stale(os))
    poll_events(os, EVLOOP_NONBLOCK);
  os->dispatching = false;
}

bool os_rest(struct os *os) {
  os->progress = false;
  os->dispatching = true;
  node_rest(os->node);
  bool idle = !poll_memory(os) && stop_polling_links(os);
  os->dispatching = false;
  int64_t next = timers_next(&os->node->timers);
  arm_timer(os, next > 0 ? next : 1);
  return idle;
}

void os_wake_application(struct os *os) {
  if (!os->application_woken)
    os_kick(os);
  os->application_woken = true;
}
