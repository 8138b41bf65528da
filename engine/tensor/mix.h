/* The weighted sum that gossip merges with. */
#ifndef TENSOR_MIX_H
#define TENSOR_MIX_H

#include <coord/tensor.h>

/* y[i] = keep * y[i] + the sum over j < k of weights[j] * xs[j][i], for a float dtype, in one pass
 * over memory. f16 and bf16 are summed in f32 and rounded once. Any alignment will do. */
void tensor_mix(coord_dtype dtype, uint64_t count, void *y, double keep, size_t k,
                const void *const *xs, const double *weights);

/* Like `tensor_mix`, without vector instructions. The results may differ in rounding, because only
 * `tensor_mix` uses fused multiply-add. */
void tensor_mix_portable(coord_dtype dtype, uint64_t count, void *y, double keep, size_t k,
                         const void *const *xs, const double *weights);

#endif
