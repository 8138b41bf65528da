/* Values. Any bytes can be read as one without harm; what can be read can be written again, and is
 * then equal; and what is written reads back the same after it has been packed. */
#include "base/compare.h"
#include "input.h"

#include <stdlib.h>
#include <string.h>

static void read_every_item(const coord_value *value) {
  coord_item item;
  for (coord_reader reader = {value, 0}, before = reader;
       coord_reader_next(&reader, &item) == COORD_OK; before = reader) {
    coord_tensor *tensor = NULL;
    coord_scalar sum;
    CHECK(reader.position > before.position);
    if (item.type == COORD_TYPE_STRING || item.type == COORD_TYPE_BYTES ||
        item.type == COORD_TYPE_TENSOR)
      CHECK(!item.size ||
            (item.data >= value->bytes && item.data + item.size <= value->bytes + value->size));
    if (coord_reader_tensor(&before, &tensor) == COORD_OK)
      CHECK(item.type == COORD_TYPE_TENSOR && coord_tensor_sum(tensor, &sum) == COORD_OK);
    coord_tensor_free(tensor);
  }
}

static void check_equal(const coord_value *a, const coord_value *b) {
  bool equal = false;
  CHECK(values_equal(a, b, &equal) == COORD_OK && equal);
}

static void try_bytes(const char *bytes, size_t size) {
  coord_value value = value_in(exact_copy(bytes, size));
  coord_value *copy = NULL;
  char *text = NULL;
  bool equal = false;
  read_every_item(&value);
  (void)coord_reader_find(&(coord_reader){&value, 0}, "a");
  (void)values_equal(&value, &value, &equal);
  (void)value_check_tensors(&value);
  (void)value_to_text(&value, &text);
  CHECK(coord_value_new(&copy) == COORD_OK);
  if (coord_value_add_value(copy, &value) == COORD_OK) {
    CHECK(coord_reader_skip(&(coord_reader){&value, 0}) == COORD_OK);
    check_equal(&value, copy);
  }
  free(text);
  coord_value_free(copy);
  value_drop(&value);
}

/* What is left of the input damages the packed form. */
static void try_written(struct input *input) {
  coord_value *written = NULL;
  coord_value packed;
  CHECK(coord_value_new(&written) == COORD_OK);
  input_value(input, written);
  if (value_keep(&packed, written) == COORD_OK) {
    check_equal(written, &packed);
    while (input->left) {
      size_t at = input_short(input) % packed.size;
      packed.blob->data[at] = (char)input_byte(input);
    }
    try_bytes(packed.bytes, packed.size);
    value_drop(&packed);
  }
  coord_value_free(written);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  struct input input = {data, size};
  if (input_byte(&input) & 1)
    try_written(&input);
  else
    try_bytes((const char *)input.at, input.left);
  return 0;
}
