/* Lua under the simulator. Each simulated process has a Lua state of its own, which runs the same
 * scripts as a real one. The difference is that Lua's library and `coord.sys` act on the simulated
 * world, and give the same results on every run of a seed. */
#ifndef LUA_SIM_H
#define LUA_SIM_H

#include "allocator.h"

#include <coord/sim.h>

#include <signal.h>
#include <stdio.h>

/* sim.c */

/* The virtual descriptors on which the coordinator waits for a signal, and for a bound such as
 * --max-events to be reached. */
enum { SIGNAL_DESCRIPTOR = -2, BOUND_DESCRIPTOR = -3 };

struct simulation {
  coord_sim *sim;
  lua_Integer seed;
  const coord_lua_module *modules; /* the application's, or NULL */
  FILE *streams[2];                /* they write to the output of the process that is running */
  FILE *records;                   /* the file of trace records, or NULL */
  int64_t records_room;
  int64_t coordinator_pid;
  struct sim_process *coordinator; /* NULL once it has ended */
  int status;
  char bound[512]; /* the message about the first bound that was reached */
  coord_value *scratch;
  coord_value *summary; /* the coordinator's summary of the run */

  /* Shared with signal handlers. */
  volatile sig_atomic_t signal;
  int most_busy_ticks;
};

/* A simulated process that runs Lua. It calls the function that `module` returns, with
 * `argument`. */
struct sim_process {
  struct sim_allocator allocator;
  struct simulation *simulation;
  lua_State *L;
  const char *module;
  coord_value *argument; /* for a worker, its command */
  bool is_worker;
  double started_at;

  /* watchdog.c */
  lua_State *volatile thread; /* the coroutine that is running */
  uint64_t waits;
  int busy_ticks, overruns;
  lua_Hook hook;
  int hook_mask, hook_count;
};

static inline struct sim_process *sim_process_of(lua_State *L) {
  return *(struct sim_process **)lua_getextraspace(L);
}

static inline coord_sim *sim_of(lua_State *L) {
  return sim_process_of(L)->simulation->sim;
}

/* Copies `argument`. Fails with LIMIT. */
coord_status sim_process_new(struct simulation *simulation, const char *module,
                             const coord_value *argument, coord_sim_program *program);

/* A new Lua state in the process, or NULL if there is no memory. */
lua_State *sim_state_new(struct sim_process *process);

/* Opens Lua's library in its simulated form, and makes the modules available. Raises. */
void sim_state_open(lua_State *L);

/* Closes a state, which may be NULL or may have been killed in the middle of a call. */
void sim_state_close(lua_State *L);

/* Tells the coordinator that a bound is reached. Only the first call has an effect. */
void simulation_reach_bound(struct simulation *simulation, const char *message);

/* world.c: the module `coord.sim.world`, which types/sim.lua describes. */
int sim_open_world(lua_State *L);

/* order.c: replaces the functions of Lua's library whose results depend on addresses or time. */
void sim_replace_order(lua_State *L);

/* Like luaL_tolstring, but shows an object's serial number in place of its address. */
const char *sim_to_text(lua_State *L, int index, size_t *size);

/* system.c: replaces the functions that reach the operating system. */
void sim_replace_system(lua_State *L);

/* Replaces the field `name` of the table on top of the stack by `function`, whose upvalue is the
 * old value. */
void sim_wrap(lua_State *L, const char *name, lua_CFunction function);

/* Calls that upvalue with the whole stack as arguments, and returns the number of results. */
int sim_call_wrapped(lua_State *L);

/* watchdog.c: ends code that never waits, and catches the signals that stop a simulation. */
void watchdog_start(struct simulation *simulation, double most_busy_seconds);
void watchdog_stop(void);
void watchdog_follow_coroutines(lua_State *L);

/* seeds.c: the functions that run seeds in parallel. */
extern const luaL_Reg sim_seed_functions[];

#endif
