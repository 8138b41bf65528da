/* A simulated process's replacements for the operating system: its clocks, environment, standard
 * streams and exit. Files are real, and relative paths start from its own working directory. */
#include "sim.h"

#include <math.h>
#include <string.h>
#include <unistd.h>

/* Every simulation begins on 1 January 2000, at 00:00 UTC. */
#define EPOCH 946684800

void sim_wrap(lua_State *L, const char *name, lua_CFunction function) {
  lua_getfield(L, -1, name);
  lua_pushcclosure(L, function, 1);
  lua_setfield(L, -2, name);
}

int sim_call_wrapped(lua_State *L) {
  lua_pushvalue(L, lua_upvalueindex(1));
  lua_insert(L, 1);
  lua_call(L, lua_gettop(L) - 1, LUA_MULTRET);
  return lua_gettop(L);
}

/* Pushes a string from a worker's command: `field`, or with `key` an entry of that. */
static bool push_from_command(lua_State *L, const char *field, const char *key) {
  coord_reader reader = {sim_process_of(L)->argument, 0};
  coord_item item;
  bool found = sim_process_of(L)->is_worker && coord_reader_find(&reader, field) == COORD_OK &&
               (!key || coord_reader_find(&reader, key) == COORD_OK) &&
               coord_reader_next(&reader, &item) == COORD_OK && item.type == COORD_TYPE_STRING;
  if (found)
    lua_pushlstring(L, item.data, item.size);
  return found;
}

static const char set_variables[] = "coord.environment";

static int set_environment(lua_State *L) {
  luaL_getsubtable(L, LUA_REGISTRYINDEX, set_variables);
  lua_pushvalue(L, 2);
  lua_setfield(L, -2, luaL_checkstring(L, 1));
  return 0;
}

static int get_environment(lua_State *L) {
  const char *name = luaL_checkstring(L, 1);
  luaL_getsubtable(L, LUA_REGISTRYINDEX, set_variables);
  if (lua_getfield(L, -1, name) != LUA_TNIL)
    return 1;
  lua_settop(L, 1);
  return push_from_command(L, "env", name) ? 1 : sim_call_wrapped(L);
}

static void resolve_path(lua_State *L, int index) {
  if (lua_type(L, index) != LUA_TSTRING || lua_tostring(L, index)[0] == '/' ||
      !push_from_command(L, "cwd", NULL))
    return;
  lua_pushfstring(L, "%s/%s", lua_tostring(L, -1), lua_tostring(L, index));
  lua_replace(L, index);
  lua_pop(L, 1);
}

static int with_path(lua_State *L) {
  resolve_path(L, 1);
  return sim_call_wrapped(L);
}

static int with_two_paths(lua_State *L) {
  resolve_path(L, 2);
  return with_path(L);
}

static int refuse_command(lua_State *L) {
  binding_raise(L, COORD_INVALID, "a simulated process cannot run a command");
}

static int end_process(lua_State *L) {
  int status = lua_isboolean(L, 1) ? !lua_toboolean(L, 1) : (int)luaL_optinteger(L, 1, 0);
  coord_sim_exit(sim_of(L), status);
  return 0;
}

static int process_time(lua_State *L) {
  lua_pushnumber(L, coord_client_now(NULL) - sim_process_of(L)->started_at);
  return 1;
}

static int calendar_time(lua_State *L) {
  if (!lua_isnoneornil(L, 1))
    return sim_call_wrapped(L);
  lua_pushinteger(L, EPOCH + (lua_Integer)coord_client_now(NULL));
  return 1;
}

/* coord's own scripts see the real date: they name the run directory after it. */
static int calendar_date(lua_State *L) {
  lua_Debug caller;
  bool own = lua_getstack(L, 1, &caller) && lua_getinfo(L, "S", &caller) &&
             strncmp(caller.source, "=[coord", strlen("=[coord")) == 0;
  if (lua_isnoneornil(L, 2) && !own) {
    lua_settop(L, 1);
    lua_pushinteger(L, EPOCH + (lua_Integer)coord_client_now(NULL));
  }
  return sim_call_wrapped(L);
}

static int print_line(lua_State *L) {
  int count = lua_gettop(L);
  luaL_Buffer line;
  luaL_buffinit(L, &line);
  for (int i = 1; i <= count; i++) {
    luaL_addstring(&line, i > 1 ? "\t" : "");
    sim_to_text(L, i, NULL);
    luaL_addvalue(&line);
  }
  luaL_addchar(&line, '\n');
  if (sim_process_of(L)->is_worker)
    coord_sim_write(sim_of(L), 0, luaL_buffaddr(&line), luaL_bufflen(&line));
  else
    (void)fwrite(luaL_buffaddr(&line), 1, luaL_bufflen(&line), stdout);
  return 0;
}

/* All simulated processes share the two streams, so those must stay unbuffered. */
static int set_buffering(lua_State *L) {
  const luaL_Stream *file = luaL_checkudata(L, 1, LUA_FILEHANDLE);
  FILE *const *streams = sim_process_of(L)->simulation->streams;
  return file->f == streams[0] || file->f == streams[1] ? luaL_fileresult(L, 1, NULL)
                                                        : sim_call_wrapped(L);
}

static void take_streams(lua_State *L) {
  static const char *const names[] = {"stdout", "stderr"};
  for (int i = 0; i < 2; i++, lua_pop(L, 1)) {
    lua_getfield(L, -1, names[i]);
    ((luaL_Stream *)lua_touserdata(L, -1))->f = sim_process_of(L)->simulation->streams[i];
  }
  luaL_getmetatable(L, LUA_FILEHANDLE);
  lua_getfield(L, -1, "__index");
  sim_wrap(L, "setvbuf", set_buffering);
  lua_pop(L, 2);
}

static int identity(lua_State *L) {
  lua_pushinteger(L, coord_sim_pid(sim_of(L)));
  lua_pushinteger(L, geteuid());
  lua_pushliteral(L, "sim");
  return 3;
}

static int virtual_time(lua_State *L) {
  lua_pushnumber(L, coord_sim_now(sim_of(L)));
  return 1;
}

static int pause_for(lua_State *L) {
  coord_sim_work(sim_of(L), luaL_checknumber(L, 1));
  return 0;
}

static int defer_stop(lua_State *L) {
  coord_sim_defer_stop(sim_of(L));
  return 0;
}

static int send_signal(lua_State *L) {
  lua_pushboolean(
      L, coord_sim_signal(sim_of(L), luaL_checkinteger(L, 1), (int)luaL_checkinteger(L, 2)));
  return 1;
}

static int catch_signals(lua_State *L) {
  lua_pushinteger(L, SIGNAL_DESCRIPTOR);
  return 1;
}

static int read_some(lua_State *L) {
  struct simulation *simulation = sim_process_of(L)->simulation;
  if (luaL_checkinteger(L, 1) != SIGNAL_DESCRIPTOR)
    return sim_call_wrapped(L);
  char number = (char)simulation->signal;
  simulation->signal = 0;
  lua_pushlstring(L, &number, number != 0);
  return 1;
}

static int do_nothing(lua_State *L) {
  return 0;
}

static int open_sys(lua_State *L) {
  static const luaL_Reg functions[] = {{"identity", identity},
                                       {"time", virtual_time},
                                       {"pause", pause_for},
                                       {"defer_stop", defer_stop},
                                       {"setenv", set_environment},
                                       {"kill", send_signal},
                                       {"spawn", refuse_command},
                                       {"catch_signals", catch_signals},
                                       {"claim", do_nothing},
                                       {"raise_file_limit", do_nothing},
                                       {NULL, NULL}};
  binding_open_sys(L);
  luaL_setfuncs(L, functions, 0);
  sim_wrap(L, "read", read_some);
  return 1;
}

void sim_replace_system(lua_State *L) {
  static const luaL_Reg of_os[] = {
      {"clock", process_time}, {"execute", refuse_command}, {"exit", end_process}, {NULL, NULL}};
  static const luaL_Reg modules[] = {
      {"coord.sys", open_sys}, {"coord.sim.world", sim_open_world}, {NULL, NULL}};
  lua_register(L, "print", print_line);
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
  luaL_setfuncs(L, modules, 0);
  lua_pushglobaltable(L);
  sim_wrap(L, "loadfile", with_path);
  sim_wrap(L, "dofile", with_path);

  lua_getglobal(L, "os");
  luaL_setfuncs(L, of_os, 0);
  sim_wrap(L, "time", calendar_time);
  sim_wrap(L, "date", calendar_date);
  sim_wrap(L, "getenv", get_environment);
  sim_wrap(L, "remove", with_path);
  sim_wrap(L, "rename", with_two_paths);

  lua_getglobal(L, "io");
  sim_wrap(L, "popen", refuse_command);
  sim_wrap(L, "open", with_path);
  sim_wrap(L, "lines", with_path);
  sim_wrap(L, "input", with_path);
  sim_wrap(L, "output", with_path);
  if (sim_process_of(L)->is_worker)
    take_streams(L);
  lua_pop(L, 4);
}
