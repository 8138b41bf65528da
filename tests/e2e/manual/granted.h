/* The names that the manual's pieces of C take for granted. */
#include <coord/coord.h>
#include <coord/lua.h>
#include <lauxlib.h>
#include <stdio.h>

extern coord_client *client;
extern coord_status status;
extern coord_options options;
extern coord_value *value;
extern coord_tensor *tensor, *keys, *gradient, *values;
extern coord_buffer *buffer;
extern coord_params *p;
extern int64_t version;
extern lua_State *L;
extern coord_handler square;
int open_text(lua_State *state);
