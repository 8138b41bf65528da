#include "os/link/tcp.h"

#include "base/list.h"
#include "base/timers.h"

#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

/* The kernel probes a peer whose receive window is full, so one unanswered probe is no stall. */
enum tcp_health tcp_health(int socket, int64_t *round_trip) {
  struct tcp_info info;
  int unacknowledged = 0;
  if (getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}) != 0)
    return TCP_IS_STALLED;
  if (info.tcpi_state == TCP_SYN_SENT)
    return TCP_IS_CONNECTING;
  if (info.tcpi_state != TCP_ESTABLISHED || info.tcpi_retransmits || info.tcpi_probes > 1)
    return TCP_IS_STALLED;
  if (round_trip)
    *round_trip = info.tcpi_rtt * (MILLISECOND / 1000);
  return ioctl(socket, SIOCOUTQ, &unacknowledged) == 0 && unacknowledged ? TCP_IS_BUSY
                                                                         : TCP_IS_IDLE;
}

void tcp_keep_alive(int socket, bool often) {
  const int options[][2] = {{TCP_KEEPIDLE, often ? 1 : 60},
                            {TCP_KEEPINTVL, often ? 1 : 10},
                            {TCP_KEEPCNT, often ? 60 : 6}};
  (void)setsockopt(socket, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
  for (size_t i = 0; i < COUNT_OF(options); i++)
    (void)setsockopt(socket, IPPROTO_TCP, options[i][0], &options[i][1], sizeof(int));
}

void tcp_abort_on_close(int socket) {
  (void)setsockopt(socket, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
}
