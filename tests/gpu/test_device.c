/* Tensors on whichever device plug-in is loaded, against the same work done on the host. */
#include "base/compare.h"
#include "base/dtype.h"
#include "core/primitives/gossip/average.h"
#include "tensor/bundle.h"
#include "tensor/host_mirror.h"
#include "tensor/reduce.h"
#include "tensor/tensor.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

#define OK(call)                                                                                   \
  do {                                                                                             \
    if ((call) != COORD_OK)                                                                        \
      fail_msg("%s", coord_error_message());                                                       \
  } while (0)

/* Declares `dtype`, `count` and `start`. */
#define EACH_CASE                                                                                  \
  for (coord_dtype dtype = 0; dtype <= COORD_F64; dtype++)                                         \
    for (const uint64_t *count = lengths; count != lengths + sizeof lengths / 8; count++)          \
      for (uint64_t start = 0; start < 2; start++)

enum { EXIT_SKIPPED = 77 };

static const uint64_t lengths[] = {1, 15, 16, 1031};
static coord_device *gpu;

static uint64_t next_random(void) {
  static uint64_t state = 1;
  state = state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
  return state ^ state >> 29;
}

static uint64_t bytes_of(const coord_tensor *tensor) {
  return tensor->count * coord_dtype_size(tensor->dtype);
}

/* Floats are small whole numbers with `tame`, so that fused and plain arithmetic agree. */
static coord_tensor *random_tensor(coord_dtype dtype, uint64_t count, bool tame) {
  static const double odd[] = {NAN, INFINITY, -INFINITY, -0.0, 0.0};
  coord_tensor *tensor = NULL;
  OK(coord_tensor_new(dtype, 1, &count, &tensor));
  for (uint64_t i = 0; i < bytes_of(tensor); i++)
    tensor->data[i] = (char)(dtype == COORD_BOOL ? next_random() % 3 : next_random() >> 8);
  for (uint64_t i = 0; i < count && coord_dtype_is_float(dtype); i++) {
    uint64_t pick = next_random() % 64;
    if (pick < 5 || tame)
      OK(coord_tensor_set(tensor, i, coord_scalar_float(pick < 5 ? odd[pick] : (double)pick - 30)));
  }
  return tensor;
}

/* A copy on the GPU that begins `start` elements into its memory, with guards on both sides. */
struct placed {
  coord_tensor *whole, *view;
  uint64_t start;
};

static struct placed place(const coord_tensor *tensor, uint64_t start) {
  struct placed placed = {.start = start};
  uint64_t count = start + tensor->count + 16;
  OK(coord_tensor_new_on(gpu, tensor->dtype, 1, &count, &placed.whole));
  OK(coord_tensor_wrap_on(gpu, placed.whole->stream, tensor->dtype, 1, &tensor->count,
                          placed.whole->data + start * coord_dtype_size(tensor->dtype),
                          &placed.view));
  OK(coord_tensor_copy(placed.view, tensor));
  return placed;
}

static void discard(struct placed placed) {
  coord_tensor_free(placed.view);
  coord_tensor_free(placed.whole);
}

/* The same bits, or unless `exact` a NaN for a NaN; and the guards are still zeros. */
static void check_placed(struct placed placed, const coord_tensor *expected, bool exact) {
  coord_tensor *back = NULL;
  size_t size = coord_dtype_size(expected->dtype);
  OK(coord_tensor_to(placed.whole, NULL, &back));
  for (uint64_t i = 0; i < back->count; i++) {
    bool guard = i - placed.start >= expected->count;
    coord_scalar got;
    coord_scalar wanted = {0};
    OK(coord_tensor_get(back, i, &got));
    if (!guard)
      OK(coord_tensor_get(expected, i - placed.start, &wanted));
    if (exact || !isnan(got.number) || !isnan(wanted.number))
      assert_memory_equal(back->data + i * size,
                          guard ? (char[8]){0} : expected->data + (i - placed.start) * size, size);
  }
  coord_tensor_free(back);
}

static void fill_scale_and_axpy_match_the_host(void **state) {
  EACH_CASE {
    coord_tensor *y = random_tensor(dtype, *count, true);
    coord_tensor *x = random_tensor(dtype, *count, true);
    struct placed far_y = place(y, start);
    struct placed far_x = place(x, *count % 2);
    coord_scalar a = coord_dtype_is_float(dtype) ? coord_scalar_float(-0.5) : coord_scalar_int(-3);
    assert_int_equal(coord_tensor_scale(far_y.view, a), coord_tensor_scale(y, a));
    assert_int_equal(coord_tensor_axpy(far_y.view, a, far_x.view), coord_tensor_axpy(y, a, x));
    assert_int_equal(coord_tensor_axpy(far_y.view, a, far_y.view), coord_tensor_axpy(y, a, y));
    check_placed(far_y, y, false);
    OK(coord_tensor_fill(x, coord_scalar_int(1)));
    OK(coord_tensor_fill(far_x.view, coord_scalar_int(1)));
    OK(coord_tensor_set(x, *count / 2, coord_scalar_int(0)));
    OK(coord_tensor_set(far_x.view, *count / 2, coord_scalar_int(0)));
    check_placed(far_x, x, true);
    discard(far_x);
    discard(far_y);
    coord_tensor_free(x);
    coord_tensor_free(y);
  }
}

static void tensors_that_overlap_in_part_are_refused(void **state) {
  coord_tensor *before = random_tensor(COORD_F32, 64, true);
  struct placed y = place(before, 1);
  coord_tensor *x = NULL;
  coord_value *both = NULL;
  OK(coord_tensor_wrap_on(gpu, y.whole->stream, COORD_F32, 1, &before->count, y.whole->data, &x));
  assert_int_equal(coord_tensor_copy(y.view, x), COORD_INVALID);
  assert_int_equal(coord_tensor_axpy(y.view, coord_scalar_int(1), x), COORD_INVALID);
  OK(coord_tensor_copy(y.view, y.view));
  check_placed(y, before, true);
  OK(coord_value_new(&both));
  for (int tied = 0; tied < 2; tied++) {
    coord_value_clear(both);
    OK(coord_value_add_list(both, 2));
    OK(coord_value_add_tensor(both, y.view));
    OK(coord_value_add_tensor(both, tied ? y.view : x));
    assert_int_equal(value_check_tensors(both), tied ? COORD_OK : COORD_INVALID);
  }
  coord_value_free(both);
  coord_tensor_free(x);
  coord_tensor_free(before);
  discard(y);
}

static void sums_and_elements_match_the_host(void **state) {
  EACH_CASE {
    coord_tensor *x = random_tensor(dtype, *count * (*count > 16 ? 151 : 1), true);
    coord_scalar got;
    coord_scalar wanted;
    for (uint64_t i = 0; start && i < x->count; i++)
      if (coord_tensor_get(x, i, &got) == COORD_OK && !isfinite(got.number))
        OK(coord_tensor_set(x, i, coord_scalar_int(7)));
    struct placed far = place(x, start);
    OK(coord_tensor_sum(far.view, &got));
    OK(coord_tensor_sum(x, &wanted));
    assert_int_equal(got.integer, wanted.integer);
    assert_true(got.number == wanted.number || (isnan(got.number) && isnan(wanted.number)));
    OK(coord_tensor_get(far.view, x->count - 1, &got));
    OK(coord_tensor_get(x, x->count - 1, &wanted));
    assert_memory_equal(&got.number, &wanted.number, sizeof got.number);
    discard(far);
    coord_tensor_free(x);
  }
}

static void check_reduction(coord_dtype dtype, uint64_t count, uint64_t start, enum reduce_op op) {
  static const enum combine_op ops[] = {COMBINE_SUM, COMBINE_MEAN, COMBINE_MIN, COMBINE_MAX};
  enum { INPUTS = 3 };
  coord_tensor *xs[INPUTS];
  struct placed far[INPUTS];
  struct span in[INPUTS];
  const void *sources[INPUTS];
  for (int i = 0; i < INPUTS; i++) {
    sources[i] = (xs[i] = random_tensor(dtype, count, false))->data;
    far[i] = place(xs[i], i == 1 ? start : 0);
    in[i] = tensor_span(i == 2 && start ? xs[i] : far[i].view);
  }
  OK(spans_combine(ops[op], dtype, count, in[1], INPUTS, in, NULL));
  tensor_reduce(
      &(struct reduction){dtype, op, .members = INPUTS, count, INPUTS, sources, xs[1]->data},
      REDUCE_PORTABLE);
  check_placed(far[1], xs[1], true);
  for (int i = 0; i < INPUTS; i++) {
    discard(far[i]);
    coord_tensor_free(xs[i]);
  }
}

static void reductions_give_the_bits_that_the_host_does(void **state) {
  EACH_CASE
  for (enum reduce_op op = 0; op < REDUCE_OPS; op++)
    check_reduction(dtype, *count, start, op);
}

static coord_value *value_of(coord_tensor *const *tensors, size_t count) {
  coord_value *value = NULL;
  OK(coord_value_new(&value));
  OK(coord_value_add_list(value, count));
  for (size_t i = 0; i < count; i++)
    OK(coord_value_add_tensor(value, tensors[i]));
  return value;
}

static void check_blend(coord_dtype dtype, size_t count, bool own_is_far) {
  coord_tensor *own = random_tensor(dtype, 77, true);
  coord_tensor *other = random_tensor(dtype, 77, true);
  coord_tensor *mixed = NULL;
  struct placed far = place(other, 1);
  struct placed result = place(own, 0);
  OK(coord_tensor_to(own, own_is_far ? gpu : NULL, &mixed));
  coord_value *values[] = {value_of(&other, 1), value_of(&far.view, 1), value_of(&own, 1),
                           value_of(&mixed, 1)};
  const coord_value *near[2 * MOST_INPUTS];
  const coord_value *anywhere[2 * MOST_INPUTS];
  double weights[2 * MOST_INPUTS];
  size_t culprit = 0;
  for (size_t i = 0; i < count; i++) {
    near[i] = values[0];
    anywhere[i] = values[i % 2];
    weights[i] = (double)(i % 4 + 1) / 8;
  }
  OK(weighted_average(values[2], 0.25, count, near, weights, &culprit));
  OK(weighted_average(values[3], 0.25, count, anywhere, weights, &culprit));
  OK(coord_tensor_copy(result.view, mixed));
  check_placed(result, own, false);
  for (size_t i = 0; i < 4; i++)
    coord_value_free(values[i]);
  discard(far);
  discard(result);
  coord_tensor_free(own);
  coord_tensor_free(other);
  coord_tensor_free(mixed);
}

static void mixing_matches_the_host_wherever_its_inputs_are(void **state) {
  for (coord_dtype dtype = COORD_F16; dtype <= COORD_F64; dtype++) {
    check_blend(dtype, 2, false);
    check_blend(dtype, 2, true);
    check_blend(dtype, MOST_INPUTS - 1, true);
    check_blend(dtype, MOST_INPUTS, true);
  }
}

static void check_same(const coord_tensor *far, const coord_tensor *expected) {
  coord_tensor *back = NULL;
  OK(coord_tensor_to(far, NULL, &back));
  assert_int_equal(back->count, expected->count);
  assert_true(memcmp(back->data, expected->data, bytes_of(back)) == 0);
  coord_tensor_free(back);
}

static void staging_keeps_every_byte_around_the_ends_of_its_buffers(void **state) {
  static const uint64_t sizes[] = {STAGE_BYTES - 1, 0, 1, STAGE_BYTES, 63, 2 * STAGE_BYTES + 1, 5};
  enum { COUNT = sizeof sizes / sizeof *sizes };
  coord_tensor *near[COUNT];
  coord_tensor *far[COUNT];
  for (size_t i = 0; i < COUNT; i++) {
    near[i] = random_tensor(COORD_U8, sizes[i], false);
    OK(coord_tensor_new_on(gpu, COORD_U8, 1, &sizes[i], &far[i]));
  }
  coord_value *from = value_of(near, COUNT);
  coord_value *to = value_of(far, COUNT);
  coord_value staged;
  bool equal = false;
  OK(values_copy_tensors(to, from));
  OK(value_stage(&staged, to, NULL));
  OK(values_equal(&staged, from, &equal));
  assert_true(equal);
  value_drop(&staged);
  coord_value_free(from);
  coord_value_free(to);
  for (size_t i = 0; i < COUNT; i++) {
    coord_tensor_free(near[i]);
    coord_tensor_free(far[i]);
  }
}

/* The caller's stream has a backlog each time, so a call that ignored it would come too soon. */
static void fill_late(void *stream, void *data, uint64_t count, uint64_t bits) {
  for (int left = 20; left >= 0; left--)
    OK(DEVICE_CALL(gpu, fill, stream, data, count, sizeof(int32_t), left ? 99 : bits));
}

static int64_t sum_of(const coord_tensor *tensor) {
  coord_scalar sum;
  OK(coord_tensor_sum(tensor, &sum));
  return sum.integer;
}

static void work_is_ordered_on_the_callers_stream(void **state) {
  const uint64_t count = 1 << 16;
  void *streams[2] = {NULL};
  OK(DEVICE_CALL(gpu, stream_new, &streams[1]));
  for (int i = 0; i < 2; i++) {
    void *data = NULL;
    coord_tensor *wrapped = NULL;
    coord_tensor *copy = NULL;
    coord_value *snapshot = NULL;
    OK(DEVICE_CALL(gpu, allocate, count * sizeof(int32_t), &data));
    OK(coord_tensor_wrap_on(gpu, streams[i], COORD_I32, 1, &count, data, &wrapped));
    fill_late(streams[i], data, count, 1);
    OK(coord_tensor_scale(wrapped, coord_scalar_int(2)));
    coord_value *value = value_of(&wrapped, 1);
    OK(coord_value_copy(value, &snapshot));
    fill_late(streams[i], data, count, 5);
    assert_int_equal(sum_of(wrapped), 5 * count);
    OK(coord_tensor_fill(wrapped, coord_scalar_int(0)));
    gpu->plugin->release(gpu->index, data);
    OK(coord_reader_tensor(&(coord_reader){snapshot, 1}, &copy));
    coord_value_free(snapshot);
    assert_int_equal(sum_of(copy), 2 * count);
    OK(coord_tensor_set_stream(copy, streams[i]));
    OK(coord_tensor_edit(copy, &data));
    fill_late(streams[i], data, count, 3);
    assert_int_equal(sum_of(copy), 3 * count);
    fill_late(streams[i], data, count, 4);
    coord_tensor_free(copy);
    coord_tensor_free(wrapped);
    coord_value_free(value);
    OK(device_wait(gpu));
  }
}

static void a_kept_value_never_changes(void **state) {
  coord_tensor *near = random_tensor(COORD_I64, 100, false);
  coord_tensor *tensors[2] = {NULL, near};
  coord_value *kept = NULL;
  OK(coord_tensor_to(near, gpu, &tensors[0]));
  coord_tensor_mark(tensors[0]);
  coord_value *value = value_of(tensors, 2);
  OK(coord_value_copy(value, &kept));
  OK(coord_tensor_fill(tensors[0], coord_scalar_int(0)));
  assert_int_equal(coord_value_add_nil(kept), COORD_INVALID);
  coord_value_clear(kept);
  for (int round = 0; round < 2; round++) {
    coord_reader reader = {kept, 1};
    for (int i = 0; i < 2; i++) {
      coord_tensor *read = NULL;
      OK(coord_reader_tensor(&reader, &read));
      assert_ptr_equal(coord_tensor_device(read), i ? NULL : gpu);
      assert_int_equal(read->marked, !i);
      check_same(read, near);
      OK(coord_tensor_scale(read, coord_scalar_int(3)));
      coord_tensor_free(read);
    }
  }
  coord_value_free(kept);
  coord_value_free(value);
  coord_tensor_free(tensors[0]);
  coord_tensor_free(near);
}

static void a_layout_that_does_not_fit_is_refused(void **state) {
  static const struct gpu_tensor misfits[] = {
      {1, COORD_F32, 0, 1, {64}}, {0, DTYPE_COUNT, 0, 1, {64}}, {0, COORD_F32, 0, 17, {64}},
      {0, COORD_F32, 0, 1, {0}},  {0, COORD_F32, 0, 1, {63}},   {0, COORD_F32, 0, 1, {65}}};
  static const struct gpu_tensor fitting = {0, COORD_F32, 0, 1, {64}};
  struct blob *block = NULL;
  coord_value joined = {0};
  const coord_value nil = {0};
  OK(device_allocate(gpu, FOR_TENSOR, TENSOR_ALIGN, &block));
  struct segment where = segment_at(span_over(gpu, block), TENSOR_ALIGN);
  for (size_t i = 0; i < COUNT_OF(misfits); i++)
    assert_int_equal(bundle_join(&joined, &nil, &misfits[i], &where, 1), COORD_INVALID);
  OK(bundle_join(&joined, &nil, &fitting, &where, 1));
  value_drop(&joined);
  blob_drop(block);
}

/* More than one kernel takes, at every alignment, with some between them that go alone. */
static void small_copies_share_kernels_and_keep_every_byte(void **state) {
  enum { COUNT = 2 * MOST_COPIES + 7 };
  coord_tensor *near[COUNT];
  struct placed from[COUNT];
  struct placed to[COUNT];
  struct move moves[COUNT];
  for (uint64_t i = 0; i < COUNT; i++) {
    uint64_t size = i % 140 == 5 ? SMALL_TENSOR + i / 140 : 1 + i * i % 1031;
    coord_tensor *other = random_tensor(COORD_U8, size, false);
    from[i] = place(near[i] = random_tensor(COORD_U8, size, false), i % 3 ? 0 : i % 17);
    to[i] = place(other, i % 5 ? 16 : i % 17);
    moves[i] = (struct move){tensor_span(to[i].view), tensor_span(from[i].view), size};
    coord_tensor_free(other);
  }
  OK(spans_copy(moves, COUNT));
  for (size_t i = 0; i < COUNT; i++) {
    check_placed(to[i], near[i], true);
    discard(from[i]);
    discard(to[i]);
    coord_tensor_free(near[i]);
  }
}

static void inputs_on_the_host_are_combined_across_the_ends_of_buffers(void **state) {
  const uint64_t count = STAGE_BYTES / sizeof(int32_t) + 5;
  coord_tensor *xs[] = {random_tensor(COORD_I32, count, false),
                        random_tensor(COORD_I32, count, false),
                        random_tensor(COORD_I32, count, false)};
  coord_tensor *far = NULL;
  OK(coord_tensor_to(xs[1], gpu, &far));
  struct span in[] = {tensor_span(xs[0]), tensor_span(far), tensor_span(xs[2])};
  OK(spans_combine(COMBINE_SUM, COORD_I32, count, in[1], COUNT_OF(in), in, NULL));
  OK(coord_tensor_axpy(xs[1], coord_scalar_int(1), xs[0]));
  OK(coord_tensor_axpy(xs[1], coord_scalar_int(1), xs[2]));
  check_same(far, xs[1]);
  coord_tensor_free(far);
  for (size_t i = 0; i < COUNT_OF(in); i++)
    coord_tensor_free(xs[i]);
}

/* The driver's number for the allocation that it then frees. */
static uint64_t allocate_once(enum purpose purpose, uint64_t size) {
  struct blob *blob = NULL;
  struct extent extent = {0};
  OK(device_allocate(gpu, purpose, size, &blob));
  OK(DEVICE_CALL(gpu, locate, blob->data, &extent));
  blob_drop(blob);
  OK(device_wait(gpu));
  return extent.id;
}

static void freed_memory_is_used_again_however_much_is_alive(void **state) {
  const uint64_t large = CACHE_BYTES + 1;
  struct blob *alive = NULL;
  cache_empty(gpu);
  allocate_once(FOR_TENSOR, 100);
  uint64_t model = allocate_once(FOR_IMPORT, large);
  allocate_once(FOR_TENSOR, 100);
  assert_int_equal(allocate_once(FOR_IMPORT, large), model);
  caches_sweep();
  assert_true(caches_overfull());
  OK(device_allocate(gpu, FOR_TENSOR, large, &alive));
  cache_empty(gpu);
  uint64_t small = allocate_once(FOR_TENSOR, 3 << 20);
  assert_int_equal(allocate_once(FOR_TENSOR, 4 << 20), small);
  blob_drop(alive);
  assert_int_equal(gpu->cache.bytes, 4 << 20);
  assert_int_not_equal(allocate_once(FOR_TRANSFER, large), model);
  caches_sweep();
  caches_sweep();
  assert_false(caches_overfull());
  assert_true(gpu->cache.bytes <= CACHE_BYTES);
}

static void a_program_built_before_the_last_counters_still_gets_the_rest(void **state) {
  coord_device_stats stats = {.size = offsetof(coord_device_stats, copied), .copied = 77};
  OK(coord_device_stats_get(&stats));
  assert_int_equal(stats.copied, 77);
  assert_int_not_equal(stats.sent[COORD_PATH_STAGED], 0);
}

static void tied_tensors_share_one_mirror(void **state) {
  coord_tensor *near = random_tensor(COORD_I32, 9, false);
  coord_tensor *tensors[3];
  coord_value *mirror = NULL;
  coord_item items[3];
  OK(coord_tensor_to(near, gpu, &tensors[0]));
  OK(coord_tensor_to(near, gpu, &tensors[1]));
  tensors[2] = tensors[0];
  coord_value *value = value_of(tensors, 3);
  OK(value_host_mirror(value, &mirror));
  coord_reader reader = {mirror, 1};
  for (int i = 0; i < 3; i++) {
    OK(coord_reader_next(&reader, &items[i]));
    assert_memory_equal(items[i].data, near->data, items[i].size);
  }
  assert_ptr_equal(items[0].data, items[2].data);
  memset((char *)items[1].data, 0, items[1].size);
  OK(values_copy_tensors(value, mirror));
  assert_int_equal(sum_of(tensors[1]), 0);
  check_same(tensors[0], near);
  coord_value_free(mirror);
  coord_value_free(value);
  coord_tensor_free(tensors[0]);
  coord_tensor_free(tensors[1]);
  coord_tensor_free(near);
}

static void tensors_move_between_two_gpus(void **state) {
  coord_device *second = NULL;
  coord_tensor *here = NULL;
  coord_tensor *there = NULL;
  if (coord_device_count() < 2)
    skip();
  coord_tensor *near = random_tensor(COORD_F64, 999, false);
  OK(coord_device_find("cuda:1", &second));
  OK(coord_tensor_to(near, gpu, &here));
  OK(coord_tensor_to(here, second, &there));
  assert_int_equal(coord_tensor_axpy(here, coord_scalar_int(1), there), COORD_MISMATCH);
  OK(coord_tensor_fill(here, coord_scalar_int(0)));
  coord_tensor_free(here);
  check_same(there, near);
  coord_tensor_free(there);
  coord_tensor_free(near);
}

static void host_memory_cannot_be_wrapped_as_a_gpus(void **state) {
  float memory[4];
  coord_tensor *tensor = NULL;
  assert_int_equal(coord_tensor_wrap_on(gpu, NULL, COORD_F32, 1, &(uint64_t){4}, memory, &tensor),
                   COORD_INVALID);
  assert_non_null(strstr(coord_error_message(), "not on cuda:0"));
  OK(coord_tensor_wrap_on(gpu, NULL, COORD_F32, 1, &(uint64_t){0}, NULL, &tensor));
  assert_int_equal(sum_of(tensor), 0);
  coord_tensor_free(tensor);
}

/* The device's lock is held at the fork, as it may be by another thread. */
static void a_forked_child_leaves_the_gpu_alone_and_is_told_why(void **state) {
  coord_tensor *inherited = NULL;
  coord_scalar sum;
  int status = 0;
  OK(coord_tensor_new_on(gpu, COORD_F32, 1, &(uint64_t){4}, &inherited));
  gpu->lock(gpu, true);
  pid_t child = fork();
  if (child == 0) {
    gpu->plugin = NULL;
    bool told = coord_tensor_sum(inherited, &sum) == COORD_NOT_FOUND;
    coord_tensor_free(inherited);
    _exit(!told || coord_device_find("cuda:0", &gpu) != COORD_NOT_FOUND ||
          !strstr(coord_error_message(), "forked"));
  }
  gpu->lock(gpu, false);
  assert_int_equal(waitpid(child, &status, 0), child);
  assert_int_equal(status, 0);
  coord_tensor_free(inherited);
}

static void all_memory_has_been_given_back(void **state) {
  coord_device_stats stats = {.size = sizeof stats};
  OK(device_wait(gpu));
  OK(coord_device_stats_get(&stats));
  assert_int_equal(stats.held, 0);
}

/* With `count` it only prints how many GPUs there are, or why there is none. */
int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(fill_scale_and_axpy_match_the_host),
      cmocka_unit_test(tensors_that_overlap_in_part_are_refused),
      cmocka_unit_test(sums_and_elements_match_the_host),
      cmocka_unit_test(reductions_give_the_bits_that_the_host_does),
      cmocka_unit_test(mixing_matches_the_host_wherever_its_inputs_are),
      cmocka_unit_test(staging_keeps_every_byte_around_the_ends_of_its_buffers),
      cmocka_unit_test(work_is_ordered_on_the_callers_stream),
      cmocka_unit_test(a_kept_value_never_changes),
      cmocka_unit_test(a_layout_that_does_not_fit_is_refused),
      cmocka_unit_test(small_copies_share_kernels_and_keep_every_byte),
      cmocka_unit_test(inputs_on_the_host_are_combined_across_the_ends_of_buffers),
      cmocka_unit_test(freed_memory_is_used_again_however_much_is_alive),
      cmocka_unit_test(a_program_built_before_the_last_counters_still_gets_the_rest),
      cmocka_unit_test(tied_tensors_share_one_mirror),
      cmocka_unit_test(tensors_move_between_two_gpus),
      cmocka_unit_test(host_memory_cannot_be_wrapped_as_a_gpus),
      cmocka_unit_test(a_forked_child_leaves_the_gpu_alone_and_is_told_why),
      cmocka_unit_test(all_memory_has_been_given_back)};
  if (coord_device_find("cuda:0", &gpu) != COORD_OK) {
    puts(coord_error_message());
    return EXIT_SKIPPED;
  }
  if (argc > 1 && strcmp(argv[1], "count") == 0)
    return printf("%d\n", coord_device_count()) < 0;
  return cmocka_run_group_tests(tests, NULL, NULL);
}
