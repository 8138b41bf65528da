/* The real kernels' threads, run one after another. An odd number of them puts the ends of a
 * tensor in different threads from one length to the next. */
#include "strict.h"
#include "threads.h"

#include <string.h>

enum { THREADS = 3 };

void run_copy(const struct work *work) {
  memcpy(region_reach(work->device, work->to, work->size),
         region_reach(work->source, work->from, work->size), work->size);
  region_check_pages(work->to);
  region_check_pages(work->from);
}

void run_copy_kernel(const struct work *work) {
  void *to = region_reach(work->device, work->to, work->size);
  const void *from = region_reach(work->device, work->from, work->size);
  for (uint64_t i = 0; i < THREADS; i++)
    copy_thread(to, from, work->size, (struct thread){i, THREADS});
}

void run_fill(const struct work *work) {
  void *to = region_reach(work->device, work->to, work->count * work->size);
  for (uint64_t i = 0; i < THREADS; i++)
    fill_thread((int)work->size, to, work->count, work->bits, (struct thread){i, THREADS});
}

void run_combine(const struct work *work) {
  struct combine job = *work->job;
  uint64_t size = job.count * (uint64_t)size_of(job.dtype);
  job.out = region_reach(work->device, job.out, size);
  for (int i = 0; i < job.inputs; i++)
    job.in[i] = region_reach(work->device, job.in[i], size);
  for (uint64_t i = 0; i < THREADS; i++)
    combine_thread(job.dtype, &job, combine_packs(&job), (struct thread){i, THREADS});
}

void run_sum(const struct work *work) {
  uint64_t size = work->count * (uint64_t)size_of(work->dtype);
  const void *data = region_reach(work->device, work->from, size);
  union number *parts = region_reach(work->device, work->to, SUM_PARTS * sizeof *parts);
  for (uint64_t i = 0; i < SUM_PARTS; i++)
    parts[i] = sum_thread(work->dtype, data, work->count, (struct thread){i, SUM_PARTS});
}
