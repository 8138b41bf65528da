/* Blobs: the reference-counted memory of values and tensors. Any thread may take or drop a
 * reference. */
#ifndef BASE_BLOB_H
#define BASE_BLOB_H

#include <coord/status.h>

#include <assert.h>
#include <stdatomic.h>

struct blob {
  atomic_size_t references;
  char *data;
  uint64_t size;
  void (*destroy)(struct blob *blob); /* also tells the kinds of blob apart */
};

/* A blob on the heap, with one reference. Fails with LIMIT. */
coord_status blob_new(uint64_t size, bool zeroed, struct blob **blob);

static inline struct blob *blob_hold(struct blob *blob) {
  if (blob)
    atomic_fetch_add_explicit(&blob->references, 1, memory_order_relaxed);
  return blob;
}

static inline void blob_drop(struct blob *blob) {
  if (!blob)
    return;
  size_t before = atomic_fetch_sub_explicit(&blob->references, 1, memory_order_acq_rel);
  assert(before);
  if (before == 1)
    blob->destroy(blob);
}

#endif
