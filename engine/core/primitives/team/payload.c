#include "core/primitives/team/payload.h"

#include "base/compare.h"
#include "base/dtype.h"
#include "base/error.h"
#include "core/wire/frame.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static uint64_t sign_leaf(const coord_item *item) {
  uint64_t signature = 0;
  if (item->type == COORD_TYPE_TENSOR) {
    signature = signature_with(COORD_TYPE_TENSOR, (uint64_t)item->dtype << 8);
    for (size_t i = 0; i < item->dims; i++)
      signature = signature_with(signature, item->shape[i]);
    return signature;
  }
  if (item->type == COORD_TYPE_STRING || item->type == COORD_TYPE_BYTES) {
    for (size_t i = 0; i < item->size; i++)
      signature = signature_with(signature, (uint8_t)item->data[i]);
    return signature;
  }
  if (item->type == COORD_TYPE_FLOAT)
    memcpy(&signature, &item->number, sizeof signature);
  else
    signature = item->type == COORD_TYPE_INT ? (uint64_t)item->integer : item->boolean;
  return signature_with(signature_with(0, item->type), signature);
}

/* The pairs of a map are added up, so their order does not count. */
static coord_status sign(coord_reader *reader, uint64_t *signature) {
  coord_item item;
  TRY(coord_reader_next(reader, &item));
  if (item.type != COORD_TYPE_LIST && item.type != COORD_TYPE_MAP) {
    *signature = sign_leaf(&item);
    return COORD_OK;
  }
  *signature = item.size ? item.type : COORD_TYPE_LIST;
  for (size_t i = 0; i < item.size; i++) {
    uint64_t key = i;
    uint64_t inner = 0;
    if (item.type == COORD_TYPE_MAP)
      TRY(sign(reader, &key));
    TRY(sign(reader, &inner));
    *signature += signature_with(signature_with(item.type, key), inner);
  }
  return COORD_OK;
}

static coord_status add_leaf(void *context, const coord_item *item, const struct segment *where,
                             const coord_item *same) {
  struct payload *payload = context;
  if (item->type != COORD_TYPE_TENSOR)
    return FAIL(COORD_INVALID, "expected a tensor, or a list or map of tensors, not %s",
                type_phrase(item->type));
  if (!item->size)
    return COORD_OK;
  TRY(ARRAY_RESERVE(payload->leaves, payload->capacity, payload->count + 1));
  payload->leaves[payload->count++] = (struct leaf){
      (char *)item->data, payload->size, item->size, item->dtype, item->device, item->stream};
  payload->on_device |= item->device != NULL;
  payload->size += item->size;
  return COORD_OK;
}

static void open_lone(struct payload *payload, const coord_item *item, struct blob *owner) {
  payload->lone = (struct leaf){(char *)item->data, 0, item->size, item->dtype, NULL, NULL};
  payload->leaves = &payload->lone;
  payload->count = item->size != 0;
  payload->size = item->size;
  payload->signature = sign_leaf(item);
  payload->owner = blob_hold(owner);
  payload->dims = item->dims;
  for (size_t i = 0; i < item->dims; i++)
    payload->shape[i] = item->shape[i];
}

static bool see(const coord_value *tensors, struct last_seen *last) {
  const struct bytes *tree = &tensors->draft->tree;
  coord_item item;
  if (tree->size == last->size && !memcmp(tree->data, last->tree, tree->size))
    return true;
  if (tree->size > sizeof last->tree ||
      coord_reader_next(&(coord_reader){tensors, 0}, &item) != COORD_OK ||
      item.type != COORD_TYPE_TENSOR)
    return false;
  last->signature = sign_leaf(&item);
  last->dtype = item.dtype;
  last->size = (uint32_t)tree->size;
  memcpy(last->tree, tree->data, tree->size);
  return true;
}

bool payload_peek(const coord_value *tensors, bool written, struct last_seen *last,
                  struct leaf *leaf) {
  const struct draft *draft = tensors ? tensors->draft : NULL;
  if (!draft || draft->failure != COORD_OK || !draft->complete || draft->segment_count != 1)
    return false;
  const struct segment *where = draft->segments;
  if (where->device || (written && !where->writable) || !where->size || where->size > INLINE_MAX ||
      !see(tensors, last))
    return false;
  *leaf = (struct leaf){(char *)where->data, 0, where->size, last->dtype, NULL, NULL};
  return true;
}

coord_status payload_open(struct payload *payload, const coord_value *tensors, bool written) {
  coord_item item;
  struct segment where;
  TRY(reader_next(&(coord_reader){tensors, 0}, &item, &where));
  if (item.type == COORD_TYPE_TENSOR && !item.device && (where.writable || !written)) {
    open_lone(payload, &item, where.owner);
    return COORD_OK;
  }
  if (written)
    TRY(value_check_tensors(tensors));
  TRY(coord_value_new(&payload->held));
  TRY(coord_value_add_value(payload->held, tensors));
  TRY(values_zip(payload->held, payload->held, add_leaf, payload));
  return sign(&(coord_reader){payload->held, 0}, &payload->signature);
}

void payload_close(struct payload *payload) {
  if (payload->held) {
    blob_drop(payload->staged);
    free(payload->returns);
    for (struct repeat *repeat; (repeat = payload->repeats); free(repeat))
      payload->repeats = repeat->next;
    free(payload->leaves);
    coord_value_free(payload->held);
  }
  blob_drop(payload->owner);
  memset(payload, 0, offsetof(struct payload, dims));
}

static int order_of(uint64_t a, uint64_t b) {
  return (a > b) - (a < b);
}

static int by_memory(const void *left, const void *right) {
  const struct leaf *a = left;
  const struct leaf *b = right;
  int order = order_of((uintptr_t)a->data, (uintptr_t)b->data);
  return order ? order : order_of(a->start, b->start);
}

static int by_dtype(const void *left, const void *right) {
  const struct leaf *a = left;
  const struct leaf *b = right;
  return a->dtype != b->dtype ? order_of(a->dtype, b->dtype) : order_of(a->start, b->start);
}

static int by_start(const void *left, const void *right) {
  return order_of(((const struct leaf *)left)->start, ((const struct leaf *)right)->start);
}

static coord_status set_aside(struct payload *payload, struct leaf *leaf) {
  struct repeat *repeat = malloc(sizeof *repeat + leaf->size);
  if (!repeat)
    return FAIL_MEMORY();
  *repeat = (struct repeat){payload->repeats, leaf->data, leaf->size};
  payload->repeats = repeat;
  leaf->data = repeat->data;
  return COORD_OK;
}

coord_status payload_set_repeats_aside(struct payload *payload) {
  struct leaf *leaves = payload->leaves;
  if (payload->count < 2)
    return COORD_OK;
  qsort(leaves, payload->count, sizeof *leaves, by_memory);
  for (uint32_t i = payload->count - 1; i; i--)
    if (leaves[i].data == leaves[i - 1].data && !leaves[i].device)
      TRY(set_aside(payload, &leaves[i]));
  qsort(leaves, payload->count, sizeof *leaves, by_start);
  return COORD_OK;
}

void payload_arrange(struct payload *payload) {
  struct leaf *leaves = payload->leaves;
  uint32_t kept = 1;
  if (payload->count < 2)
    return;
  qsort(leaves, payload->count, sizeof *leaves, by_memory);
  for (uint32_t i = 1; i < payload->count; i++) {
    const struct leaf *last = &leaves[kept - 1];
    if (leaves[i].data == last->data && leaves[i].size == last->size)
      payload->signature += signature_with(signature_with(0, last->start), leaves[i].start);
    else
      leaves[kept++] = leaves[i];
  }
  payload->count = kept;
  qsort(leaves, kept, sizeof *leaves, by_dtype);
  payload->size = 0;
  for (uint32_t i = 0; i < kept; payload->size += leaves[i++].size)
    leaves[i].start = payload->size;
}

const struct leaf *payload_leaf(const struct payload *payload, uint64_t offset) {
  uint32_t low = 0;
  uint32_t high = payload->count;
  while (high - low > 1) {
    uint32_t middle = low + (high - low) / 2;
    *(payload->leaves[middle].start <= offset ? &low : &high) = middle;
  }
  return &payload->leaves[low];
}

static void move(const struct payload *payload, uint64_t offset, uint64_t size, char *to,
                 const char *from) {
  const struct leaf *leaf = size ? payload_leaf(payload, offset) : NULL;
  for (uint64_t done = 0; done < size; leaf++) {
    uint64_t within = offset + done - leaf->start;
    uint64_t part = leaf->size - within < size - done ? leaf->size - within : size - done;
    if (to)
      memcpy(to + done, leaf->data + within, part);
    else
      memcpy(leaf->data + within, from + done, part);
    done += part;
  }
}

void payload_read(const struct payload *payload, uint64_t offset, uint64_t size, char *to) {
  move(payload, offset, size, to, NULL);
}

void payload_write(const struct payload *payload, uint64_t offset, uint64_t size,
                   const char *from) {
  move(payload, offset, size, NULL, from);
}

static coord_status write_outline(const struct payload *payload, coord_value *outline) {
  char text[SHAPE_TEXT_MAX];
  coord_reader reader = {payload->held, 0};
  if (!payload->held)
    return value_add_text(outline,
                          shape_text(payload->lone.dtype, payload->dims, payload->shape, text));
  while (!outline->draft->complete) {
    coord_item item;
    coord_reader before = reader;
    TRY(coord_reader_next(&reader, &item));
    if (item.type == COORD_TYPE_TENSOR)
      TRY(value_add_text(outline, shape_text(item.dtype, item.dims, item.shape, text)));
    else if (item.type == COORD_TYPE_LIST)
      TRY(coord_value_add_list(outline, item.size));
    else if (item.type == COORD_TYPE_MAP)
      TRY(coord_value_add_map(outline, item.size));
    else
      TRY(value_add_read(outline, &before));
  }
  return COORD_OK;
}

coord_status payload_outline(const struct payload *payload, coord_value *outline) {
  coord_value written;
  struct draft draft;
  value_begin(&written, &draft);
  return value_finish(outline, &written, write_outline(payload, &written));
}

static coord_status contrast_leaves(void *context, const coord_item *a, const struct segment *where,
                                    const coord_item *b) {
  if (a->type != COORD_TYPE_STRING || b->type != COORD_TYPE_STRING)
    return FAIL(COORD_INVALID, "an outline is malformed");
  if (a->size == b->size && !memcmp(a->data, b->data, a->size))
    return COORD_OK;
  return FAIL(COORD_MISMATCH, "%.*s against %.*s", (int)a->size, a->data, (int)b->size, b->data);
}

/* Returns whether it is a list or a map. */
static bool summarise(const coord_value *outline, char text[SHAPE_TEXT_MAX]) {
  coord_item item;
  if (coord_reader_next(&(coord_reader){outline, 0}, &item) != COORD_OK)
    item.type = COORD_TYPE_NIL;
  bool nests = item.type == COORD_TYPE_LIST || item.type == COORD_TYPE_MAP;
  if (item.type == COORD_TYPE_STRING)
    (void)snprintf(text, SHAPE_TEXT_MAX, "%.*s", (int)item.size, item.data);
  else if (nests)
    (void)snprintf(text, SHAPE_TEXT_MAX, "%s of %zu", type_phrase(item.type), item.size);
  else
    (void)snprintf(text, SHAPE_TEXT_MAX, "tensors");
  return nests;
}

bool outlines_contrast(const char *a, const coord_value *of_a, const char *b,
                       const coord_value *of_b) {
  char left[SHAPE_TEXT_MAX];
  char right[SHAPE_TEXT_MAX];
  bool nested = summarise(of_a, left);
  nested &= summarise(of_b, right);
  bool alike = values_zip(of_a, of_b, contrast_leaves, NULL) == COORD_OK;
  if (nested && !alike)
    error_format("%s %s, and %s %s: %s", a, left, b, right, coord_error_message());
  else
    error_format("%s %s, and %s %s", a, left, b, right);
  return alike;
}
