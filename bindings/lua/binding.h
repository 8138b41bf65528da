/* What the parts of the Lua binding share. Lua's errors leave C by longjmp, so whatever must be
 * freed is owned by a userdata before anything that can raise is called. */
#ifndef LUA_BINDING_H
#define LUA_BINDING_H

#include <coord/coord.h>

#include <lauxlib.h>
#include <lua.h>

/* errors.c. An error is a table with `code` and `message`, printable with tostring. */

/* Raises an error with a message in the format of lua_pushfstring. */
_Noreturn void binding_raise(lua_State *L, coord_status status, const char *format, ...);

/* Raises the calling thread's latest failure unless `status` is COORD_OK. */
void binding_check(lua_State *L, coord_status status);

/* Turns the table on top of the stack into an error, keeping its fields as details. */
void binding_make_error(lua_State *L, coord_status status, const char *message);

/* Pushes the metatable of errors. */
void binding_push_error_meta(lua_State *L);

/* spelling.c */

/* The one of `names` (which ends with NULL) that `word` most likely misspells, or NULL. */
const char *binding_nearest(const char *word, const char *const *names);

/* tensor.c */

/* The tensor at `index`, or NULL for any other value. */
coord_tensor *binding_to_tensor(lua_State *L, int index);

/* Pushes the tensor that `reader` is at. */
void binding_read_tensor(lua_State *L, coord_reader *reader);

/* The module `coord.tensor`: a table whose `new` is `coord.tensor`. */
int binding_open_tensor(lua_State *L);

#endif
