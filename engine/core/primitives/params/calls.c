#include "core/primitives/params/calls.h"

#include "base/compare.h"
#include "base/limits.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* What a call counts for beside its rows. */
enum { CALL_BYTES = 1024 };

static bool pushes(const struct call *call) {
  return call->op->code == OP_PARAMS_PUSH || call->op->code == OP_PARAMS_PUSHPULL;
}

static bool pulls(const struct call *call) {
  return call->op->code == OP_PARAMS_PULL || call->op->code == OP_PARAMS_PUSHPULL;
}

static struct call *first_in(const struct list *list) {
  return LIST_HEAD_OF(list, struct call, in_handle);
}

static bool needs(const struct call *call, uint32_t server) {
  return call->transfer || (call->slices && call->slices[server].rows.count);
}

/* Who is waited for. */

static bool waits_for(const struct call *call, uint32_t server) {
  if (call->awaited)
    return call->legs[server].ticket != 0;
  return needs(call, server) && call->handle->locations[server].standing != SERVER_PRESENT;
}

/* A call that is held waits for whatever those before it wait for. */
static bool held_up_by(const struct call *call, uint32_t server) {
  const struct call *first = first_in(&call->handle->held);
  if (call->awaited || !first)
    return waits_for(call, server);
  if (!first->slices && !first->awaited)
    LIST_EACH (struct call, earlier, &call->handle->sent, in_handle)
      if ((earlier->unapplied || first->transfer) && waits_for(earlier, server))
        return true;
  return waits_for(first, server);
}

bool params_describe(const coord_op *op, char *text, size_t size) {
  (void)snprintf(text, size, "the servers of params '%s' to take a %s", op->object->name,
                 operations[op->code].public.verb);
  return op->code >= OP_PARAMS_PUSH && op->code <= OP_PARAMS_LOAD && !op->ticket;
}

coord_status params_missing(const coord_op *op, coord_value *list) {
  const struct call *call = op->state;
  const struct handle *handle = call->handle;
  size_t count = 0;
  for (uint32_t i = 0; i < handle->servers; i++)
    count += handle->locations[i].name && held_up_by(call, i);
  TRY(coord_value_add_list(list, count));
  for (uint32_t i = 0; i < handle->servers; i++)
    if (handle->locations[i].name && held_up_by(call, i))
      TRY(value_add_text(list, handle->locations[i].name));
  return COORD_OK;
}

/* Ending. */

static void name_the_call(const struct call *call) {
  error_format("%s on params '%s': %s", operations[call->op->code].public.verb,
               call->op->object->name, coord_error_message());
}

void call_finish(struct call *call, coord_status status) {
  if (status != COORD_OK)
    name_the_call(call);
  op_complete(call->op, status);
}

static void fail_waiting(struct call *call, coord_status status) {
  const struct handle *handle = call->handle;
  const char *first = NULL;
  char what[MAX_NAME + 64];
  coord_value details;
  struct draft draft;
  for (uint32_t i = 0; i < handle->servers && !first; i++)
    first = held_up_by(call, i) ? handle->locations[i].name : NULL;
  value_begin(&details, &draft);
  (void)coord_value_add_map(&details, 1);
  (void)value_add_text(&details, "missing");
  (void)params_missing(call->op, &details);
  params_describe(call->op, what, sizeof what);
  error_format("%s while waiting for %s%s%s", withdrawal_phrase(status), what,
               first ? "; missing: " : "", first ? first : "");
  op_fail_with(call->op, status, &details);
}

static void withdraw(coord_op *op, coord_status status) {
  struct call *call = op->state;
  call->withdrawn = status;
  if (op->ticket)
    op_withdraw_request(op, status);
  else if (call->transfer && transfer_committed(call->transfer))
    op_complete(op, COORD_OK);
  else
    fail_waiting(call, status);
}

static void free_call(struct call *call) {
  struct handle *handle = call->handle;
  for (uint32_t i = 0; i < handle->servers && call->awaited; i++)
    if (call->legs[i].ticket)
      tickets_withdraw(&handle->legs, call->legs[i].ticket);
  list_remove(&call->in_handle);
  assert(handle->backlog >= call->bytes);
  handle->backlog -= call->bytes;
  free(call);
}

/* A server has answered, or never will. */
static void end_leg(struct call *call, uint32_t server) {
  assert(call->awaited > 0 && call->legs[server].ticket);
  tickets_withdraw(&call->handle->legs, call->legs[server].ticket);
  call->legs[server].ticket = 0;
  if (!--call->awaited && !call->op)
    free_call(call);
}

/* A push stays with its servers, since others may have applied their shares. */
static void abandon(struct call *call) {
  struct handle *handle = call->handle;
  for (uint32_t i = 0; i < handle->servers && !pushes(call); i++)
    if (call->legs[i].ticket && handle->locations[i].standing == SERVER_PRESENT)
      (void)call_send(call, i, (struct head){KIND_WITHDRAW, .number = call->legs[i].ticket}, NULL,
                      false);
  call->op = NULL;
  list_append(&handle->abandoned, &call->in_handle);
}

static void release(coord_op *op) {
  struct call *call = op->state;
  struct handle *handle = call->handle;
  list_remove(&call->in_handle);
  assert(handle->unapplied >= call->unapplied);
  handle->unapplied -= call->unapplied;
  if (call->transfer)
    transfer_free(call->transfer);
  for (uint32_t i = 0; i < handle->servers && call->slices; i++)
    rowset_drop(&call->slices[i]);
  free(call->slices);
  free(call->owners);
  coord_value_free(call->into);
  if (call->awaited && call->slices && !handle->destroyed && !op->client->closed &&
      op->client->endpoint->failure == COORD_OK)
    abandon(call);
  else
    free_call(call);
  if (!list_empty(&handle->held))
    handle_nudge(handle);
}

/* The thread's message says what became of the server. */
static void fail_for(struct call *call, uint32_t server) {
  name_the_call(call);
  op_fail_naming(call->op, COORD_PEER_LOST, "worker", call->handle->locations[server].name);
}

static void lose(struct call *call, uint32_t server, const char *fate, const char *reason) {
  error_format("its server %s %s: %s", call->handle->locations[server].name, fate, reason);
  fail_for(call, server);
}

void calls_lose(struct handle *handle, uint32_t server, const char *fate, const char *reason) {
  struct call *first = first_in(&handle->held);
  if (first && first->awaited)
    lose(first, server, fate, reason);
  LIST_EACH (struct call, call, &handle->sent, in_handle)
    if (call->legs[server].ticket) {
      end_leg(call, server);
      lose(call, server, fate, reason);
    }
  LIST_EACH (struct call, call, &handle->abandoned, in_handle)
    if (call->legs[server].ticket)
      end_leg(call, server);
}

void calls_fail(struct handle *handle, coord_status status, const char *reason) {
  for (struct call *call; (call = LIST_POP(&handle->sent, struct call, in_handle)) ||
                          (call = LIST_POP(&handle->aside, struct call, in_handle)) ||
                          (call = LIST_POP(&handle->held, struct call, in_handle));)
    call_finish(call, FAIL(status, "%s", reason));
  LIST_EACH (struct call, call, &handle->abandoned, in_handle)
    free_call(call);
}

/* Sending. */

coord_status call_send(struct call *call, uint32_t server, struct head head,
                       const struct rowset *rowset, bool answered) {
  struct handle *handle = call->handle;
  const struct server_location *location = &handle->locations[server];
  struct message request = {.worker = location->worker, .to = location->node, .object = handle->id};
  head.worker = handle->client->worker;
  head.session = handle->session;
  head.epoch = handle->epoch;
  head_write(&request, head);
  if (rowset)
    memcpy(request.value, rowset->part, sizeof rowset->part);
  if (answered) {
    TRY(tickets_issue(&handle->legs, &call->legs[server], &request.id));
    call->legs[server] = (struct leg){call, request.id};
    call->awaited++;
  }
  coord_status status =
      node_reach(node_of(handle), location->node, location->detail, &request.flags);
  if (status == COORD_OK)
    status = node_send(node_of(handle), &request);
  if (status != COORD_OK && answered)
    end_leg(call, server);
  return status;
}

/* A push for several servers goes to all of them, so that each can tell whether it has arrived: see
 * freeze.c.
 */
static coord_status send_slices(struct call *call) {
  struct handle *handle = call->handle;
  struct head head = {.kind = !pushes(call) ? KIND_PULL
                              : pulls(call) ? KIND_PUSHPULL
                                            : KIND_PUSH,
                      .priority = call->priority};
  uint32_t touched = 0;
  for (uint32_t i = 0; i < handle->servers; i++)
    touched += needs(call, i);
  head.wide = pushes(call) && touched > 1;
  head.number = pushes(call) ? ++handle->pushes : 0;
  list_move(&handle->sent, &call->in_handle);
  for (uint32_t i = 0; i < handle->servers; i++) {
    if (needs(call, i))
      TRY(call_send(call, i, head, &call->slices[i], true));
    else if (head.wide && handle->locations[i].standing == SERVER_PRESENT)
      TRY(call_send(call, i, head, NULL, false));
    rowset_drop(&call->slices[i]);
  }
  return COORD_OK;
}

static void hub_answered(coord_op *op, const struct message *reply) {
  struct call *call = op->state;
  struct handle *handle = call->handle;
  handle->slowest = reply->word[CLOCK_SLOWEST];
  if (!pulls(call)) {
    handle->clock = op->code == OP_PARAMS_LEAVE ? -1 : reply->word[CLOCK_OWN];
    op_answer(op, reply);
    return;
  }
  tickets_withdraw(&op->client->endpoint->tickets, op->ticket);
  op->ticket = 0;
  call->cleared = true;
  list_remove(&call->in_handle);
  list_insert_after(&handle->held, &call->in_handle);
  if (call->withdrawn != COORD_OK)
    fail_waiting(call, call->withdrawn);
  calls_advance(handle);
}

static coord_status ask_hub(struct call *call, struct message *request) {
  call->op->on_reply = hub_answered;
  coord_status status = op_request(call->op, request);
  call->op->withdraw = withdraw;
  return status;
}

/* Whether all its servers are there. If one never will be, the call fails. */
static bool servers_ready(struct call *call) {
  const struct handle *handle = call->handle;
  bool ready = true;
  for (uint32_t i = 0; i < handle->servers; i++) {
    const struct server_location *location = &handle->locations[i];
    if (needs(call, i) && location->standing == SERVER_ENDED) {
      error_format("its server %s %s", location->name, location->detail);
      fail_for(call, i);
      return false;
    }
    ready &= !needs(call, i) || location->standing == SERVER_PRESENT;
  }
  return ready;
}

static void count_push(struct call *call) {
  call->handle->unapplied += pushes(call) && !call->unapplied;
  call->unapplied = pushes(call);
}

/* Takes the first call that is held as far as it can go. */
static coord_status step(struct handle *handle, struct call *call) {
  if (call->op->ticket || call->awaited)
    return COORD_OK;
  if (!call->slices && handle->unapplied)
    return COORD_OK;
  if (call->transfer)
    return list_empty(&handle->sent) && servers_ready(call) ? transfer_start(call->transfer)
                                                            : COORD_OK;
  if (!call->slices && call->op->code == OP_PARAMS_CLOCK && handle->clock < 0)
    return FAIL(COORD_INVALID, "%s has no clock: it is not one of the clients, or has left",
                handle->client->name);
  if (!call->slices)
    return ask_hub(call, &(struct message){.type = (uint8_t)call->op->code});
  if (!call->cleared && handle->clock > handle->staleness &&
      handle->slowest < handle->clock - handle->staleness) {
    count_push(call);
    list_move(&handle->aside, &call->in_handle);
    return ask_hub(call,
                   &(struct message){.type = OP_PARAMS_PULL,
                                     .word = {[PULL_CLOCK] = handle->clock - handle->staleness}});
  }
  if (!servers_ready(call))
    return COORD_OK;
  count_push(call);
  return send_slices(call);
}

/* A call that ends here nudges the handle, if any is left behind it. */
void calls_advance(struct handle *handle) {
  LIST_EACH (struct call, call, &handle->held, in_handle) {
    if (call != first_in(&handle->held))
      return;
    coord_status status = step(handle, call);
    if (status != COORD_OK)
      call_finish(call, status);
  }
}

/* Answers. */

static coord_status give_values(struct call *call) {
  const struct handle *handle = call->handle;
  struct rowset joined = call->slices[0];
  coord_status status = COORD_OK;
  if (handle->servers > 1 || !call->count) {
    joined = (struct rowset){0};
    status = rows_join(handle->layout, call->count, call->owners, handle->servers, call->slices,
                       &joined);
  } else {
    call->slices[0] = (struct rowset){0};
  }
  call->op->result.value[0] = joined.part[PART_VALUES];
  call->op->result.value[PULLED_LENGTHS] = joined.part[PART_LENGTHS];
  if (status != COORD_OK || !call->into)
    return status;
  /* The values are flat, and `into` may have any shape. */
  coord_item shape;
  coord_value shaped;
  struct draft draft;
  TRY(coord_reader_next(&(coord_reader){call->into, 0}, &shape));
  coord_item item = {.type = COORD_TYPE_TENSOR,
                     .data = joined.rows.values,
                     .size = shape.size,
                     .dtype = shape.dtype,
                     .dims = shape.dims};
  memcpy(item.shape, shape.shape, sizeof item.shape);
  value_begin(&shaped, &draft);
  if ((status = value_add_elements(&shaped, &item, NULL, false)) == COORD_OK)
    status = values_copy_tensors(call->into, &shaped);
  value_drop(&shaped);
  return status;
}

static coord_status keep_values(struct call *call, uint32_t server, const struct message *answer) {
  struct rowset *slice = &call->slices[server];
  uint64_t asked = slice->rows.count;
  TRY(value_keep(&slice->part[PART_VALUES], &answer->value[PART_VALUES]));
  TRY(value_keep(&slice->part[PART_LENGTHS], &answer->value[PART_LENGTHS]));
  TRY(rows_read(call->handle->layout, slice->part, WITH_VALUES, &slice->rows));
  return slice->rows.count == asked ? COORD_OK
                                    : FAIL(COORD_INVALID, "a server answered for other keys");
}

static void refused(struct call *call, uint32_t server, const struct message *answer) {
  const char *name = call->handle->locations[server].name;
  coord_value details;
  struct draft draft;
  value_begin(&details, &draft);
  (void)coord_value_add_map(&details, 2);
  (void)map_add_text(&details, "worker", name);
  (void)value_add_text(&details, "traceback");
  (void)coord_value_add_value(&details, &answer->value[0]);
  error_format("%s: %.*s", name, NAME_OF(answer));
  name_the_call(call);
  op_fail_with(call->op, (coord_status)answer->status, &details);
}

void calls_take_answer(struct handle *handle, const struct message *answer) {
  struct leg *leg = tickets_find(&handle->legs, answer->id);
  if (!leg)
    return;
  struct call *call = leg->call;
  uint32_t server = (uint32_t)(leg - call->legs);
  bool abandoned = !call->op;
  end_leg(call, server);
  if (abandoned)
    return;
  if (answer->status != COORD_OK) {
    refused(call, server, answer);
  } else if (call->transfer) {
    transfer_take_answer(call->transfer, server, answer);
  } else {
    coord_status status = pulls(call) ? keep_values(call, server, answer) : COORD_OK;
    if (status != COORD_OK || !call->awaited)
      call_finish(call, status == COORD_OK && pulls(call) ? give_values(call) : status);
  }
}

/* Starting. */

coord_status call_hold(struct handle *handle, coord_op *op, struct call **made) {
  struct call *call = *made = calloc(1, sizeof *call + handle->servers * sizeof *call->legs);
  if (!call)
    return FAIL_MEMORY();
  call->handle = handle;
  call->op = op;
  list_append(&handle->held, &call->in_handle);
  op->state = call;
  op->release = release;
  op->withdraw = withdraw;
  return COORD_OK;
}

static coord_status hold_into(struct call *call, const coord_value *into) {
  struct layout layout = call->handle->layout;
  coord_item item;
  if (!layout.width)
    return FAIL(COORD_INVALID, "the table is ragged, so its values cannot be read `into` a tensor");
  TRY(value_check_tensors(into));
  TRY(coord_reader_next(&(coord_reader){into, 0}, &item));
  if (item.type != COORD_TYPE_TENSOR || item.dtype != layout.dtype ||
      item.size != call->count * layout.width * coord_dtype_size(layout.dtype))
    return FAIL(COORD_MISMATCH, "`into` must be a tensor of %s with %" PRIu64 " elements",
                coord_dtype_name(layout.dtype), call->count * layout.width);
  TRY(coord_value_new(&call->into));
  return coord_value_add_value(call->into, into);
}

/* The answer of a ragged table is not known beforehand, and does not count. */
static coord_status add_to_backlog(struct call *call, const coord_value part[PARTS]) {
  struct handle *handle = call->handle;
  if (handle->backlog >= MAX_BACKLOG_BYTES)
    return FAIL(COORD_LIMIT,
                "its servers have yet to answer %" PRIu64
                " MiB of requests from %s, and the most is %" PRIu64 " MiB: wait for earlier calls",
                handle->backlog >> 20, handle->client->name, MAX_BACKLOG_BYTES >> 20);
  call->bytes = CALL_BYTES;
  for (int i = 0; i < PARTS; i++)
    call->bytes += value_size(&part[i]);
  if (pulls(call))
    call->bytes += call->count * handle->layout.width * coord_dtype_size(handle->layout.dtype);
  handle->backlog += call->bytes;
  return COORD_OK;
}

/* Checks all that the call was given, and takes its copy of that in slices. */
static coord_status take_rows(struct call *call, const coord_value part[PARTS],
                              const coord_arg *options) {
  const struct handle *handle = call->handle;
  int with = pushes(call) ? WITH_BOTH : WITH_KEYS;
  struct rows rows;
  TRY(rows_read(handle->layout, part, with, &rows));
  call->count = rows.count;
  TRY(add_to_backlog(call, part));
  call->priority = options[0].given ? options[0].integer : 0;
  call->cleared = !pulls(call);
  if (pulls(call) && options[1].given)
    TRY(hold_into(call, options[1].value));
  if (!(call->slices = calloc(handle->servers, sizeof *call->slices)))
    return FAIL_MEMORY();
  return rows.count ? rows_split(node_of(handle), handle->layout, &rows, with, handle->servers,
                                 call->slices, &call->owners)
                    : COORD_OK;
}

static coord_status take_arguments(struct call *call, const coord_arg *args) {
  int count = pushes(call) ? PARTS : 1;
  coord_value part[PARTS] = {0};
  coord_value *copies[PARTS] = {0};
  coord_status status = COORD_OK;
  for (int i = 0; i < count && status == COORD_OK; i++)
    status = part_from(&args[i], &part[i], &copies[i]);
  if (status == COORD_OK)
    status = take_rows(call, part, args + count);
  for (int i = 0; i < count; i++)
    coord_value_free(copies[i]);
  return status;
}

coord_status call_begin(struct handle *handle, coord_op *op, const coord_arg *args) {
  struct call *call = NULL;
  TRY(call_hold(handle, op, &call));
  if (pushes(call) || pulls(call))
    TRY(take_arguments(call, args));
  if (call->slices && !call->count)
    call_finish(call, pulls(call) ? give_values(call) : COORD_OK);
  else
    calls_advance(handle);
  return COORD_OK;
}
