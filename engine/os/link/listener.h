/* Where a node takes links: a Unix socket, a TCP port, or both. address.h says how they are named.
 */
#ifndef OS_LINK_LISTENER_H
#define OS_LINK_LISTENER_H

#include "os/link/address.h"

struct listening {
  bool local;              /* under a random name */
  char host[HOST_MAX];     /* as other hosts are to call this one; "" for no TCP */
  const char *exactly;     /* the HOST:PORT to take; NULL for a free port of `host` */
  char hub_host[HOST_MAX]; /* what EVERY_HOST stands for here; "" on the coordinator's host */
};

/* Sets the driver's address. */
coord_status listener_new(struct os *os, const struct listening *listening);
void listener_free(struct listener *listener);

/* Accepts all who wait at the Unix socket. */
void listener_take_local(struct listener *listener);

/* In a forked child: closes its copies of the sockets. */
void listener_disown(const struct listener *listener);

const char *listener_hub_host(const struct listener *listener);

#endif
