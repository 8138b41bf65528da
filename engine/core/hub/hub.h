/* The hub: the coordinator's half of the operations that it answers.
 *
 * It takes one request at a time to its end, which is what makes each object linearizable. A
 * request that cannot be answered yet waits in a *wait queue*, named after the thing that must
 * change; whatever changes that thing wakes the wait queue, and its requests are simply run again.
 * Every request gets exactly one reply, unless its worker goes first. */
#ifndef CORE_HUB_HUB_H
#define CORE_HUB_HUB_H

#include "core/hub/request.h"

coord_status hub_new(struct node *node, const struct object_refs *refs);
void hub_free(struct hub *hub);

/* A failure means that the sender is at fault, and its link should end. */
coord_status hub_receive(struct hub *hub, struct message *message);

/* The links to a node, an agent or any other, have ended. */
void hub_unlinked(struct hub *hub, uint64_t id, const char *reason);

/* Most waiting requests are never looked up, so only these two functions add them to the table
 * `hub->requests`. The first fails with LIMIT. */
coord_status hub_index_requests(struct hub *hub);
struct request *hub_find_request(struct hub *hub, const uint64_t key[2]);

/* Runs the requests that were woken. Whatever changes the hub outside `hub_receive` must
 * call this afterwards. */
void hub_settle(struct hub *hub);

/* Withdraws a waiting request, and replies with `status` and the thread's message. */
void request_fail(struct request *request, coord_status status);

/* Fails with PEER_LOST, naming `worker`. */
coord_status request_lost(struct request *request, const struct worker *worker);

/* Adds the workers that a waiting request waits for. */
coord_status request_missing(struct request *request, struct workers *workers);

#endif
