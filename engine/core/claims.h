/* Keeping bulk data off the coordinator.
 *
 * When a large value for a buffer or a queue passes an agent on its way to the hub, the agent
 * keeps it as a *parcel* and sends a number in its place. The hub stores a *claim* like any other
 * value. A reply that carries one is sent by way of that agent, which puts the parcel back; and
 * when the last reference to the claim goes, the agent is told to drop it.
 *
 * If the reply is for another host, the agent sends it straight to the agent there, whose address
 * is the reply's name. It could be lost with the first host, so the hub remembers the *detour*
 * until the asker's receipt comes, and answers with PEER_LOST if the way is cut before that. */
#ifndef CORE_CLAIMS_H
#define CORE_CLAIMS_H

#include "core/hub.h"

/* Makes value[0] a claim, to be dropped by the caller, if the message has FLAG_CLAIM. */
coord_status claim_take(struct hub *hub, struct message *message);

/* PEER_LOST if the value is a claim on a host that is gone. */
coord_status claim_check(struct hub *hub, const coord_value *value);

/* Sends a reply, whether or not it carries a claim. */
void claim_send(struct hub *hub, struct message *reply);

void claim_receipt(struct hub *hub, const struct message *receipt);

/* Fails the detours from host `from` to host `to`; with a `to` of -1, to any. */
void claims_cut(struct hub *hub, uint32_t from, int64_t to);

/* Forgets the detours to a node, or with an agent's id to any on its host; with 0, all. */
void claims_forget(struct hub *hub, uint64_t node);

#endif
