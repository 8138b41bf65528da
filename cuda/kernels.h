/* Launching the kernels, on the calling thread's current device. See `struct plugin`. */
#ifndef CUDA_KERNELS_H
#define CUDA_KERNELS_H

#include "tensor/plugin.h"

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

cudaError_t launch_copies(cudaStream_t stream, const struct copies *copies);
cudaError_t launch_fill(cudaStream_t stream, void *to, uint64_t count, size_t size, uint64_t bits);
cudaError_t launch_combine(cudaStream_t stream, const struct combine *job);
cudaError_t launch_sum(cudaStream_t stream, coord_dtype dtype, const void *data, uint64_t count,
                       union number *parts);

#ifdef __cplusplus
}
#endif

#endif
