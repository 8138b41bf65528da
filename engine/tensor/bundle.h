/* Far values: those with tensors on a GPU.
 *
 * One can be *staged*, which packs it in host memory like any other, or kept as a *bundle*:
 *
 *     rest     a packed value: all of it, but with nil for each tensor that is on a GPU
 *     layout   for each of those, as u64: its place among the items, its dtype, dims, and shape
 *     arena    one piece of GPU memory with their elements, each at a multiple of ARENA_ALIGN
 *
 * So a whole `state_dict` crosses to another process as one handle and one copy. A bundle is read
 * as a sealed draft (base/value.h), and never changes. */
#ifndef TENSOR_BUNDLE_H
#define TENSOR_BUNDLE_H

#include "tensor/span.h"

enum { ARENA_ALIGN = 256 };

struct bundle {
  struct blob blob;
  coord_value rest;
  struct bytes layout;
  coord_device *device;
  struct blob *arena; /* it may be larger than `arena_size` */
  uint64_t arena_size;
  struct draft draft;
};

/* The bundle that a sealed value is; NULL for any other value. */
struct bundle *bundle_of(const coord_value *value);

/* The bytes of a value's tensors that are on GPUs; and the arena that they need. */
uint64_t value_far_bytes(const coord_value *value);
uint64_t value_arena_size(const coord_value *value);

/* Takes a snapshot of a far value, with `arena` on the device of `value_device`. `keep_rest` packs
 * a draft, as `value_keep` does. */
coord_status bundle_make(coord_value *to, const coord_value *from, struct blob *arena,
                         coord_status (*keep_rest)(void *context, coord_value *to,
                                                   const coord_value *from),
                         void *context);

/* Makes a sealed value of parts that came from another process. INVALID if they do not fit. */
coord_status bundle_join(coord_value *to, const coord_value *rest, const char *layout, size_t size,
                         coord_device *device, struct blob *arena);

/* One of the devices that a far value has tensors on. */
static inline coord_device *value_device(const coord_value *value) {
  return (coord_device *)value->draft->far;
}

/* As `value_pack`, for any value. */
coord_status value_stage(const coord_value *value, char *to);

/* For `struct far`. */
coord_status bundle_keep(coord_value *to, const coord_value *from);
coord_status bundle_copy_tensors(const coord_value *to, const coord_value *from);

#endif
