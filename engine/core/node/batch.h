/* Convoys: one message between an agent and the hub in place of one for each worker of the host.
 *
 * An agent combines the arrivals at a barrier that reach it together, and the hub the answers that
 * one change lets it give. Only messages that follow each other, and differ in nothing but whose
 * they are, join a convoy; it leaves before any other message does, and before the node waits. The
 * other end takes it apart again, so a convoy changes the count of messages and nothing else. */
#ifndef CORE_NODE_BATCH_H
#define CORE_NODE_BATCH_H

#include "core/node/node.h"

/* For a hub or an agent, with a message that is about to go over `link`: keeps it for a convoy, or
 * says that it has to be sent. */
bool convoy_join(struct node *node, const struct link *link, const struct message *message);

/* Sends what has been kept. Returns whether there was anything. */
bool convoy_send(struct node *node);

/* A MSG_CONVOY has the fields that its messages share, and as its name the node, the id and the
 * worker of each, in three words. A failure means that the sender is at fault. */
coord_status convoy_receive(struct node *node, const struct message *convoy);

#endif
