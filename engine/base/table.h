/* Intrusive hash tables over uthash. A zeroed table is empty; entries keep the order of adding. */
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

/* The key is borrowed for as long as the entry is in the table. Fails with LIMIT. */
coord_status table_add(struct table *table, struct entry *entry, const void *key, size_t size);
void table_remove(struct table *table, struct entry *entry);
struct entry *table_find(const struct table *table, const void *key, size_t size);
size_t table_count(const struct table *table);

static inline void *entry_owner(void *entry, size_t offset) {
  return entry ? (char *)entry - offset : NULL;
}

#define TABLE_FIND(table, key, size, type, member)                                                 \
  ((type *)entry_owner(table_find(table, key, size), offsetof(type, member)))
#define TABLE_FIRST(table, type, member)                                                           \
  ((type *)entry_owner((table)->head, offsetof(type, member)))

/* The body may remove `item`, and no other. */
#define TABLE_EACH(type, item, table, member)                                                      \
  for (type *item = TABLE_FIRST(table, type, member), *item##_next = NULL;                         \
       item && (item##_next = entry_owner(item->member.hh.next, offsetof(type, member)), true);    \
       item = item##_next)

#endif
