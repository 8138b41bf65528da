/* The module `coord.engine`: attaching to a run. types/engine.lua describes its functions. */
#include "../common/managed.h"
#include "attachment.h"
#include "received.h"

#include <assert.h>
#include <string.h>

coord_client *attachment_client(lua_State *L) {
  const struct attachment *attachment = attachment_of(L);
  if (!attachment->client)
    binding_raise(L, attachment->closed ? COORD_CLOSED : COORD_INVALID,
                  "this Lua state is not part of a run");
  return attachment->client;
}

coord_value *attachment_value(lua_State *L, int position) {
  assert(position >= 0 && position < COORD_MAX_PARAMS);
  coord_value **value = &attachment_of(L)->values[position];
  if (!*value)
    binding_check(L, coord_value_new(value));
  return *value;
}

static const char *text_field(lua_State *L, const char *name) {
  lua_getfield(L, 1, name);
  return lua_tostring(L, -1);
}

struct attachment *attachment_find(lua_State *L) {
  binding_require(L, "coord.engine");
  lua_getfield(L, -1, "close");
  lua_getupvalue(L, -1, 1);
  struct attachment *attachment = lua_touserdata(L, -1);
  lua_pop(L, 3);
  return attachment;
}

void attachment_prepare(lua_State *L, struct attachment *attachment) {
  if (attachment->client || attachment->closed)
    binding_raise(L, COORD_EXISTS, "this Lua state has been attached to a run already");
}

static void make_engine(lua_State *L, struct attachment *attachment) {
  assert(!attachment->borrowed);
  attachment_prepare(L, attachment);
  luaL_checktype(L, 1, LUA_TTABLE);
  const char *transport = text_field(L, "transport");
  coord_engine_options options = {.size = sizeof options};
  options.transport =
      transport && !strcmp(transport, "tls") ? COORD_TRANSPORT_TLS : COORD_TRANSPORT_AUTO;
  options.token_file = text_field(L, "token_file");
  options.join = text_field(L, "join");
  options.listen = text_field(L, "listen");
  options.advertise = text_field(L, "advertise");
  lua_getfield(L, 1, "timeout");
  options.timeout = lua_tonumber(L, -1);
  binding_check(L, coord_engine_new(&options, &attachment->engine));
  attachment->client = coord_engine_client(attachment->engine);
}

static int host(lua_State *L) {
  struct attachment *attachment = attachment_of(L);
  if (!attachment->borrowed)
    make_engine(L, attachment);
  if (!lua_istable(L, 1) || !text_field(L, "join"))
    binding_check(L, coord_engine_stand_by(attachment->engine));
  lua_pushstring(L, coord_engine_address(attachment->engine));
  lua_pushstring(L, coord_engine_token_file(attachment->engine));
  return 2;
}

static int connect_to(lua_State *L) {
  struct attachment *attachment = attachment_of(L);
  attachment_prepare(L, attachment);
  if (!lua_istable(L, 1)) {
    binding_check(L, coord_connect(NULL, &attachment->client));
    return 0;
  }
  lua_getfield(L, 1, "timeout");
  coord_connect_options options = {.size = sizeof options, .timeout = lua_tonumber(L, -1)};
  options.address = text_field(L, "address");
  options.token_file = text_field(L, "token_file");
  binding_check(L, coord_connect(&options, &attachment->client));
  return 0;
}

static int connect_spare(lua_State *L) {
  struct attachment *attachment = attachment_of(L);
  attachment_prepare(L, attachment);
  binding_check(L, coord_spare_connect(&attachment->client));
  return 0;
}

static int take_over(lua_State *L) {
  binding_check(L, coord_spare_take_over(&attachment_of(L)->client));
  return 0;
}

void attachment_close(struct attachment *attachment) {
  if (!attachment->borrowed)
    coord_engine_free(coord_client_engine(attachment->client));
  for (int i = 0; i < COORD_MAX_PARAMS; i++)
    coord_value_free(attachment->values[i]);
  *attachment = (struct attachment){.closed = true};
}

static int detach(lua_State *L) {
  attachment_close(attachment_of(L));
  return 0;
}

static int linger(lua_State *L) {
  coord_client_linger(attachment_client(L));
  return 0;
}

static int guard(lua_State *L) {
  bool child = false;
  int status = 0;
  binding_check(L, coord_engine_guard(&child, &status));
  lua_pushinteger(L, status);
  return !child;
}

static int self(lua_State *L) {
  coord_client *client = attachment_client(L);
  lua_pushstring(L, coord_client_name(client));
  binding_push_value(L, coord_client_self(client));
  return 2;
}

static int now(lua_State *L) {
  lua_pushnumber(L, coord_client_now(attachment_of(L)->client));
  return 1;
}

static int stopping(lua_State *L) {
  lua_pushboolean(L, coord_client_noticed(attachment_client(L)));
  return 1;
}

static int heed(lua_State *L) {
  lua_pushboolean(L, coord_client_heed(attachment_client(L)));
  return 1;
}

static int progress(lua_State *L) {
  binding_check(L, coord_progress(attachment_client(L)));
  return 0;
}

static int check_value(lua_State *L) {
  coord_value *value = attachment_value(L, 0);
  binding_write_value(L, 1, value, false);
  coord_value_clear(value);
  return 0;
}

static int as_bytes(lua_State *L) {
  luaL_checktype(L, 1, LUA_TSTRING);
  lua_settop(L, 1);
  box_make(L, COORD_TYPE_BYTES);
  return 1;
}

static int as_received(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTABLE);
  bool box_nil = lua_toboolean(L, 3);
  lua_settop(L, 2);
  bool recorded = record_push(L, 1);
  lua_pushvalue(L, 2);
  if (recorded && box_nil && record_has_nil(L, 1, 3)) {
    lua_pushnil(L);
    box_make(L, COORD_TYPE_NIL);
  } else if (recorded) {
    record_value(L, 1, 3);
  } else {
    lua_rawget(L, 1);
  }
  return 1;
}

static int nearest(lua_State *L) {
  const char *word = luaL_checkstring(L, 1);
  size_t count = lua_rawlen(L, 2);
  const char **names = lua_newuserdatauv(L, (count + 1) * sizeof *names, 0);
  for (size_t i = 0; i < count; i++, lua_pop(L, 1))
    names[i] = lua_rawgeti(L, 2, (lua_Integer)i + 1) == LUA_TSTRING ? lua_tostring(L, -1) : "";
  names[count] = NULL;
  lua_pushstring(L, binding_nearest(word, names));
  return 1;
}

/* Its upvalues are the attachment and the state machine. */
static int step_managed(lua_State *L) {
  struct managed_event event = {luaL_checkstring(L, 1), coord_client_now(attachment_client(L)),
                                luaL_optnumber(L, 2, 0), luaL_optnumber(L, 3, 0)};
  coord_value *effects = attachment_value(L, 0);
  coord_value_clear(effects);
  managed_step(lua_touserdata(L, lua_upvalueindex(2)), &event, effects);
  binding_push_value(L, effects);
  coord_value_clear(effects);
  return 1;
}

static int new_managed(lua_State *L) {
  struct managed worker = {.manual = lua_toboolean(L, 1), .polls = lua_toboolean(L, 2)};
  lua_pushvalue(L, lua_upvalueindex(1));
  *(struct managed *)lua_newuserdatauv(L, sizeof worker, 0) = worker;
  lua_pushcclosure(L, step_managed, 2);
  return 1;
}

int binding_open_engine(lua_State *L) {
  static const luaL_Reg functions[] = {{"host", host},
                                       {"connect", connect_to},
                                       {"share", binding_share},
                                       {"close", detach},
                                       {"connect_spare", connect_spare},
                                       {"take_over", take_over},
                                       {"linger", linger},
                                       {"guard", guard},
                                       {"self", self},
                                       {"now", now},
                                       {"stopping", stopping},
                                       {"heed", heed},
                                       {"progress", progress},
                                       {"managed", new_managed},
                                       {"nearest", nearest},
                                       {"as_bytes", as_bytes},
                                       {"as_received", as_received},
                                       {"check_value", check_value},
                                       {"simulator", binding_open_simulator},
                                       {NULL, NULL}};
  lua_newtable(L);
  binding_set_text(L, "version", coord_version());
  binding_push_error_meta(L);
  lua_setfield(L, -2, "error_meta");
  binding_push_list_meta(L);
  lua_setfield(L, -2, "list_meta");

  *(struct attachment *)lua_newuserdatauv(L, sizeof(struct attachment), 2) = (struct attachment){0};
  lua_newtable(L);
  lua_pushvalue(L, -2);
  lua_pushcclosure(L, detach, 1);
  lua_setfield(L, -2, "__gc");
  lua_setmetatable(L, -2);
  dispatch_add_functions(L);
  luaL_setfuncs(L, functions, 1);
  return 1;
}
