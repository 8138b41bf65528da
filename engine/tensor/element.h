/* Single elements of every dtype, at any alignment.
 *
 * A number is rounded once on its way in, and an integer never passes through a float. */
#ifndef TENSOR_ELEMENT_H
#define TENSOR_ELEMENT_H

#include "tensor/half.h"

#include <coord/tensor.h>

/* For loops that are written once and compiled once for each constant dtype they are given. */
#define SPECIALISED static inline __attribute__((always_inline))

enum { ELEMENT_MAX = 8 };

/* Writes `value` as one element at `to`. Fails with INVALID if the dtype cannot hold it. */
coord_status element_encode(coord_dtype dtype, coord_scalar value, void *to);

/* Whether `value` is a whole number that an i64 holds, and which. */
bool scalar_is_whole(coord_scalar value, int64_t *integer);

/* Element `i` of an f16, bf16 or f32 array. */
SPECIALISED float element_single(coord_dtype dtype, const void *data, uint64_t i) {
  if (dtype == COORD_F32) {
    float value = 0;
    memcpy(&value, (const char *)data + i * sizeof value, sizeof value);
    return value;
  }
  uint16_t half = 0;
  memcpy(&half, (const char *)data + i * sizeof half, sizeof half);
  return dtype == COORD_F16 ? f16_widen(half) : bf16_widen(half);
}

SPECIALISED void element_set_single(coord_dtype dtype, void *data, uint64_t i, float value) {
  if (dtype == COORD_F32) {
    memcpy((char *)data + i * sizeof value, &value, sizeof value);
    return;
  }
  uint16_t half = dtype == COORD_F16 ? f16_narrow(value) : bf16_narrow(value);
  memcpy((char *)data + i * sizeof half, &half, sizeof half);
}

/* Element `i` of an array of any float dtype. */
SPECIALISED double element_double(coord_dtype dtype, const void *data, uint64_t i) {
  if (dtype != COORD_F64)
    return element_single(dtype, data, i);
  double value = 0;
  memcpy(&value, (const char *)data + i * sizeof value, sizeof value);
  return value;
}

/* Element `i` of an array of bools or integers, modulo 2^64. Any byte but 0 is a true bool. */
SPECIALISED uint64_t element_integer(coord_dtype dtype, const void *data, uint64_t i) {
  int32_t narrow = 0;
  uint64_t wide = 0;
  switch (dtype) {
  case COORD_BOOL:
    return ((const uint8_t *)data)[i] != 0;
  case COORD_I8:
    return (uint64_t)((const int8_t *)data)[i];
  case COORD_U8:
    return ((const uint8_t *)data)[i];
  case COORD_I32:
    memcpy(&narrow, (const char *)data + i * sizeof narrow, sizeof narrow);
    return (uint64_t)narrow;
  default:
    memcpy(&wide, (const char *)data + i * sizeof wide, sizeof wide);
    return wide;
  }
}

/* Keeps as many of the low bits as the dtype has. */
SPECIALISED void element_set_integer(coord_dtype dtype, void *data, uint64_t i, uint64_t value) {
  uint32_t narrow = (uint32_t)value;
  if (dtype == COORD_I64 || dtype == COORD_U64)
    memcpy((char *)data + i * sizeof value, &value, sizeof value);
  else if (dtype == COORD_I32)
    memcpy((char *)data + i * sizeof narrow, &narrow, sizeof narrow);
  else
    ((uint8_t *)data)[i] = (uint8_t)value;
}

#endif
