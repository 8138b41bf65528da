/* Walking two values side by side. Maps are matched by key, in whatever order they were written. */
#ifndef BASE_ZIP_H
#define BASE_ZIP_H

#include "base/value.h"

/* Called for each pair of items that are not lists or maps. `where` is the first one's data. */
typedef coord_status (*pair_visitor)(void *context, const coord_item *a,
                                     const struct segment *where, const coord_item *b);

/* Visits in an order that depends on the keys alone. MISMATCH says where the values differ in
 * their lists, maps or keys; a visitor's MISMATCH is given its place too. */
coord_status values_zip(const coord_value *a, const coord_value *b, pair_visitor visit,
                        void *context);

#endif
