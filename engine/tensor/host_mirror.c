#include "tensor/host_mirror.h"

#include "base/error.h"
#include "tensor/bundle.h"

#include <assert.h>
#include <stdlib.h>

static int by_source(const void *left, const void *right) {
  const struct move *a = left;
  const struct move *b = right;
  if (a->from.data != b->from.data)
    return (uintptr_t)a->from.data < (uintptr_t)b->from.data ? -1 : 1;
  return (a->size > b->size) - (a->size < b->size);
}

/* Lists each distinct tensor on a GPU, in order of address, with a place in `memory`. */
static size_t list_moves(const struct draft *draft, char *memory, struct move *moves) {
  size_t count = 0;
  size_t distinct = 0;
  for (const struct segment *each = draft->segments; each != draft->segments + draft->segment_count;
       each++)
    if (each->device)
      moves[count++] = (struct move){.from = span_in(each), .size = each->size};
  qsort(moves, count, sizeof *moves, by_source);
  for (size_t i = 0; i < count; i++) {
    if (distinct && by_source(&moves[i], &moves[distinct - 1]) == 0)
      continue;
    moves[distinct] = moves[i];
    moves[distinct++].to = span_on(NULL, memory);
    memory += round_up(moves[i].size, TENSOR_ALIGN);
  }
  return distinct;
}

static coord_status write_mirror(const coord_value *tensors, coord_value *mirror,
                                 struct blob *memory, const struct move *moves, size_t count) {
  for (coord_reader reader = {tensors, 0}; !mirror->draft->complete;) {
    coord_item item;
    struct segment where;
    TRY(reader_next(&reader, &item, &where));
    if (item.type == COORD_TYPE_TENSOR && item.device) {
      struct move wanted = {.from = span_of(&item), .size = item.size};
      const struct move *move = bsearch(&wanted, moves, count, sizeof *moves, by_source);
      assert(move);
      where = (struct segment){
          .data = move->to.data, .size = item.size, .owner = memory, .writable = true};
    }
    TRY(value_add_item(mirror, &item, where));
  }
  return COORD_OK;
}

static coord_status make_mirror(const coord_value *tensors, coord_value *mirror) {
  struct blob *memory = NULL;
  assert(value_is_on_gpu(tensors));
  TRY(blob_new(value_block_size(tensors), false, &memory));
  struct move *moves = calloc(tensors->draft->segment_count, sizeof *moves);
  size_t count = moves ? list_moves(tensors->draft, memory->data, moves) : 0;
  coord_status status = moves ? write_mirror(tensors, mirror, memory, moves, count) : FAIL_MEMORY();
  if (status == COORD_OK)
    status = spans_copy(moves, count);
  for (size_t i = 0; i < count && status == COORD_OK; i++)
    device_stats.sent[COORD_PATH_STAGED] += moves[i].size;
  free(moves);
  blob_drop(memory);
  return status;
}

coord_status value_host_mirror(const coord_value *tensors, coord_value **mirror) {
  coord_value *made = NULL;
  TRY(coord_value_new(&made));
  coord_status status = make_mirror(tensors, made);
  if (status == COORD_OK)
    *mirror = made;
  else
    coord_value_free(made);
  return status;
}
