#include "base/dtype.h"

#include "base/error.h"
#include "base/limits.h"

#include <inttypes.h>
#include <stdio.h>

static const struct {
  const char *name;
  size_t size;
} dtypes[DTYPE_COUNT] = {
    [COORD_BOOL] = {"bool", 1}, [COORD_I8] = {"i8", 1},     [COORD_U8] = {"u8", 1},
    [COORD_I32] = {"i32", 4},   [COORD_I64] = {"i64", 8},   [COORD_U64] = {"u64", 8},
    [COORD_F16] = {"f16", 2},   [COORD_BF16] = {"bf16", 2}, [COORD_F32] = {"f32", 4},
    [COORD_F64] = {"f64", 8},
};

const char *coord_dtype_name(coord_dtype dtype) {
  return (unsigned)dtype < DTYPE_COUNT ? dtypes[dtype].name : NULL;
}

size_t coord_dtype_size(coord_dtype dtype) {
  return (unsigned)dtype < DTYPE_COUNT ? dtypes[dtype].size : 0;
}

bool coord_dtype_is_float(coord_dtype dtype) {
  return dtype >= COORD_F16 && dtype <= COORD_F64;
}

coord_status shape_bytes(coord_dtype dtype, size_t dims, const uint64_t *shape, uint64_t *bytes) {
  uint64_t total = coord_dtype_size(dtype);
  if (!total)
    return FAIL(COORD_INVALID, "%d is not a dtype", (int)dtype);
  if (dims > COORD_MAX_DIMS)
    return FAIL(COORD_LIMIT, "a tensor has at most %d dimensions, not %zu", COORD_MAX_DIMS, dims);
  bool empty = false;
  for (size_t i = 0; i < dims; i++) {
    char text[SHAPE_TEXT_MAX];
    if (shape[i] == 0)
      empty = true;
    else if (__builtin_mul_overflow(total, shape[i], &total) || total > MAX_ITEM_BYTES)
      return FAIL(COORD_LIMIT, "a tensor %s is past the limit of 1 TiB",
                  shape_text(dtype, dims, shape, text));
  }
  *bytes = empty ? 0 : total;
  return COORD_OK;
}

const char *shape_text(coord_dtype dtype, size_t dims, const uint64_t *shape,
                       char text[SHAPE_TEXT_MAX]) {
  size_t at = (size_t)snprintf(text, SHAPE_TEXT_MAX, "%s[", coord_dtype_name(dtype));
  for (size_t i = 0; i < dims; i++)
    at += (size_t)snprintf(text + at, SHAPE_TEXT_MAX - at, "%s%" PRIu64, i ? ", " : "", shape[i]);
  (void)snprintf(text + at, SHAPE_TEXT_MAX - at, "]");
  return text;
}
