/* `call_all`: one call to each worker of a selector, under one deadline. Each result stands alone:
 * a failure or a timeout is an entry in the list, and loses none of the others. */
#ifndef CORE_PRIMITIVES_RPC_CALL_ALL_H
#define CORE_PRIMITIVES_RPC_CALL_ALL_H

#include "core/primitives/rpc/state.h"

coord_status call_all_begin(coord_op *op, const coord_arg *args);

/* Writes the list of those who have yet to answer. */
coord_status call_all_missing(const coord_op *op, coord_value *list);
const char *call_all_method(const coord_op *op);

/* The name of the worker whose reply came last; NULL if none has come. */
const coord_arg *call_all_last_to_reply(const coord_op *op);

#endif
