#include "core/primitives/rpc/callee.h"

#include "core/client/waits.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

/* The arguments of its operations. */
enum { HANDLE_METHOD, HANDLE_INBOX };
enum { ACCEPT_INBOX };
enum { ANSWER_TICKET, ANSWER_VALUE };
enum { FAIL_MESSAGE = ANSWER_VALUE, FAIL_TRACEBACK, FAIL_CODE };

/* Enough for a deep pipeline of calls. */
enum { MOST_SPARES = 256 };

static struct method *find_method(const coord_client *client, const char *name, size_t size) {
  return TABLE_FIND(&rpc_of(client)->methods, name, size, struct method, entry);
}

static coord_request *pop_call(struct list *calls) {
  return LIST_POP(calls, coord_request, owned.node);
}

static coord_status keep_call(coord_client *client, const struct message *message,
                              coord_request **kept) {
  coord_request *call = pop_call(&rpc_of(client)->spare_calls);
  rpc_of(client)->spares -= call != NULL;
  if (!call && !(call = calloc(1, sizeof *call)))
    return FAIL_MEMORY();
  call->client = client;
  coord_status status = message_keep_in(&call->owned.message, message, call->room);
  if (status == COORD_OK)
    rpc_of(client)->newest_call = *kept = call;
  else
    free(call);
  return status;
}

static void free_call(coord_request *call) {
  coord_client *client = call->client;
  if (rpc_of(client)->newest_call == call)
    rpc_of(client)->newest_call = NULL;
  if (rpc_of(client)->spares == MOST_SPARES) {
    owned_message_free(&call->owned);
    return;
  }
  list_remove(&call->owned.node);
  message_drop(&call->owned.message);
  list_insert_after(&rpc_of(client)->spare_calls, &call->owned.node);
  rpc_of(client)->spares++;
}

/* Replies to pipelined calls are sent together: one may be held while a later call from the same
 * sender is unanswered. */
static coord_status answer(coord_request *call, struct message *reply) {
  const struct message *asked = &call->owned.message;
  const coord_request *newest = rpc_of(call->client)->newest_call;
  bool more = newest && newest != call && newest->owned.message.from == asked->from;
  reply->type = MSG_REPLY;
  reply->flags = asked->flags & (FLAG_DIRECT | (more ? FLAG_MORE : 0));
  reply->to = asked->from;
  reply->id = asked->id;
  TRY(node_send(call->client->endpoint->node, reply));
  free_call(call);
  return COORD_OK;
}

coord_status rpc_reply(coord_request *call, const coord_value *value) {
  struct message reply = {0};
  if (value)
    reply.value[0] = *value;
  return answer(call, &reply);
}

/* Fails a call with the thread's message. */
static coord_status refuse(coord_request *call, coord_status status, const coord_value *traceback) {
  char text[ERROR_TEXT_MAX];
  struct message reply = {.status = (uint8_t)status};
  struct draft draft;
  coord_value *details = &reply.value[0];
  (void)snprintf(text, sizeof text, "%s", coord_error_message());
  message_name(&reply, text);
  value_begin(details, &draft);
  coord_item first = {0};
  (void)coord_reader_next(&(coord_reader){traceback, 0}, &first);
  if (first.type != COORD_TYPE_MAP) { /* a map is all the details */
    (void)coord_value_add_map(details, 2);
    (void)map_add_text(details, "worker", call->client->name);
    (void)value_add_text(details, "traceback");
  }
  status = coord_value_add_value(details, traceback);
  if (status == COORD_OK)
    status = answer(call, &reply);
  value_drop(details);
  return status;
}

coord_status rpc_fail(coord_request *call, const char *text) {
  error_format("%s: %s", call->client->name, text);
  return refuse(call, COORD_REMOTE, NULL);
}

coord_request *rpc_take(coord_client *client) {
  coord_request *call = pop_call(&rpc_of(client)->due);
  if (call)
    list_append(&rpc_of(client)->taken, &call->owned.node);
  return call;
}

static void count_read(coord_op *accept) {
  assert(rpc_of(accept->client)->accepted > 0);
  rpc_of(accept->client)->accepted--;
}

/* The operation gets the call's name and values; the call stays, to be answered. */
static coord_status hand_out(coord_op *accept, coord_request *call) {
  coord_client *client = accept->client;
  struct message *message = &call->owned.message;
  uint64_t ticket = 0;
  TRY(tickets_issue(&rpc_of(client)->call_tickets, call, &ticket));
  list_move(&rpc_of(client)->taken, &call->owned.node);
  if (message->in_room) {
    (void)message_keep_in(&accept->result, message, accept->room);
  } else {
    accept->result = *message;
    *message = (struct message){.flags = message->flags, .from = message->from, .id = message->id};
  }
  accept->result.word[RESULT] = (int64_t)ticket;
  rpc_of(client)->accepted++;
  accept->on_free = count_read;
  client_wakes(client);
  op_complete(accept, COORD_OK);
  return COORD_OK;
}

static coord_status tell_waits(coord_request *call) {
  struct message reply = {0};
  coord_status status = waits_list(call->client, &reply.value[0]);
  if (status == COORD_OK)
    status = answer(call, &reply);
  message_drop(&reply);
  return status;
}

static coord_status sort_unclaimed(coord_client *client, coord_request *call) {
  const struct message *message = &call->owned.message;
  list_append(&rpc_of(client)->unclaimed, &call->owned.node);
  if (message->name && !strcmp(message->name, WAITS_METHOD))
    return tell_waits(call);
  if (!rpc_of(client)->serving)
    return COORD_OK;
  error_format("%s has no method '%.*s'", client->name, NAME_OF(message));
  return refuse(call, COORD_NOT_FOUND, NULL);
}

static coord_status sort(coord_client *client, coord_request *call) {
  const struct message *message = &call->owned.message;
  const struct method *method = find_method(client, message->name, message->name_size);
  if (!method)
    return sort_unclaimed(client, call);
  call->method = method;
  list_append(method->run ? &rpc_of(client)->due : &rpc_of(client)->calls[method->inbox],
              &call->owned.node);
  if (method->run)
    client_wakes(client);
  if (method->run && client->on_completion)
    client->on_completion(client);
  coord_op *accept =
      method->run ? NULL : LIST_HEAD_OF(&rpc_of(client)->accepts[method->inbox], coord_op, in_line);
  return accept ? hand_out(accept, call) : COORD_OK;
}

static void sort_again(coord_client *client) {
  struct list calls;
  list_take(&calls, &rpc_of(client)->unclaimed);
  for (coord_request *call; (call = pop_call(&calls));)
    if (sort(client, call) != COORD_OK)
      endpoint_break(client->endpoint);
}

static bool forget(struct list *calls, const struct message *uncall) {
  LIST_EACH (coord_request, call, calls, owned.node) {
    if (call->owned.message.from == uncall->from && call->owned.message.id == uncall->id) {
      free_call(call);
      return true;
    }
  }
  return false;
}

coord_status rpc_receive(coord_client *client, const struct message *message) {
  coord_request *call = NULL;
  if (message->type == MSG_UNCALL) {
    bool found =
        forget(&rpc_of(client)->unclaimed, message) || forget(&rpc_of(client)->due, message);
    for (int inbox = 0; inbox < INBOXES && !found; inbox++)
      found = forget(&rpc_of(client)->calls[inbox], message);
    return COORD_OK;
  }
  TRY(keep_call(client, message, &call));
  return sort(client, call);
}

static coord_status add_method(coord_client *client, const coord_arg *name, int inbox,
                               coord_handler run, void *data) {
  if (find_method(client, name->text, name->size))
    return FAIL(COORD_EXISTS, "%s has a handler for '%.*s' already", client->name, (int)name->size,
                name->text);
  struct method *method = malloc(sizeof *method + name->size);
  if (!method)
    return FAIL_MEMORY();
  *method = (struct method){.inbox = inbox, .run = run, .data = data};
  memcpy(method->name, name->text, name->size);
  if (table_add(&rpc_of(client)->methods, &method->entry, method->name, name->size) != COORD_OK) {
    free(method);
    return COORD_LIMIT;
  }
  sort_again(client);
  return COORD_OK;
}

coord_status rpc_add_handler(coord_client *client, const coord_arg *name, coord_handler run,
                             void *data) {
  TRY(client_check(client));
  TRY(operation_check(&operations[OP_RPC_HANDLE].public,
                      (coord_arg[COORD_MAX_PARAMS]){*name, {.given = true}}));
  return add_method(client, name, 0, run, data);
}

static coord_status accept_call(coord_op *op, int inbox) {
  coord_request *call = LIST_HEAD_OF(&rpc_of(op->client)->calls[inbox], coord_request, owned.node);
  op->withdraw = op_withdraw_here;
  list_append(&rpc_of(op->client)->accepts[inbox], &op->in_line);
  return call ? hand_out(op, call) : COORD_OK;
}

/* The code is `remote` unless the handler refuses the call in the engine's own terms. */
static coord_status fail_call(coord_request *call, const coord_arg *args) {
  coord_status status = COORD_REMOTE;
  char *text = NULL;
  for (int code = COORD_TIMEOUT; args[FAIL_CODE].given && code <= COORD_CANCELLED; code++)
    if (text_equals(args[FAIL_CODE].text, args[FAIL_CODE].size,
                    coord_status_name((coord_status)code)))
      status = (coord_status)code;
  TRY(value_to_text(args[FAIL_MESSAGE].value, &text));
  error_format("%s: %s", call->client->name, text);
  free(text);
  return refuse(call, status, args[FAIL_TRACEBACK].given ? args[FAIL_TRACEBACK].value : NULL);
}

static coord_status answer_ticket(coord_op *op, const coord_arg *args) {
  uint64_t ticket = (uint64_t)args[ANSWER_TICKET].integer;
  coord_request *call = tickets_find(&rpc_of(op->client)->call_tickets, ticket);
  if (!call)
    return FAIL(COORD_NOT_FOUND, "that call has been answered already");
  TRY(op->code == OP_RPC_REPLY ? rpc_reply(call, args[ANSWER_VALUE].value) : fail_call(call, args));
  tickets_withdraw(&rpc_of(op->client)->call_tickets, ticket);
  return COORD_OK;
}

static void end_serving(coord_op *op, coord_status status) {
  if (status == COORD_STOPPED) {
    op_complete(op, COORD_OK);
    return;
  }
  rpc_of(op->client)->serving = false;
  op_withdraw_here(op, status);
}

coord_status rpc_begin(coord_op *op, const coord_arg *args) {
  if (op->code == OP_RPC_SERVE) {
    op->withdraw = end_serving;
    rpc_of(op->client)->serving = true;
    sort_again(op->client);
    return COORD_OK;
  }
  if (op->code == OP_RPC_REPLY || op->code == OP_RPC_FAIL) {
    TRY(answer_ticket(op, args));
  } else {
    int64_t inbox = args[op->code == OP_RPC_HANDLE ? HANDLE_INBOX : ACCEPT_INBOX].integer;
    if (inbox < 0 || inbox >= INBOXES)
      return FAIL(COORD_INVALID, "a client has inboxes 0 to %d", INBOXES - 1);
    if (op->code == OP_RPC_ACCEPT)
      return accept_call(op, (int)inbox);
    TRY(add_method(op->client, &args[HANDLE_METHOD], (int)inbox, NULL, NULL));
  }
  op_complete(op, COORD_OK);
  return COORD_OK;
}

void rpc_free(coord_client *client) {
  TABLE_EACH (struct method, method, &rpc_of(client)->methods, entry) {
    table_remove(&rpc_of(client)->methods, &method->entry);
    free(method);
  }
  owned_messages_free(&rpc_of(client)->unclaimed);
  owned_messages_free(&rpc_of(client)->due);
  owned_messages_free(&rpc_of(client)->taken);
  owned_messages_free(&rpc_of(client)->spare_calls);
  for (int inbox = 0; inbox < INBOXES; inbox++)
    owned_messages_free(&rpc_of(client)->calls[inbox]);
  tickets_free(&rpc_of(client)->call_tickets);
}
