/* An embedding joins a Lua state to an engine that the application has made. It is a userdata of
 * that state. Either of the two may be freed first, and then detaches from the other. */
#ifndef LUA_EMBEDDING_H
#define LUA_EMBEDDING_H

#include "attachment.h"

#include <signal.h>
#include <stdatomic.h>

enum { CAUGHT_SIGNALS = 7 };

struct embedding {
  coord_engine *engine; /* NULL once the two are separated */
  struct attachment *attachment;
  lua_State *L;
  bool owns_state;

  /* load.c */
  lua_State *thread; /* the run's coroutine, until it ends */
  atomic_bool begun;
  char address[512];
  bool holds_signals;
  struct sigaction saved_actions[CAUGHT_SIGNALS];
};

/* Calls `body` with `data` as a light userdata, and turns what it raises into a status. */
coord_status embedding_protect(lua_State *L, lua_CFunction body, void *data);

/* Checks the state, and makes coord's modules available in it. Raises. */
void embedding_prepare(lua_State *L);

/* Lends the engine's client to the state, and pushes the embedding. Raises. */
struct embedding *embedding_new(lua_State *L, coord_engine *engine);

/* Sets the function that the engine calls whenever the script may have work to do. */
void embedding_set_turn(struct embedding *embedding, bool (*turn)(void *embedding));

/* Undoes embedding_new, so that the state and the engine can each be used again. */
void embedding_undo(struct embedding *embedding);

/* Pushes a function of the module `coord.coordinator.embedded`. */
void embedding_push_function(lua_State *L, const char *name);

/* The status whose name is `code`, or INVALID for any other text. */
coord_status embedding_status(const char *code);

/* load.c: ends the embedding's run as failed, if it has one. */
void embedding_abandon_run(struct embedding *embedding);

#endif
