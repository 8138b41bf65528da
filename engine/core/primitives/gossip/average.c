#include "core/primitives/gossip/average.h"

#include "base/compare.h"
#include "base/error.h"
#include "base/overlap.h"
#include "tensor/mix.h"
#include "tensor/span_ops.h"

#include <stdlib.h>

struct leaf {
  struct span own;
  coord_dtype dtype;
  uint64_t count;
  struct span *sources;
};

struct walk {
  struct leaf *leaves; /* NULL while they are being counted */
  size_t at, source;
  const coord_value *other;
};

static coord_status visit(void *context, const coord_item *own, const struct segment *where,
                          const coord_item *other) {
  struct walk *walk = context;
  TRY(items_match(own, other));
  if (!coord_dtype_is_float(own->dtype))
    return COORD_OK;
  if (walk->leaves) {
    struct leaf *leaf = &walk->leaves[walk->at];
    leaf->own = span_of(own);
    if (own->device && other->from_device && !other->device)
      device_stats.received[COORD_PATH_STAGED] += other->size;
    leaf->dtype = own->dtype;
    leaf->count = own->size / coord_dtype_size(own->dtype);
    leaf->sources[walk->source] = span_within(walk->other, other);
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

coord_status weighted_average_check(const coord_value *own) {
  size_t count = 0;
  return count_leaves(own, &count);
}

/* An empty tensor may begin where another does, and is no repeat of it. */
static uintptr_t address_of(const struct leaf *leaf) {
  return leaf->count ? (uintptr_t)leaf->own.data : 0;
}

static int by_address(const void *left, const void *right) {
  uintptr_t a = address_of(left);
  uintptr_t b = address_of(right);
  return (a > b) - (a < b);
}

static coord_status mix_on_device(const struct leaf *leaf, double keep, size_t count,
                                  const double *weights) {
  struct span in[MOST_INPUTS] = {leaf->own};
  union number factors[MOST_INPUTS] = {{.real = keep}};
  for (size_t i = 0; i < count; i++) {
    in[i + 1] = leaf->sources[i];
    factors[i + 1].real = weights[i];
  }
  return spans_combine(COMBINE_WEIGH, leaf->dtype, leaf->count, leaf->own, count + 1, in, factors);
}

/* Gives the span's address in host memory, after copying it to a blob if it is on a GPU. */
static coord_status to_host(struct span span, uint64_t size, struct blob **copy,
                            const void **data) {
  *data = span.data;
  if (!span.device)
    return COORD_OK;
  TRY(blob_new(size, false, copy));
  *data = (*copy)->data;
  return span_copy(span_on(NULL, *data), span, size);
}

static coord_status mix_on_host(const struct leaf *leaf, double keep, size_t count,
                                const double *weights) {
  uint64_t size = leaf->count * coord_dtype_size(leaf->dtype);
  const void **data = (const void **)calloc(2 * (count + 1), sizeof(void *));
  if (!data)
    return FAIL_MEMORY();
  struct blob **copies = (struct blob **)(data + count + 1);
  coord_status status = COORD_OK;
  for (size_t i = 0; i <= count && status == COORD_OK; i++)
    status = to_host(i ? leaf->sources[i - 1] : leaf->own, size, &copies[i], &data[i]);
  if (status == COORD_OK)
    tensor_mix(leaf->dtype, leaf->count, (void *)data[0], keep, count, data + 1, weights);
  if (status == COORD_OK && leaf->own.device)
    status = span_copy(leaf->own, span_on(NULL, data[0]), size);
  for (size_t i = 0; i <= count; i++)
    blob_drop(copies[i]);
  free((void *)data);
  return status;
}

/* More inputs than one kernel takes are mixed on the CPU, so that the sum is still rounded once.
 */
static coord_status mix_leaf(const struct leaf *leaf, double keep, size_t count,
                             const double *weights) {
  bool on_device = leaf->own.device && count < MOST_INPUTS;
  return (on_device ? mix_on_device : mix_on_host)(leaf, keep, count, weights);
}

coord_status weighted_average(const coord_value *own, double keep, size_t count,
                              const coord_value *const *others, const double *weights,
                              size_t *culprit) {
  size_t total = 0;
  TRY(count_leaves(own, &total));
  struct leaf *leaves = calloc(total, sizeof *leaves + count * sizeof(struct span));
  if (!leaves)
    return FAIL_MEMORY();
  for (size_t i = 0; i < total; i++)
    leaves[i].sources = (struct span *)(leaves + total) + i * count;
  coord_status status = COORD_OK;
  for (size_t source = 0; source < count && status == COORD_OK; source++) {
    *culprit = source;
    status =
        values_zip(own, others[source], visit, &(struct walk){leaves, 0, source, others[source]});
    if (status == COORD_OK)
      status = values_check_overlap(own, others[source]);
  }
  qsort(leaves, total, sizeof *leaves, by_address);
  for (size_t i = 0; i < total && status == COORD_OK; i++)
    if (i == 0 || address_of(&leaves[i]) != address_of(&leaves[i - 1]))
      status = mix_leaf(&leaves[i], keep, count, weights);
  free(leaves);
  return status;
}
