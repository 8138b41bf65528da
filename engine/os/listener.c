#include "os/listener.h"

#include "os/shm.h"
#include "os/tls.h"
#include "os/token.h"

#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { ACCEPTS_AT_ONCE = 64, SOCKET_FLAGS = SOCK_NONBLOCK | SOCK_CLOEXEC };

struct listener {
  struct os *os;
  int socket;
  int reserve; /* given up to turn a caller away when no other descriptor is left */
  struct event *readable;
  char address[64];
};

struct target {
  struct sockaddr_storage storage;
  socklen_t size;
};

static coord_status resolve_tcp(const char *address, struct target *target) {
  char host[NI_MAXHOST];
  const char *colon = strrchr(address, ':');
  size_t size = colon ? (size_t)(colon - address) : 0;
  if (!size || size >= sizeof host || !colon[1])
    return FAIL(COORD_INVALID, "'%s' is not an address: write HOST:PORT", address);
  size_t bracket = address[0] == '[' && colon[-1] == ']';
  (void)snprintf(host, sizeof host, "%.*s", (int)(size - 2 * bracket), address + bracket);
  struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
  struct addrinfo *found = NULL;
  int error = getaddrinfo(host, colon + 1, &hints, &found);
  if (error)
    return FAIL(COORD_INVALID, "the address '%s' could not be resolved: %s", address,
                gai_strerror(error));
  memcpy(&target->storage, found->ai_addr, found->ai_addrlen);
  target->size = found->ai_addrlen;
  freeaddrinfo(found);
  return COORD_OK;
}

static coord_status open_socket(const char *address, struct target *target, int *made) {
  struct sockaddr_un *local = (struct sockaddr_un *)&target->storage;
  size_t size = strlen(address);
  *target = (struct target){0};
  if (!address_is_local(address)) {
    TRY(resolve_tcp(address, target));
  } else if (size < sizeof local->sun_path) {
    local->sun_family = AF_UNIX;
    memcpy(local->sun_path + 1, address + 1, size - 1);
    target->size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + size);
  } else {
    return FAIL(COORD_INVALID, "'%s' is too long to be an address", address);
  }
  *made = socket(target->storage.ss_family, SOCK_STREAM | SOCKET_FLAGS, 0);
  if (*made < 0)
    return os_fail(errno, "no socket could be made for %s", address);
  if (!address_is_local(address)) /* accepted sockets inherit it */
    (void)setsockopt(*made, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
  return COORD_OK;
}

bool socket_is_own_users(int socket) {
  struct ucred peer;
  socklen_t size = sizeof peer;
  return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
}

coord_status socket_dial(const char *address, int *socket) {
  struct target target;
  coord_status status = COORD_OK;
  TRY(open_socket(address, &target, socket));
  if (connect(*socket, (struct sockaddr *)&target.storage, target.size) != 0 &&
      errno != EINPROGRESS) {
    int error = errno;
    status = os_fail(error, "%s could not be reached", address);
    status = error == ECONNREFUSED ? COORD_NOT_FOUND : status;
  } else if (address_is_local(address) && !socket_is_own_users(*socket)) {
    status = FAIL(COORD_DENIED, "the run at %s belongs to another user", address);
  }
  if (status != COORD_OK) {
    close(*socket);
    *socket = -1;
  }
  return status;
}

static void on_readable(evutil_socket_t socket, short what, void *argument) {
  struct listener *listener = argument;
  for (int i = 0; i < ACCEPTS_AT_ONCE; i++) {
    int accepted = accept4(socket, NULL, NULL, SOCKET_FLAGS);
    if (accepted >= 0) {
      (address_is_local(listener->address) ? shm_accept : tls_accept)(listener->os, accepted);
    } else if ((errno != EMFILE && errno != ENFILE) || tls_evict(listener->os)) {
      return; /* an evicted link's descriptor is free once this turn is over */
    } else {
      os_unwatch(NULL, listener->reserve);
      os_unwatch(NULL, accept4(socket, NULL, NULL, SOCKET_FLAGS));
      listener->reserve = fcntl(socket, F_DUPFD_CLOEXEC, 0);
    }
  }
}

coord_status listener_new(struct os *os, bool local) {
  struct target target;
  char name[25];
  struct listener *listener = os->listener = calloc(1, sizeof *listener);
  if (!listener)
    return FAIL_MEMORY();
  *listener = (struct listener){.os = os, .socket = -1, .reserve = -1};
  TRY(random_hex(name, sizeof name));
  (void)snprintf(listener->address, sizeof listener->address, "%s%s",
                 local ? "@coord-" : "127.0.0.1:0", local ? name : "");
  TRY(open_socket(listener->address, &target, &listener->socket));
  struct sockaddr *bound = (struct sockaddr *)&target.storage;
  if (bind(listener->socket, bound, target.size) != 0 || listen(listener->socket, 1 << 16) != 0 ||
      getsockname(listener->socket, bound, &target.size) != 0)
    return os_fail(errno, "coord could not listen on %s", listener->address);
  if (!local)
    (void)snprintf(listener->address, sizeof listener->address, "127.0.0.1:%d",
                   ntohs(((struct sockaddr_in *)&target.storage)->sin_port));
  listener->reserve = fcntl(listener->socket, F_DUPFD_CLOEXEC, 0);
  listener->readable = os_watch(os, listener->socket, EV_READ, on_readable, listener);
  os->driver.address = listener->address;
  return listener->readable ? COORD_OK : FAIL_MEMORY();
}

void listener_free(struct listener *listener) {
  if (!listener)
    return;
  os_unwatch(listener->readable, listener->socket);
  os_unwatch(NULL, listener->reserve);
  free(listener);
}
