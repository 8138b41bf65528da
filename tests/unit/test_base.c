/* Values and their encoding, timers and tickets. */
#include "checks.h"

#include "base/compare.h"
#include "base/list.h"
#include "base/tickets.h"
#include "base/timers.h"

#include <math.h>
#include <stdlib.h>

static coord_value *new_value(void) {
  coord_value *value = NULL;
  OK(coord_value_new(&value));
  return value;
}

/* The first item of a value, after it has been packed. */
static coord_item packed_item(coord_value *value) {
  coord_value *copy = NULL;
  coord_item item;
  OK(coord_value_copy(value, &copy));
  OK(coord_reader_next(&(coord_reader){copy, 0}, &item));
  coord_value_free(copy);
  coord_value_clear(value);
  return item;
}

static void integers_around_every_power_of_two_survive(void **state) {
  coord_value *value = new_value();
  for (int bit = 0; bit < 64; bit++) {
    for (uint64_t near = -2; near != 3; near++) {
      uint64_t bits = (UINT64_C(1) << bit) + near;
      for (int side = 0; side < 2; side++, bits = -bits) {
        OK(coord_value_add_int(value, (int64_t)bits));
        assert_int_equal(packed_item(value).integer, bits);
      }
    }
  }
  coord_value_free(value);
}

static void floats_keep_their_bits_and_stay_floats(void **state) {
  const double numbers[] = {0, -0.0, 1, 0.1, 1e300, 5e-324, 0x1p-149, INFINITY, -INFINITY, NAN};
  coord_value *value = new_value();
  for (size_t i = 0; i < COUNT_OF(numbers); i++) {
    OK(coord_value_add_float(value, numbers[i]));
    coord_item item = packed_item(value);
    assert_int_equal(item.type, COORD_TYPE_FLOAT);
    assert_memory_equal(&item.number, &numbers[i], sizeof(double));
  }
  coord_value_free(value);
}

static void write_random(coord_value *value, uint64_t *seed, int depth) {
  static const char letters[70000] = "some\0bytes\xff";
  static const size_t sizes[] = {0, 1, 31, 32, 255, 256, 1024, 1025, sizeof letters};
  uint64_t kind = draw(seed) % (depth ? 9 : 7);
  uint64_t count = draw(seed) % 5;
  size_t size = sizes[draw(seed) % COUNT_OF(sizes)];
  coord_tensor *tensor = NULL;
  if (kind < 2) {
    OK(kind ? coord_value_add_bool(value, count % 2) : coord_value_add_nil(value));
  } else if (kind < 4) {
    int64_t integer = (int64_t)draw(seed) >> draw(seed) % 64;
    OK(kind == 2 ? coord_value_add_int(value, integer)
                 : coord_value_add_float(value, (double)integer / 3));
  } else if (kind < 6) {
    OK((kind == 4 ? coord_value_add_string(value, letters, size)
                  : coord_value_add_bytes(value, letters, size)));
  } else if (kind == 6) {
    OK(coord_tensor_new(draw(seed) % 2 ? COORD_F32 : COORD_U8, 2, (uint64_t[]){count, 3}, &tensor));
    OK(coord_tensor_fill(tensor, coord_scalar_int((int64_t)count)));
    OK(coord_value_add_tensor(value, tensor));
    coord_tensor_free(tensor);
  } else {
    OK((kind == 7 ? coord_value_add_list : coord_value_add_map)(value, count));
    for (uint64_t i = 0; i < count; i++) {
      if (kind == 8)
        OK(coord_value_add_int(value, (int64_t)i));
      write_random(value, seed, depth - 1);
    }
  }
}

static void random_values_survive_packing_and_copying(void **state) {
  uint64_t seed = 1;
  for (int i = 0; i < 1000; i++) {
    coord_value *value = new_value();
    coord_value *again = new_value();
    coord_value *packed = NULL;
    bool same[2] = {false, false};
    write_random(value, &seed, 4);
    OK(coord_value_copy(value, &packed));
    OK(coord_value_add_value(again, packed));
    OK(values_equal(value, packed, &same[0]));
    OK(values_equal(value, again, &same[1]));
    assert_true(same[0] && same[1] && value_size(again) == value_size(value));
    coord_value_free(value);
    coord_value_free(again);
    coord_value_free(packed);
  }
}

/* Whatever a damaged value gives its reader lies inside it. Returns whether it read to its end. */
static bool read_damaged(const char *bytes, size_t size) {
  coord_value value = {.bytes = bytes, .size = size};
  coord_reader reader = {&value, 0};
  coord_item item;
  while (coord_reader_next(&reader, &item) == COORD_OK)
    if (item.type == COORD_TYPE_STRING || item.type == COORD_TYPE_BYTES ||
        item.type == COORD_TYPE_TENSOR)
      assert_true(item.data >= bytes && item.size <= size - (size_t)(item.data - bytes));
  return coord_reader_skip(&(coord_reader){&value, 0}) == COORD_OK;
}

static void damaged_values_are_refused_or_read_within_bounds(void **state) {
  uint64_t seed = 2;
  int refused = 0;
  for (int i = 0; i < 3000; i++) {
    coord_value *value = new_value();
    write_random(value, &seed, 3);
    size_t size = value_size(value);
    char *bytes = malloc(size);
    value_pack(value, bytes);
    assert_true(read_damaged(bytes, size));
    assert_false(read_damaged(bytes, 1 + draw(&seed) % (size - 1)));
    for (int hits = 0; hits < 3; hits++)
      bytes[draw(&seed) % (VALUE_HEADER + value->draft->tree.size)] = (char)draw(&seed);
    refused += !read_damaged(bytes, size);
    free(bytes);
    coord_value_free(value);
  }
  assert_in_range(refused, 1000, 2999);
}

static void a_count_larger_than_its_bytes_is_malformed(void **state) {
  coord_value value = {.bytes = "\5\0\0\0\0\0\0\0\xdd\x7f\xff\xff\xff", .size = 13};
  FAILS(coord_reader_next(&(coord_reader){&value, 0}, &(coord_item){0}), COORD_INVALID,
        "malformed");
}

static void the_first_mistake_in_writing_sticks(void **state) {
  coord_value *value = new_value();
  coord_value *copy = NULL;
  OK(coord_value_add_map(value, 1));
  FAILS(coord_value_copy(value, &copy), COORD_INVALID, "incomplete");
  FAILS(coord_value_add_nil(value), COORD_INVALID, "cannot be the key");
  FAILS(coord_value_add_int(value, 1), COORD_INVALID, "");
  coord_value_clear(value);
  OK(coord_value_add_int(value, 1));
  FAILS(coord_value_add_int(value, 2), COORD_INVALID, "complete");
  coord_value_clear(value);
  for (int depth = 0; depth < COORD_MAX_NESTING; depth++)
    OK(coord_value_add_list(value, 1));
  FAILS(coord_value_add_list(value, 1), COORD_LIMIT, "128");
  coord_value_free(value);
}

static void maps_are_equal_in_any_order(void **state) {
  coord_value *maps[3];
  bool same = false;
  for (int i = 0; i < 3; i++) {
    OK(coord_value_add_map(maps[i] = new_value(), 2));
    for (int pair = 0; pair < 2; pair++) {
      OK(value_add_text(maps[i], pair == i % 2 ? "a" : "b"));
      OK(coord_value_add_int(maps[i], pair == i % 2 ? 1 : 2 + i / 2));
    }
  }
  OK(values_equal(maps[0], maps[1], &same));
  assert_true(same);
  OK(values_equal(maps[0], maps[2], &same));
  assert_false(same);
  for (int i = 0; i < 3; i++)
    coord_value_free(maps[i]);
}

enum { TIMERS = 200 };
static struct timer timers[TIMERS];
static uint64_t started_at[TIMERS]; /* the model: 0 for one that is not running */
static struct timers heap;

static void check_is_first(struct timer *timer) {
  size_t fired = (size_t)(timer - timers);
  assert_true(started_at[fired]);
  for (size_t i = 0; i < TIMERS; i++)
    assert_true(!started_at[i] || timers[i].deadline > timer->deadline ||
                (timers[i].deadline == timer->deadline && started_at[i] >= started_at[fired]));
  started_at[fired] = 0;
}

static void timers_fire_by_deadline_and_then_as_started(void **state) {
  uint64_t seed = 3;
  for (int64_t step = 1; step < 20000; step++) {
    size_t i = draw(&seed) % TIMERS;
    started_at[i] = draw(&seed) % 4 ? (uint64_t)step : 0;
    if (started_at[i])
      timer_start(&heap, &timers[i], step / 10 + (int64_t)(draw(&seed) % 30), check_is_first);
    else
      timer_stop(&heap, &timers[i]);
    timers_fire(&heap, step / 10);
    for (i = 0; i < TIMERS; i++)
      assert_true(started_at[i] ? timers[i].deadline > step / 10 : !timer_running(&timers[i]));
  }
}

static int restarts;

static void restart(struct timer *timer) {
  restarts++;
  timer_start(&heap, timer, 0, restart);
}

static void a_timer_that_restarts_itself_fires_once_a_call(void **state) {
  heap = (struct timers){0};
  timer_start(&heap, &(struct timer){0}, 0, restart);
  assert_true(timers_fire(&heap, 5));
  assert_int_equal(restarts, 1);
  assert_true(deadline_after(5, INFINITY) == NEVER && deadline_after(5, 1) == SECOND + 5);
}

static void a_withdrawn_ticket_is_never_valid_again(void **state) {
  struct tickets tickets = {0};
  uint64_t issued[1000];
  for (size_t i = 0; i < COUNT_OF(issued); i++) {
    OK(tickets_issue(&tickets, &issued[i], &issued[i]));
    if (i % 3)
      tickets_withdraw(&tickets, issued[i]);
    tickets_withdraw(&tickets, i % 3 ? issued[i] : 0);
  }
  for (size_t i = 0; i < COUNT_OF(issued); i++)
    assert_ptr_equal(tickets_find(&tickets, issued[i]), i % 3 ? NULL : &issued[i]);
  assert_null(tickets_find(&tickets, UINT64_MAX));
  assert_true(tickets.used < 340);
  tickets_free(&tickets);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(integers_around_every_power_of_two_survive),
      cmocka_unit_test(floats_keep_their_bits_and_stay_floats),
      cmocka_unit_test(random_values_survive_packing_and_copying),
      cmocka_unit_test(damaged_values_are_refused_or_read_within_bounds),
      cmocka_unit_test(a_count_larger_than_its_bytes_is_malformed),
      cmocka_unit_test(the_first_mistake_in_writing_sticks),
      cmocka_unit_test(maps_are_equal_in_any_order),
      cmocka_unit_test(timers_fire_by_deadline_and_then_as_started),
      cmocka_unit_test(a_timer_that_restarts_itself_fires_once_a_call),
      cmocka_unit_test(a_withdrawn_ticket_is_never_valid_again),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
