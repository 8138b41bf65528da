#include "tensor/bundle.h"

#include "base/compare.h"
#include "base/dtype.h"
#include "base/error.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

static bool is_on_gpu(const coord_item *item) {
  return item->type == COORD_TYPE_TENSOR && item->device;
}

static uint64_t gpu_size(const coord_value *value, uint64_t alignment) {
  uint64_t size = 0;
  for (uint32_t i = 0; value_is_on_gpu(value) && i < value->draft->segment_count; i++)
    if (value->draft->segments[i].device)
      size += round_up(value->draft->segments[i].size, alignment);
  return size;
}

uint64_t value_gpu_bytes(const coord_value *value) {
  return gpu_size(value, 1);
}

uint64_t value_block_size(const coord_value *value) {
  return gpu_size(value, TENSOR_ALIGN);
}

static coord_status stage_into(const coord_value *value, struct blob *to) {
  struct moves moves = {0};
  coord_status status = COORD_OK;
  value_pack(value, to->data);
  if (!value_is_on_gpu(value))
    return COORD_OK;
  const struct draft *draft = value->draft;
  assert(to->size == value_size(value));
  struct span data = span_at(span_over(NULL, to), to->size - draft->data_size);
  for (uint32_t i = 0; i < draft->segment_count && status == COORD_OK; i++) {
    const struct segment *segment = &draft->segments[i];
    if (segment->device)
      status = moves_add(&moves, span_at(data, segment->offset), span_in(segment), segment->size);
  }
  TRY(moves_run(&moves, status));
  device_stats.sent[COORD_PATH_STAGED] += value_gpu_bytes(value);
  return COORD_OK;
}

coord_status value_stage(coord_value *to, const coord_value *from, struct blob *blob) {
  if (!blob)
    TRY(blob_new(value_size(from), false, &blob));
  coord_status status = stage_into(from, blob);
  if (status == COORD_OK)
    *to = value_in(blob);
  else
    blob_drop(blob);
  return status;
}

static void destroy_bundle(struct blob *blob) {
  struct bundle *bundle = (struct bundle *)blob;
  value_drop(&(coord_value){.draft = &bundle->draft});
  value_drop(&bundle->rest);
  free(bundle->tensors);
  free(bundle->segments);
  free(bundle);
}

struct bundle *bundle_of(const coord_value *value) {
  return value->blob && value->blob->destroy == destroy_bundle ? (struct bundle *)value->blob
                                                               : NULL;
}

coord_value value_unsealed(const coord_value *value) {
  const struct bundle *bundle = bundle_of(value);
  return bundle && bundle->borrowed ? (coord_value){.draft = value->draft} : *value;
}

static coord_status fail_layout(void) {
  return FAIL(COORD_INVALID, "the tensors of a value do not fit their layout");
}

coord_status gpu_tensor_read(const struct gpu_tensor *tensor, coord_item *item) {
  uint64_t size = 0;
  if (tensor->dtype >= DTYPE_COUNT || tensor->dims > COORD_MAX_DIMS)
    return fail_layout();
  *item = (coord_item){.type = COORD_TYPE_TENSOR,
                       .dtype = (coord_dtype)tensor->dtype,
                       .dims = tensor->dims,
                       .from_device = true,
                       .marked = tensor->marked};
  memcpy(item->shape, tensor->shape, sizeof item->shape);
  TRY(shape_bytes(item->dtype, item->dims, item->shape, &size));
  item->size = size;
  return size ? COORD_OK : fail_layout();
}

/* Writes the bundle's draft from its parts. */
static coord_status rebuild_draft(struct bundle *bundle) {
  coord_value whole = {.draft = &bundle->draft};
  coord_reader reader = {&bundle->rest, 0};
  uint32_t next = 0;
  for (uint64_t position = 0; !bundle->draft.complete; position++) {
    coord_item item;
    struct segment where;
    TRY(reader_next(&reader, &item, &where));
    if (item.type == COORD_TYPE_NIL && next < bundle->count &&
        bundle->tensors[next].position == position) {
      TRY(gpu_tensor_read(&bundle->tensors[next], &item));
      where = bundle->segments[next++];
      where.writable = false;
      if (where.size != item.size)
        return fail_layout();
    }
    TRY(value_add_item(&whole, &item, where));
  }
  return next && next == bundle->count ? COORD_OK : fail_layout();
}

static coord_status bundle_new(uint32_t count, struct bundle **made) {
  struct bundle *bundle = *made = malloc(sizeof *bundle);
  if (!bundle)
    return FAIL_MEMORY();
  *bundle = (struct bundle){.blob = {1, NULL, 0, destroy_bundle},
                            .tensors = calloc(count + 1, sizeof *bundle->tensors),
                            .segments = calloc(count + 1, sizeof *bundle->segments),
                            .count = count,
                            .draft.envelope = true};
  return bundle->tensors && bundle->segments ? COORD_OK : FAIL_MEMORY();
}

/* Makes the bundle a value if `status` says that it has its parts, and otherwise frees it. */
static coord_status seal(coord_value *to, struct bundle *bundle, coord_status status) {
  if (status == COORD_OK)
    status = rebuild_draft(bundle);
  if (status == COORD_OK)
    *to = (coord_value){.blob = &bundle->blob, .draft = &bundle->draft};
  else if (bundle)
    destroy_bundle(&bundle->blob);
  return status;
}

coord_status bundle_join(coord_value *to, const coord_value *rest, const struct gpu_tensor *tensors,
                         const struct segment *segments, uint32_t count) {
  struct bundle *bundle = NULL;
  coord_status status = bundle_new(count, &bundle);
  if (status == COORD_OK) {
    memcpy(bundle->tensors, tensors, count * sizeof *tensors);
    memcpy(bundle->segments, segments, count * sizeof *segments);
    status = value_keep(&bundle->rest, rest);
  }
  return seal(to, bundle, status);
}

/* Writes `from` without its GPU tensors to `rest`, and records those in the bundle, uncopied. */
static coord_status split(const coord_value *from, coord_value *rest, struct bundle *bundle) {
  coord_reader reader = {from, 0};
  for (uint64_t position = 0, next = 0; !rest->draft->complete; position++) {
    coord_item item;
    struct segment where;
    TRY(reader_next(&reader, &item, &where));
    TRY(is_on_gpu(&item) ? coord_value_add_nil(rest) : value_add_item(rest, &item, where));
    if (!is_on_gpu(&item))
      continue;
    struct gpu_tensor *tensor = &bundle->tensors[next];
    *tensor = (struct gpu_tensor){position, item.dtype, item.marked, item.dims, {0}};
    memcpy(tensor->shape, item.shape, item.dims * sizeof *item.shape);
    bundle->segments[next++] = where;
  }
  return COORD_OK;
}

static coord_status keep_rest(struct bundle *bundle, const coord_value *from,
                              const struct bundling *how) {
  coord_value rest;
  struct draft draft;
  value_begin(&rest, &draft);
  draft.envelope = true;
  coord_status status = split(from, &rest, bundle);
  if (status == COORD_OK)
    status = how->keep ? how->keep(how->context, &bundle->rest, &rest)
                       : value_keep(&bundle->rest, &rest);
  value_drop(&rest);
  return status;
}

/* Copies the tensors that do not stay to a new block, of which the caller gets a reference. */
static coord_status snapshot(struct bundle *bundle, coord_device *device,
                             const struct bundling *how, struct blob **block) {
  const uint64_t staying = UINT64_MAX;
  struct segment *end = bundle->segments + bundle->count;
  struct moves moves = {0};
  uint64_t size = 0;
  for (struct segment *each = bundle->segments; each != end; each++) {
    bool stays = each->device == device && how->stays && how->stays(how->context, each);
    each->offset = stays ? staying : size;
    if (!stays)
      size += round_up(each->size, TENSOR_ALIGN);
    else
      bundle->borrowed |= each->writable || !each->owner;
  }
  if (!size)
    return COORD_OK;
  TRY(device_allocate(device, FOR_TRANSFER, size > how->least_block ? size : how->least_block,
                      block));
  coord_status status = COORD_OK;
  for (struct segment *each = bundle->segments; each != end && status == COORD_OK; each++) {
    if (each->offset == staying)
      continue;
    struct span to = span_at(span_over(device, *block), each->offset);
    status = moves_add(&moves, to, span_in(each), each->size);
    *each = segment_at(to, each->size);
  }
  return moves_run(&moves, status);
}

coord_status bundle_make(coord_value *to, const coord_value *from, const struct bundling *how) {
  struct bundle *bundle = NULL;
  struct blob *block = NULL;
  uint32_t count = 0;
  for (uint32_t i = 0; i < from->draft->segment_count; i++)
    count += from->draft->segments[i].device != NULL;
  coord_status status = bundle_new(count, &bundle);
  if (status == COORD_OK)
    status = keep_rest(bundle, from, how);
  if (status == COORD_OK)
    status = snapshot(bundle, value_device(from), how, &block);
  status = seal(to, bundle, status);
  blob_drop(block);
  return status;
}

coord_status bundle_keep(coord_value *to, const coord_value *from) {
  coord_status status = bundle_make(to, from, &(struct bundling){0});
  return status == COORD_LIMIT ? value_stage(to, from, NULL) : status;
}

static bool always(void *context, const struct segment *tensor) {
  return true;
}

coord_status value_keep_received(coord_value *to, const coord_value *from) {
  return value_is_on_gpu(from) ? bundle_make(to, from, &(struct bundling){.stays = always})
                               : value_keep(to, from);
}

struct copying {
  struct moves moves;
  const coord_value *from;
};

static coord_status visit_move(void *context, const coord_item *to, const struct segment *where,
                               const coord_item *from) {
  struct copying *copying = context;
  if (to->device && !from->device && from->from_device)
    device_stats.received[COORD_PATH_STAGED] += to->size;
  return to->size
             ? moves_add(&copying->moves, span_of(to), span_within(copying->from, from), to->size)
             : COORD_OK;
}

coord_status bundle_copy_tensors(const coord_value *to, const coord_value *from) {
  struct copying copying = {{0}, from};
  return moves_run(&copying.moves, values_zip(to, from, visit_move, &copying));
}
