/* The fiber scheduler: a process's workers on one thread. Each has a fiber, and yields wherever it
 * would block; it is resumed when an operation of its own completes, so those that wait cost
 * nothing. */
#include "api/api.h"

#include <assert.h>
#include <stdlib.h>

/* A worker whose calls never have to wait yields after this many. */
enum { CALLS_A_TURN = 256 };

struct task {
  struct list in_line;
  struct scheduler *scheduler;
  struct fiber *fiber; /* NULL once it has ended */
  coord_client *client;
  struct timer alarm;
  bool ended;
};

struct scheduler {
  coord_engine *engine;
  const coord_workers *workers;
  const struct launch *launch;
  struct fibers fibers;
  struct list line; /* of those that can run */
  struct task *running;
  unsigned calls;
  size_t count, alive;
  coord_status status; /* of the first that could not attach */
  char message[ERROR_TEXT_MAX];
  struct task tasks[];
};

static void join_line(struct task *task) {
  if (!list_linked(&task->in_line))
    list_append(&task->scheduler->line, &task->in_line);
}

static void on_completion(coord_client *client) {
  struct task *task = client->fiber;
  if (task != task->scheduler->running)
    join_line(task);
}

static void on_alarm(struct timer *timer) {
  join_line(CONTAINER(timer, struct task, alarm));
}

bool scheduler_rest(struct scheduler *scheduler, int64_t deadline) {
  struct task *task = scheduler->running;
  struct timers *timers = &scheduler->engine->node.timers;
  if (!task)
    return false;
  if (!deadline)
    join_line(task);
  else if (deadline != NEVER)
    timer_start(timers, &task->alarm, deadline, on_alarm);
  engine_unlock(scheduler->engine);
  fiber_yield(task->fiber);
  engine_enter(scheduler->engine);
  timer_stop(timers, &task->alarm);
  return true;
}

void scheduler_count_call(struct scheduler *scheduler, bool polls) {
  if (polls || ++scheduler->calls > CALLS_A_TURN)
    scheduler_rest(scheduler, 0);
}

static void live(void *argument) {
  struct task *task = argument;
  struct scheduler *scheduler = task->scheduler;
  size_t index = (size_t)(task - scheduler->tasks);
  engine_enter(scheduler->engine);
  coord_status status = sharing_attach(task->client, scheduler->launch, index);
  engine_leave(scheduler->engine);
  if (status == COORD_OK) {
    scheduler->workers->work(task->client, index, scheduler->workers->data);
  } else if (scheduler->status == COORD_OK) {
    scheduler->status = status;
    memcpy(scheduler->message, coord_error_message(), sizeof scheduler->message);
  }
  sharing_leave(task->client);
  task->ended = true;
  fiber_yield(task->fiber);
}

static void take_turn(struct scheduler *scheduler, struct task *task) {
  assert(!scheduler->running && !task->ended);
  if (scheduler->workers->turn)
    scheduler->workers->turn((size_t)(task - scheduler->tasks), scheduler->workers->data);
  scheduler->running = task;
  scheduler->calls = 0;
  fiber_resume(task->fiber);
  scheduler->running = NULL;
  if (task->ended) {
    fiber_release(task->fiber);
    task->fiber = NULL;
    scheduler->alive--;
  }
}

static void run(struct scheduler *scheduler) {
  for (;;) {
    struct list round;
    list_take(&round, &scheduler->line);
    for (struct task *task; (task = LIST_POP(&round, struct task, in_line));)
      take_turn(scheduler, task);
    if (!scheduler->alive)
      return;
    engine_enter(scheduler->engine);
    engine_step(scheduler->engine, list_empty(&scheduler->line) ? NEVER : 0);
    engine_leave(scheduler->engine);
  }
}

static coord_status slot_all(coord_engine *engine, const coord_workers *workers,
                             const struct launch *launch) {
  size_t count = sharing_count(launch->ranks);
  struct scheduler *scheduler = engine->scheduler =
      calloc(1, sizeof *scheduler + count * sizeof *scheduler->tasks);
  if (!scheduler)
    return FAIL_MEMORY();
  *scheduler =
      (struct scheduler){.engine = engine, .workers = workers, .launch = launch, .count = count};
  for (; scheduler->alive < count; scheduler->alive++) {
    struct task *task = &scheduler->tasks[scheduler->alive];
    task->scheduler = scheduler;
    TRY(fiber_new(&scheduler->fibers, live, task, &task->fiber));
    TRY(client_new(engine->node.endpoint, &task->client));
    task->client->fiber = task;
    task->client->on_completion = on_completion;
    join_line(task);
  }
  return COORD_OK;
}

coord_status coord_workers_run(const coord_workers *workers) {
  struct launch launch;
  coord_engine *engine = NULL;
  if (!workers || workers->size != sizeof *workers || !workers->ranks || !workers->work)
    return FAIL(COORD_INVALID, "coord_workers_run needs their own `size`, `ranks` and `work`");
  TRY(launch_read(&launch));
  launch.ranks = workers->ranks;
  TRY(engine_share(&launch, &engine));
  coord_status status = slot_all(engine, workers, &launch);
  if (status == COORD_OK) {
    run(engine->scheduler);
    if ((status = engine->scheduler->status) != COORD_OK)
      error_format("%s", engine->scheduler->message);
  }
  engine_free(engine);
  return status;
}

void scheduler_halt(struct scheduler *scheduler) {
  if (!scheduler)
    return;
  scheduler->running = NULL;
  LIST_EACH (coord_client, client, &scheduler->engine->node.endpoint->all_clients, in_endpoint)
    client->on_completion = NULL;
  for (size_t i = 0; i < scheduler->count; i++)
    timer_stop(&scheduler->engine->node.timers, &scheduler->tasks[i].alarm);
}

void scheduler_free(struct scheduler *scheduler) {
  if (!scheduler)
    return;
  scheduler_halt(scheduler);
  for (size_t i = 0; i < scheduler->count; i++)
    if (scheduler->tasks[i].fiber)
      fiber_release(scheduler->tasks[i].fiber);
  fibers_free(&scheduler->fibers);
  free(scheduler);
}
