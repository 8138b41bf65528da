#include "os/link/address.h"

#include "os/link/tcp.h"
#include "os/process/reaper.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { MOST_TARGETS = 8, MOST_PORT = 65535, POLL_EVERY_MS = 100 };

/* An address is given this long to answer. Then the next is tried, or the same one afresh, because
 * the kernel waits ever longer between its own retries. */
#define ANSWER_TIME (1500 * MILLISECOND)
#define FIRST_PAUSE (5 * MILLISECOND)
#define LONGEST_PAUSE (250 * MILLISECOND)

union socket_address {
  struct sockaddr any;
  struct sockaddr_un local;
  struct sockaddr_in four;
  struct sockaddr_in6 six;
};

struct target {
  union socket_address at;
  socklen_t size;
};

struct targets {
  struct target each[MOST_TARGETS];
  int count;
};

const char *address_tcp(const char *address) {
  const char *space = strchr(address, ' ');
  if (!address_is_local(address))
    return address;
  return space ? space + 1 : NULL;
}

coord_status host_format(const char *given, char host[HOST_MAX]) {
  bool bare = strchr(given, ':') && given[0] != '[';
  bool two = bare && strchr(given, ':') == strrchr(given, ':');
  if (!given[0] || two || strlen(given) > HOST_MAX - 3 || strpbrk(given, " @/") ||
      (given[0] == '[' && given[strlen(given) - 1] != ']'))
    return FAIL(COORD_INVALID, "'%.300s' is not a host's name or address", given);
  (void)snprintf(host, HOST_MAX, bare ? "[%s]" : "%s", given);
  return COORD_OK;
}

coord_status address_host(const char *address, char host[HOST_MAX]) {
  const char *colon = strrchr(address, ':');
  size_t size = colon ? (size_t)(colon - address) : 0;
  size_t digits = colon ? strspn(colon + 1, "0123456789") : 0;
  bool bracketed = size > 2 && address[0] == '[' && colon[-1] == ']';
  if (!digits || colon[1 + digits] || strtol(colon + 1, NULL, 10) > MOST_PORT || size >= HOST_MAX ||
      (!bracketed && strcspn(address, ":[]/ ") < size))
    return FAIL(COORD_INVALID,
                "'%.300s' is not an address: write HOST:PORT, as in node1:7000 or [::1]:7000",
                address);
  (void)snprintf(host, HOST_MAX, "%.*s", (int)size, address);
  if (!size || !strcmp(host, "0.0.0.0") || !strcmp(host, "[::]"))
    (void)snprintf(host, HOST_MAX, EVERY_HOST);
  return COORD_OK;
}

static coord_status resolve_local(const char *address, struct target *target) {
  size_t size = strcspn(address, " ");
  if (size >= sizeof target->at.local.sun_path)
    return FAIL(COORD_INVALID, "'%.300s' is too long to be an address", address);
  target->at.local.sun_family = AF_UNIX;
  memcpy(target->at.local.sun_path + 1, address + 1, size - 1);
  target->size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + size);
  return COORD_OK;
}

/* EVERY_HOST means the wildcard address to a listener, and loopback to a caller. AI_ADDRCONFIG is
 * not set, because it would hide all addresses on a host that has only loopback. */
static coord_status resolve(const char *address, bool listening, struct targets *targets) {
  char host[HOST_MAX];
  *targets = (struct targets){.count = address_is_local(address)};
  if (address_is_local(address))
    return resolve_local(address, &targets->each[0]);
  TRY(address_host(address, host));
  const char *name = host + (host[0] == '[');
  host[strcspn(host, "]")] = '\0';
  if (!strcmp(name, EVERY_HOST))
    name = listening ? NULL : "127.0.0.1";
  struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV | AI_PASSIVE};
  struct addrinfo *found = NULL;
  int error = getaddrinfo(name, strrchr(address, ':') + 1, &hints, &found);
  if (error)
    return FAIL(COORD_IO, "%s could not be resolved: %s", address, gai_strerror(error));
  for (struct addrinfo *each = found; each && targets->count < MOST_TARGETS; each = each->ai_next) {
    struct target *target = &targets->each[targets->count++];
    memcpy(&target->at, each->ai_addr, target->size = each->ai_addrlen);
    if (!name && each->ai_family == AF_INET6) { /* first, since it serves IPv4 too */
      struct target first = targets->each[0];
      targets->each[0] = *target;
      *target = first;
    }
  }
  freeaddrinfo(found);
  return COORD_OK;
}

static void set_option(int socket, int level, int option, int value) {
  (void)setsockopt(socket, level, option, &value, sizeof value);
}

/* Accepted sockets inherit these options. */
static int new_socket(const struct target *target) {
  int made = socket(target->at.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (made < 0 || target->at.any.sa_family == AF_UNIX)
    return made;
  set_option(made, IPPROTO_TCP, TCP_NODELAY, 1);
  tcp_keep_alive(made, false);
  return made;
}

bool socket_is_same_user(int socket) {
  struct ucred peer;
  socklen_t size = sizeof peer;
  return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
}

/* Returns the system's error, or 0. */
static int begin_connecting(const struct target *target, int *socket) {
  if ((*socket = new_socket(target)) < 0)
    return errno;
  return connect(*socket, &target->at.any, target->size) == 0 || errno == EINPROGRESS ? 0 : errno;
}

static coord_status fail_to_reach(const char *address, int error, int *socket) {
  descriptor_close(*socket);
  *socket = -1;
  coord_status status = os_fail(error, "%s could not be reached", address);
  return error == ECONNREFUSED ? COORD_NOT_FOUND : status;
}

coord_status socket_dial(const char *address, int *socket) {
  struct targets targets;
  TRY(resolve(address, false, &targets));
  int error = begin_connecting(&targets.each[0], socket);
  if (error)
    return fail_to_reach(address, error, socket);
  if (!address_is_local(address) || socket_is_same_user(*socket))
    return COORD_OK;
  close(*socket);
  *socket = -1;
  return FAIL(COORD_DENIED, "the run at %s belongs to another user", address);
}

/* A socket that dials a closed port of its own host may be given that same port, and so connect to
 * itself. */
static bool talks_to_itself(int socket) {
  union socket_address own = {0};
  union socket_address other = {0};
  socklen_t size = sizeof own;
  return getsockname(socket, &own.any, &size) == 0 && getpeername(socket, &other.any, &size) == 0 &&
         !memcmp(&own, &other, size);
}

static int await_connection(int socket, int64_t deadline, bool retries) {
  int error = 0;
  while (poll(&(struct pollfd){socket, POLLOUT, 0}, 1, POLL_EVERY_MS) <= 0)
    if (os_now() >= deadline || (retries && reaper_stop_is_pending()))
      return ETIMEDOUT;
  if (getsockopt(socket, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error}) != 0)
    return errno;
  return !error && talks_to_itself(socket) ? ECONNREFUSED : error;
}

static void numeric_host(const struct sockaddr *at, socklen_t size, char host[HOST_MAX]) {
  char number[HOST_MAX - 3] = "127.0.0.1";
  (void)getnameinfo(at, size, number, sizeof number, NULL, 0, NI_NUMERICHOST);
  (void)host_format(number, host);
}

static coord_status reach_once(const char *address, int64_t deadline, bool retries, int *socket,
                               char reached[HOST_MAX], bool *timed_out) {
  struct targets targets;
  int reported = 0; /* a refusal tells the user more than a missing route does */
  TRY(resolve(address, false, &targets));
  for (int i = 0; i < targets.count; i++) {
    int64_t soon = os_now() + ANSWER_TIME;
    int error = begin_connecting(&targets.each[i], socket);
    if (!error)
      error = await_connection(*socket, deadline < soon ? deadline : soon, retries);
    *timed_out |= error == ETIMEDOUT;
    if (!error) {
      numeric_host(&targets.each[i].at.any, targets.each[i].size, reached);
      return COORD_OK;
    }
    reported = !reported || error == ECONNREFUSED ? error : reported;
    descriptor_close(*socket);
    *socket = -1;
  }
  return fail_to_reach(address, reported, socket);
}

coord_status socket_reach(const char *address, double seconds, bool retries, int *socket,
                          char reached[HOST_MAX]) {
  int64_t deadline = deadline_after(os_now(), seconds);
  for (int64_t pause = FIRST_PAUSE;; pause += pause < LONGEST_PAUSE ? pause / 2 : 0) {
    bool timed_out = false;
    coord_status status = reach_once(address, deadline, retries, socket, reached, &timed_out);
    bool goes_on = retries || (timed_out && status == COORD_IO && os_now() < deadline);
    if (status == COORD_OK || status == COORD_INVALID || !goes_on)
      return status;
    if (retries && reaper_stop_is_pending())
      return FAIL(COORD_STOPPED, "stopped while trying to reach %s", address);
    if (os_now() >= deadline)
      break;
    poll(NULL, 0, (int)(pause / MILLISECOND));
  }
  char why[ERROR_TEXT_MAX];
  memcpy(why, coord_error_message(), sizeof why);
  return FAIL(COORD_TIMEOUT, "%.1000s (tried for %g s)", why, seconds);
}

static int listen_at(struct target *target, int *socket) {
  if ((*socket = new_socket(target)) < 0)
    return errno;
  set_option(*socket, SOL_SOCKET, SO_REUSEADDR, 1);
  if (target->at.any.sa_family == AF_INET6)
    set_option(*socket, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  if (bind(*socket, &target->at.any, target->size) == 0 && listen(*socket, LISTEN_BACKLOG) == 0 &&
      getsockname(*socket, &target->at.any, &target->size) == 0)
    return 0;
  int error = errno;
  close(*socket);
  *socket = -1;
  return error;
}

coord_status socket_listen(const char *address, int *socket, int *port) {
  struct targets targets;
  int error = EADDRNOTAVAIL;
  TRY(resolve(address, true, &targets));
  for (int i = 0; i < targets.count && error != EADDRINUSE; i++) {
    union socket_address *at = &targets.each[i].at;
    if ((error = listen_at(&targets.each[i], socket)))
      continue;
    if (!address_is_local(address))
      *port = ntohs(at->any.sa_family == AF_INET ? at->four.sin_port : at->six.sin6_port);
    return COORD_OK;
  }
  if (error == EADDRINUSE)
    return FAIL(COORD_INVALID, "coord could not listen on %s: it is in use; choose another port",
                address);
  if (error == EADDRNOTAVAIL)
    return FAIL(COORD_INVALID,
                "coord could not listen on %s: that is not an address of this host; with only "
                ":PORT it listens on all of them",
                address);
  return os_fail(error, "coord could not listen on %s", address);
}

void socket_own_host(int socket, char host[HOST_MAX]) {
  union socket_address at = {0};
  socklen_t size = sizeof at;
  (void)getsockname(socket, &at.any, &size);
  numeric_host(&at.any, size, host);
}

bool socket_peer(int socket, char address[ADDRESS_MAX]) {
  struct sockaddr_storage at;
  socklen_t size = sizeof at;
  char host[HOST_MAX];
  char port[8];
  if (getpeername(socket, (struct sockaddr *)&at, &size) != 0 ||
      getnameinfo((struct sockaddr *)&at, size, NULL, 0, port, sizeof port, NI_NUMERICSERV) != 0)
    return false;
  numeric_host((struct sockaddr *)&at, size, host);
  (void)snprintf(address, ADDRESS_MAX, "%s:%s", host, port);
  return true;
}
