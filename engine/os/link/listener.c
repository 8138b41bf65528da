#include "os/link/listener.h"

#include "core/client/endpoint.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>

enum { ACCEPTS_AT_ONCE = 64, SOCKET_FLAGS = SOCK_NONBLOCK | SOCK_CLOEXEC };

/* Handles a caller for which there is no descriptor. Returns true if the caller was refused, and
 * false if an unauthenticated link was evicted, which frees a descriptor after this step. */
static bool refuse_caller(struct os *os, int socket) {
  (void)os_fail(errno, "its link could not be taken");
  endpoint_refuse(os->node, coord_error_message());
  if (links_evict(os))
    return false;
  descriptor_close(os->reserve);
  descriptor_close(accept4(socket, NULL, NULL, SOCKET_FLAGS));
  os->reserve = fcntl(socket, F_DUPFD_CLOEXEC, 0);
  return true;
}

static void accept_callers(struct transport *transport, int most) {
  for (int i = 0; i < most; i++) {
    int accepted = accept4(transport->socket, NULL, NULL, SOCKET_FLAGS);
    if (accepted >= 0)
      transport->kind->accept(transport, accepted);
    else if ((errno != EMFILE && errno != ENFILE) ||
             !refuse_caller(transport->os, transport->socket))
      return;
  }
}

static void on_readable(evutil_socket_t socket, short what, void *argument) {
  accept_callers(argument, ACCEPTS_AT_ONCE);
}

void listener_take_callers(struct driver *driver) {
  struct os *os = os_of(driver);
  LIST_EACH (struct transport, transport, &os->transports, in_os)
    if (transport->kind->shared && transport->socket >= 0)
      accept_callers(transport, LISTEN_BACKLOG);
  /* Delivering one link's hello may close any other link, so the search restarts after each. */
  for (bool again = true; again;) {
    again = false;
    LIST_EACH (struct os_link, link, &os->links, in_os) {
      if (!link->link.shared || link->link.outgoing || link->link.greeted || link->reading)
        continue;
      link->kind->read(link, true);
      if ((again = link->link.greeted || link->closed))
        break;
    }
  }
}

void listener_disown(const struct os *os) {
  LIST_EACH (struct transport, transport, &os->transports, in_os)
    descriptor_close(transport->socket);
  descriptor_close(os->reserve);
}

coord_status listener_open(struct os *os, const struct listening *listening) {
  LIST_EACH (struct transport, transport, &os->transports, in_os) {
    char address[ADDRESS_MAX];
    TRY(transport->kind->listen(transport, listening, address));
    if (transport->socket < 0)
      continue;
    size_t used = strlen(os->address);
    (void)snprintf(os->address + used, ADDRESS_MAX - used, used ? " %s" : "%s", address);
    if (os->reserve < 0)
      os->reserve = fcntl(transport->socket, F_DUPFD_CLOEXEC, 0);
    if (!(transport->readable = os_watch(os, transport->socket, EV_READ, on_readable, transport)))
      return FAIL_MEMORY();
  }
  return COORD_OK;
}

void listener_close(struct os *os) {
  LIST_EACH (struct transport, transport, &os->transports, in_os)
    os_unwatch(os, transport->readable, transport->socket);
  descriptor_close(os->reserve);
}
