/* The loops are plain C over a *line* of a constant length, which the compiler vectorises once for
 * each path. A line of results stays in registers while that line of every source is read, so there
 * is one pass over memory. */
#include "tensor/reduce.h"

#include "tensor/element.h"

#include <assert.h>
#include <math.h>

enum { LINE = 64 };

__extension__ typedef __int128 wide_integer;

const char *reduce_op_name(enum reduce_op op) {
  static const char *const names[REDUCE_OPS] = {"sum", "mean", "min", "max"};
  return names[op];
}

size_t reduce_partial_size(coord_dtype dtype, enum reduce_op op) {
  size_t size = coord_dtype_size(dtype);
  if (dtype == COORD_F16 || dtype == COORD_BF16)
    return sizeof(float);
  if (op != REDUCE_MEAN || dtype == COORD_BOOL || coord_dtype_is_float(dtype))
    return size;
  return size == sizeof(int64_t) ? sizeof(wide_integer) : sizeof(int64_t);
}

#define EACH for (size_t i = 0; i < size; i++)
#define NEVER_NAN(x) false

/* Defines `NAME_any`, which is TYPE at any alignment, and `NAME_fold`. Sums are made in SUM. */
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types
#define DEFINE_FOLD(NAME, TYPE, SUM, IS_NAN)                                                       \
  typedef TYPE NAME##_any __attribute__((aligned(1), may_alias));                                  \
  SPECIALISED void NAME##_fold(enum reduce_op op, TYPE *restrict line,                             \
                               const NAME##_any *restrict x, size_t size) {                        \
    if (op == REDUCE_MIN)                                                                          \
      EACH line[i] = (x[i] < line[i]) | IS_NAN(x[i]) ? x[i] : line[i];                             \
    else if (op == REDUCE_MAX)                                                                     \
      EACH line[i] = (x[i] > line[i]) | IS_NAN(x[i]) ? x[i] : line[i];                             \
    else                                                                                           \
      EACH line[i] = (TYPE)((SUM)line[i] + (SUM)x[i]);                                             \
  }

/* Defines `NAME_line`, for a dtype that is its own partial. */
#define DEFINE_LINE(NAME, TYPE, SUM, IS_NAN, FINISH)                                               \
  DEFINE_FOLD(NAME, TYPE, SUM, IS_NAN)                                                             \
  SPECIALISED void NAME##_line(const struct reduction *job, enum reduce_op op, uint64_t at,        \
                               size_t size) {                                                      \
    TYPE line[LINE];                                                                               \
    const NAME##_any *first = (const NAME##_any *)job->sources[0] + at;                            \
    NAME##_any *out = (NAME##_any *)job->out + at;                                                 \
    EACH line[i] = first[i];                                                                       \
    for (size_t j = 1; j < job->source_count; j++)                                                 \
      NAME##_fold(op, line, (const NAME##_any *)job->sources[j] + at, size);                       \
    FINISH(job, line, size);                                                                       \
    EACH out[i] = line[i];                                                                         \
  }

#define DEFINE_FINISH(NAME, TYPE)                                                                  \
  SPECIALISED void NAME##_finish(const struct reduction *job, TYPE *line, size_t size) {           \
    TYPE members = (TYPE)job->members;                                                             \
    if (job->op == REDUCE_MEAN && !job->to_partials)                                               \
      EACH line[i] /= members;                                                                     \
    EACH line[i] = isnan(line[i]) ? (TYPE)NAN : line[i];                                           \
  }
// NOLINTEND(bugprone-macro-parentheses)

#define AS_IT_IS(job, line, size) (void)0

SPECIALISED void bool_finish(const struct reduction *job, uint8_t *line, size_t size) {
  EACH line[i] = line[i] != 0;
}

DEFINE_FINISH(f32, float)
DEFINE_FINISH(f64, double)
DEFINE_LINE(f32, float, float, isnan, f32_finish)
DEFINE_LINE(f64, double, double, isnan, f64_finish)
DEFINE_LINE(truth, uint8_t, uint8_t, NEVER_NAN, bool_finish)
DEFINE_LINE(i8, int8_t, uint8_t, NEVER_NAN, AS_IT_IS)
DEFINE_LINE(u8, uint8_t, uint8_t, NEVER_NAN, AS_IT_IS)
DEFINE_LINE(i32, int32_t, uint32_t, NEVER_NAN, AS_IT_IS)
DEFINE_LINE(i64, int64_t, uint64_t, NEVER_NAN, AS_IT_IS)
DEFINE_LINE(u64, uint64_t, uint64_t, NEVER_NAN, AS_IT_IS)

/* Converts a whole line of f16, which no compiler does well by itself. */
struct converter {
  void (*widen)(float *line, const char *halves);
  void (*narrow)(char *halves, const float *line);
};

SPECIALISED void widen_line(coord_dtype dtype, const struct converter *converter,
                            float *restrict line, const char *restrict halves, size_t size) {
  if (dtype == COORD_F16 && converter)
    converter->widen(line, halves);
  else
    EACH line[i] = element_single(dtype, halves, i);
}

SPECIALISED void half_line(coord_dtype dtype, const struct converter *converter,
                           const struct reduction *job, uint64_t at, size_t size) {
  float line[LINE];
  float widened[LINE];
  size_t j = 0;
  do {
    const f32_any *x = job->from_partials ? (const f32_any *)job->sources[j] + at : widened;
    if (!job->from_partials)
      widen_line(dtype, converter, widened, (const char *)job->sources[j] + 2 * at, size);
    if (j)
      f32_fold(job->op, line, x, size);
    else
      EACH line[i] = x[i];
  } while (++j < job->source_count);
  f32_finish(job, line, size);
  char *out = (char *)job->out + at * (job->to_partials ? sizeof(float) : sizeof(uint16_t));
  if (job->to_partials)
    memcpy(out, line, size * sizeof *line);
  else if (dtype == COORD_F16 && converter)
    converter->narrow(out, line);
  else
    EACH element_set_single(dtype, out, i, line[i]);
}

SPECIALISED void any_line(coord_dtype dtype, const struct converter *converter,
                          const struct reduction *job, uint64_t at, size_t size) {
  enum reduce_op op = job->op;
  if (dtype == COORD_BOOL)
    truth_line(job, op == REDUCE_SUM || op == REDUCE_MAX ? REDUCE_MAX : REDUCE_MIN, at, size);
  else if (dtype == COORD_I8)
    i8_line(job, op, at, size);
  else if (dtype == COORD_U8)
    u8_line(job, op, at, size);
  else if (dtype == COORD_I32)
    i32_line(job, op, at, size);
  else if (dtype == COORD_I64)
    i64_line(job, op, at, size);
  else if (dtype == COORD_U64)
    u64_line(job, op, at, size);
  else if (dtype == COORD_F32)
    f32_line(job, op, at, size);
  else if (dtype == COORD_F64)
    f64_line(job, op, at, size);
  else if (dtype == COORD_F16)
    half_line(COORD_F16, converter, job, at, size);
  else
    half_line(COORD_BF16, NULL, job, at, size);
}

/* The job is passed by value, so that the compiler knows that no store through `out` changes it. */
SPECIALISED void each_line(struct reduction job, const struct converter *converter) {
  for (uint64_t at = 0; job.count - at >= LINE; at += LINE)
    any_line(job.dtype, converter, &job, at, LINE);
}

/* A line stays in registers only if the job's fields are constants, so the most common job is
 * specialised. */
SPECIALISED void whole_lines(struct reduction job, const struct converter *converter) {
  if (job.dtype != COORD_F32 || job.op != REDUCE_SUM || job.source_count != 2) {
    each_line(job, converter);
    return;
  }
  const void *pair[] = {job.sources[0], job.sources[1]};
  each_line((struct reduction){.dtype = COORD_F32,
                               .op = REDUCE_SUM,
                               .count = job.count,
                               .source_count = 2,
                               .sources = pair,
                               .out = job.out},
            NULL);
}

#ifdef __x86_64__
#include <immintrin.h>

#define AVX2 __attribute__((target("avx2,f16c")))
#define AVX512 __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,f16c")))

AVX2 static void widen_by_8(float *line, const char *halves) {
  for (size_t i = 0; i < LINE; i += 8)
    _mm256_storeu_ps(line + i, _mm256_cvtph_ps(_mm_loadu_si128((const void *)(halves + 2 * i))));
}

AVX2 static void narrow_by_8(char *halves, const float *line) {
  for (size_t i = 0; i < LINE; i += 8)
    _mm_storeu_si128((void *)(halves + 2 * i),
                     _mm256_cvtps_ph(_mm256_loadu_ps(line + i), _MM_FROUND_TO_NEAREST_INT));
}

AVX512 static void widen_by_16(float *line, const char *halves) {
  for (size_t i = 0; i < LINE; i += 16)
    _mm512_storeu_ps(line + i, _mm512_cvtph_ps(_mm256_loadu_si256((const void *)(halves + 2 * i))));
}

AVX512 static void narrow_by_16(char *halves, const float *line) {
  for (size_t i = 0; i < LINE; i += 16)
    _mm256_storeu_si256((void *)(halves + 2 * i),
                        _mm512_cvtps_ph(_mm512_loadu_ps(line + i), _MM_FROUND_TO_NEAREST_INT));
}

AVX2 static void with_avx2(const struct reduction *job) {
  static const struct converter converter = {widen_by_8, narrow_by_8};
  whole_lines(*job, &converter);
}

AVX512 static void with_avx512(const struct reduction *job) {
  static const struct converter converter = {widen_by_16, narrow_by_16};
  whole_lines(*job, &converter);
}

/* Every processor with AVX2 has F16C. */
enum reduce_path reduce_best_path(void) {
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
    return REDUCE_AVX512;
  return __builtin_cpu_supports("avx2") ? REDUCE_AVX2 : REDUCE_PORTABLE;
}
#else
enum reduce_path reduce_best_path(void) {
  return REDUCE_PORTABLE;
}
#endif

static wide_integer integer_at(const struct reduction *job, size_t partial, const void *source,
                               uint64_t i) {
  wide_integer wide = 0;
  if (job->from_partials && partial == sizeof wide) {
    memcpy(&wide, (const char *)source + i * sizeof wide, sizeof wide);
    return wide;
  }
  uint64_t bits = element_integer(job->from_partials ? COORD_I64 : job->dtype, source, i);
  return job->dtype == COORD_U64 ? (wide_integer)bits : (int64_t)bits;
}

/* Long division, in digits of 32 bits. The quotient is known to fit. */
static uint64_t quotient(wide_integer sum, uint32_t members) {
  wide_integer size = sum < 0 ? -sum : sum;
  uint64_t upper = (uint64_t)(size >> 32);
  uint64_t result = (upper / members) << 32 | ((upper % members) << 32 | (uint32_t)size) / members;
  return sum < 0 ? -result : result;
}

static void mean_of_integers(const struct reduction *job, size_t partial) {
  for (uint64_t i = 0; i < job->count; i++) {
    wide_integer sum = 0;
    for (size_t j = 0; j < job->source_count; j++)
      sum += integer_at(job, partial, job->sources[j], i);
    if (!job->to_partials)
      element_set_integer(job->dtype, job->out, i, quotient(sum, job->members));
    else if (partial == sizeof sum)
      memcpy((char *)job->out + i * sizeof sum, &sum, sizeof sum);
    else
      element_set_integer(COORD_I64, job->out, i, (uint64_t)sum);
  }
}

static void portably(const struct reduction *job) {
  whole_lines(*job, NULL);
}

static void last_part(const struct reduction *job, size_t size) {
  any_line(job->dtype, NULL, job, job->count - size, size);
}

void tensor_reduce(const struct reduction *reduction, enum reduce_path path) {
  assert(reduction->source_count >= 1);
  void (*lines)(const struct reduction *job) = portably;
  if (reduction->op == REDUCE_MEAN && reduction->dtype != COORD_BOOL &&
      !coord_dtype_is_float(reduction->dtype)) {
    mean_of_integers(reduction, reduce_partial_size(reduction->dtype, REDUCE_MEAN));
    return;
  }
#ifdef __x86_64__
  if (path != REDUCE_PORTABLE)
    lines = path == REDUCE_AVX512 ? with_avx512 : with_avx2;
#endif
  lines(reduction);
  if (reduction->count % LINE)
    last_part(reduction, reduction->count % LINE);
}
