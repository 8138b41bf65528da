#include "os/link/link.h"

#include <assert.h>
#include <stdlib.h>

static void on_readable(evutil_socket_t socket, short what, void *argument) {
  struct os_link *link = argument;
  link->kind->read(link, false);
}

struct os_link *link_new(struct transport *transport, int socket) {
  struct os *os = transport->os;
  struct os_link *link = calloc(1, transport->kind->link_size);
  if (!link ||
      (socket >= 0 && !(link->readable = os_watch(os, socket, EV_READ, on_readable, link)))) {
    descriptor_close(socket);
    free(link);
    return NULL;
  }
  link->link.shared = transport->kind->shared;
  link->kind = transport->kind;
  link->transport = transport;
  link->os = os;
  link->socket = socket;
  os->unshared_links += !link->kind->shared;
  list_append(&os->links, &link->in_os);
  return link;
}

void link_end(struct os_link *link, coord_status status) {
  assert(status != COORD_OK);
  link->os->progress = true;
  link->reading = true;
  if (!link->closed)
    node_link_ended(link->os->node, &link->link, status, coord_error_message());
}

static void end_now(struct timer *timer) {
  struct os_link *link = CONTAINER(timer, struct os_link, deadline);
  link_end(link, FAIL(link->failure, "%s", link->reason ? link->reason : "out of memory"));
}

void link_end_at(struct os_link *link, coord_status status, int64_t when) {
  free(link->reason);
  link->reason = text_copy(coord_error_message(), strlen(coord_error_message()));
  link->failure = status;
  timer_start(&link->os->node->timers, &link->deadline, when, end_now);
}

void link_shut(struct os_link *link) {
  if (link->closed)
    return;
  link->closed = true;
  timer_stop(&link->os->node->timers, &link->deadline);
  if (link->readable)
    os_set_watching(link->os, link->readable, false);
  list_move(&link->os->closed_links, &link->in_os);
}

void links_release(struct os *os) {
  for (struct os_link *link; (link = LIST_POP(&os->holding, struct os_link, in_holding));)
    link->kind->release(link);
}

void links_sweep(struct os *os) {
  for (struct os_link *link; (link = LIST_POP(&os->closed_links, struct os_link, in_os));) {
    assert(link->closed && !timer_running(&link->deadline));
    list_remove(&link->in_polled);
    list_remove(&link->in_holding);
    link->kind->free(link);
    os->unshared_links -= !link->kind->shared;
    os_unwatch(os, link->readable, link->socket);
    free(link->reason);
    free(link);
  }
}

struct transport *links_transport(struct os *os, const char *address) {
  struct transport *found = NULL;
  LIST_EACH (struct transport, transport, &os->transports, in_os)
    if (!found && transport->kind->serves(address))
      found = transport;
  assert(found);
  return found;
}

coord_status links_reach(struct os *os, const char *address, double seconds, bool retries,
                         char own_host[HOST_MAX]) {
  struct transport *transport = links_transport(os, address);
  assert(transport->kind->reach);
  return transport->kind->reach(transport, address, seconds, retries, own_host);
}

bool links_evict(struct os *os) {
  LIST_EACH (struct transport, transport, &os->transports, in_os)
    if (transport->kind->evict && transport->kind->evict(transport))
      return true;
  return false;
}

bool links_tend(struct os *os) {
  bool connected = false;
  LIST_EACH (struct transport, transport, &os->transports, in_os)
    connected |= transport->kind->tend && transport->kind->tend(transport);
  return connected;
}

void links_disown(struct os *os) {
  LIST_EACH (struct transport, transport, &os->transports, in_os)
    if (transport->kind->disown)
      transport->kind->disown(transport);
}

void links_close(struct os *os) {
  LIST_EACH (struct os_link, link, &os->links, in_os)
    link_shut(link);
  links_sweep(os);
  assert(!os->unshared_links && list_empty(&os->polled) && list_empty(&os->holding));
  for (struct transport *each; (each = LIST_POP(&os->transports, struct transport, in_os));) {
    if (each->kind->close)
      each->kind->close(each);
    free(each);
  }
}
