/* Writing a draft, item by item. */
#include "base/dtype.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/value.h"

#include <mpack.h>
#include <string.h>

/* Longer strings go in the data, which has no 32-bit lengths. */
enum { IN_TREE_MAX = 1024 };

static coord_status check_place(const struct draft *draft, coord_type type) {
  if (draft->complete)
    return FAIL(COORD_INVALID, "the value is complete: nothing more can be added to it");
  if ((type == COORD_TYPE_LIST || type == COORD_TYPE_MAP) &&
      draft->depth == COORD_MAX_NESTING + (draft->envelope ? ENVELOPE_DEPTH : 0))
    return FAIL(COORD_LIMIT, "a value nests at most %d deep", COORD_MAX_NESTING);
  bool key = draft->depth && draft->open[draft->depth - 1].map &&
             draft->open[draft->depth - 1].left % 2 == 0;
  if (key && (type == COORD_TYPE_NIL || type >= COORD_TYPE_LIST))
    return FAIL(COORD_INVALID, "%s cannot be the key of a map", type_phrase(type));
  return COORD_OK;
}

/* Counts an item against the containers that are open; it opens one if it has `contents`. */
static void count_item(struct draft *draft, coord_type type, uint64_t contents) {
  if (draft->depth)
    draft->open[draft->depth - 1].left--;
  if (contents) {
    draft->open[draft->depth].left = contents;
    draft->open[draft->depth++].map = type == COORD_TYPE_MAP;
  }
  while (draft->depth && draft->open[draft->depth - 1].left == 0)
    draft->depth--;
  draft->complete = draft->depth == 0;
}

static coord_status put(struct draft *draft, mpack_token_t token, const void *body, size_t size) {
  size_t room = 2 * (size_t)MPACK_MAX_TOKEN_LEN;
  size_t held = draft->tree.size + draft->segment_count * sizeof *draft->segments;
  if (held + room + size > MAX_TREE_BYTES && draft->limited)
    return FAIL(COORD_LIMIT, "a value takes at most 1 GiB, beside the elements of its tensors and "
                             "its strings of over 1 KiB");
  TRY(bytes_reserve(&draft->tree, room + size));
  mpack_tokbuf_t state;
  mpack_tokbuf_init(&state);
  char *at = draft->tree.data + draft->tree.size;
  if (mpack_write(&state, &at, &room, &token) != MPACK_OK)
    return FAIL(COORD_INVALID, "an item could not be encoded");
  if (size)
    memcpy(at, body, size);
  draft->tree.size = (size_t)(at - draft->tree.data) + size;
  return COORD_OK;
}

/* Negative integers are encoded here, because libmpack picks too narrow a form for -129, -32769 and
 * many below -2^32. */
static coord_status put_negative(struct draft *draft, int64_t integer) {
  enum { FIXED_LEAST = -32, FORM_INT8 = 0xd0 };
  if (integer >= FIXED_LEAST)
    return put(draft, mpack_pack_sint(integer), NULL, 0);
  unsigned form = (integer < INT8_MIN) + (integer < INT16_MIN) + (integer < INT32_MIN);
  TRY(bytes_reserve(&draft->tree, 1 + sizeof integer));
  draft->tree.data[draft->tree.size++] = (char)(FORM_INT8 + form);
  for (unsigned left = 1U << form; left--;)
    draft->tree.data[draft->tree.size++] = (char)((uint64_t)integer >> 8 * left);
  return COORD_OK;
}

/* Puts `segment` in the data, and in the tree its offset followed by `count` more `words`. */
static coord_status put_segment(struct draft *draft, enum value_extension extension,
                                struct segment segment, uint64_t *words, size_t count) {
  segment.offset = words[0] = round_up(draft->data_size, VALUE_ALIGN);
  if (segment.size > MAX_ITEM_BYTES || segment.offset + segment.size > MAX_VALUE_BYTES)
    return FAIL(COORD_LIMIT, "a string or tensor is at most 1 TiB, and a whole value 16 TiB");
  size_t size = (1 + count) * sizeof *words;
  TRY(ARRAY_RESERVE(draft->segments, draft->segment_capacity, draft->segment_count + 1));
  TRY(put(draft, mpack_pack_ext((int)extension, (mpack_uint32_t)size), words, size));
  blob_hold(segment.owner);
  draft->segments[draft->segment_count++] = segment;
  draft->data_size = segment.offset + segment.size;
  return COORD_OK;
}

static coord_status put_text(struct draft *draft, const coord_item *item,
                             const struct segment *source, bool lent) {
  bool string = item->type == COORD_TYPE_STRING;
  if (!item->data && item->size)
    return FAIL(COORD_INVALID, "a null pointer was given for %zu bytes", item->size);
  if (item->size <= IN_TREE_MAX) {
    mpack_uint32_t size = (mpack_uint32_t)item->size;
    return put(draft, string ? mpack_pack_str(size) : mpack_pack_bin(size), item->data, size);
  }
  struct blob *copy = NULL;
  struct segment where = *source;
  if (!lent && !where.owner && item->size <= MAX_ITEM_BYTES) {
    TRY(blob_new(item->size, false, &copy));
    where.data = memcpy(copy->data, item->data, item->size);
    where.owner = copy;
  }
  uint64_t words[2] = {0, item->size};
  coord_status status =
      put_segment(draft, string ? EXTENSION_STRING : EXTENSION_BYTES, where, words, 1);
  blob_drop(copy);
  return status;
}

static uint64_t contents_of(const coord_item *item) {
  if (item->type == COORD_TYPE_MAP)
    return 2 * (uint64_t)item->size;
  return item->type == COORD_TYPE_LIST ? item->size : 0;
}

static coord_status put_item(struct draft *draft, const coord_item *item,
                             const struct segment *where, bool lent) {
  switch (item->type) {
  case COORD_TYPE_NIL:
    return put(draft, mpack_pack_nil(), NULL, 0);
  case COORD_TYPE_BOOL:
    return put(draft, mpack_pack_boolean(item->boolean), NULL, 0);
  case COORD_TYPE_INT:
    return item->integer < 0 ? put_negative(draft, item->integer)
                             : put(draft, mpack_pack_sint(item->integer), NULL, 0);
  case COORD_TYPE_FLOAT:
    return put(draft, mpack_pack_float_fast(item->number), NULL, 0);
  case COORD_TYPE_STRING:
  case COORD_TYPE_BYTES:
    return put_text(draft, item, where, lent);
  case COORD_TYPE_LIST:
  case COORD_TYPE_MAP: {
    if (draft->limited &&
        (item->size > COORD_MAX_ITEMS || (draft->items += contents_of(item)) > COORD_MAX_ITEMS))
      return FAIL(COORD_LIMIT, COORD_TOO_MANY_ITEMS);
    if (item->size > UINT32_MAX)
      return FAIL(COORD_LIMIT, "a list or map has fewer than 2^32 items");
    mpack_uint32_t count = (mpack_uint32_t)item->size;
    bool list = item->type == COORD_TYPE_LIST;
    return put(draft, list ? mpack_pack_array(count) : mpack_pack_map(count), NULL, 0);
  }
  case COORD_TYPE_TENSOR:
    break;
  }
  uint64_t words[2 + COORD_MAX_DIMS] = {0, item->dtype};
  words[1] |= (item->from_device ? TENSOR_FROM_DEVICE : 0) | (item->marked ? TENSOR_MARKED : 0);
  if (where->device)
    draft->gpu_ops = (const struct gpu_value_ops *)where->device;
  memcpy(words + 2, item->shape, item->dims * sizeof *words);
  return put_segment(draft, EXTENSION_TENSOR, *where, words, 1 + item->dims);
}

static coord_status add(coord_value *value, const coord_item *item, const struct segment *where,
                        bool lent) {
  struct draft *draft = value && !value->blob ? value->draft : NULL;
  if (!draft)
    return FAIL(COORD_INVALID, "only a value from coord_value_new can be written");
  if (draft->failure == COORD_OK)
    draft->failure = check_place(draft, item->type);
  if (draft->failure == COORD_OK)
    draft->failure = put_item(draft, item, where, lent);
  if (draft->failure == COORD_OK)
    count_item(draft, item->type, contents_of(item));
  return draft->failure;
}

/* Items are large, so only the fields that their type uses are set. */
static coord_status add_sized(coord_value *value, coord_type type, const void *data, size_t size,
                              bool lent) {
  coord_item item;
  item.type = type;
  item.data = data;
  item.size = size;
  return add(value, &item, &(struct segment){.data = data, .size = size}, lent);
}

static coord_status add_scalar(coord_value *value, coord_type type, int64_t integer,
                               double number) {
  coord_item item;
  item.type = type;
  item.boolean = integer != 0;
  item.integer = integer;
  item.number = number;
  return add(value, &item, &(struct segment){0}, false);
}

coord_status coord_value_add_nil(coord_value *value) {
  return add_scalar(value, COORD_TYPE_NIL, 0, 0);
}

coord_status coord_value_add_bool(coord_value *value, bool boolean) {
  return add_scalar(value, COORD_TYPE_BOOL, boolean, 0);
}

coord_status coord_value_add_int(coord_value *value, int64_t integer) {
  return add_scalar(value, COORD_TYPE_INT, integer, 0);
}

coord_status coord_value_add_float(coord_value *value, double number) {
  return add_scalar(value, COORD_TYPE_FLOAT, 0, number);
}

coord_status coord_value_add_string(coord_value *value, const char *text, size_t size) {
  return add_sized(value, COORD_TYPE_STRING, text, size, false);
}

coord_status value_add_text(coord_value *value, const char *text) {
  return coord_value_add_string(value, text, strlen(text));
}

coord_status coord_value_add_bytes(coord_value *value, const void *data, size_t size) {
  return add_sized(value, COORD_TYPE_BYTES, data, size, false);
}

coord_status coord_value_lend(coord_value *value, coord_type type, const void *data, size_t size) {
  if (type != COORD_TYPE_STRING && type != COORD_TYPE_BYTES)
    return FAIL(COORD_INVALID, "only a string or bytes can be lent");
  return add_sized(value, type, data, size, true);
}

coord_status coord_value_add_list(coord_value *value, size_t count) {
  return add_sized(value, COORD_TYPE_LIST, NULL, count, false);
}

coord_status coord_value_add_map(coord_value *value, size_t count) {
  return add_sized(value, COORD_TYPE_MAP, NULL, count, false);
}

coord_status value_add_elements(coord_value *value, const coord_item *tensor, struct blob *owner,
                                bool writable) {
  struct segment where = {tensor->data,  tensor->size, 0,
                          owner,         writable,     tensor->size ? tensor->device : NULL,
                          tensor->stream};
  return add(value, tensor, &where, true);
}

coord_status value_add_item(coord_value *value, const coord_item *item, struct segment where) {
  return add(value, item, &where, false);
}

coord_status value_add_read(coord_value *value, coord_reader *reader) {
  for (uint64_t left = 1; left; left--) {
    coord_item next;
    struct segment where;
    TRY(reader_next(reader, &next, &where));
    TRY(add(value, &next, &where, false));
    left += contents_of(&next);
  }
  return COORD_OK;
}

coord_status coord_value_add_value(coord_value *value, const coord_value *item) {
  if (item && item == value)
    return FAIL(COORD_INVALID, "a value cannot be added to itself");
  return value_add_read(value, &(coord_reader){item, 0});
}

coord_status map_add_text(coord_value *map, const char *key, const char *text) {
  TRY(value_add_text(map, key));
  return value_add_text(map, text);
}

coord_status map_add_int(coord_value *map, const char *key, int64_t integer) {
  TRY(value_add_text(map, key));
  return coord_value_add_int(map, integer);
}

coord_status map_add_float(coord_value *map, const char *key, double number) {
  TRY(value_add_text(map, key));
  return coord_value_add_float(map, number);
}

coord_status map_add_bool(coord_value *map, const char *key, bool boolean) {
  TRY(value_add_text(map, key));
  return coord_value_add_bool(map, boolean);
}
