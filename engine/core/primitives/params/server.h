/* A worker's part as a server of one table. It takes one request at a time to its end: of those
 * that have arrived, the one with the highest priority, and among equals the earliest. */
#ifndef CORE_PRIMITIVES_PARAMS_SERVER_H
#define CORE_PRIMITIVES_PARAMS_SERVER_H

#include "core/primitives/params/handle.h"
#include "core/primitives/params/update.h"

struct server {
  struct handle *handle;
  uint32_t index;
  struct shard shards[SECTIONS];
  struct rule rule;
  bool has_served;
  bool lacks_rows; /* it replaces another, and has neither loaded nor been told to start afresh */
  coord_op *serving;
  struct list queue;  /* owned messages */
  struct timer pause; /* after much work, while what has arrived meanwhile is taken in */

  /* The user's function: a wait for its next batch, and the push that it is working on. */
  coord_op *taker;
  struct owned_message *lent;
  struct rowset stored;

  /* freeze.c */
  struct list orders; /* owned messages */
  struct table sessions;
  uint32_t frozen_for;       /* a session, or 0 */
  struct owned_message *cut; /* until it is answered */
  struct shard staged[SECTIONS];
};

coord_status server_make(struct handle *handle, uint32_t index, bool replaces);
void server_free(struct server *server);

/* PEER_LOST while it lacks its rows. */
coord_status server_check_rows(const struct server *server);

/* Starts OP_PARAMS_SERVE, NEXT_BATCH or FINISH_BATCH. */
coord_status server_begin(struct server *server, coord_op *op, const coord_arg *args);

coord_status server_receive(struct server *server, const struct message *message);
void server_unlinked(struct server *server, uint64_t node);
void server_work(struct server *server);

/* Answers a request and frees it: with `head` and `rowset`, which is dropped, or with a failure and
 * the thread's message. */
void server_answer(struct server *server, struct owned_message *request, coord_status status,
                   struct head head, struct rowset *rowset);

/* freeze.c */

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
