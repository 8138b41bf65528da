/* C handlers: the calls that are due, run without the lock. */
#include "api/api.h"
#include "core/primitives/rpc/callee.h"

#include <stdlib.h>

/* A handler may wait, and others then run inside it; this bounds the stack. */
enum { MOST_NESTED = 64, CALLS_A_TURN = 64 };

struct served {
  struct list in_engine;
  coord_client *client;
  unsigned running;
};

static coord_status add_handler(coord_client *client, const char *method, coord_handler run,
                                void *data) {
  struct served *handlers = client->handlers;
  if (!handlers) {
    if (!(handlers = client->handlers = calloc(1, sizeof *handlers)))
      return FAIL_MEMORY();
    handlers->client = client;
    list_append(&engine_of(client)->handlers, &handlers->in_engine);
  }
  return rpc_add_handler(client, &(coord_arg)NAME(method), run, data);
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
  if (engine->node.endpoint->failure != COORD_OK)
    return NULL;
  LIST_EACH (struct served, handlers, &engine->handlers, in_engine)
    if ((!client || handlers->client == client) && !list_empty(&rpc_of(handlers->client)->due) &&
        !handlers->client->closed && handlers->running < MOST_NESTED)
      return handlers;
  return NULL;
}

bool handlers_pending(coord_engine *engine, const coord_client *client) {
  return with_a_call(engine, client) != NULL;
}

void handlers_run(coord_engine *engine, const coord_client *client) {
  struct served *handlers = NULL;
  for (int i = 0; i < CALLS_A_TURN && (handlers = with_a_call(engine, client)); i++) {
    coord_request *call = rpc_take(handlers->client);
    engine->handlers_running++;
    handlers->running++;
    engine_leave(engine);
    call->method->run(call, &call->owned.message.value[0], call->method->data);
    engine_enter(engine);
    handlers->running--;
    engine->handlers_running--;
  }
}

void handlers_forget(coord_client *client) {
  struct served *handlers = client->handlers;
  if (!handlers)
    return;
  list_remove(&handlers->in_engine);
  free(handlers);
  client->handlers = NULL;
}

void handlers_free(coord_engine *engine) {
  LIST_EACH (struct served, handlers, &engine->handlers, in_engine)
    handlers_forget(handlers->client);
}

const coord_value *coord_request_caller(const coord_request *request) {
  return request ? &request->owned.message.value[CALL_CALLER] : NULL;
}

static coord_status answer(coord_request *request, const coord_value *value, const char *failure) {
  if (!request)
    return FAIL(COORD_INVALID, "there is no request to answer");
  if (value)
    TRY(value_check(value));
  coord_engine *engine = engine_of(request->client);
  engine_enter(engine);
  coord_status status = client_check(request->client);
  if (status == COORD_OK)
    status = failure ? rpc_fail(request, failure) : rpc_reply(request, value);
  engine_leave(engine);
  return status;
}

coord_status coord_request_reply(coord_request *request, const coord_value *value) {
  return answer(request, value, NULL);
}

coord_status coord_request_fail(coord_request *request, const char *message) {
  return answer(request, NULL, message ? message : "the handler failed");
}
