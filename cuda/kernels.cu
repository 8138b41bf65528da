/* The kernels: threads.h on a grid. */
#include "kernels.h"
#include "threads.h"

namespace {

constexpr unsigned BLOCK_THREADS = 256;
constexpr uint64_t MOST_BLOCKS = 1 << 20;

__device__ struct thread this_thread() {
  return {uint64_t{blockIdx.x} * BLOCK_THREADS + threadIdx.x, uint64_t{gridDim.x} * BLOCK_THREADS};
}

template <int size> __global__ void fill(void *to, uint64_t count, uint64_t bits) {
  fill_thread(size, to, count, bits, this_thread());
}

/* Each copy has the same number of blocks. */
__global__ void copy_all(const __grid_constant__ struct copies copies, unsigned blocks) {
  const auto &copy = copies.each[blockIdx.x / blocks];
  copy_thread(copy.to, copy.from, copy.size,
              {blockIdx.x % blocks * BLOCK_THREADS + threadIdx.x, blocks * BLOCK_THREADS});
}

/* As a grid constant the job is indexed where it lies, and not copied by every thread. */
template <coord_dtype dtype>
__global__ void __launch_bounds__(BLOCK_THREADS)
    combine_all(const __grid_constant__ struct combine job, uint64_t packs) {
  combine_thread(dtype, &job, packs, this_thread());
}

/* The grid is always SUM_PARTS blocks, so a sum has one order on every GPU. */
template <coord_dtype dtype>
__global__ void sum(const void *data, uint64_t count, union number *parts) {
  __shared__ union number sums[BLOCK_THREADS];
  sums[threadIdx.x] = sum_thread(dtype, data, count, this_thread());
  for (unsigned half = BLOCK_THREADS / 2; half; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half)
      sums[threadIdx.x] = add_numbers(dtype, sums[threadIdx.x], sums[threadIdx.x + half]);
  }
  if (threadIdx.x == 0)
    parts[blockIdx.x] = sums[0];
}

/* Unlike <<< >>>, this returns the launch's own error and not an earlier call's. */
template <typename... Params>
cudaError_t launch(void (*kernel)(Params...), uint64_t threads, cudaStream_t stream,
                   Params... params) {
  uint64_t blocks = threads ? (threads + BLOCK_THREADS - 1) / BLOCK_THREADS : 1;
  void *args[] = {&params...};
  return cudaLaunchKernel(reinterpret_cast<const void *>(kernel),
                          static_cast<unsigned>(blocks < MOST_BLOCKS ? blocks : MOST_BLOCKS),
                          BLOCK_THREADS, args, 0, stream);
}

} // namespace

cudaError_t launch_copies(cudaStream_t stream, const struct copies *copies) {
  uint64_t longest = 0;
  for (int i = 0; i < copies->count; i++)
    longest = copies->each[i].size > longest ? copies->each[i].size : longest;
  auto blocks = static_cast<unsigned>(longest / (2 * PACK_BYTES * BLOCK_THREADS) + 1);
  return launch(copy_all, uint64_t{blocks} * BLOCK_THREADS * copies->count, stream, *copies,
                blocks);
}

cudaError_t launch_fill(cudaStream_t stream, void *to, uint64_t count, size_t size, uint64_t bits) {
  auto kernel = size == 1 ? fill<1> : size == 2 ? fill<2> : size == 4 ? fill<4> : fill<8>;
  return launch(kernel, count * size / PACK_BYTES, stream, to, count, bits);
}

cudaError_t launch_combine(cudaStream_t stream, const struct combine *job) {
  uint64_t packs = combine_packs(job);
  switch (job->dtype) {
#define CASE(dtype)                                                                                \
  case dtype:                                                                                      \
    return launch(combine_all<dtype>, packs ? packs : job->count, stream, *job, packs);
    EACH_DTYPE(CASE)
#undef CASE
  }
  return cudaErrorInvalidValue;
}

cudaError_t launch_sum(cudaStream_t stream, coord_dtype dtype, const void *data, uint64_t count,
                       union number *parts) {
  switch (dtype) {
#define CASE(dtype)                                                                                \
  case dtype:                                                                                      \
    return launch(sum<dtype>, uint64_t{SUM_PARTS} * BLOCK_THREADS, stream, data, count, parts);
    EACH_DTYPE(CASE)
#undef CASE
  }
  return cudaErrorInvalidValue;
}
