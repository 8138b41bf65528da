/* The host's arena: one sparse memfd, which every process of the run maps as it needs.
 *
 * A block has a size class, which is a power of two, and lies in a *slab* of blocks of that class.
 * Its *locator* is its offset, with the class in the low bits. A process takes a slab for itself by
 * advancing one shared word, so allocating waits for nobody, and only pages that are written cost
 * memory. Once a block has been sent it never changes, and the agent's reference counts
 * (refcounts.h) say when it can be reused. A process maps slabs, not blocks, and holds two
 * descriptors in all. */
#ifndef OS_MEMORY_ARENA_H
#define OS_MEMORY_ARENA_H

#include "base/blob.h"

#include <coord/tensor.h>

enum { CLASS_LEAST = 12, CLASS_MOST = 46, SLAB_CLASS = 24 };

/* How much freed memory a writer keeps, so that its next values need no fresh pages. */
#define RESIDENT_BYTES (UINT64_C(288) << 20)

static inline unsigned locator_class(uint64_t locator) {
  return locator & ((1 << CLASS_LEAST) - 1);
}

static inline uint64_t locator_offset(uint64_t locator) {
  return locator - locator_class(locator);
}

static inline uint64_t slab_size(unsigned class) {
  return UINT64_C(1) << (class > SLAB_CLASS ? class : SLAB_CLASS);
}

/* The locator of the first block of the slab that a block lies in. */
static inline uint64_t locator_slab(uint64_t locator) {
  return (locator & ~(slab_size(locator_class(locator)) - 1)) | locator_class(locator);
}

static inline bool locator_valid(uint64_t locator) {
  unsigned class = locator_class(locator);
  return class >= CLASS_LEAST && class <= CLASS_MOST && locator >> SLAB_CLASS && !(locator >> 62) &&
         locator_offset(locator) % (UINT64_C(1) << class) == 0;
}

/* What processes and their agent tell each other about blocks. See refcounts.h. */
enum update_type {
  UPDATE_SLAB,        /* the sender has taken the slab */
  UPDATE_FIRST_GRANT, /* the sender made the block and holds it; it has `bytes` of pages */
  UPDATE_GRANT,
  UPDATE_RELEASE,
  UPDATE_RETURN /* to its maker: the block is free, and still has `bytes` of pages */
};

struct refcount_update {
  uint64_t type, locator, holder, bytes;
};

typedef coord_status update_receiver(void *context, const struct refcount_update *update);

struct arena;

/* Makes a memfd that cannot shrink. */
coord_status memory_new(const char *name, uint64_t size, int *descriptor);

/* Opens the arena in this process. It takes over both descriptors, even if it fails. */
coord_status arena_adopt(int memory, int to_agent, struct arena **arena);

/* Has the agent's own arena pass its updates to a function, as it has no socket. NULL ends that. */
void arena_report_to(struct arena *arena, update_receiver *receiver, void *context);

/* Drops a reference. The arena lasts until its last block has been dropped too. */
void arena_drop(struct arena *arena);

coord_status arena_allocate(struct arena *arena, uint64_t size, struct blob **blob);

/* Gives pages of one slab back to the system. Nobody may hold a block that they are part of. */
void arena_free_range(struct arena *arena, uint64_t offset, uint64_t size);

/* The `pin` function of a device. A block stays pinned after it is dropped, ready for reuse. */
bool arena_pin(coord_device *device, struct blob *blob);

/* Returns the blob's locator, or 0 unless it is a block of this arena. Either may be NULL. */
uint64_t arena_locator(const struct arena *arena, const struct blob *blob);

/* Records one more reference for `holder`. This must be done before the block is sent. */
coord_status arena_grant(struct blob *block, uint64_t holder);

/* Gives the block that a frame names, with the reference that its sender granted. */
coord_status arena_receive(struct arena *arena, uint64_t locator, uint64_t size,
                           struct blob **blob);

/* Makes one of this process's blocks available for reuse. `resident` bytes of it still have
 * pages. */
void arena_take_back(struct arena *arena, uint64_t locator, uint64_t resident);

#endif
