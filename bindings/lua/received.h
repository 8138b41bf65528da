/* Keeps what a Lua table cannot express about a received value, so that the value can be forwarded
 * unchanged: nils, which strings were bytes, keys that Lua converts or refuses, and that a map with
 * the keys 1 to n is not a list.
 *
 * This is kept in a *record*, which is the table's metatable. Only a table that needs a record has
 * one. A record does not apply to an entry that has been changed since it was received. */
#ifndef LUA_RECEIVED_H
#define LUA_RECEIVED_H

#include "binding.h"

/* A *box* is a userdata that holds a nil, a string or a float that must keep its type. This
 * replaces the value on top of the stack by its box. */
void box_make(lua_State *L, coord_type type);

/* If there is a box at `index`, pushes what it holds and gives its type. */
bool box_open(lua_State *L, int index, coord_type *type);

/* Pops a key and a value, which were received with these types, sets that entry of the table at
 * `index`, and records it. */
void record_entry(lua_State *L, int index, bool list, coord_type key, coord_type value);

/* Gives the table a record if it has none, so that it stays a map. */
void record_map(lua_State *L, int index);

/* Pushes the table's record, if it has one. */
bool record_push(lua_State *L, int index);

/* For a table and its record: whether it still is a list, and how many entries it has with nils. */
bool record_is_list(lua_State *L, int index, int record, size_t *count);

/* Whether the entry for the key on top of the stack was received as nil, and is still nil. */
bool record_has_nil(lua_State *L, int index, int record);

/* Replaces the key on top by the table's value for it, in a box if that came as bytes. */
void record_value(lua_State *L, int index, int record);

/* Calls `visit` for each entry of such a map, the recorded ones first and in their order. The key
 * and the value are on top, each in a box if it needs one, and `visit` leaves them there. */
void record_each(lua_State *L, int index, int record, void (*visit)(void *data), void *data);

#endif
