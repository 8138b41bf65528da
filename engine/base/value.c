/* The life of a value: made, packed, kept and dropped. */
#include "base/value.h"

#include "base/error.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

/* What coord_value_new allocates. */
struct written {
  coord_value value;
  struct draft draft;
};

void value_begin(coord_value *value, struct draft *draft) {
  memset(draft, 0, offsetof(struct draft, open));
  *value = (coord_value){.draft = draft};
}

coord_status coord_value_new(coord_value **value) {
  if (!value)
    return FAIL(COORD_INVALID, "coord_value_new needs somewhere to put the value");
  struct written *made = malloc(sizeof *made);
  if (!made)
    return FAIL_MEMORY();
  value_begin(&made->value, &made->draft);
  made->draft.limited = true;
  *value = &made->value;
  return COORD_OK;
}

coord_status coord_value_copy(const coord_value *from, coord_value **value) {
  if (!value)
    return FAIL(COORD_INVALID, "coord_value_copy needs somewhere to put the value");
  coord_value *made = calloc(1, sizeof *made);
  if (!made)
    return FAIL_MEMORY();
  coord_status status = from ? value_keep(made, from) : COORD_OK;
  if (status != COORD_OK)
    free(made);
  else
    *value = made;
  return status;
}

void coord_value_clear(coord_value *value) {
  struct draft *draft = value && !value->blob ? value->draft : NULL;
  if (!draft)
    return;
  for (uint32_t i = 0; i < draft->segment_count; i++)
    blob_drop(draft->segments[i].owner);
  draft->tree.size = 0;
  draft->data_size = draft->items = 0;
  draft->gpu_ops = NULL;
  draft->segment_count = draft->depth = 0;
  draft->failure = COORD_OK;
  draft->complete = draft->envelope = false;
}

void value_drop(coord_value *value) {
  if (value->draft && !value->blob) {
    coord_value_clear(value);
    bytes_free(&value->draft->tree);
    free(value->draft->segments);
  }
  blob_drop(value->blob);
  *value = (coord_value){0};
}

void coord_value_free(coord_value *value) {
  if (value)
    value_drop(value);
  free(value);
}

coord_status value_check(const coord_value *value) {
  const struct draft *draft = value->draft;
  if (draft && draft->failure != COORD_OK)
    return FAIL(draft->failure, "the value could not be written: an item was %s",
                draft->failure == COORD_LIMIT ? "past a limit" : "out of place");
  if (draft && !draft->complete)
    return FAIL(COORD_INVALID, "the value is incomplete: more items must be added to it");
  return COORD_OK;
}

void value_pack(const coord_value *value, char *to) {
  const struct draft *draft = value->draft;
  if (!draft) {
    memcpy(to, value->bytes, value->size);
    return;
  }
  uint64_t tree_size = draft->tree.size;
  memcpy(to, &tree_size, VALUE_HEADER);
  memcpy(to + VALUE_HEADER, draft->tree.data, tree_size);
  char *end = to + VALUE_HEADER + tree_size;
  char *data = to + round_up(VALUE_HEADER + tree_size, VALUE_ALIGN);
  for (uint32_t i = 0; i < draft->segment_count; i++) {
    const struct segment *segment = &draft->segments[i];
    char *at = data + segment->offset;
    assert(at >= end && segment->offset % VALUE_ALIGN == 0);
    memset(end, 0, (size_t)(at - end));
    if (segment->size && !segment->device)
      memcpy(at, segment->data, segment->size);
    end = at + segment->size;
  }
}

coord_status value_keep(coord_value *to, const coord_value *from) {
  if (from->blob || !value_present(from)) {
    *to = *from;
    blob_hold(to->blob);
    return COORD_OK;
  }
  struct blob *blob = NULL;
  TRY(value_check(from));
  if (value_is_on_gpu(from))
    return from->draft->gpu_ops->keep(to, from);
  TRY(blob_new(value_size(from), false, &blob));
  value_pack(from, blob->data);
  to->bytes = blob->data; /* field by field: a copy of the whole would stall on these writes */
  to->size = blob->size;
  to->blob = blob;
  to->draft = NULL;
  return COORD_OK;
}

coord_status value_finish(coord_value *to, coord_value *written, coord_status status) {
  if (status == COORD_OK)
    status = value_keep(to, written);
  value_drop(written);
  return status;
}

const char *type_phrase(coord_type type) {
  static const char *const phrases[] = {"nil",   "a boolean", "an integer", "a float", "a string",
                                        "bytes", "a list",    "a map",      "a tensor"};
  return phrases[type];
}
