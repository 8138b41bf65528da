/* coord's Lua layer: scripts in an engine, and the module `coord` in an application's own Lua
 * state. It is the library coord-lua, for Lua 5.4. */
#ifndef COORD_LUA_H
#define COORD_LUA_H

#include <coord/engine.h>

struct lua_State;

/* A C module that `require(name)` opens. A list of them ends with a NULL name. */
typedef struct coord_lua_module {
  const char *name;
  int (*open)(struct lua_State *L);
} coord_lua_module;

/* For `executable`: this very program, whose `main` must begin with coord_lua_launched. */
#define COORD_LUA_SELF "/proc/self/exe"

/* Every field but `size` may be zero. They are read only during coord_lua_load, but `state` must
 * stay open until the engine is freed. */
typedef struct coord_lua_options {
  size_t size;                     /* sizeof(coord_lua_options) */
  const char *source;              /* the script's text; its path then only names it */
  const char *const *args;         /* "key=value" for coord.args; NULL ends them */
  const char *run_dir;             /* by default runs/<name>-<time> */
  const char *cpus, *gpus;         /* what this host offers, as --cpus and --gpus say it */
  const coord_lua_module *modules; /* the application's C modules, for the script */
  struct lua_State *state;         /* the application's own, with its libraries open, for one run */
  const char *executable;          /* for the agent and Lua workers; by default the `coord` that was
                                      installed with the library, or else the one on the PATH */
  int hosts;                       /* to wait for, this one among them, if the engine listens */
  bool resume;                     /* go on with the durable keys in `run_dir` */
  bool stay;                       /* the run lasts until it is finished or interrupted */
  bool console;                    /* print as `coord run` does; the logs are written regardless */
  bool signals;                    /* catch signals as `coord run` does, until the run ends */
} coord_lua_options;

/* Loads the script at `path` into a coordinator and begins its run, which the engine owns. The run
 * advances while any thread waits in a call on the engine or its client. With neither a path nor a
 * source the run has no groups, and lasts until it is finished or interrupted.
 *
 * Fails with INVALID for a wrong script or run directory, after which the engine can load another;
 * with EXISTS if the engine or the state has had a run; or with IO. */
COORD_API coord_status coord_lua_load(coord_engine *engine, const char *path,
                                      const coord_lua_options *options);

/* Makes `require "coord"` work in a state whose standard libraries are open. Its calls are made as
 * `client`, which it borrows: either of the two may be closed first. With a NULL client there are
 * only tensors and declarations. Fails with EXISTS if the state already has a client, or the client
 * a state. */
COORD_API coord_status coord_lua_open(struct lua_State *L, coord_client *client);

/* Returns whether coord has started this process as an agent or a Lua worker. A program that is its
 * own `executable` must then call coord_lua_main and return its result. */
COORD_API bool coord_lua_launched(int argc, char **argv);

/* Runs the `coord` command and returns the status to exit with. `modules`, which may be NULL, are
 * available in each of its processes. It starts this same program again for agents and Lua workers.
 * Unlike the rest of the library, it writes to the terminal and handles signals without being
 * asked. */
COORD_API int coord_lua_main(int argc, char **argv, const coord_lua_module *modules);

#endif
