/* Walking two values side by side. Maps are matched by key, in whatever order they were written. */
#ifndef BASE_ZIP_H
#define BASE_ZIP_H

#include "base/value.h"

/* Called for each pair of items that are not lists or maps. `where` is the first one's data. */
typedef coord_status (*pair_visitor)(void *context, const coord_item *a,
                                     const struct segment *where, const coord_item *b);

/* The order of the visits depends on the keys alone. Fails with MISMATCH if the values differ in
 * their lists, maps or keys. The message of a failure, even a visitor's, says where it lies. */
coord_status values_zip(const coord_value *a, const coord_value *b, pair_visitor visit,
                        void *context);

#endif
