#include "base/blob.h"

#include "base/error.h"

#include <inttypes.h>
#include <stdlib.h>

enum { LINE = 64, WORTH_ALIGNING = 256 };

static void destroy_on_heap(struct blob *blob) {
  free(blob);
}

coord_status blob_new(uint64_t size, bool zeroed, struct blob **blob) {
  size_t slack = size >= WORTH_ALIGNING ? LINE : 0;
  size_t total = sizeof **blob + slack + size;
  struct blob *made = NULL;
  if (size < SIZE_MAX / 2)
    made = zeroed ? calloc(1, total) : malloc(total);
  if (!made)
    return FAIL(COORD_LIMIT, "out of memory for %" PRIu64 " bytes", size);
  char *data = (char *)(made + 1);
  atomic_init(&made->references, 1);
  made->data = slack ? data + (-(uintptr_t)data & (LINE - 1)) : data;
  made->size = size;
  made->destroy = destroy_on_heap;
  *blob = made;
  return COORD_OK;
}
