/* The memory of one simulated Lua state among thousands that are made, run in turn, and freed. Each
 * keeps its small objects together in chunks of its own, and knows the order its objects were made
 * in. */
#ifndef LUA_HEAP_H
#define LUA_HEAP_H

#include "binding.h"

#include <pthread.h>
#include <setjmp.h>

enum { HEAP_CLASSES = 73, HEAP_ALIGN = 256 };

struct heap_range {
  char *start;
  size_t size;
};

/* What heaps take their memory from. Zeroed, it is ready. */
struct heap_source {
  void *spare, *spare_seeds, *slabs;
  char *next, *end;
  size_t slab_count;
  char *advised;              /* see `heap_source_advise` */
  struct heap_range foreseen; /* slabs: see `heap_source_foresee` */
  size_t foreseen_taken;
  pthread_t toucher;
  _Atomic bool touching;
};

/* Zeroed but for its source, it is ready. */
struct heap {
  struct heap_source *source;
  void *chunks;
  char *state, *last_full, *next, *end;
  struct heap_range seed, lent; /* what its state began with: see mold.h. No block there is freed */
  struct heap_large *large;
  uint64_t made;
  const char *last_userdata;
  jmp_buf *closing;
  void *spare[HEAP_CLASSES];
};

/* A lua_Alloc, whose context is a heap. */
void *heap_allocate(void *context, void *block, size_t old_size, size_t size);

/* Whether a lua_Alloc is asked for an object that has an age, which is the word before it. */
static inline bool heap_is_aged(const void *block, size_t old_size) {
  return !block && old_size >= LUA_TTABLE && old_size <= LUA_TTHREAD;
}

/* For a table, function, thread or userdata: a number that is higher for one made later. */
uint64_t heap_age(const struct heap *heap, lua_State *L, int index);

/* Gives a new heap its `seed`, aligned to HEAP_ALIGN. Those of one source all have one size. */
bool heap_take_seed(struct heap *heap, size_t size);

/* Has the processor look up the pages of the state itself, and of its newest objects: those of the
 * user's tasks. To fetch all that is on them would cost more than it saves. */
void heap_warm(const struct heap *heap);

/* Lets `heap_close` stop once the finalizers have run. It is the first call on a new state. */
void heap_prepare(lua_State *L);

/* Closes the state, which may be NULL, and gives all its memory back at once. */
void heap_close(struct heap *heap, lua_State *L);

/* Once the source has served a crowd, asks for huge pages for what malloc will give out next too.
 * That changes the whole process, and is for one that is only a simulation. */
void heap_source_advise(struct heap_source *source);

/* Says that this much is about to be taken. If it is a lot, a thread has the system clear its pages
 * meanwhile, which is otherwise a fifth of the time of a large simulation. */
void heap_source_foresee(struct heap_source *source, size_t size);
void heap_source_free(struct heap_source *source);

#endif
