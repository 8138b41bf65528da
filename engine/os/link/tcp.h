/* The kernel's view of a TCP connection, and its options. */
#ifndef OS_LINK_TCP_H
#define OS_LINK_TCP_H

#include <stdbool.h>
#include <stdint.h>

enum tcp_health {
  TCP_IS_IDLE,       /* the other host has acknowledged all that was sent */
  TCP_IS_BUSY,       /* some bytes are unacknowledged, but none is overdue */
  TCP_IS_CONNECTING, /* the other host has not answered yet */
  TCP_IS_STALLED     /* a retransmission timeout has passed, or the connection has ended */
};

/* Also sets `round_trip`, unless it is NULL, if the connection works. */
enum tcp_health tcp_health(int socket, int64_t *round_trip);

/* Turns keep-alive probes on: every second if `often`, and otherwise after an idle minute. */
void tcp_keep_alive(int socket, bool often);

/* Makes closing the socket reset its connection. */
void tcp_abort_on_close(int socket);

#endif
