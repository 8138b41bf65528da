/* Noticing that a TCP connection has stalled. The kernel would retransmit for a quarter of an hour
 * before it reported that, so links with unacknowledged bytes are checked on a timer. */
#ifndef OS_LINK_TLS_HEALTH_H
#define OS_LINK_TLS_HEALTH_H

#include "os/link/tls/state.h"

/* Has the link checked until all that it has written is acknowledged. */
void health_watch(struct tls_link *link);

/* Tells the link's channel if it has stalled. Returns whether it needs further checks. */
bool health_check(struct tls_link *link);

/* Checks all watched links now. */
void health_check_watched(struct tls *tls);

/* The driver's `answers`: see core/wire/driver.h. */
bool health_answers(struct driver *driver, struct link *base, int64_t *round_trip);

#endif
