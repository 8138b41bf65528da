/* What each kind of operation does first. Most only put their arguments in a request to the hub. */
#include "base/compare.h"
#include "core/client/outcomes.h"
#include "core/client/stopping.h"
#include "core/client/trace.h"
#include "core/client/waits.h"
#include "core/primitives/barrier/fast_path.h"
#include "core/primitives/gossip/gossip.h"
#include "core/primitives/params/params.h"
#include "core/primitives/rpc/call_all.h"
#include "core/primitives/rpc/callee.h"
#include "core/primitives/rpc/caller.h"
#include "core/primitives/team/team.h"

#include <stdlib.h>

/* One metric in this many waits for the hub, which bounds those in flight. */
enum { METRICS_UNANSWERED = 128 };

static coord_status ask(coord_op *op, const coord_start *start) {
  struct message request = {0};
  operation_marshal(start->operation, start->args, &request);
  if (op->code == OP_FLAGS_TAKE)
    return outcome_take_flags(op, &request);
  if (op->code == OP_PARAMS_OPEN)
    return params_open(op, &request);
  return op->code == OP_GOSSIP_OPEN ? gossip_open(op, &request) : op_request(op, &request);
}

static void opened(coord_op *op, const struct message *reply) {
  op->object->id = reply->object;
  op_answer(op, reply);
}

static coord_status make_handle(coord_op *op, const char *name, size_t size) {
  coord_object *object = op->object = calloc(1, sizeof *object + size + 1);
  if (!object)
    return FAIL_MEMORY();
  object->client = op->client;
  object->references = 1;
  object->kind = operations[op->code].public.kind;
  if (size)
    memcpy(object->name, name, size);
  list_append(&op->client->objects, &object->in_client);
  return COORD_OK;
}

static coord_status open_object(coord_op *op, const coord_start *start) {
  TRY(make_handle(op, start->args[0].text, start->args[0].given ? start->args[0].size : 0));
  op->on_reply = opened;
  return ask(op, start);
}

static coord_status open_team(coord_op *op, const coord_start *start) {
  char title[TEAM_TITLE_MAX];
  TRY(team_title(op->client, &start->args[0], title));
  TRY(make_handle(op, title, strlen(title)));
  return team_open(op, start);
}

static coord_status take_identity(coord_client *client, const struct message *reply) {
  coord_value name;
  struct draft draft;
  client->worker = reply->worker;
  client->stop = (enum stop_phase)reply->word[0];
  client->name = text_copy(reply->name, reply->name_size);
  if (!client->name)
    return FAIL_MEMORY();
  value_begin(&name, &draft);
  (void)value_add_text(&name, client->name);
  coord_status status = value_keep(&client->name_value, &name);
  value_drop(&name);
  TRY(status);
  TRY(value_keep(&client->profile, &reply->value[0]));
  return table_add(&client->endpoint->clients, &client->entry, &client->worker,
                   sizeof client->worker);
}

static void attached(coord_op *op, const struct message *reply) {
  coord_status status = take_identity(op->client, reply);
  if (status == COORD_OK)
    client_attached(op->client);
  op_complete(op, status);
}

static void fill(coord_op *op, const struct message *reply) {
  coord_status status = values_copy_tensors(op->state, &reply->value[0]);
  if (status == COORD_MISMATCH)
    error_format("`into` does not fit the value in buffer '%s': %s", op->object->name,
                 coord_error_message());
  op->result.word[0] = reply->word[0];
  op_complete(op, status);
}

static coord_status get_into(coord_op *op, const coord_start *start) {
  const coord_arg *into = &start->args[2];
  if (into->given) {
    TRY(op_hold_tensors(op, into->value));
    op->on_reply = fill;
  }
  return ask(op, start);
}

static coord_status send_metric(coord_op *op, const coord_start *start) {
  if (++op->client->metrics % METRICS_UNANSWERED == 0)
    return ask(op, start);
  op->flags = FLAG_QUIET;
  TRY(ask(op, start));
  op_complete(op, COORD_OK);
  return COORD_OK;
}

static void wake(struct timer *timer) {
  op_complete(CONTAINER(timer, coord_op, timer), COORD_OK);
}

static coord_status begin_sleep(coord_op *op, const coord_start *start) {
  struct node *node = op->client->endpoint->node;
  double seconds = start->args[0].number;
  if (!(seconds >= 0))
    return FAIL(COORD_INVALID, "sleep takes a number of seconds, 0 or more");
  op->withdraw = op_withdraw_here;
  if (seconds <= start->timeout)
    timer_start(&node->timers, &op->timer, deadline_after(node_now(node), seconds), wake);
  return COORD_OK;
}

coord_status op_begin(coord_op *op, const coord_start *start) {
  struct driver *driver = op->client->endpoint->node->driver;
  const coord_arg *args = start->args;
  if (operations[op->code].family == FAMILY_PARAMS && op->code != OP_PARAMS_OPEN)
    return params_begin(op, args);
  switch (op->code) {
  case OP_BARRIER_WAIT:
    return barrier_begin_wait(op, start);
  case OP_BUFFER_GET:
    return get_into(op, start);
  case OP_GOSSIP_MIX:
    return gossip_mix(op, args[0].value);
  case OP_GOSSIP_LEAVE:
    return gossip_leave(op);
  case OP_TEAM_OPEN:
    return open_team(op, start);
  case OP_TEAM_RANK:
  case OP_TEAM_SIZE:
  case OP_TEAM_ALLREDUCE:
  case OP_TEAM_BROADCAST:
  case OP_TEAM_ALLGATHER:
  case OP_TEAM_SEND:
  case OP_TEAM_RECV:
  case OP_TEAM_LEAVE:
    return team_begin(op, args);
  case OP_RPC_HANDLE:
  case OP_RPC_ACCEPT:
  case OP_RPC_REPLY:
  case OP_RPC_FAIL:
  case OP_RPC_SERVE:
    return rpc_begin(op, args);
  case OP_RPC_CALL:
    return rpc_call(op, args, start->caller == COORD_CALLER_BLOCKS);
  case OP_RPC_CALL_ALL:
    return gather_begin(op, args);
  case OP_WORKER_ATTACH:
    if (op->client->name)
      return FAIL(COORD_EXISTS, "this client is attached already");
    op->on_reply = attached;
    return ask(op, start);
  case OP_WORKER_DETACH:
    teams_leave(op->client);
    trace_flush(op->client);
    return ask(op, start);
  case OP_WORKER_LEAVE_TEAMS:
    teams_leave(op->client);
    op_complete(op, COORD_OK);
    return COORD_OK;
  case OP_WORKER_METRIC:
    return send_metric(op, start);
  case OP_WORKER_REPORT:
    op->client->faulted |=
        args[0].size == strlen("fault") && !memcmp(args[0].text, "fault", args[0].size);
    return ask(op, start);
  case OP_WORKER_DRAIN:
    return outcomes_drain(op, args[0].given && args[0].integer, args[1].given && args[1].integer);
  case OP_WORKER_STOPPING:
    return stopping_begin(op);
  case OP_WORKER_SLEEP:
    return begin_sleep(op, start);
  case OP_WORKER_WAITS:
    return waits_begin(op);
  case OP_WORKER_TRACE:
    return trace_order(op);
  case OP_WORKER_POLL:
    op->withdraw = op_withdraw_here;
    return driver->poll(driver, op, (int)args[0].integer, args[1].given && args[1].integer);
  default:
    return operation_opens(op->code) ? open_object(op, start) : ask(op, start);
  }
}
