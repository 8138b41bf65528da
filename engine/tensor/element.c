#include "tensor/element.h"

#include "base/error.h"

#include <inttypes.h>
#include <math.h>

static const struct {
  int64_t lowest, highest;
  const char *text;
} ranges[] = {
    [COORD_BOOL] = {0, 1, "0 to 1"},
    [COORD_I8] = {INT8_MIN, INT8_MAX, "-128 to 127"},
    [COORD_U8] = {0, UINT8_MAX, "0 to 255"},
    [COORD_I32] = {INT32_MIN, INT32_MAX, "-2^31 to 2^31 - 1"},
    [COORD_I64] = {INT64_MIN, INT64_MAX, "-2^63 to 2^63 - 1"},
    [COORD_U64] = {INT64_MIN, INT64_MAX, "0 to 2^64 - 1"},
};

bool scalar_is_whole(coord_scalar value, int64_t *integer) {
  if (value.is_integer) {
    *integer = value.integer;
    return true;
  }
  if (!(value.number >= -0x1p63 && value.number < 0x1p63))
    return false;
  *integer = (int64_t)value.number;
  return (double)*integer == value.number;
}

static bool fits(coord_dtype dtype, coord_scalar value, uint64_t *bits) {
  if (dtype == COORD_U64 && !value.is_integer) {
    if (!(value.number >= 0 && value.number < 0x1p64))
      return false;
    *bits = (uint64_t)value.number;
    return (double)*bits == value.number;
  }
  int64_t integer = 0;
  if (!scalar_is_whole(value, &integer))
    return false;
  *bits = (uint64_t)integer;
  return integer >= ranges[dtype].lowest && integer <= ranges[dtype].highest;
}

static coord_status encode_integer(coord_dtype dtype, coord_scalar value, void *to) {
  uint64_t bits = 0;
  if (fits(dtype, value, &bits)) {
    element_set_integer(dtype, to, 0, bits);
    return COORD_OK;
  }
  if (value.is_integer)
    return FAIL(COORD_INVALID, "a tensor of %s holds whole numbers from %s, not %" PRId64,
                coord_dtype_name(dtype), ranges[dtype].text, value.integer);
  return FAIL(COORD_INVALID, "a tensor of %s holds whole numbers from %s, not %.17g",
              coord_dtype_name(dtype), ranges[dtype].text, value.number);
}

/* The two functions below round to odd: they drop bits, and set the last one kept if any dropped
 * was set. Rounding that to a narrower type gives what rounding the original would have. */

static double odd_double(int64_t integer) {
  const int64_t exact = INT64_C(1) << 53;
  const int64_t last = INT64_C(1) << 11;
  if ((integer > exact || integer < -exact) && (integer & (last - 1)))
    integer = (integer & -last) | last;
  return (double)integer;
}

static float odd_single(double number) {
  float nearest = (float)number;
  if (isnan(number) || nearest == number)
    return nearest;
  bool went_up = fabsf(nearest) > fabs(number);
  return f32_of_bits((f32_bits(nearest) - went_up) | 1);
}

coord_status element_encode(coord_dtype dtype, coord_scalar value, void *to) {
  if (!coord_dtype_is_float(dtype))
    return encode_integer(dtype, value, to);
  if (dtype == COORD_F64) {
    double number = value.is_integer ? (double)value.integer : value.number;
    memcpy(to, &number, sizeof number);
  } else {
    double number = value.is_integer ? odd_double(value.integer) : value.number;
    element_set_single(dtype, to, 0, dtype == COORD_F32 ? (float)number : odd_single(number));
  }
  return COORD_OK;
}
