/* What ties a Lua state to an engine that its host has made. It is a userdata of that state, and
 * whichever of the two ends first lets go of the other. */
#ifndef LUA_HOSTING_H
#define LUA_HOSTING_H

#include "attachment.h"

#include <signal.h>
#include <stdatomic.h>

enum { CAUGHT_SIGNALS = 7 };

struct hosting {
  coord_engine *engine; /* NULL once they have parted */
  struct attachment *attachment;
  lua_State *L;
  bool owns_state;

  /* load.c */
  lua_State *thread; /* the run's coroutine, until it ends */
  atomic_bool begun;
  char entrance[512];
  bool holds_signals;
  struct sigaction hosts_actions[CAUGHT_SIGNALS];
};

/* Calls `body` with `data` as a light userdata, and turns what it raises into a status. */
coord_status hosting_protect(lua_State *L, lua_CFunction body, void *data);

/* Checks the state, and makes coord's modules available in it. Raises. */
void hosting_prepare(lua_State *L);

/* Lends the engine's client to the state, and pushes the tie. Raises. */
struct hosting *hosting_new(lua_State *L, coord_engine *engine);

/* Has the engine give the tie turns. */
void hosting_take_turns(struct hosting *hosting, bool (*turn)(void *hosting));

/* Undoes hosting_new, so that the two can have other partners. */
void hosting_undo(struct hosting *hosting);

/* Pushes a function of the module `coord.hosted`. */
void hosting_push_function(lua_State *L, const char *name);

/* The status that Lua spells as `code`; INVALID for any other text. */
coord_status hosting_status(const char *code);

/* load.c: ends the tie's run as if it had failed, if it has one. */
void hosting_abandon_run(struct hosting *hosting);

#endif
