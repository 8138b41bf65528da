/* RPC goes straight from caller to callee, so it has a client's half alone. */
#include "core/primitives/rpc/call_all.h"
#include "core/primitives/rpc/callee.h"
#include "core/primitives/rpc/caller.h"

#include <stdio.h>

static coord_status begin(coord_op *op, const coord_start *start) {
  if (op->code == OP_RPC_CALL)
    return rpc_call(op, start->args, start->caller == COORD_CALLER_BLOCKS);
  return op->code == OP_RPC_CALL_ALL ? call_all_begin(op, start->args) : rpc_begin(op, start->args);
}

static void free_client(coord_client *client) {
  rpc_free(client);
  contacts_free(client);
}

static bool name_call(const coord_op *op, char *text, size_t size) {
  if (op->code == OP_RPC_CALL)
    (void)snprintf(text, size, "'%s' of %s", op->result.name, call_target(op));
  else
    (void)snprintf(text, size, "'%s'", call_all_method(op));
  return op->code != OP_RPC_CALL || op->ticket;
}

static bool describe(const coord_op *op, char *text, size_t size) {
  if (!operations[op->code].call)
    return false;
  (void)snprintf(text, size, "the answer to '%s'",
                 op->code == OP_RPC_CALL ? op->result.name : call_all_method(op));
  return true;
}

static coord_status missing(const coord_op *op, coord_value *list) {
  if (op->code == OP_RPC_CALL_ALL)
    return call_all_missing(op, list);
  (void)coord_value_add_list(list, 1);
  return value_add_text(list, call_target(op));
}

static uint64_t waited_for(const coord_op *op, uint64_t last_sender, char *name, size_t size) {
  const coord_arg *last = op->code == OP_RPC_CALL_ALL ? call_all_last_to_reply(op) : NULL;
  if (last)
    (void)snprintf(name, size, "%.*s", (int)last->size, last->text);
  return 0;
}

const struct client_handlers rpc_client = {.endpoint_size = sizeof(struct table),
                                           .client_size = sizeof(struct rpc),
                                           .begin = begin,
                                           .receive = rpc_receive,
                                           .unlinked = contacts_unlinked,
                                           .gone = contacts_gone,
                                           .send_held = contacts_send_held,
                                           .free = free_client,
                                           .name_call = name_call,
                                           .describe = describe,
                                           .missing = missing,
                                           .waited_for = waited_for};
