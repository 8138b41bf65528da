/* Values inside the engine.
 *
 * A *packed* value is one run of bytes, which is how it travels and is stored:
 *
 *     u64 tree size | tree (MessagePack) | padding to 64 | data
 *
 * Tensors and long strings lie in the data, each at a multiple of 64, and an extension item in
 * the tree gives their place. So one block holds a whole `state_dict`, and a reader's tensors are
 * views of it. A *draft* is a value being written: its data is still wherever the writer has it,
 * and is copied once, by `value_pack`. A zeroed value is absent, and reads as nil.
 *
 * A draft with data in a GPU's memory is a *GPU value*. Keeping one gives a *sealed* draft, which a
 * blob holds as it would packed bytes; see tensor/bundle.h. */
#ifndef BASE_VALUE_H
#define BASE_VALUE_H

#include "base/blob.h"
#include "base/bytes.h"

#include <coord/value.h>

#include <string.h>

enum { VALUE_HEADER = 8, VALUE_ALIGN = 64, ENVELOPE_DEPTH = 4 };
enum value_extension { EXTENSION_TENSOR = 1, EXTENSION_STRING = 2, EXTENSION_BYTES = 3 };
enum { TENSOR_FROM_DEVICE = 1 << 8, TENSOR_MARKED = 1 << 9 }; /* in the word of a tensor's dtype */

/* The first member of every coord_device, through which values use a GPU without including
 * tensor/. */
struct gpu_value_ops {
  coord_status (*keep)(coord_value *to, const coord_value *from);
  coord_status (*copy_tensors)(const coord_value *to, const coord_value *from);
};

/* A part of a draft's data. */
struct segment {
  const char *data;
  uint64_t size, offset;
  struct blob *owner; /* held, or NULL for lent memory */
  bool writable;
  coord_device *device; /* NULL for host memory */
  void *stream;
};

struct draft {
  struct bytes tree;
  struct segment *segments;
  uint32_t segment_count, segment_capacity;
  uint64_t data_size;
  uint64_t items;                      /* the sum of the declared sizes of its lists and maps */
  const struct gpu_value_ops *gpu_ops; /* set once a segment has a device */
  coord_status failure;
  bool complete;
  bool limited;  /* COORD_MAX_ITEMS applies; the engine's own drafts may gather many values */
  bool envelope; /* it wraps whole values, so it may nest ENVELOPE_DEPTH deeper */
  uint32_t depth;
  struct {
    uint64_t left : 63;
    uint64_t map : 1;
  } open[COORD_MAX_NESTING + ENVELOPE_DEPTH];
};

struct coord_value {
  const char *bytes; /* packed */
  uint64_t size;
  struct blob *blob; /* what holds `bytes`; NULL while they are borrowed from a link */
  struct draft *draft;
};

/* Starts writing `value` in `draft`. `value_drop` ends it. */
void value_begin(coord_value *value, struct draft *draft);

/* Fails with INVALID for an incomplete draft, or with the first failure of a write to it. */
coord_status value_check(const coord_value *value);

static inline bool value_present(const coord_value *value) {
  return value->size || value->draft;
}

static inline bool value_is_on_gpu(const coord_value *value) {
  return value->draft && value->draft->gpu_ops;
}

/* Whether its bytes are borrowed, and it has no tensors or long strings. */
static inline bool value_is_lent_tree(const coord_value *value) {
  uint64_t tree_size = 0;
  if (value->draft || value->blob || value->size < VALUE_HEADER)
    return false;
  memcpy(&tree_size, value->bytes, VALUE_HEADER);
  return tree_size == value->size - VALUE_HEADER;
}

/* These give the size of the packed form, and pack a value into that many bytes. Packing leaves out
 * what lies on a GPU: for a GPU value, use `value_stage` in tensor/bundle.h. */
static inline uint64_t value_size(const coord_value *value) {
  const struct draft *draft = value->draft;
  if (!draft)
    return value->size;
  uint64_t size = VALUE_HEADER + draft->tree.size;
  return draft->segment_count ? round_up(size, VALUE_ALIGN) + draft->data_size : size;
}

void value_pack(const coord_value *value, char *to);

/* The value that fills `blob`. It takes over the caller's reference. */
static inline coord_value value_in(struct blob *blob) {
  return (coord_value){.bytes = blob->data, .size = blob->size, .blob = blob};
}

/* Makes `to` a packed value with its own reference, copying only if `from` has no blob. */
coord_status value_keep(coord_value *to, const coord_value *from);

/* Releases a kept value or a draft, and leaves it absent. */
void value_drop(coord_value *value);
/* Drops a draft whose writing has ended with `status`. If that is OK, it is kept in `to` first. */
coord_status value_finish(coord_value *to, coord_value *written, coord_status status);

/* Adds a tensor item whose elements `owner` holds, if it is not NULL. */
coord_status value_add_elements(coord_value *value, const coord_item *tensor, struct blob *owner,
                                bool writable);

/* Adds one item, as `reader_next` gave it. */
coord_status value_add_item(coord_value *value, const coord_item *item, struct segment where);

/* Adds a terminated string. */
coord_status value_add_text(coord_value *value, const char *text);

/* Each adds a key and its value to the map that is being written. */
coord_status map_add_text(coord_value *map, const char *key, const char *text);
coord_status map_add_int(coord_value *map, const char *key, int64_t integer);
coord_status map_add_float(coord_value *map, const char *key, double number);
coord_status map_add_bool(coord_value *map, const char *key, bool boolean);

/* Reads an item, and says where its data lies. `owner` is borrowed. */
coord_status reader_next(coord_reader *reader, coord_item *item, struct segment *where);

/* Reads an item that must be of `type`; MISMATCH otherwise. */
coord_status reader_expect(coord_reader *reader, coord_type type, coord_item *item);

static inline bool type_is_text(coord_type type) {
  return type == COORD_TYPE_STRING || type == COORD_TYPE_BYTES;
}

/* An empty table in Lua is a map, so an empty map also serves as a list. */
static inline bool item_is_list(const coord_item *item) {
  return item->type == COORD_TYPE_LIST || (item->type == COORD_TYPE_MAP && item->size == 0);
}

/* Adds the item that `reader` is at, with all it contains, and passes over it. */
coord_status value_add_read(coord_value *value, coord_reader *reader);

/* A terminated copy of a value that is a string; "" for nil. The caller frees it. */
coord_status value_to_text(const coord_value *value, char **text);

/* "a string", "a map" and so on. */
const char *type_phrase(coord_type type);

#endif
