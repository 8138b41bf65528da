#include "core/client/waits.h"

#include "base/limits.h"
#include "core/client/outcomes.h"
#include "core/node/channel/channel.h"

#include <stdio.h>

/* A wait is reported when two reviews in a row have found it. */
#define REVIEW_EVERY (250 * MILLISECOND)

static void review(struct timer *timer) {
  struct endpoint *endpoint = CONTAINER(timer, struct endpoint, review);
  int64_t now = node_now(endpoint->node);
  endpoint->unreviewed = false;
  LIST_EACH (coord_client, client, &endpoint->all_clients, in_endpoint) {
    bool held_up = false;
    bool only_arrivals = true;
    LIST_EACH (coord_op, op, &client->running, in_client) {
      if (op->steady || op->noticed || !operation_depends(op->code))
        continue;
      held_up |= op->noticed = op->since != 0;
      only_arrivals &= !op->noticed || operations[op->code].arrival;
      endpoint->unreviewed |= !op->noticed;
      op->since = op->since ? op->since : now;
    }
    if (held_up)
      client_report(client, only_arrivals ? "at_barrier" : "waiting", NULL);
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
  (void)map_add_float(list, "seconds", (double)waited / 1e9);
}

static void write_fetch(const coord_op *op, coord_value *list) {
  char what[MAX_NAME + 64];
  (void)snprintf(what, sizeof what, "a value of %s '%s' to come from its writer's host",
                 op->object->kind, op->object->name);
  (void)map_add_text(list, "fetch", what);
  write_seconds(op, list);
}

static coord_status write_missing(const coord_op *op, const char *what, coord_value *list) {
  (void)map_add_text(list, "what", what);
  write_seconds(op, list);
  (void)value_add_text(list, "missing");
  return handlers_of(op)->missing(op, list);
}

static coord_status write_wait(const coord_op *op, coord_value *list) {
  char what[MAX_NAME + 64];
  bool among_workers =
      handlers_of(op)->describe && handlers_of(op)->describe(op, what, sizeof what);
  bool fetches = operations[op->code].fetch;
  (void)coord_value_add_map(list, among_workers ? 10 : fetches ? 9 : 7);
  if (fetches)
    write_fetch(op, list);
  (void)map_add_text(list, "verb", operations[op->code].public.verb);
  (void)map_add_int(list, "tag", op->tag);
  (void)map_add_int(list, "id", (int64_t)op->ticket);
  (void)map_add_int(list, "number", op->number);
  (void)value_add_text(list, "timed");
  if (timer_running(&op->timer) && op->timer.deadline != NEVER)
    (void)coord_value_add_float(
        list, (double)(op->timer.deadline - node_now(op->client->endpoint->node)) / 1e9);
  else
    (void)coord_value_add_bool(list, false);
  (void)map_add_bool(list, "drained", op->drained);
  TRY(map_add_bool(list, "idle", !operation_depends(op->code)));
  return among_workers ? write_missing(op, what, list) : COORD_OK;
}

void waits_write_held_send(const char *verb, const char *what, coord_value *list) {
  (void)coord_value_add_map(list, 7);
  (void)map_add_bool(list, "background", true);
  (void)map_add_text(list, "verb", verb);
  (void)map_add_int(list, "tag", 0);
  (void)map_add_int(list, "id", 0);
  (void)map_add_text(list, "what", what);
  (void)map_add_float(list, "seconds", 0);
  (void)value_add_text(list, "missing");
}

/* Whether any peer was heard since the client last asked. The process's workers share the links, so
 * this is counted in the endpoint. */
static bool take_heard(coord_client *client) {
  struct node *node = client->endpoint->node;
  bool heard = node->gpu->is_importing(node) || (!node->hub && !list_empty(&node->loopback));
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

static size_t write_traffic(const coord_client *client, coord_value *map) {
  size_t count = 0;
  PRIMITIVES_EACH (each)
    count += each->client->traffic ? each->client->traffic(client, map) : 0;
  return count;
}

static size_t write_held_sends(const coord_client *client, coord_value *list) {
  size_t count = 0;
  PRIMITIVES_EACH (each)
    count += each->client->held_sends ? each->client->held_sends(client, list) : 0;
  return count;
}

static bool all_threads_rest(const struct node *node) {
  return node->resting_threads && node->driver->count_threads &&
         node->driver->count_threads() == node->resting_threads;
}

static coord_status write_list(coord_client *client, coord_value *list) {
  size_t count = write_held_sends(client, NULL);
  LIST_EACH (coord_op, op, &client->running, in_client)
    count += listed(op);
  bool at_rest = all_threads_rest(client->endpoint->node);
  (void)coord_value_add_map(list, 4 + at_rest);
  if (at_rest)
    (void)map_add_bool(list, "at_rest", true);
  (void)value_add_text(list, "traffic");
  TRY(coord_value_add_map(list, write_traffic(client, NULL)));
  write_traffic(client, list);
  (void)map_add_int(list, "completed", client->completed);
  (void)map_add_bool(list, "heard", take_heard(client));
  (void)value_add_text(list, "waits");
  TRY(coord_value_add_list(list, count));
  LIST_EACH (coord_op, op, &client->running, in_client)
    if (listed(op))
      TRY(write_wait(op, list));
  write_held_sends(client, list);
  return COORD_OK;
}

coord_status waits_list(coord_client *client, coord_value *list) {
  coord_value written;
  struct draft draft;
  PRIMITIVES_EACH (each)
    if (each->client->report)
      each->client->report(client);
  value_begin(&written, &draft);
  return value_finish(list, &written, write_list(client, &written));
}

coord_status waits_begin(coord_op *op) {
  TRY(waits_list(op->client, &op->result.value[0]));
  op_complete(op, COORD_OK);
  return COORD_OK;
}
