/* Operations, objects and clients as the public headers have them: the core's, under the lock. */
#include "api/api.h"

#include "core/client/outcomes.h"
#include "core/client/progress.h"
#include "core/client/stopping.h"

const char *coord_client_name(const coord_client *client) {
  return client ? client->name : "";
}

const coord_value *coord_client_self(const coord_client *client) {
  return client ? &client->profile : NULL;
}

coord_status coord_client_peers(const coord_client *client, int64_t round, coord_value **to,
                                coord_value **from) {
  if (!client)
    return FAIL(COORD_INVALID, "peers is for a worker of a group, and was given a null handle");
  return perform_steadily((coord_client *)client, OP_GOSSIP_PEERS, ARGS(INT(round)), NULL,
                          OUTPUTS(.value = to, .second_value = from));
}

static bool has_notice(coord_client *client) {
  return client->stop != STOP_NONE;
}

static bool has_stopped(coord_client *client) {
  return client->stop == STOP_NOW;
}

static bool poll_for_stop(coord_client *client, bool (*holds)(coord_client *client)) {
  if (!client)
    return true;
  coord_engine *engine = engine_of(client);
  engine_enter(engine);
  if (engine->scheduler)
    scheduler_count_call(engine->scheduler, true);
  engine_refresh(engine);
  bool held = holds(client);
  engine_leave(engine);
  return held;
}

bool coord_client_noticed(coord_client *client) {
  return poll_for_stop(client, has_notice);
}

bool coord_client_heed(coord_client *client) {
  return poll_for_stop(client, stopping_heed);
}

bool coord_client_stopping(coord_client *client) {
  bool stop = coord_client_heed(client);
  if (stop && client)
    (void)perform(client, OP_WORKER_STOPPING, NULL, ARGS(0), NULL, OUTPUTS(.boolean = &stop));
  return stop;
}

bool coord_client_stopped(coord_client *client) {
  return poll_for_stop(client, has_stopped);
}

coord_status coord_progress(coord_client *client) {
  if (!client)
    return FAIL(COORD_INVALID, "progress was given a null handle");
  if (!progress_is_due(client, callers_now()))
    return COORD_OK;
  coord_engine *engine = engine_of(client);
  engine_enter(engine);
  engine_refresh(engine);
  progress_show(client);
  engine_leave(engine);
  return COORD_OK;
}

double coord_client_now(coord_client *client) {
  return (double)callers_now() / 1e9;
}

void coord_value_make_envelope(coord_value *value) {
  if (value && value->draft)
    value->draft->envelope = true;
}

coord_status coord_op_start(coord_client *client, const coord_start *start, coord_op **op) {
  if (!client || !start || !start->operation || !start->args || !op)
    return FAIL(
        COORD_INVALID,
        "coord_op_start needs a client, an operation, its arguments and somewhere to put it");
  coord_engine *engine = engine_of(client);
  engine_enter(engine);
  if (engine->scheduler)
    scheduler_count_call(engine->scheduler, false);
  engine_refresh(engine);
  coord_status status = op_start(client, start, op);
  engine_leave(engine);
  return status;
}

bool coord_op_await_room(coord_op *op, double timeout) {
  if (!op || !op->congests)
    return true;
  engine_enter(engine_of(op->client));
  bool has_room = op_await_room(op, timeout);
  engine_leave(engine_of(op->client));
  return has_room;
}

coord_status op_outcome(const coord_op *op) {
  if (!op->done)
    return FAIL(COORD_INVALID, "the operation is not complete");
  if (!outcome_read(op))
    return FAIL(COORD_CANCELLED, "the %s was cancelled, and what it had taken has gone back",
                operations[op->code].public.verb);
  if (op->status == COORD_OK)
    return COORD_OK;
  outcome_raise(op);
  return FAIL(op->status, "%.*s", NAME_OF(&op->result));
}

coord_object *op_take_object(coord_op *op) {
  if (!op->done || op->status != COORD_OK || !operation_opens(op->code) || op->object_given)
    return NULL;
  op->object_given = true;
  op->object->references++;
  return op->object;
}

coord_object *coord_op_object(coord_op *op) {
  if (!op)
    return NULL;
  engine_enter(engine_of(op->client));
  coord_object *object = op_take_object(op);
  engine_leave(engine_of(op->client));
  return object;
}

coord_status coord_op_results(coord_op *op, coord_arg results[COORD_MAX_RESULTS]) {
  if (!op || !results)
    return FAIL(COORD_INVALID, "coord_op_results needs an operation and room for its results");
  static const coord_value nil;
  const coord_operation *operation = &operations[op->code].public;
  bool is_bool = operation->results[0].type == COORD_ARG_BOOL;
  if (op->loss_is_false && op->done && op->status == COORD_PEER_LOST) {
    results[0] = is_bool ? (coord_arg){true, .integer = false} : (coord_arg){true, .value = &nil};
    return COORD_OK;
  }
  TRY(op_outcome(op));
  operation_results(operation, &op->result, results);
  if (op->loss_is_false && is_bool)
    results[0] = (coord_arg){true, .integer = true};
  if (operation_opens(op->code)) {
    results[0].object = coord_op_object(op);
    results[0].given = results[0].object != NULL;
  }
  return COORD_OK;
}

bool coord_op_ready(coord_op *op) {
  return op && coord_wait(&op, 1, 1, 0) == COORD_OK;
}

bool coord_op_done(coord_op *op) {
  if (!op)
    return false;
  engine_enter(engine_of(op->client));
  bool done = op->done;
  engine_leave(engine_of(op->client));
  return done;
}

struct quorum {
  coord_op *const *ops;
  size_t size, needed;
};

static bool quorum_met(void *context) {
  const struct quorum *quorum = context;
  size_t done = 0;
  for (size_t i = 0; i < quorum->size && done < quorum->needed; i++)
    done += quorum->ops[i]->done;
  return done == quorum->needed;
}

coord_status coord_wait(coord_op *const *ops, size_t n, size_t count, double timeout) {
  if (count > n || (n && !ops) || !(timeout >= 0))
    return FAIL(COORD_INVALID,
                "coord_wait needs at least `count` operations, and a timeout of 0 or more");
  for (size_t i = 0; i < n; i++)
    if (!ops[i] || ops[i]->client->endpoint != ops[0]->client->endpoint)
      return FAIL(COORD_INVALID, "coord_wait takes operations of one client");
  if (!count)
    return COORD_OK;
  coord_engine *engine = engine_of(ops[0]->client);
  engine_enter(engine);
  bool met = client_block(ops[0]->client, quorum_met, &(struct quorum){ops, n, count}, timeout);
  engine_leave(engine);
  return met ? COORD_OK
             : FAIL(COORD_TIMEOUT, "timed out while waiting for %zu of %zu operations", count, n);
}

coord_status coord_op_wait(coord_op *op) {
  if (!op || !op->done)
    TRY(coord_wait(&op, 1, 1, INFINITY));
  return op_outcome(op);
}

static void with_the_lock(coord_op *op, void (*act)(coord_op *op)) {
  if (!op)
    return;
  coord_engine *engine = engine_of(op->client);
  engine_enter(engine);
  act(op);
  engine_leave(engine);
}

static void expire(coord_op *op) {
  op_withdraw(op, COORD_TIMEOUT);
}

void coord_op_cancel(coord_op *op) {
  with_the_lock(op, outcome_cancel);
}

void coord_op_abandon(coord_op *op) {
  with_the_lock(op, outcome_abandon);
}

void coord_op_expire(coord_op *op) {
  with_the_lock(op, expire);
}

bool coord_op_must_be_seen(const coord_op *op) {
  return op && op->done && op->must_be_seen;
}

int64_t coord_op_integer(const coord_op *op) {
  coord_item sum = {0};
  if (!op || (op->done && !outcome_read(op)))
    return 0;
  if (op->code != OP_STORE_ADD)
    return op->result.word[RESULT];
  (void)coord_reader_next(&(coord_reader){&op->result.value[0], 0}, &sum);
  return sum.type == COORD_TYPE_INT ? sum.integer : 0;
}

const coord_value *coord_op_value(const coord_op *op) {
  static const coord_value nil = {0};
  if (op && op->done && !outcome_read(op))
    return &nil;
  return op ? &op->result.value[0] : NULL;
}

void coord_op_free(coord_op *op) {
  with_the_lock(op, op_free);
}

int64_t coord_op_number(const coord_op *op) {
  return op ? op->number : 0;
}

bool coord_op_notify(coord_op *op, int64_t tag) {
  if (!op)
    return false;
  engine_enter(engine_of(op->client));
  bool running = !op->done || list_linked(&op->in_line);
  if (running)
    op->tag = tag;
  engine_leave(engine_of(op->client));
  return running;
}

static bool has_news(void *client) {
  return !list_empty(&((coord_client *)client)->notified);
}

bool coord_op_await_alone(coord_op *op) {
  if (!op)
    return false;
  coord_client *client = op->client;
  engine_enter(engine_of(client));
  if (!op->done) {
    op->tag = -1;
    client_block(client, has_news, client, INFINITY);
  }
  const coord_op *first = LIST_HEAD_OF(&client->notified, coord_op, in_line);
  if (first == op)
    list_remove(&op->in_line);
  engine_leave(engine_of(client));
  return !first || first == op;
}

int64_t coord_client_next(coord_client *client, double timeout) {
  if (!client)
    return 0;
  coord_engine *engine = engine_of(client);
  engine_enter(engine);
  if (timeout >= 0)
    client_block(client, has_news, client, timeout);
  const coord_op *op = LIST_POP(&client->notified, coord_op, in_line);
  int64_t tag = op ? op->tag : 0;
  engine_leave(engine);
  return tag;
}

const char *coord_object_kind(const coord_object *object) {
  return object ? object->kind : "";
}

const char *coord_object_name(const coord_object *object) {
  return object ? object->name : "";
}

void coord_object_close(coord_object *object) {
  if (!object)
    return;
  coord_engine *engine = engine_of(object->client);
  engine_enter(engine);
  object_release(object);
  engine_leave(engine);
}
