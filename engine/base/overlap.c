#include "base/overlap.h"

#include "base/error.h"
#include "base/zip.h"

#include <inttypes.h>
#include <stdlib.h>

struct region {
  const coord_device *device;
  const char *data;
  uint64_t size;
  coord_dtype dtype;
  const char *source; /* NULL if it is on a GPU */
};

struct regions {
  struct region *at;
  uint32_t count, capacity;
};

static coord_status add_region(void *context, const coord_item *to, const struct segment *where,
                               const coord_item *from) {
  struct regions *regions = context;
  if (!to->size)
    return COORD_OK;
  TRY(ARRAY_RESERVE(regions->at, regions->capacity, regions->count + 1));
  regions->at[regions->count++] =
      (struct region){to->device, to->data, to->size, to->dtype, from->device ? NULL : from->data};
  return COORD_OK;
}

static int by_address(const void *left, const void *right) {
  const struct region *a = left;
  const struct region *b = right;
  if (a->device != b->device)
    return (uintptr_t)a->device < (uintptr_t)b->device ? -1 : 1;
  return ((uintptr_t)a->data > (uintptr_t)b->data) - ((uintptr_t)a->data < (uintptr_t)b->data);
}

coord_status repeat_check(const void *first, const void *second, uint64_t size) {
  if (first == second || !memcmp(first, second, size))
    return COORD_OK;
  return FAIL(COORD_INVALID,
              "a tensor of %" PRIu64 " bytes comes twice among those to be written, and was sent "
              "different numbers for its two places",
              size);
}

static coord_status check_pair(const struct region *a, const struct region *b) {
  if (a->device != b->device || !bytes_overlap(a->data, a->size, b->data, b->size))
    return COORD_OK;
  if (a->data != b->data || a->size != b->size || a->dtype != b->dtype)
    return FAIL(COORD_INVALID,
                "two tensors to be written overlap, one of %" PRIu64 " bytes and one of %" PRIu64
                ": give their memory once, or give a copy of one",
                a->size, b->size);
  return a->source && b->source ? repeat_check(a->source, b->source, a->size) : COORD_OK;
}

coord_status values_check_overlap(const coord_value *to, const coord_value *from) {
  struct regions regions = {0};
  if (!to || !to->draft || to->draft->segment_count < 2)
    return COORD_OK;
  coord_status status = values_zip(to, from, add_region, &regions);
  if (regions.count > 1)
    qsort(regions.at, regions.count, sizeof *regions.at, by_address);
  for (uint32_t i = 1; i < regions.count && status == COORD_OK; i++)
    status = check_pair(&regions.at[i - 1], &regions.at[i]);
  free(regions.at);
  return status;
}
