/* A fuzzer's bytes, read as choices. Past their end every choice is 0. */
#ifndef FUZZ_INPUT_H
#define FUZZ_INPUT_H

#include "base/value.h"

struct input {
  const uint8_t *at;
  size_t left;
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

_Noreturn void check_failed(const char *file, int line, const char *condition);
#define CHECK(condition) ((condition) ? (void)0 : check_failed(__FILE__, __LINE__, #condition))

uint8_t input_byte(struct input *input);
uint16_t input_short(struct input *input);

/* Mostly small; otherwise at the edge of some width, or any. */
int64_t input_integer(struct input *input);

/* Up to `most` bytes as they stand. */
const char *input_bytes(struct input *input, size_t most, size_t *size);

/* Mostly a name that the stage knows. */
const char *input_text(struct input *input, size_t *size);

/* Writes one whole value. */
void input_value(struct input *input, coord_value *value);

/* A copy in a block of exactly that size, so that any read past it is seen. */
struct blob *exact_copy(const void *data, size_t size);

#endif
