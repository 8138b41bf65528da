#include "core/primitives/params/server.h"

#include <stdio.h>
#include <stdlib.h>

/* The arguments of OP_PARAMS_FINISH_BATCH. */
enum { FINISH_VALUES, FINISH_FAILURE, FINISH_TRACEBACK };

/* After about this many keys a server looks for requests of a higher priority, and other work. */
enum { KEYS_A_TURN = 1 << 16, KEYS_A_REQUEST = 32 };

coord_status server_make(struct handle *handle, uint32_t index, bool replaces) {
  struct server *server = handle->server = calloc(1, sizeof *server);
  if (!server)
    return FAIL_MEMORY();
  server->handle = handle;
  server->index = index;
  server->lacks_rows = replaces;
  for (int section = 0; section < SECTIONS; section++) {
    struct shard empty = shard_empty(section_layout(handle->layout, (enum section)section));
    empty.expect_random_use = node_of(handle)->driver->expect_random_use;
    server->shards[section] = server->staged[section] = empty;
  }
  return COORD_OK;
}

coord_status server_check_rows(const struct server *server) {
  if (!server->lacks_rows)
    return COORD_OK;
  return FAIL(COORD_PEER_LOST,
              "it has been replaced, and its rows were lost: `load` a snapshot, or "
              "have it serve with the option `fresh` to start from zeros");
}

static void end_batches(struct server *server) {
  if (server->taker)
    op_complete(server->taker, FAIL(COORD_CLOSED, "the table is no longer served"));
}

void server_free(struct server *server) {
  if (!server)
    return;
  if (server->serving)
    op_complete(server->serving, COORD_OK);
  end_batches(server);
  timer_stop(&node_of(server->handle)->timers, &server->pause);
  freeze_free(server);
  owned_messages_free(&server->queue);
  if (server->lent)
    owned_message_free(server->lent);
  rowset_drop(&server->stored);
  for (int section = 0; section < SECTIONS; section++)
    shard_clear(&server->shards[section]);
  free(server);
}

static void send_answer(struct server *server, struct owned_message *request,
                        struct message *answer, struct head head) {
  char text[ERROR_TEXT_MAX];
  head.kind = KIND_ANSWER;
  head_write(answer, head);
  answer->flags = request->message.flags & FLAG_DIRECT;
  answer->worker = head_of(&request->message).worker;
  answer->to = request->message.from;
  answer->id = request->message.id;
  answer->object = server->handle->id;
  if (answer->status != COORD_OK) {
    (void)snprintf(text, sizeof text, "%s", coord_error_message());
    message_name(answer, text);
  }
  node_tell(node_of(server->handle), answer);
  answer->name = NULL;
  owned_message_free(request);
}

void server_answer(struct server *server, struct owned_message *request, coord_status status,
                   struct head head, struct rowset *rowset) {
  struct message answer = {.status = (uint8_t)status};
  if (rowset && status == COORD_OK)
    memcpy(answer.value, rowset->part, sizeof rowset->part);
  send_answer(server, request, &answer, head);
  if (rowset)
    rowset_drop(rowset);
}

/* Answers a request whose push, if it has one, has had the outcome `status`. */
static void conclude(struct server *server, struct owned_message *request, coord_status status) {
  struct rowset found = {0};
  struct rows keys;
  if (status == COORD_OK && head_of(&request->message).kind != KIND_PUSH &&
      (status = rows_read(server->handle->layout, request->message.value, WITH_KEYS, &keys)) ==
          COORD_OK)
    status = shard_gather(&server->shards[SECTION_VALUES], &keys, node_of(server->handle), &found);
  server_answer(server, request, status, (struct head){0}, &found);
}

static coord_status write_batch(const struct rowset *stored, const struct rowset *pushed,
                                coord_value *kept) {
  static const char *const names[] = {"keys", "stored", "pushed", "lengths"};
  const coord_value *parts[] = {&stored->part[PART_KEYS], &stored->part[PART_VALUES],
                                &pushed->part[PART_VALUES], &stored->part[PART_LENGTHS]};
  size_t count = COUNT_OF(names) - !stored->rows.lengths;
  coord_value map;
  struct draft draft;
  value_begin(&map, &draft);
  (void)coord_value_add_map(&map, count);
  for (size_t i = 0; i < count; i++) {
    (void)value_add_text(&map, names[i]);
    (void)coord_value_add_value(&map, parts[i]);
  }
  return value_finish(kept, &map, COORD_OK);
}

/* Hands a push to the user's function. Nothing else is done until that has finished with it. */
static void lend(struct server *server, struct owned_message *request, const struct rows *rows) {
  struct rowset pushed = {0};
  coord_status status = rows_pair(&server->shards[SECTION_VALUES], rows, &server->stored, &pushed);
  if (status == COORD_OK)
    status = write_batch(&server->stored, &pushed, &server->taker->result.value[0]);
  rowset_drop(&pushed);
  if (status != COORD_OK) {
    rowset_drop(&server->stored);
    conclude(server, request, status);
    return;
  }
  list_remove(&request->node);
  server->lent = request;
  op_complete(server->taker, COORD_OK);
}

/* Returns how many keys it had. */
static uint64_t perform(struct server *server, struct owned_message *request) {
  bool push = head_of(&request->message).kind != KIND_PULL;
  struct rows rows;
  coord_status status = rows_read(server->handle->layout, request->message.value,
                                  push ? WITH_BOTH : WITH_KEYS, &rows);
  if (status == COORD_OK)
    status = server_check_rows(server);
  if (status != COORD_OK || !push)
    conclude(server, request, status);
  else if (server->rule.update == UPDATE_FUNCTION)
    lend(server, request, &rows);
  else
    conclude(server, request, rule_apply(&server->rule, server->shards, &rows));
  return rows.count;
}

static struct owned_message *next_request(struct server *server) {
  struct owned_message *request = freeze_work(server);
  if (!server->frozen_for)
    request = LIST_HEAD_OF(&server->queue, struct owned_message, node);
  if (!request || !server->serving)
    return NULL;
  bool for_function =
      server->rule.update == UPDATE_FUNCTION && head_of(&request->message).kind != KIND_PULL;
  return for_function && !server->taker ? NULL : request;
}

static void resume(struct timer *timer) {
  handle_nudge(CONTAINER(timer, struct server, pause)->handle);
}

void server_work(struct server *server) {
  struct node *node = node_of(server->handle);
  uint64_t keys = 0;
  if (!server->serving)
    end_batches(server);
  for (struct owned_message *request; !server->lent && (request = next_request(server));) {
    if (keys >= KEYS_A_TURN) {
      timer_start(&node->timers, &server->pause, node_now(node), resume);
      return;
    }
    keys += KEYS_A_REQUEST + perform(server, request);
  }
}

static void withdraw_pull(struct server *server, const struct message *withdrawal) {
  struct head head = head_of(withdrawal);
  LIST_EACH (struct owned_message, request, &server->queue, node) {
    if (request->message.id == head.number && head_of(&request->message).session == head.session) {
      server_answer(server, request, FAIL(COORD_CANCELLED, "the pull was withdrawn"),
                    (struct head){0}, NULL);
      return;
    }
  }
}

coord_status server_receive(struct server *server, const struct message *message) {
  struct head head = head_of(message);
  struct owned_message *request = NULL;
  if (head.kind == KIND_WITHDRAW) {
    withdraw_pull(server, message);
    return COORD_OK;
  }
  handle_nudge(server->handle);
  TRY(freeze_receive(server, message));
  if (head.kind < KIND_PUSH || head.kind > KIND_PUSHPULL || !message->id)
    return COORD_OK;
  TRY(owned_message_new(message, &request));
  struct list *after = server->queue.prev ? server->queue.prev : &server->queue;
  while (after != &server->queue &&
         head_of(&CONTAINER(after, struct owned_message, node)->message).priority < head.priority)
    after = after->prev;
  list_insert_after(after, &request->node);
  return COORD_OK;
}

void server_unlinked(struct server *server, uint64_t node) {
  freeze_unlinked(server, node);
  handle_nudge(server->handle);
}

static void end_serving(coord_op *op, coord_status status) {
  if (status == COORD_STOPPED)
    op_complete(op, COORD_OK);
  else
    op_withdraw_here(op, status);
}

/* The wait for a batch is ended later, since completing one operation must not complete another. */
static void release_serving(coord_op *op) {
  struct server *server = op->state;
  server->serving = NULL;
  handle_nudge(server->handle);
}

static coord_status serve(struct server *server, coord_op *op, const coord_arg *args) {
  struct rule rule;
  TRY(rule_read(args, server->handle->layout.dtype, &rule));
  if (server->serving)
    return FAIL(COORD_EXISTS, "%s is serving it already", op->client->name);
  server->rule = rule;
  server->serving = op;
  server->has_served = true;
  server->lacks_rows &= !(args[ARG_FRESH].given && args[ARG_FRESH].integer);
  op->withdraw = end_serving;
  op->release = release_serving;
  return COORD_OK;
}

static void release_taker(coord_op *op) {
  ((struct server *)op->state)->taker = NULL;
}

static coord_status await_batch(struct server *server, coord_op *op) {
  if (!server->serving || server->rule.update != UPDATE_FUNCTION)
    return FAIL(COORD_CLOSED, "it is not being served with a function");
  if (server->taker)
    return FAIL(COORD_EXISTS, "another call waits for its next batch");
  server->taker = op;
  op->withdraw = op_withdraw_here;
  op->release = release_taker;
  return COORD_OK;
}

static coord_status store_batch(struct server *server, const coord_arg *values) {
  coord_value part[PARTS] = {server->stored.part[PART_KEYS], [PART_LENGTHS] =
                                                                 server->stored.part[PART_LENGTHS]};
  coord_value *copy = NULL;
  struct rows rows;
  TRY(part_from(values, &part[PART_VALUES], &copy));
  coord_status status = rows_read(server->handle->layout, part, WITH_BOTH, &rows) == COORD_OK
                            ? shard_assign(&server->shards[SECTION_VALUES], &rows)
                            : FAIL(COORD_REMOTE, "what the update function gave does not fit: %s",
                                   coord_error_message());
  coord_value_free(copy);
  return status;
}

/* Whatever is wrong with the function's work is told to the worker that pushed. */
static coord_status finish_batch(struct server *server, coord_op *op, const coord_arg *args) {
  struct owned_message *request = server->lent;
  char *failure = NULL;
  if (!request)
    return FAIL(COORD_NOT_FOUND, "it has no batch that is unfinished");
  if (args[FINISH_FAILURE].given && args[FINISH_FAILURE].value) {
    struct message answer = {.status = COORD_REMOTE};
    TRY(value_to_text(args[FINISH_FAILURE].value, &failure));
    if (args[FINISH_TRACEBACK].given && args[FINISH_TRACEBACK].value)
      answer.value[0] = *args[FINISH_TRACEBACK].value;
    error_format("%s", failure);
    free(failure);
    send_answer(server, request, &answer, (struct head){0});
  } else {
    conclude(server, request, store_batch(server, &args[FINISH_VALUES]));
  }
  server->lent = NULL;
  rowset_drop(&server->stored);
  op_complete(op, COORD_OK);
  return COORD_OK;
}

coord_status server_begin(struct server *server, coord_op *op, const coord_arg *args) {
  op->state = server;
  handle_nudge(server->handle);
  if (op->code == OP_PARAMS_SERVE)
    return serve(server, op, args);
  return op->code == OP_PARAMS_NEXT_BATCH ? await_batch(server, op)
                                          : finish_batch(server, op, args);
}
