/* What the system knows of a TCP connection. */
#ifndef OS_LINK_TCP_H
#define OS_LINK_TCP_H

#include <stdbool.h>
#include <stdint.h>

enum tcp_health {
  TCP_IS_IDLE,       /* the other host has acknowledged all that was sent */
  TCP_IS_BUSY,       /* it has yet to, and nothing is overdue */
  TCP_IS_CONNECTING, /* it has yet to answer at all */
  TCP_IS_STALLED     /* it has missed a retransmission's time, or the connection has ended */
};

/* `round_trip`, which may be NULL, is set if the connection works. */
enum tcp_health tcp_health(int socket, int64_t *round_trip);

/* Has the system probe an idle connection every second, or only after a minute. */
void tcp_keep_alive(int socket, bool often);

/* Has closing the socket reset its connection. */
void tcp_abort_on_close(int socket);

#endif
