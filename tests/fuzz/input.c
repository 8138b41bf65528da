#include "input.h"

#include "base/dtype.h"
#include "core/wire/frame.h"

#include <stdio.h>
#include <stdlib.h>

#define ONE_OF(input, array) (array)[input_byte(input) % (sizeof(array) / sizeof *(array))]

/* A size that an input asks for may be refused, as on a small machine. */
const char *__asan_default_options(void);
const char *__asan_default_options(void) {
  return "allocator_may_return_null=1:max_allocation_size_mb=32:quarantine_size_mb=16";
}

void check_failed(const char *file, int line, const char *condition) {
  (void)fprintf(stderr, "%s:%d: not so: %s\nlast error: %s\n", file, line, condition,
                coord_error_message());
  abort();
}

uint8_t input_byte(struct input *input) {
  if (!input->left)
    return 0;
  input->left--;
  return *input->at++;
}

uint16_t input_short(struct input *input) {
  uint8_t low = input_byte(input);
  return (uint16_t)(low | input_byte(input) << 8);
}

int64_t input_integer(struct input *input) {
  uint8_t kind = input_byte(input);
  uint64_t bits = 0;
  if (kind < 192)
    return kind % 6;
  if (kind < 240) {
    bits = (UINT64_C(1) << input_byte(input) % 64) + kind % 3 - 1;
    return (int64_t)(kind & 4 ? -bits : bits);
  }
  for (int i = 0; i < 4; i++)
    bits = bits << 16 | input_short(input);
  return (int64_t)bits;
}

const char *input_bytes(struct input *input, size_t most, size_t *size) {
  const char *bytes = (const char *)input->at;
  *size = most < input->left ? most : input->left;
  input->at += *size;
  input->left -= *size;
  return bytes;
}

const char *input_text(struct input *input, size_t *size) {
  static const char *const known[] = {"a", "ab",  "a/0",  "a/1", "a/2",  "ab/0", "a/0/x",
                                      "*", "a/*", "main", "",    "gala", "sync", "push_sum"};
  uint8_t kind = input_byte(input);
  if (kind >= 192)
    return input_bytes(input, kind - 192, size);
  const char *text = known[kind % (sizeof known / sizeof *known)];
  *size = strlen(text);
  return text;
}

static const char filler[2 * INLINE_MAX] = "filler";

static void add_tensor(struct input *input, coord_value *value) {
  coord_item item = {.type = COORD_TYPE_TENSOR, .data = filler};
  uint64_t size = 0;
  item.dtype = (coord_dtype)(input_byte(input) % DTYPE_COUNT);
  item.dims = input_byte(input) % 4;
  for (size_t i = 0; i < item.dims; i++)
    item.shape[i] = input_byte(input) % 8;
  CHECK(shape_bytes(item.dtype, item.dims, item.shape, &size) == COORD_OK);
  item.size = size;
  (void)value_add_elements(value, &item, NULL, false);
}

static void add_item(struct input *input, coord_value *value, int depth, bool key) {
  static const coord_type keys[] = {COORD_TYPE_STRING, COORD_TYPE_INT, COORD_TYPE_BOOL};
  coord_type type = key ? ONE_OF(input, keys) : (coord_type)(input_byte(input) % 9);
  size_t size = 0;
  if (type == COORD_TYPE_BOOL) {
    (void)coord_value_add_bool(value, input_byte(input) & 1);
  } else if (type == COORD_TYPE_INT) {
    (void)coord_value_add_int(value, input_integer(input));
  } else if (type == COORD_TYPE_FLOAT) {
    (void)coord_value_add_float(value, word_to_float(input_integer(input)));
  } else if (type == COORD_TYPE_STRING) {
    const char *text = input_text(input, &size);
    (void)coord_value_add_string(value, text, size);
  } else if (type == COORD_TYPE_BYTES) {
    size = input_short(input) % sizeof filler;
    (void)coord_value_add_bytes(value, filler, depth < 2 ? size : size % 64);
  } else if (type == COORD_TYPE_TENSOR) {
    add_tensor(input, value);
  } else if (type == COORD_TYPE_NIL || depth == COORD_MAX_NESTING) {
    (void)coord_value_add_nil(value);
  } else {
    size = input_byte(input) % 5;
    bool map = type == COORD_TYPE_MAP;
    (void)(map ? coord_value_add_map(value, size) : coord_value_add_list(value, size));
    for (size_t i = 0; i < (map ? 2 * size : size); i++)
      add_item(input, value, depth + 1, map && i % 2 == 0);
  }
}

void input_value(struct input *input, coord_value *value) {
  add_item(input, value, 0, false);
  CHECK(value_check(value) == COORD_OK);
}

static void free_copy(struct blob *blob) {
  free(blob->data);
  free(blob);
}

struct blob *exact_copy(const void *data, size_t size) {
  struct blob *blob = malloc(sizeof *blob);
  char *copy = malloc(size);
  CHECK(blob && copy);
  *blob = (struct blob){1, memcpy(copy, data, size), size, free_copy};
  return blob;
}
