/* A member's side of an elastic team: `begin` with its healing, `commit`, and heartbeats. */
#include "core/primitives/team/elastic/client.h"

#include "core/primitives/team/elastic/wire.h"

#include <assert.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum { ARG_STATE, ARG_STEP, ARG_VOTE = 0 };
enum { BEATS_IN_A_TIMEOUT = 4 };

/* A `begin` that is under way. */
struct beginning {
  coord_op *op;
  coord_value *state; /* NULL if none was given */
  struct message request;
  int64_t steps;
  bool is_behind;
  uint64_t healing_epoch;
  coord_op *healing; /* the broadcast in it */
  struct timer healed;
  coord_status withdrawal;
};

static struct node *node_of(const coord_object *object) {
  return object->client->endpoint->node;
}

coord_status elastic_check_open(struct message *request) {
  if (!request->word[OPEN_ELASTIC] &&
      (message_has(request, OPEN_MIN_SIZE) || message_has(request, OPEN_STEP_TIMEOUT)))
    return FAIL(COORD_INVALID, "min_size and step_timeout are options of a team that is `elastic`");
  message_give(request, OPEN_ELASTIC, request->word[OPEN_ELASTIC]);
  return COORD_OK;
}

static void beat(struct timer *timer);

static void keep_beating(coord_object *object) {
  struct team_handle *handle = handle_of(object);
  if (handle->step_timeout != NEVER && !timer_running(&handle->heartbeat))
    timer_start(&node_of(object)->timers, &handle->heartbeat,
                node_now(node_of(object)) + handle->step_timeout / BEATS_IN_A_TIMEOUT, beat);
}

/* The hub takes a request that wants no answer as a sign of life, and does not keep it. */
static void beat(struct timer *timer) {
  coord_object *object =
      CONTAINER(CONTAINER(timer, struct team_handle, heartbeat), coord_object, state);
  LIST_EACH (coord_op, op, &object->client->running, in_client) {
    if (op->object == object && op->code != OP_TEAM_BEGIN && op->code != OP_TEAM_COMMIT) {
      op_tell_hub(op, &(struct message){.type = OP_TEAM_ATTEND});
      keep_beating(object);
      return;
    }
  }
}

static void finish(struct beginning *beginning) {
  coord_op *op = beginning->op;
  const struct team_handle *handle = handle_of(op->object);
  coord_status status = team_enter(op->object, handle->epoch, handle->rank, handle->size);
  op->result.word[RESULT] = beginning->steps;
  op_complete(op, status);
}

/* The hub has taken this member into the step, so it must not leave the others waiting. */
static void give_up(struct beginning *beginning, coord_status status) {
  op_tell_hub(beginning->op, &(struct message){.type = OP_TEAM_COMMIT});
  if (status == beginning->withdrawal)
    op_withdraw_here(beginning->op, status);
  else
    op_complete(beginning->op, status);
}

static void withdraw(coord_op *op, coord_status status) {
  struct beginning *beginning = op->state;
  beginning->withdrawal = status;
  if (op->ticket)
    op_withdraw_request(op, status);
  else if (beginning->healing)
    op_withdraw(beginning->healing, status);
}

static coord_status ask(struct beginning *beginning) {
  coord_op *op = beginning->op;
  beginning->request.word[BEGIN_KNOWN_EPOCH] = (int64_t)handle_of(op->object)->epoch;
  coord_status status = op_request(op, &beginning->request);
  op->withdraw = withdraw;
  return status;
}

/* If a member was lost meanwhile, one that is still behind waits for the next step. */
static void after_healing(struct beginning *beginning, coord_status status) {
  team_leave_epoch(beginning->op->client, beginning->healing_epoch);
  if (status == COORD_OK && beginning->is_behind)
    op_tell_hub(beginning->op, &(struct message){.type = OP_TEAM_HEALED});
  if (status == COORD_OK || (status == COORD_PEER_LOST && !beginning->is_behind))
    finish(beginning);
  else if (beginning->withdrawal != COORD_OK)
    give_up(beginning, beginning->withdrawal);
  else if (status != COORD_PEER_LOST || (status = ask(beginning)) != COORD_OK)
    give_up(beginning, status);
}

static void take_healing(struct timer *timer) {
  struct beginning *beginning = CONTAINER(timer, struct beginning, healed);
  coord_op *healing = beginning->healing;
  coord_status status = healing->status;
  if (status != COORD_OK)
    error_format("%.*s", NAME_OF(&healing->result));
  beginning->healing = NULL;
  op_free(healing);
  after_healing(beginning, status);
}

/* The epoch cannot be left from inside one of its own calls. */
static void healing_done(coord_op *healing) {
  struct beginning *beginning = healing->parent;
  struct node *node = node_of(healing->object);
  timer_start(&node->timers, &beginning->healed, node_now(node), take_healing);
}

static coord_status heal(struct beginning *beginning) {
  coord_object *object = beginning->op->object;
  const struct team_handle *handle = handle_of(object);
  coord_reader reader = {&handle->behind, 0};
  coord_item behind;
  coord_item each;
  uint32_t rank = 0;
  TRY(reader_expect(&reader, COORD_TYPE_LIST, &behind));
  for (uint32_t i = 1; i <= behind.size; i++) {
    TRY(reader_expect(&reader, COORD_TYPE_INT, &each));
    rank = each.integer == handle->rank ? i : rank;
  }
  beginning->is_behind = rank != 0;
  TRY(team_enter(object, beginning->healing_epoch, rank, (uint32_t)behind.size + 1));
  if (beginning->withdrawal != COORD_OK)
    return beginning->withdrawal;
  coord_arg args[COORD_MAX_PARAMS] = {{true, .value = beginning->state}};
  coord_start start = {
      &operations[OP_TEAM_BROADCAST].public, object, args, INFINITY, true, COORD_CALLER_WAITS};
  TRY(op_start(object->client, &start, &beginning->healing));
  beginning->healing->parent = beginning;
  beginning->healing->on_done = healing_done;
  if (beginning->healing->done)
    healing_done(beginning->healing);
  return COORD_OK;
}

static coord_status take_step(struct team_handle *handle, const struct message *reply) {
  coord_item names;
  if (value_present(&reply->value[BEGUN_MEMBERS])) {
    TRY(reader_expect(&(coord_reader){&reply->value[BEGUN_MEMBERS], 0}, COORD_TYPE_LIST, &names));
    value_drop(&handle->members);
    TRY(value_keep(&handle->members, &reply->value[BEGUN_MEMBERS]));
    handle->size = (uint32_t)names.size;
  }
  handle->epoch = (uint64_t)reply->word[BEGUN_EPOCH];
  handle->rank = (uint32_t)reply->word[BEGUN_RANK];
  handle->is_in_step = true;
  value_drop(&handle->behind);
  return value_keep(&handle->behind, &reply->value[BEGUN_BEHIND]);
}

static void begun(coord_op *op, const struct message *reply) {
  struct beginning *beginning = op->state;
  tickets_withdraw(&op->client->endpoint->tickets, op->ticket);
  op->ticket = 0;
  beginning->steps = reply->word[BEGUN_STEPS];
  beginning->healing_epoch = (uint64_t)reply->word[BEGUN_HEALING_EPOCH];
  coord_status status = take_step(handle_of(op->object), reply);
  if (status != COORD_OK)
    give_up(beginning, status);
  else if (!beginning->healing_epoch)
    finish(beginning);
  else if ((status = heal(beginning)) != COORD_OK)
    after_healing(beginning, status);
}

static void release_beginning(coord_op *op) {
  struct beginning *beginning = op->state;
  handle_of(op->object)->is_beginning = false;
  timer_stop(&node_of(op->object)->timers, &beginning->healed);
  if (beginning->healing)
    op_free(beginning->healing);
  value_drop(&beginning->request.value[0]);
  coord_value_free(beginning->state);
  free(beginning);
}

/* The hub compares the members' states, so one that does not fit never disturbs a step. */
static coord_status describe_state(struct beginning *beginning, const coord_value *state) {
  struct team_handle *handle = handle_of(beginning->op->object);
  struct payload payload = {0};
  coord_status status = payload_open(&payload, state, true);
  uint64_t signature = payload.signature | 1;
  if (status == COORD_OK && signature != handle->described)
    status = payload_outline(&payload, &beginning->request.value[0]);
  payload_close(&payload);
  TRY(status);
  beginning->request.word[BEGIN_SIGNATURE] = (int64_t)signature;
  TRY(coord_value_new(&beginning->state));
  return coord_value_add_value(beginning->state, state);
}

static coord_status begin(coord_op *op, const coord_arg *args) {
  struct team_handle *handle = handle_of(op->object);
  if (args[ARG_STEP].given &&
      (args[ARG_STEP].integer < 0 || args[ARG_STEP].integer > INT64_MAX / 2))
    return FAIL(COORD_INVALID, "`step` of begin counts steps from 0, and cannot be %" PRId64,
                args[ARG_STEP].integer);
  struct beginning *beginning = op->state = calloc(1, sizeof *beginning);
  if (!beginning)
    return FAIL_MEMORY();
  beginning->op = op;
  beginning->request.type = OP_TEAM_BEGIN;
  handle->is_beginning = true;
  op->release = release_beginning;
  op->on_reply = begun;
  if (args[ARG_STEP].given)
    message_give(&beginning->request, BEGIN_STEP, args[ARG_STEP].integer);
  if (args[ARG_STATE].given && args[ARG_STATE].value)
    TRY(describe_state(beginning, args[ARG_STATE].value));
  TRY(ask(beginning));
  handle->is_in_step = false;
  handle->described = (uint64_t)beginning->request.word[BEGIN_SIGNATURE];
  return COORD_OK;
}

static coord_status commit(coord_op *op, const coord_arg *args) {
  struct team *team = team_of(op->object);
  bool vote = (!args[ARG_VOTE].given || args[ARG_VOTE].integer) && team && !team->has_failed;
  struct message request = {.type = OP_TEAM_COMMIT, .word = {[COMMIT_VOTE] = vote}};
  if (vote && !list_empty(&team->calls))
    return FAIL(COORD_INVALID, "a call on team '%s' is under way: wait for it before commit",
                op->object->name);
  if (vote) {
    request.word[COMMIT_CALLED] = team->called;
    TABLE_EACH (struct team_peer, peer, &team->peers, entry)
      request.word[COMMIT_BALANCE] += p2p_count(peer).sent - p2p_count(peer).taken;
  }
  handle_of(op->object)->is_in_step = false;
  return op_request(op, &request);
}

static coord_status give_list(coord_op *op, const coord_value *list) {
  coord_value empty;
  struct draft draft;
  if (value_present(list)) {
    TRY(value_keep(&op->result.value[0], list));
  } else {
    value_begin(&empty, &draft);
    TRY(value_finish(&op->result.value[0], &empty, coord_value_add_list(&empty, 0)));
  }
  op_complete(op, COORD_OK);
  return COORD_OK;
}

static coord_status check_not_beginning(const coord_op *op) {
  if (!handle_of(op->object)->is_beginning)
    return COORD_OK;
  return FAIL(COORD_INVALID, "begin on team '%s' is under way: wait for it before %s",
              op->object->name, operations[op->code].public.verb);
}

coord_status elastic_operate(coord_op *op, const coord_arg *args) {
  const struct team_handle *handle = handle_of(op->object);
  if (!handle->step_timeout)
    return FAIL(COORD_INVALID, "team '%s' has no %s, since it was not opened as `elastic`",
                op->object->name, operations[op->code].public.verb);
  if (op->code == OP_TEAM_MEMBERS || op->code == OP_TEAM_BEHIND)
    return give_list(op, op->code == OP_TEAM_MEMBERS ? &handle->members : &handle->behind);
  if (op->code == OP_TEAM_EPOCH) {
    op->result.word[RESULT] = (int64_t)handle->epoch;
    op_complete(op, COORD_OK);
    return COORD_OK;
  }
  TRY(check_not_beginning(op));
  if (op->code == OP_TEAM_BEGIN)
    return begin(op, args);
  if (op->code == OP_TEAM_COMMIT)
    return commit(op, args);
  if (op->code == OP_TEAM_ATTEND)
    keep_beating(op->object);
  return op_request(op, &(struct message){.type = (uint8_t)op->code});
}

coord_status elastic_admit(coord_op *op) {
  const struct team_handle *handle = handle_of(op->object);
  const struct team *team = team_of(op->object);
  if (!op->steady) /* as the healing broadcast is */
    TRY(check_not_beginning(op));
  if (handle->has_left)
    return FAIL(COORD_CLOSED, "team '%s' has been left", op->object->name);
  if (!handle->epoch || (!handle->is_in_step && !is_collective(op->code)))
    return FAIL(COORD_INVALID, "team '%s' is elastic, so %s belongs in a step: call begin first",
                op->object->name, operations[op->code].public.verb);
  op->loss_is_false = true;
  if (!team || team->has_failed || team->ended)
    op_complete(op, FAIL(COORD_PEER_LOST, "the step of team '%s' has failed", op->object->name));
  else
    keep_beating(op->object);
  return COORD_OK;
}

void elastic_leave(coord_op *op) {
  handle_of(op->object)->has_left = true;
  op_tell_hub(op, &(struct message){.type = OP_TEAM_LEAVE, .word = {[NOTE_KIND] = NOTE_QUIT}});
}

void elastic_free_handle(coord_object *object) {
  struct team_handle *handle = handle_of(object);
  timer_stop(&node_of(object)->timers, &handle->heartbeat);
  value_drop(&handle->members);
  value_drop(&handle->behind);
}
