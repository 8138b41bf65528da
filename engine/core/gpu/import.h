/* The receiving side of CUDA IPC (offer.h): the messages that wait for a copy, and the copy.
 *
 * No stream is ever made to wait for another process's event, which would never come if that
 * process were killed; nor for the receiver's own work, which may be waiting for the sender. Events
 * are looked at from a timer, and the copy is queued once nothing is before it. */
#ifndef CORE_GPU_IMPORT_H
#define CORE_GPU_IMPORT_H

#include "core/gpu/offer.h"

#include <coord/bind.h>

/* Passes the message to the endpoint: now, or once those before it from its sender have been. */
coord_status import_receive(struct node *node, const struct message *message);

/* Whether a message has arrived that the endpoint is yet to be given. */
bool import_busy(const struct node *node);
bool import_busy_with(const struct node *node, uint64_t peer);

/* Ends any copy into the operation's tensors. Its offer is then copied elsewhere. */
void import_detach(struct node *node, const coord_op *op);

/* An offer's request for memory from the node's allocator, which is called without the lock. */
struct memory_request {
  const coord_allocator *allocator;
  uint64_t peer, offer;
  coord_device *device;
  coord_item *tensors;
  uint32_t count;
};

/* Takes the next of `node->memory_requests`; false if there is none. It must then be answered, with
 * what the allocator returned. */
bool import_next_request(struct node *node, struct memory_request *request);
void import_answer(struct node *node, struct memory_request *request, void *token);

/* Sets the allocator. With NULL, offers that wait for it go on without. */
void import_set_allocator(struct node *node, const coord_allocator *allocator);

/* Returns whether anything is left for another sweep. */
bool import_sweep(struct node *node);

void import_unlinked(struct node *node, uint64_t peer);
void import_free(struct node *node);

#endif
