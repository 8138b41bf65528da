/* The hub's view of agents. A host is lost for good when its channel ends or it stays silent, and
 * its number is never given again. Silence is counted in beats of the hub's own timer, so a hub
 * that was itself held up blames nobody, and no two clocks are compared. */
#ifndef CORE_HUB_HOSTS_H
#define CORE_HUB_HOSTS_H

#include "core/hub/request.h"
#include "core/node/channel/channel.h"

void hosts_free(struct hub *hub);

/* Gives the agent that has sent `hello` its node id. Fails with LIMIT. */
coord_status hosts_admit(struct node *node, const struct message *hello, uint64_t *id);

/* Where other agents reach a host's; "" if there is no such host. */
const char *hosts_address(struct hub *hub, uint32_t host);

bool hosts_has(struct hub *hub, uint32_t host);

/* What the supervisor calls a host; "" for 0, which has the guests. */
const char *hosts_name(struct hub *hub, uint32_t host);
coord_status hosts_set_name(struct hub *hub, uint32_t host, const char *name, size_t size);

/* Whether the hub misses the host, or did until a moment ago. In that case its other channels are
 * still reconnecting. */
bool hosts_is_missed(struct hub *hub, uint32_t host);

/* Counts the hosts that it misses, and with a `list` writes an outage for each: see outages.h. */
size_t hosts_write_silent(struct hub *hub, coord_value *list);

coord_status hosts_set_lost_after(struct hub *hub, double seconds);

/* Passes a request on to the agent of its ORDER_HOST, as a message of `type`. */
coord_status hosts_order(struct hub *hub, enum message_type type, const struct message *request);

/* Takes what agents send. */
coord_status hosts_receive(struct hub *hub, const struct message *message);

/* Writes one entry of the list of outages. `other` may be NULL. */
coord_status outage_write(coord_value *list, const char *host, const char *other, int64_t duration,
                          const char *error);

void hosts_remove(struct hub *hub, uint32_t host);

#endif
