/* The agent's record of who holds each block of the pool.
 *
 * Every process has a socket of its own to the ledger. It notes a *grant* there before it sends a
 * block, and a *release* when it drops one; the socket's end releases all it held. Notes from two
 * processes may be read in either order, so a holder's count can be negative for a while. A block
 * is free when its first grant has been read and every count is 0: a grant that is still unread
 * comes before its sender's release, so some count is then above 0. */
#ifndef OS_MEMORY_REFCOUNTS_H
#define OS_MEMORY_REFCOUNTS_H

#include <coord/status.h>

enum note_type {
  NOTE_WINDOW,      /* the sender has taken the window */
  NOTE_FIRST_GRANT, /* the sender made the block and holds it; it has `bytes` of pages */
  NOTE_GRANT,
  NOTE_RELEASE,
  NOTE_RETURN /* to its maker: the block is free, and still has `bytes` of pages */
};

struct ledger_note {
  uint64_t type, locator, holder, bytes;
};

struct os;
struct ledger;

/* Makes the host's pool, and the agent's own use of it. */
coord_status ledger_new(struct os *os);
void ledger_free(struct ledger *ledger);

/* What a node needs for `pool_adopt`. The first is borrowed; the caller closes the second. */
coord_status ledger_admit(struct ledger *ledger, uint64_t node, int *memory, int *socket);

/* Takes a note from the agent itself. */
coord_status ledger_take_own(struct ledger *ledger, const struct ledger_note *note);

#endif
