#include "base/table.h"

#include "base/error.h"

#include <assert.h>

/* Each entry of a chain is a cache miss, so tables grow sooner than uthash's default. */
#undef HASH_BKT_CAPACITY_THRESH
#define HASH_BKT_CAPACITY_THRESH 5U

coord_status table_insert(struct table *table, struct entry *entry, void *key, size_t size) {
  HASH_ADD_KEYPTR(hh, table->head, key, (unsigned)size, entry);
  return entry->hh.tbl ? COORD_OK : FAIL_MEMORY();
}

void *table_new(struct table *table, const void *key, size_t key_size, size_t size,
                size_t entry_offset, size_t key_offset) {
  char *made = calloc(1, size);
  if (!made)
    return NULL;
  memcpy(made + key_offset, key, key_size);
  if (table_insert(table, (void *)(made + entry_offset), made + key_offset, key_size) == COORD_OK)
    return made;
  free(made);
  return NULL;
}

void table_remove(struct table *table, struct entry *entry) {
  assert(table->head && entry->hh.tbl == table->head->hh.tbl);
  HASH_DELETE(hh, table->head, entry);
}

struct entry *table_find(const struct table *table, const void *key, size_t size) {
  struct entry *found = table->head;
  if (found && !found->hh.next) /* most tables have one entry, which needs no hash */
    return found->hh.keylen == size && (!size || !memcmp(found->hh.key, key, size)) ? found : NULL;
  HASH_FIND(hh, table->head, key, (unsigned)size, found);
  return found;
}

size_t table_count(const struct table *table) {
  return HASH_COUNT(table->head);
}
