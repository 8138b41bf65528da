/* Sets of counters. Their minimum is kept up to date in a tournament tree, so no call scans. */
#ifndef CORE_COUNTERS_H
#define CORE_COUNTERS_H

#include "core/hub.h"

extern const struct handlers counters_handlers;

#endif
