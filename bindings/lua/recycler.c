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

static void *allocate(void *context, void *block, size_t old_size, size_t size) {
  struct recycler *recycler = context;
  if (!block && !size)
    return NULL;
  if (!block && is_recycled(size) && recycler->spare[size / WORD])
    return take(recycler, size);
  if (size || !is_recycled(old_size) || recycler->kept + old_size > MOST_KEPT)
    return recycler->allocate(recycler->context, block, old_size, size);
  memcpy(block, (const void *)&recycler->spare[old_size / WORD], WORD);
  recycler->spare[old_size / WORD] = block;
  recycler->kept += old_size;
  return NULL;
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
