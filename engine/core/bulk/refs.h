/* Keeping bulk data off the coordinator, and off the writer's link.
 *
 * A large value for a buffer or a queue stays on its writer's host as a *parcel* (object_store.h), and the
 * hub stores a *claim* on it like any other value. A reply that carries a claim goes to the depot
 * of the reader's host, which puts the parcel in.
 *
 * The first such reply for a host makes it a *holder*: the hub tells it where to fetch the parcel,
 * from the writer's host or from another holder, which need not have all of it yet. So a parcel
 * reaches each host once, and passes along many of them at the same time. A fetch keeps the claim
 * alive; when the last reference goes, every holder drops the parcel. */
#ifndef CORE_BULK_REFS_H
#define CORE_BULK_REFS_H

#include "core/hub/hub.h"

/* Makes value[0] a claim if it is a parcel or is to be one. If the message then has FLAG_CLAIM, the
 * caller drops that value. */
coord_status claim_take(struct hub *hub, struct message *message);

/* PEER_LOST if the value is a claim on a host that is gone. */
coord_status claim_check(struct hub *hub, const coord_value *value);

/* Whether a reply with the value to that node would have to wait for a fetch. */
bool claim_is_away(struct hub *hub, const coord_value *value, uint64_t reader);

/* A request is withdrawn whose reply may be waiting for a fetch. That fails with `status` if the
 * fetch makes no progress. */
void claims_recall(struct hub *hub, const struct message *request, coord_status status);

/* Sends a reply, whether or not it carries a claim. */
void claim_send(struct hub *hub, struct message *reply);

/* Takes MSG_FETCHED. */
void claim_fetched(struct hub *hub, const struct message *report);

/* A host is lost: those that fetch from it go elsewhere, or fail. */
void claims_cut(struct hub *hub, uint32_t host);

/* Ends every fetch, so that no claim outlasts the hub. */
void claims_free(struct hub *hub);

#endif
