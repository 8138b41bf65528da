/* A process's workers on one thread. Each has a fiber, and gives way wherever it would block; it is
 * resumed when an operation of its own completes, so those that wait cost nothing. */
#include "api/api.h"

#include <stdlib.h>

/* One whose calls never have to wait gives way after this many. */
enum { CALLS_A_TURN = 256 };

struct seat {
  struct list in_line;
  struct crew *crew;
  struct fiber *fiber; /* NULL once it has ended */
  coord_client *client;
  struct timer alarm;
  bool ended;
};

struct crew {
  coord_engine *engine;
  const coord_workers *workers;
  const struct launch *launch;
  struct fibers fibers;
  struct list line; /* of those that can run */
  struct seat *running;
  unsigned calls;
  size_t count, alive;
  coord_status status; /* of the first that could not attach */
  char message[ERROR_TEXT_MAX];
  struct seat seats[];
};

static void join_line(struct seat *seat) {
  if (!list_linked(&seat->in_line))
    list_append(&seat->crew->line, &seat->in_line);
}

static void on_completion(coord_client *client) {
  struct seat *seat = client->seat;
  if (seat != seat->crew->running)
    join_line(seat);
}

static void on_alarm(struct timer *timer) {
  join_line(CONTAINER(timer, struct seat, alarm));
}

bool crew_rest(struct crew *crew, int64_t deadline) {
  struct seat *seat = crew->running;
  struct timers *timers = &crew->engine->node.timers;
  if (!seat)
    return false;
  if (!deadline)
    join_line(seat);
  else if (deadline != NEVER)
    timer_start(timers, &seat->alarm, deadline, on_alarm);
  engine_unlock(crew->engine);
  fiber_yield(seat->fiber);
  engine_enter(crew->engine);
  timer_stop(timers, &seat->alarm);
  return true;
}

void crew_count_call(struct crew *crew, bool polls) {
  if (polls || ++crew->calls > CALLS_A_TURN)
    crew_rest(crew, 0);
}

static void live(void *argument) {
  struct seat *seat = argument;
  struct crew *crew = seat->crew;
  size_t index = (size_t)(seat - crew->seats);
  engine_enter(crew->engine);
  coord_status status = sharing_attach(seat->client, crew->launch, index);
  engine_leave(crew->engine);
  if (status == COORD_OK) {
    crew->workers->work(seat->client, index, crew->workers->data);
  } else if (crew->status == COORD_OK) {
    crew->status = status;
    memcpy(crew->message, coord_error_message(), sizeof crew->message);
  }
  sharing_leave(seat->client);
  seat->ended = true;
  fiber_yield(seat->fiber);
}

static void take_turn(struct crew *crew, struct seat *seat) {
  if (crew->workers->turn)
    crew->workers->turn((size_t)(seat - crew->seats), crew->workers->data);
  crew->running = seat;
  crew->calls = 0;
  fiber_resume(seat->fiber);
  crew->running = NULL;
  if (seat->ended) {
    fiber_release(seat->fiber);
    seat->fiber = NULL;
    crew->alive--;
  }
}

static void run(struct crew *crew) {
  for (;;) {
    struct list round;
    list_take(&round, &crew->line);
    for (struct seat *seat; (seat = LIST_POP(&round, struct seat, in_line));)
      take_turn(crew, seat);
    if (!crew->alive)
      return;
    engine_enter(crew->engine);
    engine_step(crew->engine, list_empty(&crew->line) ? NEVER : 0);
    engine_leave(crew->engine);
  }
}

static coord_status seat_all(coord_engine *engine, const coord_workers *workers,
                             const struct launch *launch) {
  size_t count = sharing_count(launch->ranks);
  struct crew *crew = engine->crew = calloc(1, sizeof *crew + count * sizeof *crew->seats);
  if (!crew)
    return FAIL_MEMORY();
  *crew = (struct crew){.engine = engine, .workers = workers, .launch = launch, .count = count};
  for (; crew->alive < count; crew->alive++) {
    struct seat *seat = &crew->seats[crew->alive];
    seat->crew = crew;
    TRY(fiber_new(&crew->fibers, live, seat, &seat->fiber));
    TRY(client_new(engine->node.endpoint, &seat->client));
    seat->client->seat = seat;
    seat->client->on_completion = on_completion;
    join_line(seat);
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
  coord_status status = seat_all(engine, workers, &launch);
  if (status == COORD_OK) {
    run(engine->crew);
    if ((status = engine->crew->status) != COORD_OK)
      error_format("%s", engine->crew->message);
  }
  engine_free(engine);
  return status;
}

void crew_halt(struct crew *crew) {
  if (!crew)
    return;
  crew->running = NULL;
  LIST_EACH (coord_client, client, &crew->engine->node.endpoint->all_clients, in_endpoint)
    client->on_completion = NULL;
  for (size_t i = 0; i < crew->count; i++)
    timer_stop(&crew->engine->node.timers, &crew->seats[i].alarm);
}

void crew_free(struct crew *crew) {
  if (!crew)
    return;
  crew_halt(crew);
  for (size_t i = 0; i < crew->count; i++)
    if (crew->seats[i].fiber)
      fiber_release(crew->seats[i].fiber);
  fibers_free(&crew->fibers);
  free(crew);
}
