/* The module `coord.sim.world`: what a simulated process can do to the world around it. */
#include "sim.h"

static uint32_t host_at(lua_State *L, int index) {
  lua_Integer host = luaL_checkinteger(L, index);
  luaL_argcheck(L, host >= 0 && host < UINT32_MAX, index, "not a host");
  return (uint32_t)host;
}

/* Writes the value at `index` into the simulation's scratch value, so that an error leaks
 * nothing. */
static coord_value *write_value(lua_State *L, int index) {
  coord_value *scratch = sim_process_of(L)->simulation->scratch;
  binding_write_value(L, index, scratch, false);
  return scratch;
}

static int start(lua_State *L, const char *module) {
  coord_sim_program program;
  int64_t pid = 0;
  uint32_t host = host_at(L, 1);
  binding_check(
      L, sim_process_new(sim_process_of(L)->simulation, module, write_value(L, 2), &program));
  coord_status status = coord_sim_start(sim_of(L), host, &program, &pid);
  if (status != COORD_OK)
    program.end(program.data, 0, 0);
  binding_check(L, status);
  lua_pushinteger(L, pid);
  return 1;
}

static int start_agent(lua_State *L) {
  return start(L, "coord.sim.agent");
}

static int start_program(lua_State *L) {
  return start(L, "coord.sim.program");
}

static int stall(lua_State *L) {
  lua_pushboolean(L, coord_sim_stall(sim_of(L), luaL_checkinteger(L, 1), luaL_checknumber(L, 2)));
  return 1;
}

static int crash(lua_State *L) {
  lua_pushboolean(L, coord_sim_crash(sim_of(L), host_at(L, 1)));
  return 1;
}

static int partition(lua_State *L) {
  lua_pushboolean(L, coord_sim_partition(sim_of(L), host_at(L, 1), luaL_checknumber(L, 2)));
  return 1;
}

static int cut(lua_State *L) {
  lua_pushboolean(L,
                  coord_sim_cut(sim_of(L), host_at(L, 1), host_at(L, 2), luaL_checknumber(L, 3)));
  return 1;
}

static int reset(lua_State *L) {
  lua_pushboolean(L, coord_sim_reset(sim_of(L), host_at(L, 1), host_at(L, 2)));
  return 1;
}

static int delay(lua_State *L) {
  lua_pushboolean(L, coord_sim_delay(sim_of(L), luaL_checknumber(L, 1)));
  return 1;
}

static int draw(lua_State *L) {
  lua_pushnumber(L, coord_sim_random(sim_of(L)));
  return 1;
}

static int count(lua_State *L) {
  coord_sim_totals totals = coord_sim_count(sim_of(L));
  lua_pushnumber(L, totals.progressed);
  lua_pushnumber(L, totals.lived > 0 ? totals.waited / totals.lived : 0);
  lua_pushinteger(L, (lua_Integer)totals.events);
  return 3;
}

static int traffic(lua_State *L) {
  coord_sim_traffic counts = coord_sim_count_traffic(sim_of(L));
  lua_pushinteger(L, (lua_Integer)counts.messages);
  lua_pushinteger(L, (lua_Integer)counts.coordinator_messages);
  lua_pushinteger(L, (lua_Integer)counts.coordinator_bytes);
  return 3;
}

static int expectant(lua_State *L) {
  lua_pushboolean(L, coord_sim_has_pending(sim_of(L), luaL_checknumber(L, 1)));
  return 1;
}

static int bound(lua_State *L) {
  const char *message = sim_process_of(L)->simulation->bound;
  lua_pushstring(L, message[0] ? message : NULL);
  return 1;
}

static int sum_up(lua_State *L) {
  struct simulation *simulation = sim_process_of(L)->simulation;
  coord_value *summary = NULL;
  binding_check(L, coord_value_copy(write_value(L, 1), &summary));
  coord_value_free(simulation->summary);
  simulation->summary = summary;
  return 0;
}

int sim_open_world(lua_State *L) {
  static const luaL_Reg functions[] = {{"start_agent", start_agent},
                                       {"start_program", start_program},
                                       {"stall", stall},
                                       {"crash", crash},
                                       {"partition", partition},
                                       {"cut", cut},
                                       {"reset", reset},
                                       {"delay", delay},
                                       {"random", draw},
                                       {"count", count},
                                       {"traffic", traffic},
                                       {"expectant", expectant},
                                       {"bound", bound},
                                       {"sum_up", sum_up},
                                       {NULL, NULL}};
  luaL_newlib(L, functions);
  binding_set_integer(L, "seed", sim_process_of(L)->simulation->seed);
  binding_set_integer(L, "bound_descriptor", BOUND_DESCRIPTOR);
  return 1;
}
