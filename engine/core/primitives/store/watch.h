/* Watches on the store. A watch is an object with no name: it queues every change under its prefix,
 * in order, until its worker takes it, and ends with that worker. */
#ifndef CORE_PRIMITIVES_STORE_WATCH_H
#define CORE_PRIMITIVES_STORE_WATCH_H

#include "core/hub/hub.h"

extern const struct handlers watch_handlers;

#endif
