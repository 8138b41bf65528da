/* The few operations that a small dense network needs. <coord/coord.h> does not include this.
 *
 * Every tensor is f32 and in CPU memory, and stays the caller's. A matrix has two dimensions, and a
 * minibatch is a matrix with a row for each example. A call fails with INVALID for another dtype or
 * device, with MISMATCH for shapes that do not fit, or as coord_tensor_edit does, and then changes
 * nothing. It also fails with INVALID if a tensor that it writes overlaps another; but where
 * elements are paired one to one, the written tensor may be exactly the one that is read. */
#ifndef COORD_DENSE_H
#define COORD_DENSE_H

#include <coord/tensor.h>

typedef enum coord_transpose {
  COORD_TRANSPOSE_NONE = 0,
  COORD_TRANSPOSE_A = 1,
  COORD_TRANSPOSE_B = 2,
  COORD_TRANSPOSE_BOTH = 3
} coord_transpose;

typedef enum coord_activation { COORD_TANH = 0, COORD_RELU = 1 } coord_activation;

/* Sets `out` to the matrix product of `a` and `b`, after transposing those that `transpose`
 * names. */
COORD_API coord_status coord_dense_matmul(coord_tensor *out, const coord_tensor *a,
                                          const coord_tensor *b, coord_transpose transpose);

/* Adds the vector `bias` to every row of `matrix`. */
COORD_API coord_status coord_dense_add_bias(coord_tensor *matrix, const coord_tensor *bias);

/* Sets the vector `out` to the sum of each column of `matrix`: the gradient of a bias. */
COORD_API coord_status coord_dense_column_sums(coord_tensor *out, const coord_tensor *matrix);

/* Sets `dot` to the sum, in f64, of the products of the elements of two tensors of one shape. */
COORD_API coord_status coord_dense_dot(const coord_tensor *a, const coord_tensor *b, double *dot);

/* Applies the activation function to every element, in place. */
COORD_API coord_status coord_dense_activate(coord_tensor *tensor, coord_activation activation);

/* Turns the gradient of an activation's `output` into the gradient of its input. */
COORD_API coord_status coord_dense_activate_backward(coord_tensor *gradient,
                                                     const coord_tensor *output,
                                                     coord_activation activation);

/* The optimisers keep running means, which start as zeros, in tensors shaped like the weights.
 * The betas are at least 0 and below 1, `lr` is at least 0, and `eps` is above 0. */
typedef struct coord_optimizer {
  size_t size; /* sizeof(coord_optimizer) */
  double lr;
  double beta1; /* the decay of the mean of the gradient; Adam only */
  double beta2; /* the decay of the mean of its square */
  double eps;
} coord_optimizer;

/* Takes one step of RMSprop. It updates the running mean `square`, and then subtracts from the
 * weights lr * gradient / (sqrt(square) + eps). */
COORD_API coord_status coord_dense_rmsprop(coord_tensor *weights, const coord_tensor *gradient,
                                           coord_tensor *square, const coord_optimizer *options);

/* Takes one step of Adam. It updates `mean` and `square`, corrects both for having started at zero,
 * and subtracts lr * mean / (sqrt(square) + eps) from the weights. `step` counts from 1. */
COORD_API coord_status coord_dense_adam(coord_tensor *weights, const coord_tensor *gradient,
                                        coord_tensor *mean, coord_tensor *square, int64_t step,
                                        const coord_optimizer *options);

#endif
