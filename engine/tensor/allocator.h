/* coord's GPU memory: a caching allocator over the driver's plain allocations.
 *
 * The driver's calls are slow, and freeing waits for the whole device, so freed memory is kept for
 * the next allocation. It is freed, and used again, in the order of the device's own stream. Memory
 * that another process has open may be used again, but is never given back to the driver. */
#ifndef TENSOR_ALLOCATOR_H
#define TENSOR_ALLOCATOR_H

#include "base/blob.h"

#include <coord/device.h>

/* How much freed memory a device keeps for good. */
#define CACHE_BYTES (UINT64_C(1) << 30)

enum purpose {
  FOR_TENSOR,   /* ready in the order of the device's stream */
  FOR_TRANSFER, /* the same; once freed it may overfill the cache, until `caches_sweep` */
  FOR_IMPORT    /* as FOR_TRANSFER, but ready at once, for any stream */
};

/* Fails with LIMIT only after it has emptied the cache. */
coord_status device_allocate(coord_device *device, enum purpose purpose, uint64_t size,
                             struct blob **blob);

/* Whether the blob is the allocator's. */
bool is_allocation(const struct blob *blob);

/* Says that streams which coord cannot wait for use the blob, so it is not to be used again. */
void allocation_escape(struct blob *blob);

/* Counts one more process, or one less, that has open the allocation at `base`. Returns false if
 * that is not coord's. */
bool allocation_share(coord_device *device, const void *base, bool shared);

/* Gives freed memory back to the driver. */
void cache_empty(coord_device *device);

/* Whether a cache may be overfull. Each sweep gives back the excess that has lain unused since the
 * sweep before. */
bool caches_overfull(void);
void caches_sweep(void);

#endif
