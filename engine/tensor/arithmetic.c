/* Elements and whole-tensor arithmetic, for every dtype. Each call checks its arguments before it
 * calls coord_tensor_edit, and reads its other operand only afterwards, because editing may move
 * the memory of a tensor that is both operands. */
#include "tensor/checks.h"
#include "tensor/element.h"
#include "tensor/mix.h"

#include <inttypes.h>

static coord_scalar integer_result(coord_dtype dtype, uint64_t bits) {
  coord_scalar result = coord_scalar_int((int64_t)bits);
  if (dtype == COORD_U64)
    result.number = (double)bits;
  return result;
}

static coord_status check_index(const coord_tensor *tensor, uint64_t index) {
  if (index < tensor->count)
    return COORD_OK;
  return FAIL(COORD_INVALID, "index %" PRIu64 " is past the end of a tensor %s", index,
              TENSOR_TEXT(tensor));
}

coord_status coord_tensor_get(const coord_tensor *tensor, uint64_t index, coord_scalar *value) {
  if (!tensor || !value)
    return FAIL(COORD_INVALID, "coord_tensor_get needs a tensor, and somewhere to put the value");
  TRY(check_index(tensor, index));
  size_t size = coord_dtype_size(tensor->dtype);
  char element[ELEMENT_MAX];
  const char *at = tensor->device ? element : tensor->data + index * size;
  if (tensor->device)
    TRY(span_copy(span_on(NULL, element), span_at(tensor_span(tensor), index * size), size));
  if (coord_dtype_is_float(tensor->dtype))
    *value = coord_scalar_float(element_double(tensor->dtype, at, 0));
  else
    *value = integer_result(tensor->dtype, element_integer(tensor->dtype, at, 0));
  return COORD_OK;
}

coord_status coord_tensor_set(coord_tensor *tensor, uint64_t index, coord_scalar value) {
  if (!tensor)
    return FAIL(COORD_INVALID, "coord_tensor_set needs a tensor");
  TRY(check_index(tensor, index));
  TRY(coord_tensor_edit(tensor, NULL));
  struct span to = span_at(tensor_span(tensor), index * coord_dtype_size(tensor->dtype));
  char element[ELEMENT_MAX];
  TRY(element_encode(tensor->dtype, value, to.device ? element : to.data));
  return to.device ? span_fill(to, tensor->dtype, 1, element) : COORD_OK;
}

coord_status coord_tensor_fill(coord_tensor *tensor, coord_scalar value) {
  char pattern[ELEMENT_MAX * 32];
  if (!tensor)
    return FAIL(COORD_INVALID, "coord_tensor_fill needs a tensor");
  TRY(element_encode(tensor->dtype, value, pattern));
  TRY(coord_tensor_edit(tensor, NULL));
  if (tensor->device)
    return span_fill(tensor_span(tensor), tensor->dtype, tensor->count, pattern);
  size_t size = coord_dtype_size(tensor->dtype);
  for (size_t made = size; made < sizeof pattern; made *= 2)
    memcpy(pattern + made, pattern, made);
  char *to = tensor->data;
  uint64_t left = tensor->count * size;
  for (; left >= sizeof pattern; left -= sizeof pattern, to += sizeof pattern)
    memcpy(to, pattern, sizeof pattern);
  memcpy(to, pattern, left);
  return COORD_OK;
}

coord_status coord_tensor_copy(coord_tensor *y, const coord_tensor *x) {
  TRY(tensors_match("copy", y, x));
  TRY(coord_tensor_edit(y, NULL));
  if (y->device) /* on the CPU, memmove handles any overlap */
    TRY(tensors_apart_or_same("copy", y, x));
  return span_copy(tensor_span(y), tensor_span(x), y->count * coord_dtype_size(y->dtype));
}

/* y = keep * y + weight * x. Unsigned arithmetic wraps, to the same low bits as signed would. */
SPECIALISED void combine_as(coord_dtype dtype, uint64_t count, void *y, uint64_t keep,
                            const void *x, uint64_t weight) {
  for (uint64_t i = 0; i < count; i++) {
    uint64_t sum = keep * element_integer(dtype, y, i) + weight * element_integer(dtype, x, i);
    element_set_integer(dtype, y, i, sum);
  }
}

static void combine_integers(coord_tensor *y, int64_t keep, const coord_tensor *x, int64_t weight) {
  size_t size = coord_dtype_size(y->dtype);
  if (size == sizeof(uint8_t))
    combine_as(COORD_U8, y->count, y->data, (uint64_t)keep, x->data, (uint64_t)weight);
  else if (size == sizeof(int32_t))
    combine_as(COORD_I32, y->count, y->data, (uint64_t)keep, x->data, (uint64_t)weight);
  else
    combine_as(COORD_U64, y->count, y->data, (uint64_t)keep, x->data, (uint64_t)weight);
}

/* Makes `y` writable if it can be multiplied by `a`, whose field for that dtype is then set. */
static coord_status edit_with_factor(const char *operation, coord_tensor *y, coord_scalar *a) {
  if (y->dtype == COORD_BOOL)
    return FAIL(COORD_INVALID, "%s needs a tensor of numbers, not %s", operation, TENSOR_TEXT(y));
  if (a->is_integer)
    a->number = (double)a->integer;
  else if (!coord_dtype_is_float(y->dtype) && !scalar_is_whole(*a, &a->integer))
    return FAIL(COORD_INVALID, "%s of a tensor %s needs a 64-bit integer as its factor, not %.17g",
                operation, TENSOR_TEXT(y), a->number);
  return coord_tensor_edit(y, NULL);
}

/* y = a * y with no `x`, and otherwise y = y + a * x. */
static coord_status weigh_on_device(coord_tensor *y, coord_scalar a, const coord_tensor *x) {
  struct span in[] = {tensor_span(y), tensor_span(x ? x : y)};
  union number weights[] = {{.whole = 1}, {.whole = (uint64_t)a.integer}};
  if (coord_dtype_is_float(y->dtype)) {
    weights[0].real = 1;
    weights[1].real = a.number;
  }
  return spans_combine(COMBINE_WEIGH, y->dtype, y->count, in[0], x ? 2 : 1, in, weights + !x);
}

coord_status coord_tensor_scale(coord_tensor *y, coord_scalar a) {
  if (!y)
    return FAIL(COORD_INVALID, "coord_tensor_scale needs a tensor");
  TRY(edit_with_factor("scale", y, &a));
  if (y->device)
    return weigh_on_device(y, a, NULL);
  if (coord_dtype_is_float(y->dtype))
    tensor_mix(y->dtype, y->count, y->data, a.number, 0, NULL, NULL);
  else
    combine_integers(y, a.integer, y, 0);
  return COORD_OK;
}

coord_status coord_tensor_axpy(coord_tensor *y, coord_scalar a, const coord_tensor *x) {
  TRY(tensors_match("axpy", y, x));
  if (y->device != x->device)
    return FAIL(COORD_MISMATCH, "axpy needs tensors on one device, not on %s and %s",
                coord_device_name(y->device), coord_device_name(x->device));
  TRY(edit_with_factor("axpy", y, &a));
  TRY(tensors_apart_or_same("axpy", y, x));
  if (y->device)
    return weigh_on_device(y, a, x);
  const void *from = x->data;
  if (coord_dtype_is_float(y->dtype))
    tensor_mix(y->dtype, y->count, y->data, 1, 1, &from, &a.number);
  else
    combine_integers(y, 1, x, a.integer);
  return COORD_OK;
}

/* Four running sums, so that each addition need not wait for the one before. */
SPECIALISED double sum_floats(coord_dtype dtype, const void *data, uint64_t count) {
  double sums[4] = {0};
  uint64_t i = 0;
  for (; count - i >= 4; i += 4)
    for (size_t lane = 0; lane < 4; lane++)
      sums[lane] += element_double(dtype, data, i + lane);
  for (; i < count; i++)
    sums[0] += element_double(dtype, data, i);
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

static uint64_t sum_integers(const coord_tensor *tensor) {
  uint64_t sum = 0;
  for (uint64_t i = 0; i < tensor->count; i++)
    sum += element_integer(tensor->dtype, tensor->data, i);
  return sum;
}

coord_status coord_tensor_sum(const coord_tensor *tensor, coord_scalar *sum) {
  if (!tensor || !sum)
    return FAIL(COORD_INVALID, "coord_tensor_sum needs a tensor, and somewhere to put the sum");
  if (tensor->device) {
    union number total;
    TRY(span_sum(tensor_span(tensor), tensor->dtype, tensor->count, &total));
    *sum = coord_dtype_is_float(tensor->dtype) ? coord_scalar_float(total.real)
                                               : integer_result(tensor->dtype, total.whole);
  } else if (tensor->dtype == COORD_F32)
    *sum = coord_scalar_float(sum_floats(COORD_F32, tensor->data, tensor->count));
  else if (coord_dtype_is_float(tensor->dtype))
    *sum = coord_scalar_float(sum_floats(tensor->dtype, tensor->data, tensor->count));
  else
    *sum = integer_result(tensor->dtype, sum_integers(tensor));
  return COORD_OK;
}
