/* The life of a team's call, and its dealings with the hub (hub.c). */
#include "core/gpu/import.h"
#include "core/node/channel/channel.h"
#include "core/primitives/team/member.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* A call attends when two reviews in a row have found it. */
#define REVIEW_EVERY MILLISECOND

/* The hub may know of a member's end before what it last sent is here. That has this long to come,
 * unless it is known that there is something. */
#define DOUBT_TIMEOUT (2 * SECOND)

void team_note(struct team *team, enum team_note kind, int64_t number, const struct message *more) {
  struct draft draft;
  struct message note = {
      .type = OP_TEAM_LEAVE,
      .flags = FLAG_QUIET,
      .to = HUB_ID,
      .worker = team->client->worker,
      .object = team->object,
      .word = {[NOTE_EPOCH] = (int64_t)team->epoch, [NOTE_NUMBER] = number, [NOTE_KIND] = kind}};
  if (more) {
    note.name = more->name;
    note.name_size = more->name_size;
    note.value[NOTE_COUNTS] = more->value[NOTE_COUNTS];
  }
  value_begin(&note.value[0], &draft);
  if (coord_value_add_int(&note.value[0], team->rank) == COORD_OK)
    node_tell(team_node(team), &note);
  else
    endpoint_break(team->client->endpoint);
  value_drop(&note.value[0]);
}

static void forget_request(coord_op *op) {
  tickets_withdraw(&op->client->endpoint->tickets, op->ticket);
  op->ticket = 0;
}

static bool needs_address_table(const struct call *call) {
  return call->peer ? call->op->code == OP_TEAM_SEND && !call->peer->node : !call->team->tree;
}

static void withdraw(coord_op *op, coord_status status);

/* Replaces the request that the hub holds for the call, if there is one. */
static void attend(struct call *call, const struct team_peer *cut) {
  coord_op *op = call->op;
  struct draft draft;
  struct message request = {.type = (uint8_t)op->code,
                            .word = {[ATTEND_EPOCH] = (int64_t)call->team->epoch,
                                     [ATTEND_NUMBER] = call->peer ? call->peer->rank : call->number,
                                     [ATTEND_ADDRESS_TABLE] = needs_address_table(call)}};
  if (op->ticket) {
    op_withdraw_request(op, COORD_CANCELLED);
    forget_request(op);
  }
  if (cut)
    message_give(&request, ATTEND_CUT, cut->rank);
  value_begin(&request.value[0], &draft);
  if (coord_value_add_int(&request.value[0], call->team->rank) != COORD_OK ||
      op_request(op, &request) != COORD_OK)
    endpoint_break(op->client->endpoint);
  else if (call->withdrawal != COORD_OK)
    op_withdraw_request(op, call->withdrawal);
  op->withdraw = withdraw;
  value_drop(&request.value[0]);
}

static void advance(struct team *team, struct team_peer *peer) {
  if (peer)
    p2p_advance(team, peer);
  else
    collectives_advance(team);
}

/* Sets what later collectives fail with. A loss is repeated as it is. */
static void break_team(struct team *team, const struct call *call, const struct message *failure) {
  char text[ERROR_TEXT_MAX];
  struct message later = *failure;
  if (failure->status != COORD_PEER_LOST) {
    team_note(team, NOTE_GAVE_UP, call->number, NULL);
    (void)snprintf(text, sizeof text,
                   "team '%s' is broken until its members open it again, since collective %" PRId64
                   " failed: %.*s",
                   call->op->object->name, call->number, NAME_OF(failure));
    later = (struct message){.status = COORD_CLOSED};
    message_name(&later, text);
  }
  team->known_broken = true;
  message_drop(&team->failure);
  (void)message_keep(&team->failure, &later);
}

static void fail(struct call *call, const struct message *failure) {
  struct team *team = call->team;
  if (call->peer)
    call->peer->p2p.failed |= failure->status == COORD_PEER_LOST;
  if (!call->peer && !team->ended) {
    break_team(team, call, failure);
    while (team->collectives.prev != &call->in_turn)
      op_answer(CONTAINER(team->collectives.prev, struct call, in_turn)->op, &team->failure);
  }
  op_answer(call->op, failure);
}

void call_end(struct call *call, coord_status status) {
  if (status == COORD_OK || status == COORD_MISMATCH) {
    op_complete(call->op, status == COORD_OK ? payload_deliver(&call->payload) : status);
    return;
  }
  struct message failure = {.status = (uint8_t)status};
  message_name(&failure, coord_error_message());
  fail(call, &failure);
}

static void give_verdict(struct call *call) {
  struct message verdict = call->op->result;
  call->op->result = (struct message){0};
  call->peer->p2p.failed = true;
  op_answer(call->op, &verdict);
  message_drop(&verdict);
}

static bool more_may_come(const struct call *call) {
  const struct team_peer *peer = call->peer;
  return !peer->near && !peer->cut && !peer->p2p.farewell && peer->flags & FLAG_DIRECT &&
         (call->op->code == OP_TEAM_SEND ? p2p_sent(call) : peer->p2p.heard);
}

/* Probes the channel, to find out whether the peer lives and can be reached. */
static void begin_doubt(struct call *call) {
  struct node *node = team_node(call->team);
  struct link *link = node_link(node, call->peer->node);
  if (link)
    link_probe(node, link);
  call->doubted_until = node_now(node) + DOUBT_TIMEOUT;
}

/* A peer that has sent or received anything sends WIRE_FAREWELL when it leaves, so that is awaited
 * while its link lasts. */
static bool is_still_doubted(const struct call *call) {
  return call->peer->p2p.heard && node_link(team_node(call->team), call->peer->node);
}

static void reconsider(struct list *calls) {
  LIST_EACH (struct call, call, calls, in_turn)
    if (call->doubted_until && !more_may_come(call))
      give_verdict(call);
}

void calls_reconsider(struct team_peer *peer) {
  reconsider(&peer->p2p.sends);
  reconsider(&peer->p2p.recvs);
}

static void review(struct timer *timer) {
  struct team *team = CONTAINER(timer, struct team, review);
  int64_t now = node_now(team_node(team));
  int64_t next = NEVER;
  LIST_EACH (struct call, call, &team->calls, in_team) {
    if (call->doubted_until && call->doubted_until <= now && is_still_doubted(call))
      begin_doubt(call);
    if (call->doubted_until && call->doubted_until <= now) {
      give_verdict(call);
    } else if (call->doubted_until) {
      next = call->doubted_until < next ? call->doubted_until : next;
    } else if (!call->op->ticket && call->seen) {
      attend(call, NULL);
    } else if (!call->op->ticket) {
      call->seen = true;
      next = now + REVIEW_EVERY;
    }
  }
  if (next != NEVER)
    timer_start(&team_node(team)->timers, timer, next, review);
  team->review_due = next <= now + REVIEW_EVERY;
}

static void review_soon(struct team *team) {
  if (team->review_due)
    return;
  team->review_due = true;
  timer_start(&team_node(team)->timers, &team->review, node_now(team_node(team)) + REVIEW_EVERY,
              review);
}

/* Takes in what has arrived from the call's peer. Returns whether the call is still under way. */
static bool outlasts_arrivals(struct call *call) {
  coord_op *op = call->op;
  struct endpoint *endpoint = op->client->endpoint;
  uint64_t ticket = op->ticket;
  call->cut_told = true; /* so the ticket stays */
  if (call->peer->node)
    node_drain(endpoint->node, call->peer->node);
  return tickets_find(&endpoint->tickets, ticket) != NULL;
}

/* A peer that has left may have a send whose tensors are still being copied from its GPU. The recv
 * then asks the hub again at the next review. */
static bool awaits_import(struct call *call) {
  struct team *team = call->team;
  struct team_peer *peer = call->peer;
  bool busy =
      peer->node ? import_busy_with(team_node(team), peer->node) : import_busy(team_node(team));
  if (call->op->code != OP_TEAM_RECV || !busy)
    return false;
  call->cut_told = false;
  if (call->withdrawal == COORD_OK) {
    review_soon(team);
    return true;
  }
  op_withdraw_here(call->op, call->withdrawal);
  p2p_advance(team, peer);
  return true;
}

/* Ends a call that is withdrawn before it is known whether its peer's leaving has failed it. */
static void end_in_doubt(struct call *call) {
  message_drop(&call->op->result);
  if (p2p_sent(call))
    call_end(call, COORD_OK);
  else
    op_withdraw_here(call->op, call->withdrawal);
}

static void refused(coord_op *op, const struct message *reply) {
  struct call *call = op->state;
  struct team *team = call->team;
  struct team_peer *peer = call->peer;
  if (peer && !outlasts_arrivals(call))
    return;
  forget_request(op);
  if (peer && op->code == OP_TEAM_SEND && reply->word[REFUSED_BY_TAKER])
    peer->p2p.heard = true;
  if (peer && reply->status == COORD_PEER_LOST && awaits_import(call))
    return;
  if (peer && reply->status == COORD_PEER_LOST && call->withdrawal == COORD_OK &&
      more_may_come(call) && message_keep(&op->result, reply) == COORD_OK) {
    begin_doubt(call);
    review_soon(team);
    return;
  }
  if (peer && reply->status == COORD_PEER_LOST && call->withdrawal != COORD_OK &&
      more_may_come(call))
    end_in_doubt(call);
  else if (reply->status != COORD_PEER_LOST && p2p_sent(call))
    call_end(call, COORD_OK);
  else
    fail(call, reply);
  advance(team, peer);
}

static coord_status take_address(struct team *team, const coord_value *address_table) {
  coord_item rows;
  coord_item addresses;
  struct member_address row;
  struct team_peer *peer = NULL;
  TRY(address_table_read(address_table, &rows, &addresses));
  memcpy(&row, rows.data, sizeof row);
  return peer_at(team, &row, &addresses, &peer);
}

static void has_address_table(coord_op *op, const struct message *reply) {
  struct call *call = op->state;
  struct team *team = call->team;
  struct team_peer *peer = call->peer;
  forget_request(op);
  coord_status status = peer ? take_address(team, &reply->value[0])
                             : collectives_take_address_table(team, &reply->value[0]);
  if (status != COORD_OK)
    call_end(call, status);
  else if (call->withdrawal != COORD_OK)
    attend(call, NULL);
  else
    review_soon(team);
  advance(team, peer);
}

static void withdraw(coord_op *op, coord_status status) {
  struct call *call = op->state;
  struct team *team = call->team;
  struct team_peer *peer = call->peer;
  call->withdrawal = status;
  if (call->doubted_until) {
    end_in_doubt(call);
    advance(team, peer);
  } else if (op->ticket) {
    op_withdraw_request(op, status);
  } else {
    attend(call, NULL);
  }
}

coord_status call_stage(struct call *call, uint64_t start, uint64_t end, bool written) {
  return payload_stage(&call->payload, team_node(call->team)->driver, start, end, written);
}

void call_blocked(struct call *call, const struct team_peer *peer) {
  if (call->doubted_until)
    return;
  if (!peer && !call->op->ticket) {
    attend(call, NULL);
  } else if (peer && peer->cut && !call->cut_told) {
    call->cut_told = true;
    attend(call, peer);
  }
}

static void release(coord_op *op) {
  struct call *call = op->state;
  struct team *team = call->team;
  if (op->ticket)
    op_withdraw_request(op, COORD_CANCELLED);
  team->has_failed |= call->peer ? op->status == COORD_PEER_LOST || op->status == COORD_MISMATCH
                                 : op->status != COORD_OK;
  if (call->peer)
    p2p_release(call);
  else if (team->collectives.next == &call->in_turn)
    team->agreement.stage = STAGE_NONE;
  list_remove(&call->in_team);
  list_remove(&call->in_turn);
  payload_close(&call->payload);
  if (call->own)
    payload_close(call->own);
  free(call->own);
  if (team->spare)
    free(call);
  else
    team->spare = call;
}

coord_status call_new(struct team *team, coord_op *op, const coord_value *tensors, bool written,
                      struct call **made) {
  assert(!team->ended && team->object);
  struct call *call = *made = team->spare ? team->spare : malloc(sizeof *call);
  if (!call)
    return FAIL_MEMORY();
  team->spare = NULL;
  memset(call, 0, offsetof(struct call, payload.dims));
  call->op = op;
  call->team = team;
  list_append(&team->calls, &call->in_team);
  op->state = call;
  op->release = release;
  op->withdraw = withdraw;
  op->on_reply = has_address_table;
  op->on_refusal = refused;
  review_soon(team);
  return payload_open(&call->payload, tensors, written);
}
