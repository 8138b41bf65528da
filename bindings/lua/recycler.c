#include "recycler.h"

#include <string.h>

/* Under AddressSanitizer every block goes back, so that a use after that is seen. */
#ifdef __SANITIZE_ADDRESS__
enum { MOST_KEPT = 0 };
#else
enum { MOST_KEPT = 1 << 20 };
#endif

enum { WORD = sizeof(void *) };

static bool is_recycled(size_t size) {
  return size && size % WORD == 0 && size / WORD < RECYCLED_SIZES;
}

static void *take(struct recycler *recycler, size_t size) {
  void *block = recycler->spare[size / WORD];
  memcpy((void *)&recycler->spare[size / WORD], block, WORD);
  recycler->kept -= size;
  return block;
}

static void give(struct recycler *recycler, void *block, size_t size) {
  if (!is_recycled(size) || recycler->kept + size > MOST_KEPT) {
    (void)recycler->allocate(recycler->context, block, size, 0);
    return;
  }
  memcpy(block, (const void *)&recycler->spare[size / WORD], WORD);
  recycler->spare[size / WORD] = block;
  recycler->kept += size;
}

/* A resize takes a spare block too. Otherwise the sizes that only growing reaches would be given
 * back and never taken, until they filled the cache. */
static void *allocate(void *context, void *block, size_t old_size, size_t size) {
  struct recycler *recycler = context;
  if (!size) {
    if (block)
      give(recycler, block, old_size);
    return NULL;
  }
  if (!is_recycled(size) || !recycler->spare[size / WORD])
    return recycler->allocate(recycler->context, block, old_size, size);
  void *spare = take(recycler, size);
  if (block) {
    memcpy(spare, block, old_size < size ? old_size : size);
    give(recycler, block, old_size);
  }
  return spare;
}

void recycler_install(struct recycler *recycler, lua_State *L) {
  *recycler = (struct recycler){0};
  recycler->allocate = lua_getallocf(L, &recycler->context);
  lua_setallocf(L, allocate, recycler);
}

void recycler_remove(struct recycler *recycler, lua_State *L) {
  lua_setallocf(L, recycler->allocate, recycler->context);
  for (size_t size = WORD; is_recycled(size); size += WORD)
    while (recycler->spare[size / WORD])
      (void)recycler->allocate(recycler->context, take(recycler, size), size, 0);
}
