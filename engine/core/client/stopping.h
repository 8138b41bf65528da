/* The client's side of a stop.
 *
 * A worker that asks whether it is to stop *heeds* stops, and each "no" begins a *step* of its.
 * During the notice the coordinator gives the answer, so that no worker leaves another in the
 * middle of a step that needs them both: see scripts/coord/control/steps.lua. A "yes" stands. */
#ifndef CORE_CLIENT_STOPPING_H
#define CORE_CLIENT_STOPPING_H

#include "core/client/client.h"

/* Takes MSG_STOP. */
void stopping_receive(coord_client *client, enum stop_phase phase);

/* False is the worker's answer. After true, OP_WORKER_STOPPING gives it. */
bool stopping_heed(coord_client *client);

coord_status stopping_begin(coord_op *op);

#endif
