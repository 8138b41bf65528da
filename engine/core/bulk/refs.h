/* Keeping bulk data off the coordinator, and off the writer's link.
 *
 * A large value for a buffer or a queue stays on its writer's host as a *bulk object*
 * (object_store.h), and the hub stores an *object ref* on it like any other value. A reply that
 * carries an object ref goes to the object store of the reader's host, which puts the bulk object
 * in.
 *
 * The first such reply for a host makes it a *holder*: the hub tells it where to fetch the bulk
 * object, from the writer's host or from another holder, which need not have all of it yet. So a
 * bulk object reaches each host once, and passes along many of them at the same time. A fetch keeps
 * the object ref alive; when the last reference goes, every holder drops the bulk object. */
#ifndef CORE_BULK_REFS_H
#define CORE_BULK_REFS_H

#include "core/hub/hub.h"

/* Makes value[0] an object ref if it is a bulk object or is to be one. If the message then has
 * FLAG_REF, the caller drops that value. */
coord_status object_ref_take(struct hub *hub, struct message *message);

/* PEER_LOST if the value is an object ref on a host that is gone. */
coord_status object_ref_check(struct hub *hub, const coord_value *value);

/* Whether a reply with the value to that node would have to wait for a fetch. */
bool object_ref_is_away(struct hub *hub, const coord_value *value, uint64_t reader);

/* A request is withdrawn whose reply may be waiting for a fetch. That fails with `status` if the
 * fetch makes no progress. */
void object_refs_recall(struct hub *hub, const struct message *request, coord_status status);

/* Sends a reply, whether or not it carries an object ref. */
void object_ref_send(struct hub *hub, struct message *reply);

/* Takes MSG_FETCHED. */
void object_ref_fetched(struct hub *hub, const struct message *report);

/* A host is lost: those that fetch from it go elsewhere, or fail. */
void object_refs_cut(struct hub *hub, uint32_t host);

/* Ends every fetch, so that no object ref outlasts the hub. */
void object_refs_free(struct hub *hub);

/* For `hub_new`. */
extern const struct object_refs object_refs;

#endif
