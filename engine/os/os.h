/* The real driver's state for one node, and the helpers that all its parts share. driver.h opens
 * and closes it, and loop.h runs it.
 *
 * One thread at a time uses it. Only `os_kick` may be called by another. */
#ifndef OS_OS_H
#define OS_OS_H

#include "base/error.h"
#include "core/node/node.h"

#include <event2/event.h>

enum { HOST_MAX = 260, ADDRESS_MAX = HOST_MAX + 60 };

struct os {
  struct driver driver;
  struct node *node;
  struct event_base *base;
  int application_epoll; /* see `os_descriptor` */
  bool watched;          /* whether that descriptor exists */

  /* link/link.h */
  struct list transports, links, closed_links;
  struct list polled;  /* links that the loop reads in memory, with no system call */
  struct list holding; /* links that hold messages back */
  unsigned unshared_links;
  coord_status (*on_unshared_link)(struct os *os); /* called before each is made; may be NULL */
  char hub_host[HOST_MAX]; /* what EVERY_HOST stands for here; "" on the coordinator's host */

  /* link/listener.h */
  char address[ADDRESS_MAX];
  int reserve; /* a descriptor to close when none is left, so that a caller can be refused */

  /* loop.h */
  int timer_descriptor, kick_descriptor;
  struct event *timer_event, *kick_event;
  int64_t timer_armed, polled_at;
  int64_t yield_time;              /* the moving average of a yield's duration */
  int64_t backoff, no_yield_until; /* after yields that lost a whole time slice */
  unsigned yields;                 /* how many to try before a sleep */
  unsigned turns;
  atomic_uint wanted; /* how many threads wait for the engine's lock */
  bool progress;      /* something has happened in this step */
  bool dispatching;   /* a step is under way */
  bool contended;     /* the last yield ran another thread */
  bool application_woken;

  /* Each is NULL until the node needs it. */
  struct token *token;
  struct arena *arena;
  struct refcounts *refcounts;
  struct children *children;
  struct storage *storage;
};

static inline struct os *os_of(struct driver *driver) {
  return (struct os *)driver;
}

/* Nanoseconds on the monotonic clock. */
int64_t os_now(void);

/* Sets the thread's message to the text followed by the system's error. Returns LIMIT if memory or
 * descriptors have run out, and IO otherwise. */
coord_status os_fail(int error, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Fills `text` with random hexadecimal digits and a terminator. */
coord_status random_hex(char *text, size_t size);

/* Closes the descriptor, unless it is -1. */
void descriptor_close(int descriptor);

/* Every event of the loop is added and removed by the next three functions, so that the descriptor
 * of `os_descriptor` follows them. */

/* Returns a persistent event that has been added to the loop, or NULL. */
struct event *os_watch(struct os *os, int descriptor, short what, event_callback_fn callback,
                       void *argument);

/* Adds the event to the loop, or removes it. Returns whether that succeeded. */
bool os_set_watching(struct os *os, struct event *event, bool watching);

/* Frees the event unless it is NULL, and then closes the descriptor unless it is -1. */
void os_unwatch(struct os *os, struct event *event, int descriptor);

/* Gives one descriptor that is readable whenever one of the loop's events is ready, for an
 * application's own loop to watch. Before that loop sleeps, either `os_rest` must have returned
 * true or `os_wake_application` must have been called. */
coord_status os_descriptor(struct os *os, int *descriptor);

#endif
