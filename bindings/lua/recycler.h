/* Keeps small blocks that a Lua state has freed, for its next objects. The collector frees
 * thousands at a time, which malloc would merge only to split them again. */
#ifndef LUA_RECYCLER_H
#define LUA_RECYCLER_H

#include "binding.h"

enum { RECYCLED_SIZES = 128 };

struct recycler {
  lua_Alloc allocate;
  void *context;
  size_t kept;                 /* bytes */
  void *spare[RECYCLED_SIZES]; /* lists, by size in words */
};

/* Puts it in front of the state's allocator. */
void recycler_install(struct recycler *recycler, lua_State *L);

/* Frees what it keeps, and gives the state its allocator back. */
void recycler_remove(struct recycler *recycler, lua_State *L);

#endif
