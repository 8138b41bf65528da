/* Lua workers that share a process. Each has a state of its own, which runs `coord.sharing`; the
 * process's first state only keeps them, and closes those that are left if it is itself closed. */
#include "attachment.h"
#include "sim/sim.h"

#include <lualib.h>

struct sharer {
  struct heap heap; /* under the simulator */
  lua_State *L;
  lua_State *thread; /* for the simulator's watchdog: its coroutine that was running */
};

struct sharers {
  struct guest *guest;              /* under the simulator */
  const struct sim_module *modules; /* outside it */
  size_t count, last;
  struct sharer each[];
};

static int boot(lua_State *L) {
  coord_client *client = lua_touserdata(L, 1);
  const struct sharers *sharers = lua_touserdata(L, 2);
  if (sharers->guest) {
    sim_seed_random(L);
  } else {
    luaL_openlibs(L);
    sim_use_modules(L, sharers->modules);
    sim_load_worker(L);
  }
  struct attachment *attachment = attachment_find(L);
  attachment_prepare(L, attachment);
  attachment->client = client;
  attachment->borrowed = true;
  binding_require(L, "coord.worker.sharing");
  lua_call(L, 0, 0);
  return 0;
}

static void close_state(struct sharers *sharers, size_t index) {
  lua_State *L = sharers->each[index].L;
  if (sharers->guest)
    sharers->guest->thread = NULL;
  if (L && sharers->guest)
    heap_close(&sharers->each[index].heap, L);
  else if (L)
    lua_close(L);
  sharers->each[index].L = NULL;
  if (sharers->guest)
    sharers->guest->thread = NULL;
}

static void work(coord_client *client, size_t index, void *data) {
  struct sharers *sharers = data;
  struct guest *guest = sharers->guest;
  FILE *errors = guest ? guest->simulation->streams[1] : stderr;
  struct heap *heap = &sharers->each[index].heap;
  heap->source = guest ? &guest->simulation->memory : NULL;
  lua_State *L = guest ? mold_cast(guest->simulation->mold, heap) : luaL_newstate();
  if (!(sharers->each[index].L = L)) {
    (void)fputs("coord: out of memory\n", errors);
    return;
  }
  *(struct guest **)lua_getextraspace(L) = guest;
  if (guest)
    guest->thread = L;
  lua_pushcfunction(L, boot);
  lua_pushlightuserdata(L, client);
  lua_pushlightuserdata(L, sharers);
  if (lua_pcall(L, 2, 0, 0) != LUA_OK)
    (void)fprintf(errors, "coord: %s\n", lua_isstring(L, -1) ? lua_tostring(L, -1) : "it failed");
  close_state(sharers, index);
}

static void follow_turn(size_t index, void *data) {
  struct sharers *sharers = data;
  sharers->each[sharers->last].thread = sharers->guest->thread;
  sharers->guest->thread = sharers->each[index].thread;
  sharers->last = index;
}

static int close_all(lua_State *L) {
  struct sharers *sharers = lua_touserdata(L, 1);
  for (size_t i = 0; i < sharers->count; i++)
    close_state(sharers, i);
  return 0;
}

int sharing_run(lua_State *L) {
  const char *ranks = luaL_checkstring(L, 1);
  struct guest *guest = lua_getallocf(L, NULL) == heap_allocate ? guest_of(L) : NULL;
  const struct sim_module *modules = guest ? NULL : sim_gather_modules(L);
  size_t count = 1;
  for (const char *at = ranks; *at; at++)
    count += *at == ',';
  struct sharers *sharers =
      lua_newuserdatauv(L, sizeof *sharers + count * sizeof *sharers->each, 0);
  *sharers = (struct sharers){.guest = guest, .modules = modules, .count = count};
  for (size_t i = 0; i < count; i++)
    sharers->each[i] = (struct sharer){0};
  lua_createtable(L, 0, 1);
  lua_pushcfunction(L, close_all);
  lua_setfield(L, -2, "__gc");
  lua_setmetatable(L, -2);
  coord_workers workers = {sizeof workers, ranks, work, guest ? follow_turn : NULL, sharers};
  binding_check(L, coord_workers_run(&workers));
  return 0;
}
