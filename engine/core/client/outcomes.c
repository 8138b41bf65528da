#include "core/client/outcomes.h"

#include "core/node/channel/channel.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

/* A handler may be meant never to return. So after this many checks in a row with no answer, a
 * drain stops waiting for the calls that have been sent. */
enum { IDLE_LOOKS = 20 };
#define LOOK_EVERY (250 * MILLISECOND)

static bool is_call(const coord_op *op) {
  return operations[op->code].call;
}

static void describe(const coord_op *op, char *text, size_t size) {
  const coord_operation *operation = &operations[op->code].public;
  if (op->object)
    (void)snprintf(text, size, "%s on %s '%s'", operation->verb, operation->kind, op->object->name);
  else if (operations[op->code].namespaced)
    (void)snprintf(text, size, "%s in the %s", operation->verb, operation->kind);
  else
    (void)snprintf(text, size, "%s", operation->verb);
}

static bool claim_unread(coord_op *op) {
  unsigned char open = OUTCOME_OPEN;
  return op->must_be_seen &&
         atomic_compare_exchange_strong(
             &op->claim, &open, failure_of(op) == COORD_OK ? OUTCOME_RETURNED : OUTCOME_SEEN);
}

static struct raised *raised_for(const coord_op *op) {
  return op->object ? &op->object->raised : &op->client->raised;
}

void outcome_raise(const coord_op *op) {
  if (op->steady || (effect_of(op) != COORD_EFFECT_WRITES && op->status != COORD_PEER_LOST &&
                     op->status != COORD_CLOSED))
    return;
  raised_for(op)->status = (int)op->status;
  raised_for(op)->started = op->client->started;
}

static bool is_excused(const coord_op *op) {
  const struct raised *raised = raised_for(op);
  return op->given_up || (raised->status == (int)failure_of(op) && raised->started >= op->number);
}

/* The first is kept for the drain, and the run is told of it at once. A guest has no state that
 * could fail, and its calls end with it; so the run is only told of those. */
static void note_failure(const coord_op *op) {
  coord_client *client = op->client;
  char what[ERROR_TEXT_MAX / 4];
  char text[ERROR_TEXT_MAX];
  bool kept = !is_call(op) || !client_is_guest(client);
  if (kept ? client->unseen_count++ : client->told_of_calls)
    return;
  describe(op, what, sizeof what);
  (void)snprintf(text, sizeof text, "an asynchronous %s has failed, and nothing waits for it: %.*s",
                 what, NAME_OF(&op->result));
  if (kept) {
    client->unseen_status = failure_of(op);
    client->unseen_text = text_copy(text, strlen(text));
  }
  client->told_of_calls |= !kept;
  if (!kept || !client->drain)
    client_report(client, "unseen", text);
  /* PEER_LOST and CLOSED may only mean that its peers were stopped, which must not fail a worker
   * that is stopped too. */
  if (!is_call(op) && op->status != COORD_PEER_LOST && op->status != COORD_CLOSED)
    client_report(client, "unwritten", text);
}

void outcome_drop(coord_op *op) {
  assert(op->done);
  if (!claim_unread(op))
    return;
  if (failure_of(op) == COORD_OK)
    handlers_of(op)->give_back(op);
  else if (!is_excused(op))
    note_failure(op);
}

static void end_drain(coord_client *client) {
  coord_op *drain = client->drain;
  LIST_EACH (coord_op, op, &client->finished, in_client)
    if (op->must_be_seen && failure_of(op) != COORD_OK && !op->on_done)
      outcome_drop(op);
  char *text = client->unseen_text;
  unsigned count = client->unseen_count;
  client->unseen_text = NULL;
  client->unseen_count = 0;
  if (count > 1)
    error_format("%s (and %u more)", text ? text : "out of memory", count - 1);
  else if (count)
    error_format("%s", text ? text : "out of memory");
  free(text);
  op_complete(drain, count ? client->unseen_status : COORD_OK);
}

static void look(struct timer *timer);

/* The drain ends from its timer, and so never inside the completion of another operation. */
static void look_after(coord_op *drain, int64_t delay) {
  struct node *node = drain->client->endpoint->node;
  timer_start(&node->timers, &drain->timer, node_now(node) + delay, look);
}

static void stop_awaiting(coord_op *op) {
  coord_client *client = op->client;
  if (!op->drained)
    return;
  assert(client->drain && client->draining > 0);
  op->drained = false;
  client->idle_looks = 0;
  if (!--client->draining)
    look_after(client->drain, 0);
}

void outcome_arrive(coord_op *op) {
  coord_client *client = op->client;
  stop_awaiting(op);
  if (op->must_be_seen && op->given_up && failure_of(op) == COORD_OK) {
    list_move(&client->cancelled, &op->in_client);
    client->endpoint->has_cancelled = true;
  }
  if (op->abandoned)
    outcome_drop(op);
}

void outcome_cancel(coord_op *op) {
  op->given_up = true;
  if (op->done)
    outcome_arrive(op);
  else
    op_withdraw(op, COORD_CANCELLED);
}

void outcome_abandon(coord_op *op) {
  unsigned char seen = OUTCOME_SEEN;
  op->abandoned = true;
  atomic_compare_exchange_strong(&op->claim, &seen, OUTCOME_OPEN);
  outcome_cancel(op);
}

void outcomes_return(coord_client *client) {
  for (coord_op *op; (op = LIST_POP(&client->cancelled, coord_op, in_client));) {
    list_append(&client->finished, &op->in_client);
    if (!op->on_done) /* its callback is about to be given the item */
      outcome_drop(op);
  }
}

/* Nothing detects a guest's hang, so a guest also stops waiting for calls that it could not send.
 */
static void let_go_of_calls(coord_client *client) {
  char text[ERROR_TEXT_MAX];
  bool told = false;
  LIST_EACH (coord_op, op, &client->running, in_client) {
    if (!op->drained || !is_call(op) ||
        (!handlers_of(op)->name_call(op, text, sizeof text) && !client_is_guest(client)))
      continue;
    if (!told)
      client_report(client, "unanswered", text);
    told = true;
    op->async = false;
    stop_awaiting(op);
  }
}

static void look(struct timer *timer) {
  coord_op *drain = CONTAINER(timer, coord_op, timer);
  coord_client *client = drain->client;
  if (!client->draining) {
    end_drain(client);
    return;
  }
  look_after(drain, LOOK_EVERY);
  if (!drain->noticed)
    client_report(client, "draining", NULL);
  drain->noticed = true;
  if (channels_any_down(client->endpoint->node)) /* that ends within `lost_after` */
    client->idle_looks = 0;
  if (++client->idle_looks == IDLE_LOOKS)
    let_go_of_calls(client);
}

static void release_drain(coord_op *drain) {
  coord_client *client = drain->client;
  LIST_EACH (coord_op, op, &client->running, in_client)
    op->drained = false;
  client->drain = NULL;
  client->draining = client->idle_looks = 0;
}

coord_status outcomes_drain(coord_op *op, bool hurried, bool closing) {
  coord_client *client = op->client;
  struct list running;
  if (client->drain)
    op_withdraw(client->drain, COORD_CANCELLED);
  client->drain = op;
  op->withdraw = op_withdraw_here;
  op->release = release_drain;
  endpoint_send_held(client->endpoint, 0);
  /* Withdrawing one may complete others, so each is put back before it is looked at. */
  list_take(&running, &client->running);
  for (coord_op *each; (each = LIST_POP(&running, coord_op, in_client));) {
    bool takes = closing && effect_of(each) == COORD_EFFECT_TAKES;
    list_append(&client->running, &each->in_client);
    bool writes = each->async && effect_of(each) == COORD_EFFECT_WRITES;
    if (!takes && (!writes || (is_call(each) && each->on_done))) /* its callback is told */
      continue;
    each->drained = true;
    client->draining++;
    if (takes && !each->on_done)
      outcome_abandon(each);
    else if (takes || ((hurried || client->faulted) && operations[each->code].public.waits))
      outcome_cancel(each);
  }
  outcomes_return(client);
  LIST_EACH (coord_op, each, &client->finished, in_client)
    if (closing && each->must_be_seen && !each->on_done)
      outcome_drop(each);
  if (client->draining)
    look_after(op, LOOK_EVERY);
  else
    end_drain(client);
  return COORD_OK;
}
