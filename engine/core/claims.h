/* Keeping bulk data off the coordinator.
 *
 * When a large value for a buffer or a queue passes an agent on its way to the hub, the agent
 * keeps it as a *parcel* and sends a number in its place. The hub stores a *claim* like any other
 * value. A reply that carries one is sent by way of that agent, which puts the parcel back; and
 * when the last reference to the claim goes, the agent is told to drop it. */
#ifndef CORE_CLAIMS_H
#define CORE_CLAIMS_H

#include "core/hub.h"

/* Makes value[0] a claim, to be dropped by the caller, if the message has FLAG_CLAIM. */
coord_status claim_take(struct hub *hub, struct message *message);

/* PEER_LOST if the value is a claim on a host that is gone. */
coord_status claim_check(struct hub *hub, const coord_value *value);

/* Sends a reply, whether or not it carries a claim. */
void claim_send(struct hub *hub, struct message *reply);

#endif
