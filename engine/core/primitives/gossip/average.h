/* The weighted mean of values made of tensors, in place. */
#ifndef CORE_PRIMITIVES_GOSSIP_AVERAGE_H
#define CORE_PRIMITIVES_GOSSIP_AVERAGE_H

#include "base/value.h"

/* Sets each float tensor of `own` to `keep` times itself plus the weighted ones at the same place
 * in `others`; tensors of other dtypes stay as they are, and one that is there twice is mixed once.
 * On MISMATCH nothing has changed, and `*culprit` is the index of the value that does not fit. */
coord_status weighted_average(const coord_value *own, double keep, size_t count,
                              const coord_value *const *others, const double *weights,
                              size_t *culprit);

/* INVALID unless the value has a float tensor. */
coord_status weighted_average_check(const coord_value *own);

#endif
