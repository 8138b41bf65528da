/* Rows in flat arrays, as calls, messages and snapshots have them, and how they are shared out
 * among servers and joined again. In a message they are three tensors: keys, values and lengths. */
#ifndef CORE_PRIMITIVES_PARAMS_ROWS_H
#define CORE_PRIMITIVES_PARAMS_ROWS_H

#include "core/node/node.h"

/* The most elements of a row, and servers of a table. A row of moments is about twice as long. */
enum { MAX_ROW = 1 << 24, MAX_SERVERS = 1 << 16 };

/* The elements of a table, and how many a row has; 0 if each has a length of its own. */
struct layout {
  coord_dtype dtype;
  uint32_t width;
};

/* A view: it owns nothing. */
struct rows {
  uint64_t count, elements;
  uint64_t *keys;
  char *values;
  int64_t *lengths; /* NULL with a fixed width */
};

enum part { PART_KEYS, PART_VALUES, PART_LENGTHS, PARTS };

/* Lengths go with values. Moments are values whose rows may be longer. */
enum { WITH_KEYS = 1, WITH_VALUES = 2, WITH_BOTH = 3, WITH_MOMENTS = 4 };

/* Rows, and the values that hold them. Zeroed, it is empty. */
struct rowset {
  struct rows rows;
  coord_value part[PARTS];
};

static inline uint64_t row_length(struct layout layout, const struct rows *rows, uint64_t i) {
  return layout.width ? layout.width : (uint64_t)rows->lengths[i];
}

/* With the commonest sizes as constants, which need no call. */
static inline void row_copy(char *to, const char *from, size_t size) {
  if (size == sizeof(float))
    memcpy(to, from, sizeof(float));
  else if (size == sizeof(double))
    memcpy(to, from, sizeof(double));
  else if (size)
    memcpy(to, from, size);
}

/* Which server has a key. Every bit of the key counts, so any set of keys spreads evenly. */
static inline uint32_t key_server(uint64_t key, uint32_t servers) {
  key = (key ^ key >> 31) * UINT64_C(0xbf58476d1ce4e5b9);
  key = (key ^ key >> 29) * UINT64_C(0x94d049bb133111eb);
  return (uint32_t)((key >> 32) * servers >> 32);
}

/* Checks the parts that `with` names against the layout and each other, and views them. */
coord_status rows_read(struct layout layout, const coord_value part[PARTS], int with,
                       struct rows *rows);

/* Borrows an argument as a part; one on a GPU by way of a `copy` in host memory, to be freed. */
coord_status part_from(const coord_arg *arg, coord_value *part, coord_value **copy);

/* A value that is one flat tensor, yet to be filled. With a `node`, it is made to be sent. */
coord_status flat_new(struct node *node, coord_dtype dtype, uint64_t count, coord_value *value,
                      void *data);

/* Makes room, which is not zeroed. The caller drops the batch, also after a failure. */
coord_status rowset_new(struct node *node, struct layout layout, int with, uint64_t count,
                        uint64_t elements, struct rowset *rowset);
void rowset_drop(struct rowset *rowset);

/* Copies each row, in order, to the slice of its server. Unless there is but one, `owners`
 * receives the server of each row, for the caller to free. The caller drops the slices. */
coord_status rows_split(struct node *node, struct layout layout, const struct rows *rows, int with,
                        uint32_t servers, struct rowset *slices, uint16_t **owners);

/* Puts the values of the slices back in the order that `rows_split` took the keys in. */
coord_status rows_join(struct layout layout, uint64_t count, const uint16_t *owners,
                       uint32_t servers, const struct rowset *slices, struct rowset *joined);

#endif
