/* Parameter tables: rows of numbers under 64-bit keys, spread over servers by a hash of the key.
 *
 * Rows travel between callers and servers over direct links. The hub says where the servers are,
 * and keeps the clients' clocks. A client's clock moves only once its earlier pushes are applied,
 * so a pull that has waited for the slowest clock sees all that was pushed before it.
 *
 * In params/: wire.h has the messages, home.c the hub's part, handle.h what a worker knows of a
 * table, calls.c and transfer.c the caller's part, and server.c and freeze.c the server's. */
#ifndef CORE_PRIMITIVES_PARAMS_PARAMS_H
#define CORE_PRIMITIVES_PARAMS_PARAMS_H

#include "core/client/endpoint.h"
#include "core/hub/hub.h"

extern const struct handlers params_handlers;

coord_status params_open(coord_op *op, struct message *request);

/* Starts any method of a table. */
coord_status params_begin(coord_op *op, const coord_arg *args);

/* Whether `op` is a call on a table that waits for other workers, and the hub does not hold it. */
bool params_awaits(const coord_op *op);

/* For such a call: what it waits for, and the list of whom. */
void params_describe(const coord_op *op, char *text, size_t size);
coord_status params_missing(const coord_op *op, coord_value *list);

coord_status params_receive(coord_client *client, const struct message *message);
void params_unlinked(struct endpoint *endpoint, uint64_t node, const char *reason, bool lives);
void params_free(coord_client *client);

#endif
