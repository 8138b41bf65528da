/* Links inside a host: a pair of rings, and a Unix socket that passes descriptors, wakes a sleeper
 * and shows death. Large values go by reference, as blocks of the host's arena.
 *
 * A link is *hot* while its ring is being looked at; otherwise its writer rings the socket. So the
 * cost of waiting follows the links that are busy, and not all that there are. */
#ifndef OS_LINK_SHM_H
#define OS_LINK_SHM_H

#include "os/os.h"

coord_status shm_connect(struct os *os, const char *address, struct link **link);

extern const struct in_place shm_in_place;

/* Takes over a socket that was accepted. */
void shm_accept(struct os *os, int socket);

/* As in core/wire/driver.h. */
void shm_take_callers(struct driver *driver);
void shm_take_backlog(struct driver *driver, struct link *base, struct list *messages);

/* Hands the host's arena to the peer. */
coord_status shm_admit(struct driver *driver, struct link *link);

/* Delivers what the hot rings hold. */
void shm_poll(struct os *os);

/* Cools every link, before a sleep. Returns false if one has something to read. */
bool shm_arm(struct os *os);

#endif
