/* Addresses, and the sockets that are made from them.
 *
 * "@name" is an abstract Unix socket, which leaves no file behind and puts no limit on the length
 * of a run directory's path. It has no permissions either, so both ends check the other's user.
 * "HOST:PORT" means TLS, and an IPv6 HOST is in brackets. A node that accepts both kinds of link
 * has both addresses, with a space between them.
 *
 * A coordinator that listens on every interface cannot know which of them other hosts see. So the
 * nodes of its host have the HOST "*", and each caller replaces that with the host by which it
 * reached the coordinator. */
#ifndef OS_LINK_ADDRESS_H
#define OS_LINK_ADDRESS_H

#include "os/os.h"

enum { LISTEN_BACKLOG = 1 << 16 };
#define EVERY_HOST "*"

static inline bool address_is_local(const char *address) {
  return address[0] == '@';
}

/* Returns the "HOST:PORT" part of an address, or NULL if it has none. */
const char *address_tcp(const char *address);

/* Copies the HOST of "HOST:PORT" as it is written, or EVERY_HOST if it is empty or a wildcard. */
coord_status address_host(const char *address, char host[HOST_MAX]);

/* Checks a host's name or number, and writes it as in an address: IPv6 goes in brackets. */
coord_status host_format(const char *given, char host[HOST_MAX]);

/* The sockets below are non-blocking. */

/* Begins to connect; a TCP socket may still be connecting on return. Fails with NOT_FOUND if nobody
 * listens there, and with DENIED if the listener belongs to another user. */
coord_status socket_dial(const char *address, int *socket);

/* Waits until one of the host's addresses accepts a TCP connection. With `retries`, which is for an
 * agent, it tries again after any failure, until its time is up or it is told to stop. It writes
 * the numeric host that it has `reached`, since a socket that has been reset no longer says. */
coord_status socket_reach(const char *address, double seconds, bool retries, int *socket,
                          char reached[HOST_MAX]);

/* Listens at the address. For TCP it sets `port` to the port that was bound. */
coord_status socket_listen(const char *address, int *socket, int *port);

/* Writes the numeric host at this end of a TCP socket. */
void socket_own_host(int socket, char host[HOST_MAX]);

/* Writes the numeric HOST:PORT of the other end. Returns false if the socket is not connected. */
bool socket_peer(int socket, char address[ADDRESS_MAX]);

/* Whether the peer of a Unix socket runs as the same user as this process. */
bool socket_is_same_user(int socket);

#endif
