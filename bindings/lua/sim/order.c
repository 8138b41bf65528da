/* Deterministic replacements for the parts of Lua's library that change from run to run: the order
 * of a table's keys, the pivots of a sort, the random seed, and addresses in text.
 *
 * Keys come in this order: numbers, strings, booleans, and then objects from oldest to newest. */
#include "sim.h"

#include <stdlib.h>
#include <string.h>

enum rank { RANK_NUMBER, RANK_STRING, RANK_BOOLEAN, RANK_OBJECT };

struct key {
  enum rank rank;
  lua_Integer position; /* in the table that holds the keys */
  long double number;   /* any integer exactly; or a serial number, or a string's size */
  const char *text;
};

static uint64_t serial_number(lua_State *L, int index) {
  return sim_serial_number(&sim_process_of(L)->allocator, L, index);
}

static struct key key_at(lua_State *L, int index) {
  size_t size = 0;
  switch (lua_type(L, index)) {
  case LUA_TNUMBER:
    return (struct key){RANK_NUMBER, .number = lua_isinteger(L, index)
                                                   ? (long double)lua_tointeger(L, index)
                                                   : lua_tonumber(L, index)};
  case LUA_TSTRING: {
    const char *text = lua_tolstring(L, index, &size);
    return (struct key){RANK_STRING, .number = size, .text = text};
  }
  case LUA_TBOOLEAN:
    return (struct key){RANK_BOOLEAN, .number = lua_toboolean(L, index)};
  default:
    return (struct key){RANK_OBJECT, .number = serial_number(L, index)};
  }
}

static int compare_keys(const void *first, const void *second) {
  const struct key *a = first;
  const struct key *b = second;
  if (a->rank != b->rank)
    return a->rank < b->rank ? -1 : 1;
  int order =
      a->text ? memcmp(a->text, b->text, (size_t)(a->number < b->number ? a->number : b->number))
              : 0;
  return order ? order : (a->number > b->number) - (a->number < b->number);
}

/* Pushes a list of the keys of the table at 1, in order: all, or those after the one at 2. */
static void push_keys(lua_State *L) {
  lua_Integer count = 0;
  for (lua_pushnil(L); lua_next(L, 1); lua_pop(L, 1))
    count++;
  lua_createtable(L, (int)count, 0);
  count = 0;
  for (lua_pushnil(L); lua_next(L, 1);) {
    lua_copy(L, -2, -1);
    lua_rawseti(L, -3, ++count);
  }
  struct key *keys = malloc((size_t)count * sizeof *keys + 1);
  if (!keys)
    binding_raise(L, COORD_LIMIT, "out of memory");
  bool all = lua_isnil(L, 2);
  struct key after = all ? (struct key){0} : key_at(L, 2);
  size_t kept = 0;
  for (lua_Integer i = 1; i <= count; i++, lua_pop(L, 1)) {
    lua_rawgeti(L, -1, i);
    keys[kept] = key_at(L, -1);
    keys[kept].position = i;
    kept += all || compare_keys(&keys[kept], &after) > 0;
  }
  qsort(keys, kept, sizeof *keys, compare_keys);
  lua_createtable(L, (int)kept, 1);
  for (size_t i = 0; i < kept; i++) {
    lua_rawgeti(L, -2, keys[i].position);
    lua_rawseti(L, -2, (lua_Integer)i + 1);
  }
  free(keys);
  lua_remove(L, -2);
}

/* Pushes the next of `keys` that is still in the table at 1, and its value. `keys[0]` is the
 * position reached. */
static int advance(lua_State *L, int keys) {
  lua_rawgeti(L, keys, 0);
  for (lua_Integer at = lua_tointeger(L, -1) + 1; lua_rawgeti(L, keys, at) != LUA_TNIL; at++) {
    lua_pushinteger(L, at);
    lua_rawseti(L, keys, 0);
    lua_pushvalue(L, -1);
    if (lua_rawget(L, 1) != LUA_TNIL)
      return 2;
    lua_pop(L, 2);
  }
  return 1;
}

static int first_key(lua_State *L) {
  struct key least = {0};
  for (lua_pushnil(L); lua_next(L, 1); lua_pop(L, 1)) {
    struct key key = key_at(L, -2);
    if (lua_isnil(L, 2) || compare_keys(&key, &least) < 0) {
      least = key;
      lua_copy(L, -2, 2);
    }
  }
  if (lua_isnil(L, 2))
    return 1;
  lua_pushvalue(L, 2);
  lua_rawget(L, 1);
  return 2;
}

/* Its upvalue caches the sorted keys of each table being traversed, so a traversal sorts once. */
static int ordered_next(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTABLE);
  lua_settop(L, 2);
  lua_pushvalue(L, 1);
  bool known = lua_rawget(L, lua_upvalueindex(1)) == LUA_TTABLE;
  if (known) {
    lua_rawgeti(L, 3, 0);
    lua_rawgeti(L, 3, lua_tointeger(L, -1));
    known = !lua_isnil(L, 2) && lua_rawequal(L, 2, -1);
  }
  lua_settop(L, known ? 3 : 2);
  if (!known) {
    lua_isnil(L, 2) ? lua_pushnil(L) : push_keys(L);
    lua_pushvalue(L, 1);
    lua_pushvalue(L, 3);
    lua_rawset(L, lua_upvalueindex(1));
  }
  if (lua_isnil(L, 2)) {
    lua_settop(L, 2);
    return first_key(L);
  }
  if (advance(L, 3) == 2)
    return 2;
  lua_pushvalue(L, 1);
  lua_pushnil(L);
  lua_rawset(L, lua_upvalueindex(1));
  return 1;
}

static int step_pairs(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTABLE);
  return advance(L, lua_upvalueindex(1));
}

static int ordered_pairs(lua_State *L) {
  luaL_checkany(L, 1);
  lua_settop(L, 1);
  if (luaL_getmetafield(L, 1, "__pairs") != LUA_TNIL) {
    lua_insert(L, 1);
    lua_call(L, 1, 3);
    return 3;
  }
  if (!lua_istable(L, 1))
    return luaL_typeerror(L, 1, "table");
  lua_pushnil(L);
  push_keys(L);
  lua_pushcclosure(L, step_pairs, 1);
  lua_insert(L, 1);
  return 3;
}

/* Whether the item on top of the stack goes before the one below it. */
static bool goes_before(lua_State *L) {
  if (lua_isnil(L, 2))
    return lua_compare(L, -1, -2, LUA_OPLT);
  lua_pushvalue(L, 2);
  lua_pushvalue(L, -2);
  lua_pushvalue(L, -4);
  lua_call(L, 2, 1);
  bool before = lua_toboolean(L, -1);
  lua_pop(L, 1);
  return before;
}

/* Merges two neighbouring runs of the list at 1 into the one at 3, and copies them back. */
static void merge(lua_State *L, lua_Integer first, lua_Integer middle, lua_Integer end) {
  lua_Integer left = first;
  lua_Integer right = middle;
  lua_Integer made = 0;
  for (; left < middle; lua_settop(L, 3)) {
    lua_geti(L, 1, left);
    if (right < end)
      lua_geti(L, 1, right);
    bool from_right = right < end && goes_before(L);
    lua_settop(L, from_right ? 5 : 4);
    lua_rawseti(L, 3, ++made);
    ++*(from_right ? &right : &left);
  }
  for (lua_Integer i = 0; i < made; i++) {
    lua_rawgeti(L, 3, i + 1);
    lua_seti(L, 1, first + i);
  }
}

static int stable_sort(lua_State *L) {
  if (!lua_isuserdata(L, 1))
    luaL_checktype(L, 1, LUA_TTABLE);
  if (!lua_isnoneornil(L, 2))
    luaL_checktype(L, 2, LUA_TFUNCTION);
  lua_Integer count = luaL_len(L, 1);
  luaL_argcheck(L, count < INT32_MAX, 1, "array too big");
  lua_settop(L, 2);
  lua_newtable(L);
  for (lua_Integer run = 1; run < count; run *= 2)
    for (lua_Integer first = 1; first + run <= count; first += 2 * run)
      merge(L, first, first + run, first + 2 * run <= count ? first + 2 * run : count + 1);
  return 0;
}

const char *sim_to_text(lua_State *L, int index, size_t *size) {
  index = lua_absindex(L, index);
  if (lua_type(L, index) < LUA_TTABLE)
    return luaL_tolstring(L, index, size);
  if (luaL_getmetafield(L, index, "__tostring") != LUA_TNIL) {
    lua_pop(L, 1);
    return luaL_tolstring(L, index, size);
  }
  char number[24];
  (void)snprintf(number, sizeof number, "0x%08llx", (unsigned long long)serial_number(L, index));
  int name = luaL_getmetafield(L, index, "__name");
  lua_pushfstring(L, "%s: %s", name == LUA_TSTRING ? lua_tostring(L, -1) : luaL_typename(L, index),
                  number);
  if (name != LUA_TNIL)
    lua_remove(L, -2);
  return lua_tolstring(L, -1, size);
}

static int to_text(lua_State *L) {
  luaL_checkany(L, 1);
  sim_to_text(L, 1, NULL);
  return 1;
}

static int seed_random(lua_State *L) {
  for (bool given = !lua_isnone(L, 1); !given && lua_gettop(L) < 2;)
    lua_pushinteger(L, (lua_Integer)(coord_sim_random(sim_of(L)) * 0x1p53));
  return sim_call_wrapped(L);
}

void sim_replace_order(lua_State *L) {
  lua_register(L, "pairs", ordered_pairs);
  lua_register(L, "tostring", to_text);
  lua_createtable(L, 0, 1);
  lua_createtable(L, 0, 1);
  binding_set_text(L, "__mode", "k");
  lua_setmetatable(L, -2);
  lua_pushcclosure(L, ordered_next, 1);
  lua_setglobal(L, "next");

  lua_getglobal(L, "table");
  lua_pushcfunction(L, stable_sort);
  lua_setfield(L, -2, "sort");
  lua_getglobal(L, "math");
  sim_wrap(L, "randomseed", seed_random);
  lua_getfield(L, -1, "randomseed");
  lua_call(L, 0, 0);
  lua_pop(L, 2);
}
