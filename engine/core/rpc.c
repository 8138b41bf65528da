#include "core/rpc.h"

#include "core/waits.h"

#include <stdio.h>
#include <stdlib.h>

struct method {
  struct entry entry;
  int inbox;
  char name[];
};

static struct method *find_method(const coord_client *client, const char *name, size_t size) {
  return TABLE_FIND(&client->methods, name, size, struct method, entry);
}

static coord_status send_reply(struct node *node, const struct message *call,
                               struct message *reply) {
  reply->type = MSG_REPLY;
  reply->flags = call->flags & FLAG_DIRECT;
  reply->to = call->from;
  reply->id = call->id;
  return node_send(node, reply);
}

/* Fails a call with the thread's message. */
static coord_status refuse(coord_client *client, const struct message *call, coord_status status,
                           const coord_value *traceback) {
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
    (void)value_add_text(details, "worker");
    (void)value_add_text(details, client->name);
    (void)value_add_text(details, "traceback");
  }
  status = coord_value_add_value(details, traceback);
  if (status == COORD_OK)
    status = send_reply(client->endpoint->node, call, &reply);
  value_drop(details);
  return status;
}

/* The operation takes the call's name and values; the letter stays, to be answered. */
static coord_status hand_out(coord_op *accept, struct letter *call) {
  coord_client *client = accept->client;
  uint64_t ticket = 0;
  TRY(tickets_issue(&client->call_tickets, call, &ticket));
  list_remove(&call->node);
  list_append(&client->taken, &call->node);
  accept->result = call->message;
  accept->result.word[0] = (int64_t)ticket;
  call->message = (struct message){
      .flags = call->message.flags, .from = call->message.from, .id = call->message.id};
  op_complete(accept, COORD_OK);
  return COORD_OK;
}

static coord_status tell_waits(coord_client *client, struct letter *call) {
  struct message reply = {0};
  coord_status status = waits_list(client, &reply.value[0]);
  if (status == COORD_OK)
    status = send_reply(client->endpoint->node, &call->message, &reply);
  message_drop(&reply);
  letter_free(call);
  return status;
}

static coord_status sort(coord_client *client, struct letter *call) {
  const struct message *message = &call->message;
  const struct method *method = find_method(client, message->name, message->name_size);
  if (!method && message->name && !strcmp(message->name, WAITS_METHOD))
    return tell_waits(client, call);
  if (!method && client->serving) {
    error_format("%s has no method '%.*s'", client->name, NAME_OF(message));
    coord_status status = refuse(client, message, COORD_NOT_FOUND, NULL);
    letter_free(call);
    return status;
  }
  list_append(method ? &client->calls[method->inbox] : &client->unclaimed, &call->node);
  coord_op *accept =
      method ? LIST_HEAD_OF(&client->accepts[method->inbox], coord_op, in_line) : NULL;
  return accept ? hand_out(accept, call) : COORD_OK;
}

static void sort_again(coord_client *client) {
  struct list calls;
  list_take(&calls, &client->unclaimed);
  for (struct letter *call; (call = LIST_POP(&calls, struct letter, node));)
    if (sort(client, call) != COORD_OK)
      endpoint_break(client->endpoint);
}

static bool forget(struct list *calls, const struct message *uncall) {
  LIST_EACH (struct letter, call, calls, node) {
    if (call->message.from == uncall->from && call->message.id == uncall->id) {
      letter_free(call);
      return true;
    }
  }
  return false;
}

static coord_status keep_call(coord_client *client, const struct message *message,
                              struct letter **letter) {
  struct message call = *message;
  coord_value *last = &client->last_caller;
  const coord_value *caller = &message->value[1];
  if (!caller->bytes || !caller->size)
    return letter_new(message, letter);
  if (last->size != caller->size || memcmp(last->bytes, caller->bytes, caller->size) != 0) {
    value_drop(last);
    TRY(value_keep(last, caller));
  }
  call.value[1] = *last;
  return letter_new(&call, letter);
}

coord_status rpc_receive(coord_client *client, const struct message *message) {
  struct letter *call = NULL;
  if (message->type == MSG_UNCALL) {
    bool found = forget(&client->unclaimed, message);
    for (int inbox = 0; inbox < INBOXES && !found; inbox++)
      found = forget(&client->calls[inbox], message);
    return COORD_OK;
  }
  TRY(keep_call(client, message, &call));
  return sort(client, call);
}

static coord_status add_method(coord_client *client, const coord_arg *name, int inbox) {
  if (find_method(client, name->text, name->size))
    return FAIL(COORD_EXISTS, "%s has a handler for '%.*s' already", client->name, (int)name->size,
                name->text);
  struct method *method = calloc(1, sizeof *method + name->size);
  if (!method)
    return FAIL_MEMORY();
  method->inbox = inbox;
  memcpy(method->name, name->text, name->size);
  if (table_add(&client->methods, &method->entry, method->name, name->size) != COORD_OK) {
    free(method);
    return COORD_LIMIT;
  }
  sort_again(client);
  return COORD_OK;
}

static coord_status accept_call(coord_op *op, int inbox) {
  struct letter *call = LIST_HEAD_OF(&op->client->calls[inbox], struct letter, node);
  op->withdraw = op_withdraw_here;
  list_append(&op->client->accepts[inbox], &op->in_line);
  return call ? hand_out(op, call) : COORD_OK;
}

/* The code is `remote` unless the handler refuses the call in the engine's own terms. */
static coord_status fail_call(coord_client *client, const struct message *call,
                              const coord_arg *args) {
  coord_status status = COORD_REMOTE;
  char *text = NULL;
  for (int code = COORD_TIMEOUT; args[3].given && code <= COORD_CANCELLED; code++) {
    const char *name = coord_status_name((coord_status)code);
    if (strlen(name) == args[3].size && !memcmp(name, args[3].text, args[3].size))
      status = (coord_status)code;
  }
  TRY(value_to_text(args[1].value, &text));
  error_format("%s: %s", client->name, text);
  free(text);
  return refuse(client, call, status, args[2].given ? args[2].value : NULL);
}

static coord_status answer(coord_op *op, const coord_arg *args) {
  coord_client *client = op->client;
  uint64_t ticket = (uint64_t)args[0].integer;
  struct letter *call = tickets_find(&client->call_tickets, ticket);
  struct message reply = {0};
  if (!call)
    return FAIL(COORD_NOT_FOUND, "that call has been answered already");
  if (op->code == OP_RPC_REPLY && args[1].value)
    reply.value[0] = *args[1].value;
  TRY(op->code == OP_RPC_REPLY ? send_reply(client->endpoint->node, &call->message, &reply)
                               : fail_call(client, &call->message, args));
  tickets_withdraw(&client->call_tickets, ticket);
  letter_free(call);
  return COORD_OK;
}

static void end_serving(coord_op *op, coord_status status) {
  if (status == COORD_STOPPED) {
    op_complete(op, COORD_OK);
    return;
  }
  op->client->serving = false;
  op_withdraw_here(op, status);
}

coord_status rpc_begin(coord_op *op, const coord_arg *args) {
  if (op->code == OP_RPC_SERVE) {
    op->withdraw = end_serving;
    op->client->serving = true;
    sort_again(op->client);
    return COORD_OK;
  }
  if (op->code == OP_RPC_REPLY || op->code == OP_RPC_FAIL) {
    TRY(answer(op, args));
  } else {
    int64_t inbox = args[op->code == OP_RPC_HANDLE].integer;
    if (inbox < 0 || inbox >= INBOXES)
      return FAIL(COORD_INVALID, "a client has inboxes 0 to %d", INBOXES - 1);
    if (op->code == OP_RPC_ACCEPT)
      return accept_call(op, (int)inbox);
    TRY(add_method(op->client, &args[0], (int)inbox));
  }
  op_complete(op, COORD_OK);
  return COORD_OK;
}

void rpc_free(coord_client *client) {
  TABLE_EACH (struct method, method, &client->methods, entry) {
    table_remove(&client->methods, &method->entry);
    free(method);
  }
  letters_free(&client->unclaimed);
  letters_free(&client->taken);
  for (int inbox = 0; inbox < INBOXES; inbox++)
    letters_free(&client->calls[inbox]);
  tickets_free(&client->call_tickets);
  value_drop(&client->last_caller);
}
