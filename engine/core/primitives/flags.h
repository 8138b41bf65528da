/* Flag matrices. Each call acts on all its cells, rows by columns, as one step.
 *
 * A wait for all its cells rests on the first that is wrong, so a change wakes only those who may
 * now go on. */
#ifndef CORE_PRIMITIVES_FLAGS_H
#define CORE_PRIMITIVES_FLAGS_H

#include "core/hub/hub.h"

extern const struct handlers flags_handlers;

#endif
