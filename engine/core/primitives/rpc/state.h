/* A client's state for RPC, on both sides. */
#ifndef CORE_RPC_STATE_H
#define CORE_RPC_STATE_H

#include "core/client/client.h"

enum { INBOXES = 3 };

/* The arguments of a call. `call_all` has `each` as its last. */
enum { CALL_TARGET, CALL_METHOD, CALL_ARGS, CALL_MORE };

/* MSG_CALL has the method as its name, the arguments in value[0], and the caller's name in this
 * value. */
enum { CALL_CALLER = 1 };

struct rpc {
  /* callee.c */
  struct table methods;
  struct list unclaimed, due, taken, calls[INBOXES], accepts[INBOXES];
  struct tickets call_tickets;
  struct list spare_calls;
  const struct coord_request *newest_call; /* until it is answered */
  unsigned spares;
  unsigned accepted; /* calls that an operation has been given, and its binding has yet to read */
  bool serving;

  /* caller.c */
  struct table contacts;
};

static inline struct rpc *rpc_of(const coord_client *client) {
  return client->state[FAMILY_RPC];
}

#endif
