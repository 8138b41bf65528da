#include "base/compare.h"

#include "base/dtype.h"
#include "base/error.h"
#include "base/overlap.h"

#include <math.h>
#include <string.h>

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
  if ((type_is_text(a->type) && type_is_text(b->type)) ||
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
