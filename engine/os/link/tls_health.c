/* Noticing that a connection has stalled, also while its process is outside coord. */
#include "core/node/channel/channel.h"
#include "os/link/tcp.h"
#include "os/link/tls_link.h"

#define CONNECT_TIME (200 * MILLISECOND) /* then it has stalled */

static void check_watched(struct timer *timer);

static void check_later(struct tls *tls) {
  struct node *node = tls->os->node;
  if (!timer_running(&tls->check))
    timer_start(&node->timers, &tls->check, os_now() + retry_interval(node->patience) / 2,
                check_watched);
}

/* The system would try for a quarter of an hour before it said that nothing gets through. */
void tls_watch(struct tls_link *link) {
  struct tls *tls = link->base.os->tls;
  if (list_linked(&link->in_watched))
    return;
  list_append(&tls->watched, &link->in_watched);
  check_later(tls);
}

/* Returns whether it is still worth watching. A peer that has yet to answer could not dial this end
 * if the connection were lost, so it is probed meanwhile. */
static bool check_health(struct tls_link *link) {
  enum tcp_health health = tcp_health(link->base.socket, NULL);
  if (health == TCP_IS_STALLED ||
      (health == TCP_IS_CONNECTING && os_now() - link->dialled_at > CONNECT_TIME))
    channel_stalled(link->base.os->node, &link->base.link);
  if (link->probes != (link->dialled_at && !link->base.link.greeted))
    tcp_keep_alive(link->base.socket, link->probes = !link->probes);
  return health != TCP_IS_IDLE || link->probes;
}

static void check_watched(struct timer *timer) {
  struct tls *tls = CONTAINER(timer, struct tls, check);
  LIST_EACH (struct tls_link, link, &tls->watched, in_watched)
    if (link->base.closed || !check_health(link))
      list_remove(&link->in_watched);
  if (!list_empty(&tls->watched))
    check_later(tls);
}

bool tls_answers(struct driver *driver, struct link *base, int64_t *round_trip) {
  struct tls_link *link = (struct tls_link *)base;
  return link->base.socket >= 0 && !link->write_failed &&
         tcp_health(link->base.socket, round_trip) <= TCP_IS_BUSY;
}

/* What OpenSSL has read beyond the handshake would make no event. Nothing comes before this end has
 * written, though. */
static bool tend(struct tls_link *link) {
  bool was_secure = link->secure;
  if (link->blocked)
    tls_write_out(link);
  coord_status status = !was_secure && link->dialled_at ? tls_handshake(link) : COORD_OK;
  if (status != COORD_OK)
    link_end(&link->base, status);
  else if (link->base.link.channel && link->secure)
    (void)check_health(link);
  return was_secure != link->secure;
}

bool tls_tend(struct os *os) {
  bool further = false;
  LIST_EACH (struct tls_link, link, &os->tls->links, in_links)
    if (!link->base.closed)
      further |= tend(link);
  check_watched(&os->tls->check);
  return further;
}
