/* The Lua allocator of a simulated process: malloc, plus a serial number before each object. An
 * object's address changes from run to run and its serial number does not, so `pairs` and
 * `tostring` use the number. */
#ifndef LUA_SIM_ALLOCATOR_H
#define LUA_SIM_ALLOCATOR_H

#include "binding.h"

/* It is ready when zeroed, and may serve several Lua states. */
struct sim_allocator {
  uint64_t objects;
  const char *last_userdata; /* the block of the newest userdata */
};

/* A lua_Alloc whose context is a `struct sim_allocator`. */
void *sim_allocate(void *context, void *block, size_t old_size, size_t size);

/* The serial number of a table, function, thread or userdata. A newer object has a higher one. */
uint64_t sim_serial_number(const struct sim_allocator *allocator, lua_State *L, int index);

#endif
