/* Arithmetic on random views of one block gives what it gives on copies of them, or is INVALID and
 * changes nothing. */
#include "checks.h"

#include <coord/dense.h>
#include <coord/device.h>

enum { SIDE = 6, CELLS = SIDE * SIDE, BLOCK = 6 * CELLS, OPERANDS = 4, TRIALS = 4000 };

enum call { COPY, AXPY, MATMUL, ADD_BIAS, COLUMN_SUMS, BACKWARD, RMSPROP, ADAM, CALLS };

/* A letter for each operand: a matrix or a vector, in capitals if it is written. */
static const char *const operands[CALLS] = {"Mm", "Mm", "Mmm", "Mv", "Vm", "Mm", "MmM", "MmMM"};

static coord_status perform(enum call call, coord_tensor *const *t) {
  const coord_optimizer options = {sizeof options, 0.5, 0.9, 0.99, 1e-8};
  switch (call) {
  case COPY:
    return coord_tensor_copy(t[0], t[1]);
  case AXPY:
    return coord_tensor_axpy(t[0], coord_scalar_int(3), t[1]);
  case MATMUL:
    return coord_dense_matmul(t[0], t[1], t[2], COORD_TRANSPOSE_NONE);
  case ADD_BIAS:
    return coord_dense_add_bias(t[0], t[1]);
  case COLUMN_SUMS:
    return coord_dense_column_sums(t[0], t[1]);
  case BACKWARD:
    return coord_dense_activate_backward(t[0], t[1], COORD_TANH);
  case RMSPROP:
    return coord_dense_rmsprop(t[0], t[1], t[2], &options);
  default:
    return coord_dense_adam(t[0], t[1], t[2], t[3], 1, &options);
  }
}

/* Returns whether the call was refused. */
static bool try_views(enum call call, uint64_t *seed) {
  const char *kinds = operands[call];
  float block[BLOCK];
  float before[BLOCK];
  coord_tensor *views[OPERANDS] = {0};
  coord_tensor *copies[OPERANDS] = {0};
  uint64_t step = draw(seed) % 2 ? CELLS : 1;
  for (size_t i = 0; i < BLOCK; i++)
    before[i] = block[i] = (float)(draw(seed) % 9);
  for (size_t i = 0; kinds[i]; i++) {
    OK(coord_tensor_wrap(COORD_F32, strchr("Mm", kinds[i]) ? 2 : 1, (uint64_t[]){SIDE, SIDE},
                         block + draw(seed) % (BLOCK - CELLS) / step * step, &views[i]));
    OK(coord_tensor_to(views[i], NULL, &copies[i]));
  }
  OK(perform(call, copies));
  coord_status status = perform(call, views);
  if (status != COORD_OK) {
    FAILS(status, COORD_INVALID, "overlaps");
    assert_memory_equal(block, before, sizeof block);
  }
  for (size_t i = 0; kinds[i]; i++) {
    if (status == COORD_OK && strchr("MV", kinds[i]))
      assert_memory_equal(coord_tensor_data(views[i]), coord_tensor_data(copies[i]),
                          coord_tensor_count(views[i]) * sizeof(float));
    coord_tensor_free(views[i]);
    coord_tensor_free(copies[i]);
  }
  return status != COORD_OK;
}

static void views_give_the_numbers_that_copies_do_or_are_refused(void **state) {
  uint64_t seed = 17;
  for (enum call call = 0; call < CALLS; call++) {
    unsigned refused = 0;
    for (int trial = 0; trial < TRIALS; trial++)
      refused += try_views(call, &seed);
    assert_in_range(refused, call != COPY, call == COPY ? 0 : TRIALS * 9 / 10);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(views_give_the_numbers_that_copies_do_or_are_refused)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
