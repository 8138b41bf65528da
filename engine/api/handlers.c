/* C handlers: a thin layer over accepting calls and answering them. A request is the operation
 * that accepted it. */
#include "api/api.h"

#include <stdlib.h>

/* A handler may wait, and others then run inside it; this bounds the stack. */
enum { MOST_NESTED = 64, CALLS_A_TURN = 64 };

struct handler {
  struct entry entry;
  coord_handler run;
  void *data;
  char method[];
};

struct served {
  struct list in_engine;
  coord_client *client;
  struct table by_method;
  coord_op *accepting; /* NULL once the run is out of reach */
  unsigned running;
};

static coord_status begin(coord_client *client, enum opcode code, const coord_arg *args,
                          coord_op **op) {
  *op = NULL;
  return op_start(client, &(coord_start){&operations[code].public, NULL, args, INFINITY, true}, op);
}

static coord_status do_now(coord_client *client, enum opcode code, const coord_arg *args) {
  coord_op *op = NULL;
  TRY(begin(client, code, args, &op));
  op_free(op);
  return COORD_OK;
}

static coord_status add_handler(coord_client *client, const char *method, coord_handler run,
                                void *data) {
  struct served *handlers = client->host;
  if (!handlers) {
    if (!(handlers = client->host = calloc(1, sizeof *handlers)))
      return FAIL_MEMORY();
    handlers->client = client;
    list_append(&engine_of(client)->handlers, &handlers->in_engine);
  }
  if (!handlers->accepting)
    TRY(begin(client, OP_RPC_ACCEPT, ARGS(INT(INBOX_OF_HANDLERS)), &handlers->accepting));
  struct handler *handler = calloc(1, sizeof *handler + strlen(method) + 1);
  if (!handler)
    return FAIL_MEMORY();
  handler->run = run;
  handler->data = data;
  memcpy(handler->method, method, strlen(method) + 1);
  coord_status status =
      table_add(&handlers->by_method, &handler->entry, handler->method, strlen(method));
  if (status == COORD_OK &&
      (status = do_now(client, OP_RPC_HANDLE, ARGS(NAME(method), INT(INBOX_OF_HANDLERS)))) !=
          COORD_OK)
    table_remove(&handlers->by_method, &handler->entry);
  if (status != COORD_OK)
    free(handler);
  return status;
}

coord_status coord_handle(coord_client *client, const char *method, coord_handler handler,
                          void *data) {
  if (!client || !method || !handler)
    return FAIL(COORD_INVALID, "coord_handle needs a client, a method and a handler");
  if (!strncmp(method, "coord.", strlen("coord.")))
    return FAIL(COORD_INVALID, "names that begin with 'coord.' are for coord's own methods");
  engine_enter(engine_of(client));
  coord_status status = add_handler(client, method, handler, data);
  engine_leave(engine_of(client));
  return status;
}

static struct served *with_a_call(coord_engine *engine, const coord_client *client) {
  LIST_EACH (struct served, handlers, &engine->handlers, in_engine)
    if ((!client || handlers->client == client) && handlers->accepting &&
        handlers->accepting->done && handlers->running < MOST_NESTED)
      return handlers;
  return NULL;
}

bool handlers_pending(coord_engine *engine, const coord_client *client) {
  return with_a_call(engine, client) != NULL;
}

void handlers_run(coord_engine *engine, const coord_client *client) {
  struct served *handlers = NULL;
  for (int i = 0; i < CALLS_A_TURN && (handlers = with_a_call(engine, client)); i++) {
    coord_op *call = handlers->accepting;
    const struct message *result = &call->result;
    if (begin(handlers->client, OP_RPC_ACCEPT, ARGS(INT(INBOX_OF_HANDLERS)),
              &handlers->accepting) != COORD_OK)
      endpoint_break(handlers->client->endpoint);
    const struct handler *handler =
        TABLE_FIND(&handlers->by_method, result->name, result->name_size, struct handler, entry);
    if (call->status != COORD_OK || !handler) {
      op_free(call);
      continue;
    }
    engine->handlers_running++;
    handlers->running++;
    engine_leave(engine);
    handler->run((coord_request *)call, &result->value[0], handler->data);
    engine_enter(engine);
    handlers->running--;
    engine->handlers_running--;
  }
}

void handlers_forget(coord_client *client) {
  struct served *handlers = client->host;
  if (!handlers)
    return;
  TABLE_EACH (struct handler, handler, &handlers->by_method, entry) {
    table_remove(&handlers->by_method, &handler->entry);
    free(handler);
  }
  list_remove(&handlers->in_engine);
  free(handlers);
  client->host = NULL;
}

void handlers_free(coord_engine *engine) {
  LIST_EACH (struct served, handlers, &engine->handlers, in_engine)
    handlers_forget(handlers->client);
}

const coord_value *coord_request_caller(const coord_request *request) {
  return request ? &((const coord_op *)request)->result.value[1] : NULL;
}

static coord_status answer(coord_request *request, enum opcode code, const coord_value *value) {
  coord_op *call = (coord_op *)request;
  if (!call)
    return FAIL(COORD_INVALID, "there is no request to answer");
  coord_engine *engine = engine_of(call->client);
  engine_enter(engine);
  coord_status status = do_now(call->client, code, ARGS(INT(call->result.word[0]), VALUE(value)));
  if (status == COORD_OK)
    op_free(call);
  engine_leave(engine);
  return status;
}

coord_status coord_request_reply(coord_request *request, const coord_value *value) {
  return answer(request, OP_RPC_REPLY, value);
}

coord_status coord_request_fail(coord_request *request, const char *message) {
  coord_value text;
  struct draft draft;
  value_begin(&text, &draft);
  (void)value_add_text(&text, message ? message : "the handler failed");
  coord_status status = answer(request, OP_RPC_FAIL, &text);
  value_drop(&text);
  return status;
}
