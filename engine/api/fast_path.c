/* Blocking calls that make no operation if the others come at once. The time between the end of one
 * call and the start of the next is time that another member waits, so this path is kept short. */
#include "core/primitives/barrier/fast_path.h"
#include "api/api.h"
#include "core/client/progress.h"
#include "core/client/trace.h"
#include "core/primitives/team/fast_path.h"

/* Takes the lock, and says whether the caller may take a fast path: no other work is due, and it is
 * not traced, since a trace records operations. */
static bool enter_freely(coord_client *client) {
  coord_engine *engine = engine_of(client);
  engine_enter(engine);
  engine_refresh(engine);
  return !engine_simulated(engine) && !engine->shared && !engine->polling &&
         !TRACED(client->trace) && list_empty(&client->notified) && !engine_has_due(engine, NULL);
}

static bool passed(void *barrier) {
  return barrier_fast_passed(barrier);
}

bool coord_barrier_fast_path(coord_barrier *barrier, int64_t *generation) {
  int64_t at = 0;
  if (!barrier)
    return false;
  coord_engine *engine = engine_of(barrier->client);
  if (engine_simulated(engine) || engine->shared)
    return false;
  bool done = enter_freely(barrier->client) && barrier_fast_arrive(barrier, &at) &&
              (barrier_fast_passed(barrier) || os_await_briefly(&engine->os, passed, barrier));
  if (done)
    progress_after_collective(barrier->client);
  engine_leave(engine);
  if (done && generation)
    *generation = at;
  return done;
}

static bool settled(void *call) {
  return team_fast_settled(call);
}

static bool completes(coord_team *team, struct team_fast_call *call) {
  return os_await_briefly(&engine_of(team->client)->os, settled, call) && team_fast_finish(call);
}

static coord_status leave_with(coord_team *team, coord_status status) {
  engine_leave(engine_of(team->client));
  return status;
}

coord_status team_send_blocking(coord_team *team, int64_t rank, const coord_value *tensors) {
  if (enter_freely(team->client) && team_fast_send(team, rank, tensors))
    return leave_with(team, COORD_OK);
  return leave_with(team, perform_held(OP_TEAM_SEND, team, ARGS(INT(rank), VALUE(tensors))));
}

coord_status team_recv_blocking(coord_team *team, int64_t rank, const coord_value *tensors) {
  struct team_fast_call call;
  if (enter_freely(team->client) && team_fast_recv(&call, team, rank, tensors) &&
      completes(team, &call))
    return leave_with(team, COORD_OK);
  return leave_with(team, perform_held(OP_TEAM_RECV, team, ARGS(INT(rank), VALUE(tensors))));
}

coord_status team_allreduce_blocking(coord_team *team, const coord_value *tensors, const char *op) {
  struct team_fast_call call;
  coord_arg reduction = NAME(op);
  if (enter_freely(team->client) && team_fast_allreduce(&call, team, tensors, &reduction) &&
      completes(team, &call)) {
    progress_after_collective(team->client);
    return leave_with(team, COORD_OK);
  }
  return leave_with(team, perform_held(OP_TEAM_ALLREDUCE, team, ARGS(VALUE(tensors), reduction)));
}
