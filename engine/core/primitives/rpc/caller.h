/* The calling side of RPC: where other workers are, and the calls on their way to them.
 *
 * A call is sent once, to one incarnation, and fails with PEER_LOST if that one goes before it
 * replies. Calls made while a worker's place is unknown wait here, in order, for the hub; and
 * so do those for a channel that is full. */
#ifndef CORE_PRIMITIVES_RPC_CALLER_H
#define CORE_PRIMITIVES_RPC_CALLER_H

#include "core/primitives/rpc/state.h"

/* Starts OP_RPC_CALL. It never completes before this has returned. */
coord_status rpc_call(coord_op *op, const coord_arg *args, bool blocking);

/* Whom a call that is under way is for. */
const char *call_target(const coord_op *op);

/* MSG_GONE has come; the links to a node have ended. */
void contacts_gone(struct endpoint *endpoint, const struct message *notice);
void contacts_unlinked(struct endpoint *endpoint, const struct link_end *end);

/* Sends the calls that wait for a channel to that node, as far as it has room; with 0, to any. */
void contacts_send_held(struct endpoint *endpoint, uint64_t id);

void contacts_free(coord_client *client);

#endif
