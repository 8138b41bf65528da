/* How a node waits.
 *
 * An answer from another core comes in well under a microsecond, and a sleep costs ten or more. So
 * a waiter first spins, then yields its core while it keeps looking, and only then sleeps. It stops
 * spinning while others want the core, and yields less each time that waiting turns out long, so
 * that an idle node burns nothing. A yield to one who computes costs a whole time slice, where a
 * sleeper would be woken at once: while that keeps happening it only sleeps, for longer each time.
 */
#include "core/client/endpoint.h"
#include "os/link/shm.h"
#include "os/link/tls.h"
#include "os/os.h"

#include <errno.h>
#include <sched.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>

enum { SPINS = 96, BRIEF_YIELDS = 8, MOST_YIELDS = 256 };
#define MICROSECOND INT64_C(1000)
#define YIELD_WAS_TAKEN (2 * MICROSECOND)
#define LONG_WAIT MILLISECOND
#define SOON_AGAIN (100 * MILLISECOND)
#define FIRST_BAN (3 * MILLISECOND)
#define LONGEST_BAN (256 * MILLISECOND)
#define POLL_EVERY (16 * MICROSECOND)

static int64_t read_clock(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return now.tv_sec * SECOND + now.tv_nsec;
}

int64_t os_now(void) {
  return read_clock(CLOCK_MONOTONIC);
}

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
  os_unwatch(os->timer_event, os->timer_descriptor);
  os_unwatch(os->kick_event, os->kick_descriptor);
  if (os->base)
    event_base_free(os->base);
}

void os_kick(struct os *os) {
  (void)eventfd_write(os->kick_descriptor, 1);
}

/* What needs no system call to find. Returns whether anything has happened in this step. */
static bool poll_memory(struct os *os) {
  if (!list_empty(&os->hot))
    shm_poll(os);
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

/* The coarse clock costs a fifth of the fine one, and is behind it by at most a tick. */
static bool events_are_stale(struct os *os) {
  return read_clock(CLOCK_MONOTONIC_COARSE) > os->polled_at || ++os->turns % 1024 == 0;
}

void os_refresh(struct os *os) {
  if (!events_are_stale(os))
    return;
  os->dispatching = true;
  poll_events(os, EVLOOP_NONBLOCK);
  os->dispatching = false;
}

static void lose_core(struct os *os, int64_t before, int64_t now) {
  bool again = os->banned_until && before - os->banned_until < SOON_AGAIN;
  os->ban = again ? 2 * os->ban + FIRST_BAN : 0;
  os->ban = os->ban < LONGEST_BAN ? os->ban : LONGEST_BAN;
  os->banned_until = now + os->ban;
  os->yields = again ? 0 : os->yields / 4;
}

/* Returns the time after it. */
static int64_t yield_core(struct os *os, int64_t before) {
  sched_yield();
  int64_t now = os_now();
  os->crowded = now - before > YIELD_WAS_TAKEN;
  if (now - before > LONG_WAIT)
    lose_core(os, before, now);
  else
    os->yield_time += (now - before - os->yield_time) / 8;
  return now;
}

static bool spin(struct os *os, int64_t deadline) {
  bool in_memory = !list_empty(&os->hot) || !list_empty(&os->node->endpoint->spinning);
  for (unsigned i = 0; i < SPINS && in_memory && !os->crowded && os->yields; i++) {
    relax();
    if (poll_memory(os))
      return true;
  }
  int64_t now = os_now();
  int64_t next_poll = os->tls_links || !in_memory ? now : os->polled_at + POLL_EVERY;
  for (unsigned i = 0; i < os->yields || (now < os->node->awake_until && now > os->banned_until);
       i++) {
    if (now >= deadline || atomic_load_explicit(&os->wanted, memory_order_relaxed))
      return false;
    if ((i % 4 == 3 || os->tls_links || !in_memory) &&
        (now >= next_poll || now >= timers_next(&os->node->timers))) {
      if (poll_events(os, EVLOOP_NONBLOCK))
        return true;
      now = os->polled_at;
      next_poll = os->tls_links || !in_memory ? now : now + POLL_EVERY;
    }
    now = yield_core(os, now);
    if (poll_memory(os))
      return true;
  }
  return false;
}

bool os_await_briefly(struct os *os, bool (*ready)(void *context), void *context) {
  for (unsigned i = 0; i < SPINS && !os->crowded && os->yields; i++) {
    if (ready(context))
      return true;
    relax();
  }
  for (unsigned i = 0; i < BRIEF_YIELDS && i < os->yields && !ready(context); i++)
    yield_core(os, os_now());
  return ready(context);
}

static void arm_timer(struct os *os, int64_t deadline) {
  if (deadline >= os->timer_armed)
    return; /* an early wake-up costs less than setting the timer for every wait */
  struct itimerspec when = {.it_value = {deadline / SECOND, deadline % SECOND}};
  os->timer_armed = deadline;
  timerfd_settime(os->timer_descriptor, TFD_TIMER_ABSTIME, &when, NULL);
}

/* A thread that wants the lock kicks only once, and an earlier look may have taken that kick. */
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
  if (next <= start || !shm_arm(os)) {
    poll_events(os, EVLOOP_NONBLOCK);
    return;
  }
  arm_timer(os, next);
  poll_events(os, 0);
  /* Would more yields have seen the end of this wait? They last longer the more there are to run.
   */
  int64_t within_reach = LONG_WAIT / 4 + MOST_YIELDS / 4 * os->yield_time;
  if (os->polled_at - start > (within_reach < 2 * LONG_WAIT ? within_reach : 2 * LONG_WAIT))
    os->yields /= 2;
  else if (os->yields < MOST_YIELDS && os->polled_at >= os->banned_until)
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

/* libevent does not say which its epoll descriptor is. It is the only one that knows the kick's, so
 * it alone takes a change to that, which leaves all as it was. It was opened just after the kick's,
 * unless another thread closed one in between. */
static int find_loop_descriptor(const struct os *os) {
  struct epoll_event same = {.events = EPOLLIN, .data.fd = os->kick_descriptor};
  long limit = sysconf(_SC_OPEN_MAX);
  for (long i = 1; i < limit; i++) {
    int candidate = (int)((os->kick_descriptor + i) % limit);
    if (epoll_ctl(candidate, EPOLL_CTL_MOD, os->kick_descriptor, &same) == 0)
      return candidate;
  }
  return -1;
}

coord_status os_descriptor(struct os *os, int *descriptor) {
  if (!os->watched && (os->loop_descriptor = find_loop_descriptor(os)) < 0)
    return FAIL(COORD_IO, "libevent uses %s here, and not epoll", event_base_get_method(os->base));
  os->watched = true;
  *descriptor = os->loop_descriptor;
  return COORD_OK;
}

bool os_rest(struct os *os) {
  os->progress = false;
  os->dispatching = true;
  node_rest(os->node);
  bool idle = !poll_memory(os) && shm_arm(os);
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
