#include "allocator.h"

#include <assert.h>
#include <stdlib.h>

/* Numbers below this are for C functions without upvalues, which Lua does not allocate. Their
 * offset within a page is the same in every run, wherever the program is loaded. */
enum { PAGE_BYTES = 4096 };

void *sim_allocate(void *context, void *block, size_t old_size, size_t size) {
  struct sim_allocator *allocator = context;
  uint64_t *header = block ? (uint64_t *)block - 1 : NULL;
  if (!size) {
    free(header);
    return NULL;
  }
  if (size > SIZE_MAX - sizeof *header || !(header = realloc(header, sizeof *header + size)))
    return NULL;
  /* For a new block, Lua passes the type of the object in `old_size`. */
  if (!block && old_size >= LUA_TTABLE && old_size <= LUA_TTHREAD)
    *header = PAGE_BYTES + ++allocator->objects;
  if (!block && old_size == LUA_TUSERDATA)
    allocator->last_userdata = (const char *)(header + 1);
  return header + 1;
}

/* Lua does not say how far into its block a userdata's memory begins. That offset is measured on a
 * new userdata with the same number of user values. */
static const char *userdata_block(const struct sim_allocator *allocator, lua_State *L, int index) {
  int values = 0;
  for (; lua_getiuservalue(L, index, values + 1) != LUA_TNONE; values++)
    lua_pop(L, 1);
  const char *sample = lua_newuserdatauv(L, 0, values);
  lua_pop(L, 2);
  return (const char *)lua_touserdata(L, index) - (sample - allocator->last_userdata);
}

uint64_t sim_serial_number(const struct sim_allocator *allocator, lua_State *L, int index) {
  const void *block = lua_topointer(L, index);
  index = lua_absindex(L, index);
  if (lua_iscfunction(L, index)) {
    if (!lua_getupvalue(L, index, 1))
      return (uintptr_t)block % PAGE_BYTES;
    lua_pop(L, 1);
  } else if (lua_isthread(L, index)) {
    block = lua_getextraspace(lua_tothread(L, index));
  } else if (lua_islightuserdata(L, index)) {
    return 0;
  } else if (lua_isuserdata(L, index)) {
    block = userdata_block(allocator, L, index);
  }
  uint64_t number = ((const uint64_t *)block)[-1];
  assert(number > PAGE_BYTES && number <= PAGE_BYTES + allocator->objects);
  return number;
}
