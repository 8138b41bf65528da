/* Code that never waits stops the virtual clock, so only the real one can end it. A timer of CPU
 * time sees which process is running; when one has gone on too long without a wait, a hook finds
 * where it is. Signals belong to a whole process, so the simulation that they concern is global. */
#include "sim.h"

#include <math.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

enum { TICKS_A_SECOND = 20, MOST_OVERRUNS = 100 };

static struct simulation *watched;
static struct sigaction before[3];
static const int numbers[] = {SIGVTALRM, SIGINT, SIGTERM};

static void describe(lua_State *L, char *words, size_t size) {
  const struct guest *guest = guest_of(L);
  coord_reader reader = {guest->argument, 0};
  coord_item name = {.data = "main", .size = strlen("main")};
  char place[LUA_IDSIZE + 24] = "";
  lua_Debug frame;
  if (guest->launched && coord_reader_find(&reader, "env") == COORD_OK &&
      coord_reader_find(&reader, "COORD_NAME") == COORD_OK)
    (void)coord_reader_next(&reader, &name);
  for (int level = 0; !place[0] && lua_getstack(L, level, &frame); level++)
    if (lua_getinfo(L, "Sl", &frame) && frame.source[0] == '@')
      (void)snprintf(place, sizeof place, " (%s:%d)", frame.short_src, frame.currentline);
  (void)snprintf(words, size, "%.*s computed for %g s without waiting%s; the bound is --max-busy",
                 (int)name.size, name.data,
                 (double)guest->simulation->most_busy_ticks / TICKS_A_SECOND, place);
}

/* A worker stands still from now on. The coordinator is needed to end the run: its own tasks get
 * turns while `main` computes, and the clock is moved on for them. */
static void on_overrun(lua_State *L, lua_Debug *unused) {
  struct guest *guest = guest_of(L);
  struct simulation *simulation = guest->simulation;
  char words[sizeof simulation->bound];
  lua_sethook(L, guest->hook, guest->hook_mask, guest->hook_count);
  guest->busy_ticks = 0;
  describe(L, words, sizeof words);
  simulation_bound(simulation, words);
  if (guest->launched)
    coord_sim_work(simulation->sim, INFINITY);
  else if (guest->overruns++ ? guest->overruns < MOST_OVERRUNS : guest->hook != NULL)
    coord_sim_work(simulation->sim, 2);
  else
    coord_sim_exit(simulation->sim, 1);
}

static void on_tick(int number) {
  static const char stuck[] = "coord: a simulated process is stuck inside one call of Lua's "
                              "library; the bound is --max-busy\n";
  struct guest *guest = coord_sim_data(watched->sim);
  lua_State *thread = guest ? guest->thread : NULL;
  if (!thread)
    return;
  if (guest->waits != coord_sim_waits(watched->sim))
    guest->busy_ticks = 0;
  guest->waits = coord_sim_waits(watched->sim);
  bool ending = guest->overruns || (guest->launched && watched->bound[0]);
  if (++guest->busy_ticks <= (ending ? 0 : watched->most_busy_ticks))
    return;
  if (guest->busy_ticks > 2 * watched->most_busy_ticks + 5 * TICKS_A_SECOND)
    _exit(write(STDERR_FILENO, stuck, sizeof stuck - 1) != 0);
  if (lua_gethook(thread) != on_overrun) {
    guest->hook = lua_gethook(thread);
    guest->hook_mask = lua_gethookmask(thread);
    guest->hook_count = lua_gethookcount(thread);
    lua_sethook(thread, on_overrun, LUA_MASKCOUNT, 1);
  }
}

static void on_stop(int number) {
  watched->signal = number;
}

void watchdog_start(struct simulation *simulation, double most_busy_seconds) {
  struct timeval tick = {0, 1000000 / TICKS_A_SECOND};
  watched = simulation;
  simulation->most_busy_ticks = (int)ceil(fmin(most_busy_seconds, 1e7) * TICKS_A_SECOND);
  sigaction(SIGVTALRM, &(struct sigaction){.sa_handler = on_tick, .sa_flags = SA_RESTART}, before);
  for (int i = 1; i < 3; i++) /* a second one ends the process */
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
  struct guest *guest = guest_of(L);
  luaL_checktype(L, 1, LUA_TTHREAD);
  lua_State *outer = guest->thread; /* not L, while a hook has interrupted it */
  guest->thread = lua_tothread(L, 1);
  int results = lua_tocfunction(L, lua_upvalueindex(1))(L);
  guest->thread = outer;
  return results;
}

void watchdog_follow_coroutines(lua_State *L) {
  lua_getglobal(L, "coroutine");
  sim_wrap(L, "resume", resume);
  lua_pop(L, 1);
}
