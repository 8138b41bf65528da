/* Batches: one message between an agent and the hub in place of one for each worker of the host.
 *
 * An agent combines the arrivals at a barrier that reach it together, and the hub the answers that
 * one change lets it give. Only messages that follow each other, and differ in nothing but whose
 * they are, join a batch; it leaves before any other message does, and before the node waits. The
 * other end takes it apart again, so a batch changes the count of messages and nothing else. */
#ifndef CORE_NODE_BATCH_H
#define CORE_NODE_BATCH_H

#include "core/node/node.h"

/* For a hub or an agent, with a message that is about to go over `link`: keeps it for a batch, or
 * says that it has to be sent. */
bool batch_join(struct node *node, const struct link *link, const struct message *message);

/* Sends what has been kept. Returns whether there was anything. */
bool batch_send(struct node *node);

/* A MSG_BATCHED has the fields that its messages share, and as its name the node, the id and the
 * worker of each, in three words. A failure means that the sender is at fault. */
coord_status batch_receive(struct node *node, const struct message *batch);

#endif
