/* Addresses, and the sockets that are made from them.
 *
 * "@name" is an abstract Unix socket, which leaves no file behind and has no limit on where a run
 * directory may lie; it has no permissions either, so both ends check the other's user. Any other
 * address is "HOST:PORT", and means TLS. */
#ifndef OS_LISTENER_H
#define OS_LISTENER_H

#include "os/os.h"

static inline bool address_is_local(const char *address) {
  return address[0] == '@';
}

/* Listens under a random name, or on a free port of loopback, and sets the driver's address. */
coord_status listener_new(struct os *os, bool local);
void listener_free(struct listener *listener);

/* A socket that does not block; a TCP one may still be connecting. NOT_FOUND if nobody listens
 * there, DENIED if it is another user. */
coord_status socket_dial(const char *address, int *socket);

bool socket_is_own_users(int socket);

#endif
