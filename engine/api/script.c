/* An engine's script: code above the engine that takes turns inside the calls that wait, as
 * handlers do. One thread at a time runs it, without the lock. */
#include "api/api.h"
#include "os/link/link.h"

#include <stdlib.h>

coord_status coord_error_set(coord_status status, const char *message) {
  return FAIL(status, "%s", message ? message : "");
}

coord_status coord_script_set(coord_engine *engine, const coord_script *hooks) {
  if (!engine)
    return FAIL(COORD_INVALID, "a script needs an engine");
  if (engine->shared)
    return FAIL(COORD_INVALID, "a worker that shares its process cannot be given a Lua state");
  coord_status status = COORD_OK;
  struct script *script = &engine->script;
  engine_enter(engine);
  if (hooks && script->hooks.data && script->hooks.data != hooks->data) {
    status = FAIL(COORD_EXISTS, "this engine has a script or a Lua state already");
  } else {
    script->hooks = hooks ? *hooks : (coord_script){0};
    script->more = true;
  }
  engine_leave(engine);
  return status;
}

static void take_turn(coord_engine *engine, bool (*turn)(void *data), void *data) {
  struct script *script = &engine->script;
  script->busy = true;
  script->thread = pthread_self();
  engine_leave(engine);
  bool more = turn(data);
  engine_enter(engine);
  script->busy = false;
  script->more = more;
  script->turns++;
}

void script_run(coord_engine *engine) {
  take_turn(engine, engine->script.hooks.turn, engine->script.hooks.data);
}

void coord_script_turn(coord_engine *engine, bool (*turn)(void *data), void *data) {
  if (!engine || !turn)
    return;
  engine_enter(engine);
  take_turn(engine, turn, data);
  engine_leave(engine);
}

void coord_script_end(coord_engine *engine, coord_status status, const char *message,
                      coord_value *result) {
  struct script *script = engine ? &engine->script : NULL;
  if (!script)
    return;
  engine_enter(engine);
  script->ended = true;
  script->status = status;
  script->message = message ? text_copy(message, strlen(message)) : NULL;
  script->result = result;
  TABLE_EACH (struct peer, peer, &engine->node.peers, entry)
    node_unlink(&engine->node, peer->id, "the run has ended");
  endpoint_fail(engine->node.endpoint, COORD_CLOSED, "the run has ended");
  links_sweep(&engine->os);
  engine_leave(engine);
}

static bool has_ended(void *engine) {
  const struct script *script = &((coord_engine *)engine)->script;
  return script->ended && !script->busy;
}

coord_status coord_engine_run(coord_engine *engine, coord_value **result) {
  if (!engine)
    return FAIL(COORD_INVALID, "coord_engine_run needs an engine");
  const struct script *script = &engine->script;
  coord_status status = COORD_OK;
  if (result)
    *result = NULL;
  engine_enter(engine);
  if (!script->hooks.turn && !script->ended)
    status = FAIL(COORD_INVALID, "this engine has no script to run: load one first");
  else if (script->busy && pthread_equal(script->thread, pthread_self()))
    status = FAIL(COORD_INVALID, "coord_engine_run was called from inside the engine's script");
  else
    engine_block(engine, has_ended, engine, INFINITY);
  if (status == COORD_OK && result && script->result)
    status = coord_value_copy(script->result, result);
  if (status == COORD_OK && script->status != COORD_OK)
    status = FAIL(script->status, "%s", script->message ? script->message : "out of memory");
  engine_leave(engine);
  return status;
}

void script_finish(coord_engine *engine) {
  struct script *script = &engine->script;
  if (script->hooks.turn && !script->ended) {
    (void)coord_run_interrupt(engine->client, NULL);
    (void)coord_engine_run(engine, NULL);
  }
  if (script->hooks.release)
    script->hooks.release(script->hooks.data);
  coord_value_free(script->result);
  free(script->message);
  *script = (struct script){0};
}
