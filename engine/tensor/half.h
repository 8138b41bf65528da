/* The 16-bit floats: IEEE binary16 (f16), and the upper half of an f32 (bf16).
 *
 * Widening is exact. Narrowing rounds to the nearest, ties to even; what is too large becomes an
 * infinity, and a NaN stays a NaN. */
#ifndef TENSOR_HALF_H
#define TENSOR_HALF_H

#include <stdint.h>
#include <string.h>

#define F32_SIGN UINT32_C(0x80000000)
#define F32_INFINITY UINT32_C(0x7f800000)
#define F16_REBIAS ((UINT32_C(127) - 15) << 23)

static inline uint32_t f32_bits(float value) {
  uint32_t bits = 0;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

static inline float f32_of_bits(uint32_t bits) {
  float value = 0;
  memcpy(&value, &bits, sizeof value);
  return value;
}

/* bits / 2^places, rounded to the nearest with ties to even. */
static inline uint32_t shift_rounding(uint32_t bits, unsigned places) {
  return (bits + (UINT32_C(1) << (places - 1)) - 1 + ((bits >> places) & 1)) >> places;
}

static inline float bf16_widen(uint16_t half) {
  return f32_of_bits((uint32_t)half << 16);
}

static inline uint16_t bf16_narrow(float value) {
  uint32_t bits = f32_bits(value);
  if ((bits & ~F32_SIGN) > F32_INFINITY)
    return (uint16_t)(bits >> 16 | 0x40);
  return (uint16_t)shift_rounding(bits, 16);
}

static inline float f16_widen(uint16_t half) {
  uint32_t sign = (uint32_t)(half & 0x8000) << 16;
  uint32_t size = half & 0x7fff;
  if (size >= 0x7c00)
    return f32_of_bits(sign | F32_INFINITY | size << 13);
  if (size < 0x400)
    return f32_of_bits(sign | f32_bits((float)size * 0x1p-24F));
  return f32_of_bits(sign | ((size << 13) + F16_REBIAS));
}

static inline uint16_t f16_narrow(float value) {
  uint32_t sign = (f32_bits(value) & F32_SIGN) >> 16;
  uint32_t size = f32_bits(value) & ~F32_SIGN;
  if (size > F32_INFINITY)
    return (uint16_t)(sign | 0x7e00 | (size >> 13 & 0x3ff));
  if (size >= f32_bits(0x1p16F))
    return (uint16_t)(sign | 0x7c00);
  if (size >= f32_bits(0x1p-14F))
    return (uint16_t)(sign | shift_rounding(size - F16_REBIAS, 13));
  if (size < f32_bits(0x1p-25F))
    return (uint16_t)sign;
  /* A subnormal: the significand, its hidden bit included, in units of 2^-24. */
  return (uint16_t)(sign | shift_rounding((size & 0x7fffff) | 0x800000, 126 - (size >> 23)));
}

#endif
