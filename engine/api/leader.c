/* Leader and followers: of the threads that wait, one runs the engine's loop for all. */
#include "api/api.h"

#include <sched.h>
#include <semaphore.h>
#include <sys/single_threaded.h>
#include <time.h>

enum { HAND_OVER_YIELDS = 64 };

struct sleeper {
  struct list node;
  sem_t woken;
  const coord_client *client; /* in a shared engine */
  bool (*ready)(void *context);
  void *context;
};

void engine_enter(coord_engine *engine) {
  /* In a process of one thread, locking needs no atomic instruction; trying always does. */
  if ((__libc_single_threaded ? pthread_mutex_lock : pthread_mutex_trylock)(&engine->lock) == 0)
    return;
  atomic_fetch_add(&engine->os.wanted, 1);
  os_kick(&engine->os);
  pthread_mutex_lock(&engine->lock);
  atomic_fetch_sub(&engine->os.wanted, 1);
}

static void wake(struct sleeper *sleeper) {
  assert(list_linked(&sleeper->node));
  list_remove(&sleeper->node);
  sem_post(&sleeper->woken);
}

void engine_unlock(coord_engine *engine) {
  struct sleeper *heir =
      engine->polling ? NULL : LIST_HEAD_OF(&engine->sleepers, struct sleeper, node);
  if (heir)
    wake(heir);
  pthread_mutex_unlock(&engine->lock);
}

void engine_leave(coord_engine *engine) {
  if (engine->os.watched && !engine->steps)
    os_wake_application(&engine->os);
  engine_unlock(engine);
}

static void sleep_aside(coord_engine *engine, struct sleeper sleeper, int64_t deadline) {
  assert(engine->polling); /* the leader will wake it */
  sem_init(&sleeper.woken, 0, 0);
  list_append(&engine->sleepers, &sleeper.node);
  pthread_mutex_unlock(&engine->lock);
  sem_clockwait(&sleeper.woken, CLOCK_MONOTONIC,
                &(struct timespec){deadline / SECOND, deadline % SECOND});
  engine_enter(engine);
  list_remove(&sleeper.node);
  sem_destroy(&sleeper.woken);
}

static void poll_for_all(coord_engine *engine, int64_t deadline) {
  assert(!engine->polling); /* there is one leader at a time */
  engine->polling = true;
  engine_step(engine, deadline);
  if (atomic_load_explicit(&engine->os.wanted, memory_order_relaxed)) {
    pthread_mutex_unlock(&engine->lock);
    for (int i = 0; i < HAND_OVER_YIELDS && atomic_load(&engine->os.wanted); i++)
      sched_yield();
    pthread_mutex_lock(&engine->lock);
  }
  LIST_EACH (struct sleeper, sleeper, &engine->sleepers, node)
    if (sleeper->ready(sleeper->context) ||
        (sleeper->client && engine_has_due(engine, sleeper->client)))
      wake(sleeper);
  engine->polling = false;
}

static bool block(coord_engine *engine, const coord_client *client, bool (*ready)(void *context),
                  void *context, double timeout) {
  int64_t deadline = timeout > 0 ? NEVER : 0;
  if (timeout > 0 && timeout < INFINITY)
    deadline = deadline_after(engine_now(engine), timeout);
  for (bool last = false;;) {
    if (script_pending(engine))
      script_run(engine);
    if (!list_empty(&engine->handlers))
      handlers_run(engine, client);
    if (!list_empty(&engine->callbacks))
      callbacks_run(engine, client);
    if (!list_empty(&engine->node.memory_requests))
      allocator_run(engine);
    if (ready(context))
      return true;
    if (last)
      return false;
    bool rested = engine->scheduler && scheduler_rest(engine->scheduler, deadline);
    engine->node.resting_threads += deadline == NEVER;
    if (!rested && !engine->polling)
      poll_for_all(engine, engine_has_due(engine, client) ? 0 : deadline);
    else if (!rested && deadline && !(client && engine_has_due(engine, client)))
      sleep_aside(engine, (struct sleeper){.client = client, .ready = ready, .context = context},
                  deadline);
    engine->node.resting_threads -= deadline == NEVER;
    last = deadline != NEVER && (!deadline || engine_now(engine) >= deadline);
  }
}

bool engine_block(coord_engine *engine, bool (*ready)(void *context), void *context,
                  double timeout) {
  return block(engine, NULL, ready, context, timeout);
}

bool client_block(coord_client *client, bool (*ready)(void *context), void *context,
                  double timeout) {
  coord_engine *engine = engine_of(client);
  client->waiters++;
  bool met = block(engine, engine->shared ? client : NULL, ready, context, timeout);
  client->waiters--;
  return met;
}

static bool op_is_done(void *op) {
  return ((coord_op *)op)->done;
}

bool engine_await(coord_op *op, double timeout) {
  return op->done || client_block(op->client, op_is_done, op, timeout);
}

struct wait_for_room {
  const coord_op *op;
  int64_t completed;
};

static bool has_room(void *context) {
  const struct wait_for_room *wait = context;
  const coord_client *client = wait->op->client;
  return wait->op->done || client->completed != wait->completed ||
         !node_is_congested(client->endpoint->node);
}

bool op_await_room(coord_op *op, double timeout) {
  return !op->congests || client_block(op->client, has_room,
                                       &(struct wait_for_room){op, op->client->completed}, timeout);
}

coord_status op_finish(coord_op *op, double timeout, coord_item *answer) {
  coord_status status = engine_await(op, timeout)
                            ? op_outcome(op)
                            : FAIL(COORD_TIMEOUT, "the run did not answer in %g s", timeout);
  if (status == COORD_OK && answer)
    status = reader_expect(&(coord_reader){&op->result.value[0], 0}, COORD_TYPE_INT, answer);
  op_free(op);
  return status;
}

coord_status client_finish(coord_client *client, enum opcode code,
                           const coord_arg args[static COORD_MAX_PARAMS], double timeout,
                           coord_item *answer) {
  coord_op *op = NULL;
  TRY(op_start(
      client,
      &(coord_start){&operations[code].public, NULL, args, INFINITY, true, COORD_CALLER_WAITS},
      &op));
  return op_finish(op, timeout, answer);
}
