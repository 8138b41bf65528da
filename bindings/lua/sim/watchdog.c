/* Code that never waits stops the virtual clock, so only real time can end it. A CPU timer samples
 * which simulated process is running. When one has run too long without waiting, a Lua hook finds
 * its source line. Signal handlers take no argument, so the watched simulation is a global. */
#include "sim.h"

#include <assert.h>
#include <math.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

enum { TICKS_A_SECOND = 20, MOST_OVERRUNS = 100 };

static struct simulation *watched;
static struct sigaction before[3];
static const int numbers[] = {SIGVTALRM, SIGINT, SIGTERM};

static void describe(lua_State *L, char *message, size_t size) {
  const struct sim_process *process = sim_process_of(L);
  coord_reader reader = {process->argument, 0};
  coord_item name = {.data = "main", .size = strlen("main")};
  char place[LUA_IDSIZE + 24] = "";
  lua_Debug frame;
  if (process->is_worker && coord_reader_find(&reader, "env") == COORD_OK &&
      coord_reader_find(&reader, "COORD_NAME") == COORD_OK)
    (void)coord_reader_next(&reader, &name);
  for (int level = 0; !place[0] && lua_getstack(L, level, &frame); level++)
    if (lua_getinfo(L, "Sl", &frame) && frame.source[0] == '@')
      (void)snprintf(place, sizeof place, " (%s:%d)", frame.short_src, frame.currentline);
  (void)snprintf(message, size, "%.*s computed for %g s without waiting%s; the bound is --max-busy",
                 (int)name.size, name.data,
                 (double)process->simulation->most_busy_ticks / TICKS_A_SECOND, place);
}

/* An overrunning worker is frozen for good. The coordinator is needed to end the run, so its own
 * tasks keep running from its hook while `main` computes, and the clock is advanced for them. */
static void on_overrun(lua_State *L, lua_Debug *unused) {
  struct sim_process *process = sim_process_of(L);
  struct simulation *simulation = process->simulation;
  char message[sizeof simulation->bound];
  lua_sethook(L, process->hook, process->hook_mask, process->hook_count);
  process->busy_ticks = 0;
  describe(L, message, sizeof message);
  simulation_reach_bound(simulation, message);
  if (process->is_worker)
    coord_sim_work(simulation->sim, INFINITY);
  else if (process->overruns++ ? process->overruns < MOST_OVERRUNS : process->hook != NULL)
    coord_sim_work(simulation->sim, 2);
  else
    coord_sim_exit(simulation->sim, 1);
}

static void on_tick(int number) {
  static const char stuck[] = "coord: a simulated process is stuck inside one call of Lua's "
                              "library; the bound is --max-busy\n";
  struct sim_process *process = coord_sim_data(watched->sim);
  lua_State *thread = process ? process->thread : NULL;
  if (!thread)
    return;
  if (process->waits != coord_sim_waits(watched->sim))
    process->busy_ticks = 0;
  process->waits = coord_sim_waits(watched->sim);
  bool ending = process->overruns || (process->is_worker && watched->bound[0]);
  if (++process->busy_ticks <= (ending ? 0 : watched->most_busy_ticks))
    return;
  if (process->busy_ticks > 2 * watched->most_busy_ticks + 5 * TICKS_A_SECOND)
    _exit(write(STDERR_FILENO, stuck, sizeof stuck - 1) != 0);
  if (lua_gethook(thread) != on_overrun) {
    process->hook = lua_gethook(thread);
    process->hook_mask = lua_gethookmask(thread);
    process->hook_count = lua_gethookcount(thread);
    lua_sethook(thread, on_overrun, LUA_MASKCOUNT, 1);
  }
}

static void on_stop(int number) {
  watched->signal = number;
}

void watchdog_start(struct simulation *simulation, double most_busy_seconds) {
  struct timeval tick = {0, 1000000 / TICKS_A_SECOND};
  assert(!watched);
  watched = simulation;
  simulation->most_busy_ticks = (int)ceil(fmin(most_busy_seconds, 1e7) * TICKS_A_SECOND);
  sigaction(SIGVTALRM, &(struct sigaction){.sa_handler = on_tick, .sa_flags = SA_RESTART}, before);
  for (int i = 1; i < 3; i++) /* a second signal ends the process */
    sigaction(numbers[i],
              &(struct sigaction){.sa_handler = on_stop, .sa_flags = SA_RESTART | SA_RESETHAND},
              &before[i]);
  setitimer(ITIMER_VIRTUAL, &(struct itimerval){tick, tick}, NULL);
}

void watchdog_stop(void) {
  setitimer(ITIMER_VIRTUAL, &(struct itimerval){0}, NULL);
  for (int i = 0; i < 3; i++)
    sigaction(numbers[i], &before[i], NULL);
  watched = NULL;
}

/* Lua's own resume has no upvalue and does not yield, so it can run in this call's frame. */
static int resume(lua_State *L) {
  struct sim_process *process = sim_process_of(L);
  luaL_checktype(L, 1, LUA_TTHREAD);
  lua_State *outer = process->thread; /* not L, while a hook has interrupted it */
  process->thread = lua_tothread(L, 1);
  int results = lua_tocfunction(L, lua_upvalueindex(1))(L);
  process->thread = outer;
  return results;
}

void watchdog_follow_coroutines(lua_State *L) {
  lua_getglobal(L, "coroutine");
  sim_wrap(L, "resume", resume);
  lua_pop(L, 1);
}
