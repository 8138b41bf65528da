/* Workers that share a launched process are clients of one engine, and so have the same links. */
#include "api/api.h"
#include "base/limits.h"
#include "core/client/trace.h"
#include "core/node/channel/handover.h"

#include <assert.h>
#include <stdio.h>
#include <unistd.h>

/* The shared engine is global, since a launch belongs to a whole process. The engine lasts while it
 * has a client. */
static struct {
  pthread_mutex_t lock;
  _Atomic pid_t pid;
  coord_engine *engine;
  size_t taken, open;
} process = {.lock = PTHREAD_MUTEX_INITIALIZER};

size_t sharing_count(const char *ranks) {
  size_t count = 1;
  for (; (ranks = strchr(ranks, ',')); ranks++)
    count++;
  return count;
}

coord_status sharing_attach(coord_client *client, const struct launch *launch, size_t index) {
  char name[MAX_NAME];
  const char *rank = launch->ranks;
  const char *first = launch->options.worker;
  for (; index; index--)
    rank += strcspn(rank, ",") + 1;
  (void)snprintf(name, sizeof name, "%.*s/%.*s", (int)strcspn(first, "/"), first,
                 (int)strcspn(rank, ","), rank);
  return client_attach(client, name, launch->number, INFINITY);
}

static bool is_flushed(void *context) {
  coord_engine *engine = context;
  return (engine->node.endpoint->failure != COORD_OK || list_empty(&engine->node.loopback)) &&
         handover_advance(&engine->node, !engine->staying);
}

/* News of its end must not overtake what it has sent. No event says when that has gone. */
static void await_flush(coord_client *client) {
  double pause = 1e-4;
  while (client->stop != STOP_NOW && !client_block(client, is_flushed, engine_of(client), pause))
    pause += pause < 0.1 ? pause / 4 : 0;
}

void sharing_leave(coord_client *client) {
  coord_engine *engine = engine_of(client);
  (void)client_drain(client);
  engine_enter(engine);
  if (client->name) {
    client_leave(client);
    trace_flush(client);
    engine->staying -= engine->staying > 0;
    await_flush(client);
    client_report(client, "left", NULL);
    (void)client_finish(client, OP_WORKER_DETACH, ARGS(0), INFINITY, NULL);
  }
  client_close(client);
  callbacks_run(engine, client);
  handlers_forget(client);
  client_free(client);
  engine_leave(engine);
}

static void let_go(coord_client *client) {
  if (client)
    sharing_leave(client);
  pthread_mutex_lock(&process.lock);
  assert(process.open > 0 && process.engine);
  if (!--process.open) {
    engine_free(process.engine);
    process.engine = NULL;
  }
  pthread_mutex_unlock(&process.lock);
}

static coord_status take_next(const struct launch *launch, coord_engine **engine, size_t *index) {
  size_t count = sharing_count(launch->ranks);
  if (process.taken == count)
    return FAIL(COORD_EXISTS,
                "all %zu workers of this process have been taken by threads; any other thread has "
                "to use the client of one of those",
                count);
  if (!process.engine)
    TRY(engine_share(launch, &process.engine));
  *engine = process.engine;
  *index = process.taken++;
  process.open++;
  return COORD_OK;
}

coord_status sharing_connect(const struct launch *launch, coord_client **made) {
  coord_engine *engine = NULL;
  coord_client *client = NULL;
  size_t index = 0;
  pid_t owner = 0;
  if (!atomic_compare_exchange_strong(&process.pid, &owner, getpid()) && owner != getpid())
    return FAIL(COORD_EXISTS, "the workers belong to the process that this one was forked from");
  pthread_mutex_lock(&process.lock);
  coord_status status = take_next(launch, &engine, &index);
  pthread_mutex_unlock(&process.lock);
  TRY(status);
  engine_enter(engine);
  if ((status = client_new(engine->node.endpoint, &client)) == COORD_OK)
    status = sharing_attach(client, launch, index);
  engine_leave(engine);
  if (status == COORD_OK) {
    *made = client;
    return COORD_OK;
  }
  char message[ERROR_TEXT_MAX];
  memcpy(message, coord_error_message(), sizeof message);
  let_go(client);
  return FAIL(status, "%s", message);
}

coord_status sharing_close(coord_client *client) {
  coord_engine *engine = engine_of(client);
  char message[ERROR_TEXT_MAX];
  engine_enter(engine);
  bool used = client->waiters || engine->scheduler;
  engine_leave(engine);
  if (used)
    return FAIL(COORD_INVALID, "a client cannot be closed inside one of its callbacks, or while "
                               "another thread waits in it");
  memcpy(message, coord_error_message(), sizeof message);
  coord_status status = client_drain(client);
  if (status != COORD_OK)
    memcpy(message, coord_error_message(), sizeof message);
  let_go(client);
  error_format("%s", message);
  return status;
}
