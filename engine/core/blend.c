#include "core/blend.h"

#include "base/compare.h"
#include "base/error.h"
#include "tensor/mix.h"

#include <stdlib.h>

struct leaf {
  char *data;
  coord_dtype dtype;
  uint64_t count;
  const void **sources;
};

struct walk {
  struct leaf *leaves; /* NULL while they are being counted */
  size_t at, source;
};

static coord_status visit(void *context, const coord_item *own, const struct segment *where,
                          const coord_item *other) {
  struct walk *walk = context;
  TRY(items_alike(own, other));
  if (!coord_dtype_is_float(own->dtype))
    return COORD_OK;
  if (walk->leaves) {
    struct leaf *leaf = &walk->leaves[walk->at];
    leaf->data = (char *)own->data;
    leaf->dtype = own->dtype;
    leaf->count = own->size / coord_dtype_size(own->dtype);
    leaf->sources[walk->source] = other->data;
  }
  walk->at++;
  return COORD_OK;
}

static coord_status count_leaves(const coord_value *own, size_t *count) {
  struct walk walk = {0};
  TRY(values_zip(own, own, visit, &walk));
  *count = walk.at;
  return walk.at ? COORD_OK : FAIL(COORD_INVALID, "gossip needs a tensor of floats to mix");
}

coord_status blend_check(const coord_value *own) {
  size_t count = 0;
  return count_leaves(own, &count);
}

static int by_address(const void *left, const void *right) {
  uintptr_t a = (uintptr_t)((const struct leaf *)left)->data;
  uintptr_t b = (uintptr_t)((const struct leaf *)right)->data;
  return (a > b) - (a < b);
}

coord_status blend(const coord_value *own, double keep, size_t count,
                   const coord_value *const *others, const double *weights, size_t *culprit) {
  size_t total = 0;
  TRY(count_leaves(own, &total));
  struct leaf *leaves = calloc(total, sizeof *leaves + count * sizeof(void *));
  if (!leaves)
    return FAIL_MEMORY();
  for (size_t i = 0; i < total; i++)
    leaves[i].sources = (const void **)(leaves + total) + i * count;
  coord_status status = COORD_OK;
  for (size_t source = 0; source < count && status == COORD_OK; source++) {
    *culprit = source;
    status = values_zip(own, others[source], visit, &(struct walk){leaves, 0, source});
  }
  qsort(leaves, total, sizeof *leaves, by_address);
  for (size_t i = 0; i < total && status == COORD_OK; i++)
    if (i == 0 || leaves[i].data != leaves[i - 1].data)
      tensor_mix(leaves[i].dtype, leaves[i].count, leaves[i].data, keep, count, leaves[i].sources,
                 weights);
  free(leaves);
  return status;
}
