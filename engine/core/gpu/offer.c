#include "core/gpu/offer.h"

#include "base/error.h"
#include "core/wire/frame.h"

#define SWEEP_EVERY (5 * SECOND)

coord_status gpu_stage(struct node *node, coord_value *to, const coord_value *from) {
  struct blob *blob = NULL;
  uint64_t size = value_size(from);
  TRY(size > INLINE_MAX ? node->driver->allocate(node->driver, size, false, &blob)
                        : blob_new(size, false, &blob));
  coord_status status = value_stage(from, blob);
  if (status == COORD_OK)
    *to = value_in(blob);
  else
    blob_drop(blob);
  return status;
}

void gpu_sweep_soon(struct node *node) {
  if (!timer_running(&node->gpu_sweep))
    timer_start(&node->timers, &node->gpu_sweep, node_now(node) + SWEEP_EVERY, node->gpu->sweep);
}
