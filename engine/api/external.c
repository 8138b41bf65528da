/* Being an external worker. The client comes as a guest, is admitted by the run's script, and then
 * attaches with a launch number as any other worker does. */
#include "api/api.h"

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

void external_leave(coord_engine *engine) {
  engine_enter(engine);
  (void)client_finish(engine->client, OP_WORKER_REPORT, ARGS(NAME("finished")), INFINITY, NULL);
  engine_linger(engine);
  (void)client_finish(engine->client, OP_WORKER_DETACH, ARGS(0), INFINITY, NULL);
  engine_leave(engine);
}
