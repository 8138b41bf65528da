/* Links inside a host: a pair of rings, and a Unix socket that passes descriptors, wakes a sleeping
 * reader and shows when the peer has died. Large values go by reference, as blocks of the arena.
 *
 * While a link is busy, the loop polls its ring. Otherwise the writer wakes the reader through the
 * socket. So the cost of waiting grows with the busy links, and not with all links. */
#ifndef OS_LINK_SHM_SHM_H
#define OS_LINK_SHM_SHM_H

#include "os/link/link.h"

extern const struct link_kind shm_kind;

#endif
