/* coord's Lua layer. */
#ifndef COORD_LUA_H
#define COORD_LUA_H

#include <coord/status.h>

/* The `coord` command: runs the command line in a Lua state of its own, and returns the status to
 * exit with. It starts this same program again for agents and Lua workers, and, unlike the rest of
 * the library, it writes to the terminal and handles signals. */
COORD_API int coord_lua_main(int argc, char **argv);

#endif
