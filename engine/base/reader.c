/* Reading a value, packed or a draft. Packed bytes come from other processes: every length and
 * offset in them is checked before it is used. */
#include "base/dtype.h"
#include "base/error.h"
#include "base/value.h"

#include <mpack.h>
#include <string.h>

static coord_status malformed(void) {
  return FAIL(COORD_INVALID, "the value is malformed, or was read past its end");
}

static coord_status find_tree(const coord_value *value, const char **tree, uint64_t *size) {
  if (!value || !value_present(value)) {
    *tree = "\xc0";
    *size = 1;
  } else if (value->draft) {
    TRY(value_check(value));
    *tree = value->draft->tree.data;
    *size = value->draft->tree.size;
  } else {
    if (!value->bytes || value->size < VALUE_HEADER)
      return malformed();
    memcpy(size, value->bytes, VALUE_HEADER);
    *tree = value->bytes + VALUE_HEADER;
    if (*size > value->size - VALUE_HEADER)
      return malformed();
  }
  return COORD_OK;
}

/* Empty segments share their offset with the next, so the last match is the one with bytes. */
static struct segment draft_segment(const struct draft *draft, uint64_t offset, uint64_t size) {
  uint32_t low = 0;
  uint32_t high = draft->segment_count;
  while (high - low > 1) {
    uint32_t middle = low + (high - low) / 2;
    *(draft->segments[middle].offset <= offset ? &low : &high) = middle;
  }
  return size ? draft->segments[low] : (struct segment){.data = "", .writable = true};
}

static coord_status find_data(const coord_value *value, uint64_t tree_size, uint64_t offset,
                              uint64_t size, struct segment *where) {
  if (value->draft) {
    *where = draft_segment(value->draft, offset, size);
    return COORD_OK;
  }
  uint64_t start = round_up(VALUE_HEADER + tree_size, VALUE_ALIGN);
  if (start > value->size || offset > value->size - start || size > value->size - start - offset ||
      offset % VALUE_ALIGN)
    return malformed();
  *where = (struct segment){
      .data = value->bytes + start + offset, .size = size, .offset = offset, .owner = value->blob};
  return COORD_OK;
}

static coord_status read_extension(const coord_value *value, uint64_t tree_size,
                                   const mpack_token_t *token, const char *body, coord_item *item,
                                   struct segment *where) {
  uint64_t words[2 + COORD_MAX_DIMS];
  size_t count = token->length / sizeof *words;
  if (count < 2 || token->length > sizeof words || token->length % sizeof *words)
    return malformed();
  memcpy(words, body, token->length);
  uint64_t size = words[1];
  uint64_t dtype = words[1] & ~(uint64_t)(TENSOR_FROM_DEVICE | TENSOR_MARKED);
  if (token->data.ext_type == EXTENSION_TENSOR && dtype < DTYPE_COUNT) {
    item->type = COORD_TYPE_TENSOR;
    item->dtype = (coord_dtype)dtype;
    item->from_device = words[1] & TENSOR_FROM_DEVICE;
    item->marked = words[1] & TENSOR_MARKED;
    item->dims = count - 2;
    memcpy(item->shape, words + 2, item->dims * sizeof *words);
    TRY(shape_bytes(item->dtype, item->dims, item->shape, &size));
  } else if (token->data.ext_type == EXTENSION_STRING && count == 2) {
    item->type = COORD_TYPE_STRING;
  } else if (token->data.ext_type == EXTENSION_BYTES && count == 2) {
    item->type = COORD_TYPE_BYTES;
  } else {
    return malformed();
  }
  TRY(find_data(value, tree_size, words[0], size, where));
  item->data = where->data;
  item->size = size;
  item->device = where->device;
  item->stream = where->stream;
  return COORD_OK;
}

/* Sign-extends by the token's width, which also holds for a positive number in a signed form. */
static int64_t signed_of(const mpack_token_t *token) {
  if (token->length == 8)
    return (int64_t)((uint64_t)token->data.value.hi << 32 | token->data.value.lo);
  uint64_t sign = UINT64_C(1) << (8 * token->length - 1);
  return (int64_t)(((token->data.value.lo & (2 * sign - 1)) ^ sign) - sign);
}

static coord_status read_plain(const mpack_token_t *token, size_t left, coord_item *item) {
  switch (token->type) {
  case MPACK_TOKEN_NIL:
    item->type = COORD_TYPE_NIL;
    return COORD_OK;
  case MPACK_TOKEN_BOOLEAN:
    item->type = COORD_TYPE_BOOL;
    item->boolean = mpack_unpack_boolean(*token);
    return COORD_OK;
  case MPACK_TOKEN_UINT:
  case MPACK_TOKEN_SINT:
    item->type = COORD_TYPE_INT;
    item->integer =
        token->type == MPACK_TOKEN_UINT ? (int64_t)mpack_unpack_uint(*token) : signed_of(token);
    item->number = (double)item->integer;
    return COORD_OK;
  case MPACK_TOKEN_FLOAT:
    item->type = COORD_TYPE_FLOAT;
    item->number = mpack_unpack_float_fast(*token);
    return COORD_OK;
  case MPACK_TOKEN_ARRAY:
  case MPACK_TOKEN_MAP:
    /* Every item takes at least a byte, so a forged count cannot cause a huge allocation. */
    item->type = token->type == MPACK_TOKEN_MAP ? COORD_TYPE_MAP : COORD_TYPE_LIST;
    item->size = token->length;
    return token->length <= left ? COORD_OK : malformed();
  default:
    return malformed();
  }
}

coord_status reader_next(coord_reader *reader, coord_item *item, struct segment *where) {
  const char *tree = NULL;
  uint64_t tree_size = 0;
  TRY(find_tree(reader->value, &tree, &tree_size));
  if (reader->position >= tree_size)
    return malformed();
  const char *at = tree + reader->position;
  size_t left = tree_size - reader->position;
  mpack_tokbuf_t state;
  mpack_token_t token;
  mpack_tokbuf_init(&state);
  if (mpack_read(&state, &at, &left, &token) != MPACK_OK)
    return malformed();
  *where = (struct segment){0};
  size_t body = token.type > MPACK_TOKEN_MAP ? token.length : 0;
  if (body > left)
    return malformed();
  if (token.type == MPACK_TOKEN_EXT) {
    TRY(read_extension(reader->value, tree_size, &token, at, item, where));
  } else if (token.type == MPACK_TOKEN_STR || token.type == MPACK_TOKEN_BIN) {
    item->type = token.type == MPACK_TOKEN_STR ? COORD_TYPE_STRING : COORD_TYPE_BYTES;
    item->data = where->data = at;
    item->size = where->size = body;
  } else {
    TRY(read_plain(&token, left, item));
  }
  reader->position = (size_t)(at - tree) + body;
  return COORD_OK;
}

coord_status coord_reader_next(coord_reader *reader, coord_item *item) {
  struct segment where;
  if (!reader || !item)
    return FAIL(COORD_INVALID, "coord_reader_next needs a reader and an item");
  return reader_next(reader, item, &where);
}

coord_status reader_expect(coord_reader *reader, coord_type type, coord_item *item) {
  TRY(coord_reader_next(reader, item));
  if (item->type != type)
    return FAIL(COORD_MISMATCH, "expected %s, not %s", type_phrase(type), type_phrase(item->type));
  return COORD_OK;
}

coord_status coord_reader_skip(coord_reader *reader) {
  for (uint64_t left = 1; left; left--) {
    coord_item item;
    TRY(coord_reader_next(reader, &item));
    if (item.type == COORD_TYPE_LIST || item.type == COORD_TYPE_MAP)
      left += item.size * (item.type == COORD_TYPE_MAP ? 2 : 1);
  }
  return COORD_OK;
}

coord_status coord_reader_find(coord_reader *reader, const char *key) {
  if (!reader || !key)
    return FAIL(COORD_INVALID, "coord_reader_find needs a reader and a key");
  coord_reader at = *reader;
  coord_item item;
  TRY(reader_expect(&at, COORD_TYPE_MAP, &item));
  size_t size = strlen(key);
  for (size_t left = item.size; left; left--) {
    TRY(coord_reader_next(&at, &item));
    if (item.type == COORD_TYPE_STRING && item.size == size && !memcmp(item.data, key, size)) {
      *reader = at;
      return COORD_OK;
    }
    TRY(coord_reader_skip(&at));
  }
  return FAIL(COORD_NOT_FOUND, "the map has no key '%s'", key);
}

coord_status value_to_text(const coord_value *value, char **text) {
  coord_item item;
  TRY(coord_reader_next(&(coord_reader){value, 0}, &item));
  if (item.type != COORD_TYPE_STRING && item.type != COORD_TYPE_NIL)
    return FAIL(COORD_INVALID, "expected a string, not %s", type_phrase(item.type));
  *text = item.type == COORD_TYPE_NIL ? text_copy("", 0) : text_copy(item.data, item.size);
  return *text ? COORD_OK : FAIL_MEMORY();
}
