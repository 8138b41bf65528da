/* The part of `coord.sys` that enforces budgets on Lua code: an instruction hook, which new
 * coroutines inherit from their creator, and a limit on memory. */
#include "sys.h"

#include <assert.h>

/* Their addresses are keys in the registry. */
static const char hook_key = 'h', spare_thread_key = 't';

struct limit {
  lua_Alloc allocate;
  void *context;
  lua_Integer room;
};

static void *allocate_within(void *context, void *block, size_t old_size, size_t size) {
  struct limit *limit = context;
  lua_Integer growth = (lua_Integer)size - (block ? (lua_Integer)old_size : 0);
  if (growth > 0 && growth > limit->room)
    return NULL;
  void *result = limit->allocate(limit->context, block, old_size, size);
  if (result || !size)
    limit->room -= growth;
  return result;
}

static int call_hook_function(lua_State *L) {
  const lua_Debug *place = lua_touserdata(L, 1);
  lua_rawgetp(L, LUA_REGISTRYINDEX, &hook_key);
  lua_pushfstring(L, "%s:%d", place->short_src, place->currentline);
  lua_pushvalue(L, 2);
  lua_call(L, 2, 1);
  return 1;
}

/* Calls the hook function as lua_pcall would, with one result, but in a separate Lua thread. The
 * interrupted code may have used up its stack or Lua's limit on nested C calls, and coord's own
 * tasks run inside the hook function. */
static int call_hook_aside(lua_State *L, lua_Debug *place, int count) {
  if (lua_rawgetp(L, LUA_REGISTRYINDEX, &spare_thread_key) != LUA_TTHREAD) {
    lua_pop(L, 1);
    lua_sethook(lua_newthread(L), NULL, 0, 0);
  }
  lua_State *aside = lua_tothread(L, -1);
  lua_pushboolean(L, false);
  lua_rawsetp(L, LUA_REGISTRYINDEX, &spare_thread_key);
  lua_pushcfunction(aside, call_hook_function);
  lua_pushlightuserdata(aside, place);
  lua_pushinteger(aside, count);
  int status = lua_pcall(aside, 2, 1, 0);
  lua_xmove(aside, L, 1);
  lua_insert(L, -2);
  lua_rawsetp(L, LUA_REGISTRYINDEX, &spare_thread_key);
  return status;
}

/* Calls the hook function with the source position and the instruction count since its last call,
 * without the memory limit. If it returns a value, that is raised, and raised again at every later
 * instruction so that no pcall can carry on.
 *
 * coord's own scripts are never interrupted. When the hook lands in them its count is varied, or
 * else a user's loop of just the right length would land there every time. */
static void on_count(lua_State *L, lua_Debug *place) {
  enum { SPREAD = 64 };
  int count = lua_gethookcount(L);
  lua_getinfo(L, "Sl", place);
  if (place->source[0] == '=' && place->source[1] == '[') {
    if (count >= SPREAD)
      lua_sethook(L, on_count, LUA_MASKCOUNT, count - count % SPREAD + (5 * count + 1) % SPREAD);
    return;
  }
  void *context = NULL;
  lua_Alloc allocate = lua_getallocf(L, &context);
  if (allocate == allocate_within) {
    const struct limit *limit = context;
    lua_setallocf(L, limit->allocate, limit->context);
  }
  int status = call_hook_aside(L, place, count);
  lua_setallocf(L, allocate, context);
  if (status == LUA_OK && lua_isnil(L, -1)) {
    lua_pop(L, 1);
    return;
  }
  if (status == LUA_OK)
    lua_sethook(L, on_count, LUA_MASKCOUNT, 1);
  lua_error(L);
}

static int set_hook_function(lua_State *L) {
  luaL_checktype(L, 1, LUA_TFUNCTION);
  lua_settop(L, 1);
  lua_rawsetp(L, LUA_REGISTRYINDEX, &hook_key);
  return 0;
}

static int hook(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTHREAD);
  int count = (int)luaL_checkinteger(L, 2);
  lua_sethook(lua_tothread(L, 1), count ? on_count : NULL, count ? LUA_MASKCOUNT : 0, count);
  return 0;
}

static int resume_within(lua_State *L) {
  struct limit limit = {.room = luaL_checkinteger(L, 1)};
  luaL_checktype(L, 2, LUA_TTHREAD);
  lua_State *thread = lua_tothread(L, 2);
  int count = lua_gettop(L) - 2;
  luaL_checkstack(thread, count, NULL);
  lua_xmove(L, thread, count);
  limit.allocate = lua_getallocf(L, &limit.context);
  lua_setallocf(L, allocate_within, &limit);
  int status = lua_resume(thread, L, count, &count);
  assert(lua_getallocf(L, NULL) == allocate_within); /* the hook has put the limit back */
  lua_setallocf(L, limit.allocate, limit.context);
  bool ok = status == LUA_OK || status == LUA_YIELD;
  count = ok ? count : 1;
  luaL_checkstack(L, count + 3, NULL);
  lua_pushinteger(L, limit.room);
  lua_pushboolean(L, status == LUA_ERRMEM);
  lua_pushboolean(L, ok);
  lua_xmove(thread, L, count);
  return count + 3;
}

const luaL_Reg sys_budget_functions[] = {
    {"on_hook", set_hook_function}, {"hook", hook}, {"resume_within", resume_within}, {NULL, NULL}};
