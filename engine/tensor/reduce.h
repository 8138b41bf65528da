/* The reductions of a team. Every path gives the same bits, on any processor.
 *
 * Sources are combined in their order. A reduction in stages passes *partials* between them, which
 * are wider than the dtype where that keeps it from rounding twice or from overflowing:
 *
 *     floats     f16 and bf16 go through f32. A NaN wins `min` and `max`, and a result that is a
 *                NaN is the positive quiet one.
 *     integers   A sum wraps around. A mean is exact, and then cut toward 0.
 *     bools      `sum` and `max` are "any"; `mean` and `min` are "all". */
#ifndef TENSOR_REDUCE_H
#define TENSOR_REDUCE_H

#include <coord/tensor.h>

enum reduce_op { REDUCE_SUM, REDUCE_MEAN, REDUCE_MIN, REDUCE_MAX, REDUCE_OPS };
enum reduce_path { REDUCE_PORTABLE, REDUCE_AVX2, REDUCE_AVX512 };

struct reduction {
  coord_dtype dtype;
  enum reduce_op op;
  bool from_partials, to_partials;
  uint32_t members; /* what a mean is divided by */
  uint64_t count;
  size_t source_count; /* 1 or more */
  const void *const *sources;
  void *out; /* apart from the sources, or exactly one of them that has its size */
};

/* "sum" and so on. */
const char *reduce_op_name(enum reduce_op op);

/* Returns the size of one partial. If that is the dtype's own size, elements serve as partials. */
size_t reduce_partial_size(coord_dtype dtype, enum reduce_op op);

/* The widest path that this processor has. */
enum reduce_path reduce_best_path(void);

/* Any alignment will do. */
void tensor_reduce(const struct reduction *reduction, enum reduce_path path);

#endif
