/* The userdata that owns a tensor.
 *
 * A tensor's elements are outside Lua's heap, so the garbage collector is stepped in proportion to
 * the size of every tensor that is made or received. Steps never reach the old objects of a
 * generational collector, so a full collection also runs whenever the memory held has doubled. */
#include "tensor.h"

#include <coord/bind.h>

#include <assert.h>

enum { KIB = 1024, TENSOR_OVERHEAD = 128, LONGEST_STEP_KIB = 1 << 20, SLACK = 64 << 20 };

/* The memory of one Lua state's tensors, in bytes. */
struct account {
  uint64_t held;    /* by tensors not yet collected */
  uint64_t settled; /* held after the last full collection, or less if that has fallen since */
  uint64_t unpaid;  /* not yet turned into steps */
};

/* `mark` identifies this kind of userdata more cheaply than a check of its metatable would. */
struct box {
  const char *mark;
  coord_tensor *tensor;    /* NULL until it is made, and once it is collected */
  struct account *account; /* the registry keeps it */
};

/* Their addresses are keys in the registry. */
static const char meta_key = 'm';
static const char account_key = 'l';

static uint64_t size_of(const coord_tensor *tensor) {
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
  assert(box->account->held >= size_of(box->tensor));
  box->account->held -= size_of(box->tensor);
  if (box->account->settled > box->account->held)
    box->account->settled = box->account->held;
  coord_tensor_free(box->tensor);
  box->tensor = NULL;
  return 0;
}

static struct account *account_of(lua_State *L) {
  if (lua_rawgetp(L, LUA_REGISTRYINDEX, &account_key) == LUA_TNIL) {
    lua_pop(L, 1);
    *(struct account *)lua_newuserdatauv(L, sizeof(struct account), 0) = (struct account){0};
    lua_pushvalue(L, -1);
    lua_rawsetp(L, LUA_REGISTRYINDEX, &account_key);
  }
  struct account *account = lua_touserdata(L, -1);
  lua_pop(L, 1);
  return account;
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
  struct account *account = account_of(L);
  struct box *box = lua_newuserdatauv(L, sizeof *box, 0);
  *box = (struct box){&meta_key, NULL, account};
  push_meta(L);
  lua_setmetatable(L, -2);
  return box;
}

/* Adds a box's new tensor to the account, and lets the collector catch up. */
static void charge(lua_State *L, const struct box *box) {
  struct account *account = box->account;
  assert(box->tensor && account->settled <= account->held);
  account->held += size_of(box->tensor);
  account->unpaid += size_of(box->tensor);
  /* A step would run a collector that the program has stopped. */
  if (account->unpaid < KIB || lua_gc(L, LUA_GCISRUNNING) != 1)
    return;
  uint64_t owed = account->unpaid / KIB;
  account->unpaid %= KIB;
  lua_gc(L, LUA_GCSTEP, owed < LONGEST_STEP_KIB ? (int)owed : LONGEST_STEP_KIB);
  uint64_t heap = (uint64_t)lua_gc(L, LUA_GCCOUNT) * KIB;
  if (account->held > 2 * (account->settled + heap) + SLACK) {
    lua_gc(L, LUA_GCCOLLECT);
    account->settled = account->held;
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

/* Returns LIMIT for a tensor that should have arrived on a GPU, but is still in CPU memory. */
static coord_status check_arrival(coord_reader reader, const coord_tensor *tensor) {
  coord_item item;
  bool stayed = !coord_tensor_device(tensor) && coord_device_receiving_index() >= 0 &&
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
