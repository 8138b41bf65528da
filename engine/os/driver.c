#include "os/driver.h"

#include "core/client/endpoint.h"
#include "os/link/kinds.h"
#include "os/link/listener.h"
#include "os/loop.h"
#include "os/memory/arena.h"
#include "os/memory/refcounts.h"
#include "os/process/children.h"
#include "os/storage/storage.h"
#include "os/token.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>

static int64_t driver_now(struct driver *driver) {
  return os_now();
}

/* The directory has a link for each thread, beside the two that any directory has. */
static unsigned count_threads(void) {
  struct stat tasks;
  return stat("/proc/self/task", &tasks) == 0 && tasks.st_nlink > 2 ? (unsigned)tasks.st_nlink - 2
                                                                    : 0;
}

static coord_status driver_connect(struct driver *driver, const char *address, struct link **link) {
  struct transport *transport = links_transport(os_of(driver), address);
  return transport->kind->connect(transport, address, link);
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
    own->kind->read(own, true);
}

static bool driver_flushed(struct driver *driver, struct link *link) {
  struct os_link *own = (struct os_link *)link;
  return own->socket < 0 || own->kind->flushed(own);
}

static void driver_close(struct driver *driver, struct link *link, bool abrupt) {
  ((struct os_link *)link)->abrupt = abrupt;
  link_shut((struct os_link *)link);
}

/* With small pages, every lookup in a large table also misses the TLB. */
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
  os_unwatch(os_of(op->client->endpoint->node->driver), op->state, -1);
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
    op_complete(op, COORD_OK); /* what epoll cannot watch, such as a file, is always ready */
  return COORD_OK;
}

coord_status os_open(struct os *os, struct node *node) {
  os->driver = (struct driver){.address = os->address,
                               .shares_devices = true,
                               .now = driver_now,
                               .count_threads = count_threads,
                               .connect = driver_connect,
                               .send = driver_send,
                               .redial = driver_connect,
                               .drain = driver_drain,
                               .take_callers = listener_take_callers,
                               .flushed = driver_flushed,
                               .close = driver_close,
                               .allocate = driver_allocate,
                               .expect_random_use = use_huge_pages,
                               .poll = driver_poll,
                               .open_storage = storage_open,
                               .save = storage_save,
                               .spawn = children_spawn,
                               .signal = children_signal,
                               .throttle = children_throttle};
  os->node = node;
  os->reserve = -1;
  node->driver = &os->driver;
  if (getrandom(&os->driver.nonce, sizeof os->driver.nonce, 0) < 0)
    return os_fail(errno, "the system gave no random number");
  TRY(loop_open(os));
  return links_open(os);
}

void os_close(struct os *os) {
  children_free(os->children);
  listener_close(os);
  storage_free(os->storage);
  links_close(os);
  if (os->token)
    token_close(os->token);
  free(os->token);
  refcounts_free(os->refcounts);
  arena_drop(os->arena);
  loop_close(os);
}

void os_disown(struct os *os) {
  links_disown(os);
  listener_disown(os);
}
