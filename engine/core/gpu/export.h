/* The sending side of CUDA IPC (offer.h): the offers under way, and who has which allocation open.
 *
 * An allocation stays open in its importer, so that the next offer of it costs no mapping. Once it
 * has been idle for a sweep it is closed, and only then can the allocator free it. */
#ifndef CORE_GPU_EXPORT_H
#define CORE_GPU_EXPORT_H

#include "core/gpu/offer.h"

/* Keeps a value on a GPU as a bundle that can be offered. With an `op`, it may be borrowed. */
coord_status export_bundle(struct node *node, coord_value *to, const coord_value *from,
                           coord_op *op);

/* Offers a message whose value[0] is on a GPU. After a failure nothing has been sent. */
coord_status export_send(struct node *node, const struct message *message, coord_op *op);

/* Revokes the operation's borrowed offers, and sends snapshots in their place. */
void export_detach(struct node *node, const coord_op *op);

/* Whether the peer has refused an offer lately. */
bool export_was_refused(struct node *node, uint64_t peer);

/* Whether the peer has yet to take an offer. */
bool export_awaits(struct node *node, uint64_t peer);

coord_status export_receive(struct node *node, const struct message *message);

/* Asks receivers to close what no offer names: all of that, or what has been idle for a sweep.
 * Returns whether any allocation is still open. */
bool export_close_idle(struct node *node, bool all);

void export_unlinked(struct node *node, uint64_t peer);
void export_free(struct node *node);

#endif
