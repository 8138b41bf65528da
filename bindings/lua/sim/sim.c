/* Running a simulation whose processes are Lua states. */
#include "sim.h"

#include <inttypes.h>
#include <lualib.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Signals are looked for between slices of this many events. */
enum { SLICE = 4096, CANNOT_RUN = 1 };

static void open_libraries(lua_State *L) {
  const struct guest *guest = guest_of(L);
  heap_prepare(L);
  luaL_openlibs(L);
  if (guest == guest->simulation->first)
    binding_preload(L);
  else
    sim_use_modules(L, guest->simulation->modules);
  sim_tame_order(L);
  sim_tame_system(L);
  watchdog_follow_coroutines(L);
}

/* Does what every worker would do first. */
static int prepare_mold(lua_State *L) {
  *(struct guest **)lua_getextraspace(L) = lua_touserdata(L, 1);
  open_libraries(L);
  sim_load_worker(L);
  return 0;
}

static int boot(lua_State *L) {
  struct guest *guest = guest_of(L);
  if (guest == guest->simulation->first)
    open_libraries(L);
  guest->thread = L;
  sim_seed_random(L);
  lua_getglobal(L, "require");
  lua_pushstring(L, guest->module);
  lua_call(L, 1, 1);
  binding_push_value(L, guest->argument);
  if (guest->launched) { /* its arguments, without the program's name */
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

static int run_guest(void *data) {
  struct guest *guest = data;
  FILE *errors = guest->launched ? guest->simulation->streams[1] : stderr;
  lua_State *L = guest->L = guest == guest->simulation->first
                                ? lua_newstate(heap_allocate, &guest->heap)
                                : mold_cast(guest->simulation->mold, &guest->heap);
  if (!L) {
    (void)fputs("coord: out of memory\n", errors);
    return CANNOT_RUN;
  }
  *(struct guest **)lua_getextraspace(L) = guest;
  guest->born = coord_sim_now(guest->simulation->sim);
  lua_pushcfunction(L, binding_traceback);
  lua_pushcfunction(L, boot);
  if (lua_pcall(L, 0, 1, 1) == LUA_OK)
    return (int)lua_tointeger(L, -1);
  (void)fputs("coord: ", errors);
  (void)fputs(lua_tostring(L, -1), errors);
  (void)fputs("\n", errors);
  return CANNOT_RUN;
}

static void end_guest(void *data, int status, int signal) {
  struct guest *guest = data;
  struct simulation *simulation = guest->simulation;
  heap_close(&guest->heap, guest->L);
  if (guest == simulation->first) {
    simulation->status = signal ? 128 + signal : status;
    simulation->first = NULL;
    coord_sim_halt(simulation->sim);
  }
  coord_value_free(guest->argument);
  free(guest);
}

static void warm_guest(void *guest) {
  heap_warm(&((struct guest *)guest)->heap);
}

coord_status guest_new(struct simulation *simulation, const char *module,
                       const coord_value *argument, coord_sim_program *program) {
  struct guest *guest = calloc(1, sizeof *guest);
  if (!guest || coord_value_copy(argument, &guest->argument) != COORD_OK) {
    free(guest);
    return COORD_LIMIT;
  }
  guest->heap.source = &simulation->memory;
  guest->simulation = simulation;
  guest->module = module;
  *program = (coord_sim_program){run_guest, end_guest, guest, warm_guest};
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
  if (guest_new(data, "coord.main", command, program) != COORD_OK)
    return "out of memory";
  ((struct guest *)program->data)->launched = true;
  return NULL;
}

void simulation_bound(struct simulation *simulation, const char *words) {
  if (simulation->bound[0])
    return;
  (void)snprintf(simulation->bound, sizeof simulation->bound, "%s", words);
  coord_sim_post(simulation->sim, simulation->coordinator, BOUND_DESCRIPTOR);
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
  mold_free(simulation->mold);
  heap_source_free(&simulation->memory);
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
  struct guest anyone = {.simulation = simulation, .launched = true};
  mold_make(L, prepare_mold, &anyone, &simulation->mold);
  binding_check(L, coord_value_new(&simulation->scratch));
  binding_write_value(L, 1, simulation->scratch, false);
  binding_check(L, guest_new(simulation, "coord.sim.coordinator", simulation->scratch, &program));
  coord_status status = coord_sim_start(simulation->sim, 0, &program, &simulation->coordinator);
  if (status != COORD_OK)
    end_guest(program.data, 0, 0);
  binding_check(L, status);
  simulation->first = program.data;
}

/* Past the bound on events the coordinator has as many again, and a floor, to end the run in. */
static void run_to_end(struct simulation *simulation, double most_events) {
  char words[sizeof simulation->bound];
  for (uint64_t events = SLICE; simulation->first; events += SLICE) {
    if (coord_sim_run(simulation->sim, INFINITY, events) == COORD_SIM_IDLE)
      return;
    heap_source_advise(&simulation->memory);
    if (simulation->signal)
      coord_sim_post(simulation->sim, simulation->coordinator, SIGNAL_DESCRIPTOR);
    if ((double)events > 2 * most_events + 1e7)
      return;
    if ((double)events > most_events && simulation->first) {
      (void)snprintf(words, sizeof words,
                     "the run has not ended after %.0f events; the bound is --max-events",
                     most_events);
      simulation_bound(simulation, words);
    }
  }
}

static int run(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTABLE);
  double most_events = number_field(L, "max_events");
  double most_busy = number_field(L, "max_busy");
  const luaL_Stream *records = luaL_testudata(L, 2, LUA_FILEHANDLE);
  lua_Integer room = luaL_optinteger(L, 3, 0);
  const struct sim_module *modules = sim_gather_modules(L);
  struct simulation *simulation = lua_newuserdatauv(L, sizeof *simulation, 0);
  *simulation = (struct simulation){.modules = modules, .status = CANNOT_RUN};
  simulation->records = records ? records->f : NULL;
  simulation->records_room = room;
  lua_createtable(L, 0, 1);
  lua_pushcfunction(L, free_simulation);
  lua_setfield(L, -2, "__close");
  lua_setmetatable(L, -2);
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

int sim_open_simulator(lua_State *L) {
  lua_newtable(L);
  lua_pushcfunction(L, run);
  lua_setfield(L, -2, "run");
  sim_add_batch_functions(L);
  return 1;
}
