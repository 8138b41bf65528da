#include "os/link/tls/health.h"

#include "core/node/channel/channel.h"
#include "os/link/tcp.h"

#define CONNECT_TIME (200 * MILLISECOND) /* a connection that takes longer has stalled */

static void on_check(struct timer *timer) {
  health_check_watched(CONTAINER(timer, struct tls, check));
}

static void check_later(struct tls *tls) {
  struct node *node = tls->base.os->node;
  if (!timer_running(&tls->check))
    timer_start(&node->timers, &tls->check, os_now() + retry_interval(node->lost_after) / 2,
                on_check);
}

void health_watch(struct tls_link *link) {
  struct tls *tls = tls_of(link);
  if (list_linked(&link->in_watched))
    return;
  list_append(&tls->watched, &link->in_watched);
  check_later(tls);
}

/* A peer that has not yet greeted this node could not redial it if the connection were lost, so
 * keep-alive probes are frequent until then. */
bool health_check(struct tls_link *link) {
  enum tcp_health health = tcp_health(link->base.socket, NULL);
  if (health == TCP_IS_STALLED ||
      (health == TCP_IS_CONNECTING && os_now() - link->dialled_at > CONNECT_TIME))
    channel_stalled(link->base.os->node, &link->base.link);
  if (link->probes != (link->dialled_at && !link->base.link.greeted))
    tcp_keep_alive(link->base.socket, link->probes = !link->probes);
  return health != TCP_IS_IDLE || link->probes;
}

void health_check_watched(struct tls *tls) {
  LIST_EACH (struct tls_link, link, &tls->watched, in_watched)
    if (link->base.closed || !health_check(link))
      list_remove(&link->in_watched);
  if (!list_empty(&tls->watched))
    check_later(tls);
}

bool health_answers(struct driver *driver, struct link *base, int64_t *round_trip) {
  struct tls_link *link = (struct tls_link *)base;
  return link->base.socket >= 0 && !link->write_failed &&
         tcp_health(link->base.socket, round_trip) <= TCP_IS_BUSY;
}
