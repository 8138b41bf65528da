/* The calling side of RPC: where other workers are, and the calls on their way to them.
 *
 * A call is sent once, to one incarnation, and fails with PEER_LOST if that one goes before it
 * replies. Calls made while a worker's place is unknown wait here, in order, for the hub. */
#ifndef CORE_CONTACTS_H
#define CORE_CONTACTS_H

#include "core/endpoint.h"

/* Starts OP_RPC_CALL. It never completes before this has returned. */
coord_status rpc_call(coord_op *op, const coord_arg *args, bool blocking);

/* Whom a call that is under way is for. */
const char *call_target(const coord_op *op);

/* MSG_GONE has come; the links to a node have ended. */
void contacts_gone(struct endpoint *endpoint, const struct message *notice);
void contacts_unlinked(struct endpoint *endpoint, uint64_t id, const char *reason);

void contacts_free(coord_client *client);

#endif
