/* The reductions, on every path that this processor has, against a plain reference. */
#include "base/dtype.h"
#include "tensor/element.h"
#include "tensor/reduce.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>
#include <math.h>

enum { LONGEST = 259, SOURCES = 5, ROOM = 16 * (LONGEST + 2), UNTOUCHED = 0x5a };

__extension__ typedef __int128 wide;

static const uint64_t lengths[] = {0, 1, 7, 63, 64, 65, 128, LONGEST};
static uint64_t state = 1;

static uint64_t next_random(void) {
  state = state * 6364136223846793005 + 1442695040888963407;
  return state ^ state >> 29;
}

static void set_float(coord_dtype dtype, char *data, uint64_t i, double value) {
  if (dtype == COORD_F64)
    memcpy(data + i * sizeof value, &value, sizeof value);
  else
    element_set_single(dtype, data, i, (float)value);
}

/* Random bits, or for floats mostly numbers near enough to each other to round when added. */
static void fill(coord_dtype dtype, char *data, uint64_t count) {
  static const double odd[] = {NAN, -NAN, INFINITY, -INFINITY, 0.0, -0.0, 65504, 6e-8, 3e38};
  for (uint64_t i = 0; i < count * coord_dtype_size(dtype); i++)
    data[i] = (char)(dtype == COORD_BOOL && next_random() % 3 == 0 ? 0 : next_random() >> 40);
  for (uint64_t i = 0; i < count && coord_dtype_is_float(dtype); i++) {
    uint64_t choice = (next_random() >> 20) % 64;
    if (choice < sizeof odd / sizeof *odd)
      set_float(dtype, data, i, odd[choice]);
    else if (choice > 16)
      set_float(dtype, data, i, (double)(int32_t)(next_random() >> 20) / 3e8);
  }
}

static void expect_float(const struct reduction *job, uint64_t i, char *expected) {
  double result = element_double(job->dtype, job->sources[0], i);
  for (size_t j = 1; j < job->source_count; j++) {
    double x = element_double(job->dtype, job->sources[j], i);
    if (isnan(x) || (job->op == REDUCE_MIN && x < result) || (job->op == REDUCE_MAX && x > result))
      result = x;
    else if (job->op == REDUCE_SUM || job->op == REDUCE_MEAN)
      result = job->dtype == COORD_F64 ? result + x : (float)result + (float)x;
  }
  if (job->op == REDUCE_MEAN)
    result = job->dtype == COORD_F64 ? result / job->members : (float)result / (float)job->members;
  set_float(job->dtype, expected, i, isnan(result) ? NAN : result);
}

static void expect_integer(const struct reduction *job, uint64_t i, char *expected) {
  wide result = 0;
  for (size_t j = 0; j < job->source_count; j++) {
    uint64_t bits = element_integer(job->dtype, job->sources[j], i);
    wide x = job->dtype == COORD_U64 ? (wide)bits : (int64_t)bits;
    if (!j || (job->op == REDUCE_MIN && x < result) || (job->op == REDUCE_MAX && x > result))
      result = x;
    else if (job->op == REDUCE_SUM || job->op == REDUCE_MEAN)
      result += x;
  }
  result /= job->op == REDUCE_MEAN ? job->members : 1;
  element_set_integer(job->dtype, expected, i,
                      job->dtype == COORD_BOOL ? result != 0 : (uint64_t)result);
}

typedef void (*way)(struct reduction job, enum reduce_path path);

static void check_one(way reduce, struct reduction job, enum reduce_path path) {
  static char inputs[SOURCES][ROOM];
  static char out[ROOM];
  static char expected[ROOM];
  const void *sources[SOURCES];
  size_t skew = next_random() >> 61;
  for (size_t j = 0; j < job.source_count; j++) {
    char *source = inputs[j] + (next_random() >> 61);
    fill(job.dtype, source, job.count);
    sources[j] = source;
  }
  memset(out, UNTOUCHED, sizeof out);
  memset(expected, UNTOUCHED, sizeof expected);
  job.sources = sources;
  job.members = (uint32_t)job.source_count;
  job.out = out + skew;
  for (uint64_t i = 0; i < job.count; i++)
    (coord_dtype_is_float(job.dtype) ? expect_float : expect_integer)(&job, i, expected + skew);
  reduce(job, path);
  if (memcmp(out, expected, sizeof out) != 0)
    fail_msg("%s of %zu %s[%zu] differs on path %d", reduce_op_name(job.op), job.source_count,
             coord_dtype_name(job.dtype), (size_t)job.count, path);
}

static void check_all(way reduce) {
  for (enum reduce_path path = REDUCE_PORTABLE; path <= reduce_best_path(); path++)
    for (int dtype = 0; dtype < DTYPE_COUNT; dtype++)
      for (enum reduce_op op = REDUCE_SUM; op < REDUCE_OPS; op++)
        for (size_t i = 0; i < sizeof lengths / sizeof *lengths; i++)
          for (size_t sources = 1; sources <= SOURCES; sources++)
            check_one(reduce,
                      (struct reduction){.dtype = (coord_dtype)dtype,
                                         .op = op,
                                         .count = lengths[i],
                                         .source_count = sources},
                      path);
}

static void at_once(struct reduction job, enum reduce_path path) {
  tensor_reduce(&job, path);
}

static void in_place(struct reduction job, enum reduce_path path) {
  const void *sources[SOURCES];
  size_t own = job.source_count / 2;
  memcpy((void *)sources, (const void *)job.sources, job.source_count * sizeof *sources);
  sources[own] = memcpy(job.out, sources[own], job.count * coord_dtype_size(job.dtype));
  job.sources = sources;
  tensor_reduce(&job, path);
}

/* All but the last source, and the last alone, become partials; those pass one more stage. */
static void in_stages(struct reduction job, enum reduce_path path) {
  static char partials[3][ROOM];
  const void *both[] = {partials[0] + 1, partials[1] + 3};
  const void *one = partials[2] + 5;
  struct reduction stage = job;
  stage.to_partials = true;
  stage.source_count -= job.source_count > 1;
  stage.out = partials[0] + 1;
  tensor_reduce(&stage, path);
  stage.sources += job.source_count - 1;
  stage.source_count = 1;
  stage.out = partials[1] + 3;
  tensor_reduce(&stage, path);
  stage.from_partials = job.from_partials = true;
  stage.sources = both;
  stage.source_count = 1 + (job.source_count > 1);
  stage.out = partials[2] + 5;
  tensor_reduce(&stage, path);
  job.sources = &one;
  job.source_count = 1;
  tensor_reduce(&job, path);
}

static void every_path_gives_the_bits_of_the_reference(void **unused) {
  check_all(at_once);
}

static void the_result_may_replace_a_source(void **unused) {
  check_all(in_place);
}

static void stages_lose_nothing(void **unused) {
  check_all(in_stages);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(every_path_gives_the_bits_of_the_reference),
                                     cmocka_unit_test(the_result_may_replace_a_source),
                                     cmocka_unit_test(stages_lose_nothing)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
