#include "base/bytes.h"

#include "base/error.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

coord_status array_reserve(void *array, uint32_t *capacity, size_t count, size_t element_size) {
  if (count <= *capacity)
    return COORD_OK;
  if (count > UINT32_MAX / 2)
    return FAIL_MEMORY();
  size_t grown = count < 2 * (size_t)*capacity ? 2 * (size_t)*capacity : count + 3;
  void *elements = NULL;
  memcpy(&elements, array, sizeof elements);
  elements = realloc(elements, grown * element_size);
  if (!elements)
    return FAIL_MEMORY();
  memcpy(array, &elements, sizeof elements);
  *capacity = (uint32_t)grown;
  return COORD_OK;
}

coord_status bytes_grow(struct bytes *bytes, size_t extra) {
  assert(bytes->size <= bytes->capacity);
  size_t grown = bytes->size + (extra > bytes->size ? extra : bytes->size) + 64;
  char *data = grown > extra ? realloc(bytes->data, grown) : NULL;
  if (!data)
    return FAIL_MEMORY();
  bytes->data = data;
  bytes->capacity = grown;
  return COORD_OK;
}

coord_status bytes_append(struct bytes *bytes, const void *data, size_t size) {
  TRY(bytes_reserve(bytes, size));
  if (size)
    memcpy(bytes->data + bytes->size, data, size);
  bytes->size += size;
  return COORD_OK;
}

void bytes_free(struct bytes *bytes) {
  free(bytes->data);
  *bytes = (struct bytes){0};
}

char *text_copy(const char *text, size_t size) {
  char *copy = malloc(size + 1);
  if (!copy)
    return NULL;
  if (size)
    memcpy(copy, text, size);
  copy[size] = '\0';
  return copy;
}
