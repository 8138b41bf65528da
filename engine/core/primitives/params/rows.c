#include "core/primitives/params/rows.h"

#include "base/error.h"
#include "base/limits.h"
#include "core/wire/frame.h"
#include "tensor/host_mirror.h"

#include <inttypes.h>
#include <stdlib.h>

static coord_status read_flat(const coord_value *value, const char *name, coord_dtype dtype,
                              coord_status other_dtype, void *data, uint64_t *count) {
  coord_item item;
  TRY(coord_reader_next(&(coord_reader){value, 0}, &item));
  if (item.type != COORD_TYPE_TENSOR)
    return FAIL(COORD_INVALID, "`%s` must be a tensor of %s, not %s", name, coord_dtype_name(dtype),
                type_phrase(item.type));
  if (item.dtype != dtype)
    return FAIL(other_dtype, "`%s` must be a tensor of %s, not of %s", name,
                coord_dtype_name(dtype), coord_dtype_name(item.dtype));
  if (item.size && (uintptr_t)item.data % coord_dtype_size(dtype))
    return FAIL(COORD_INVALID, "the memory of `%s` is not aligned to its elements", name);
  memcpy(data, (const void *)&item.data, sizeof item.data);
  *count = item.size / coord_dtype_size(dtype);
  return COORD_OK;
}

coord_status part_from(const coord_arg *arg, coord_value *part, coord_value **copy) {
  if (!arg->given || !arg->value)
    return COORD_OK;
  if (value_is_on_gpu(arg->value))
    TRY(value_host_mirror(arg->value, copy));
  *part = *(*copy ? *copy : arg->value);
  return COORD_OK;
}

static coord_status lengths_sum(const int64_t *lengths, uint64_t count, int64_t most,
                                uint64_t *sum) {
  *sum = 0;
  for (uint64_t i = 0; i < count; i++) {
    if (lengths[i] < 0 || lengths[i] > most)
      return FAIL(lengths[i] < 0 ? COORD_INVALID : COORD_LIMIT,
                  "a length is from 0 to %" PRId64 ", not %" PRId64, most, lengths[i]);
    *sum += (uint64_t)lengths[i];
  }
  return COORD_OK;
}

static coord_status read_lengths(const coord_value *lengths, int with, struct rows *rows) {
  uint64_t count = 0;
  uint64_t sum = 0;
  if (!value_present(lengths))
    return FAIL(COORD_INVALID, "the table is ragged, so `lengths` must give one for each key");
  TRY(read_flat(lengths, "lengths", COORD_I64, COORD_INVALID, (void *)&rows->lengths, &count));
  if (with & WITH_KEYS && count != rows->count)
    return FAIL(COORD_MISMATCH, "there are %" PRIu64 " keys and %" PRIu64 " lengths", rows->count,
                count);
  rows->count = count;
  TRY(lengths_sum(rows->lengths, count, with & WITH_MOMENTS ? 2 * MAX_ROW + 1 : MAX_ROW, &sum));
  if (sum != rows->elements)
    return FAIL(COORD_MISMATCH,
                "the lengths add up to %" PRIu64 ", and there are %" PRIu64 " values", sum,
                rows->elements);
  return COORD_OK;
}

coord_status rows_read(struct layout layout, const coord_value part[PARTS], int with,
                       struct rows *rows) {
  *rows = (struct rows){0};
  if (with & WITH_KEYS)
    TRY(read_flat(&part[PART_KEYS], "keys", COORD_U64, COORD_INVALID, (void *)&rows->keys,
                  &rows->count));
  if (!(with & WITH_VALUES))
    return COORD_OK;
  TRY(read_flat(&part[PART_VALUES], "values", layout.dtype, COORD_MISMATCH, (void *)&rows->values,
                &rows->elements));
  if (!layout.width)
    return read_lengths(&part[PART_LENGTHS], with, rows);
  if (value_present(&part[PART_LENGTHS]))
    return FAIL(COORD_MISMATCH, "`lengths` is for a ragged table, and this one has width %" PRIu32,
                layout.width);
  if (!(with & WITH_KEYS))
    rows->count = rows->elements / layout.width;
  if (rows->elements != rows->count * layout.width)
    return FAIL(COORD_MISMATCH,
                "%" PRIu64 " keys of width %" PRIu32 " need %" PRIu64 " values, not %" PRIu64,
                rows->count, layout.width, rows->count * layout.width, rows->elements);
  return COORD_OK;
}

coord_status flat_new(struct node *node, coord_dtype dtype, uint64_t count, coord_value *value,
                      void *data) {
  coord_value outline;
  struct draft draft;
  struct blob *blob = NULL;
  if (count > MAX_ITEM_BYTES / coord_dtype_size(dtype))
    return FAIL(COORD_LIMIT, "a tensor is at most 1 TiB");
  coord_item item = {.type = COORD_TYPE_TENSOR,
                     .data = "",
                     .size = count * coord_dtype_size(dtype),
                     .dtype = dtype,
                     .dims = 1,
                     .shape = {count}};
  value_begin(&outline, &draft);
  coord_status status = value_add_elements(&outline, &item, NULL, false);
  uint64_t size = value_size(&outline);
  if (status == COORD_OK)
    status = node && size > INLINE_MAX ? node->driver->allocate(node->driver, size, false, &blob)
                                       : blob_new(size, false, &blob);
  if (status == COORD_OK) {
    char *elements = blob->data + size - item.size;
    draft.segments[0].size = 0; /* all but the elements is packed */
    value_pack(&outline, blob->data);
    *value = value_in(blob);
    memcpy(data, (const void *)&elements, sizeof elements);
  }
  value_drop(&outline);
  return status;
}

coord_status rowset_new(struct node *node, struct layout layout, int with, uint64_t count,
                        uint64_t elements, struct rowset *rowset) {
  struct rows *rows = &rowset->rows;
  *rowset = (struct rowset){.rows = {.count = count, .elements = elements}};
  if (with & WITH_KEYS)
    TRY(flat_new(node, COORD_U64, count, &rowset->part[PART_KEYS], (void *)&rows->keys));
  if (with & WITH_VALUES)
    TRY(flat_new(node, layout.dtype, elements, &rowset->part[PART_VALUES], (void *)&rows->values));
  if (with & WITH_VALUES && !layout.width)
    TRY(flat_new(node, COORD_I64, count, &rowset->part[PART_LENGTHS], (void *)&rows->lengths));
  return COORD_OK;
}

void rowset_drop(struct rowset *rowset) {
  for (int i = 0; i < PARTS; i++)
    value_drop(&rowset->part[i]);
}

static coord_status copy_whole(struct node *node, struct layout layout, const struct rows *rows,
                               int with, struct rowset *copy) {
  TRY(rowset_new(node, layout, with, rows->count, rows->elements, copy));
  row_copy((char *)copy->rows.keys, (char *)rows->keys, rows->count * sizeof *rows->keys);
  if (with & WITH_VALUES)
    row_copy(copy->rows.values, rows->values, rows->elements * coord_dtype_size(layout.dtype));
  if (copy->rows.lengths)
    row_copy((char *)copy->rows.lengths, (char *)rows->lengths,
             rows->count * sizeof *rows->lengths);
  return COORD_OK;
}

/* For each slice a view that moves along it, as its rows are written or read. */
static coord_status new_cursors(uint32_t servers, const struct rowset *slices,
                                struct rows **cursors) {
  if (!servers)
    return FAIL(COORD_INVALID, "a table has at least one server");
  if (!(*cursors = malloc(servers * sizeof **cursors)))
    return FAIL_MEMORY();
  for (uint32_t i = 0; i < servers; i++)
    (*cursors)[i] = slices[i].rows;
  return COORD_OK;
}

static void scatter(struct layout layout, struct rows rows, const uint16_t *owners,
                    struct rows *cursors) {
  size_t unit = coord_dtype_size(layout.dtype);
  for (uint64_t i = 0; i < rows.count; i++) {
    struct rows *to = &cursors[owners[i]];
    *to->keys++ = rows.keys[i];
    if (!rows.values)
      continue;
    size_t size = row_length(layout, &rows, i) * unit;
    char *at = to->values;
    to->values += size;
    if (!layout.width)
      *to->lengths++ = rows.lengths[i];
    row_copy(at, rows.values, size);
    rows.values += size;
  }
}

coord_status rows_split(struct node *node, struct layout layout, const struct rows *rows, int with,
                        uint32_t servers, struct rowset *slices, uint16_t **owners) {
  struct rows *cursors = NULL;
  if (servers == 1)
    return copy_whole(node, layout, rows, with, slices);
  uint16_t *owner = *owners = calloc(rows->count + 1, sizeof *owner);
  if (!owner)
    return FAIL_MEMORY();
  for (uint64_t i = 0, count = rows->count; i < count; i++) {
    owner[i] = (uint16_t)key_server(rows->keys[i], servers);
    slices[owner[i]].rows.count++;
  }
  for (uint64_t i = 0; rows->lengths && i < rows->count; i++)
    slices[owner[i]].rows.elements += (uint64_t)rows->lengths[i];
  for (uint32_t i = 0; i < servers; i++) {
    struct rows size = slices[i].rows;
    if (size.count)
      TRY(rowset_new(node, layout, with, size.count,
                     layout.width ? size.count * layout.width : size.elements, &slices[i]));
  }
  TRY(new_cursors(servers, slices, &cursors));
  scatter(layout, *rows, owner, cursors);
  free(cursors);
  return COORD_OK;
}

coord_status rows_join(struct layout layout, uint64_t count, const uint16_t *owners,
                       uint32_t servers, const struct rowset *slices, struct rowset *joined) {
  struct rows *cursors = NULL;
  size_t unit = coord_dtype_size(layout.dtype);
  uint64_t elements = 0;
  for (uint32_t i = 0; i < servers; i++)
    elements += slices[i].rows.elements;
  TRY(rowset_new(NULL, layout, WITH_VALUES, count, elements, joined));
  TRY(new_cursors(servers, slices, &cursors));
  struct rows to = joined->rows;
  for (uint64_t i = 0; i < count; i++) {
    struct rows *from = &cursors[owners[i]];
    if (!layout.width)
      to.lengths[i] = *from->lengths++;
    size_t size = row_length(layout, &to, i) * unit;
    const char *at = from->values;
    from->values += size;
    row_copy(to.values, at, size);
    to.values += size;
  }
  free(cursors);
  return COORD_OK;
}
