/* The floats of an allreduce, the same for coord and for its peers. They are 0, so that they can be
 * summed in place for ever, but for one in each page that says which rank and round wrote it. */
#ifndef BENCH_SUMMANDS_H
#define BENCH_SUMMANDS_H

#include "measure.h"

#include <string.h>

enum { SUMMANDS_OF_A_PAGE = 1024, SUMMAND_ROUNDS = 1000 };

static inline void *summands_new(void) {
  return memset(pages_new(bytes), 0, bytes);
}

static inline void summands_mark(float *summands, long rank, long number) {
  for (size_t i = 0; i < bytes / sizeof *summands; i += SUMMANDS_OF_A_PAGE)
    summands[i] = (float)(number % SUMMAND_ROUNDS + rank);
}

static inline void summands_check(const float *sums, long ranks, long number) {
  long sum = ranks * (number % SUMMAND_ROUNDS) + ranks * (ranks - 1) / 2;
  for (size_t i = 0; i < bytes / sizeof *sums; i += SUMMANDS_OF_A_PAGE)
    require(sums[i] == (float)sum, "a sum");
}

#endif
