/* Callbacks for complete operations. They run as handlers do: without the lock, inside some call
 * that waits. */
#include "api/api.h"

#include "core/client/outcomes.h"

#include <assert.h>
#include <stdlib.h>

struct callback {
  struct list in_engine; /* once its operation is complete */
  coord_op *op;
  coord_op_callback run;
  void *data;
};

static void make_due(coord_op *op) {
  struct callback *callback = op->parent;
  assert(op->done && !list_linked(&callback->in_engine));
  list_append(&engine_of(op->client)->callbacks, &callback->in_engine);
}

coord_status coord_op_then(coord_op *op, coord_op_callback run, void *data) {
  if (!op || !run)
    return FAIL(COORD_INVALID, "coord_op_then needs an operation and a callback");
  struct callback *callback = malloc(sizeof *callback);
  if (!callback)
    return FAIL_MEMORY();
  *callback = (struct callback){.op = op, .run = run, .data = data};
  coord_engine *engine = engine_of(op->client);
  engine_enter(engine);
  bool taken = op->on_done != NULL;
  if (!taken) {
    op->parent = callback;
    op->on_done = make_due;
  }
  if (!taken && op->done)
    make_due(op);
  engine_leave(engine);
  if (!taken)
    return COORD_OK;
  free(callback);
  return FAIL(COORD_EXISTS, "this operation has a callback already");
}

bool callbacks_pending(const coord_engine *engine, const coord_client *client) {
  LIST_EACH (struct callback, callback, &engine->callbacks, in_engine)
    if (!client || callback->op->client == client)
      return true;
  return false;
}

void callbacks_run(coord_engine *engine, const coord_client *client) {
  struct list due = {0}; /* those that these start wait for the next turn */
  LIST_EACH (struct callback, callback, &engine->callbacks, in_engine)
    if (!client || callback->op->client == client)
      list_move(&due, &callback->in_engine);
  for (struct callback *callback; (callback = LIST_POP(&due, struct callback, in_engine));) {
    engine->handlers_running++;
    (void)outcome_read(callback->op);
    engine_leave(engine);
    callback->run(callback->op, callback->data);
    engine_enter(engine);
    engine->handlers_running--;
    op_free(callback->op);
    free(callback);
  }
}

void callbacks_finish(coord_engine *engine) {
  engine_enter(engine);
  endpoint_fail(engine->node.endpoint, COORD_CLOSED, "the client was closed");
  while (!list_empty(&engine->callbacks))
    callbacks_run(engine, NULL);
  engine_unlock(engine);
}
