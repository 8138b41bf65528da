/* How a value with tensors on a GPU gets to another node.
 *
 * To this node itself it goes as a bundle (tensor/bundle.h). To a peer over TLS it is streamed
 * (tensor/d2h_stream.h). To another process of the host it is offered by CUDA IPC (offer.h). To the
 * hub, or if it is small, or if any of those fails, it is staged. */
#ifndef CORE_GPU_PATH_H
#define CORE_GPU_PATH_H

#include "core/node/node.h"

/* Below this, one copy to host memory costs less than an offer's events and messages. */
enum { WORTH_EXPORTING = 64 << 10 };

/* `node_send` and `node_keep`, for values on a GPU. With an `op`, whose caller leaves its tensors
 * alone until `gpu_detach`, large ones are borrowed and not copied. A value that was kept with an
 * `op` is to be sent with it. */
coord_status gpu_send(struct node *node, const struct message *message, coord_op *op);
coord_status gpu_keep(struct node *node, coord_value *to, const coord_value *from, coord_op *op);

/* The operation's tensors go back to its caller: ends every read and write of them that is under
 * way. What was borrowed and not yet taken is sent as a snapshot. */
void gpu_detach(coord_op *op);

/* Takes a message for the endpoint, if it is a MSG_IPC or any process has offered this node GPU
 * memory. */
coord_status gpu_receive(struct node *node, const struct message *message);

/* The node is about to sleep. */
void gpu_rest(struct node *node);

/* For `node->gpu`. */
extern const struct gpu_path gpu_path;

void gpu_free(struct node *node);

#endif
