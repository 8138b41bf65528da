#include "core/primitives/params/shard.h"

#include "base/error.h"
#include "tensor/element.h"

#include <inttypes.h>
#include <stdlib.h>

enum { IN_SLOT_MAX = 16, FULL_PERCENT = 78, LEAST_CAPACITY = 64, AHEAD = 48, LINE = 64 };

/* The slot of a key and four bytes, as for one f32. Loops are quicker when that is a constant. */
enum { WORD_SLOT = sizeof(uint64_t) + sizeof(uint32_t) };

/* Before a batch of at least BIG_BATCH rows, one key in 2^SAMPLE_BITS is looked up. */
enum { BIG_BATCH = 1 << 16, SAMPLE_BITS = 7 };

struct long_row {
  uint64_t length;
  char data[];
};

struct shard shard_empty(struct layout layout) {
  size_t unit = coord_dtype_size(layout.dtype);
  bool in_slot = layout.width && layout.width * unit <= IN_SLOT_MAX;
  return (struct shard){.layout = layout,
                        .unit = unit,
                        .stride =
                            sizeof(uint64_t) + (in_slot ? layout.width * unit : sizeof(void *)),
                        .in_slot = in_slot};
}

static inline uint64_t key_in(const char *slot) {
  uint64_t key = 0;
  memcpy(&key, slot, sizeof key);
  return key;
}

static inline struct long_row *long_row_in(const char *slot) {
  struct long_row *row = NULL;
  memcpy((void *)&row, slot + sizeof(uint64_t), sizeof(void *));
  return row;
}

/* By the top bits of a hash that has nothing to do with `key_server`. Slots thus keep their order
 * when the table grows, and growing reads and writes memory from one end to the other. */
static inline char *first_slot(const struct shard *shard, uint64_t key) {
  key = (key ^ key >> 32) * UINT64_C(0x9e3779b97f4a7c15);
  key = (key ^ key >> 32) * UINT64_C(0xd6e8feb86659fd93);
  __extension__ uint64_t index = (uint64_t)((unsigned __int128)key * shard->capacity >> 64);
  return shard->slots + index * shard->stride;
}

/* The key's slot, or the free one that it would take. */
static inline char *probe(const struct shard *shard, uint64_t key, bool *taken) {
  char *end = shard->slots + shard->capacity * shard->stride;
  *taken = shard->has_zero;
  if (!key)
    return end;
  char *slot = first_slot(shard, key);
  while (key_in(slot) != key && key_in(slot))
    slot = slot + shard->stride == end ? shard->slots : slot + shard->stride;
  *taken = key_in(slot) != 0;
  return slot;
}

static inline bool slot_taken(const struct shard *shard, uint64_t index) {
  if (!shard->slots)
    return false;
  return index < shard->capacity ? key_in(shard->slots + index * shard->stride) != 0
                                 : shard->has_zero;
}

/* The elements in a slot that is taken. */
static inline char *row_in(const struct shard *shard, char *slot, uint64_t *length) {
  *length = shard->in_slot ? shard->layout.width : long_row_in(slot)->length;
  return shard->in_slot ? slot + sizeof(uint64_t) : long_row_in(slot)->data;
}

/* Always inlined, since a compiler may take a function that only prefetches for a needless one. */
SPECIALISED void look_ahead(const struct shard *shard, const struct rows *rows, uint64_t i) {
  if (i + AHEAD >= rows->count || !shard->slots)
    return;
  const char *slot = first_slot(shard, rows->keys[i + AHEAD]);
  __builtin_prefetch(slot, 0, 1);        /* the outer caches can have more fetches under way */
  __builtin_prefetch(slot + LINE, 0, 1); /* costs less than the few probes that would wait for it */
}

void shard_look_ahead(const struct shard *shard, const struct rows *rows, uint64_t i) {
  look_ahead(shard, rows, i);
}

void shard_clear(struct shard *shard) {
  for (uint64_t i = 0; !shard->in_slot && i <= shard->capacity; i++)
    if (slot_taken(shard, i))
      free(long_row_in(shard->slots + i * shard->stride));
  free(shard->slots);
  shard->slots = NULL;
  shard->capacity = shard->count = shard->most = 0;
  shard->has_zero = false;
}

coord_status shard_reserve(struct shard *shard, uint64_t count) {
  struct shard grown = *shard;
  bool taken = false;
  if (count <= shard->most)
    return COORD_OK;
  grown.capacity = count < UINT64_MAX / 200 ? count * 100 / FULL_PERCENT + LEAST_CAPACITY : 0;
  grown.most = grown.capacity * FULL_PERCENT / 100;
  if (!grown.capacity || !(grown.slots = calloc(grown.capacity + 1, grown.stride)))
    return FAIL(COORD_LIMIT, "out of memory for a table of %" PRIu64 " keys", count);
  if (grown.expect_random_use)
    grown.expect_random_use(grown.slots, grown.capacity * grown.stride);
  /* A fresh page that is read before it is written costs two faults. */
  for (uint64_t at = 0; at < grown.capacity * grown.stride; at += 4096)
    ((volatile char *)grown.slots)[at] = 0;
  for (uint64_t i = 0; i <= shard->capacity; i++) {
    if (!slot_taken(shard, i))
      continue;
    const char *from = shard->slots + i * shard->stride;
    char *to = probe(&grown, key_in(from), &taken);
    memcpy(to, from, sizeof(uint64_t));
    row_copy(to + sizeof(uint64_t), from + sizeof(uint64_t), grown.stride - sizeof(uint64_t));
  }
  free(shard->slots);
  *shard = grown;
  return COORD_OK;
}

static coord_status lengthen(const struct shard *shard, char *slot, uint64_t length) {
  struct long_row *row = long_row_in(slot);
  uint64_t had = row ? row->length : 0;
  if (row && had >= length)
    return COORD_OK;
  if (!(row = realloc(row, sizeof *row + length * shard->unit)))
    return FAIL_MEMORY();
  memset(row->data + had * shard->unit, 0, (length - had) * shard->unit);
  row->length = length;
  memcpy(slot + sizeof(uint64_t), (const void *)&row, sizeof(void *));
  return COORD_OK;
}

SPECIALISED coord_status claim(struct shard *shard, uint64_t key, uint64_t length, char **row) {
  bool taken = false;
  char *slot = shard->slots ? probe(shard, key, &taken) : NULL;
  if (!slot || (!taken && shard->count == shard->most)) {
    TRY(shard_reserve(shard, 2 * shard->count + 1));
    slot = probe(shard, key, &taken);
  }
  if (!shard->in_slot)
    TRY(lengthen(shard, slot, length));
  if (!taken) {
    shard->has_zero |= !key;
    shard->count++;
    memcpy(slot, &key, sizeof key);
  }
  *row = row_in(shard, slot, &length);
  return COORD_OK;
}

coord_status shard_upsert(struct shard *shard, uint64_t key, uint64_t length, char **row) {
  return claim(shard, key, length, row);
}

/* Grows once for a big batch, where doubling would move most keys twice and touch twice the memory.
 * The sample is chosen by key and not by place, so repeats do not inflate it. */
void shard_prepare(struct shard *shard, const struct rows *rows) {
  struct shard fresh = shard_empty((struct layout){COORD_U8, 1});
  if (rows->count < BIG_BATCH || shard->count + rows->count <= 2 * shard->most)
    return;
  for (uint64_t i = 0; i < rows->count; i++) {
    uint64_t key = rows->keys[i];
    bool taken = false;
    char *row = NULL;
    if ((key ^ key >> 29) * UINT64_C(0xff51afd7ed558ccd) >> (64 - SAMPLE_BITS))
      continue;
    if (shard->slots)
      probe(shard, key, &taken);
    if (!taken && shard_upsert(&fresh, key, 1, &row) != COORD_OK)
      break;
  }
  uint64_t added = fresh.count << SAMPLE_BITS;
  uint64_t expected = shard->count + (added < rows->count ? added : rows->count);
  shard_clear(&fresh);
  if (expected > 2 * shard->most)
    (void)shard_reserve(shard, expected + expected / 2); /* if it cannot, doubling may still do */
}

coord_status shard_assign(struct shard *shard, const struct rows *rows) {
  const char *from = rows->values;
  shard_prepare(shard, rows);
  for (uint64_t i = 0; i < rows->count; i++) {
    uint64_t length = row_length(shard->layout, rows, i);
    char *row = NULL;
    look_ahead(shard, rows, i);
    TRY(claim(shard, rows->keys[i], length, &row));
    if (!shard->in_slot)
      CONTAINER(row, struct long_row, data)->length = length;
    row_copy(row, from, length * shard->unit);
    from += length * shard->unit;
  }
  return COORD_OK;
}

SPECIALISED void add_element(coord_dtype dtype, bool integer, char *row, const char *from,
                             uint64_t i, double scale) {
  if (integer) {
    element_set_integer(dtype, row, i,
                        element_integer(dtype, row, i) + element_integer(dtype, from, i));
  } else if (dtype == COORD_F64) {
    double sum = element_double(dtype, row, i) + scale * element_double(dtype, from, i);
    memcpy(row + i * sizeof sum, &sum, sizeof sum);
  } else {
    element_set_single(dtype, row, i,
                       element_single(dtype, row, i) +
                           (float)scale * element_single(dtype, from, i));
  }
}

SPECIALISED coord_status add_rows(coord_dtype dtype, bool integer, struct shard *shard,
                                  struct rows rows, double scale) {
  for (uint64_t i = 0; i < rows.count; i++) {
    uint64_t length = row_length(shard->layout, &rows, i);
    char *row = NULL;
    look_ahead(shard, &rows, i);
    TRY(claim(shard, rows.keys[i], length, &row));
    for (uint64_t j = 0; j < length; j++)
      add_element(dtype, integer, row, rows.values, j, scale);
    rows.values += length * shard->unit;
  }
  return COORD_OK;
}

/* For rows of one f32. Adds them until the shard is full, and returns how many that was. */
static uint64_t add_words(struct shard *shard, const struct rows rows, double scale) {
  struct shard own = *shard;
  uint64_t i = 0;
  own.stride = WORD_SLOT;
  for (; i < rows.count && own.count < own.most; i++) {
    bool taken = false;
    uint64_t key = rows.keys[i];
    look_ahead(&own, &rows, i);
    char *slot = probe(&own, key, &taken);
    own.count += !taken;
    own.has_zero |= !key;
    memcpy(slot, &key, sizeof key);
    add_element(COORD_F32, false, slot + sizeof key, rows.values + i * sizeof(float), 0, scale);
  }
  shard->count = own.count;
  shard->has_zero = own.has_zero;
  return i;
}

coord_status shard_add(struct shard *shard, const struct rows *rows, double scale) {
  coord_dtype dtype = shard->layout.dtype;
  shard_prepare(shard, rows);
  if (dtype != COORD_F32)
    return add_rows(dtype, !coord_dtype_is_float(dtype), shard, *rows, scale);
  struct rows rest = *rows;
  uint64_t added = shard->layout.width == 1 ? add_words(shard, rest, scale) : 0;
  if (added) {
    rest.count -= added;
    rest.keys += added;
    rest.values += added * sizeof(float);
  }
  return add_rows(COORD_F32, false, shard, rest, scale);
}

SPECIALISED const char *find(const struct shard *shard, const struct rows *keys, uint64_t i,
                             uint64_t *length) {
  bool taken = false;
  look_ahead(shard, keys, i);
  char *slot = shard->slots ? probe(shard, keys->keys[i], &taken) : NULL;
  *length = shard->layout.width;
  return taken ? row_in(shard, slot, length) : NULL;
}

static void gather_words(struct shard shard, const struct rows keys, char *to) {
  shard.stride = WORD_SLOT;
  for (uint64_t i = 0; i < keys.count; i++) {
    bool taken = false;
    look_ahead(&shard, &keys, i);
    const char *slot = probe(&shard, keys.keys[i], &taken); /* a free one has zeros */
    memcpy(to + i * sizeof(uint32_t), slot + sizeof(uint64_t), sizeof(uint32_t));
  }
}

coord_status shard_gather(const struct shard *shard, const struct rows *keys, struct node *node,
                          struct rowset *found) {
  /* With local copies, the compiler knows that writing the rows does not change them. */
  const struct shard own = *shard;
  const struct rows wanted = *keys;
  uint64_t elements = wanted.count * own.layout.width;
  uint64_t length = 0;
  for (uint64_t i = 0; !own.layout.width && i < wanted.count; i++)
    elements += find(&own, &wanted, i, &length) ? length : 0;
  TRY(rowset_new(node, own.layout, WITH_VALUES, wanted.count, elements, found));
  char *to = found->rows.values;
  if (own.slots && own.in_slot && own.layout.width * own.unit == sizeof(uint32_t)) {
    gather_words(own, wanted, to);
    return COORD_OK;
  }
  for (uint64_t i = 0; i < wanted.count; i++, to += length * own.unit) {
    const char *row = find(&own, &wanted, i, &length);
    if (row)
      row_copy(to, row, length * own.unit);
    else
      memset(to, 0, length * own.unit);
    if (!own.layout.width)
      found->rows.lengths[i] = (int64_t)length;
  }
  return COORD_OK;
}

coord_status shard_export(const struct shard *shard, uint64_t *cursor, uint64_t bytes,
                          struct node *node, struct rowset *rowset) {
  uint64_t count = 0;
  uint64_t elements = 0;
  uint64_t length = 0;
  uint64_t end = *cursor;
  for (; end <= shard->capacity && count * sizeof count + elements * shard->unit < bytes; end++) {
    if (slot_taken(shard, end)) {
      row_in(shard, shard->slots + end * shard->stride, &length);
      count++;
      elements += length;
    }
  }
  TRY(rowset_new(node, shard->layout, WITH_BOTH, count, elements, rowset));
  struct rows to = rowset->rows;
  for (uint64_t i = *cursor; i < end; i++) {
    if (!slot_taken(shard, i))
      continue;
    char *slot = shard->slots + i * shard->stride;
    const char *row = row_in(shard, slot, &length);
    *to.keys++ = key_in(slot);
    row_copy(to.values, row, length * shard->unit);
    to.values += length * shard->unit;
    if (to.lengths)
      *to.lengths++ = (int64_t)length;
  }
  *cursor = end <= shard->capacity ? end : 0;
  return COORD_OK;
}
