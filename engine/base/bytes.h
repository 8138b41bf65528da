/* Growing arrays, and growing byte strings. Zeroed, they are empty. */
#ifndef BASE_BYTES_H
#define BASE_BYTES_H

#include <stdbool.h>
#include <string.h>

#include <coord/status.h>

/* Makes room for `count` elements in the array that `array` points to. Fails with LIMIT. */
coord_status array_reserve(void *array, uint32_t *capacity, size_t count, size_t element_size);
#define ARRAY_RESERVE(array, capacity, count)                                                      \
  array_reserve((void *)&(array), &(capacity), count, sizeof(__typeof__(*(array))))

struct bytes {
  char *data;
  size_t size, capacity;
};

coord_status bytes_grow(struct bytes *bytes, size_t extra);

/* Makes room for `extra` more bytes. Fails with LIMIT. */
static inline coord_status bytes_reserve(struct bytes *to, size_t extra) {
  return to->data && extra <= to->capacity - to->size ? COORD_OK : bytes_grow(to, extra);
}

coord_status bytes_append(struct bytes *bytes, const void *data, size_t size);
void bytes_free(struct bytes *bytes);

/* Returns a NUL-terminated copy, or NULL if memory has run out. */
char *text_copy(const char *text, size_t size);

/* Whether `size` bytes, which need no terminator, are exactly `text`. */
static inline bool text_equals(const char *data, size_t size, const char *text) {
  return size == strlen(text) && !memcmp(data, text, size);
}

static inline uint64_t round_up(uint64_t size, uint64_t power_of_two) {
  return (size + power_of_two - 1) & ~(power_of_two - 1);
}

#endif
