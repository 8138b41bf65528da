/* The real driver: one node's event loop, links, shared memory, processes and disk.
 *
 * It is used by one thread at a time; only `os_kick` may be called by another. */
#ifndef OS_OS_H
#define OS_OS_H

#include "base/error.h"
#include "core/node/node.h"

#include <event2/event.h>

struct os_link;

struct link_kind {
  coord_status (*send)(struct os_link *link, const struct message *message);
  void (*drain)(struct os_link *link);

  /* Lets go of what it has held back: see `link_hold`. */
  void (*release)(struct os_link *link);

  /* Whether all that was sent has reached the peer's host. */
  bool (*flushed)(struct os_link *link);
  void (*free)(struct os_link *link);
};

/* The first member of each kind of link. */
struct os_link {
  struct link link;
  const struct link_kind *kind;
  struct os *os;
  int socket;
  struct event *readable;
  struct list in_os;
  struct list in_hot, in_holding;
  bool reading, closed, abrupt;
  struct timer deadline; /* ends it: see `link_end_at` */
  coord_status failure;
  char *reason;
};

struct os {
  struct driver driver;
  struct node *node;
  struct event_base *base;
  struct list links, closed_links, hot, holding;
  unsigned tls_links;
  coord_status (*on_tls_link)(struct os *os); /* called before each is made; may be NULL */

  /* loop.c */
  int timer_descriptor, kick_descriptor;
  struct event *timer_event, *kick_event;
  int64_t timer_armed, polled_at;
  int64_t yield_time;        /* of late, on average */
  int64_t ban, banned_until; /* on yielding */
  atomic_uint wanted;        /* threads that wait for their turn */
  bool progress, dispatching, crowded;
  unsigned yields, turns;
  bool watched, application_woken; /* see `os_descriptor` */
  int loop_descriptor;

  struct listener *listener;
  struct tls *tls;
  struct arena *arena;
  struct refcounts *refcounts;
  struct children *children;
  struct storage *storage;
};

static inline struct os *os_of(struct driver *driver) {
  return (struct os *)driver;
}

/* driver.c */

/* `os` is zeroed. `os_close` follows, after the node is freed, also if this fails. */
coord_status os_open(struct os *os, struct node *node);
void os_close(struct os *os);

/* Fails with the system's error after the text; with LIMIT if it is out of memory or descriptors.
 */
coord_status os_fail(int error, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* A persistent event that is being watched, or NULL. */
struct event *os_watch(struct os *os, int descriptor, short what, event_callback_fn callback,
                       void *argument);

/* Frees an event and closes a descriptor; NULL and -1 are passed over. */
void os_unwatch(struct event *event, int descriptor);

/* Sets up a zeroed link, which then owns the socket even if this fails. */
coord_status link_open(struct os *os, struct os_link *link, const struct link_kind *kind,
                       int socket, event_callback_fn on_readable);

/* Tells the core, with the thread's message, that the link has ended: now, or at `when`. */
void link_end(struct os_link *link, coord_status status);
void link_end_at(struct os_link *link, coord_status status, int64_t when);
void link_shut(struct os_link *link);

/* The link holds messages back. It is released before the node waits, and after the next message
 * that is not held. */
static inline void link_hold(struct os_link *link) {
  if (!list_linked(&link->in_holding))
    list_append(&link->os->holding, &link->in_holding);
}

void links_release(struct os *os);

/* After a message has been sent, which has FLAG_MORE or not. */
static inline void links_release_unless(struct os *os, bool more) {
  if (!more && !os->dispatching && !list_empty(&os->holding))
    links_release(os);
}

/* Frees the links that have been closed. */
void links_sweep(struct os *os);

/* loop.c */

coord_status loop_open(struct os *os);
void loop_close(struct os *os);

int64_t os_now(void);

/* Does what is due, and returns once there was something, the deadline has passed, or another
 * thread wants its turn. A deadline of 0 never waits. */
void os_step(struct os *os, int64_t deadline);

/* Spins, and then yields, a few times until `ready` says so. It looks at nothing else. */
bool os_await_briefly(struct os *os, bool (*ready)(void *context), void *context);

/* Looks for events if it is some milliseconds since that was last done. */
void os_refresh(struct os *os);

/* One step for a thread that only stands in: it does not spin, and sleeps until there is something.
 */
void os_step_standby(struct os *os);

/* One descriptor that is readable whenever any of the loop's is, for a host's loop to watch. Before
 * that loop sleeps, either `os_rest` must have returned true or `os_wake_application` have been
 * called. */
coord_status os_descriptor(struct os *os, int *descriptor);

/* Does what comes before a sleep. False if there is more to do first. */
bool os_rest(struct os *os);

/* Makes the descriptor readable. */
void os_wake_application(struct os *os);

/* Ends the wait of the thread that is in `os_step`. */
void os_kick(struct os *os);

#endif
