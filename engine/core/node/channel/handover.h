/* Leaving a run with messages that a peer has not taken.
 *
 * The peer may be computing, hung or out of reach, and a worker's end must not wait for that. So
 * after a moment the worker *hands them over*: it sends them by way of the hub, which is also the
 * way that the news of its end takes. They wait with the peer's agent, and come before that news.
 *
 * MSG_HANDOVER says that the next HANDOVER_COUNT messages from its sender belong to channel `id`,
 * and are numbered from HANDOVER_FIRST; HANDOVER_KIND is as RESUME_KIND. With no `id` they follow
 * all that is on the shared link between the two. */
#ifndef CORE_NODE_CHANNEL_HANDOVER_H
#define CORE_NODE_CHANNEL_HANDOVER_H

#include "core/node/node.h"

/* A worker is leaving. Returns whether the peers will have all that the node has sent before they
 * hear of that; until then it is to be called again and again, with steps between. `with_node` says
 * that the node will send nothing more. */
bool handover_advance(struct node *node, bool with_node);

/* Whether the peers' hosts have all that the node has sent. */
bool node_is_flushed(struct node *node);
bool link_is_flushed(struct node *node, struct link *link);

/* With a message that has come for this node by way of the hub: takes it if it is MSG_HANDOVER, or
 * one of those that follow that. */
bool handover_receive(struct node *node, struct message *message);

/* Stands in for a shared link that has ended with `continued` set, until the hub says why. */
coord_status handover_await(struct node *node, struct link **link);

/* Forgets what was to come from a node; with 0, from any. */
void handovers_forget(struct node *node, uint64_t id);

#endif
