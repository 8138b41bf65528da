/* Elements, arithmetic and mixing, for every dtype. */
#include "tensor/element.h"
#include "tensor/mix.h"

#include <coord/value.h>

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#define OK(call) assert_int_equal(call, COORD_OK)
#define INT coord_scalar_int
#define FLOAT coord_scalar_float

static coord_tensor *vector(coord_dtype dtype, uint64_t count) {
  coord_tensor *tensor = NULL;
  OK(coord_tensor_new(dtype, 1, &count, &tensor));
  return tensor;
}

static coord_scalar at(const coord_tensor *tensor, uint64_t index) {
  coord_scalar value;
  OK(coord_tensor_get(tensor, index, &value));
  return value;
}

static coord_scalar total(const coord_tensor *tensor) {
  coord_scalar sum;
  OK(coord_tensor_sum(tensor, &sum));
  return sum;
}

/* What reads back after `value` is stored. */
static coord_scalar stored(coord_dtype dtype, coord_scalar value) {
  coord_tensor *tensor = vector(dtype, 1);
  OK(coord_tensor_set(tensor, 0, value));
  coord_scalar result = at(tensor, 0);
  coord_tensor_free(tensor);
  return result;
}

static void every_dtype_fills_sets_copies_and_sums(void **state) {
  for (coord_dtype dtype = COORD_BOOL; dtype <= COORD_F64; dtype++) {
    coord_tensor *x = vector(dtype, 301);
    coord_tensor *y = vector(dtype, 301);
    OK(coord_tensor_fill(x, INT(1)));
    OK(coord_tensor_set(x, 7, FLOAT(0)));
    OK(coord_tensor_copy(y, x));
    assert_true(at(y, 7).number == 0 && at(y, 300).number == 1 && total(y).number == 300);
    assert_int_equal(total(y).is_integer, !coord_dtype_is_float(dtype));
    if (dtype != COORD_BOOL) {
      OK(coord_tensor_scale(y, FLOAT(3)));
      OK(coord_tensor_axpy(y, INT(2), x));
      OK(coord_tensor_axpy(y, INT(1), y));
      assert_true(at(y, 7).number == 0 && total(y).number == 3000);
    }
    coord_tensor_free(x);
    coord_tensor_free(y);
  }
}

static void an_empty_tensor_takes_every_operation(void **state) {
  coord_tensor *empty = vector(COORD_F32, 0);
  OK(coord_tensor_fill(empty, INT(1)));
  OK(coord_tensor_axpy(empty, INT(1), empty));
  OK(coord_tensor_copy(empty, empty));
  assert_true(total(empty).number == 0);
  assert_int_equal(coord_tensor_set(empty, 0, INT(1)), COORD_INVALID);
  coord_tensor_free(empty);
}

static void wide_integers_stay_exact(void **state) {
  const int64_t odd = (INT64_C(1) << 60) + 1;
  coord_tensor *tensor = vector(COORD_I64, 3);
  OK(coord_tensor_fill(tensor, INT(odd)));
  OK(coord_tensor_axpy(tensor, INT(1), tensor));
  assert_int_equal(total(tensor).integer, 6 * odd);
  coord_tensor_free(tensor);
  assert_int_equal(stored(COORD_U64, INT(-1)).integer, -1);
  assert_true(stored(COORD_U64, INT(-1)).number == 0x1p64);
  assert_int_equal(stored(COORD_U64, FLOAT(0x1p63)).integer, INT64_MIN);
  assert_int_equal(stored(COORD_I64, FLOAT(-0x1p63)).integer, INT64_MIN);
}

static void integer_arithmetic_wraps(void **state) {
  const struct {
    coord_dtype dtype;
    int64_t value, doubled;
  } cases[] = {{COORD_I8, 100, -56},
               {COORD_U8, 200, 144},
               {COORD_I32, INT32_MAX, -2},
               {COORD_I64, INT64_MAX, -2}};
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    coord_tensor *tensor = vector(cases[i].dtype, 2);
    OK(coord_tensor_fill(tensor, INT(cases[i].value)));
    OK(coord_tensor_scale(tensor, INT(2)));
    assert_int_equal(at(tensor, 1).integer, cases[i].doubled);
    coord_tensor_free(tensor);
  }
}

static void integers_refuse_what_they_cannot_hold(void **state) {
  const struct {
    coord_dtype dtype;
    coord_scalar value;
  } cases[] = {
      {COORD_BOOL, INT(2)},       {COORD_I8, INT(128)},       {COORD_I8, INT(-129)},
      {COORD_U8, INT(-1)},        {COORD_I32, FLOAT(1.5)},    {COORD_I32, FLOAT(0x1p31)},
      {COORD_I64, FLOAT(0x1p63)}, {COORD_I64, FLOAT(NAN)},    {COORD_I64, FLOAT(-INFINITY)},
      {COORD_U64, FLOAT(-1)},     {COORD_U64, FLOAT(0x1p64)}, {COORD_U64, FLOAT(0.5)}};
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    coord_tensor *tensor = vector(cases[i].dtype, 2);
    OK(coord_tensor_fill(tensor, INT(1)));
    assert_int_equal(coord_tensor_fill(tensor, cases[i].value), COORD_INVALID);
    assert_int_equal(coord_tensor_set(tensor, 0, cases[i].value), COORD_INVALID);
    assert_int_equal(coord_tensor_scale(tensor, FLOAT(0.5)), COORD_INVALID);
    assert_int_equal(total(tensor).integer, 2);
    coord_tensor_free(tensor);
  }
}

static void a_mismatch_shows_both_shapes(void **state) {
  coord_tensor *flat = vector(COORD_F32, 6);
  coord_tensor *wide = vector(COORD_F64, 6);
  coord_tensor *matrix = NULL;
  OK(coord_tensor_new(COORD_F32, 2, (uint64_t[]){2, 3}, &matrix));
  assert_int_equal(coord_tensor_copy(flat, matrix), COORD_MISMATCH);
  assert_non_null(strstr(coord_error_message(), "f32[6] and f32[2, 3]"));
  assert_int_equal(coord_tensor_axpy(flat, INT(1), wide), COORD_MISMATCH);
  assert_non_null(strstr(coord_error_message(), "f32[6] and f64[6]"));
  assert_int_equal(coord_tensor_copy(flat, NULL), COORD_INVALID);
  coord_tensor_free(flat);
  coord_tensor_free(wide);
  coord_tensor_free(matrix);
}

/* Each finite number survives, and what lies between two goes to the nearer, or to the even. */
static void check_rounding(coord_dtype dtype, uint16_t infinity) {
  for (uint16_t low = 0; low + 1 < infinity; low++) {
    uint16_t pair[2] = {low, (uint16_t)(low + 1)};
    double below = element_double(dtype, pair, 0);
    double above = element_double(dtype, pair, 1);
    double middle = (below + above) / 2;
    assert_true(below < above);
    assert_true(stored(dtype, FLOAT(-above)).number == -above);
    assert_true(stored(dtype, FLOAT(middle)).number == (low % 2 ? above : below));
    assert_true(stored(dtype, FLOAT(nextafter(middle, 0))).number == below);
    assert_true(stored(dtype, FLOAT(nextafter(middle, INFINITY))).number == above);
  }
  assert_true(isnan(stored(dtype, FLOAT(NAN)).number));
  assert_true(stored(dtype, FLOAT(-INFINITY)).number == -INFINITY);
  assert_true(stored(dtype, FLOAT(1e300)).number == INFINITY);
  assert_true(stored(dtype, FLOAT(1e-300)).number == 0);
}

static void halves_round_once_to_the_nearest_even(void **state) {
  check_rounding(COORD_F16, 0x7c00);
  check_rounding(COORD_BF16, 0x7f80);
  assert_true(f16_widen(1) == 0x1p-24F && f16_widen(0x3c00) == 1 && bf16_widen(0x3f80) == 1);
  assert_true(stored(COORD_F16, INT(65519)).number == 65504);
  assert_true(stored(COORD_F16, INT(65520)).number == INFINITY);
  const int64_t past_a_tie = (INT64_C(1) << 60) + (INT64_C(1) << 52) + 1;
  assert_true(stored(COORD_BF16, INT(past_a_tie)).number == 0x1.02p60);
  assert_true(stored(COORD_BF16, INT(-past_a_tie)).number == -0x1.02p60);
}

static void writing_a_received_tensor_leaves_the_value_alone(void **state) {
  coord_tensor *sent = vector(COORD_F32, 1 << 16);
  coord_value *value = NULL;
  coord_value *received = NULL;
  OK(coord_tensor_fill(sent, INT(1)));
  OK(coord_value_new(&value));
  OK(coord_value_add_tensor(value, sent));
  OK(coord_value_copy(value, &received));
  for (int writer = 0; writer < 5; writer++) {
    coord_tensor *tensor = NULL;
    OK(coord_reader_tensor(&(coord_reader){received, 0}, &tensor));
    assert_true(at(tensor, 0).number == 1);
    if (writer == 0)
      OK(coord_tensor_set(tensor, 0, INT(2)));
    else if (writer == 1)
      OK(coord_tensor_fill(tensor, INT(2)));
    else if (writer == 2)
      OK(coord_tensor_scale(tensor, INT(2)));
    else
      OK(coord_tensor_axpy(tensor, INT(1), writer == 3 ? tensor : sent));
    assert_true(at(tensor, 0).number == 2);
    coord_tensor_free(tensor);
  }
  coord_value_free(received);
  coord_value_free(value);
  coord_tensor_free(sent);
}

/* Mixing */

enum { MOST_INPUTS = 5 };

typedef void mixer(coord_dtype dtype, uint64_t count, void *y, double keep, size_t k,
                   const void *const *xs, const double *weights);

static double uniform(uint64_t *seed) {
  *seed = *seed * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
  return (double)(*seed >> 11) * 0x1p-53;
}

/* Numbers in [-1, 1) and a few that are not finite, from `offset` bytes into an exact allocation.
 */
static char *random_array(coord_dtype dtype, uint64_t count, size_t offset, uint64_t *seed) {
  const double rare[] = {NAN, INFINITY, -INFINITY};
  size_t size = coord_dtype_size(dtype);
  char *memory = malloc(offset + count * size);
  assert_non_null(memory);
  for (uint64_t i = 0; i < count; i++) {
    size_t kind = (size_t)(uniform(seed) * 100);
    double value = kind < 3 ? rare[kind] : 2 * uniform(seed) - 1;
    OK(element_encode(dtype, FLOAT(value), memory + offset + i * size));
  }
  return memory + offset;
}

static void check_close(coord_dtype dtype, double found, double expected) {
  /* The error of the sum, and for a half that of one rounding too. */
  double allowed = dtype == COORD_F64 ? 1e-14 : 2e-6;
  if (dtype == COORD_F16 || dtype == COORD_BF16)
    allowed += fabs(expected) * (dtype == COORD_F16 ? 0x1p-11 : 0x1p-8);
  if (isnan(expected))
    assert_true(isnan(found));
  else if (isinf(expected))
    assert_true(found == expected);
  else
    assert_true(fabs(found - expected) <= allowed);
}

static void check_mix(mixer *mix, coord_dtype dtype, uint64_t count, size_t k, uint64_t seed) {
  size_t offset = 1 + seed % 8;
  const void *xs[MOST_INPUTS];
  double weights[MOST_INPUTS];
  double keep = uniform(&seed);
  for (size_t j = 0; j < k; j++) {
    xs[j] = random_array(dtype, count, offset + j, &seed);
    weights[j] = 2 * uniform(&seed) - 1;
  }
  char *before = random_array(dtype, count, offset, &(uint64_t){seed});
  char *y = random_array(dtype, count, offset, &seed);
  mix(dtype, count, y, keep, k, xs, weights);
  for (uint64_t i = 0; i < count; i++) {
    double expected = keep * element_double(dtype, before, i);
    for (size_t j = 0; j < k; j++)
      expected += weights[j] * element_double(dtype, xs[j], i);
    check_close(dtype, element_double(dtype, y, i), expected);
  }
  for (size_t j = 0; j < k; j++)
    free((char *)xs[j] - offset - j);
  free(before - offset);
  free(y - offset);
}

static void both_mixes_match_a_plain_sum_at_any_length_and_alignment(void **state) {
  const uint64_t counts[] = {0, 1, 3, 15, 16, 17, 31, 32, 33, 64, 97, 1021};
  uint64_t seed = 1;
  for (coord_dtype dtype = COORD_F16; dtype <= COORD_F64; dtype++)
    for (size_t c = 0; c < sizeof counts / sizeof *counts; c++)
      for (size_t k = 0; k <= MOST_INPUTS; k++, seed++) {
        check_mix(tensor_mix, dtype, counts[c], k, seed);
        check_mix(tensor_mix_portable, dtype, counts[c], k, seed);
      }
}

/* These weights make exact products, so fusing changes nothing, and they make many ties. */
static void both_mixes_round_every_half_alike(void **state) {
  enum { COUNT = 1 << 16 };
  static uint16_t x[COUNT];
  static uint16_t fast[COUNT];
  static uint16_t portable[COUNT];
  for (coord_dtype dtype = COORD_F16; dtype <= COORD_BF16; dtype++) {
    for (size_t i = 0; i < COUNT; i++) {
      fast[i] = portable[i] = (uint16_t)i;
      x[i] = (uint16_t)(i + 1);
    }
    tensor_mix(dtype, COUNT, fast, 1, 1, (const void *[]){x}, (double[]){0.5});
    tensor_mix_portable(dtype, COUNT, portable, 1, 1, (const void *[]){x}, (double[]){0.5});
    for (size_t i = 0; i < COUNT; i++) {
      if (isnan(element_double(dtype, portable, i)))
        assert_true(isnan(element_double(dtype, fast, i)));
      else
        assert_int_equal(fast[i], portable[i]);
    }
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_dtype_fills_sets_copies_and_sums),
      cmocka_unit_test(an_empty_tensor_takes_every_operation),
      cmocka_unit_test(wide_integers_stay_exact),
      cmocka_unit_test(integer_arithmetic_wraps),
      cmocka_unit_test(integers_refuse_what_they_cannot_hold),
      cmocka_unit_test(a_mismatch_shows_both_shapes),
      cmocka_unit_test(halves_round_once_to_the_nearest_even),
      cmocka_unit_test(writing_a_received_tensor_leaves_the_value_alone),
      cmocka_unit_test(both_mixes_match_a_plain_sum_at_any_length_and_alignment),
      cmocka_unit_test(both_mixes_round_every_half_alike),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
