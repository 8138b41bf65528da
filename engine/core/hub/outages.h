/* Workers or agents that cannot reach each other, as the hub knows of them.
 *
 * A node whose channel to a peer is down cannot tell whether that peer has ended. So it reports,
 * again and again, and the hub answers once there is something to say: that the peer has ended, or
 * that the two have been out of each other's reach for `lost_after`. It tells the latter to both.
 *
 *     MSG_OUTAGE  to the hub: for how many nanoseconds the peer of channel `id` has been out of
 *                 reach, and whether that is too long; the name is the system's error
 *     MSG_UNLINK  from the hub: end the links to a peer; the name says why. If the peer lives,
 *                 links that have replaced channel `id` stay. */
#ifndef CORE_HUB_OUTAGES_H
#define CORE_HUB_OUTAGES_H

#include "core/hub/request.h"

coord_status outages_receive(struct hub *hub, const struct message *report);

/* What the hub has last told nodes of these two hosts when it ended their links; or NULL. */
const char *outages_verdict(struct hub *hub, uint64_t node, uint64_t other);

/* For how long a channel between the hosts of two nodes had been down, by the latest report of
 * that; 0 if there has been none since `after`. */
int64_t outages_duration(struct hub *hub, uint64_t node, uint64_t other, int64_t after);

/* Writes a list of those that are going on, each a map: `hosts`, a list of two names; `seconds`;
 * and `error`. A host that the hub itself does not hear has the one name, and "" stands for a
 * guest. */
coord_status outages_write(struct hub *hub, coord_value *list);

/* Forgets those of a host; with 0, all. */
void outages_forget(struct hub *hub, uint32_t host);

#endif
