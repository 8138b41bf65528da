/* Ten thousand Lua states are made, run in turn, and freed. Each keeps its small objects together
 * in chunks of its own, which is what makes that fast. Every block follows a word with its age. */
#include "sim.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { WORD = sizeof(uint64_t), CHUNK_BYTES = 16 << 10, SLAB_BYTES = 32 << 20, STATE_BYTES = 2048 };

enum { FINE_MAX = 512, COARSE = 128 }; /* sizes go up by words, and then by COARSE */

#ifdef __SANITIZE_ADDRESS__
enum { SMALL_MAX = 0 };
#else
enum { SMALL_MAX = 1536 };
#endif

static void push(void **list, void *block) {
  *(void **)block = *list;
  *list = block;
}

static void *pop(void **list) {
  void *block = *list;
  if (block)
    *list = *(void **)block;
  return block;
}

static char *take_chunk(struct heap_source *source) {
  if (source->spare)
    return pop(&source->spare);
  if (source->next == source->end) {
    char *slab = mmap(NULL, SLAB_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (slab == MAP_FAILED)
      return NULL;
    size_t small = source->slabs ? 0 : SLAB_BYTES / 8; /* a small run needs no huge page */
    (void)madvise(slab + small, SLAB_BYTES - small, MADV_HUGEPAGE);
    push(&source->slabs, slab);
    source->next = slab + CHUNK_BYTES;
    source->end = slab + SLAB_BYTES;
  }
  source->next += CHUNK_BYTES;
  return source->next - CHUNK_BYTES;
}

static size_t class_of(size_t size) {
  return size <= FINE_MAX ? (size + WORD - 1) / WORD
                          : FINE_MAX / WORD + (size - FINE_MAX + COARSE - 1) / COARSE;
}

static size_t span_of(size_t size) {
  size_t step = size <= FINE_MAX ? WORD : COARSE;
  return WORD + (size + step - 1) / step * step;
}

static char *take(struct heap *heap, size_t size) {
  if (size > SMALL_MAX)
    return size < SIZE_MAX - WORD ? malloc(WORD + size) : NULL;
  if (heap->spare[class_of(size)])
    return pop(&heap->spare[class_of(size)]);
  size_t span = span_of(size);
  if (!heap->next || span > (size_t)(heap->end - heap->next)) {
    char *chunk = take_chunk(heap->source);
    if (!chunk)
      return NULL;
    heap->first_chunk = heap->chunks ? heap->first_chunk : chunk;
    heap->last_full = heap->chunks;
    push(&heap->chunks, chunk);
    heap->next = chunk + WORD;
    heap->end = chunk + CHUNK_BYTES;
  }
  heap->next += span;
  return heap->next - span;
}

static void give(struct heap *heap, char *start, size_t size) {
  if (size > SMALL_MAX)
    free(start);
  else
    push(&heap->spare[class_of(size)], start);
}

void *heap_allocate(void *context, void *block, size_t old_size, size_t size) {
  struct heap *heap = context;
  char *old = block ? (char *)block - WORD : NULL;
  if (!size) {
    if (old)
      give(heap, old, old_size);
    return NULL;
  }
  char *start = NULL;
  if (old && old_size > SMALL_MAX && size > SMALL_MAX && size < SIZE_MAX - WORD) {
    start = realloc(old, WORD + size);
    return start ? start + WORD : NULL;
  }
  if (!(start = take(heap, size)))
    return NULL;
  if (old) {
    memcpy(start + WORD, block, old_size < size ? old_size : size);
    give(heap, old, old_size);
  } else if (old_size >= LUA_TTABLE && old_size <= LUA_TTHREAD) { /* a new object's type */
    *(uint64_t *)(void *)start = ++heap->made;
    heap->last_userdata = old_size == LUA_TUSERDATA ? start + WORD : heap->last_userdata;
  }
  return start + WORD;
}

/* How far into its block a userdata's memory lies is seen by making another like it. */
static const char *block_of_userdata(lua_State *L, int index) {
  int values = 0;
  for (; lua_getiuservalue(L, index, values + 1) != LUA_TNONE; values++)
    lua_pop(L, 1);
  const char *like = lua_newuserdatauv(L, 0, values);
  lua_pop(L, 2);
  return (const char *)lua_touserdata(L, index) - (like - guest_of(L)->heap.last_userdata);
}

uint64_t heap_age(lua_State *L, int index) {
  const char *block = lua_topointer(L, index);
  index = lua_absindex(L, index);
  if (lua_iscfunction(L, index)) {
    if (!lua_getupvalue(L, index, 1)) /* no object: its place in its page is the same every time */
      return (uintptr_t)block % 4096;
    lua_pop(L, 1);
  } else if (lua_isthread(L, index)) {
    block = lua_getextraspace(lua_tothread(L, index));
  } else if (lua_islightuserdata(L, index)) {
    return 0;
  } else if (lua_isuserdata(L, index)) {
    block = block_of_userdata(L, index);
  }
  return 4096 + *(const uint64_t *)(const void *)(block - WORD);
}

static void fetch(const char *at, const char *end) {
  for (; at < end; at += 64)
    __builtin_prefetch(at);
}

void heap_warm(const struct heap *heap) {
  if (!heap->chunks)
    return;
  fetch(heap->first_chunk, heap->first_chunk + STATE_BYTES);
  fetch(heap->chunks, heap->next);
  if (heap->last_full)
    fetch(heap->last_full, heap->last_full + CHUNK_BYTES);
}

void heap_free(struct heap *heap) {
  for (void *chunk; (chunk = pop(&heap->chunks));)
    push(&heap->source->spare, chunk);
}

void heap_source_free(struct heap_source *source) {
  for (void *slab; (slab = pop(&source->slabs));)
    munmap(slab, SLAB_BYTES);
}
