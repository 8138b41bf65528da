#include "base/zip.h"

#include "base/error.h"

#include <inttypes.h>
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
    if (type_is_text(key.type))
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

/* For maps of different sizes: names the first key that only one has. */
static coord_status contrast_maps(struct zip *zip, coord_reader *a, coord_reader *b,
                                  const size_t counts[2]) {
  struct field *fields = calloc(counts[0] + counts[1], sizeof *fields);
  if (!fields)
    return FAIL_MEMORY();
  const struct field *left = fields;
  const struct field *right = fields + counts[0];
  coord_status status = read_fields(a, fields, counts[0]);
  if (status == COORD_OK)
    status = read_fields(b, fields + counts[0], counts[1]);
  if (status == COORD_OK) {
    size_t i = 0;
    while (i < counts[0] && i < counts[1] && !field_order(&left[i], &right[i]))
      i++;
    bool is_left = i == counts[1] || (i < counts[0] && field_order(&left[i], &right[i]) < 0);
    status = note_place(zip, is_left ? &left[i] : &right[i],
                        FAIL(COORD_MISMATCH, "%zu items against %zu", counts[0], counts[1]));
  }
  free(fields);
  return status;
}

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
  if (left.size != right.size && left.type == COORD_TYPE_MAP && right.type == COORD_TYPE_MAP)
    return contrast_maps(zip, a, b, (size_t[]){left.size, right.size});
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
