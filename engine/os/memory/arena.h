/* The host's pool: one sparse memfd that every process of the run maps as it needs.
 *
 * A block has a size class, a power of two, and lies in a *window* of blocks of that class; its
 * *locator* is its offset with the class in the low bits. A process takes windows for itself by
 * raising one shared word, so allocating waits for nobody, and only pages that are written cost
 * memory. Once a block has been sent it never changes, and the agent's ledger (ledger.h) says when
 * it can be used again. A process maps windows, not blocks, and holds two descriptors in all. */
#ifndef OS_MEMORY_ARENA_H
#define OS_MEMORY_ARENA_H

#include "base/blob.h"

#include <coord/tensor.h>

enum { CLASS_LEAST = 12, CLASS_MOST = 46, WINDOW_CLASS = 24 };

/* How much freed memory a writer keeps, so that its next values need no fresh pages. */
#define WARM_BYTES (UINT64_C(288) << 20)

static inline unsigned locator_class(uint64_t locator) {
  return locator & ((1 << CLASS_LEAST) - 1);
}

static inline uint64_t locator_offset(uint64_t locator) {
  return locator - locator_class(locator);
}

static inline uint64_t window_size(unsigned class) {
  return UINT64_C(1) << (class > WINDOW_CLASS ? class : WINDOW_CLASS);
}

/* The locator of the first block of the window that a block lies in. */
static inline uint64_t locator_window(uint64_t locator) {
  return (locator & ~(window_size(locator_class(locator)) - 1)) | locator_class(locator);
}

static inline bool locator_valid(uint64_t locator) {
  unsigned class = locator_class(locator);
  return class >= CLASS_LEAST && class <= CLASS_MOST && locator >> WINDOW_CLASS &&
         !(locator >> 62) && locator_offset(locator) % (UINT64_C(1) << class) == 0;
}

struct pool;
struct ledger;

/* A memfd that cannot shrink. */
coord_status memory_new(const char *name, uint64_t size, int *descriptor);

/* A process's use of the pool. It takes over both descriptors, also if it fails. */
coord_status pool_adopt(int memory, int to_ledger, struct pool **pool);

/* The agent's own pool speaks to its ledger directly, or with NULL no longer. */
void pool_keep_ledger(struct pool *pool, struct ledger *ledger);

/* The pool lasts until its last block has been dropped too. */
void pool_drop(struct pool *pool);

coord_status pool_allocate(struct pool *pool, uint64_t size, struct blob **blob);

/* Gives pages of one window back to the system. Nobody may hold a block that they are part of. */
void pool_free_range(struct pool *pool, uint64_t offset, uint64_t size);

/* The `pin` of a device. A block stays pinned after it is dropped, for when it is used again. */
bool pool_pin(coord_device *device, struct blob *blob);

/* 0 unless the blob is a block of this pool. Either may be NULL. */
uint64_t pool_locator(const struct pool *pool, const struct blob *blob);

/* Records one more reference for `holder`. It must come before the block is sent. */
coord_status pool_grant(struct blob *block, uint64_t holder);

/* The block that a frame names, with the reference that its sender granted. */
coord_status pool_receive(struct pool *pool, uint64_t locator, uint64_t size, struct blob **blob);

/* One of this process's blocks is free again, with `warm` bytes of its pages still there. */
void pool_take_back(struct pool *pool, uint64_t locator, uint64_t warm);

#endif
