/* The answering side of RPC. A call waits until its method is registered, then in that method's
 * inbox until it is accepted, then under a ticket until it is answered. Once the worker serves, a
 * call to a method that is not registered fails with NOT_FOUND. */
#ifndef CORE_RPC_H
#define CORE_RPC_H

#include "core/endpoint.h"

/* Starts OP_RPC_HANDLE, ACCEPT, REPLY, FAIL or SERVE. */
coord_status rpc_begin(coord_op *op, const coord_arg *args);

/* Takes MSG_CALL or MSG_UNCALL. */
coord_status rpc_receive(coord_client *client, const struct message *message);

void rpc_free(coord_client *client);

#endif
