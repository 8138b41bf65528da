/* Nothing here knows the layout of Lua's objects. The original is built in an arena that is zeroed
 * and never reused, and a word there that has the value of an address in it is taken for one.
 *
 * A number, a piece of text or two instructions could have such a value by chance. So the original
 * is first rehearsed elsewhere, and its arena is one that no word of the rehearsal could be taken
 * for.
 *
 * Lua may also write a type's tag over the low byte of a pointer that it is done with. Every block
 * therefore moves by a multiple of HEAP_ALIGN, which leaves that byte as it is. */
#include "mold.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

_Static_assert(LUA_VERSION_NUM == 504, "another Lua may keep its pointers in other ways");

enum { MOST_ARENAS = 64 };
enum { WORD = sizeof(uintptr_t), ARENA_BYTES = 16 << 20, RESIDUES = HEAP_ALIGN / WORD };

/* It precedes each block in the arena, so a pointer just past one block is not in the next. */
struct block {
  struct block *next; /* in its line, while blocks are packed */
  uint32_t size, place;
  bool live, loaded;
  uint64_t age; /* or 0; as in a heap, it is the last word */
};

struct mold {
  char *arena;
  size_t used;
  uint64_t made;
  bool loading;
  lua_State *original;
  uint32_t *owners; /* for each word of the arena, the offset of the block that has it, or 0 */

  uintptr_t *words; /* of a copy at address 0 */
  uint32_t *moves;  /* the numbers of those that are addresses in it */
  size_t move_count, size, state;
};

static uintptr_t *words_of(struct block *block) {
  return (uintptr_t *)(block + 1);
}

static struct block *block_after(const struct mold *mold, struct block *block) {
  char *next = block ? (char *)(block + 1) + block->size : mold->arena + HEAP_ALIGN;
  return next < mold->arena + mold->used ? (struct block *)(void *)next : NULL;
}

static void *allocate(void *context, void *old, size_t old_size, size_t size) {
  struct mold *mold = context;
  struct block *block = NULL;
  if (size > ARENA_BYTES || (size && mold->used + size + 2 * sizeof *block > ARENA_BYTES))
    return NULL;
  if (size) {
    block = (struct block *)(void *)(mold->arena + mold->used);
    *block = (struct block){.size = (uint32_t)((size + WORD - 1) / WORD * WORD),
                            .live = true,
                            .loaded = mold->loading && !old && old_size == LUA_TNIL,
                            .age = heap_is_aged(old, old_size) ? ++mold->made : 0};
    mold->used += sizeof *block + block->size;
  }
  if (old && block)
    memcpy(block + 1, old, old_size < size ? old_size : size);
  if (old)
    ((struct block *)old - 1)->live = false;
  return block ? block + 1 : NULL;
}

int mold_load(lua_State *L, const char *code, size_t size, const char *name) {
  void *context = NULL;
  struct mold *mold = lua_getallocf(L, &context) == allocate ? context : NULL;
  if (mold)
    mold->loading = true;
  int status = luaL_loadbufferx(L, code, size, name, "b");
  if (mold)
    mold->loading = false;
  return status;
}

static bool is_object(lua_State *L, int index) {
  if (!lua_iscfunction(L, index))
    return lua_type(L, index) >= LUA_TTABLE;
  bool closure = lua_getupvalue(L, index, 1) != NULL;
  lua_pop(L, closure);
  return closure;
}

/* Whether its place in a table would follow from an address that changes. */
static bool would_move(lua_State *L, int index) {
  void *context = NULL;
  lua_getallocf(L, &context);
  const struct mold *mold = context;
  return is_object(L, index) ||
         (uintptr_t)lua_touserdata(L, index) - (uintptr_t)mold->arena < ARENA_BYTES;
}

/* Pops a value, and raises if what it leads to could not be copied. Those seen are keys at 1. */
static void check(lua_State *L) {
  int value = lua_gettop(L);
  luaL_checkstack(L, 4, NULL);
  lua_pushvalue(L, value);
  if (!is_object(L, value) || lua_rawget(L, 1) != LUA_TNIL) {
    lua_settop(L, value - 1);
    return;
  }
  lua_copy(L, value, -1);
  lua_pushboolean(L, true);
  lua_rawset(L, 1);
  if (lua_isthread(L, value) && lua_tothread(L, value) != L)
    luaL_error(L, "a module has made a coroutine while it was loaded");
  if (lua_getmetatable(L, value))
    check(L);
  for (int i = 1; lua_isfunction(L, value) && lua_getupvalue(L, value, i); i++)
    check(L);
  for (int i = 1; lua_type(L, value) == LUA_TUSERDATA && lua_getiuservalue(L, value, i) >= 0; i++)
    check(L);
  for (lua_pushnil(L); lua_istable(L, value) && lua_next(L, value); check(L))
    if (would_move(L, lua_gettop(L) - 1))
      luaL_error(L, "a module has used a %s as a key while it was loaded", luaL_typename(L, -2));
  lua_settop(L, value - 1);
}

static int check_all(lua_State *L) {
  lua_newtable(L);
  lua_pushvalue(L, LUA_REGISTRYINDEX);
  check(L);
  return 0;
}

static struct block *owner_of(const struct mold *mold, uintptr_t word) {
  uintptr_t offset = word - (uintptr_t)mold->arena;
  uint32_t owner = offset <= mold->used ? mold->owners[offset / WORD] : 0;
  return owner ? (struct block *)(void *)(mold->arena + owner) : NULL;
}

static void set_owner(struct mold *mold, struct block *block, uint32_t owner) {
  size_t first = (size_t)((char *)words_of(block) - mold->arena) / WORD;
  for (size_t i = 0; i <= block->size / WORD; i++)
    mold->owners[first + i] = owner;
}

/* A part of a loaded function that is no object and leads to none is never written again: it stays
 * in the arena, for all copies. */
static void choose_blocks(struct mold *mold) {
  for (struct block *block = NULL; (block = block_after(mold, block));) {
    bool shared = block->loaded;
    for (size_t i = 0; shared && i < block->size / WORD; i++)
      shared = words_of(block)[i] - (uintptr_t)mold->arena > mold->used;
    block->live &= !shared;
    if (block->live)
      set_owner(mold, block, (uint32_t)((char *)block - mold->arena));
  }
}

static size_t lead_of(const struct block *block) {
  return block->age ? WORD : 0;
}

/* Blocks stand in line by their address modulo HEAP_ALIGN, and the place that is reached goes to
 * the first in its line. */
static void place_blocks(struct mold *mold) {
  struct block *lines[RESIDUES] = {0};
  struct block **ends[RESIDUES];
  size_t left = 0;
  for (size_t i = 0; i < RESIDUES; i++)
    ends[i] = &lines[i];
  for (struct block *block = NULL; (block = block_after(mold, block));) {
    size_t line = ((uintptr_t)words_of(block) - lead_of(block)) % HEAP_ALIGN / WORD;
    if (block->live) {
      *ends[line] = block;
      ends[line] = &block->next;
      left++;
    }
  }
  for (size_t at = 0; left; mold->size = at) {
    struct block **line = &lines[at % HEAP_ALIGN / WORD];
    struct block *block = *line;
    at += block ? lead_of(block) + block->size : WORD;
    if (block) {
      block->place = (uint32_t)(at - block->size);
      *line = block->next;
      left--;
    }
  }
}

static uintptr_t moved(struct block *owner, uintptr_t word) {
  return word - (uintptr_t)words_of(owner) + owner->place;
}

static void write_blocks(struct mold *mold) {
  for (struct block *block = NULL; (block = block_after(mold, block));) {
    size_t first = block->place / WORD;
    if (block->live && block->age)
      mold->words[first - 1] = block->age;
    for (size_t i = 0; block->live && i < block->size / WORD; i++) {
      uintptr_t word = words_of(block)[i];
      struct block *owner = owner_of(mold, word);
      mold->words[first + i] = owner ? moved(owner, word) : word;
      if (owner)
        mold->moves[mold->move_count++] = (uint32_t)(first + i);
    }
  }
  mold->state = moved(owner_of(mold, (uintptr_t)mold->original), (uintptr_t)mold->original);
}

static bool pack(struct mold *mold) {
  if (!(mold->owners = calloc(mold->used / WORD + 1, sizeof *mold->owners)))
    return false;
  choose_blocks(mold);
  place_blocks(mold);
  mold->words = calloc(mold->size / WORD + 1, sizeof *mold->words);
  mold->moves = calloc(mold->size / WORD + 1, sizeof *mold->moves);
  if (!mold->words || !mold->moves)
    return false;
  write_blocks(mold);
  return mprotect(mold->arena, ARENA_BYTES, PROT_READ) == 0;
}

static bool could_point_into(const struct mold *rehearsal, const char *arena) {
  const uintptr_t *words = (const uintptr_t *)(const void *)rehearsal->arena;
  for (size_t i = 0; i < rehearsal->used / WORD; i++)
    if (words[i] - (uintptr_t)arena <= ARENA_BYTES)
      return true;
  return false;
}

/* One that is turned down stays mapped meanwhile, so that the next is another. */
static char *find_arena(const struct mold *rehearsal, int tries) {
  char *arena = tries ? mmap(NULL, ARENA_BYTES, PROT_READ | PROT_WRITE,
                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)
                      : MAP_FAILED;
  if (arena == MAP_FAILED)
    return NULL;
  if (!could_point_into(rehearsal, arena))
    return arena;
  char *other = find_arena(rehearsal, tries - 1);
  munmap(arena, ARENA_BYTES);
  return other;
}

/* What the mold holds is the rehearsal, and is given up. */
static void build(lua_State *L, lua_CFunction prepare, void *data, struct mold *mold) {
  char *arena = find_arena(mold, MOST_ARENAS);
  if (!arena)
    binding_raise(L, COORD_LIMIT, "out of memory");
  if (mold->arena)
    munmap(mold->arena, ARENA_BYTES);
  *mold = (struct mold){.arena = arena, .used = HEAP_ALIGN};
  lua_State *original = mold->original = lua_newstate(allocate, mold);
  lua_gc(original, LUA_GCSTOP);
  lua_pushcfunction(original, check_all);
  lua_pushcfunction(original, prepare);
  lua_pushlightuserdata(original, data);
  if (lua_pcall(original, 1, 0, 0) != LUA_OK || lua_pcall(original, 0, 0, 0) != LUA_OK)
    luaL_error(L, "%s", luaL_tolstring(original, -1, NULL));
  lua_gc(original, LUA_GCRESTART);
  lua_gc(original, LUA_GCCOLLECT);
}

void mold_make(lua_State *L, lua_CFunction prepare, void *data, struct mold **made) {
  struct mold *mold = *made = calloc(1, sizeof *mold);
  if (!mold)
    binding_raise(L, COORD_LIMIT, "out of memory");
  build(L, prepare, data, mold); /* the rehearsal */
  build(L, prepare, data, mold);
  if (!pack(mold))
    binding_raise(L, COORD_LIMIT, "out of memory");
}

void mold_free(struct mold *mold) {
  if (!mold)
    return;
  if (mold->arena)
    munmap(mold->arena, ARENA_BYTES);
  free(mold->owners);
  free(mold->words);
  free(mold->moves);
  free(mold);
}

size_t mold_size(const struct mold *mold) {
  return mold->size;
}

lua_State *mold_cast(const struct mold *mold, struct heap *heap) {
  if (!heap_take_seed(heap, mold->size))
    return NULL;
  uintptr_t *to = memcpy(heap->seed.start, mold->words, mold->size);
  for (size_t i = 0, count = mold->move_count; i < count; i++)
    to[mold->moves[i]] += (uintptr_t)to;
  heap->lent = (struct heap_range){mold->arena, mold->used};
  heap->made = mold->made;
  heap->state = heap->seed.start + mold->state;
  lua_State *L = (lua_State *)(void *)heap->state;
  lua_setallocf(L, heap_allocate, heap);
  return L;
}
