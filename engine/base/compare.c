#include "base/compare.h"

#include "base/dtype.h"
#include "base/error.h"
#include "base/overlap.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct zip {
  pair_visitor visit;
  void *context;
  char place[256]; /* where a mismatch lies, built from the inside out */
};

struct field {
  coord_type type;
  int64_t bits;
  const char *text;
  size_t size;
  coord_reader item;
};

static bool is_text(coord_type type) {
  return type == COORD_TYPE_STRING || type == COORD_TYPE_BYTES;
}

static int field_order(const void *left, const void *right) {
  const struct field *a = left;
  const struct field *b = right;
  if (a->type != b->type)
    return a->type < b->type ? -1 : 1;
  if (a->type != COORD_TYPE_STRING)
    return (a->bits > b->bits) - (a->bits < b->bits);
  int order = memcmp(a->text, b->text, a->size < b->size ? a->size : b->size);
  return order ? order : (a->size > b->size) - (a->size < b->size);
}

static coord_status read_fields(coord_reader *reader, struct field *fields, size_t count) {
  for (size_t i = 0; i < count; i++) {
    coord_item key;
    TRY(coord_reader_next(reader, &key));
    fields[i] = (struct field){.type = key.type, .item = *reader};
    if (is_text(key.type))
      fields[i] = (struct field){COORD_TYPE_STRING, 0, key.data, key.size, *reader};
    else if (key.type == COORD_TYPE_FLOAT)
      memcpy(&fields[i].bits, &key.number, sizeof key.number);
    else if (key.type == COORD_TYPE_INT || key.type == COORD_TYPE_BOOL)
      fields[i].bits = key.type == COORD_TYPE_INT ? key.integer : key.boolean;
    TRY(coord_reader_skip(reader));
  }
  qsort(fields, count, sizeof *fields, field_order);
  return COORD_OK;
}

static coord_status note_place(struct zip *zip, const struct field *field, coord_status status) {
  char step[sizeof zip->place];
  int size = field->type == COORD_TYPE_STRING
                 ? snprintf(step, sizeof step, "[\"%.*s\"]",
                            (int)(field->size < 80 ? field->size : 80), field->text)
                 : snprintf(step, sizeof step, "[%" PRId64 "]", field->bits);
  size_t inner = strlen(zip->place);
  if ((size_t)size + inner < sizeof zip->place) {
    memmove(zip->place + size, zip->place, inner + 1);
    memcpy(zip->place, step, (size_t)size);
  }
  return status;
}

static coord_status zip_item(struct zip *zip, coord_reader *a, coord_reader *b, int depth);

static coord_status zip_maps(struct zip *zip, coord_reader *a, coord_reader *b, size_t count,
                             int depth) {
  struct field *left = calloc(2 * count + 1, sizeof *left);
  if (!left)
    return FAIL_MEMORY();
  struct field *right = left + count;
  coord_status status = read_fields(a, left, count);
  if (status == COORD_OK)
    status = read_fields(b, right, count);
  for (size_t i = 0; i < count && status == COORD_OK; i++) {
    int order = field_order(&left[i], &right[i]);
    status = order ? FAIL(COORD_MISMATCH, "a key that only one side has")
                   : zip_item(zip, &left[i].item, &right[i].item, depth + 1);
    if (status != COORD_OK)
      note_place(zip, order > 0 ? &right[i] : &left[i], status);
  }
  free(left);
  return status;
}

static coord_status zip_item(struct zip *zip, coord_reader *a, coord_reader *b, int depth) {
  coord_item left;
  coord_item right;
  struct segment where;
  TRY(reader_next(a, &left, &where));
  TRY(coord_reader_next(b, &right));
  bool nests = left.type == COORD_TYPE_LIST || left.type == COORD_TYPE_MAP;
  if (!nests && right.type != COORD_TYPE_LIST && right.type != COORD_TYPE_MAP)
    return zip->visit(zip->context, &left, &where, &right);
  if (!nests || (right.type != COORD_TYPE_LIST && right.type != COORD_TYPE_MAP) ||
      (left.type != right.type && (left.size || right.size)))
    return FAIL(COORD_MISMATCH, "%s against %s", type_phrase(left.type), type_phrase(right.type));
  if (left.size != right.size)
    return FAIL(COORD_MISMATCH, "%zu items against %zu", left.size, right.size);
  if (depth == COORD_MAX_NESTING)
    return FAIL(COORD_LIMIT, "a value nests at most %d deep", COORD_MAX_NESTING);
  if (left.type == COORD_TYPE_MAP)
    return zip_maps(zip, a, b, left.size, depth);
  for (size_t i = 0; i < left.size; i++) {
    coord_status status = zip_item(zip, a, b, depth + 1);
    if (status != COORD_OK)
      return note_place(zip, &(struct field){.type = COORD_TYPE_INT, .bits = (int64_t)i}, status);
  }
  return COORD_OK;
}

coord_status values_zip(const coord_value *a, const coord_value *b, pair_visitor visit,
                        void *context) {
  struct zip zip;
  zip.visit = visit;
  zip.context = context;
  zip.place[0] = '\0';
  coord_status status = zip_item(&zip, &(coord_reader){a, 0}, &(coord_reader){b, 0}, 0);
  if (status != COORD_OK && zip.place[0])
    return FAIL(status, "%s, at %s", coord_error_message(), zip.place);
  return status;
}

coord_status items_match(const coord_item *a, const coord_item *b) {
  if (a->type != COORD_TYPE_TENSOR || b->type != COORD_TYPE_TENSOR)
    return FAIL(COORD_MISMATCH, "%s against %s", type_phrase(a->type), type_phrase(b->type));
  if (a->dtype == b->dtype && a->dims == b->dims &&
      !memcmp(a->shape, b->shape, a->dims * sizeof *a->shape))
    return COORD_OK;
  char left[SHAPE_TEXT_MAX];
  char right[SHAPE_TEXT_MAX];
  return FAIL(COORD_MISMATCH, "%s against %s", shape_text(a->dtype, a->dims, a->shape, left),
              shape_text(b->dtype, b->dims, b->shape, right));
}

static bool items_equal(const coord_item *a, const coord_item *b) {
  if (a->type == COORD_TYPE_INT && b->type == COORD_TYPE_INT)
    return a->integer == b->integer;
  if (a->type == COORD_TYPE_FLOAT && b->type == COORD_TYPE_INT)
    return items_equal(b, a);
  if (a->type == COORD_TYPE_INT && b->type == COORD_TYPE_FLOAT)
    return a->number == b->number && b->number < 0x1p63 && (int64_t)b->number == a->integer;
  if ((is_text(a->type) && is_text(b->type)) ||
      (a->type == COORD_TYPE_TENSOR && items_match(a, b) == COORD_OK))
    return a->size == b->size && !memcmp(a->data, b->data, a->size);
  if (a->type != b->type)
    return false;
  if (a->type == COORD_TYPE_FLOAT)
    return a->number == b->number || (isnan(a->number) && isnan(b->number));
  return a->type == COORD_TYPE_NIL || (a->type == COORD_TYPE_BOOL && a->boolean == b->boolean);
}

static coord_status visit_equal(void *context, const coord_item *a, const struct segment *where,
                                const coord_item *b) {
  return items_equal(a, b) ? COORD_OK : FAIL(COORD_MISMATCH, "the items differ");
}

coord_status values_equal(const coord_value *a, const coord_value *b, bool *equal) {
  coord_status status = values_zip(a, b, visit_equal, NULL);
  *equal = status == COORD_OK;
  return status == COORD_MISMATCH ? COORD_OK : status;
}

/* Copies if there is a context, and only checks if there is none. */
static coord_status visit_copy(void *context, const coord_item *a, const struct segment *where,
                               const coord_item *b) {
  if (!context)
    return items_match(a, b);
  memmove((char *)a->data, b->data, a->size);
  return COORD_OK;
}

coord_status values_copy_tensors(const coord_value *to, const coord_value *from) {
  bool copy = true;
  TRY(values_zip(to, from, visit_copy, NULL));
  TRY(values_check_overlap(to, from));
  if (value_is_on_gpu(to) || value_is_on_gpu(from))
    return (value_is_on_gpu(to) ? to : from)->draft->gpu_ops->copy_tensors(to, from);
  return values_zip(to, from, visit_copy, &copy);
}

static coord_status visit_writable(void *context, const coord_item *a, const struct segment *where,
                                   const coord_item *b) {
  if (a->type != COORD_TYPE_TENSOR)
    return FAIL(COORD_INVALID, "expected a tensor, or a list or map of tensors, not %s",
                type_phrase(a->type));
  if (!where->writable)
    return FAIL(COORD_INVALID, "a received tensor is read-only until coord_tensor_edit is called");
  return COORD_OK;
}

coord_status value_check_tensors(const coord_value *value) {
  TRY(values_zip(value, value, visit_writable, NULL));
  return values_check_overlap(value, value);
}
