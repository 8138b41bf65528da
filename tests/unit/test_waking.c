/* A change on the hub costs nothing for the waits that it cannot end. */
#include "rig.h"

#include "core/hub/objects.h"

enum { MANY = 5000, WAITERS = 200 };

/* The linker sends the engine's calls here: each time that a request is put to wait, and each
 * index that is read from one. */
coord_status __real_request_wait(struct request *request, uint64_t scope, const void *key,
                                 size_t size);
coord_status __wrap_request_wait(struct request *request, uint64_t scope, const void *key,
                                 size_t size);
coord_status __real_request_wait_for_level(struct request *request, struct timers *levels,
                                           int64_t level);
coord_status __wrap_request_wait_for_level(struct request *request, struct timers *levels,
                                           int64_t level);
coord_status __real_object_check_index(const struct object *object, const char *noun, int64_t index,
                                       int64_t count);
coord_status __wrap_object_check_index(const struct object *object, const char *noun, int64_t index,
                                       int64_t count);

static unsigned waits, indices;

coord_status __wrap_request_wait(struct request *request, uint64_t scope, const void *key,
                                 size_t size) {
  waits += request->object != NULL;
  return __real_request_wait(request, scope, key, size);
}

coord_status __wrap_request_wait_for_level(struct request *request, struct timers *levels,
                                           int64_t level) {
  waits++;
  return __real_request_wait_for_level(request, levels, level);
}

coord_status __wrap_object_check_index(const struct object *object, const char *noun, int64_t index,
                                       int64_t count) {
  indices++;
  return __real_object_check_index(object, noun, index, count);
}

static int64_t numbers[MANY];

static coord_flags *open_flags(void) {
  coord_flags *flags = NULL;
  for (int64_t i = 0; i < MANY; i++)
    numbers[i] = i;
  OK(coord_flags_open(coordinator, "f", 2, MANY, false, NULL, &flags));
  waits = indices = 0;
  return flags;
}

static coord_cells row_0(int64_t first, size_t count) {
  return (coord_cells){numbers, 1, numbers + first, count};
}

static void await_and_free(coord_op *op) {
  OK(coord_op_wait(op));
  coord_op_free(op);
}

STAGED(a_wait_for_all_is_read_once_however_often_it_is_woken, .hosts = 1) {
  coord_flags *flags = open_flags();
  coord_op *op = NULL;
  OK(coord_flags_wait(flags, row_0(0, MANY), WITH(.async = &op), NULL));
  for (int64_t i = 0; i < MANY; i++)
    OK(coord_flags_set(flags, row_0(i, 1), NULL));
  await_and_free(op);
  assert_int_equal(indices, 1 + MANY + 2 * MANY);
}

STAGED(a_set_wakes_no_wait_for_any_of_other_flags, .hosts = 1) {
  coord_flags *flags = open_flags();
  coord_op *ops[WAITERS];
  for (int64_t i = 0; i < WAITERS; i++) {
    coord_cells cells = {numbers, 2, numbers + 2 * i, 2};
    OK(coord_flags_take(flags, i ? cells : row_0(MANY - 4500, 4500),
                        WITH(.async = &ops[i], .any = true), NULL));
  }
  for (int64_t i = 1; i < WAITERS; i++) {
    OK(coord_flags_set(flags, row_0(2 * i, 1), NULL));
    await_and_free(ops[i]);
  }
  OK(coord_flags_set(flags, row_0(MANY - 1, 1), NULL));
  await_and_free(ops[0]);
  assert_int_equal(waits, WAITERS);
}

STAGED(an_add_wakes_no_wait_for_a_higher_value, .hosts = 1) {
  coord_counters *counters = NULL;
  coord_op *ops[WAITERS];
  OK(coord_counters_open(coordinator, "n", 1, NULL, &counters));
  waits = 0;
  for (int64_t i = 0; i < WAITERS; i++)
    OK(coord_counters_wait_min(counters, 1000 * (i + 1), WITH(.async = &ops[i]), NULL));
  for (int64_t i = 0; i < WAITERS; i++) {
    OK(coord_counters_add(counters, 0, 1000, NULL, NULL));
    await_and_free(ops[i]);
  }
  assert_int_equal(waits, WAITERS);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_wait_for_all_is_read_once_however_often_it_is_woken),
      cmocka_unit_test(a_set_wakes_no_wait_for_any_of_other_flags),
      cmocka_unit_test(an_add_wakes_no_wait_for_a_higher_value),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
