/* Being an external worker, or a spare. The client comes as a guest, is admitted by the run's
 * script, and then attaches with a launch number as any other worker does. */
#include "api/api.h"
#include "base/limits.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

static coord_status ask_admission(coord_client *guest, const char *worker, double timeout,
                                  coord_item *launch) {
  coord_value asked;
  struct draft draft;
  value_begin(&asked, &draft);
  (void)coord_value_add_map(&asked, 2);
  (void)map_add_text(&asked, "worker", worker);
  (void)map_add_int(&asked, "pid", getpid());
  coord_arg *args = ARGS(NAME("main"), NAME("coord.admit"), {true, .value = &asked});
  coord_status status = client_finish(guest, OP_RPC_CALL, args, timeout, launch);
  value_drop(&asked);
  return status == COORD_TIMEOUT ? FAIL(status,
                                        "the run was not ready for %s within %g s: see "
                                        "`coord why`",
                                        worker, timeout)
                                 : status;
}

coord_status external_attach(coord_engine *engine, const char *worker, double timeout) {
  coord_item launch;
  TRY(engine_attach_client(engine, NULL, 0, timeout));
  coord_client *guest = engine->client;
  TRY(ask_admission(guest, worker, timeout, &launch));
  TRY(engine_attach_client(engine, worker, launch.integer, timeout));
  TRY(client_finish(guest, OP_WORKER_DETACH, ARGS(0), timeout, NULL));
  client_free(guest);
  engine->external = true;
  return COORD_OK;
}

/* The guest's client is left to the engine, since a binding may still hold its operations. */
static coord_status take_over(coord_engine *engine, const struct launch *launch) {
  coord_client *guest = engine->client;
  coord_value asked;
  struct draft draft;
  coord_item rank;
  char worker[MAX_NAME + 24];
  value_begin(&asked, &draft);
  (void)coord_value_add_int(&asked, launch->number);
  coord_arg *args = ARGS(NAME("main"), NAME("coord.spare"), {true, .value = &asked});
  coord_start start = {
      &operations[OP_RPC_CALL].public, NULL, args, INFINITY, true, COORD_CALLER_WAITS};
  coord_op *call = NULL;
  coord_status status = op_start(guest, &start, &call);
  value_drop(&asked); /* before the wait, since a simulated spare that is killed never returns */
  TRY(status);
  TRY(op_finish(call, INFINITY, &rank));
  const char *spare = launch->options.worker;
  (void)snprintf(worker, sizeof worker, "%.*s/%" PRId64, (int)strcspn(spare, "/"), spare,
                 rank.integer);
  TRY(engine_attach_client(engine, worker, launch->number, INFINITY));
  return client_finish(guest, OP_WORKER_DETACH, ARGS(0), INFINITY, NULL);
}

coord_status coord_spare_take_over(coord_client **client) {
  struct launch launch;
  coord_engine *engine = engine_of(*client);
  TRY(launch_read(&launch));
  engine_enter(engine);
  coord_status status = take_over(engine, &launch);
  *client = engine->client;
  engine_leave(engine);
  return status;
}

void external_leave(coord_engine *engine) {
  engine_enter(engine);
  (void)client_finish(engine->client, OP_WORKER_REPORT, ARGS(NAME("finished")), INFINITY, NULL);
  engine_linger(engine);
  (void)client_finish(engine->client, OP_WORKER_DETACH, ARGS(0), INFINITY, NULL);
  engine_leave(engine);
}
