/* A server's rows: a hash table with open addressing, from any 64-bit key to a row.
 *
 * A short row of fixed width lies in its slot, beside the key; for any other the slot has a
 * pointer. The table doubles at 78% full, so at one f32 a row it takes 15 to 31 bytes a key. */
#ifndef CORE_PRIMITIVES_PARAMS_SHARD_H
#define CORE_PRIMITIVES_PARAMS_SHARD_H

#include "core/primitives/params/rows.h"

struct shard {
  struct layout layout;
  size_t unit, stride; /* the bytes of an element, and of a slot */
  bool in_slot;
  char *slots; /* one more than `capacity`: key 0 marks a free slot, so its own is the last */
  uint64_t capacity, count, most;
  bool has_zero;
  void (*expect_random_use)(void *data, size_t size); /* the driver's; may be NULL */
};

/* An empty one, which has allocated nothing. */
struct shard shard_empty(struct layout layout);

/* Leaves it empty. */
void shard_clear(struct shard *shard);

/* Makes room for `count` keys in all. Whatever adds many keys in the order of another shard must
 * do this first, or they pile up at one end of a table that is still small. */
coord_status shard_reserve(struct shard *shard, uint64_t count);

/* Makes room for about as many keys as these rows will add, if that is very many. */
void shard_prepare(struct shard *shard, const struct rows *rows);

/* A key's row, made or lengthened with zeros to have `length` elements at least. It stays where it
 * is until the next call that adds a key. */
coord_status shard_upsert(struct shard *shard, uint64_t key, uint64_t length, char **row);

/* Starts to fetch the slot of the key that comes some way after the `i`th. */
void shard_look_ahead(const struct shard *shard, const struct rows *rows, uint64_t i);

/* Row by row, in order. `shard_add` adds `scale` times each; integers wrap around. */
coord_status shard_assign(struct shard *shard, const struct rows *rows);
coord_status shard_add(struct shard *shard, const struct rows *rows, double scale);

/* The values of the keys. A missing key reads as zeros, or where rows are ragged as none. */
coord_status shard_gather(const struct shard *shard, const struct rows *keys, struct node *node,
                          struct rowset *found);

/* About `bytes` of keys and values, from slot `*cursor` on. It sets the cursor to where the next
 * batch begins, or to 0 after the last. */
coord_status shard_export(const struct shard *shard, uint64_t *cursor, uint64_t bytes,
                          struct node *node, struct rowset *rowset);

#endif
