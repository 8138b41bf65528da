/* Tensors that share memory. A call may write one tensor twice, as it does tied weights, but only
 * with the same numbers; it may not write two that overlap in any other way. */
#ifndef BASE_OVERLAP_H
#define BASE_OVERLAP_H

#include "base/value.h"

/* Whether two runs of bytes on one device have any in common. */
static inline bool bytes_overlap(const void *a, uint64_t a_size, const void *b, uint64_t b_size) {
  return a_size && b_size && (uintptr_t)a < (uintptr_t)b + b_size &&
         (uintptr_t)b < (uintptr_t)a + a_size;
}

/* Fails with INVALID unless the tensors of `to` can be written from those of `from`, which has the
 * same structure. Elements on a GPU are not compared. */
coord_status values_check_overlap(const coord_value *to, const coord_value *from);

/* Fails with INVALID unless two sources for the same tensor have the same bytes. */
coord_status repeat_check(const void *first, const void *second, uint64_t size);

#endif
