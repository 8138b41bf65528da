/* A server's part in a save or a load: stopping all servers at one point, at which each push has
 * been applied by all of them or by none. No client is asked, since it may be computing.
 *
 *   FREEZE  The server takes no more requests. It answers with a *mark* for each session: the
 *           latest push for several servers that it has received. Such a push goes to every server.
 *   CUT     brings each session's latest mark among all servers. The server applies the pushes up
 *           to those, waiting for any that are on their way, and answers with its counts of rows.
 *   READ    is answered with rows of a `section` from cursor `number`, and the next cursor.
 *   STAGE   begins a second set of rows, and each WRITE adds to it. COMMIT puts it in the place of
 *           the first, and thaws.
 *   THAW    drops what was staged, and the server goes on. The end of the session does the same. */
#ifndef CORE_PRIMITIVES_PARAMS_FREEZE_H
#define CORE_PRIMITIVES_PARAMS_FREEZE_H

#include "core/primitives/params/server.h"

/* Marks travel as rows, under the numbers of their sessions. */
struct mark {
  uint64_t number, epoch;
};

#define MARK_LAYOUT ((struct layout){COORD_U64, 2})

/* Sees every message to the server, and keeps those that are orders. */
coord_status freeze_receive(struct server *server, const struct message *message);
void freeze_unlinked(struct server *server, uint64_t node);

/* Carries out the orders that can be. Returns a push that the cut needs applied, if there is one.
 */
struct owned_message *freeze_work(struct server *server);

void freeze_free(struct server *server);

/* Makes room for this server's share of so many rows; then keeps what was staged, or drops it. */
coord_status stage_begin(struct server *server, const uint64_t count[SECTIONS]);
void stage_end(struct server *server, bool keep);

#endif
