/* What a Lua state has of a run. Every function of `coord.engine` has it as its first upvalue. */
#ifndef LUA_ATTACHMENT_H
#define LUA_ATTACHMENT_H

#include "binding.h"

#include <coord/bind.h>

struct attachment {
  coord_engine *engine; /* NULL for a worker or a guest */
  coord_client *client; /* NULL before and after; operations and objects end with it */
  bool closed;
  bool borrowed; /* the engine is a host program's, which frees it */
  bool alone;    /* the running task is the user's, may make calls, and no other could run */
  const coord_operation *barrier_wait;
  coord_value *values[COORD_MAX_PARAMS]; /* the arguments of the operation being started */
};

static inline struct attachment *attachment_of(lua_State *L) {
  return lua_touserdata(L, lua_upvalueindex(1));
}

/* Raises unless the state is attached to a run. */
coord_client *attachment_client(lua_State *L);

/* One of its `values`, made on first use. Raises. */
coord_value *attachment_value(lua_State *L, int position);

/* The state's attachment, for code that has no such upvalue. */
struct attachment *attachment_find(lua_State *L);

/* Before it is given a client. Raises if it has had one. */
void attachment_prepare(lua_State *L, struct attachment *attachment);
void attachment_close(struct attachment *attachment);

/* sharing.c: `coord.engine.share`. */
int sharing_run(lua_State *L);

/* dispatch.c. The attachment has two user values. Adds `operations`, and the functions on
 * operations, to the table below the attachment on top of the stack. */
void dispatch_add_functions(lua_State *L);

#endif
