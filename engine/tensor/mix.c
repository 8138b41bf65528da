/* Each path keeps a block of sums in registers while it reads that block of every input, so `y` is
 * read and written once however many inputs there are. */
#include "tensor/mix.h"

#include "tensor/element.h"

struct mix {
  uint64_t count;
  void *y;
  double keep;
  size_t k;
  const void *const *xs;
  const double *weights;
};

enum { BLOCK = 16 };

/* Full unrolling lets a block's sums stay in registers. */
#define UNROLLED _Pragma("GCC unroll 16")

SPECIALISED void block_of_singles(coord_dtype dtype, struct mix mix, uint64_t at, size_t size) {
  float sums[BLOCK];
  UNROLLED
  for (size_t i = 0; i < size; i++)
    sums[i] = (float)mix.keep * element_single(dtype, mix.y, at + i);
  for (size_t j = 0; j < mix.k; j++) {
    UNROLLED
    for (size_t i = 0; i < size; i++)
      sums[i] += (float)mix.weights[j] * element_single(dtype, mix.xs[j], at + i);
  }
  UNROLLED
  for (size_t i = 0; i < size; i++)
    element_set_single(dtype, mix.y, at + i, sums[i]);
}

SPECIALISED void portable_singles(coord_dtype dtype, struct mix mix, uint64_t at) {
  for (; dtype == COORD_F32 && mix.count - at >= BLOCK; at += BLOCK)
    block_of_singles(dtype, mix, at, BLOCK);
  for (; at < mix.count; at++)
    block_of_singles(dtype, mix, at, 1);
}

static void portable_doubles(struct mix mix, uint64_t at) {
  for (; at < mix.count; at++) {
    double sum = mix.keep * element_double(COORD_F64, mix.y, at);
    for (size_t j = 0; j < mix.k; j++)
      sum += mix.weights[j] * element_double(COORD_F64, mix.xs[j], at);
    memcpy((char *)mix.y + at * sizeof sum, &sum, sizeof sum);
  }
}

/* Mixes the elements from `at` on. */
static void portable(coord_dtype dtype, struct mix mix, uint64_t at) {
  if (dtype == COORD_F16)
    portable_singles(COORD_F16, mix, at);
  else if (dtype == COORD_BF16)
    portable_singles(COORD_BF16, mix, at);
  else if (dtype == COORD_F32)
    portable_singles(COORD_F32, mix, at);
  else
    portable_doubles(mix, at);
}

#ifdef __x86_64__
#include <assert.h>
#include <immintrin.h>

#define AVX2 __attribute__((target("avx2,fma,f16c")))

enum { VECTORS = 4, SINGLE_LANES = 8, DOUBLE_LANES = 4 };

static bool has_avx2(void) {
  bool has = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#if defined(__clang__) && __clang_major__ < 19
  return has; /* This Clang cannot test for F16C, but every processor with AVX2 has it. */
#else
  return has && __builtin_cpu_supports("f16c");
#endif
}

AVX2 SPECIALISED __m256 load_singles(coord_dtype dtype, const void *data, uint64_t at) {
  if (dtype == COORD_F32)
    return _mm256_loadu_ps((const void *)((const char *)data + at * sizeof(float)));
  __m128i halves = _mm_loadu_si128((const void *)((const char *)data + at * sizeof(uint16_t)));
  if (dtype == COORD_F16)
    return _mm256_cvtph_ps(halves);
  return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(halves), 16));
}

/* bf16_narrow, eight at a time. */
AVX2 SPECIALISED __m128i narrow_to_bf16(__m256 values) {
  __m256i bits = _mm256_castps_si256(values);
  __m256i upper = _mm256_srli_epi32(bits, 16);
  __m256i odd = _mm256_and_si256(upper, _mm256_set1_epi32(1));
  __m256i bias = _mm256_add_epi32(odd, _mm256_set1_epi32(0x7fff));
  __m256i rounded = _mm256_srli_epi32(_mm256_add_epi32(bits, bias), 16);
  __m256i quiet = _mm256_or_si256(upper, _mm256_set1_epi32(0x40));
  __m256i is_nan = _mm256_castps_si256(_mm256_cmp_ps(values, values, _CMP_UNORD_Q));
  __m256i halves = _mm256_blendv_epi8(rounded, quiet, is_nan);
  return _mm_packus_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1));
}

AVX2 SPECIALISED void store_singles(coord_dtype dtype, void *data, uint64_t at, __m256 values) {
  if (dtype == COORD_F32) {
    _mm256_storeu_ps((void *)((char *)data + at * sizeof(float)), values);
    return;
  }
  __m128i halves = dtype == COORD_F16 ? _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT)
                                      : narrow_to_bf16(values);
  _mm_storeu_si128((void *)((char *)data + at * sizeof(uint16_t)), halves);
}

AVX2 SPECIALISED uint64_t vector_singles(coord_dtype dtype, struct mix mix) {
  const uint64_t step = (uint64_t)VECTORS * SINGLE_LANES;
  const __m256 keep = _mm256_set1_ps((float)mix.keep);
  uint64_t at = 0;
  for (; mix.count - at >= step; at += step) {
    __m256 sums[VECTORS];
    UNROLLED
    for (size_t v = 0; v < VECTORS; v++)
      sums[v] = _mm256_mul_ps(keep, load_singles(dtype, mix.y, at + v * SINGLE_LANES));
    for (size_t j = 0; j < mix.k; j++) {
      __m256 weight = _mm256_set1_ps((float)mix.weights[j]);
      UNROLLED
      for (size_t v = 0; v < VECTORS; v++) {
        __m256 x = load_singles(dtype, mix.xs[j], at + v * SINGLE_LANES);
        sums[v] = _mm256_fmadd_ps(weight, x, sums[v]);
      }
    }
    UNROLLED
    for (size_t v = 0; v < VECTORS; v++)
      store_singles(dtype, mix.y, at + v * SINGLE_LANES, sums[v]);
  }
  return at;
}

AVX2 SPECIALISED __m256d load_doubles(const void *data, uint64_t at) {
  return _mm256_loadu_pd((const void *)((const char *)data + at * sizeof(double)));
}

AVX2 static uint64_t vector_doubles(struct mix mix) {
  const __m256d keep = _mm256_set1_pd(mix.keep);
  uint64_t at = 0;
  for (; mix.count - at >= DOUBLE_LANES; at += DOUBLE_LANES) {
    __m256d sums = _mm256_mul_pd(keep, load_doubles(mix.y, at));
    for (size_t j = 0; j < mix.k; j++)
      sums = _mm256_fmadd_pd(_mm256_set1_pd(mix.weights[j]), load_doubles(mix.xs[j], at), sums);
    _mm256_storeu_pd((void *)((char *)mix.y + at * sizeof(double)), sums);
  }
  return at;
}

AVX2 static uint64_t with_avx2(coord_dtype dtype, struct mix mix) {
  if (dtype == COORD_F16)
    return vector_singles(COORD_F16, mix);
  if (dtype == COORD_BF16)
    return vector_singles(COORD_BF16, mix);
  if (dtype == COORD_F32)
    return vector_singles(COORD_F32, mix);
  return vector_doubles(mix);
}
#endif

void tensor_mix(coord_dtype dtype, uint64_t count, void *y, double keep, size_t k,
                const void *const *xs, const double *weights) {
  struct mix mix = {count, y, keep, k, xs, weights};
  assert(coord_dtype_is_float(dtype));
  uint64_t done = 0;
#ifdef __x86_64__
  if (has_avx2())
    done = with_avx2(dtype, mix);
#endif
  portable(dtype, mix, done);
}

void tensor_mix_portable(coord_dtype dtype, uint64_t count, void *y, double keep, size_t k,
                         const void *const *xs, const double *weights) {
  portable(dtype, (struct mix){count, y, keep, k, xs, weights}, 0);
}
