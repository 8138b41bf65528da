/* Sets of counters. Their minimum is kept up to date in a tournament tree, so no call scans. */
#ifndef CORE_PRIMITIVES_COUNTERS_H
#define CORE_PRIMITIVES_COUNTERS_H

#include "core/hub/hub.h"

extern const struct handlers counters_handlers;

#endif
