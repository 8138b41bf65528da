/* The answering side of RPC. A call waits until its method is registered, then in that method's
 * inbox until it is accepted, then under a ticket until it is answered. Once the worker serves, a
 * call to a method that is not registered fails with NOT_FOUND.
 *
 * A method that has a C handler needs neither inbox nor ticket: its calls wait among those that are
 * due, and the layer above takes them from there. */
#ifndef CORE_PRIMITIVES_RPC_CALLEE_H
#define CORE_PRIMITIVES_RPC_CALLEE_H

#include "core/primitives/rpc/state.h"

#include <coord/objects.h>

struct method {
  struct entry entry;
  int inbox;
  coord_handler run; /* if it is set, in place of the inbox */
  void *data;
  char name[];
};

struct coord_request {
  struct owned_message owned;
  coord_client *client;
  const struct method *method;
  char room[MESSAGE_ROOM];
};

/* Starts OP_RPC_HANDLE, ACCEPT, REPLY, FAIL or SERVE. */
coord_status rpc_begin(coord_op *op, const coord_arg *args);

/* Takes MSG_CALL or MSG_UNCALL. */
coord_status rpc_receive(coord_client *client, const struct message *message);

coord_status rpc_add_handler(coord_client *client, const coord_arg *name, coord_handler run,
                             void *data);

/* The next call that is due, which is then to be answered; or NULL. */
coord_request *rpc_take(coord_client *client);

/* Each frees the call, unless it fails. */
coord_status rpc_reply(coord_request *call, const coord_value *value);
coord_status rpc_fail(coord_request *call, const char *text);

void rpc_free(coord_client *client);

#endif
