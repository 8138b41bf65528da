/* Intrusive hash tables over uthash. A zeroed table is empty. Iteration is in insertion order. */
#ifndef BASE_TABLE_H
#define BASE_TABLE_H

#include "base/list.h"

#include <coord/status.h>

#define HASH_NONFATAL_OOM 1
#include <uthash.h>

struct entry {
  UT_hash_handle hh;
};

struct table {
  struct entry *head;
};

coord_status table_insert(struct table *table, struct entry *entry, void *key, size_t size);

/* Adds an entry, or fails with LIMIT. The key is borrowed while the entry is in the table. The cast
 * is for the static analyzer: the key often lies in the entry's own allocation, and the analyzer
 * reports a leak of any allocation that is passed as const. */
static inline coord_status table_add(struct table *table, struct entry *entry, const void *key,
                                     size_t size) {
  return table_insert(table, entry, (void *)key, size);
}

void table_remove(struct table *table, struct entry *entry);
struct entry *table_find(const struct table *table, const void *key, size_t size);
size_t table_count(const struct table *table);
void *table_new(struct table *table, const void *key, size_t key_size, size_t size,
                size_t entry_offset, size_t key_offset);

static inline void *entry_owner(void *entry, size_t offset) {
  return entry ? (char *)entry - offset : NULL;
}

#define TABLE_FIND(table, key, size, type, member)                                                 \
  ((type *)entry_owner(table_find(table, key, size), offsetof(type, member)))
/* Allocates a zeroed `type`, copies `*key` to its `field`, and adds its `entry` under that field.
 * Returns NULL if memory has run out. */
#define TABLE_NEW(table, key, type, field)                                                         \
  ((type *)table_new(table, key, sizeof(((type *)NULL)->field), sizeof(type),                      \
                     offsetof(type, entry), offsetof(type, field)))
#define TABLE_FIRST(table, type, member)                                                           \
  ((type *)entry_owner((table)->head, offsetof(type, member)))

/* The body may remove `item`, and no other. */
// NOLINTBEGIN(bugprone-macro-parentheses): a type cannot be in parentheses
#define TABLE_EACH(type, item, table, member)                                                      \
  for (type *item = TABLE_FIRST(table, type, member), *item##_next = NULL;                         \
       item && (item##_next = entry_owner(item->member.hh.next, offsetof(type, member)), true);    \
       item = item##_next)
// NOLINTEND(bugprone-macro-parentheses)

#endif
