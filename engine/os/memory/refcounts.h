/* The agent's record of who holds each block of the arena.
 *
 * Every process has a socket of its own to the refcounts. It updates a *grant* there before it
 * sends a block, and a *release* when it drops one; the socket's end releases all it held. Notes
 * from two processes may be read in either order, so a holder's count can be negative for a while.
 * A block is free when its first grant has been read and every count is 0: a grant that is still
 * unread comes before its sender's release, so some count is then above 0. */
#ifndef OS_MEMORY_REFCOUNTS_H
#define OS_MEMORY_REFCOUNTS_H

#include <coord/status.h>

struct os;
struct refcounts;

/* Makes the host's arena, and the agent's own use of it. */
coord_status refcounts_new(struct os *os);
void refcounts_free(struct refcounts *refcounts);

/* What a node needs for `arena_adopt`. The first is borrowed; the caller closes the second. */
coord_status refcounts_admit(struct refcounts *refcounts, uint64_t node, int *memory, int *socket);

#endif
