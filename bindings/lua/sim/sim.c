/* Running a simulation whose processes are Lua states. */
#include "sim.h"

#include <inttypes.h>
#include <lualib.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Signals are checked after each slice of this many events. */
enum { SLICE = 4096, CANNOT_RUN = 1 };

lua_State *sim_state_new(struct sim_process *process) {
  lua_State *L = lua_newstate(sim_allocate, &process->allocator);
  if (L)
    *(struct sim_process **)lua_getextraspace(L) = process;
  return L;
}

void sim_state_open(lua_State *L) {
  struct sim_process *process = sim_process_of(L);
  luaL_openlibs(L);
  if (process == process->simulation->coordinator)
    binding_preload(L);
  else
    binding_preload_stripped(L);
  binding_add_modules(L, process->simulation->modules);
  sim_replace_order(L);
  sim_replace_system(L);
  watchdog_follow_coroutines(L);
  process->thread = L;
}

void sim_state_close(lua_State *L) {
  if (!L)
    return;
  struct sim_process *process = sim_process_of(L);
  process->thread = NULL;
  lua_setallocf(L, sim_allocate, &process->allocator); /* a memory budget may be in force */
  lua_close(L);
  process->thread = NULL; /* a finalizer may have set it */
}

static int boot(lua_State *L) {
  struct sim_process *process = sim_process_of(L);
  sim_state_open(L);
  binding_require(L, process->module);
  binding_push_value(L, process->argument);
  if (process->is_worker) { /* its arguments, without the program's name */
    lua_getfield(L, -1, "argv");
    lua_replace(L, -2);
    for (lua_Integer i = 1, count = luaL_len(L, -1); i <= count; i++) {
      lua_geti(L, -1, i + 1);
      lua_seti(L, -2, i);
    }
  }
  lua_call(L, 1, 1);
  return 1;
}

static int run_process(void *data) {
  struct sim_process *process = data;
  FILE *errors = process->is_worker ? process->simulation->streams[1] : stderr;
  lua_State *L = process->L = sim_state_new(process);
  if (!L) {
    (void)fputs("coord: out of memory\n", errors);
    return CANNOT_RUN;
  }
  process->started_at = coord_sim_now(process->simulation->sim);
  lua_pushcfunction(L, binding_traceback);
  lua_pushcfunction(L, boot);
  if (lua_pcall(L, 0, 1, 1) == LUA_OK)
    return (int)lua_tointeger(L, -1);
  (void)fputs("coord: ", errors);
  (void)fputs(lua_tostring(L, -1), errors);
  (void)fputs("\n", errors);
  return CANNOT_RUN;
}

static void end_process(void *data, int status, int signal) {
  struct sim_process *process = data;
  struct simulation *simulation = process->simulation;
  sim_state_close(process->L);
  if (process == simulation->coordinator) {
    simulation->status = signal ? 128 + signal : status;
    simulation->coordinator = NULL;
    coord_sim_halt(simulation->sim);
  }
  coord_value_free(process->argument);
  free(process);
}

coord_status sim_process_new(struct simulation *simulation, const char *module,
                             const coord_value *argument, coord_sim_program *program) {
  struct sim_process *process = calloc(1, sizeof *process);
  if (!process || coord_value_copy(argument, &process->argument) != COORD_OK) {
    free(process);
    return COORD_LIMIT;
  }
  process->simulation = simulation;
  process->module = module;
  *program = (coord_sim_program){.main = run_process, .end = end_process, .data = process};
  return COORD_OK;
}

static const char *launch(void *data, const coord_value *command, coord_sim_program *program) {
  static const char flag[] = "--as-worker";
  coord_reader reader = {command, 0};
  coord_item item = {0};
  bool read = coord_reader_find(&reader, "argv") == COORD_OK;
  for (int i = 0; i < 3 && read; i++) /* the list, the program, and its first argument */
    read = coord_reader_next(&reader, &item) == COORD_OK;
  if (!read || item.type != COORD_TYPE_STRING || item.size != strlen(flag) ||
      memcmp(item.data, flag, item.size) != 0)
    return "a command cannot be simulated: give its group a Lua function in `sim`";
  if (sim_process_new(data, "coord.main", command, program) != COORD_OK)
    return "out of memory";
  ((struct sim_process *)program->data)->is_worker = true;
  return NULL;
}

void simulation_reach_bound(struct simulation *simulation, const char *message) {
  if (simulation->bound[0])
    return;
  (void)snprintf(simulation->bound, sizeof simulation->bound, "%s", message);
  coord_sim_make_readable(simulation->sim, simulation->coordinator_pid, BOUND_DESCRIPTOR);
}

static ssize_t write_output(void *simulation, const char *data, size_t size) {
  coord_sim_write(((struct simulation *)simulation)->sim, 0, data, size);
  return (ssize_t)size;
}

static ssize_t write_error(void *simulation, const char *data, size_t size) {
  coord_sim_write(((struct simulation *)simulation)->sim, 1, data, size);
  return (ssize_t)size;
}

static void keep_record(void *data, const void *bytes, size_t size) {
  struct simulation *simulation = data;
  if ((simulation->records_room -= (int64_t)size) >= 0)
    (void)fwrite(bytes, 1, size, simulation->records);
}

static int free_simulation(lua_State *L) {
  struct simulation *simulation = lua_touserdata(L, 1);
  coord_sim_free(simulation->sim);
  for (int i = 0; i < 2; i++)
    if (simulation->streams[i])
      (void)fclose(simulation->streams[i]);
  coord_value_free(simulation->scratch);
  coord_value_free(simulation->summary);
  return 0;
}

static double number_field(lua_State *L, const char *name) {
  lua_getfield(L, 1, name);
  double number = luaL_checknumber(L, -1);
  lua_pop(L, 1);
  return number;
}

static void set_up(lua_State *L, struct simulation *simulation) {
  static cookie_write_function_t *const writers[] = {write_output, write_error};
  coord_sim_program program;
  lua_getfield(L, 1, "seed");
  simulation->seed = luaL_checkinteger(L, -1);
  coord_sim_options options = {sizeof options,
                               (uint64_t)simulation->seed,
                               number_field(L, "latency"),
                               number_field(L, "bandwidth"),
                               number_field(L, "delay_chance"),
                               number_field(L, "delay"),
                               launch,
                               simulation,
                               simulation->records ? keep_record : NULL};
  binding_check(L, coord_sim_new(&options, &simulation->sim));
  for (int i = 0; i < 2; i++) {
    FILE *stream = fopencookie(simulation, "w", (cookie_io_functions_t){.write = writers[i]});
    if (!(simulation->streams[i] = stream))
      binding_raise(L, COORD_LIMIT, "out of memory");
    (void)setvbuf(stream, NULL, _IONBF, 0);
  }
  binding_check(L, coord_value_new(&simulation->scratch));
  binding_write_value(L, 1, simulation->scratch, false);
  binding_check(
      L, sim_process_new(simulation, "coord.sim.coordinator", simulation->scratch, &program));
  coord_status status = coord_sim_start(simulation->sim, 0, &program, &simulation->coordinator_pid);
  if (status != COORD_OK)
    end_process(program.data, 0, 0);
  binding_check(L, status);
  simulation->coordinator = program.data;
}

/* After --max-events is reached, the coordinator gets as many events again, and ten million more,
 * in which to end the run. */
static void run_to_end(struct simulation *simulation, double most_events) {
  char message[sizeof simulation->bound];
  for (uint64_t events = SLICE; simulation->coordinator; events += SLICE) {
    if (coord_sim_run(simulation->sim, INFINITY, events) == COORD_SIM_IDLE)
      return;
    if (simulation->signal)
      coord_sim_make_readable(simulation->sim, simulation->coordinator_pid, SIGNAL_DESCRIPTOR);
    if ((double)events > 2 * most_events + 1e7)
      return;
    if ((double)events > most_events && simulation->coordinator) {
      (void)snprintf(message, sizeof message,
                     "the run has not ended after %.0f events; the bound is --max-events",
                     most_events);
      simulation_reach_bound(simulation, message);
    }
  }
}

static int run(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTABLE);
  double most_events = number_field(L, "max_events");
  double most_busy = number_field(L, "max_busy");
  const luaL_Stream *records = luaL_testudata(L, 2, LUA_FILEHANDLE);
  lua_Integer room = luaL_optinteger(L, 3, 0);
  struct simulation *simulation = lua_newuserdatauv(L, sizeof *simulation, 0);
  *simulation = (struct simulation){.modules = binding_main_modules(L), .status = CANNOT_RUN};
  simulation->records = records ? records->f : NULL;
  simulation->records_room = room;
  binding_set_metamethod(L, "__close", free_simulation);
  lua_toclose(L, -1);
  set_up(L, simulation);
  watchdog_start(simulation, most_busy);
  run_to_end(simulation, most_events);
  watchdog_stop();
  lua_pushinteger(L, simulation->status);
  binding_push_value(L, simulation->summary);
  lua_pushstring(L, simulation->bound[0] ? simulation->bound : NULL);
  return 3;
}

int binding_open_simulator(lua_State *L) {
  lua_newtable(L);
  lua_pushcfunction(L, run);
  lua_setfield(L, -2, "run");
  luaL_setfuncs(L, sim_seed_functions, 0);
  return 1;
}
