#include "os/link/listener.h"

#include "core/client/endpoint.h"
#include "os/link/shm.h"
#include "os/link/tls.h"
#include "os/link/token.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>

enum { ACCEPTS_AT_ONCE = 64, SOCKET_FLAGS = SOCK_NONBLOCK | SOCK_CLOEXEC };
enum socket_kind { LOCAL, TCP, SOCKET_KINDS };

struct listener {
  struct os *os;
  int sockets[SOCKET_KINDS];
  struct event *readable[SOCKET_KINDS];
  int reserve; /* given up to turn a caller away when no other descriptor is left */
  char address[ADDRESS_MAX];
  char hub_host[HOST_MAX];
};

/* Returns false if a link that had yet to prove itself has made room, once this turn is over. */
static bool turn_away(struct listener *listener, int socket) {
  (void)os_fail(errno, "its link could not be taken");
  endpoint_refuse(listener->os->node->endpoint, coord_error_message());
  if (tls_evict(listener->os))
    return false;
  os_unwatch(NULL, listener->reserve);
  os_unwatch(NULL, accept4(socket, NULL, NULL, SOCKET_FLAGS));
  listener->reserve = fcntl(socket, F_DUPFD_CLOEXEC, 0);
  return true;
}

static void take(struct listener *listener, int socket, int most) {
  for (int i = 0; i < most; i++) {
    int accepted = accept4(socket, NULL, NULL, SOCKET_FLAGS);
    if (accepted >= 0) {
      (socket == listener->sockets[LOCAL] ? shm_accept : tls_accept)(listener->os, accepted);
    } else if ((errno != EMFILE && errno != ENFILE) || !turn_away(listener, socket)) {
      return;
    }
  }
}

static void on_readable(evutil_socket_t socket, short what, void *argument) {
  take(argument, socket, ACCEPTS_AT_ONCE);
}

void listener_take_local(struct listener *listener) {
  if (listener && listener->sockets[LOCAL] >= 0)
    take(listener, listener->sockets[LOCAL], LISTEN_BACKLOG);
}

void listener_disown(const struct listener *listener) {
  if (!listener)
    return;
  for (int kind = 0; kind < SOCKET_KINDS; kind++)
    os_unwatch(NULL, listener->sockets[kind]);
  os_unwatch(NULL, listener->reserve);
}

static coord_status open_local(struct listener *listener) {
  char name[25];
  TRY(random_hex(name, sizeof name));
  (void)snprintf(listener->address, sizeof listener->address, "@coord-%s", name);
  return socket_listen(listener->address, &listener->sockets[LOCAL], NULL);
}

/* A name may mean another address here than elsewhere, and a number may be a router's. */
static coord_status open_free_port(const char *host, int *socket, int *port) {
  char address[ADDRESS_MAX];
  bool number = host[0] == '[' || !host[strspn(host, "0123456789.")];
  (void)snprintf(address, sizeof address, "%s:0", host);
  if ((number || !strcmp(host, "localhost")) && socket_listen(address, socket, port) == COORD_OK)
    return COORD_OK;
  return socket_listen(EVERY_HOST ":0", socket, port);
}

static coord_status open_tcp(struct listener *listener, const struct listening *listening) {
  int port = 0;
  int *socket = &listener->sockets[TCP];
  size_t used = strlen(listener->address);
  TRY(listening->exactly ? socket_listen(listening->exactly, socket, &port)
                         : open_free_port(listening->host, socket, &port));
  (void)snprintf(listener->address + used, sizeof listener->address - used, "%s%s:%d",
                 used ? " " : "", listening->host, port);
  return COORD_OK;
}

coord_status listener_new(struct os *os, const struct listening *listening) {
  struct listener *listener = os->listener = calloc(1, sizeof *listener);
  if (!listener)
    return FAIL_MEMORY();
  *listener = (struct listener){.os = os, .sockets = {-1, -1}, .reserve = -1};
  memcpy(listener->hub_host, listening->hub_host, sizeof listener->hub_host);
  if (listening->local)
    TRY(open_local(listener));
  if (listening->host[0])
    TRY(open_tcp(listener, listening));
  for (int kind = 0; kind < SOCKET_KINDS; kind++) {
    int socket = listener->sockets[kind];
    if (socket >= 0 && listener->reserve < 0)
      listener->reserve = fcntl(socket, F_DUPFD_CLOEXEC, 0);
    if (socket >= 0 &&
        !(listener->readable[kind] = os_watch(os, socket, EV_READ, on_readable, listener)))
      return FAIL_MEMORY();
  }
  os->driver.address = listener->address;
  return COORD_OK;
}

const char *listener_hub_host(const struct listener *listener) {
  return listener ? listener->hub_host : "";
}

void listener_free(struct listener *listener) {
  if (!listener)
    return;
  for (int kind = 0; kind < SOCKET_KINDS; kind++)
    os_unwatch(listener->readable[kind], listener->sockets[kind]);
  os_unwatch(NULL, listener->reserve);
  free(listener);
}
