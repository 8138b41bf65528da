#include "os/memory/refcounts.h"

#include "os/memory/arena.h"
#include "os/os.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

enum { UPDATES_AT_ONCE = 256 };

struct holder {
  struct entry entry;
  struct refcounts *refcounts;
  uint64_t node;
  int socket;
  struct event *readable;
  struct list holds;
  uint64_t *slabs;
  uint32_t slab_count, slab_capacity;
  uint64_t returned; /* resident bytes sent back to it, which it may not have read yet */
};

struct counted_block {
  struct entry entry;
  uint64_t locator, bytes;
  uint64_t maker; /* 0 until the first grant is read */
  size_t holds;
};

/* One holder's count for one block. It exists while the count is not 0. */
struct hold {
  struct entry entry;
  struct list in_holder;
  struct counted_block *block;
  uint64_t key[2];
  int64_t count;
};

struct refcounts {
  struct os *os;
  int memory; /* the agent's arena owns it */
  struct holder *own;
  struct table holders, blocks, holds;
};

static struct holder *find_holder(struct refcounts *refcounts, uint64_t node) {
  return TABLE_FIND(&refcounts->holders, &node, sizeof node, struct holder, entry);
}

static struct counted_block *find_block(struct refcounts *refcounts, uint64_t locator) {
  return TABLE_FIND(&refcounts->blocks, &locator, sizeof locator, struct counted_block, entry);
}

static void free_if_unheld(struct refcounts *refcounts, struct counted_block *block) {
  if (block->holds || !block->maker)
    return;
  struct holder *maker = find_holder(refcounts, block->maker);
  struct refcount_update update = {UPDATE_RETURN, block->locator, 0, block->bytes};
  bool resident = maker && maker->returned + update.bytes <= RESIDENT_BYTES;
  if (resident) {
    maker->returned += update.bytes;
  } else {
    arena_free_range(refcounts->os->arena, locator_offset(update.locator), update.bytes);
    update.bytes = 0;
  }
  if (maker == refcounts->own)
    arena_take_back(refcounts->os->arena, update.locator, update.bytes);
  else if (maker && send(maker->socket, &update, sizeof update, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 &&
           resident)
    arena_free_range(refcounts->os->arena, locator_offset(update.locator), update.bytes);
  table_remove(&refcounts->blocks, &block->entry);
  free(block);
}

static void free_hold(struct refcounts *refcounts, struct hold *hold) {
  assert(hold->block->holds);
  hold->block->holds--;
  list_remove(&hold->in_holder);
  table_remove(&refcounts->holds, &hold->entry);
  free(hold);
}

static coord_status count(struct holder *holder, struct counted_block *block, int delta) {
  if (!holder)
    return COORD_OK; /* that holder has ended */
  struct refcounts *refcounts = holder->refcounts;
  uint64_t key[2] = {holder->node, block->locator};
  struct hold *hold = TABLE_FIND(&refcounts->holds, key, sizeof key, struct hold, entry);
  if (!hold) {
    if (!(hold = TABLE_NEW(&refcounts->holds, key, struct hold, key)))
      return FAIL_MEMORY();
    hold->block = block;
    block->holds++;
    list_append(&holder->holds, &hold->in_holder);
  }
  if ((hold->count += delta) == 0)
    free_hold(refcounts, hold);
  return COORD_OK;
}

static coord_status take(struct holder *sender, const struct refcount_update *update) {
  struct refcounts *refcounts = sender->refcounts;
  if (!locator_valid(update->locator))
    return COORD_OK;
  if (update->type == UPDATE_SLAB) {
    TRY(ARRAY_RESERVE(sender->slabs, sender->slab_capacity, sender->slab_count + 1));
    sender->slabs[sender->slab_count++] = update->locator;
    return COORD_OK;
  }
  struct counted_block *block = find_block(refcounts, update->locator);
  if (!block &&
      !(block = TABLE_NEW(&refcounts->blocks, &update->locator, struct counted_block, locator)))
    return FAIL_MEMORY();
  if (update->type == UPDATE_FIRST_GRANT) {
    TRY(count(sender, block, 1));
    block->maker = sender->node;
    block->bytes = update->bytes;
    sender->returned = 0;
  }
  TRY(update->type == UPDATE_RELEASE ? count(sender, block, -1)
                                     : count(find_holder(refcounts, update->holder), block, 1));
  free_if_unheld(refcounts, block);
  return COORD_OK;
}

static coord_status take_own(void *holder, const struct refcount_update *update) {
  return take(holder, update);
}

/* Frees the pages of all the slab's blocks that nobody holds. */
static void free_unheld(struct refcounts *refcounts, uint64_t slab) {
  uint64_t step = UINT64_C(1) << locator_class(slab);
  uint64_t end = slab + slab_size(locator_class(slab));
  uint64_t from = slab;
  for (uint64_t at = slab; at <= end; at += step) {
    if (at < end && !find_block(refcounts, at))
      continue;
    if (at > from)
      arena_free_range(refcounts->os->arena, locator_offset(from), at - from);
    from = at + step;
  }
}

static void free_holder(struct holder *holder, bool gone) {
  struct refcounts *refcounts = holder->refcounts;
  table_remove(&refcounts->holders, &holder->entry);
  for (struct hold *hold; (hold = LIST_POP(&holder->holds, struct hold, in_holder));) {
    struct counted_block *block = hold->block;
    assert(hold->count != 0);
    free_hold(refcounts, hold);
    if (gone)
      free_if_unheld(refcounts, block);
  }
  for (uint32_t i = 0; i < holder->slab_count && gone; i++)
    free_unheld(refcounts, holder->slabs[i]);
  os_unwatch(refcounts->os, holder->readable, holder->socket);
  free(holder->slabs);
  free(holder);
}

/* After a lost update, a block that is in use could be freed. So the agent leaves the run
 * instead. */
static void give_up(struct refcounts *refcounts) {
  TABLE_EACH (struct holder, holder, &refcounts->holders, entry)
    if (holder->readable)
      os_set_watching(refcounts->os, holder->readable, false);
  node_unlink(refcounts->os->node, HUB_ID, "the agent is out of memory");
  refcounts->os->progress = true;
}

static void on_readable(evutil_socket_t socket, short what, void *argument) {
  struct holder *holder = argument;
  for (int i = 0; i < UPDATES_AT_ONCE; i++) {
    struct refcount_update update;
    ssize_t size = recv(socket, &update, sizeof update, MSG_DONTWAIT);
    if (size == 0)
      free_holder(holder, true);
    if (size <= 0) /* after ECONNRESET, which is reported once, its last updates are still there */
      return;
    if (size == sizeof update && take(holder, &update) != COORD_OK) {
      give_up(holder->refcounts);
      return;
    }
  }
}

static coord_status add_holder(struct refcounts *refcounts, uint64_t node, struct holder **made) {
  struct holder *holder = TABLE_NEW(&refcounts->holders, &node, struct holder, node);
  if (!holder)
    return FAIL_MEMORY();
  holder->refcounts = refcounts;
  holder->socket = -1;
  *made = holder;
  return COORD_OK;
}

coord_status refcounts_new(struct os *os) {
  struct refcounts *refcounts = os->refcounts = calloc(1, sizeof *refcounts);
  if (!refcounts)
    return FAIL_MEMORY();
  refcounts->os = os;
  TRY(add_holder(refcounts, os->node->id, &refcounts->own));
  TRY(memory_new("coord-arena", 1 << CLASS_LEAST, &refcounts->memory));
  TRY(arena_adopt(refcounts->memory, -1, &os->arena));
  arena_report_to(os->arena, take_own, refcounts->own);
  return COORD_OK;
}

coord_status refcounts_admit(struct refcounts *refcounts, uint64_t node, int *memory, int *socket) {
  struct holder *holder = NULL;
  int pair[2];
  TRY(add_holder(refcounts, node, &holder));
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) != 0) {
    int error = errno;
    free_holder(holder, false);
    return os_fail(error, "the agent cannot take another process");
  }
  holder->socket = pair[0];
  if (!(holder->readable = os_watch(refcounts->os, pair[0], EV_READ, on_readable, holder))) {
    free_holder(holder, false);
    close(pair[1]);
    return FAIL_MEMORY();
  }
  *memory = refcounts->memory;
  *socket = pair[1];
  return COORD_OK;
}

void refcounts_free(struct refcounts *refcounts) {
  if (!refcounts)
    return;
  if (refcounts->os->arena)
    arena_report_to(refcounts->os->arena, NULL, NULL);
  TABLE_EACH (struct holder, holder, &refcounts->holders, entry)
    free_holder(holder, false);
  TABLE_EACH (struct counted_block, block, &refcounts->blocks, entry) {
    assert(!block->holds);
    table_remove(&refcounts->blocks, &block->entry);
    free(block);
  }
  free(refcounts);
}
