/* The agent's reference counts for the blocks of the arena.
 *
 * Every process has a socket of its own for updates. It sends a *grant* there before it sends a
 * block, and a *release* when it drops one. When the socket closes, all that it held is released.
 * Updates from two processes may be read in either order, so a holder's count can be negative for a
 * while. A block is free once its first grant has been read and every count is 0. That is safe
 * because an unread grant precedes its sender's release, so the sender's count is still above 0. */
#ifndef OS_MEMORY_REFCOUNTS_H
#define OS_MEMORY_REFCOUNTS_H

#include <coord/status.h>

struct os;
struct refcounts;

/* Makes the host's arena, and opens it for the agent itself. */
coord_status refcounts_new(struct os *os);
void refcounts_free(struct refcounts *refcounts);

/* Gives the two descriptors that a node needs for `arena_adopt`. `memory` is borrowed, and the
 * caller closes `socket`. */
coord_status refcounts_admit(struct refcounts *refcounts, uint64_t node, int *memory, int *socket);

#endif
