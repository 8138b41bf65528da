#include "os/link/shm/shm.h"

#include "core/wire/frame.h"
#include "os/link/shm/ring.h"
#include "os/memory/arena.h"
#include "os/memory/refcounts.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

/* A busy link gives way to others after BATCH frames. A link is no longer polled after
 * MOST_IDLE_POLLS polls that found nothing. */
enum { BATCH = 64, WHOLE_RING = RING_BYTES / RING_LINE, MOST_IDLE_POLLS = 1 << 16 };

/* Descriptors are told apart by how many come together. */
enum { RINGS_DESCRIPTORS = 1, ARENA_DESCRIPTORS = 2 };

/* This byte on a link's socket sets its `continued`. Any other byte only wakes the reader. */
#define CONTINUED "c"

struct shm_link {
  struct os_link base;
  struct ring *rings; /* the first is written by the side that connected */
  struct ring_writer writer;
  struct ring_reader reader;
  struct list backlog; /* owned messages that found the ring full */
  unsigned idle_polls;
};

union control {
  struct cmsghdr header;
  char space[CMSG_SPACE(ARENA_DESCRIPTORS * sizeof(int))];
};

static int send_descriptors(int socket, const int *descriptors, size_t count) {
  union control control = {0};
  struct iovec byte = {"d", 1};
  struct msghdr message = {.msg_iov = &byte,
                           .msg_iovlen = 1,
                           .msg_control = &control,
                           .msg_controllen = CMSG_SPACE(count * sizeof(int))};
  control.header = (struct cmsghdr){CMSG_LEN(count * sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
  memcpy(CMSG_DATA(&control.header), descriptors, count * sizeof(int));
  /* A peer that has gone is noticed by reading. */
  return sendmsg(socket, &message, MSG_NOSIGNAL) == 1 || errno == EPIPE || errno == ECONNRESET
             ? 0
             : errno;
}

static void wake_peer(struct shm_link *link) {
  if (!link->writer.must_wake && !link->reader.must_wake)
    return;
  link->writer.must_wake = link->reader.must_wake = false;
  (void)send(link->base.socket, "w", 1, MSG_NOSIGNAL | MSG_DONTWAIT);
}

static coord_status map_rings(struct shm_link *link, int memory, bool connected) {
  struct stat file;
  int seals = fcntl(memory, F_GET_SEALS);
  if (link->rings || fstat(memory, &file) != 0 || file.st_size != 2 * sizeof(struct ring) ||
      seals < 0 || !(seals & F_SEAL_SHRINK))
    return FAIL(COORD_INVALID, "it passed memory that is not a pair of rings");
  void *rings = mmap(NULL, 2 * sizeof(struct ring), PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
  if (rings == MAP_FAILED)
    return os_fail(errno, "the rings of a link could not be mapped");
  link->rings = rings;
  link->writer.ring = &link->rings[!connected];
  link->reader.ring = &link->rings[connected];
  return COORD_OK;
}

/* Returns 0 unless the value can be sent by reference. A locator names the start of a block, so a
 * later part of one has to be copied. */
static uint64_t locator_of(struct arena *arena, const coord_value *value) {
  return value->blob && value->bytes == value->blob->data ? arena_locator(arena, value->blob) : 0;
}

/* Writes a message whose large values are blocks; `*written` is false if there is no room. */
static coord_status write_frame(struct shm_link *link, const struct message *message,
                                bool *written) {
  struct arena *arena = link->base.os->arena;
  struct frame frame;
  uint32_t size = frame_measure(&frame, message);
#pragma GCC unroll 4
  for (int i = 0; i < MESSAGE_VALUES; i++) {
    uint64_t locator = locator_of(arena, &message->value[i]);
    if (locator)
      size -= frame_locate(&frame, i, locator);
  }
  char *to = ring_reserve(&link->writer, size);
  *written = to != NULL;
  if (!to)
    return COORD_OK;
  for (int i = 0; i < MESSAGE_VALUES && frame_has_attached(&frame); i++)
    if (frame.locator[i])
      TRY(arena_grant(message->value[i].blob, link->base.link.peer));
  frame_encode(&frame, message, to);
  if (!(message->flags & FLAG_MORE))
    ring_publish(&link->writer, size);
  else if (ring_hold(&link->writer, size))
    link_hold(&link->base);
  return COORD_OK;
}

static coord_status write_or_queue(struct shm_link *link, const struct message *message) {
  bool written = false;
  coord_status status =
      list_empty(&link->backlog) ? write_frame(link, message, &written) : COORD_OK;
  wake_peer(link);
  return status != COORD_OK || written ? status : owned_message_append(&link->backlog, message);
}

static bool needs_block(struct arena *arena, const coord_value *value) {
  return value_size(value) > INLINE_MAX && !locator_of(arena, value);
}

static coord_status send_in_blocks(struct shm_link *link, const struct message *message) {
  struct arena *arena = link->base.os->arena;
  struct message copy = *message;
  struct blob *blocks[MESSAGE_VALUES] = {0};
  coord_status status = arena ? COORD_OK : FAIL(COORD_INVALID, "this node shares no memory");
  for (int i = 0; i < MESSAGE_VALUES && status == COORD_OK; i++) {
    if (!needs_block(arena, &message->value[i]))
      continue;
    status = arena_allocate(arena, value_size(&message->value[i]), &blocks[i]);
    if (status != COORD_OK)
      break;
    value_pack(&message->value[i], blocks[i]->data);
    copy.value[i] = value_in(blocks[i]);
  }
  if (status == COORD_OK)
    status = write_or_queue(link, &copy);
  for (int i = 0; i < MESSAGE_VALUES; i++)
    blob_drop(blocks[i]);
  return status;
}

static void start_polling(struct shm_link *link) {
  ring_wake(&link->reader);
  if (!list_linked(&link->base.in_polled))
    list_append(&link->base.os->polled, &link->base.in_polled);
}

static coord_status read_socket(struct shm_link *link, bool *more);

/* The arena's descriptors come through the socket, so a frame that was sent after them can be read
 * from the ring first. This reads the socket until they have come. That also consumes wake-ups, so
 * the link is polled from now on. */
static coord_status fetch_arena(struct shm_link *link) {
  bool more = link->rings && !link->base.os->arena && link->base.socket >= 0;
  if (more)
    start_polling(link);
  for (int reads = BATCH; reads && more && !link->base.os->arena; reads--) {
    coord_status status = read_socket(link, &more);
    if (status != COORD_OK && status != COORD_PEER_LOST)
      return status;
  }
  return COORD_OK;
}

static coord_status send_message(struct os_link *base, const struct message *message) {
  struct shm_link *link = (struct shm_link *)base;
#pragma GCC unroll 4
  for (int i = 0; i < MESSAGE_VALUES; i++) {
    if (needs_block(base->os->arena, &message->value[i])) {
      TRY(fetch_arena(link));
      return send_in_blocks(link, message);
    }
  }
  return write_or_queue(link, message);
}

static coord_status write_backlog(struct shm_link *link) {
  LIST_EACH (struct owned_message, owned, &link->backlog, node) {
    bool written = false;
    TRY(write_frame(link, &owned->message, &written));
    if (!written)
      break;
    owned_message_free(owned);
  }
  return COORD_OK;
}

static coord_status deliver_with_blocks(struct shm_link *link, const struct frame *frame,
                                        struct message *message) {
  struct os *os = link->base.os;
  struct blob *blocks[MESSAGE_VALUES] = {0};
  coord_status status = fetch_arena(link);
  for (int i = 0; i < MESSAGE_VALUES && status == COORD_OK; i++)
    if (frame->locator[i] && (status = arena_receive(os->arena, frame->locator[i], frame->size[i],
                                                     &blocks[i])) == COORD_OK)
      message->value[i] = value_in(blocks[i]);
  if (status == COORD_OK)
    node_receive(os->node, &link->base.link, message);
  for (int i = 0; i < MESSAGE_VALUES; i++)
    blob_drop(blocks[i]);
  return status;
}

static coord_status deliver(struct shm_link *link, const char *bytes, uint32_t size) {
  struct os *os = link->base.os;
  struct frame frame;
  struct message message;
  TRY(frame_decode(bytes, size, &frame, &message));
  os->progress = link->base.link.heard = true;
  if (frame_has_attached(&frame))
    return deliver_with_blocks(link, &frame, &message);
  node_receive(os->node, &link->base.link, &message);
  return COORD_OK;
}

static coord_status read_frames(struct shm_link *link, unsigned most) {
  for (; most && !link->base.closed; most--) {
    const char *bytes = NULL;
    uint32_t size = 0;
    TRY(ring_peek(&link->reader, &bytes, &size));
    if (!size)
      break;
    link->idle_polls = 0;
    TRY(deliver(link, bytes, size));
    ring_consume(&link->reader, size);
  }
  return list_empty(&link->backlog) ? COORD_OK : write_backlog(link);
}

static void read_ring(struct shm_link *link, unsigned most) {
  link->base.reading = true;
  coord_status status = read_frames(link, most);
  link->base.reading = false;
  wake_peer(link);
  if (status != COORD_OK)
    link_end(&link->base, status);
}

static coord_status take_descriptors(struct shm_link *link, const struct cmsghdr *header) {
  struct os *os = link->base.os;
  int descriptors[ARENA_DESCRIPTORS];
  size_t count = (header->cmsg_len - CMSG_LEN(0)) / sizeof(int);
  memcpy(descriptors, CMSG_DATA(header), count * sizeof(int));
  if (count == ARENA_DESCRIPTORS && !os->arena && link->rings)
    return arena_adopt(descriptors[0], descriptors[1], &os->arena);
  coord_status status = count == RINGS_DESCRIPTORS && !link->rings
                            ? map_rings(link, descriptors[0], false)
                            : FAIL(COORD_INVALID, "it passed descriptors that were not expected; "
                                                  "is a second agent of this run on the host?");
  for (size_t i = 0; i < count; i++)
    close(descriptors[i]);
  return status;
}

/* Reads the socket once, and sets `*more` if it may hold more. Fails with PEER_LOST at its end. */
static coord_status read_socket(struct shm_link *link, bool *more) {
  char bytes[256];
  union control control;
  struct iovec vector = {bytes, sizeof bytes};
  struct msghdr message = {.msg_iov = &vector,
                           .msg_iovlen = 1,
                           .msg_control = &control,
                           .msg_controllen = sizeof control};
  ssize_t size = recvmsg(link->base.socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  *more = size > 0;
  if (size < 0 && (errno == EAGAIN || errno == EINTR))
    return COORD_OK;
  if (size <= 0)
    return FAIL(COORD_PEER_LOST, LINK_CLOSED);
  link->base.link.continued |= memchr(bytes, CONTINUED[0], (size_t)size) != NULL;
  const struct cmsghdr *header = CMSG_FIRSTHDR(&message);
  if (header && header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS)
    TRY(take_descriptors(link, header));
  if (message.msg_flags & MSG_CTRUNC)
    return os_fail(EMFILE, "shared memory could not be received");
  return link->rings ? COORD_OK : FAIL(COORD_INVALID, "it did not begin by passing its rings");
}

static void read_link(struct os_link *base, bool thorough) {
  struct shm_link *link = (struct shm_link *)base;
  bool more = true;
  coord_status status = COORD_OK;
  /* Until the hello has been read, descriptors may be on their way behind a wake-up. */
  for (int reads = thorough || !link->base.link.greeted ? BATCH : 1;
       reads && more && status == COORD_OK; reads--)
    status = read_socket(link, &more);
  if (link->rings && (status == COORD_OK || status == COORD_PEER_LOST)) {
    start_polling(link);
    read_ring(link, thorough || status != COORD_OK ? WHOLE_RING : BATCH);
  }
  if (status != COORD_OK)
    link_end(&link->base, status == COORD_PEER_LOST ? FAIL(status, LINK_CLOSED) : status);
}

static bool stop_polling(struct os_link *link) {
  if (!link->closed && !ring_sleep(&((struct shm_link *)link)->reader))
    return false;
  list_remove(&link->in_polled);
  return true;
}

static void poll_link(struct os_link *base) {
  struct shm_link *link = (struct shm_link *)base;
  read_ring(link, BATCH);
  if (++link->idle_polls > MOST_IDLE_POLLS)
    stop_polling(base);
}

/* Returns NULL unless the link is of this kind, and is open and working. */
static struct shm_link *usable(struct link *link) {
  bool works = link->shared && link->greeted && !link->broken && !((struct os_link *)link)->closed;
  return works ? (struct shm_link *)link : NULL;
}

static char *reserve(struct link *base, uint32_t size) {
  struct shm_link *link = usable(base);
  if (!link || !list_empty(&link->backlog))
    return NULL;
  char *room = ring_reserve(&link->writer, size);
  wake_peer(link);
  return room;
}

static void publish(struct link *link, uint32_t size) {
  ring_publish(&((struct shm_link *)link)->writer, size);
  wake_peer((struct shm_link *)link);
}

static uint32_t peek(struct link *base, const char **frame) {
  struct shm_link *link = usable(base);
  uint32_t size = 0;
  if (!link || ring_peek(&link->reader, frame, &size) != COORD_OK)
    return 1;
  __builtin_prefetch(*frame + RING_LINE); /* fetch the value along with the header */
  wake_peer(link);
  return size;
}

static void consume(struct link *base, uint32_t size) {
  struct shm_link *link = (struct shm_link *)base;
  base->heard = true;
  ring_consume(&link->reader, size);
  wake_peer(link);
}

static const struct in_place in_place = {reserve, publish, peek, consume};

static void release(struct os_link *link) {
  ring_release(&((struct shm_link *)link)->writer);
  wake_peer((struct shm_link *)link);
}

static bool flushed(struct os_link *link) {
  return list_empty(&((struct shm_link *)link)->backlog) && !list_linked(&link->in_holding);
}

static void free_link(struct os_link *base) {
  struct shm_link *link = (struct shm_link *)base;
  owned_messages_free(&link->backlog);
  if (link->rings)
    munmap(link->rings, 2 * sizeof(struct ring));
}

static coord_status offer_rings(struct shm_link *link) {
  int memory = -1;
  TRY(memory_new("coord-rings", 2 * sizeof(struct ring), &memory));
  coord_status status = map_rings(link, memory, true);
  int error =
      status == COORD_OK ? send_descriptors(link->base.socket, &memory, RINGS_DESCRIPTORS) : 0;
  close(memory);
  return error ? os_fail(error, "the rings of a link could not be passed") : status;
}

static coord_status connect_link(struct transport *transport, const char *address,
                                 struct link **made) {
  int socket = -1;
  coord_status dialed = socket_dial(address, &socket);
  if (dialed != COORD_OK && dialed != COORD_NOT_FOUND)
    return dialed;
  struct shm_link *link = (struct shm_link *)link_new(transport, socket);
  if (!link)
    return FAIL_MEMORY();
  coord_status status = dialed == COORD_OK ? offer_rings(link) : COORD_OK;
  if (dialed != COORD_OK)
    link_end_at(&link->base, dialed, 0);
  if (status != COORD_OK)
    link_shut(&link->base);
  *made = &link->base.link;
  return status;
}

static coord_status listen_locally(struct transport *transport, const struct listening *listening,
                                   char address[ADDRESS_MAX]) {
  char name[25];
  if (!listening->local)
    return COORD_OK;
  TRY(random_hex(name, sizeof name));
  (void)snprintf(address, ADDRESS_MAX, "@coord-%s", name);
  return socket_listen(address, &transport->socket, NULL);
}

static void accept_link(struct transport *transport, int socket) {
  if (socket_is_same_user(socket))
    (void)link_new(transport, socket);
  else
    close(socket);
}

static void take_backlog(struct driver *driver, struct link *base, struct list *messages) {
  struct shm_link *link = (struct shm_link *)base;
  assert(link->base.kind == &shm_kind);
  list_take(messages, &link->backlog);
  if (link->rings)
    release(&link->base);
  list_remove(&link->base.in_holding);
  if (!list_empty(messages))
    (void)send(link->base.socket, CONTINUED, 1, MSG_NOSIGNAL | MSG_DONTWAIT);
}

static coord_status admit(struct driver *driver, struct link *link) {
  struct os *os = os_of(driver);
  int descriptors[ARENA_DESCRIPTORS];
  assert(((struct os_link *)link)->kind == &shm_kind);
  if (!os->refcounts)
    TRY(refcounts_new(os));
  TRY(refcounts_admit(os->refcounts, link->peer, &descriptors[0], &descriptors[1]));
  int error = send_descriptors(((struct os_link *)link)->socket, descriptors, ARENA_DESCRIPTORS);
  close(descriptors[1]);
  return error ? os_fail(error, "the host's memory could not be passed") : COORD_OK;
}

static void open_transport(struct transport *transport) {
  struct driver *driver = &transport->os->driver;
  driver->in_place = &in_place;
  driver->take_backlog = take_backlog;
  driver->admit = admit;
}

const struct link_kind shm_kind = {
    .transport_size = sizeof(struct transport),
    .link_size = sizeof(struct shm_link),
    .shared = true,
    .serves = address_is_local,
    .open = open_transport,
    .listen = listen_locally,
    .accept = accept_link,
    .connect = connect_link,
    .send = send_message,
    .flushed = flushed,
    .read = read_link,
    .release = release,
    .free = free_link,
    .poll = poll_link,
    .stop_polling = stop_polling,
};
