#include "heap.h"

#include <malloc.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { WORD = sizeof(uint64_t), CHUNK_BYTES = 8 << 10, SLAB_BYTES = 32 << 20, LEAST_PAGE = 4096 };

enum { FINE_MAX = 512, COARSE = 128 }; /* sizes go up by words, and then by COARSE */

#ifdef __SANITIZE_ADDRESS__
enum { SMALL_MAX = 0 };
#else
enum { SMALL_MAX = 1536 };
#endif

/* A block that is not small, after this and its age. */
struct heap_large {
  struct heap_large *next, **from;
};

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

static char *map_slabs(size_t size) {
  char *slabs = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return slabs == MAP_FAILED ? NULL : slabs;
}

static char *take_slab(struct heap_source *source) {
  if (source->foreseen_taken < source->foreseen.size) {
    source->foreseen_taken += SLAB_BYTES;
    return source->foreseen.start + source->foreseen_taken - SLAB_BYTES;
  }
  char *slab = map_slabs(SLAB_BYTES);
  size_t small = source->slabs ? 0 : SLAB_BYTES / 8; /* a small run needs no huge page */
  if (slab)
    (void)madvise(slab + small, SLAB_BYTES - small, MADV_HUGEPAGE);
  return slab;
}

static char *take_fresh(struct heap_source *source, size_t size) {
  if (!source->next || size > (size_t)(source->end - source->next)) {
    char *slab = take_slab(source);
    if (!slab)
      return NULL;
    push(&source->slabs, slab);
    source->slab_count++;
    source->next = slab + CHUNK_BYTES;
    source->end = slab + SLAB_BYTES;
  }
  source->next += size;
  return source->next - size;
}

bool heap_take_seed(struct heap *heap, size_t size) {
  struct heap_source *source = heap->source;
  size = (size + HEAP_ALIGN - 1) / HEAP_ALIGN * HEAP_ALIGN;
  char *start = source->spare_seeds ? pop(&source->spare_seeds) : take_fresh(source, size);
  heap->seed = (struct heap_range){start, start ? size : 0};
  return start != NULL;
}

static char *link_large(struct heap *heap, struct heap_large *large) {
  *large = (struct heap_large){heap->large, &heap->large};
  if (large->next)
    large->next->from = &large->next;
  heap->large = large;
  return (char *)(large + 1);
}

static struct heap_large *unlink_large(char *start) {
  struct heap_large *large = (struct heap_large *)(void *)start - 1;
  *large->from = large->next;
  if (large->next)
    large->next->from = large->from;
  return large;
}

/* `start` is NULL for a new one. */
static char *resize_large(struct heap *heap, char *start, size_t size) {
  struct heap_large *old = start ? unlink_large(start) : NULL;
  struct heap_large *large = size < SIZE_MAX / 2 ? realloc(old, sizeof *old + WORD + size) : NULL;
  if (!large && old)
    link_large(heap, old);
  return large ? link_large(heap, large) : NULL;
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
    return resize_large(heap, NULL, size);
  if (heap->spare[class_of(size)])
    return pop(&heap->spare[class_of(size)]);
  size_t span = span_of(size);
  if (!heap->next || span > (size_t)(heap->end - heap->next)) {
    struct heap_source *source = heap->source;
    char *chunk = source->spare ? pop(&source->spare) : take_fresh(source, CHUNK_BYTES);
    if (!chunk)
      return NULL;
    heap->last_full = heap->chunks;
    push(&heap->chunks, chunk);
    heap->next = chunk + WORD;
    heap->end = chunk + CHUNK_BYTES;
  }
  heap->next += span;
  return heap->next - span;
}

static bool within(struct heap_range range, const void *block) {
  return (uintptr_t)block - (uintptr_t)range.start < range.size;
}

static void give(struct heap *heap, char *start, size_t size) {
  if (size > SMALL_MAX)
    free(unlink_large(start));
  else
    push(&heap->spare[class_of(size)], start);
}

void *heap_allocate(void *context, void *block, size_t old_size, size_t size) {
  struct heap *heap = context;
  bool own = block && !within(heap->seed, block) && !within(heap->lent, block);
  char *old = own ? (char *)block - WORD : NULL;
  if (!size) {
    if (old)
      give(heap, old, old_size);
    return NULL;
  }
  bool stays_large = old && old_size > SMALL_MAX && size > SMALL_MAX;
  char *start = stays_large ? resize_large(heap, old, size) : take(heap, size);
  if (!start)
    return NULL;
  if (heap_is_aged(block, old_size)) {
    *(uint64_t *)(void *)start = ++heap->made;
    heap->last_userdata = old_size == LUA_TUSERDATA ? start + WORD : heap->last_userdata;
  } else if (block && !stays_large) {
    memcpy(start + WORD, block, old_size < size ? old_size : size);
    if (old)
      give(heap, old, old_size);
  }
  return start + WORD;
}

/* How far into its block a userdata's memory lies is seen by making another like it. */
static const char *block_of_userdata(const struct heap *heap, lua_State *L, int index) {
  int values = 0;
  for (; lua_getiuservalue(L, index, values + 1) != LUA_TNONE; values++)
    lua_pop(L, 1);
  const char *like = lua_newuserdatauv(L, 0, values);
  lua_pop(L, 2);
  return (const char *)lua_touserdata(L, index) - (like - heap->last_userdata);
}

uint64_t heap_age(const struct heap *heap, lua_State *L, int index) {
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
    block = block_of_userdata(heap, L, index);
  }
  return 4096 + *(const uint64_t *)(const void *)(block - WORD);
}

void heap_warm(const struct heap *heap) {
  __builtin_prefetch(heap->state);
  for (size_t at = 0; heap->last_full && at < CHUNK_BYTES; at += LEAST_PAGE) {
    __builtin_prefetch((const char *)heap->chunks + at);
    __builtin_prefetch(heap->last_full + at);
  }
}

static int stop_closing(lua_State *L) {
  void *heap = NULL;
  lua_getallocf(L, &heap);
  longjmp(*((struct heap *)heap)->closing, 1);
}

/* Finalizers run from the newest to the oldest, and after them Lua would only free each object. */
void heap_prepare(lua_State *L) {
  lua_newuserdatauv(L, 0, 0);
  lua_pushvalue(L, -1);
  luaL_ref(L, LUA_REGISTRYINDEX);
  lua_createtable(L, 0, 1);
  lua_pushcfunction(L, stop_closing);
  lua_setfield(L, -2, "__gc");
  lua_setmetatable(L, -2);
  lua_pop(L, 1);
}

static void run_finalizers(struct heap *heap, lua_State *L) {
  jmp_buf closing;
  heap->closing = &closing;
  lua_setallocf(L, heap_allocate, heap); /* a budget's may have been in force */
  if (!setjmp(closing))
    lua_close(L);
  heap->closing = NULL;
}

void heap_close(struct heap *heap, lua_State *L) {
  if (L)
    run_finalizers(heap, L);
  for (struct heap_large *large; (large = heap->large);) {
    heap->large = large->next;
    free(large);
  }
  for (void *chunk; (chunk = pop(&heap->chunks));)
    push(&heap->source->spare, chunk);
  if (heap->seed.start)
    push(&heap->source->spare_seeds, heap->seed.start);
}

void heap_source_advise(struct heap_source *source) {
  char *end = source->slab_count > 1 ? sbrk(0) : NULL;
  if (end <= source->advised)
    return;
  char *start = source->advised ? source->advised : end;
  start -= (uintptr_t)start % (uintptr_t)sysconf(_SC_PAGESIZE);
  (void)mallopt(M_TOP_PAD, SLAB_BYTES);
  (void)madvise(start, (size_t)(end - start), MADV_HUGEPAGE);
  source->advised = end;
}

/* A page may be in use already, so it is written to in a way that changes nothing. */
__attribute__((no_sanitize_thread)) static void *touch_foreseen(void *context) {
  struct heap_source *source = context;
  size_t page = (size_t)sysconf(_SC_PAGESIZE);
  for (size_t at = 0; at < source->foreseen.size && source->touching; at += page) {
    char same = 0;
    (void)__atomic_compare_exchange_n(source->foreseen.start + at, &same, 0, false,
                                      __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  }
  return NULL;
}

void heap_source_foresee(struct heap_source *source, size_t size) {
  sigset_t all;
  sigset_t before;
  size_t spare = (size_t)sysconf(_SC_AVPHYS_PAGES) / 2 * (size_t)sysconf(_SC_PAGESIZE);
  size = (size < spare ? size : spare) / SLAB_BYTES * SLAB_BYTES;
  char *slabs = size && !source->foreseen.size ? map_slabs(size) : NULL;
  if (!slabs)
    return;
  (void)madvise(slabs, size, MADV_HUGEPAGE);
  source->foreseen = (struct heap_range){slabs, size};
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  source->touching = true;
  if (pthread_create(&source->toucher, NULL, touch_foreseen, source) != 0)
    source->touching = false;
  pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void heap_source_free(struct heap_source *source) {
  if (source->touching) {
    source->touching = false;
    pthread_join(source->toucher, NULL);
  }
  if (source->foreseen_taken < source->foreseen.size)
    munmap(source->foreseen.start + source->foreseen_taken,
           source->foreseen.size - source->foreseen_taken);
  for (void *slab; (slab = pop(&source->slabs));)
    munmap(slab, SLAB_BYTES);
}
