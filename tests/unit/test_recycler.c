/* The cache of small blocks in front of a Lua state's allocator. */
#include "checks.h"

#include "recycler.h"

#include <stdlib.h>

/* What the state and the cache hold between them. */
struct supply {
  size_t bytes;
  bool dry;
};

static void *supply_allocate(void *context, void *block, size_t old_size, size_t size) {
  struct supply *supply = context;
  void *made = NULL;
  if (!size)
    free(block);
  else if (supply->dry || !(made = realloc(block, size)))
    return NULL;
  supply->bytes += size - (block ? old_size : 0);
  return made;
}

static void make_garbage(lua_State *L, int rounds) {
  const char *source = "local list = {} for i = 1, 20 do list[i] = i end";
  for (int round = 0; round < rounds; round++) {
    assert_int_equal(luaL_dostring(L, source), LUA_OK);
    lua_gc(L, LUA_GCCOLLECT);
  }
}

/* The last size of a list that has grown is one that no new object asks for. */
static void lists_that_grow_and_are_collected_add_nothing(void **unused) {
  (void)unused;
  struct supply supply = {0};
  struct recycler recycler;
  lua_State *L = lua_newstate(supply_allocate, &supply);
  recycler_install(&recycler, L);
  make_garbage(L, 10);
  size_t settled = supply.bytes;
  make_garbage(L, 1000);
  assert_int_equal(supply.bytes, settled);
  recycler_remove(&recycler, L);
  lua_close(L);
  assert_int_equal(supply.bytes, 0);
}

enum { SLOTS = 8 };

static void blocks_keep_their_bytes_through_resizes_and_refusals(void **unused) {
  (void)unused;
  static const size_t sizes[] = {0, 0, 8, 13, 16, 64, 1016, 1024, 3000};
  struct supply supply = {0};
  struct recycler recycler;
  lua_State *L = lua_newstate(supply_allocate, &supply);
  size_t of_state = supply.bytes;
  recycler_install(&recycler, L);
  void *context = NULL;
  lua_Alloc allocate = lua_getallocf(L, &context);
  struct {
    unsigned char *block, fill;
    size_t size;
  } slots[SLOTS] = {0};

  uint64_t seed = 1;
  for (int step = 0; step < 20000; step++) {
    size_t at = draw(&seed) % SLOTS;
    size_t size = sizes[draw(&seed) % (sizeof sizes / sizeof *sizes)];
    supply.dry = draw(&seed) % 8 == 0;
    unsigned char *block = allocate(context, slots[at].block, slots[at].size, size);
    if (size && !block) {
      assert_true(supply.dry);
      continue;
    }
    for (size_t i = 0; i < size && i < slots[at].size; i++)
      assert_int_equal(block[i], slots[at].fill);
    slots[at].block = block;
    slots[at].size = size;
    slots[at].fill = (unsigned char)step;
    if (block)
      memset(block, slots[at].fill, size);
  }

  supply.dry = false;
  for (size_t at = 0; at < SLOTS; at++)
    assert_null(allocate(context, slots[at].block, slots[at].size, 0));
  recycler_remove(&recycler, L);
  assert_int_equal(supply.bytes, of_state);
  lua_close(L);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(lists_that_grow_and_are_collected_add_nothing),
      cmocka_unit_test(blocks_keep_their_bytes_through_resizes_and_refusals),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
