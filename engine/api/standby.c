/* An engine's own thread, which stands in while no other is inside a call.
 *
 * A coordinator's runs the whole loop, so that the hub and the heartbeats go on while the script
 * blocks. A worker's only keeps its channels connected, and takes no message: what has left then
 * arrives, whatever resets there are while it computes. Neither runs any code of the user's, and
 * both give way to the first thread that wants the engine. */
#include "api/api.h"
#include "core/node/channel/channel.h"
#include "os/link/link.h"

#include <assert.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

/* It stands in once the loop has not run for this long. */
#define HUB_ABSENCE (5 * MILLISECOND)
#define WORKER_ABSENCE (100 * MILLISECOND)
#define WHILE_CONNECTING (2 * MILLISECOND)

struct standby {
  pthread_t thread;
  pid_t process;
  sem_t ending;
};

/* This would take the events that are to wake an application's own loop. So if there is such a
 * loop, it stands in only for a thread that is about to come back. */
static void run_loop(coord_engine *engine) {
  if (engine->os.watched && !engine->script.busy && !engine->handlers_running)
    return;
  while (!atomic_load(&engine->os.wanted))
    os_step_standby(&engine->os);
}

/* Returns how long it is until the next look. */
static int64_t keep_channels(coord_engine *engine) {
  assert(!engine->polling && !engine->node.hub);
  engine->node.away = true;
  bool connecting = links_tend(&engine->os);
  connecting |= channels_tend(&engine->node);
  links_release(&engine->os);
  links_sweep(&engine->os);
  engine->node.away = false;
  if (engine->os.watched && engine->node.links_broken)
    os_wake_application(&engine->os);
  return connecting ? WHILE_CONNECTING : WORKER_ABSENCE;
}

static bool has_ended_within(struct standby *standby, int64_t pause) {
  int64_t when = os_now() + pause;
  return sem_clockwait(&standby->ending, CLOCK_MONOTONIC,
                       &(struct timespec){when / SECOND, when % SECOND}) == 0;
}

/* A thread that sleeps in the loop holds the lock, so this one costs nothing meanwhile. */
static void *stand_by(void *argument) {
  coord_engine *engine = argument;
  int64_t absence = engine->node.hub ? HUB_ABSENCE : WORKER_ABSENCE;
  for (int64_t pause = absence; !has_ended_within(engine->standby, pause);) {
    pthread_mutex_lock(&engine->lock);
    pause = absence;
    if (!engine->polling && os_now() - engine->os.polled_at >= absence) {
      if (engine->node.hub)
        run_loop(engine);
      else
        pause = keep_channels(engine);
    }
    engine_unlock(engine);
  }
  return NULL;
}

coord_status standby_start(coord_engine *engine) {
  sigset_t all;
  sigset_t before;
  if (engine->standby || engine_simulated(engine))
    return COORD_OK;
  struct standby *standby = engine->standby = malloc(sizeof *standby);
  if (!standby)
    return FAIL_MEMORY();
  standby->process = getpid();
  sem_init(&standby->ending, 0, 0);
  sigfillset(&all); /* signals go to the application's threads */
  pthread_sigmask(SIG_SETMASK, &all, &before);
  int error = pthread_create(&standby->thread, NULL, stand_by, engine);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  engine->node.resting_threads += !error;
  if (!error)
    return COORD_OK;
  free(standby);
  engine->standby = NULL;
  return os_fail(error, "the engine's thread could not start");
}

void standby_stop(coord_engine *engine) {
  struct standby *standby = engine->standby;
  if (standby && standby->process == getpid()) {
    sem_post(&standby->ending);
    atomic_fetch_add(&engine->os.wanted, 1);
    os_kick(&engine->os);
    pthread_join(standby->thread, NULL);
    atomic_fetch_sub(&engine->os.wanted, 1);
  }
  free(standby);
  engine->standby = NULL;
}

coord_status coord_engine_stand_by(coord_engine *engine) {
  if (!engine || !engine->node.hub)
    return FAIL(COORD_INVALID, "coord_engine_stand_by needs a coordinator's engine");
  engine_enter(engine);
  coord_status status = standby_start(engine);
  engine_leave(engine);
  return status;
}
