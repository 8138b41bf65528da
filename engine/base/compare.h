/* Walking two values side by side. Maps are matched by key, in whatever order they were written. */
#ifndef BASE_COMPARE_H
#define BASE_COMPARE_H

#include "base/value.h"

/* Called for each pair of items that are not lists or maps. `where` is the first one's data. */
typedef coord_status (*pair_visitor)(void *context, const coord_item *a,
                                     const struct segment *where, const coord_item *b);

/* Visits in an order that depends on the keys alone. MISMATCH says where the values differ in
 * their lists, maps or keys; a visitor's MISMATCH is given its place too. */
coord_status values_zip(const coord_value *a, const coord_value *b, pair_visitor visit,
                        void *context);

/* Numbers are equal by value, NaN to NaN, and a string to the same bytes. */
coord_status values_equal(const coord_value *a, const coord_value *b, bool *equal);

/* MISMATCH unless both are tensors of one dtype and shape. */
coord_status items_match(const coord_item *a, const coord_item *b);

/* Copies each tensor of `from` into the one at the same place in `to`, or changes nothing. */
coord_status values_copy_tensors(const coord_value *to, const coord_value *from);

/* INVALID unless the value holds only tensors that may be written, together: see overlap.h. */
coord_status value_check_tensors(const coord_value *value);

#endif
