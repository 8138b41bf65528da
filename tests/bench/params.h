/* The rows that coord and its peers are all given: `rounds` keys spread over the whole range. */
#ifndef BENCH_PARAMS_H
#define BENCH_PARAMS_H

#include "measure.h"

struct workload {
  size_t count;
  uint64_t *keys;
  float *values;
};

static inline struct workload workload_new(void) {
  size_t count = (size_t)rounds;
  struct workload rows = {count, pages_new(count * sizeof(uint64_t)),
                          pages_new(count * sizeof(float))};
  for (size_t i = 0; i < count; i++) {
    rows.keys[i] = UINT64_MAX / count * i + 1;
    rows.values[i] = (float)(i % 1000);
  }
  return rows;
}

static inline void workload_check(struct workload rows, const float *pulled) {
  for (size_t i = 0; i < rows.count; i++)
    require(pulled[i] == rows.values[i], "a value that was pulled");
}

#endif
