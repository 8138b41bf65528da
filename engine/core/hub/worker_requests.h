/* What any worker may ask the hub about workers: to attach, to find another, and to report to the
 * lifecycle script. A node that has been told where a worker is will also be told when it goes. */
#ifndef CORE_HUB_WORKER_REQUESTS_H
#define CORE_HUB_WORKER_REQUESTS_H

#include "core/hub/roster.h"

extern const struct handlers worker_handlers;

/* Stops telling `observer` about the workers it has looked up. */
void observers_forget(struct worker *observer);

#endif
