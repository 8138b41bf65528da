/* An engine inside an application's loop. The engine keeps a loop of its own, so that a call can
 * still block; the application watches one descriptor that stands for all of that loop's. */
#include "api/api.h"
#include "core/node/channel/handover.h"
#include "os/driver.h"
#include "os/link/link.h"

struct step {
  coord_engine *engine;
  uint64_t turns; /* of the script, before */
  bool looked;
};

static bool has_ended(const coord_engine *engine) {
  return engine->script.hooks.turn ? engine->script.ended
                                   : engine->node.endpoint->failure != COORD_OK;
}

static bool has_worked(void *context) {
  struct step *step = context;
  const coord_engine *engine = step->engine;
  bool progress = engine_simulated(engine) ? engine->sim.progress : engine->os.progress;
  bool worked = progress || engine->script.turns != step->turns || has_ended(engine);
  worked = worked && step->looked;
  step->looked = true;
  return worked;
}

coord_status coord_engine_step(coord_engine *engine, double timeout) {
  if (!engine || !(timeout >= 0))
    return FAIL(COORD_INVALID, "coord_engine_step needs an engine, and a timeout of 0 or more");
  engine_enter(engine);
  engine->steps++;
  engine_block(engine, has_worked, &(struct step){engine, engine->script.turns, false},
               has_ended(engine) ? 0 : timeout);
  bool rested = engine->os.watched && !engine->polling && os_rest(&engine->os) &&
                !engine_has_due(engine, NULL);
  engine->steps--;
  if (rested)
    engine_unlock(engine);
  else
    engine_leave(engine);
  return COORD_OK;
}

bool coord_engine_ended(coord_engine *engine) {
  if (!engine)
    return true;
  engine_enter(engine);
  bool ended = has_ended(engine);
  engine_unlock(engine);
  return ended;
}

coord_status coord_engine_descriptor(coord_engine *engine, int *descriptor) {
  if (!engine || !descriptor || engine_simulated(engine))
    return FAIL(COORD_INVALID,
                "coord_engine_descriptor needs a real engine, and somewhere to put the descriptor");
  engine_enter(engine);
  coord_status status = os_descriptor(&engine->os, descriptor);
  engine_leave(engine);
  return status;
}

void coord_engine_detach(coord_engine *engine) {
  if (!engine || !engine->in_loop.event)
    return;
  event_free(engine->in_loop.event);
  engine->in_loop.event = NULL;
}

static void on_readable(evutil_socket_t descriptor, short what, void *argument) {
  coord_engine *engine = argument;
  (void)coord_engine_step(engine, 0);
  if (!engine->in_loop.event || !coord_engine_ended(engine))
    return;
  coord_engine_detach(engine);
  if (engine->in_loop.on_end)
    engine->in_loop.on_end(engine, engine->in_loop.data);
}

coord_status coord_engine_attach(coord_engine *engine, struct event_base *base,
                                 coord_engine_callback on_end, void *data) {
  int descriptor = -1;
  if (!engine || !base)
    return FAIL(COORD_INVALID, "coord_engine_attach needs an engine and an event_base");
  if (engine->in_loop.event)
    return FAIL(COORD_EXISTS, "this engine is on an event_base already");
  TRY(coord_engine_descriptor(engine, &descriptor));
  struct event *event = event_new(base, descriptor, EV_READ | EV_PERSIST, on_readable, engine);
  if (!event || event_add(event, NULL) != 0) {
    if (event)
      event_free(event);
    return FAIL(COORD_IO, "the event_base would not take the engine's descriptor");
  }
  engine->in_loop.event = event;
  engine->in_loop.on_end = on_end;
  engine->in_loop.data = data;
  return COORD_OK;
}

void coord_client_lifelines(coord_client *client, int sockets[2]) {
  coord_engine *engine = coord_client_engine(client);
  sockets[0] = sockets[1] = -1;
  if (!engine || engine_simulated(engine))
    return;
  engine_enter(engine);
  struct link *links[] = {engine->node.uplink, node_link(&engine->node, HUB_ID)};
  for (int i = 0; i < 2; i++)
    if (links[i] && links[i]->shared && (!i || links[i] != links[0]))
      sockets[i] = ((struct os_link *)links[i])->socket;
  engine_leave(engine);
}

void coord_client_disown(coord_client *client) {
  if (client && !engine_simulated(engine_of(client)))
    os_disown(&engine_of(client)->os);
}

bool coord_client_flushed(coord_client *client) {
  coord_engine *engine = coord_client_engine(client);
  if (!engine || engine_simulated(engine))
    return true;
  engine_enter(engine);
  bool flushed = node_is_flushed(&engine->node);
  engine_leave(engine);
  return flushed;
}
