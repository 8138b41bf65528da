/* Small f32 networks. The code is plain C, so results do not depend on the processor's vector
 * instructions. */
#include <coord/dense.h>

#include "tensor/checks.h"

#include <inttypes.h>
#include <math.h>

/* A tensor's memory is aligned to its elements. */
static float *floats(const coord_tensor *tensor) {
  return (float *)(void *)tensor->data;
}

static coord_status check_f32(const char *operation, const coord_tensor *tensor) {
  if (!tensor)
    return FAIL(COORD_INVALID, "%s is missing a tensor", operation);
  if (tensor->dtype != COORD_F32)
    return FAIL(COORD_INVALID, "%s needs f32 tensors, not %s", operation, TENSOR_TEXT(tensor));
  if (tensor->device)
    return FAIL(COORD_INVALID, "%s needs tensors on the cpu, not on %s", operation,
                tensor->device->name);
  return COORD_OK;
}

static coord_status check_pair(const char *operation, const coord_tensor *a,
                               const coord_tensor *b) {
  TRY(check_f32(operation, a));
  TRY(check_f32(operation, b));
  return tensors_match(operation, a, b);
}

static coord_status check_matrix(const char *operation, const coord_tensor *tensor) {
  TRY(check_f32(operation, tensor));
  if (tensor->dims != 2)
    return FAIL(COORD_MISMATCH, "%s needs a matrix, not %s", operation, TENSOR_TEXT(tensor));
  return COORD_OK;
}

static coord_status check_row(const char *operation, const coord_tensor *matrix,
                              const coord_tensor *vector) {
  TRY(check_matrix(operation, matrix));
  TRY(check_f32(operation, vector));
  if (vector->dims != 1 || vector->count != matrix->shape[1])
    return FAIL(COORD_MISMATCH, "%s needs a vector as long as a row of %s, not %s", operation,
                TENSOR_TEXT(matrix), TENSOR_TEXT(vector));
  return COORD_OK;
}

/* A matrix, or its transpose. */
struct view {
  const float *data;
  uint64_t rows, columns;
  uint64_t down, across; /* elements to the next row, and to the next column */
};

static struct view view_of(const coord_tensor *matrix, bool transposed) {
  uint64_t rows = matrix->shape[0];
  uint64_t columns = matrix->shape[1];
  if (transposed)
    return (struct view){floats(matrix), columns, rows, 1, columns};
  return (struct view){floats(matrix), rows, columns, columns, 1};
}

enum { PANEL_ROWS = 64, PANEL_COLUMNS = 16 };

static uint64_t at_most(uint64_t count, uint64_t limit) {
  return count < limit ? count : limit;
}

/* It adds four at a time, which the compiler turns into one vector instruction. */
static void add_row(float *to, const float *row, uint64_t count) {
  uint64_t i = 0;
  for (; i + 4 <= count; i += 4) {
    float four[4] = {to[i] + row[i], to[i + 1] + row[i + 1], to[i + 2] + row[i + 2],
                     to[i + 3] + row[i + 3]};
    memcpy(to + i, four, sizeof four);
  }
  for (; i < count; i++)
    to[i] += row[i];
}

/* Adds to `out` what the panel of `b` with its corner at (top, left) contributes. The inner loop
 * vectorises if it has unit stride and a fixed length, so a panel that lacks them is copied and
 * padded. */
static void multiply_panel(float *out, struct view a, struct view b, uint64_t top, uint64_t left) {
  float copy[PANEL_ROWS][PANEL_COLUMNS];
  uint64_t rows = at_most(b.rows - top, PANEL_ROWS);
  uint64_t columns = at_most(b.columns - left, PANEL_COLUMNS);
  const float *panel = b.data + top * b.down + left * b.across;
  uint64_t down = b.down;
  if (b.across != 1 || columns < PANEL_COLUMNS) {
    memset(copy, 0, rows * sizeof *copy);
    for (uint64_t j = 0; j < columns; j++)
      for (uint64_t k = 0; k < rows; k++)
        copy[k][j] = panel[k * b.down + j * b.across];
    panel = (const float *)copy;
    down = PANEL_COLUMNS;
  }
  for (uint64_t i = 0; i < a.rows; i++) {
    float sums[PANEL_COLUMNS] = {0};
    for (uint64_t k = 0; k < rows; k++) {
      float factor = a.data[i * a.down + (top + k) * a.across];
#pragma GCC unroll 16
      for (size_t j = 0; j < PANEL_COLUMNS; j++)
        sums[j] += factor * panel[k * down + j];
    }
    add_row(out + i * b.columns + left, sums, columns);
  }
}

static coord_status check_product(const coord_tensor *out, const coord_tensor *a,
                                  const coord_tensor *b, coord_transpose transpose) {
  TRY(check_matrix("matmul", out));
  TRY(check_matrix("matmul", a));
  TRY(check_matrix("matmul", b));
  if ((unsigned)transpose > COORD_TRANSPOSE_BOTH)
    return FAIL(COORD_INVALID, "%d is not a coord_transpose", (int)transpose);
  struct view left = view_of(a, transpose & COORD_TRANSPOSE_A);
  struct view right = view_of(b, transpose & COORD_TRANSPOSE_B);
  if (left.columns != right.rows || out->shape[0] != left.rows || out->shape[1] != right.columns)
    return FAIL(COORD_MISMATCH, "matmul cannot multiply %s%s by %s%s into %s", TENSOR_TEXT(a),
                transpose & COORD_TRANSPOSE_A ? " transposed" : "", TENSOR_TEXT(b),
                transpose & COORD_TRANSPOSE_B ? " transposed" : "", TENSOR_TEXT(out));
  return COORD_OK;
}

coord_status coord_dense_matmul(coord_tensor *out, const coord_tensor *a, const coord_tensor *b,
                                coord_transpose transpose) {
  TRY(check_product(out, a, b, transpose));
  TRY(coord_tensor_edit(out, NULL));
  TRY(tensors_apart("matmul", out, a));
  TRY(tensors_apart("matmul", out, b));
  struct view left = view_of(a, transpose & COORD_TRANSPOSE_A);
  struct view right = view_of(b, transpose & COORD_TRANSPOSE_B);
  memset(out->data, 0, out->count * sizeof(float));
  for (uint64_t column = 0; out->count && column < right.columns; column += PANEL_COLUMNS)
    for (uint64_t row = 0; row < right.rows; row += PANEL_ROWS)
      multiply_panel(floats(out), left, right, row, column);
  return COORD_OK;
}

coord_status coord_dense_add_bias(coord_tensor *matrix, const coord_tensor *bias) {
  TRY(check_row("add_bias", matrix, bias));
  TRY(coord_tensor_edit(matrix, NULL));
  TRY(tensors_apart_or_same("add_bias", matrix, bias));
  for (uint64_t at = 0; at < matrix->count; at += bias->count)
    add_row(floats(matrix) + at, floats(bias), bias->count);
  return COORD_OK;
}

coord_status coord_dense_column_sums(coord_tensor *out, const coord_tensor *matrix) {
  TRY(check_row("column_sums", matrix, out));
  TRY(coord_tensor_edit(out, NULL));
  TRY(tensors_apart("column_sums", out, matrix));
  TRY(coord_tensor_fill(out, coord_scalar_int(0)));
  for (uint64_t at = 0; at < matrix->count; at += out->count)
    add_row(floats(out), floats(matrix) + at, out->count);
  return COORD_OK;
}

coord_status coord_dense_dot(const coord_tensor *a, const coord_tensor *b, double *dot) {
  TRY(check_pair("dot", a, b));
  if (!dot)
    return FAIL(COORD_INVALID, "coord_dense_dot needs somewhere to put the result");
  double sum = 0;
  for (uint64_t i = 0; i < a->count; i++)
    sum += (double)floats(a)[i] * floats(b)[i];
  *dot = sum;
  return COORD_OK;
}

static coord_status check_activation(coord_activation activation) {
  if (activation != COORD_TANH && activation != COORD_RELU)
    return FAIL(COORD_INVALID, "%d is not a coord_activation", (int)activation);
  return COORD_OK;
}

/* As accurate as tanhf, and quicker. Near 0, where the formula cancels, tanh(x) rounds to x. */
static float fast_tanh(float x) {
  if (fabsf(x) < 0x1p-13F)
    return x;
  double small = exp(-2.0 * fabsf(x));
  return copysignf((float)((1 - small) / (1 + small)), x);
}

/* This has no branch, because the signs of a layer's outputs cannot be predicted. */
static float zero_if(bool zero, float x) {
  uint32_t bits = 0;
  memcpy(&bits, &x, sizeof bits);
  bits &= (uint32_t)zero - 1;
  memcpy(&x, &bits, sizeof x);
  return x;
}

coord_status coord_dense_activate(coord_tensor *tensor, coord_activation activation) {
  TRY(check_f32("activate", tensor));
  TRY(check_activation(activation));
  TRY(coord_tensor_edit(tensor, NULL));
  float *x = floats(tensor);
  for (uint64_t i = 0; i < tensor->count; i++)
    x[i] = activation == COORD_TANH ? fast_tanh(x[i]) : zero_if(x[i] < 0, x[i]);
  return COORD_OK;
}

coord_status coord_dense_activate_backward(coord_tensor *gradient, const coord_tensor *output,
                                           coord_activation activation) {
  TRY(check_pair("activate_backward", gradient, output));
  TRY(check_activation(activation));
  TRY(coord_tensor_edit(gradient, NULL));
  TRY(tensors_apart_or_same("activate_backward", gradient, output));
  float *g = floats(gradient);
  const float *y = floats(output);
  for (uint64_t i = 0; i < gradient->count; i++)
    g[i] *= activation == COORD_TANH ? 1 - y[i] * y[i] : zero_if(!(y[i] > 0), 1);
  return COORD_OK;
}

static bool is_decay(double decay) {
  return decay >= 0 && decay < 1;
}

static coord_status check_optimizer(const char *operation, const coord_optimizer *options) {
  if (!options || options->size != sizeof *options)
    return FAIL(COORD_INVALID, "%s needs options that begin with their size", operation);
  if (!isfinite(options->lr) || options->lr < 0)
    return FAIL(COORD_INVALID, "%s needs an lr of at least 0, not %g", operation, options->lr);
  if (!isfinite(options->eps) || options->eps <= 0)
    return FAIL(COORD_INVALID, "%s needs an eps above 0, not %g", operation, options->eps);
  if (!is_decay(options->beta1) || !is_decay(options->beta2))
    return FAIL(COORD_INVALID, "%s needs betas of at least 0 and below 1, not %g", operation,
                is_decay(options->beta1) ? options->beta2 : options->beta1);
  return COORD_OK;
}

/* Makes the weights and the running means of an optimiser writable. */
static coord_status edit_all(const char *operation, coord_tensor *const *written, size_t count,
                             const coord_tensor *gradient) {
  for (size_t i = 0; i < count; i++) {
    TRY(coord_tensor_edit(written[i], NULL));
    TRY(tensors_apart_or_same(operation, written[i], gradient));
    for (size_t j = 0; j < i; j++)
      TRY(tensors_apart(operation, written[i], written[j]));
  }
  return COORD_OK;
}

/* Moves a running mean towards `sample`. The mean of a dead unit's gradient would sink into the
 * subnormals and stay there, where arithmetic is many times slower, so it is dropped to zero. */
static double follow(float *mean, double decay, double sample) {
  double moved = decay * *mean + (1 - decay) * sample;
  *mean = fabs(moved) < 0x1p-126 ? 0 : (float)moved;
  return moved;
}

coord_status coord_dense_rmsprop(coord_tensor *weights, const coord_tensor *gradient,
                                 coord_tensor *square, const coord_optimizer *options) {
  TRY(check_pair("rmsprop", weights, gradient));
  TRY(check_pair("rmsprop", weights, square));
  TRY(check_optimizer("rmsprop", options));
  TRY(edit_all("rmsprop", (coord_tensor *[]){weights, square}, 2, gradient));
  for (uint64_t i = 0; i < weights->count; i++) {
    double g = floats(gradient)[i];
    double size = sqrt(follow(floats(square) + i, options->beta2, g * g));
    floats(weights)[i] -= (float)(options->lr * g / (size + options->eps));
  }
  return COORD_OK;
}

static void step_adam(coord_tensor *weights, const float *gradient, float *mean, float *square,
                      double step, const coord_optimizer *options) {
  double rate = options->lr / (1 - pow(options->beta1, step));
  double unbias = 1 / (1 - pow(options->beta2, step));
  for (uint64_t i = 0; i < weights->count; i++) {
    double g = gradient[i];
    double direction = follow(mean + i, options->beta1, g);
    double size = sqrt(unbias * follow(square + i, options->beta2, g * g));
    floats(weights)[i] -= (float)(rate * direction / (size + options->eps));
  }
}

coord_status coord_dense_adam(coord_tensor *weights, const coord_tensor *gradient,
                              coord_tensor *mean, coord_tensor *square, int64_t step,
                              const coord_optimizer *options) {
  TRY(check_pair("adam", weights, gradient));
  TRY(check_pair("adam", weights, mean));
  TRY(check_pair("adam", weights, square));
  TRY(check_optimizer("adam", options));
  if (step < 1)
    return FAIL(COORD_INVALID, "adam counts its steps from 1, not %" PRId64, step);
  TRY(edit_all("adam", (coord_tensor *[]){weights, mean, square}, 3, gradient));
  step_adam(weights, floats(gradient), floats(mean), floats(square), (double)step, options);
  return COORD_OK;
}
