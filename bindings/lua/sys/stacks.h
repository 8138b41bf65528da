/* The stacks of Lua workers that cannot answer a message, because they compute or are blocked.
 *
 * The agent sends SIGURG, whose value is its descriptor of a pipe. The handler sets a hook on the
 * running coroutine, and the hook has every worker of the process write its tasks to that pipe. The
 * handler reads a Lua stack itself only in `read` and `wait4`, where Lua cannot be changing it.
 *
 * Only a process that coord has started as a Lua worker has the handler. */
#ifndef LUA_STACKS_H
#define LUA_STACKS_H

#include "binding.h"

struct followed_worker {
  lua_State *L;
  lua_State *volatile thread; /* the coroutine that runs whenever the worker does */
  const char *volatile name;  /* NULL while it cannot be asked */
};

/* Answers the signal for these workers from now on, or with a count of 0 for none. */
void stacks_listen(struct followed_worker *workers, size_t count);

/* Notes which of them runs next. */
void stacks_turn(size_t index);

/* Makes the running worker's state tell which coroutine it runs. Call it before any script. */
void stacks_follow_coroutines(lua_State *L);

#endif
