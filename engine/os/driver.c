/* The driver's interface to the core, and what the kinds of link have in common. */
#include "core/client/endpoint.h"
#include "os/link/listener.h"
#include "os/link/shm.h"
#include "os/link/tls.h"
#include "os/memory/arena.h"
#include "os/memory/refcounts.h"
#include "os/os.h"
#include "os/process/children.h"
#include "os/storage/storage.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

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

struct event *os_watch(struct os *os, int descriptor, short what, event_callback_fn callback,
                       void *argument) {
  struct event *event =
      event_new(os->base, descriptor, (short)(what | EV_PERSIST), callback, argument);
  if (event && event_add(event, NULL) != 0) {
    event_free(event);
    return NULL;
  }
  return event;
}

void os_unwatch(struct event *event, int descriptor) {
  if (event)
    event_free(event);
  if (descriptor >= 0)
    close(descriptor);
}

coord_status link_open(struct os *os, struct os_link *link, const struct link_kind *kind,
                       int socket, event_callback_fn on_readable) {
  link->os = os;
  link->kind = kind;
  link->socket = socket;
  list_append(&os->links, &link->in_os);
  if (socket >= 0 && !(link->readable = os_watch(os, socket, EV_READ, on_readable, link)))
    return FAIL_MEMORY();
  return COORD_OK;
}

void link_end(struct os_link *link, coord_status status) {
  link->os->progress = true;
  link->reading = true;
  if (!link->closed)
    node_link_ended(link->os->node, &link->link, status, coord_error_message());
}

static void end_now(struct timer *timer) {
  struct os_link *link = CONTAINER(timer, struct os_link, deadline);
  link_end(link, FAIL(link->failure, "%s", link->reason ? link->reason : "out of memory"));
}

void link_end_at(struct os_link *link, coord_status status, int64_t when) {
  free(link->reason);
  link->reason = text_copy(coord_error_message(), strlen(coord_error_message()));
  link->failure = status;
  timer_start(&link->os->node->timers, &link->deadline, when, end_now);
}

void link_shut(struct os_link *link) {
  if (link->closed)
    return;
  link->closed = true;
  timer_stop(&link->os->node->timers, &link->deadline);
  if (link->readable)
    event_del(link->readable);
  list_remove(&link->in_os);
  list_append(&link->os->closed_links, &link->in_os);
}

void links_release(struct os *os) {
  for (struct os_link *link; (link = LIST_POP(&os->holding, struct os_link, in_holding));)
    link->kind->release(link);
}

void links_sweep(struct os *os) {
  for (struct os_link *link; (link = LIST_POP(&os->closed_links, struct os_link, in_os));) {
    list_remove(&link->in_hot);
    list_remove(&link->in_holding);
    link->kind->free(link);
    os_unwatch(link->readable, link->socket);
    free(link->reason);
    free(link);
  }
}

static int64_t driver_now(struct driver *driver) {
  return os_now();
}

static coord_status driver_connect(struct driver *driver, const char *address, struct link **link) {
  return (address_is_local(address) ? shm_connect : tls_connect)(os_of(driver), address, link);
}

static coord_status driver_send(struct driver *driver, struct link *link,
                                const struct message *message) {
  struct os_link *own = (struct os_link *)link;
  struct os *os = os_of(driver);
  coord_status status = own->socket < 0 ? COORD_OK : own->kind->send(own, message);
  links_release_unless(os, message->flags & FLAG_MORE);
  return status;
}

static void driver_drain(struct driver *driver, struct link *link) {
  struct os_link *own = (struct os_link *)link;
  if (!own->reading && own->socket >= 0)
    own->kind->drain(own);
}

static bool driver_flushed(struct driver *driver, struct link *link) {
  struct os_link *own = (struct os_link *)link;
  return own->socket < 0 || own->kind->flushed(own);
}

static void driver_close(struct driver *driver, struct link *link, bool abrupt) {
  ((struct os_link *)link)->abrupt = abrupt;
  link_shut((struct os_link *)link);
}

/* With small pages, every look into a large table also misses the processor's map of pages. */
static void use_huge_pages(void *data, size_t size) {
  const size_t huge = 2 << 20;
  size_t before = -(uintptr_t)data % huge;
  if (size >= before + huge)
    (void)madvise((char *)data + before, (size - before) / huge * huge, MADV_HUGEPAGE);
}

static coord_status driver_allocate(struct driver *driver, uint64_t size, bool shared,
                                    struct blob **blob) {
  struct arena *arena = os_of(driver)->arena;
  if (arena)
    return arena_allocate(arena, size, blob);
  return shared ? FAIL(COORD_INVALID, "this node shares no memory") : blob_new(size, false, blob);
}

static void descriptor_ready(evutil_socket_t descriptor, short what, void *argument) {
  coord_op *op = argument;
  os_of(op->client->endpoint->node->driver)->progress = true;
  op_complete(op, COORD_OK);
}

static void release_poll(coord_op *op) {
  event_free(op->state);
}

static coord_status driver_poll(struct driver *driver, coord_op *op, int descriptor,
                                bool writable) {
  struct stat file;
  if (fstat(descriptor, &file) != 0)
    return os_fail(errno, "descriptor %d cannot be waited for", descriptor);
  op->state = S_ISREG(file.st_mode) ? NULL
                                    : os_watch(os_of(driver), descriptor,
                                               writable ? EV_WRITE : EV_READ, descriptor_ready, op);
  if (op->state)
    op->release = release_poll;
  else
    op_complete(op, COORD_OK); /* what the system cannot watch, such as a file, is always ready */
  return COORD_OK;
}

coord_status os_open(struct os *os, struct node *node) {
  os->driver = (struct driver){.address = "",
                               .shares_devices = true,
                               .in_place = &shm_in_place,
                               .now = driver_now,
                               .connect = driver_connect,
                               .send = driver_send,
                               .send_frame = tls_send_frame,
                               .redial = tls_redial,
                               .answers = tls_answers,
                               .drain = driver_drain,
                               .take_callers = shm_take_callers,
                               .flushed = driver_flushed,
                               .take_backlog = shm_take_backlog,
                               .close = driver_close,
                               .allocate = driver_allocate,
                               .expect_random_use = use_huge_pages,
                               .poll = driver_poll,
                               .open_storage = storage_open,
                               .save = storage_save,
                               .admit = shm_admit,
                               .spawn = children_spawn,
                               .signal = children_signal,
                               .throttle = children_throttle};
  os->node = node;
  node->driver = &os->driver;
  if (getrandom(&os->driver.nonce, sizeof os->driver.nonce, 0) < 0)
    return os_fail(errno, "the system gave no random number");
  return loop_open(os);
}

void os_close(struct os *os) {
  children_free(os->children);
  listener_free(os->listener);
  storage_free(os->storage);
  LIST_EACH (struct os_link, link, &os->links, in_os)
    link_shut(link);
  links_sweep(os);
  tls_free(os->tls);
  refcounts_free(os->refcounts);
  arena_drop(os->arena);
  loop_close(os);
}
