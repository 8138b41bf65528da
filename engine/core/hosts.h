/* The hub's view of agents. A host is lost for good when its link ends or it stays silent, and its
 * number is never given again. Silence is counted in beats of the hub's own timer, so a hub that
 * was itself held up blames nobody, and no two clocks are compared. */
#ifndef CORE_HOSTS_H
#define CORE_HOSTS_H

#include "core/hub.h"

/* A host is lost after this many beats in a row with nothing heard from it. */
enum { BEATS_OF_PATIENCE = 8 };

coord_status hosts_new(struct hub *hub);
void hosts_free(struct hub *hub);

/* Gives the agent that has sent `hello` its node id. Fails with LIMIT. */
coord_status hosts_admit(struct hub *hub, const struct message *hello, uint64_t *id);

/* Where other agents reach a host's; "" if there is no such host. */
const char *hosts_address(struct hub *hub, uint32_t host);

bool hosts_has(struct hub *hub, uint32_t host);
coord_status hosts_set_patience(struct hub *hub, double seconds);

/* Passes a request on to the agent of host word[0], as a message of `type`. */
coord_status hosts_order(struct hub *hub, enum message_type type, const struct message *request);

/* Takes what agents send. */
coord_status hosts_receive(struct hub *hub, const struct message *message);

/* The hub's links to a node, an agent or any other, have ended. */
void hosts_unlinked(struct hub *hub, uint64_t id, const char *reason);

#endif
