#include "core/gpu/offer.h"

#include "base/error.h"
#include "core/wire/frame.h"

#define SWEEP_EVERY (5 * SECOND)

coord_status gpu_stage(struct node *node, coord_value *to, const coord_value *from) {
  struct blob *blob = NULL;
  uint64_t size = value_size(from);
  if (size > INLINE_MAX)
    TRY(node->driver->allocate(node->driver, size, false, &blob));
  return value_stage(to, from, blob);
}

void gpu_sweep_soon(struct node *node) {
  if (!timer_running(&node->gpu_sweep))
    timer_start(&node->timers, &node->gpu_sweep, node_now(node) + SWEEP_EVERY, node->gpu->sweep);
}
