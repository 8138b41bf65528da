/* A worker's operations on itself: attaching, reporting, sleeping and ending. */
#include "core/client/endpoint.h"
#include "core/client/outcomes.h"
#include "core/client/stopping.h"
#include "core/client/trace.h"
#include "core/client/waits.h"

/* The arguments of its operations. */
enum { SLEEP_SECONDS };
enum { REPORT_KIND };
enum { DRAIN_HURRIED, DRAIN_CLOSING };
enum { POLL_DESCRIPTOR, POLL_WRITABLE };

/* One metric in this many waits for the hub, which bounds those in flight. */
enum { METRICS_UNANSWERED = 128 };

static coord_status take_identity(coord_client *client, const struct message *reply) {
  coord_value name;
  struct draft draft;
  client->worker = reply->worker;
  client->stop = (enum stop_phase)reply->word[ATTACHED_STOP_PHASE];
  client->name = text_copy(reply->name, reply->name_size);
  if (!client->name)
    return FAIL_MEMORY();
  value_begin(&name, &draft);
  (void)value_add_text(&name, client->name);
  TRY(value_finish(&client->name_value, &name, COORD_OK));
  TRY(value_keep(&client->profile, &reply->value[ATTACHED_PROFILE]));
  TRY(value_keep(&client->rounds, &reply->value[ATTACHED_ROUNDS]));
  return table_add(&client->endpoint->clients, &client->entry, &client->worker,
                   sizeof client->worker);
}

static void attached(coord_op *op, const struct message *reply) {
  coord_status status = take_identity(op->client, reply);
  if (status == COORD_OK)
    client_attached(op->client);
  op_complete(op, status);
}

static coord_status send_metric(coord_op *op, const coord_start *start) {
  if (++op->client->metrics % METRICS_UNANSWERED == 0)
    return op_ask(op, start);
  op->flags = FLAG_QUIET;
  TRY(op_ask(op, start));
  op_complete(op, COORD_OK);
  return COORD_OK;
}

static void wake(struct timer *timer) {
  op_complete(CONTAINER(timer, coord_op, timer), COORD_OK);
}

static coord_status begin_sleep(coord_op *op, const coord_start *start) {
  struct node *node = op->client->endpoint->node;
  double seconds = start->args[SLEEP_SECONDS].number;
  if (!(seconds >= 0))
    return FAIL(COORD_INVALID, "sleep takes a number of seconds, 0 or more");
  op->withdraw = op_withdraw_here;
  if (seconds <= start->timeout)
    timer_start(&node->timers, &op->timer, deadline_after(node_now(node), seconds), wake);
  return COORD_OK;
}

static coord_status begin(coord_op *op, const coord_start *start) {
  struct driver *driver = op->client->endpoint->node->driver;
  const coord_arg *args = start->args;
  switch (op->code) {
  case OP_WORKER_ATTACH:
    if (op->client->name)
      return FAIL(COORD_EXISTS, "this client is attached already");
    op->on_reply = attached;
    return op_ask(op, start);
  case OP_WORKER_DETACH:
    client_leave(op->client);
    trace_flush(op->client);
    return op_ask(op, start);
  case OP_WORKER_LEAVE_TEAMS:
    client_leave(op->client);
    op_complete(op, COORD_OK);
    return COORD_OK;
  case OP_WORKER_METRIC:
    return send_metric(op, start);
  case OP_WORKER_REPORT:
    op->client->faulted |= text_equals(args[REPORT_KIND].text, args[REPORT_KIND].size, "fault");
    return op_ask(op, start);
  case OP_WORKER_DRAIN:
    return outcomes_drain(op, args[DRAIN_HURRIED].given && args[DRAIN_HURRIED].integer,
                          args[DRAIN_CLOSING].given && args[DRAIN_CLOSING].integer);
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
    return driver->poll(driver, op, (int)args[POLL_DESCRIPTOR].integer,
                        args[POLL_WRITABLE].given && args[POLL_WRITABLE].integer);
  default:
    return op_ask(op, start);
  }
}

const struct client_handlers worker_client = {.begin = begin};
