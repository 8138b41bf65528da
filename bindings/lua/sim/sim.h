/* Lua under the simulator. Each simulated process has a Lua state of its own, which runs the same
 * scripts as a real one; what differs is that Lua's library and `coord.sys` reach the simulated
 * world, and give the same answers on every run. */
#ifndef LUA_SIM_H
#define LUA_SIM_H

#include "mold.h"

#include <coord/sim.h>

#include <signal.h>
#include <stdio.h>

/* sim_modules.c: coord's own modules, in the form that costs a state least. */

/* Pushes what `sim_use_modules` needs; it serves for as long as it is on the stack. */
const struct sim_module *sim_gather_modules(lua_State *L);
void sim_use_modules(lua_State *L, const struct sim_module *modules);

/* Loads those that every worker needs. */
void sim_load_worker(lua_State *L);

/* sim.c */

/* The descriptors on which the coordinator waits for signals, and for a bound to be reached. */
enum { SIGNAL_DESCRIPTOR = -2, BOUND_DESCRIPTOR = -3 };

struct simulation {
  coord_sim *sim;
  lua_Integer seed;
  struct heap_source memory;
  const struct sim_module *modules;
  struct mold *mold; /* of workers and agents */
  FILE *streams[2];  /* lead to those of the process that is running */
  FILE *records;     /* of a trace, or NULL */
  int64_t records_room;
  int64_t coordinator;
  struct guest *first; /* the coordinator, until it ends */
  int status;
  char bound[512]; /* the first that was reached, in words */
  coord_value *scratch;
  coord_value *summary; /* what the coordinator has said of the run */

  /* Shared with signal handlers. */
  volatile sig_atomic_t signal;
  int most_busy_ticks;
};

/* A simulated process that runs Lua: it calls the function that `module` returns with `argument`.
 */
struct guest {
  struct heap heap;
  struct simulation *simulation;
  lua_State *L;
  const char *module;
  coord_value *argument; /* for a worker, its command */
  bool launched;
  double born;

  /* sim_watchdog.c */
  lua_State *volatile thread; /* the coroutine that is running */
  uint64_t waits;
  int busy_ticks, overruns;
  lua_Hook hook;
  int hook_mask, hook_count;
};

static inline struct guest *guest_of(lua_State *L) {
  return *(struct guest **)lua_getextraspace(L);
}

/* Takes a copy of `argument`. Fails with LIMIT. */
coord_status guest_new(struct simulation *simulation, const char *module,
                       const coord_value *argument, coord_sim_program *program);

/* Tells the coordinator, unless another bound has been reached before. */
void simulation_bound(struct simulation *simulation, const char *words);

/* What `coord.engine.simulator()` returns; types/sim.lua describes it, and the next. */
int sim_open_simulator(lua_State *L);

/* sim_world.c: the module `coord.sim.world`. */
int sim_open_world(lua_State *L);

/* sim_order.c: replaces what in Lua's library depends on addresses. */
void sim_tame_order(lua_State *L);

/* Gives `math.random` a new seed: in a simulation, the next of that. */
void sim_seed_random(lua_State *L);

/* As luaL_tolstring, but with no address. */
const char *sim_to_text(lua_State *L, int index, size_t *size);

/* sim_system.c: replaces what reaches the operating system. */
void sim_tame_system(lua_State *L);

/* Puts `function` in the table on top of the stack, with what it replaces as its upvalue. */
void sim_wrap(lua_State *L, const char *name, lua_CFunction function);

/* Calls that upvalue with all that is on the stack, and returns the number of its results. */
int sim_call_wrapped(lua_State *L);

/* sim_watchdog.c: ends code that never waits, and takes the signals that stop a simulation. */
void watchdog_start(struct simulation *simulation, double most_busy_seconds);
void watchdog_stop(void);
void watchdog_follow_coroutines(lua_State *L);

/* sim_batch.c: adds the functions with which seeds run side by side. */
void sim_add_batch_functions(lua_State *L);

#endif
