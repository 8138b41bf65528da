/* Message buffers: the latest value of each slot, with a version that only rises. A writer never
 * waits, and a reader gets a reference to a value that never changes. */
#ifndef CORE_PRIMITIVES_BUFFER_H
#define CORE_PRIMITIVES_BUFFER_H

#include "core/hub/hub.h"

extern const struct handlers buffer_handlers;

#endif
