/* Saving and loading: see calls.h. */
#include "core/primitives/params/calls.h"
#include "core/primitives/params/server.h"
#include "core/primitives/params/snapshot.h"

#include <assert.h>
#include <stdlib.h>

enum phase {
  PHASE_HELD,
  PHASE_FIRST, /* freezing server 0 before the rest keeps two transfers out of each other's way */
  PHASE_FREEZE,
  PHASE_CUT,
  PHASE_ROWS,
  PHASE_COMMIT,
  PHASE_THAWED
};

struct transfer {
  struct call *call;
  bool saves;
  enum phase phase;
  struct shard marks;
  struct snapshot snapshot;
  char path[];
};

/* To the servers from `first` on. */
static coord_status ask_all(struct transfer *transfer, enum phase phase, uint32_t first,
                            struct head head, const struct rowset *rowset) {
  transfer->phase = phase;
  for (uint32_t i = first; i < transfer->call->handle->servers; i++)
    TRY(call_send(transfer->call, i, head, rowset, true));
  return COORD_OK;
}

static void thaw(struct transfer *transfer) {
  const struct handle *handle = transfer->call->handle;
  bool frozen = transfer->phase > PHASE_HELD && transfer->phase < PHASE_THAWED;
  transfer->phase = PHASE_THAWED;
  if (!frozen || handle->destroyed || handle->client->endpoint->failure != COORD_OK)
    return;
  for (uint32_t i = 0; i < handle->servers; i++) {
    const struct server_location *location = &handle->locations[i];
    /* A server that cannot be reached sees the link end, and thaws by itself. */
    if (location->standing == SERVER_PRESENT &&
        call_send(transfer->call, i, (struct head){.kind = KIND_THAW}, NULL, false) != COORD_OK &&
        node_link(node_of(handle), location->node))
      node_break(node_of(handle), node_link(node_of(handle), location->node), NULL);
  }
}

void transfer_free(struct transfer *transfer) {
  thaw(transfer);
  snapshot_close(&transfer->snapshot);
  shard_clear(&transfer->marks);
  free(transfer);
}

bool transfer_committed(const struct transfer *transfer) {
  return transfer->phase == PHASE_COMMIT;
}

coord_status transfer_start(struct transfer *transfer) {
  transfer->phase = PHASE_FIRST;
  return call_send(transfer->call, 0, (struct head){.kind = KIND_FREEZE}, NULL, true);
}

/* Keeps for each session the latest mark that any server has. */
static coord_status merge_marks(struct transfer *transfer, const struct message *answer) {
  struct rows rows;
  TRY(rows_read(MARK_LAYOUT, answer->value, WITH_BOTH, &rows));
  for (uint64_t i = 0; i < rows.count; i++) {
    struct mark known;
    struct mark told;
    char *row = NULL;
    TRY(shard_upsert(&transfer->marks, rows.keys[i], MARK_LAYOUT.width, &row));
    memcpy(&known, row, sizeof known);
    memcpy(&told, rows.values + i * sizeof told, sizeof told);
    if (told.number > known.number)
      memcpy(row, &told, sizeof told);
  }
  return COORD_OK;
}

static coord_status send_cut(struct transfer *transfer) {
  struct rowset marks = {0};
  uint64_t cursor = 0;
  coord_status status = shard_export(&transfer->marks, &cursor, UINT64_MAX, NULL, &marks);
  if (status == COORD_OK)
    status = ask_all(transfer, PHASE_CUT, 0, (struct head){.kind = KIND_CUT}, &marks);
  rowset_drop(&marks);
  return status;
}

static coord_status write_chunk(struct transfer *transfer, uint32_t server,
                                const struct message *answer) {
  struct head head = head_of(answer);
  struct head next = {KIND_READ, .section = head.section + !head.number, .number = head.number};
  struct rows rows;
  if (head.section >= SECTIONS)
    return FAIL(COORD_INVALID, "a server answered with rows of no kind");
  TRY(rows_read(section_layout(transfer->snapshot.layout, head.section), answer->value,
                section_parts(head.section), &rows));
  if (next.section < SECTIONS)
    TRY(call_send(transfer->call, server, next, NULL, true));
  return snapshot_write(&transfer->snapshot, head.section, &rows);
}

/* Reads a chunk, and gives `take` each server's slice of it. `done` says that there was none. */
static coord_status share_chunk(struct transfer *transfer, struct node *node, bool *done,
                                coord_status (*take)(struct transfer *, uint32_t server,
                                                     enum section, const struct rowset *)) {
  uint32_t servers = transfer->call->handle->servers;
  enum section section = SECTION_VALUES;
  struct rowset chunk;
  uint16_t *owners = NULL;
  struct rowset *slices = calloc(servers, sizeof *slices);
  if (!slices)
    return FAIL_MEMORY();
  coord_status status = snapshot_read(&transfer->snapshot, &section, &chunk);
  *done = !chunk.rows.count;
  if (status == COORD_OK && !*done)
    status = rows_split(node, section_layout(transfer->snapshot.layout, section), &chunk.rows,
                        WITH_BOTH, servers, slices, &owners);
  for (uint32_t i = 0; i < servers; i++) {
    if (status == COORD_OK && slices[i].rows.count)
      status = take(transfer, i, section, &slices[i]);
    rowset_drop(&slices[i]);
  }
  rowset_drop(&chunk);
  free(slices);
  free(owners);
  return status;
}

static coord_status send_slice(struct transfer *transfer, uint32_t server, enum section section,
                               const struct rowset *slice) {
  return call_send(transfer->call, server, (struct head){KIND_WRITE, .section = (uint8_t)section},
                   slice, true);
}

static coord_status begin_rows(struct transfer *transfer) {
  struct head stage = {.kind = KIND_STAGE};
  memcpy(stage.count, transfer->snapshot.count, sizeof stage.count);
  transfer->call->op->result.word[RESULT] = (int64_t)stage.count[SECTION_VALUES];
  if (!transfer->saves)
    return ask_all(transfer, PHASE_ROWS, 0, stage, NULL);
  TRY(snapshot_write_header(&transfer->snapshot));
  return ask_all(transfer, PHASE_ROWS, 0, (struct head){.kind = KIND_READ}, NULL);
}

/* Every server has answered. If this asks nothing more of them, the transfer is complete. */
static coord_status go_on(struct transfer *transfer) {
  const struct handle *handle = transfer->call->handle;
  bool done = false;
  if (transfer->phase == PHASE_FIRST && handle->servers > 1)
    return ask_all(transfer, PHASE_FREEZE, 1, (struct head){.kind = KIND_FREEZE}, NULL);
  if (transfer->phase <= PHASE_FREEZE)
    return send_cut(transfer);
  if (transfer->phase == PHASE_CUT)
    return begin_rows(transfer);
  if (transfer->phase == PHASE_COMMIT) {
    transfer->phase = PHASE_THAWED;
    return COORD_OK;
  }
  if (transfer->saves) {
    thaw(transfer);
    return transfer->snapshot.files->commit(transfer->snapshot.file);
  }
  TRY(share_chunk(transfer, node_of(handle), &done, send_slice));
  return done ? ask_all(transfer, PHASE_COMMIT, 0, (struct head){.kind = KIND_COMMIT}, NULL)
              : COORD_OK;
}

void transfer_take_answer(struct transfer *transfer, uint32_t server,
                          const struct message *answer) {
  coord_status status = COORD_OK;
  if (transfer->phase <= PHASE_FREEZE)
    status = merge_marks(transfer, answer);
  else if (transfer->saves && transfer->phase == PHASE_ROWS)
    status = write_chunk(transfer, server, answer);
  else if (transfer->saves)
    for (int section = 0; section < SECTIONS; section++)
      transfer->snapshot.count[section] += head_of(answer).count[section];
  if (status == COORD_OK && !transfer->call->awaited)
    status = go_on(transfer);
  if (status != COORD_OK || !transfer->call->awaited)
    call_finish(transfer->call, status);
}

static coord_status keep_slice(struct transfer *transfer, uint32_t server, enum section section,
                               const struct rowset *slice) {
  struct server *own = transfer->call->handle->server;
  return server == own->index ? shard_assign(&own->staged[section], &slice->rows) : COORD_OK;
}

/* A server that has yet to serve takes its own part, and leaves the others as they are. */
static coord_status load_own_part(struct transfer *transfer, struct server *server) {
  coord_status status = stage_begin(server, transfer->snapshot.count);
  for (bool done = false; !done && status == COORD_OK;)
    status = share_chunk(transfer, NULL, &done, keep_slice);
  transfer->call->op->result.word[RESULT] = (int64_t)server->staged[SECTION_VALUES].count;
  stage_end(server, status == COORD_OK);
  return status;
}

coord_status transfer_begin(struct handle *handle, coord_op *op, const coord_arg *path) {
  const struct files *files = node_of(handle)->driver->files;
  struct call *call = NULL;
  assert(files);
  TRY(call_hold(handle, op, &call));
  struct transfer *transfer = call->transfer = calloc(1, sizeof *transfer + path->size + 1);
  if (!transfer)
    return FAIL_MEMORY();
  memcpy(transfer->path, path->text, path->size);
  transfer->call = call;
  transfer->saves = op->code == OP_PARAMS_SAVE;
  transfer->marks = shard_empty(MARK_LAYOUT);
  transfer->snapshot =
      (struct snapshot){.files = files, .path = transfer->path, .layout = handle->layout};
  TRY(transfer->saves ? files->create(transfer->path, &transfer->snapshot.file)
                      : snapshot_open(&transfer->snapshot));
  if (!transfer->saves && handle->server && !handle->server->has_served &&
      !handle->server->frozen_for)
    call_finish(call, load_own_part(transfer, handle->server));
  else
    calls_advance(handle);
  return COORD_OK;
}
