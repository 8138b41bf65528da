#include "os/os.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

int64_t os_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * SECOND + now.tv_nsec;
}

coord_status os_fail(int error, const char *format, ...) {
  char what[ERROR_TEXT_MAX];
  char text[128];
  struct rlimit files;
  va_list args;
  va_start(args, format);
  (void)vsnprintf(what, sizeof what, format, args);
  va_end(args);
  if (error == EMFILE && getrlimit(RLIMIT_NOFILE, &files) == 0)
    return FAIL(COORD_LIMIT, "%s: all %llu descriptors are in use; raise `ulimit -n`", what,
                (unsigned long long)files.rlim_cur);
  return FAIL(error == ENOMEM || error == ENFILE ? COORD_LIMIT : COORD_IO, "%s: %s", what,
              strerror_r(error, text, sizeof text));
}

coord_status random_hex(char *text, size_t size) {
  if (getrandom(text, size, 0) != (ssize_t)size)
    return os_fail(errno, "the system gave no random bytes");
  for (size_t i = 0; i < size; i++)
    text[i] = "0123456789abcdef"[text[i] & 15];
  text[size - 1] = '\0';
  return COORD_OK;
}

void descriptor_close(int descriptor) {
  if (descriptor >= 0)
    close(descriptor);
}

static int add_interest(const struct event_base *base, const struct event *event, void *argument) {
  struct epoll_event *interest = argument;
  short what = event_get_events(event);
  if (event_get_fd(event) == interest->data.fd)
    interest->events |= (what & EV_READ ? EPOLLIN : 0) | (what & EV_WRITE ? EPOLLOUT : 0);
  return 0;
}

/* Makes the application's epoll set wait for whatever the loop's events want of one descriptor. */
static bool mirror(const struct os *os, int descriptor) {
  struct epoll_event interest = {.data.fd = descriptor};
  event_base_foreach_event(os->base, add_interest, &interest);
  (void)epoll_ctl(os->application_epoll, EPOLL_CTL_DEL, descriptor, NULL);
  return !interest.events ||
         epoll_ctl(os->application_epoll, EPOLL_CTL_ADD, descriptor, &interest) == 0;
}

bool os_set_watching(struct os *os, struct event *event, bool watching) {
  return (watching ? event_add(event, NULL) : event_del(event)) == 0 &&
         (!os->watched || mirror(os, event_get_fd(event)));
}

struct event *os_watch(struct os *os, int descriptor, short what, event_callback_fn callback,
                       void *argument) {
  struct event *event =
      event_new(os->base, descriptor, (short)(what | EV_PERSIST), callback, argument);
  if (event && !os_set_watching(os, event, true)) {
    os_unwatch(os, event, -1);
    return NULL;
  }
  return event;
}

void os_unwatch(struct os *os, struct event *event, int descriptor) {
  if (event) {
    os_set_watching(os, event, false);
    event_free(event);
  }
  descriptor_close(descriptor);
}

/* Returns the system's error, or 0. */
static int mirror_event(const struct event_base *base, const struct event *event, void *os) {
  return mirror(os, event_get_fd(event)) ? 0 : errno;
}

coord_status os_descriptor(struct os *os, int *descriptor) {
  if (!os->watched) {
    os->application_epoll = epoll_create1(EPOLL_CLOEXEC);
    int error =
        os->application_epoll < 0 ? errno : event_base_foreach_event(os->base, mirror_event, os);
    if (error) {
      descriptor_close(os->application_epoll);
      return os_fail(error, "the engine's descriptor could not be made");
    }
    os->watched = true;
  }
  *descriptor = os->application_epoll;
  return COORD_OK;
}
