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

/* PEER_LOST if the value is an object ref on a host that is gone. */
coord_status object_ref_check(struct hub *hub, const coord_value *value);

/* Whether a reply with the value to that node would have to wait for a fetch. */
bool object_ref_is_away(struct hub *hub, const coord_value *value, uint64_t reader);

/* For `hub_new`. */
extern const struct object_refs object_refs;

#endif
