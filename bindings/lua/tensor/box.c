/* The userdata that owns a tensor.
 *
 * Elements lie outside Lua's heap, so the collector is told of them: it takes steps in proportion
 * to every tensor made or received. Steps alone never reach the old objects of a generational
 * collector, so a full collection also runs whenever the memory held has doubled. */
#include "tensor.h"

#include <coord/bind.h>

enum { KIB = 1024, TENSOR_OVERHEAD = 128, LONGEST_STEP_KIB = 1 << 20, SLACK = 64 << 20 };

/* One for each Lua state, in bytes. */
struct ledger {
  uint64_t held;    /* by tensors not yet collected */
  uint64_t settled; /* held after the last full collection, or less if that has fallen since */
  uint64_t unpaid;  /* not yet turned into steps */
};

/* Its mark tells it from other userdata, for less than a look at its metatable costs. */
struct box {
  const char *mark;
  coord_tensor *tensor;  /* NULL until it is made, and once it is collected */
  struct ledger *ledger; /* the registry keeps it */
};

/* Their addresses are keys in the registry. */
static const char meta_key = 'm';
static const char ledger_key = 'l';

static uint64_t weight(const coord_tensor *tensor) {
  uint64_t bytes = coord_tensor_count(tensor) * coord_dtype_size(coord_tensor_dtype(tensor));
  return bytes + TENSOR_OVERHEAD;
}

static struct box *to_box(lua_State *L, int index) {
  struct box *box = lua_touserdata(L, index);
  return box && lua_rawlen(L, index) == sizeof *box && box->mark == &meta_key ? box : NULL;
}

coord_tensor *binding_to_tensor(lua_State *L, int index) {
  struct box *box = to_box(L, index);
  return box ? box->tensor : NULL;
}

static int collect(lua_State *L) {
  struct box *box = to_box(L, 1);
  if (!box || !box->tensor)
    return 0;
  box->ledger->held -= weight(box->tensor);
  if (box->ledger->settled > box->ledger->held)
    box->ledger->settled = box->ledger->held;
  coord_tensor_free(box->tensor);
  box->tensor = NULL;
  return 0;
}

static struct ledger *ledger_of(lua_State *L) {
  if (lua_rawgetp(L, LUA_REGISTRYINDEX, &ledger_key) == LUA_TNIL) {
    lua_pop(L, 1);
    *(struct ledger *)lua_newuserdatauv(L, sizeof(struct ledger), 0) = (struct ledger){0};
    lua_pushvalue(L, -1);
    lua_rawsetp(L, LUA_REGISTRYINDEX, &ledger_key);
  }
  struct ledger *ledger = lua_touserdata(L, -1);
  lua_pop(L, 1);
  return ledger;
}

static void push_meta(lua_State *L) {
  if (lua_rawgetp(L, LUA_REGISTRYINDEX, &meta_key) != LUA_TNIL)
    return;
  lua_pop(L, 1);
  lua_newtable(L);
  lua_pushcfunction(L, collect);
  lua_setfield(L, -2, "__gc");
  tensor_add_methods(L);
  lua_pushvalue(L, -1);
  lua_rawsetp(L, LUA_REGISTRYINDEX, &meta_key);
}

static struct box *push_box(lua_State *L) {
  if (!lua_checkstack(L, LUA_MINSTACK / 2))
    binding_raise(L, COORD_LIMIT, "no room on Lua's stack for a tensor");
  struct ledger *ledger = ledger_of(L);
  struct box *box = lua_newuserdatauv(L, sizeof *box, 0);
  *box = (struct box){&meta_key, NULL, ledger};
  push_meta(L);
  lua_setmetatable(L, -2);
  return box;
}

/* Enters a box's new tensor in the ledger, and lets the collector catch up. */
static void charge(lua_State *L, const struct box *box) {
  struct ledger *ledger = box->ledger;
  ledger->held += weight(box->tensor);
  ledger->unpaid += weight(box->tensor);
  /* A step would run a collector that the program has stopped. */
  if (ledger->unpaid < KIB || lua_gc(L, LUA_GCISRUNNING) != 1)
    return;
  uint64_t owed = ledger->unpaid / KIB;
  ledger->unpaid %= KIB;
  lua_gc(L, LUA_GCSTEP, owed < LONGEST_STEP_KIB ? (int)owed : LONGEST_STEP_KIB);
  uint64_t heap = (uint64_t)lua_gc(L, LUA_GCCOUNT) * KIB;
  if (ledger->held > 2 * (ledger->settled + heap) + SLACK) {
    lua_gc(L, LUA_GCCOLLECT);
    ledger->settled = ledger->held;
  }
}

/* Whether to try again: a GPU's memory may be full of tensors that are yet to be collected. */
static bool made_room(lua_State *L, coord_status status) {
  if (status != COORD_LIMIT || lua_gc(L, LUA_GCISRUNNING) != 1)
    return false;
  lua_gc(L, LUA_GCCOLLECT);
  return true;
}

coord_tensor *tensor_push_new(lua_State *L, coord_device *device, coord_dtype dtype, size_t dims,
                              const uint64_t *shape) {
  struct box *box = push_box(L);
  coord_status status = coord_tensor_new_on(device, dtype, dims, shape, &box->tensor);
  if (made_room(L, status))
    status = coord_tensor_new_on(device, dtype, dims, shape, &box->tensor);
  binding_check(L, status);
  charge(L, box);
  return box->tensor;
}

coord_tensor *tensor_push_copy(lua_State *L, const coord_tensor *from, coord_device *device) {
  struct box *box = push_box(L);
  coord_status status = coord_tensor_to(from, device, &box->tensor);
  if (made_room(L, status))
    status = coord_tensor_to(from, device, &box->tensor);
  binding_check(L, status);
  charge(L, box);
  return box->tensor;
}

/* LIMIT for a tensor that was to arrive on a GPU, and has stayed on the host. */
static coord_status check_arrival(coord_reader reader, const coord_tensor *tensor) {
  coord_item item;
  bool stayed = !coord_tensor_device(tensor) && coord_device_home() >= 0 &&
                coord_reader_next(&reader, &item) == COORD_OK && item.from_device &&
                coord_device_count();
  return stayed ? COORD_LIMIT : COORD_OK;
}

void binding_read_tensor(lua_State *L, coord_reader *reader) {
  struct box *box = push_box(L);
  coord_reader start = *reader;
  coord_status status = coord_reader_tensor(reader, &box->tensor);
  if (made_room(L, status == COORD_OK ? check_arrival(start, box->tensor) : status)) {
    coord_tensor_free(box->tensor);
    box->tensor = NULL;
    *reader = start;
    status = coord_reader_tensor(reader, &box->tensor);
  }
  binding_check(L, status);
  charge(L, box);
}
