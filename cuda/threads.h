/* What one thread of each kernel does. This is C as well as CUDA, so that the test device runs the
 * same code where there is no GPU.
 *
 * Each function is compiled once for every constant dtype or size it is given. Memory is read and
 * written 16 bytes at a time if all of it is aligned to that, and otherwise by the element. */
#ifndef CUDA_THREADS_H
#define CUDA_THREADS_H

#include "tensor/plugin.h"

#include <math.h>

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#define THREAD static __device__ __forceinline__
#define ANYWHERE THREAD __host__
#define EACH_LANE _Pragma("unroll") for (int i = 0; i < lanes; i++)
#define f16_widen(bits) __half2float(__ushort_as_half(bits))
#define f16_narrow(value) __half_as_ushort(__float2half_rn(value))
#define bf16_widen(bits) __bfloat162float(__ushort_as_bfloat16(bits))
#define bf16_narrow(value) __bfloat16_as_ushort(__float2bfloat16_rn(value))
#else
#include "tensor/half.h"
#define THREAD static inline __attribute__((always_inline))
#define ANYWHERE THREAD
#define EACH_LANE for (int i = 0; i < lanes; i++)
#endif

enum { PACK_BYTES = 16 };

union __attribute__((aligned(PACK_BYTES), may_alias)) pack {
  uint8_t u8[16];
  uint16_t u16[8];
  uint32_t u32[4];
  uint64_t u64[2];
  float f32[4];
  double f64[2];
};

/* This thread's number, and how many there are. */
struct thread {
  uint64_t index, count;
};

ANYWHERE int size_of(coord_dtype dtype) {
  if (dtype == COORD_I64 || dtype == COORD_U64 || dtype == COORD_F64)
    return 8;
  if (dtype == COORD_I32 || dtype == COORD_F32)
    return 4;
  return dtype == COORD_F16 || dtype == COORD_BF16 ? 2 : 1;
}

THREAD bool is_single(coord_dtype dtype) {
  return dtype == COORD_F16 || dtype == COORD_BF16 || dtype == COORD_F32;
}

/* Loads a whole pack that begins at element `at`, or with one lane only that element. */
THREAD union pack load(int size, int lanes, const void *data, uint64_t at) {
  union pack pack = {{0}};
  if (lanes > 1)
    pack = *(const union pack *)(const void *)((const char *)data + at * size);
  else if (size == 1)
    pack.u8[0] = ((const uint8_t *)data)[at];
  else if (size == 2)
    pack.u16[0] = ((const uint16_t *)data)[at];
  else if (size == 4)
    pack.u32[0] = ((const uint32_t *)data)[at];
  else
    pack.u64[0] = ((const uint64_t *)data)[at];
  return pack;
}

THREAD void store(int size, int lanes, void *data, uint64_t at, union pack pack) {
  if (lanes > 1)
    *(union pack *)(void *)((char *)data + at * size) = pack;
  else if (size == 1)
    ((uint8_t *)data)[at] = pack.u8[0];
  else if (size == 2)
    ((uint16_t *)data)[at] = pack.u16[0];
  else if (size == 4)
    ((uint32_t *)data)[at] = pack.u32[0];
  else
    ((uint64_t *)data)[at] = pack.u64[0];
}

THREAD float single_in(coord_dtype dtype, const union pack *pack, int i) {
  if (dtype == COORD_F32)
    return pack->f32[i];
  return dtype == COORD_F16 ? f16_widen(pack->u16[i]) : bf16_widen(pack->u16[i]);
}

/* Sign-extended if the dtype has a sign; any byte but 0 is a true bool. */
THREAD uint64_t integer_in(coord_dtype dtype, const union pack *pack, int i) {
  if (dtype == COORD_BOOL)
    return pack->u8[i] != 0;
  if (dtype == COORD_I8)
    return (uint64_t)(int8_t)pack->u8[i];
  if (dtype == COORD_I32)
    return (uint64_t)(int32_t)pack->u32[i];
  return dtype == COORD_U8 ? pack->u8[i] : pack->u64[i];
}

THREAD void set_bits(int size, union pack *pack, int i, uint64_t bits) {
  if (size == 1)
    pack->u8[i] = (uint8_t)bits;
  else if (size == 2)
    pack->u16[i] = (uint16_t)bits;
  else if (size == 4)
    pack->u32[i] = (uint32_t)bits;
  else
    pack->u64[i] = bits;
}

/* A NaN is always the positive quiet one, whatever the hardware made. */
THREAD void set_single(coord_dtype dtype, union pack *pack, int i, float value) {
  if (dtype == COORD_F32 && !isnan(value))
    pack->f32[i] = value;
  else if (dtype == COORD_F32)
    pack->u32[i] = 0x7fc00000;
  else if (dtype == COORD_F16)
    pack->u16[i] = isnan(value) ? 0x7e00 : f16_narrow(value);
  else
    pack->u16[i] = isnan(value) ? 0x7fc0 : bf16_narrow(value);
}

/* `sum` with one more input `x` taken into it, for either float type. */
#define FOLD(op, sum, x, weight)                                                                   \
  ((op) == COMBINE_WEIGH ? (sum) + (weight) * (x)                                                  \
   : (op) == COMBINE_MIN ? ((x) < (sum) || isnan(x) ? (x) : (sum))                                 \
   : (op) == COMBINE_MAX ? ((x) > (sum) || isnan(x) ? (x) : (sum))                                 \
                         : (sum) + (x))

THREAD union pack combine_singles(coord_dtype dtype, int lanes, const struct combine *job,
                                  uint64_t at) {
  float sums[PACK_BYTES / 2];
  union pack pack = load(size_of(dtype), lanes, job->in[0], at);
  float weight = job->op == COMBINE_WEIGH ? (float)job->weights[0].real : 1;
  EACH_LANE sums[i] = weight * single_in(dtype, &pack, i);
  for (int j = 1; j < job->inputs; j++) {
    pack = load(size_of(dtype), lanes, job->in[j], at);
    weight = (float)job->weights[j].real;
    EACH_LANE {
      float x = single_in(dtype, &pack, i);
      sums[i] = FOLD(job->op, sums[i], x, weight);
    }
  }
  if (job->op == COMBINE_MEAN) {
    EACH_LANE sums[i] /= (float)job->inputs;
  }
  EACH_LANE set_single(dtype, &pack, i, sums[i]);
  return pack;
}

THREAD union pack combine_doubles(int lanes, const struct combine *job, uint64_t at) {
  union pack sums = load(8, lanes, job->in[0], at);
  if (job->op == COMBINE_WEIGH) {
    EACH_LANE sums.f64[i] *= job->weights[0].real;
  }
  for (int j = 1; j < job->inputs; j++) {
    union pack pack = load(8, lanes, job->in[j], at);
    EACH_LANE sums.f64[i] = FOLD(job->op, sums.f64[i], pack.f64[i], job->weights[j].real);
  }
  EACH_LANE {
    if (job->op == COMBINE_MEAN)
      sums.f64[i] /= job->inputs;
    if (isnan(sums.f64[i]))
      sums.u64[i] = UINT64_C(0x7ff8000000000000);
  }
  return sums;
}

THREAD uint64_t fold_integer(coord_dtype dtype, enum combine_op op, uint64_t sum, uint64_t x,
                             uint64_t weight) {
  if (dtype == COORD_BOOL)
    return op == COMBINE_SUM || op == COMBINE_MAX ? sum | x : sum & x;
  if (op != COMBINE_MIN && op != COMBINE_MAX)
    return sum + weight * x;
  bool less = dtype == COORD_U64 ? x < sum : (int64_t)x < (int64_t)sum;
  return less == (op == COMBINE_MIN) ? x : sum;
}

THREAD union pack combine_integers(coord_dtype dtype, int lanes, const struct combine *job,
                                   uint64_t at) {
  uint64_t sums[PACK_BYTES];
  union pack pack = load(size_of(dtype), lanes, job->in[0], at);
  uint64_t weight = job->op == COMBINE_WEIGH ? job->weights[0].whole : 1;
  EACH_LANE sums[i] = weight * integer_in(dtype, &pack, i);
  for (int j = 1; j < job->inputs; j++) {
    pack = load(size_of(dtype), lanes, job->in[j], at);
    weight = job->op == COMBINE_WEIGH ? job->weights[j].whole : 1;
    EACH_LANE sums[i] = fold_integer(dtype, job->op, sums[i], integer_in(dtype, &pack, i), weight);
  }
  EACH_LANE set_bits(size_of(dtype), &pack, i, sums[i]);
  return pack;
}

/* The mean is computed exactly, and then truncated toward 0. */
THREAD void mean_of_integers(coord_dtype dtype, const struct combine *job, uint64_t at) {
  union pack pack = {{0}};
  __int128 sum = 0;
  for (int j = 0; j < job->inputs; j++) {
    pack = load(size_of(dtype), 1, job->in[j], at);
    uint64_t x = integer_in(dtype, &pack, 0);
    sum += dtype == COORD_U64 ? (__int128)x : (__int128)(int64_t)x;
  }
  set_bits(size_of(dtype), &pack, 0, (uint64_t)(sum / job->inputs));
  store(size_of(dtype), 1, job->out, at, pack);
}

THREAD void combine_at(coord_dtype dtype, int lanes, const struct combine *job, uint64_t at) {
  union pack pack = is_single(dtype)     ? combine_singles(dtype, lanes, job, at)
                    : dtype == COORD_F64 ? combine_doubles(lanes, job, at)
                                         : combine_integers(dtype, lanes, job, at);
  store(size_of(dtype), lanes, job->out, at, pack);
}

/* Returns how many whole packs the job has. The rest is done element by element. */
static inline uint64_t combine_packs(const struct combine *job) {
  uintptr_t addresses = (uintptr_t)job->out;
  for (int j = 0; j < job->inputs; j++)
    addresses |= (uintptr_t)job->in[j];
  return addresses % PACK_BYTES ? 0 : job->count / (PACK_BYTES / size_of(job->dtype));
}

THREAD void combine_thread(coord_dtype dtype, const struct combine *job, uint64_t packs,
                           struct thread thread) {
  const int lanes = PACK_BYTES / size_of(dtype);
  if (job->op == COMBINE_MEAN && !is_single(dtype) && dtype != COORD_F64 && dtype != COORD_BOOL) {
    for (uint64_t at = thread.index; at < job->count; at += thread.count)
      mean_of_integers(dtype, job, at);
    return;
  }
  for (uint64_t pack = thread.index; pack < packs; pack += thread.count)
    combine_at(dtype, lanes, job, pack * lanes);
  for (uint64_t at = packs * lanes + thread.index; at < job->count; at += thread.count)
    combine_at(dtype, 1, job, at);
}

THREAD void fill_thread(int size, void *to, uint64_t count, uint64_t bits, struct thread thread) {
  const int lanes = PACK_BYTES / size;
  uint64_t packs = (uintptr_t)to % PACK_BYTES ? 0 : count / lanes;
  union pack pattern = {{0}};
  EACH_LANE set_bits(size, &pattern, i, bits);
  for (uint64_t pack = thread.index; pack < packs; pack += thread.count)
    store(size, lanes, to, pack * lanes, pattern);
  for (uint64_t at = packs * lanes + thread.index; at < count; at += thread.count)
    store(size, 1, to, at, pattern);
}

THREAD void copy_thread(void *to, const void *from, uint64_t size, struct thread thread) {
  uint64_t packs = ((uintptr_t)to | (uintptr_t)from) % PACK_BYTES ? 0 : size / PACK_BYTES;
  for (uint64_t at = thread.index * PACK_BYTES; at < packs * PACK_BYTES;
       at += thread.count * PACK_BYTES)
    store(1, PACK_BYTES, to, at, load(1, PACK_BYTES, from, at));
  for (uint64_t at = packs * PACK_BYTES + thread.index; at < size; at += thread.count)
    store(1, 1, to, at, load(1, 1, from, at));
}

THREAD union number add_numbers(coord_dtype dtype, union number a, union number b) {
  if (is_single(dtype) || dtype == COORD_F64)
    a.real += b.real;
  else
    a.whole += b.whole;
  return a;
}

/* This thread's share of the sum. */
THREAD union number sum_thread(coord_dtype dtype, const void *data, uint64_t count,
                               struct thread thread) {
  union number sum = {0};
  for (uint64_t at = thread.index; at < count; at += thread.count) {
    union pack pack = load(size_of(dtype), 1, data, at);
    union number x = {0};
    if (is_single(dtype) || dtype == COORD_F64)
      x.real = dtype == COORD_F64 ? pack.f64[0] : single_in(dtype, &pack, 0);
    else
      x.whole = integer_in(dtype, &pack, 0);
    sum = add_numbers(dtype, sum, x);
  }
  return sum;
}

/* Expands to `CASE(dtype)` for each. */
// clang-format off
#define EACH_DTYPE(CASE) \
  CASE(COORD_BOOL) CASE(COORD_I8) CASE(COORD_U8) CASE(COORD_I32) CASE(COORD_I64) \
  CASE(COORD_U64) CASE(COORD_F16) CASE(COORD_BF16) CASE(COORD_F32) CASE(COORD_F64)
// clang-format on

#endif
