/* Addresses, and the sockets that are made from them.
 *
 * "@name" is an abstract Unix socket, which leaves no file behind and has no limit on where a run
 * directory may lie; it has no permissions either, so both ends check the other's user.
 * "HOST:PORT" means TLS; an IPv6 HOST is in brackets. A node that takes both kinds of link has
 * both addresses, with a space between them.
 *
 * A coordinator that listens on every interface cannot know which of them others see. So the nodes
 * of its host have the HOST "*", and each caller puts in its place the host by which it reached
 * the coordinator itself. */
#ifndef OS_LINK_ADDRESS_H
#define OS_LINK_ADDRESS_H

#include "os/os.h"

enum { ADDRESS_MAX = HOST_MAX + 60, LISTEN_BACKLOG = 1 << 16 };
#define EVERY_HOST "*"

static inline bool address_is_local(const char *address) {
  return address[0] == '@';
}

/* Its "HOST:PORT", or NULL if it has none. */
const char *address_tcp(const char *address);

/* The HOST of "HOST:PORT" as it is written; EVERY_HOST if it is empty, or is a wildcard. */
coord_status address_host(const char *address, char host[HOST_MAX]);

/* A name or a number as it is written in an address. */
coord_status host_written(const char *given, char host[HOST_MAX]);

/* Each of these gives a socket that does not block. */

/* A TCP one may still be connecting. NOT_FOUND if nobody listens there, DENIED if it is another
 * user. */
coord_status socket_dial(const char *address, int *socket);

/* Waits until one of the host's addresses takes a TCP connection. An agent is `retries`: it tries
 * again until its time is up or it is told to stop. */
coord_status socket_reach(const char *address, double seconds, bool retries, int *socket);

/* `port` is set for TCP. */
coord_status socket_listen(const char *address, int *socket, int *port);

/* The host at this end of a TCP socket, or at the other. */
void socket_host(int socket, bool others, char host[HOST_MAX]);

/* Writes the numeric HOST:PORT of the other end. Returns false if the socket is not connected. */
bool socket_peer(int socket, char address[ADDRESS_MAX]);

/* Whether the peer of a Unix socket runs as the same user as this process. */
bool socket_is_own_users(int socket);

#endif
