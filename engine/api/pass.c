/* Passing a barrier with no operation. Between a release and the next arrival every nanosecond is
 * one in which the word's cache line may be taken away again. A client that is traced takes
 * the shortcut inside an operation, which is what a trace records. */
#include "api/api.h"
#include "core/shortcut.h"

static bool passed(void *barrier) {
  return shortcut_passed(barrier);
}

bool coord_barrier_pass(coord_barrier *barrier, int64_t *generation) {
  int64_t at = 0;
  if (!barrier)
    return false;
  coord_engine *engine = engine_of(barrier->client);
  if (engine_simulated(engine) || engine->shared || barrier->client->trace)
    return false;
  engine_enter(engine);
  engine_refresh(engine);
  bool free =
      !engine->polling && list_empty(&barrier->client->notified) && !engine_has_due(engine, NULL);
  bool done = free && shortcut_arrive(barrier, &at) &&
              (shortcut_passed(barrier) || os_await_briefly(&engine->os, passed, barrier));
  engine_leave(engine);
  if (done && generation)
    *generation = at;
  return done;
}
