#include "core/client/waits.h"

#include "base/limits.h"
#include "core/client/outcomes.h"
#include "core/gpu/import.h"
#include "core/node/channel/channel.h"
#include "core/primitives/gossip/gossip.h"
#include "core/primitives/params/params.h"
#include "core/primitives/rpc/call_all.h"
#include "core/primitives/rpc/caller.h"
#include "core/primitives/team/team.h"

#include <stdio.h>

/* A wait is reported when two reviews in a row have found it. */
#define REVIEW_EVERY (250 * MILLISECOND)

static void review(struct timer *timer) {
  struct endpoint *endpoint = CONTAINER(timer, struct endpoint, review);
  int64_t now = node_now(endpoint->node);
  endpoint->unreviewed = false;
  LIST_EACH (coord_client, client, &endpoint->all_clients, in_endpoint) {
    bool held_up = false;
    bool only_barriers = true;
    LIST_EACH (coord_op, op, &client->running, in_client) {
      if (op->steady || op->noticed || !operation_depends(op->code))
        continue;
      held_up |= op->noticed = op->since != 0;
      only_barriers &= !op->noticed || op->code == OP_BARRIER_WAIT;
      endpoint->unreviewed |= !op->noticed;
      op->since = op->since ? op->since : now;
    }
    if (held_up)
      client_report(client, only_barriers ? "at_barrier" : "waiting", NULL);
  }
}

void waits_rest(struct endpoint *endpoint) {
  if (endpoint->has_cancelled) {
    endpoint->has_cancelled = false;
    LIST_EACH (coord_client, client, &endpoint->all_clients, in_endpoint)
      outcomes_return(client);
  }
  if (endpoint->unreviewed && !timer_running(&endpoint->review))
    timer_start(&endpoint->node->timers, &endpoint->review, node_now(endpoint->node) + REVIEW_EVERY,
                review);
}

static void write_seconds(const coord_op *op, coord_value *list) {
  int64_t waited =
      op->since ? node_now(op->client->endpoint->node) - op->since + REVIEW_EVERY / 2 : 0;
  (void)value_add_text(list, "seconds");
  (void)coord_value_add_float(list, (double)waited / 1e9);
}

static void write_fetch(const coord_op *op, coord_value *list) {
  char what[MAX_NAME + 64];
  (void)snprintf(what, sizeof what, "a value of %s '%s' to come from its writer's host",
                 op->object->kind, op->object->name);
  (void)value_add_text(list, "fetch");
  (void)value_add_text(list, what);
  write_seconds(op, list);
}

static coord_status write_missing(const coord_op *op, coord_value *list) {
  char what[MAX_NAME + 64];
  if (params_awaits(op))
    params_describe(op, what, sizeof what);
  else if (op->code == OP_GOSSIP_MIX)
    (void)snprintf(what, sizeof what, "gossip '%s'", op->object->name);
  else
    (void)snprintf(what, sizeof what, "the answer to '%s'",
                   op->code == OP_RPC_CALL ? op->result.name : gather_method(op));
  (void)value_add_text(list, "what");
  (void)value_add_text(list, what);
  write_seconds(op, list);
  (void)value_add_text(list, "missing");
  if (params_awaits(op))
    return params_missing(op, list);
  if (op->code != OP_RPC_CALL)
    return op->code == OP_GOSSIP_MIX ? gossip_missing(op, list) : gather_missing(op, list);
  (void)coord_value_add_list(list, 1);
  return value_add_text(list, call_target(op));
}

static coord_status write_wait(const coord_op *op, coord_value *list) {
  bool among_workers = params_awaits(op) || op->code == OP_RPC_CALL ||
                       op->code == OP_RPC_CALL_ALL || op->code == OP_GOSSIP_MIX;
  bool fetches =
      op->code == OP_QUEUE_GET || op->code == OP_QUEUE_LEASE || op->code == OP_BUFFER_GET;
  (void)coord_value_add_map(list, among_workers ? 9 : fetches ? 8 : 6);
  if (fetches)
    write_fetch(op, list);
  (void)value_add_text(list, "verb");
  (void)value_add_text(list, operations[op->code].public.verb);
  (void)value_add_text(list, "tag");
  (void)coord_value_add_int(list, op->tag);
  (void)value_add_text(list, "id");
  (void)coord_value_add_int(list, (int64_t)op->ticket);
  (void)value_add_text(list, "timed");
  if (timer_running(&op->timer) && op->timer.deadline != NEVER)
    (void)coord_value_add_float(
        list, (double)(op->timer.deadline - node_now(op->client->endpoint->node)) / 1e9);
  else
    (void)coord_value_add_bool(list, false);
  (void)value_add_text(list, "drained");
  (void)coord_value_add_bool(list, op->drained);
  (void)value_add_text(list, "idle");
  TRY(coord_value_add_bool(list, !operation_depends(op->code)));
  return among_workers ? write_missing(op, list) : COORD_OK;
}

/* The links are those of all the process's workers, so what one of them finds, each is told. */
static bool take_heard(coord_client *client) {
  struct node *node = client->endpoint->node;
  bool heard = import_busy(node) || (!node->hub && !list_empty(&node->loopback));
  TABLE_EACH (struct peer, peer, &node->peers, entry) {
    if (node->hub || peer->id == HUB_ID || peer->id == agent_of(host_of(peer->id)))
      continue;
    LIST_EACH (struct link, link, &peer->links, in_peer) {
      heard |= link_heard(link) || link_has_unacknowledged(link);
      link->heard = false;
    }
  }
  client->endpoint->hearings += heard;
  heard = client->hearings != client->endpoint->hearings;
  client->hearings = client->endpoint->hearings;
  return heard;
}

static bool listed(const coord_op *op) {
  return !op->steady && op->code != OP_WORKER_WAITS;
}

static coord_status write_list(coord_client *client, coord_value *list) {
  size_t count = 0;
  LIST_EACH (coord_op, op, &client->running, in_client)
    count += listed(op);
  (void)coord_value_add_map(list, 4);
  (void)value_add_text(list, "traffic");
  TRY(teams_write_traffic(client, list));
  (void)value_add_text(list, "completed");
  (void)coord_value_add_int(list, client->completed);
  (void)value_add_text(list, "heard");
  (void)coord_value_add_bool(list, take_heard(client));
  (void)value_add_text(list, "waits");
  TRY(coord_value_add_list(list, count));
  LIST_EACH (coord_op, op, &client->running, in_client)
    if (listed(op))
      TRY(write_wait(op, list));
  return COORD_OK;
}

coord_status waits_list(coord_client *client, coord_value *list) {
  coord_value written;
  struct draft draft;
  teams_report(client);
  value_begin(&written, &draft);
  coord_status status = write_list(client, &written);
  if (status == COORD_OK)
    status = value_keep(list, &written);
  value_drop(&written);
  return status;
}

coord_status waits_begin(coord_op *op) {
  TRY(waits_list(op->client, &op->result.value[0]));
  op_complete(op, COORD_OK);
  return COORD_OK;
}
