/* A Lua state's connection to a run. It is the first upvalue of every function of
 * `coord.engine`. */
#ifndef LUA_ATTACHMENT_H
#define LUA_ATTACHMENT_H

#include "binding.h"

#include <coord/bind.h>

struct attachment {
  coord_engine *engine; /* NULL for a worker or a guest */
  coord_client *client; /* NULL unless attached; operations and objects end with it */
  bool closed;
  bool borrowed; /* the application or a shared process owns the engine */
  bool alone;    /* the only runnable task is the user's, so a call may block */
  const coord_operation *barrier_wait;
  coord_value *values[COORD_MAX_PARAMS]; /* the arguments of the operation being started */
};

static inline struct attachment *attachment_of(lua_State *L) {
  return lua_touserdata(L, lua_upvalueindex(1));
}

/* Raises unless the state is attached to a run. */
coord_client *attachment_client(lua_State *L);

/* Returns `values[position]`, which is made on first use. Raises. */
coord_value *attachment_value(lua_State *L, int position);

/* The state's attachment, for code that has no such upvalue. */
struct attachment *attachment_find(lua_State *L);

/* Call it before setting `client`. Raises if the state has ever been attached. */
void attachment_prepare(lua_State *L, struct attachment *attachment);
void attachment_close(struct attachment *attachment);

/* dispatch.c: adds `operations`, and the functions that act on operations, to the module. The stack
 * ends with the module and then the attachment, which must have two user values. */
void dispatch_add_functions(lua_State *L);

#endif
