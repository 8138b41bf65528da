/* GPU values: those with tensors on a GPU.
 *
 * One can be *staged*, which packs it in host memory like any other, or kept as a *bundle*:
 *
 *     rest      a packed value: all of it, but with nil for each tensor that is on a GPU
 *     tensors   for each of those: its position among the items, its dtype and its shape
 *     segments  where their elements lie
 *
 * A bundle is read as a sealed draft (base/value.h). It never changes, unless it is *borrowed*:
 * then some of its elements are still in the caller's own tensors. */
#ifndef TENSOR_BUNDLE_H
#define TENSOR_BUNDLE_H

#include "tensor/span_ops.h"

/* Tensors that share a block each begin at a multiple of this. */
enum { TENSOR_ALIGN = 256 };

struct gpu_tensor {
  uint64_t position, dtype, marked, dims;
  uint64_t shape[COORD_MAX_DIMS];
};

struct bundle {
  struct blob blob;
  coord_value rest;
  struct gpu_tensor *tensors;
  struct segment *segments; /* one for each tensor; the draft holds their owners */
  uint32_t count;
  bool borrowed;
  struct draft draft;
};

/* The bundle that a sealed value is; NULL for any other value. */
struct bundle *bundle_of(const coord_value *value);

/* Returns a borrowed bundle as a plain draft, so that keeping it takes a copy. Any other value is
 * returned as it is. */
coord_value value_unsealed(const coord_value *value);

/* These return the total size of a value's GPU tensors: without padding, and as laid out in one
 * block. */
uint64_t value_gpu_bytes(const coord_value *value);
uint64_t value_block_size(const coord_value *value);

/* How a bundle is made. Any field may be zero. */
struct bundling {
  /* Whether a tensor on the device of `value_device` stays where it is. The others are copied to
   * one block on that device, of at least `least_block` bytes. */
  bool (*stays)(void *context, const struct segment *tensor);
  uint64_t least_block;

  /* If it is set, it packs `rest` in place of `value_keep`. */
  coord_status (*keep)(void *context, coord_value *to, const coord_value *from);
  void *context;
};

coord_status bundle_make(coord_value *to, const coord_value *from, const struct bundling *how);

/* Describes a tensor that another process has named. INVALID if there can be no such tensor. */
coord_status gpu_tensor_read(const struct gpu_tensor *tensor, coord_item *item);

/* Makes a sealed value of its parts. INVALID if they do not fit. */
coord_status bundle_join(coord_value *to, const coord_value *rest, const struct gpu_tensor *tensors,
                         const struct segment *segments, uint32_t count);

/* Like `value_keep`, for a value whose GPU tensors have all been received. It shares their
 * memory. */
coord_status value_keep_received(coord_value *to, const coord_value *from);

/* One of the devices that a GPU value has tensors on. */
static inline coord_device *value_device(const coord_value *value) {
  return (coord_device *)value->draft->gpu_ops;
}

/* Packs any value in host memory: in `blob`, which has its size and is taken over even after a
 * failure, or with NULL on the heap. */
coord_status value_stage(coord_value *to, const coord_value *from, struct blob *blob);

/* For `struct gpu_value_ops`. The first stages a value that the GPU has no room for. */
coord_status bundle_keep(coord_value *to, const coord_value *from);
coord_status bundle_copy_tensors(const coord_value *to, const coord_value *from);

#endif
