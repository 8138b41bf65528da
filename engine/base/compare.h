/* Comparing two values, and copying the tensors of one into another. Both walk them as zip.h
 * does. */
#ifndef BASE_COMPARE_H
#define BASE_COMPARE_H

#include "base/zip.h"

/* Numbers are equal by value, NaN to NaN, and a string to the same bytes. */
coord_status values_equal(const coord_value *a, const coord_value *b, bool *equal);

/* MISMATCH unless both are tensors of one dtype and shape. */
coord_status items_match(const coord_item *a, const coord_item *b);

/* Copies each tensor of `from` into the one at the same place in `to`, or changes nothing. */
coord_status values_copy_tensors(const coord_value *to, const coord_value *from);

/* Fails with INVALID unless the value holds only writable tensors, and none overlaps another in a
 * way that overlap.h forbids. */
coord_status value_check_tensors(const coord_value *value);

#endif
