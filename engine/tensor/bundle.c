#include "tensor/bundle.h"

#include "base/compare.h"
#include "base/dtype.h"
#include "base/error.h"

#include <stdlib.h>
#include <string.h>

struct moves {
  struct move *list;
  uint32_t count, capacity;
};

static coord_status add_move(struct moves *moves, struct span to, struct span from, uint64_t size) {
  TRY(ARRAY_RESERVE(moves->list, moves->capacity, moves->count + 1));
  moves->list[moves->count++] = (struct move){to, from, size};
  return COORD_OK;
}

/* Makes the moves if `status` says that all were added, and frees the list. */
static coord_status run_moves(struct moves *moves, coord_status status) {
  if (status == COORD_OK)
    status = spans_copy(moves->list, moves->count);
  free(moves->list);
  return status;
}

static struct span span_in(const struct segment *segment) {
  return (struct span){(char *)segment->data, segment->device, segment->stream};
}

static bool is_far(const coord_item *item) {
  return item->type == COORD_TYPE_TENSOR && item->device;
}

static uint64_t far_size(const coord_value *value, uint64_t alignment) {
  uint64_t size = 0;
  for (uint32_t i = 0; value_is_far(value) && i < value->draft->segment_count; i++)
    if (value->draft->segments[i].device)
      size += round_up(value->draft->segments[i].size, alignment);
  return size;
}

uint64_t value_far_bytes(const coord_value *value) {
  return far_size(value, 1);
}

uint64_t value_arena_size(const coord_value *value) {
  return far_size(value, ARENA_ALIGN);
}

coord_status value_stage(const coord_value *value, char *to) {
  struct moves moves = {0};
  coord_status status = COORD_OK;
  value_pack(value, to);
  if (!value_is_far(value))
    return COORD_OK;
  const struct draft *draft = value->draft;
  struct span data = span_on(NULL, to + value_size(value) - draft->data_size);
  for (uint32_t i = 0; i < draft->segment_count && status == COORD_OK; i++) {
    const struct segment *segment = &draft->segments[i];
    if (segment->device)
      status = add_move(&moves, span_at(data, segment->offset), span_in(segment), segment->size);
  }
  TRY(run_moves(&moves, status));
  device_tally.sent[COORD_PATH_STAGED] += value_far_bytes(value);
  return COORD_OK;
}

static void destroy_bundle(struct blob *blob) {
  struct bundle *bundle = (struct bundle *)blob;
  value_drop(&(coord_value){.draft = &bundle->draft});
  value_drop(&bundle->rest);
  bytes_free(&bundle->layout);
  blob_drop(bundle->arena);
  free(bundle);
}

struct bundle *bundle_of(const coord_value *value) {
  return value->blob && value->blob->destroy == destroy_bundle ? (struct bundle *)value->blob
                                                               : NULL;
}

static coord_status misfit(void) {
  return FAIL(COORD_INVALID, "the tensors of a value do not fit their layout");
}

/* Reads the layout's tensor at `*at` if its place is `place`. */
static coord_status read_entry(const struct bytes *layout, size_t *at, uint64_t place,
                               coord_item *item) {
  uint64_t head[3];
  uint64_t size = 0;
  if (layout->size - *at < sizeof head)
    return COORD_OK;
  memcpy(head, layout->data + *at, sizeof head);
  if (head[0] != place)
    return COORD_OK;
  *at += sizeof head;
  uint64_t dtype = head[1] & ~(uint64_t)TENSOR_MARKED;
  if (dtype >= DTYPE_COUNT || head[2] > COORD_MAX_DIMS ||
      head[2] * sizeof *head > layout->size - *at)
    return misfit();
  *item = (coord_item){.type = COORD_TYPE_TENSOR,
                       .dtype = (coord_dtype)dtype,
                       .dims = head[2],
                       .from_device = true,
                       .marked = head[1] & TENSOR_MARKED};
  memcpy(item->shape, layout->data + *at, item->dims * sizeof *head);
  *at += item->dims * sizeof *head;
  TRY(shape_bytes(item->dtype, item->dims, item->shape, &size));
  item->size = size;
  return size ? COORD_OK : misfit();
}

/* Writes the bundle's draft from its parts. */
static coord_status weave(struct bundle *bundle) {
  coord_value whole = {.draft = &bundle->draft};
  coord_reader reader = {&bundle->rest, 0};
  size_t at = 0;
  for (uint64_t place = 0; !bundle->draft.complete; place++) {
    coord_item item;
    struct segment where;
    size_t before = at;
    TRY(reader_next(&reader, &item, &where));
    if (item.type == COORD_TYPE_NIL)
      TRY(read_entry(&bundle->layout, &at, place, &item));
    if (at != before) {
      if (round_up(item.size, ARENA_ALIGN) > bundle->arena->size - bundle->arena_size)
        return misfit();
      where = (struct segment){.data = bundle->arena->data + bundle->arena_size,
                               .size = item.size,
                               .owner = bundle->arena,
                               .device = bundle->device,
                               .stream = bundle->device->stream};
      bundle->arena_size += round_up(item.size, ARENA_ALIGN);
    }
    TRY(value_add_item(&whole, &item, where));
  }
  return at && at == bundle->layout.size ? COORD_OK : misfit();
}

coord_status bundle_join(coord_value *to, const coord_value *rest, const char *layout, size_t size,
                         coord_device *device, struct blob *arena) {
  struct bundle *bundle = malloc(sizeof *bundle);
  if (!bundle)
    return FAIL_MEMORY();
  *bundle = (struct bundle){.blob = {1, NULL, 0, destroy_bundle},
                            .device = device,
                            .arena = blob_hold(arena),
                            .draft.envelope = true};
  coord_status status = value_keep(&bundle->rest, rest);
  if (status == COORD_OK)
    status = bytes_append(&bundle->layout, layout, size);
  if (status == COORD_OK)
    status = weave(bundle);
  if (status == COORD_OK)
    *to = (coord_value){.blob = &bundle->blob, .draft = &bundle->draft};
  else
    destroy_bundle(&bundle->blob);
  return status;
}

/* Writes the rest and the layout of `from`, and lists the moves that fill the arena. */
static coord_status split(const coord_value *from, struct span arena, coord_value *rest,
                          struct bytes *layout, struct moves *moves) {
  coord_reader reader = {from, 0};
  for (uint64_t place = 0; !rest->draft->complete; place++) {
    coord_item item;
    struct segment where;
    TRY(reader_next(&reader, &item, &where));
    if (!is_far(&item)) {
      TRY(value_add_item(rest, &item, where));
      continue;
    }
    uint64_t head[] = {place, item.dtype | (item.marked ? TENSOR_MARKED : 0), item.dims};
    TRY(coord_value_add_nil(rest));
    TRY(bytes_append(layout, head, sizeof head));
    TRY(bytes_append(layout, item.shape, item.dims * sizeof *item.shape));
    TRY(add_move(moves, arena, span_of(&item), item.size));
    arena = span_at(arena, round_up(item.size, ARENA_ALIGN));
  }
  return COORD_OK;
}

coord_status bundle_make(coord_value *to, const coord_value *from, struct blob *arena,
                         coord_status (*keep_rest)(void *context, coord_value *to,
                                                   const coord_value *from),
                         void *context) {
  coord_device *device = value_device(from);
  coord_value rest;
  coord_value kept = {0};
  struct draft draft;
  struct bytes layout = {0};
  struct moves moves = {0};
  value_begin(&rest, &draft);
  draft.envelope = true;
  coord_status status =
      run_moves(&moves, split(from, span_on(device, arena->data), &rest, &layout, &moves));
  if (status == COORD_OK)
    status = keep_rest(context, &kept, &rest);
  if (status == COORD_OK)
    status = bundle_join(to, &kept, layout.data, layout.size, device, arena);
  value_drop(&kept);
  value_drop(&rest);
  bytes_free(&layout);
  return status;
}

static coord_status keep_on_heap(void *context, coord_value *to, const coord_value *from) {
  return value_keep(to, from);
}

coord_status bundle_keep(coord_value *to, const coord_value *from) {
  struct blob *arena = NULL;
  TRY(span_allocate(value_device(from), value_arena_size(from), &arena));
  coord_status status = bundle_make(to, from, arena, keep_on_heap, NULL);
  blob_drop(arena);
  return status;
}

static coord_status visit_move(void *moves, const coord_item *to, const struct segment *where,
                               const coord_item *from) {
  if (to->device && !from->device && from->from_device)
    device_tally.received[COORD_PATH_STAGED] += to->size;
  return to->size ? add_move(moves, span_of(to), span_of(from), to->size) : COORD_OK;
}

coord_status bundle_copy_tensors(const coord_value *to, const coord_value *from) {
  struct moves moves = {0};
  return run_moves(&moves, values_zip(to, from, visit_move, &moves));
}
