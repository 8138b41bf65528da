/* The events that the supervisor takes from the hub, one at a time and in order.
 *
 *     kind                subject   a        b        value
 *     host_lost           host                        why it was lost
 *     outage              host      host              why links between them have been ended
 *     started             launch    pid
 *     exited              launch    status   signal   why it could not start
 *     output              launch    stream   partial  whole lines, or a line being redrawn
 *     attached, detached  worker    launch   host     its name
 *     dropped                                         who is dropped from an elastic team, and why
 *     members             team                        the names in its new epoch
 *     latecomer           worker    launch            the team that has completed without it
 *     stranded            worker    launch   whether  `begin` has told it that its team cannot go
 * on gossip                                          the group that has opened one lost_send launch
 * launch   see primitives/team/losses.c metric, and reports worker    launch            what it
 * sent */
#ifndef CORE_HUB_EVENTS_H
#define CORE_HUB_EVENTS_H

#include "core/hub/request.h"

/* Answers OP_CONTROL_EVENT. */
coord_status events_next(struct request *request);

coord_status events_post(struct hub *hub, const struct message *event);

/* Posts an event that must not be lost: if it cannot be kept, the run ends. */
void events_tell(struct hub *hub, const char *kind, int64_t subject, int64_t a, int64_t b,
                 const char *text);

/* Holds a request back for as long as the supervisor has too many unread events. */
coord_status events_pace(struct request *request);

#endif
