/* A Lua state that is prepared once and then copied, for each of thousands of simulated workers. A
 * copy takes a twentieth of the time that loading its modules would, and two thirds of the memory.
 *
 * A copy is the original's blocks, packed, with every word that points into one of them moved
 * along. So the original must hold no memory but Lua's, no coroutine, and no table with an object
 * for a key, since the place of such a key follows from its address. */
#ifndef LUA_MOLD_H
#define LUA_MOLD_H

#include "heap.h"

struct mold;

/* Calls `prepare` in two new states, with `data` as a light userdata; it must do the same in both.
 * Raises its error, or LIMIT, in `L`; `*mold` is to be freed also then, after its copies. */
void mold_make(lua_State *L, lua_CFunction prepare, void *data, struct mold **mold);
void mold_free(struct mold *mold);

/* Loads a compiled chunk in any state. In a mold's, its instructions will be shared by all copies.
 */
int mold_load(lua_State *L, const char *code, size_t size, const char *name);

/* The bytes of a copy. */
size_t mold_size(const struct mold *mold);

/* A copy in a new heap, to be closed by `heap_close`; or NULL, for want of memory. */
lua_State *mold_cast(const struct mold *mold, struct heap *heap);

#endif
