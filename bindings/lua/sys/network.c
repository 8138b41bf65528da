/* The part of `coord.sys` about sockets, and about this host's addresses. */
#include "sys.h"

#include <errno.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/in.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static int socket_at(lua_State *L, const void *address, socklen_t size, bool connecting) {
  int made = socket(((const struct sockaddr *)address)->sa_family,
                    SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  const struct sockaddr *target = address;
  if (made >= 0 && (connecting ? connect(made, target, size) : bind(made, target, size)) != 0 &&
      errno != EINPROGRESS) {
    int error = errno;
    close(made);
    errno = error;
    made = -1;
  }
  if (made < 0)
    return luaL_fileresult(L, 0, NULL);
  lua_pushinteger(L, made);
  return 1;
}

static int claim_name(lua_State *L) {
  size_t size = 0;
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  const char *name = luaL_checklstring(L, 1, &size);
  luaL_argcheck(L, size < sizeof address.sun_path, 1, "too long");
  memcpy(address.sun_path + 1, name, size);
  return socket_at(L, &address, (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + size),
                   false);
}

static int listen_on(lua_State *L) {
  return luaL_fileresult(L, listen((int)luaL_checkinteger(L, 1), SOMAXCONN) == 0, NULL);
}

/* An abstract socket has no permissions, so the peer's user is checked here. */
static int accept_own(lua_State *L) {
  struct ucred peer;
  int made = accept4((int)luaL_checkinteger(L, 1), NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
  if (made < 0)
    return luaL_fileresult(L, 0, NULL);
  if (getsockopt(made, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) != 0 ||
      peer.uid != geteuid()) {
    close(made);
    errno = EACCES;
    return luaL_fileresult(L, 0, NULL);
  }
  lua_pushinteger(L, made);
  lua_pushinteger(L, peer.pid);
  return 2;
}

static int bind_port(lua_State *L) {
  struct sockaddr_in address = {.sin_family = AF_INET,
                                .sin_port = htons((uint16_t)luaL_checkinteger(L, 1))};
  return socket_at(L, &address, sizeof address, false);
}

static socklen_t look_up(const char *host, const char *port, struct sockaddr_storage *address) {
  struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
  struct addrinfo *found = NULL;
  if (getaddrinfo(host, port, &hints, &found) != 0)
    return 0;
  socklen_t size = found->ai_addrlen;
  memcpy(address, found->ai_addr, size);
  freeaddrinfo(found);
  return size;
}

static int connect_port(lua_State *L) {
  struct sockaddr_storage address;
  socklen_t size = look_up(luaL_optstring(L, 2, "127.0.0.1"), luaL_checkstring(L, 1), &address);
  return size ? socket_at(L, &address, size, true) : 0;
}

static int is_connected(lua_State *L) {
  struct sockaddr_storage peer;
  lua_pushboolean(L, getpeername((int)luaL_checkinteger(L, 1), (struct sockaddr *)&peer,
                                 &(socklen_t){sizeof peer}) == 0);
  return 1;
}

static bool to_number(const void *address, char number[NI_MAXHOST]) {
  int family = address ? ((const struct sockaddr *)address)->sa_family : AF_UNSPEC;
  socklen_t size = family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6);
  return (family == AF_INET || family == AF_INET6) &&
         getnameinfo(address, size, number, NI_MAXHOST, NULL, 0, NI_NUMERICHOST) == 0;
}

/* Connecting a datagram socket sends nothing. It only makes the system choose a route. */
static int find_route(lua_State *L) {
  struct sockaddr_storage there = {0};
  struct sockaddr_storage here = {0};
  char numbers[2][NI_MAXHOST];
  socklen_t size = look_up(luaL_checkstring(L, 1), "9", &there);
  int probe = size ? socket(there.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0) : -1;
  bool found = probe >= 0 && connect(probe, (struct sockaddr *)&there, size) == 0 &&
               getsockname(probe, (struct sockaddr *)&here, &size) == 0 &&
               to_number(&here, numbers[0]) && to_number(&there, numbers[1]);
  if (probe >= 0)
    close(probe);
  if (!found)
    return 0;
  lua_pushstring(L, numbers[0]);
  lua_pushstring(L, numbers[1]);
  return 2;
}

static int find_interface(lua_State *L) {
  const char *wanted = luaL_checkstring(L, 1);
  struct ifaddrs *all = NULL;
  char number[NI_MAXHOST];
  char name[NI_MAXHOST] = "";
  if (getifaddrs(&all) != 0)
    return 0;
  for (const struct ifaddrs *each = all; each; each = each->ifa_next)
    if (to_number(each->ifa_addr, number) && !strcmp(number, wanted))
      (void)snprintf(name, sizeof name, "%s", each->ifa_name);
  freeifaddrs(all);
  lua_pushstring(L, name[0] ? name : NULL);
  return 1;
}

const luaL_Reg sys_network_functions[] = {
    {"claim", claim_name}, {"listen", listen_on},         {"accept", accept_own},
    {"bind", bind_port},   {"connect", connect_port},     {"connected", is_connected},
    {"route", find_route}, {"interface", find_interface}, {NULL, NULL}};
