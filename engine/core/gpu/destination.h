/* Where the tensors of an offer are copied to. That is the first of these that can be had:
 *
 *   - the tensors of the operation that waits for them, such as a `recv`;
 *   - for a call or a reply, new tensors from the binding's allocator, such as PyTorch's;
 *   - coord's own memory;
 *   - the binding's allocator after all, which may have cached what the driver lacks.
 *
 * All of a destination is on one stream. */
#ifndef CORE_GPU_DESTINATION_H
#define CORE_GPU_DESTINATION_H

#include "core/gpu/offer.h"

#include <coord/bind.h>

/* Zeroed, it is nowhere. */
struct destination {
  struct segment *tensors; /* it holds their owners */
  uint32_t count;
  coord_op *op; /* whose tensors they are */
};

/* `tensors` describes the `count` that are to come. Each leaves it nowhere if it fails. */

coord_status destination_allocate(struct destination *destination, coord_device *device,
                                  const coord_item *tensors, uint32_t count);

/* `list` has the operation's tensors, in the order of those that come. */
coord_status destination_in_op(struct destination *destination, coord_device *device,
                               const coord_item *tensors, uint32_t count, coord_op *op,
                               const coord_value *list);

/* `tensors` have been given memory by the allocator. It takes over `token`, also if it fails. */
coord_status destination_adopt(struct destination *destination, coord_device *device,
                               const coord_item *tensors, uint32_t count,
                               const coord_allocator *allocator, void *token);

void destination_free(struct destination *destination);

#endif
