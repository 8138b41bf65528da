/* What a node and the public functions ask of the client side: making clients, and passing them
 * their messages. */
#ifndef CORE_CLIENT_ENDPOINT_H
#define CORE_CLIENT_ENDPOINT_H

#include "core/client/client.h"

coord_status endpoint_new(struct node *node);
void endpoint_free(struct endpoint *endpoint);
coord_status endpoint_receive(struct endpoint *endpoint, const struct message *message);

/* Whether an operation waits for the tensors of a message that is yet to be received. With
 * READY_NOW this gives the operation, and writes a list of its tensors that they are for. */
enum readiness endpoint_destination(struct endpoint *endpoint, const struct message *message,
                                    coord_op **op, coord_value *list);

void endpoint_unlinked(struct endpoint *endpoint, const struct link_end *end);

/* The run is out of reach: every operation fails, now and from now on. */
void endpoint_fail(struct endpoint *endpoint, coord_status status, const char *reason);

/* A caller is being turned away at a limit, and will see only that its link has closed. The first
 * time, this tells the coordinator why. */
void endpoint_refuse(struct node *node, const char *reason);

/* A client that is yet to attach, with OP_WORKER_ATTACH. */
coord_status client_new(struct endpoint *endpoint, coord_client **client);

/* Delivers what came for it while the answer to its attaching was on the way. */
void client_attached(coord_client *client);

/* Fails its operations, now and from now on. */
void client_close(coord_client *client);
void client_free(coord_client *client);

/* Looks at the operations that are `spinning`. Returns whether any has changed. */
bool endpoint_poll(struct node *node);

/* The node is about to sleep. */
void endpoint_rest(struct endpoint *endpoint);

#endif
