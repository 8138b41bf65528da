/* The network operations, against their formulas. */
#include <coord/dense.h>

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define OK(call) assert_int_equal(call, COORD_OK)
#define COUNT(...) (sizeof((float[]){__VA_ARGS__}) / sizeof(float))
#define VECTOR(...) tensor_of(1, (uint64_t[]){COUNT(__VA_ARGS__)}, (float[]){__VA_ARGS__})
#define EXPECT(tensor, ...) expect(tensor, COUNT(__VA_ARGS__), (float[]){__VA_ARGS__})

/* Every tensor that the tests make, to be freed at the end. */
enum { MOST_MADE = 256 };
static coord_tensor *made[MOST_MADE];
static size_t made_count;

static int free_tensors(void **state) {
  while (made_count)
    coord_tensor_free(made[--made_count]);
  return 0;
}

/* With no `values`, small whole numbers, whose products and sums are exact. */
static coord_tensor *tensor_of(size_t dims, const uint64_t *shape, const float *values) {
  uint64_t count = 1;
  for (size_t i = 0; i < dims; i++)
    count *= shape[i];
  assert_true(made_count < MOST_MADE);
  OK(coord_tensor_new(COORD_F32, dims, shape, &made[made_count]));
  coord_tensor *tensor = made[made_count++];
  for (uint64_t i = 0; i < count; i++) {
    double value = values ? values[i] : (double)((i * i + made_count) % 23) - 11;
    OK(coord_tensor_set(tensor, i, coord_scalar_float(value)));
  }
  return tensor;
}

static coord_tensor *matrix(uint64_t rows, uint64_t columns, const float *values) {
  return tensor_of(2, (uint64_t[]){rows, columns}, values);
}

static const float *floats(const coord_tensor *tensor) {
  return coord_tensor_data(tensor);
}

static void expect(const coord_tensor *tensor, size_t count, const float *values) {
  assert_int_equal(coord_tensor_count(tensor), count);
  for (size_t i = 0; i < count; i++)
    assert_true(fabsf(floats(tensor)[i] - values[i]) <= 1e-6F * fabsf(values[i]));
}

static void check_product(uint64_t rows, uint64_t inner, uint64_t columns, coord_transpose flip) {
  bool flip_a = flip & COORD_TRANSPOSE_A;
  bool flip_b = flip & COORD_TRANSPOSE_B;
  coord_tensor *a = matrix(flip_a ? inner : rows, flip_a ? rows : inner, NULL);
  coord_tensor *b = matrix(flip_b ? columns : inner, flip_b ? inner : columns, NULL);
  coord_tensor *out = matrix(rows, columns, NULL);
  OK(coord_dense_matmul(out, a, b, flip));
  for (uint64_t i = 0; i < rows; i++)
    for (uint64_t j = 0; j < columns; j++) {
      float sum = 0;
      for (uint64_t k = 0; k < inner; k++)
        sum += floats(a)[flip_a ? k * rows + i : i * inner + k] *
               floats(b)[flip_b ? j * inner + k : k * columns + j];
      assert_true(floats(out)[i * columns + j] == sum);
    }
}

static void products_match_a_plain_loop(void **state) {
  const uint64_t sizes[][3] = {{1, 1, 1},    {2, 3, 4}, {5, 64, 16},
                               {7, 131, 35}, {3, 0, 2}, {0, 2, 3}};
  for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++)
    for (coord_transpose flip = COORD_TRANSPOSE_NONE; flip <= COORD_TRANSPOSE_BOTH; flip++)
      check_product(sizes[i][0], sizes[i][1], sizes[i][2], flip);
}

static void a_product_refuses_wrong_shapes_and_its_own_factors(void **state) {
  coord_tensor *wide = matrix(2, 3, NULL);
  coord_tensor *square = matrix(2, 2, (float[]){1, 2, 3, 4});
  assert_int_equal(coord_dense_matmul(square, wide, wide, COORD_TRANSPOSE_A), COORD_MISMATCH);
  assert_non_null(
      strstr(coord_error_message(), "f32[2, 3] transposed by f32[2, 3] into f32[2, 2]"));
  assert_int_equal(coord_dense_matmul(square, VECTOR(1, 2), wide, 0), COORD_MISMATCH);
  assert_int_equal(coord_dense_matmul(square, square, square, 0), COORD_INVALID);
  assert_int_equal(coord_dense_matmul(square, wide, NULL, 0), COORD_INVALID);
  EXPECT(square, 1, 2, 3, 4);
}

static void only_f32_is_taken(void **state) {
  coord_tensor *doubles = NULL;
  OK(coord_tensor_new(COORD_F64, 0, NULL, &doubles));
  assert_int_equal(coord_dense_activate(doubles, COORD_TANH), COORD_INVALID);
  coord_tensor_free(doubles);
}

static void biases_add_to_rows_and_columns_sum(void **state) {
  coord_tensor *batch = matrix(2, 3, (float[]){1, 2, 3, 4, 5, 6});
  coord_tensor *bias = VECTOR(10, 20, 30);
  OK(coord_dense_add_bias(batch, bias));
  EXPECT(batch, 11, 22, 33, 14, 25, 36);
  OK(coord_dense_column_sums(bias, batch));
  EXPECT(bias, 25, 47, 69);
  assert_int_equal(coord_dense_add_bias(batch, VECTOR(1, 2)), COORD_MISMATCH);
}

static void a_dot_product_does_not_overflow_f32(void **state) {
  double dot = 0;
  OK(coord_dense_dot(VECTOR(0x1p100F, 0x1p100F), VECTOR(0x1p100F, 0x1p101F), &dot));
  assert_true(dot == 0x3p200);
}

static void tanh_is_accurate_at_every_size(void **state) {
  coord_tensor *x = VECTOR(0);
  for (int power = -400; power < 100; power++) {
    float value = powf(-1.25F, (float)power);
    OK(coord_tensor_fill(x, coord_scalar_float(value)));
    OK(coord_dense_activate(x, COORD_TANH));
    EXPECT(x, tanhf(value));
  }
}

static void activations_keep_nan_and_take_infinities(void **state) {
  coord_tensor *smooth = VECTOR(NAN, -INFINITY, INFINITY);
  coord_tensor *kinked = VECTOR(NAN, -INFINITY, 2);
  OK(coord_dense_activate(smooth, COORD_TANH));
  OK(coord_dense_activate(kinked, COORD_RELU));
  assert_true(isnan(floats(smooth)[0]) && floats(smooth)[1] == -1 && floats(smooth)[2] == 1);
  assert_true(isnan(floats(kinked)[0]) && floats(kinked)[1] == 0 && floats(kinked)[2] == 2);
}

static void gradients_pass_back_through_activations(void **state) {
  coord_tensor *gradient = VECTOR(4, 4);
  OK(coord_dense_activate_backward(gradient, VECTOR(0, 0.5F), COORD_TANH));
  EXPECT(gradient, 4, 3);
  OK(coord_dense_activate_backward(gradient, VECTOR(0, 0.5F), COORD_RELU));
  EXPECT(gradient, 0, 3);
}

static void rmsprop_divides_by_the_root_of_the_mean_square(void **state) {
  coord_optimizer options = {.size = sizeof options, .lr = 2, .beta2 = 0.75, .eps = 1};
  coord_tensor *weights = VECTOR(10, 10, 10);
  coord_tensor *square = VECTOR(0, 4, 0);
  OK(coord_dense_rmsprop(weights, VECTOR(6, -2, 0), square, &options));
  EXPECT(square, 9, 4, 0);
  EXPECT(weights, 7, 10 + 4.0F / 3, 10);
}

static void adam_moves_by_its_rate_under_a_steady_gradient(void **state) {
  coord_optimizer options = {sizeof options, 0.5, 0.9, 0.999, 1e-12};
  coord_tensor *weights = VECTOR(10, 10, 10);
  coord_tensor *mean = VECTOR(0, 0, 0);
  coord_tensor *square = VECTOR(0, 0, 0);
  for (int64_t step = 1; step <= 4; step++)
    OK(coord_dense_adam(weights, VECTOR(100, -0.01F, 0), mean, square, step, &options));
  EXPECT(weights, 8, 12, 10);
  assert_int_equal(coord_dense_adam(weights, mean, mean, square, 0, &options), COORD_INVALID);
}

static void optimizers_refuse_wrong_options(void **state) {
  const size_t size = sizeof(coord_optimizer);
  const coord_optimizer wrong[] = {{0, 1, 0, 0, 1},    {size, -1, 0, 0, 1},  {size, NAN, 0, 0, 1},
                                   {size, 1, 1, 0, 1}, {size, 1, 0, NAN, 1}, {size, 1, 0, 0, 0}};
  coord_tensor *weights = VECTOR(1);
  for (size_t i = 0; i < sizeof wrong / sizeof *wrong; i++)
    assert_int_equal(coord_dense_rmsprop(weights, VECTOR(1), VECTOR(0), &wrong[i]), COORD_INVALID);
  EXPECT(weights, 1);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(products_match_a_plain_loop),
      cmocka_unit_test(a_product_refuses_wrong_shapes_and_its_own_factors),
      cmocka_unit_test(only_f32_is_taken),
      cmocka_unit_test(biases_add_to_rows_and_columns_sum),
      cmocka_unit_test(a_dot_product_does_not_overflow_f32),
      cmocka_unit_test(tanh_is_accurate_at_every_size),
      cmocka_unit_test(activations_keep_nan_and_take_infinities),
      cmocka_unit_test(gradients_pass_back_through_activations),
      cmocka_unit_test(rmsprop_divides_by_the_root_of_the_mean_square),
      cmocka_unit_test(adam_moves_by_its_rate_under_a_steady_gradient),
      cmocka_unit_test(optimizers_refuse_wrong_options),
  };
  return cmocka_run_group_tests(tests, NULL, free_tensors);
}
