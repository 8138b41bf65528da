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
#include "core/primitives/params/server.h"

#include "core/primitives/params/snapshot.h"

#include <math.h>
#include <stdlib.h>

enum { LEAST_CHUNK = 64 << 10 };

struct session {
  struct entry entry;
  uint32_t number;
  uint64_t node;
  struct mark received, cut;
  bool silent; /* it is over, or its link has ended: what has not come of it never will */
  bool over;
};

static struct session *find_session(const struct server *server, uint32_t number) {
  return TABLE_FIND(&server->sessions, &number, sizeof number, struct session, entry);
}

static coord_status add_session(struct server *server, uint32_t number, struct session **found) {
  if (!(*found = find_session(server, number)))
    *found = TABLE_NEW(&server->sessions, &number, struct session, number);
  return *found ? COORD_OK : FAIL_MEMORY();
}

coord_status stage_begin(struct server *server, const uint64_t count[SECTIONS]) {
  uint32_t servers = server->handle->servers;
  for (int section = 0; section < SECTIONS; section++) {
    uint64_t share = count[section] / servers;
    uint64_t chance = servers > 1 ? 6 * (uint64_t)sqrt((double)share) : 0;
    TRY(shard_reserve(&server->staged[section], share + chance));
  }
  return COORD_OK;
}

void stage_end(struct server *server, bool keep) {
  server->lacks_rows &= !keep;
  for (int section = 0; section < SECTIONS; section++) {
    struct shard old = server->shards[section];
    if (keep) {
      server->shards[section] = server->staged[section];
      server->staged[section] = old;
    }
    shard_clear(&server->staged[section]);
  }
}

static void thaw(struct server *server, uint32_t session) {
  LIST_EACH (struct owned_message, order, &server->orders, node)
    if (head_of(&order->message).session == session)
      owned_message_free(order);
  if (server->frozen_for != session)
    return;
  if (server->cut)
    owned_message_free(server->cut);
  server->cut = NULL;
  server->frozen_for = 0;
  stage_end(server, false);
}

void freeze_free(struct server *server) {
  owned_messages_free(&server->orders);
  thaw(server, server->frozen_for);
  TABLE_EACH (struct session, session, &server->sessions, entry) {
    table_remove(&server->sessions, &session->entry);
    free(session);
  }
}

coord_status freeze_receive(struct server *server, const struct message *message) {
  struct head head = head_of(message);
  struct session *session = NULL;
  if (head.kind >= KIND_PUSH && head.kind <= KIND_PUSHPULL && !head.wide)
    return COORD_OK;
  TRY(add_session(server, head.session, &session));
  session->node = message->from;
  session->silent = session->over |= head.kind == KIND_ENDED;
  if (head.wide)
    session->received = (struct mark){head.number, head.epoch};
  else if (session->over || head.kind == KIND_THAW)
    thaw(server, head.session);
  else
    return owned_message_append(&server->orders, message);
  return COORD_OK;
}

void freeze_unlinked(struct server *server, uint64_t node) {
  TABLE_EACH (struct session, session, &server->sessions, entry) {
    if (session->node == node) {
      session->silent = true;
      thaw(server, session->number);
    }
  }
}

static coord_status write_marks(const struct server *server, struct rowset *marks) {
  uint64_t count = table_count(&server->sessions);
  TRY(rowset_new(NULL, MARK_LAYOUT, WITH_BOTH, count, count * MARK_LAYOUT.width, marks));
  count = 0;
  TABLE_EACH (struct session, session, &server->sessions, entry) {
    memcpy(marks->rows.values + count * sizeof(struct mark), &session->received,
           sizeof(struct mark));
    marks->rows.keys[count++] = session->number;
  }
  return COORD_OK;
}

static coord_status take_marks(struct server *server, const struct message *order) {
  struct rows marks;
  TRY(rows_read(MARK_LAYOUT, order->value, WITH_BOTH, &marks));
  for (uint64_t i = 0; i < marks.count; i++) {
    struct session *session = NULL;
    TRY(add_session(server, (uint32_t)marks.keys[i], &session));
    memcpy(&session->cut, marks.values + i * sizeof session->cut, sizeof session->cut);
  }
  return COORD_OK;
}

/* A push that was sent before its sender knew of this server never comes here. */
static bool cut_has_arrived(const struct server *server) {
  TABLE_EACH (struct session, session, &server->sessions, entry)
    if (session->received.number < session->cut.number && !session->silent &&
        session->cut.epoch >= server->handle->session)
      return false;
  return true;
}

static struct owned_message *advance_cut(struct server *server) {
  struct head counts = {0};
  LIST_EACH (struct owned_message, request, &server->queue, node) {
    struct head head = head_of(&request->message);
    const struct session *session = find_session(server, head.session);
    if (head.kind != KIND_PULL && session && head.number <= session->cut.number)
      return request;
  }
  if (!cut_has_arrived(server))
    return NULL;
  for (int section = 0; section < SECTIONS; section++)
    counts.count[section] = server->shards[section].count;
  server_answer(server, server->cut, COORD_OK, counts, NULL);
  server->cut = NULL;
  return NULL;
}

static coord_status carry_out(struct server *server, const struct message *order, struct head *head,
                              struct rowset *rowset) {
  uint64_t bytes = CHUNK_BYTES / server->handle->servers;
  struct rows rows;
  if (head->section >= SECTIONS || (head->kind == KIND_CUT && server->cut))
    return FAIL(COORD_INVALID, "it was given an order that cannot be");
  switch (head->kind) {
  case KIND_FREEZE:
    server->frozen_for = head->session;
    return write_marks(server, rowset);
  case KIND_CUT:
    return take_marks(server, order);
  case KIND_READ:
    TRY(server_check_rows(server));
    return shard_export(&server->shards[head->section], &head->number,
                        bytes > LEAST_CHUNK ? bytes : LEAST_CHUNK, node_of(server->handle), rowset);
  case KIND_STAGE:
    return stage_begin(server, head->count);
  case KIND_WRITE:
    TRY(rows_read(server->staged[head->section].layout, order->value, section_parts(head->section),
                  &rows));
    return shard_assign(&server->staged[head->section], &rows);
  default:
    stage_end(server, true);
    server->frozen_for = 0;
    return COORD_OK;
  }
}

/* A server that has never served may be about to load its part, so others cannot freeze it. */
static bool must_wait(const struct server *server, struct head head) {
  return head.kind == KIND_FREEZE &&
         (server->frozen_for || (!server->has_served && head.session != server->handle->session));
}

static struct owned_message *next_order(const struct server *server) {
  LIST_EACH (struct owned_message, order, &server->orders, node)
    if (!must_wait(server, head_of(&order->message)))
      return order;
  return NULL;
}

struct owned_message *freeze_work(struct server *server) {
  for (struct owned_message *order; (order = next_order(server));) {
    struct head head = head_of(&order->message);
    struct rowset rowset = {0};
    coord_status status = head.kind == KIND_FREEZE || head.session == server->frozen_for
                              ? carry_out(server, &order->message, &head, &rowset)
                              : FAIL(COORD_PEER_LOST, "the link to it broke on the way");
    list_remove(&order->node);
    if (status == COORD_OK && head.kind == KIND_CUT)
      server->cut = order;
    else
      server_answer(server, order, status, head, &rowset);
  }
  return server->cut ? advance_cut(server) : NULL;
}
