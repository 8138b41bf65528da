/* coord's GPU memory: a caching allocator over the CUDA driver's plain allocations.
 *
 * The driver's calls are slow, and freeing waits for the whole device, so freed memory is kept for
 * the next allocation. It is freed and reused in the order of the device's own stream. Memory that
 * another process has open may be reused, but is not given back to the driver until that closes
 * it. */
#ifndef TENSOR_ALLOCATOR_H
#define TENSOR_ALLOCATOR_H

#include "base/blob.h"

#include <coord/device.h>

/* How much freed memory a device keeps indefinitely. */
#define CACHE_BYTES (UINT64_C(1) << 30)

enum purpose {
  FOR_TENSOR,   /* ready in the order of the device's stream */
  FOR_TRANSFER, /* ready likewise; once freed it may overfill the cache until `caches_sweep` */
  FOR_IMPORT    /* as FOR_TRANSFER, but ready at once, for any stream */
};

/* Fails with LIMIT only after it has emptied the cache. */
coord_status device_allocate(coord_device *device, enum purpose purpose, uint64_t size,
                             struct blob **blob);

/* Whether the blob is the allocator's. */
bool is_allocation(const struct blob *blob);

/* Marks the blob as used by streams that coord cannot wait for, so that it is never reused. */
void allocation_escape(struct blob *blob);

/* Counts one process more, or one fewer, that has the allocation at `base` open. Returns false if
 * the allocation is not coord's. */
bool allocation_share(coord_device *device, const void *base, bool shared);

/* Gives freed memory back to the driver. */
void cache_empty(coord_device *device);

/* The first says whether a cache may be overfull. The second frees the excess that has been unused
 * since the previous sweep. */
bool caches_overfull(void);
void caches_sweep(void);

#endif
