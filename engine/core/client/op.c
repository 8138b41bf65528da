/* The life of an operation. */
#include "core/client/client.h"

#include "base/compare.h"
#include "core/client/outcomes.h"
#include "core/client/progress.h"
#include "core/client/trace.h"

#include <assert.h>
#include <stdlib.h>

/* Enough for a deep pipeline of calls. */
enum { MOST_SPARES = 256 };

static coord_op *new_op(struct endpoint *endpoint) {
  coord_op *op = endpoint->spare;
  if (!op)
    return malloc(sizeof *op + MESSAGE_ROOM);
  endpoint->spare = op->parent;
  endpoint->spares--;
  return op;
}

static void keep_spare(struct endpoint *endpoint, coord_op *op) {
  if (endpoint->spares == MOST_SPARES) {
    free(op);
    return;
  }
  op->parent = endpoint->spare;
  endpoint->spare = op;
  endpoint->spares++;
}

static void expire(struct timer *timer) {
  op_withdraw(CONTAINER(timer, coord_op, timer), COORD_TIMEOUT);
}

static coord_status check_start(const coord_client *client, const coord_start *start) {
  const coord_operation *operation = start->operation;
  TRY(client_check(client));
  if (!(start->timeout >= 0))
    return FAIL(COORD_INVALID, "a timeout is a number of seconds, 0 or more");
  if (operation->method &&
      (!start->object || start->object->client != client ||
       (start->object->kind != operation->kind && opcode_of(operation) != OP_DESTROY &&
        strcmp(start->object->kind, operation->kind) != 0)))
    return FAIL(COORD_INVALID, "%s needs a %s that this client has opened", operation->verb,
                operation->kind);
  return operation_check(operation, start->args);
}

static void tidy(coord_op *op) {
  struct endpoint *endpoint = op->client->endpoint;
  if (timer_running(&op->timer))
    timer_stop(&endpoint->node->timers, &op->timer);
  if (op->ticket)
    tickets_withdraw(&endpoint->tickets, op->ticket);
  list_remove(&op->in_client);
  list_remove(&op->in_line);
  op->withdrawing = true;
  if (op->borrows)
    endpoint->node->gpu->detach(op);
  if (op->release)
    op->release(op);
  op->release = NULL;
  /* Last, since a caller who sees it may free the tensors that `release` still reads. */
  atomic_store_explicit(&op->done, true, memory_order_release);
}

coord_status op_start(coord_client *client, const coord_start *start, coord_op **made) {
  struct endpoint *endpoint = client->endpoint;
  TRY(check_start(client, start));
  if (!list_empty(&client->cancelled) && !start->steady &&
      opcode_of(start->operation) != OP_WORKER_SLEEP)
    outcomes_return(client);
  coord_op *op = new_op(endpoint);
  if (!op)
    return FAIL_MEMORY();
  *op = (coord_op){.client = client, .code = opcode_of(start->operation), .steady = start->steady};
  op->async = start->caller == COORD_CALLER_GOES_ON && !start->steady;
  if (op->async) {
    op->number = atomic_load_explicit(&client->started, memory_order_relaxed) + 1;
    atomic_store_explicit(&client->started, op->number, memory_order_relaxed);
  }
  if (start->operation->method && start->object)
    (op->object = start->object)->references++;
  if (client->stop == STOP_NOW && start->operation->waits && !start->steady)
    op->flags = FLAG_STOPPED;
  else if (start->timeout < INFINITY)
    op->flags = start->timeout == 0 ? FLAG_TRY : FLAG_TIMED;
  list_append(&client->running, &op->in_client);
  coord_status status = TRACED(client->trace) ? trace_begin(op, start) : op_begin(op, start);
  if (status != COORD_OK) {
    tidy(op);
    op_free(op);
    return status;
  }
  *made = op;
  op->congests =
      op->async && node_is_congested(endpoint->node) && effect_of(op) == COORD_EFFECT_WRITES;
  assert(op->done || op->withdraw);
  endpoint->unreviewed |= !op->done && !op->steady;
  if (op->done || !op->flags)
    return COORD_OK;
  if (op->flags == FLAG_TIMED && !timer_running(&op->timer))
    timer_start(&endpoint->node->timers, &op->timer,
                deadline_after(node_now(endpoint->node), start->timeout), expire);
  else if (op->flags != FLAG_TIMED && op->withdraw != op_withdraw_request) /* the hub sees flags */
    op_withdraw(op, op->flags == FLAG_TRY ? COORD_TIMEOUT : COORD_STOPPED);
  return COORD_OK;
}

coord_status op_start_child(coord_client *client, enum opcode code,
                            const coord_arg args[static COORD_MAX_PARAMS], void *parent,
                            void (*on_done)(coord_op *op), coord_op **op) {
  coord_start start = {&operations[code].public, NULL, args, INFINITY, true, COORD_CALLER_WAITS};
  TRY(op_start(client, &start, op));
  assert(!(*op)->done);
  (*op)->parent = parent;
  (*op)->on_done = on_done;
  return COORD_OK;
}

void op_withdraw(coord_op *op, coord_status status) {
  if (op->done || op->withdrawing)
    return;
  assert(op->withdraw);
  op->withdrawing = true;
  op->withdraw(op, status);
}

void op_free(coord_op *op) {
  struct endpoint *endpoint = op->client->endpoint;
  op->on_done = NULL;
  op->tag = 0;
  if (!op->done) {
    op->orphan = true;
    if (effect_of(op) == COORD_EFFECT_TAKES)
      op_withdraw(op, COORD_CANCELLED);
    return;
  }
  assert(!op->release && !timer_running(&op->timer));
  if (op->must_be_seen)
    outcome_drop(op);
  list_remove(&op->in_client);
  list_remove(&op->in_line);
  if (op->on_free)
    op->on_free(op);
  message_drop(&op->result);
  object_release(op->object);
  keep_spare(endpoint, op);
}

void client_wakes(coord_client *client) {
  coord_op *call = client->borrowing;
  if (!call)
    return;
  struct node *node = client->endpoint->node;
  coord_status status = node->gpu->own(node, &call->result.value[0]); /* if it is unsent */
  if (status == COORD_OK)
    node->gpu->detach(call);
  else
    op_complete(call, status);
}

static void finish(coord_op *op, coord_status status) {
  assert(!op->done);
  coord_effect effect = effect_of(op);
  op->status = status;
  /* A write that a stop has ended need not be seen, since the run knows of the stop. */
  op->must_be_seen = failure_of(op) == COORD_OK
                         ? effect == COORD_EFFECT_TAKES
                         : effect == COORD_EFFECT_WRITES && op->async &&
                               failure_of(op) != COORD_STOPPED && !op->client->closed;
  op->must_be_seen &= !(op->loss_is_false && status == COORD_PEER_LOST);
  if (TRACED(op->traced))
    trace_end(op, status);
  op->client->completed += !op->steady;
  tidy(op);
  if (status == COORD_OK && operations[op->code].collective)
    progress_after_collective(op->client);
  if (op->tag || !op->steady)
    client_wakes(op->client);
  list_append(&op->client->finished, &op->in_client);
  if (op->drained || op->given_up)
    outcome_arrive(op);
  if (op->tag)
    list_append(&op->client->notified, &op->in_line);
  if (op->client->on_completion)
    op->client->on_completion(op->client);
  if (op->orphan)
    op_free(op);
  else if (op->on_done)
    op->on_done(op);
}

static void keep_failure(coord_op *op) {
  const char *text = coord_error_message();
  message_drop(&op->result);
  op->result.name = text_copy(text, strlen(text));
  op->result.name_size = op->result.name ? (uint32_t)strlen(text) : 0;
}

void op_complete(coord_op *op, coord_status status) {
  if (status != COORD_OK)
    keep_failure(op);
  finish(op, status);
}

void op_fail_with(coord_op *op, coord_status status, coord_value *details) {
  keep_failure(op);
  (void)value_finish(&op->result.value[0], details, COORD_OK);
  finish(op, status);
}

void op_fail_naming(coord_op *op, coord_status status, const char *key, const char *worker) {
  coord_value details;
  struct draft draft;
  value_begin(&details, &draft);
  (void)coord_value_add_map(&details, 1);
  (void)value_add_text(&details, key);
  if (status == COORD_TIMEOUT)
    (void)coord_value_add_list(&details, 1);
  (void)value_add_text(&details, worker);
  op_fail_with(op, status, &details);
}

void op_answer(coord_op *op, const struct message *reply) {
  message_drop(&op->result);
  coord_status status = message_keep_in(&op->result, reply, op->room);
  if (status == COORD_OK)
    finish(op, reply->status);
  else
    op_complete(op, status);
}

coord_status op_request(coord_op *op, struct message *request) {
  assert(!op->done && !operations[request->type].local);
  struct endpoint *endpoint = op->client->endpoint;
  op->withdraw = op_withdraw_request;
  op->answerer = HUB_ID;
  TRY(tickets_issue(&endpoint->tickets, op, &op->ticket));
  request->to = HUB_ID;
  request->id = op->ticket;
  request->worker = op->client->worker;
  request->flags = op->flags | (op->async && effect_of(op) == COORD_EFFECT_WRITES ? FLAG_ASYNC : 0);
  request->object = op->object ? op->object->id : 0;
  return node_send(endpoint->node, request);
}

void op_tell_hub(const coord_op *op, struct message *request) {
  request->flags = FLAG_QUIET;
  request->worker = op->client->worker;
  request->to = HUB_ID;
  request->object = op->object->id;
  if (client_check(op->client) == COORD_OK)
    node_tell(op->client->endpoint->node, request);
}

coord_status op_make_handle(coord_op *op, const char *name, size_t size) {
  assert(!op->object);
  size_t state_size = handlers_of(op)->handle_size;
  coord_object *object = op->object = calloc(1, sizeof *object + state_size + size + 1);
  if (!object)
    return FAIL_MEMORY();
  char *copy = (char *)object->state + state_size;
  object->client = op->client;
  object->references = 1;
  object->family = operations[op->code].family;
  object->kind = operations[op->code].public.kind;
  object->name = size ? memcpy(copy, name, size) : copy;
  list_append(&op->client->objects, &object->in_client);
  return COORD_OK;
}

static void opened(coord_op *op, const struct message *reply) {
  op->object->id = reply->object;
  op_answer(op, reply);
}

coord_status op_ask(coord_op *op, const coord_start *start) {
  struct message request = {0};
  operation_marshal(start->operation, start->args, &request);
  if (operation_opens(op->code)) {
    TRY(op_make_handle(op, request.name, request.name_size));
    op->on_reply = opened;
  }
  return op_request(op, &request);
}

void op_withdraw_request(coord_op *op, coord_status status) {
  struct message cancel = {
      .type = MSG_CANCEL, .status = (uint8_t)status, .to = HUB_ID, .id = op->ticket};
  node_tell(op->client->endpoint->node, &cancel);
}

void op_withdraw_here(coord_op *op, coord_status status) {
  op_complete(
      op, FAIL(status, "%s in %s", withdrawal_phrase(status), operations[op->code].public.verb));
}

static void release_tensors(coord_op *op) {
  coord_value_free(op->state);
}

coord_status op_hold_tensors(coord_op *op, const coord_value *tensors) {
  coord_value *held = NULL;
  TRY(value_check_tensors(tensors));
  TRY(coord_value_new(&held));
  op->state = held;
  op->release = release_tensors;
  return coord_value_add_value(held, tensors);
}
