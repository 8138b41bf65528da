/* Copies of a prepared Lua state. */
#include "checks.h"

#include "mold.h"

#include <lualib.h>
#include <sys/mman.h>

enum { SPAN = 64 << 20 };

struct casting {
  const char *source; /* is given `base` */
  lua_Integer base;
  struct mold *mold;
};

static int address_in(lua_State *L) {
  lua_pushlightuserdata(L, lua_newuserdatauv(L, 1, 0));
  return 2;
}

static int prepare(lua_State *L) {
  const struct casting *casting = lua_touserdata(L, 1);
  heap_prepare(L);
  luaL_openlibs(L);
  lua_register(L, "address_in", address_in);
  if (luaL_loadstring(L, casting->source) != LUA_OK)
    return lua_error(L);
  lua_pushinteger(L, casting->base);
  lua_call(L, 1, 0);
  return 0;
}

static int make_within(lua_State *L) {
  struct casting *casting = lua_touserdata(L, 1);
  mold_make(L, prepare, casting, &casting->mold);
  return 0;
}

/* `refusal` is a part of the error that is expected, or "". */
static void make(struct casting *casting, const char *refusal) {
  lua_State *L = luaL_newstate();
  lua_pushcfunction(L, make_within);
  lua_pushlightuserdata(L, casting);
  const char *error = lua_pcall(L, 1, 0, 0) == LUA_OK ? "" : lua_tostring(L, -1);
  if (*refusal ? !strstr(error, refusal) : *error)
    fail_msg("expected '%s', and got '%s'", refusal, error);
  lua_close(L);
}

/* Runs the function `try` in several copies that live at once. */
static void try_copies(struct casting *casting) {
  struct heap_source source = {0};
  struct heap heaps[3];
  lua_State *copies[3];
  make(casting, "");
  for (int i = 0; i < 3; i++) {
    heaps[i] = (struct heap){.source = &source};
    copies[i] = mold_cast(casting->mold, &heaps[i]);
    lua_getglobal(copies[i], "try");
    if (lua_pcall(copies[i], 0, 0, 0) != LUA_OK)
      fail_msg("%s", lua_tostring(copies[i], -1));
  }
  for (int i = 0; i < 3; i++)
    heap_close(&heaps[i], copies[i]);
  mold_free(casting->mold);
  heap_source_free(&source);
}

/* The system hands out next the addresses that were last given back. */
static void data_that_looks_like_addresses_is_kept(void **state) {
  void *next = mmap(NULL, SPAN, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  assert_int_equal(munmap(next, SPAN), 0);
  try_copies(&(struct casting){
      "local page, integers, floats, texts = ... // 4096, {}, {}, {}\n"
      "local function each(i)\n"
      "  local bytes = ('j'):pack((page + i) * 4096 + 8)\n"
      "  return (page + i) * 4096 + 8, ('n'):unpack(bytes), bytes\n"
      "end\n"
      "for i = 1, 16384 do integers[i], floats[i], texts[i] = each(i) end\n"
      "function try()\n"
      "  for i = 1, 16384 do\n"
      "    local integer, float, text = each(i)\n"
      "    assert(integers[i] == integer and floats[i] == float and texts[i] == text)\n"
      "  end\n"
      "end",
      .base = (lua_Integer)(uintptr_t)next});
}

static void a_copy_changes_and_collects_all_that_it_began_with(void **state) {
  try_copies(&(struct casting){
      .source = "local count, map = 0, { [print] = 1, [1.5] = 2, [('k'):rep(99)] = 3 }\n"
                "local gone = {}; map[gone] = 4; map[gone] = nil\n"
                "local function deep(n) return n == 0 and 0 or 1 + deep(n - 1) end\n"
                "function try()\n"
                "  count = count + 1\n"
                "  for _, mode in ipairs { 'generational', 'incremental' } do\n"
                "    collectgarbage(mode)\n"
                "    for i = 1, 5000 do map[mode .. i] = {} end\n"
                "    assert(map[print] + map[1.5] + map[('k'):rep(99)] == 6 and not map[gone])\n"
                "    assert(deep(5000) == 5000 and count == 1)\n"
                "    utf8, package.loaded.utf8 = nil\n"
                "    collectgarbage()\n"
                "  end\n"
                "end"});
}

static void what_cannot_be_copied_is_refused(void **state) {
  static const char *const cases[][2] = {
      {"t = { [{}] = 1 }", "a table as a key"},
      {"local kept, address = address_in(); t = { kept, [address] = 1 }", "a userdata as a key"},
      {"local made = coroutine.create(print); function f() return made end", "a coroutine"},
      {"t = {}; for i = 1, 1e6 do t[i] = {} end", "not enough memory"}};
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    struct casting casting = {.source = cases[i][0]};
    make(&casting, cases[i][1]);
    mold_free(casting.mold);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(data_that_looks_like_addresses_is_kept),
      cmocka_unit_test(a_copy_changes_and_collects_all_that_it_began_with),
      cmocka_unit_test(what_cannot_be_copied_is_refused),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
