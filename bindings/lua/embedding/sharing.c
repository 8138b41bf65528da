/* Lua workers that share a process. Each has a state of its own, which runs `coord.worker.sharing`.
 * The process's first state only owns those states, and closes the remaining ones at its end. */
#include "attachment.h"
#include "sim/sim.h"
#include "sys/stacks.h"

#include <assert.h>
#include <lualib.h>

struct shared_process {
  struct sim_process *simulated;   /* NULL in a real run */
  const coord_lua_module *modules; /* the application's, in a real run */
  size_t count, running;
  struct followed_worker workers[];
};

static int boot(lua_State *L) {
  coord_client *client = lua_touserdata(L, 1);
  const struct shared_process *process = lua_touserdata(L, 2);
  if (process->simulated) {
    sim_state_open(L);
  } else {
    luaL_openlibs(L);
    stacks_follow_coroutines(L);
    binding_preload_stripped(L);
    binding_add_modules(L, process->modules);
  }
  struct attachment *attachment = attachment_find(L);
  attachment_prepare(L, attachment);
  attachment->client = client;
  attachment->borrowed = true;
  binding_require(L, "coord.worker.sharing");
  lua_call(L, 0, 0);
  return 0;
}

static void close_state(struct shared_process *process, size_t index) {
  lua_State *L = process->workers[index].L;
  if (process->simulated)
    sim_state_close(L);
  else if (L)
    lua_close(L);
  process->workers[index].L = NULL;
}

static void run_worker(coord_client *client, size_t index, void *data) {
  struct shared_process *process = data;
  assert(index < process->count && !process->workers[index].L);
  struct sim_process *simulated = process->simulated;
  FILE *errors = simulated ? simulated->simulation->streams[1] : stderr;
  lua_State *L = process->workers[index].L = simulated ? sim_state_new(simulated) : luaL_newstate();
  if (!L) {
    (void)fputs("coord: out of memory\n", errors);
    return;
  }
  lua_pushcfunction(L, boot);
  lua_pushlightuserdata(L, client);
  lua_pushlightuserdata(L, process);
  if (lua_pcall(L, 2, 0, 0) != LUA_OK)
    (void)fprintf(errors, "coord: %s\n", lua_isstring(L, -1) ? lua_tostring(L, -1) : "it failed");
  close_state(process, index);
}

/* Tells the signal handler, or the simulator's watchdog, which coroutine runs after a switch
 * between workers. */
static void on_switch(size_t index, void *data) {
  struct shared_process *process = data;
  if (!process->simulated) {
    stacks_turn(index);
    return;
  }
  process->workers[process->running].thread = process->simulated->thread;
  process->simulated->thread = process->workers[index].thread;
  process->running = index;
}

static int close_all(lua_State *L) {
  struct shared_process *process = lua_touserdata(L, 1);
  for (size_t i = 0; i < process->count; i++)
    close_state(process, i);
  if (!process->simulated)
    stacks_listen(NULL, 0);
  return 0;
}

int binding_share(lua_State *L) {
  const char *ranks = luaL_checkstring(L, 1);
  struct sim_process *simulated = lua_getallocf(L, NULL) == sim_allocate ? sim_process_of(L) : NULL;
  size_t count = 1;
  for (const char *at = ranks; *at; at++)
    count += *at == ',';
  struct shared_process *process =
      lua_newuserdatauv(L, sizeof *process + count * sizeof *process->workers, 0);
  *process = (struct shared_process){simulated, binding_main_modules(L), count, 0};
  for (size_t i = 0; i < count; i++)
    process->workers[i] = (struct followed_worker){0};
  binding_set_metamethod(L, "__gc", close_all);
  coord_workers workers = {sizeof workers, ranks, run_worker, on_switch, process};
  if (!simulated)
    stacks_listen(process->workers, count);
  binding_check(L, coord_workers_run(&workers));
  return 0;
}
