/* Namespaces, which keep the guests of `coord pool` apart. A worker that has one names objects and
 * keys below it: the hub puts the namespace in front of each name that comes, and takes it off each
 * key that goes back. Nothing else knows of them, and a worker that has none sees every name in
 * full. */
#ifndef CORE_HUB_NAMESPACE_H
#define CORE_HUB_NAMESPACE_H

#include "base/limits.h"
#include "core/hub/roster.h"

/* Makes the request's name the full one, which is written in `room`. */
coord_status namespace_apply(struct request *request, char room[MAX_NAME]);

/* Destroys the objects whose names lie in a namespace. */
void namespace_vacate(struct hub *hub, const char *name, size_t size);

#endif
