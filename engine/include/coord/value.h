/* Values: nil, booleans, integers, floats, strings, bytes, lists, maps and tensors.
 *
 * A value is written item by item, depth first: a list of n is followed by n items, and a map of n
 * by n pairs of key and item. Keys are booleans, numbers, strings or bytes. A value remembers the
 * first failure of a write, and every call that is later given the value returns that failure
 * again, so one check is enough. A value that is still missing items is INVALID. Wherever a call
 * reads a value, NULL stands for nil.
 *
 * A value belongs to no client, and may outlive the client that received it. */
#ifndef COORD_VALUE_H
#define COORD_VALUE_H

#include <coord/tensor.h>

#define COORD_MAX_NESTING 128

/* The limit on the items in all the lists and maps of a written value. Keys count as items. */
#define COORD_MAX_ITEMS (1 << 26)
#define COORD_TOO_MANY_ITEMS "a value has at most 2^26 items, and a part counts each time it occurs"

typedef enum coord_type {
  COORD_TYPE_NIL = 0,
  COORD_TYPE_BOOL = 1,
  COORD_TYPE_INT = 2,
  COORD_TYPE_FLOAT = 3,
  COORD_TYPE_STRING = 4,
  COORD_TYPE_BYTES = 5,
  COORD_TYPE_LIST = 6,
  COORD_TYPE_MAP = 7,
  COORD_TYPE_TENSOR = 8
} coord_type;

typedef struct coord_value coord_value;

/* Makes an empty value to write to. The caller frees it. */
COORD_API coord_status coord_value_new(coord_value **value);

/* Makes a read-only snapshot of `from`, which the caller frees. The memory of a received value is
 * shared and not copied. */
COORD_API coord_status coord_value_copy(const coord_value *from, coord_value **value);

/* Frees a value. Its readers and items become invalid, but tensors from coord_reader_tensor stay
 * valid. */
COORD_API void coord_value_free(coord_value *value);

/* Empties a value made by coord_value_new and forgets its failure, but keeps its memory for the
 * next use. It does nothing to any other value. */
COORD_API void coord_value_clear(coord_value *value);

/* Each coord_value_add_ function appends one item. Strings and bytes are copied. A list or a map is
 * given its count of items or pairs, which must be added next.
 *
 * They fail with INVALID if the value is complete or is not from coord_value_new, or if the item
 * cannot be a key; and with LIMIT if the value would be too large or nest too deeply. */
COORD_API coord_status coord_value_add_nil(coord_value *value);
COORD_API coord_status coord_value_add_bool(coord_value *value, bool boolean);
COORD_API coord_status coord_value_add_int(coord_value *value, int64_t integer);
COORD_API coord_status coord_value_add_float(coord_value *value, double number);
COORD_API coord_status coord_value_add_string(coord_value *value, const char *text, size_t size);
COORD_API coord_status coord_value_add_bytes(coord_value *value, const void *data, size_t size);
COORD_API coord_status coord_value_add_list(coord_value *value, size_t count);
COORD_API coord_status coord_value_add_map(coord_value *value, size_t count);

/* Appends a string or bytes, as `type` says, without copying a long one. The caller keeps the
 * memory valid until the value is cleared or freed. */
COORD_API coord_status coord_value_lend(coord_value *value, coord_type type, const void *data,
                                        size_t size);

/* Appends a tensor by reference: its elements are read each time the value is sent. The value keeps
 * memory that coord allocated alive, so the tensor itself may be freed. */
COORD_API coord_status coord_value_add_tensor(coord_value *value, const coord_tensor *tensor);

/* Appends the whole of `item`, which must be another value and may be freed afterwards. Its tensors
 * and lent strings are added by reference. */
COORD_API coord_status coord_value_add_value(coord_value *value, const coord_value *item);

/* One item of a value. Only the fields of its type are set. Its pointers are borrowed from the
 * value. */
typedef struct coord_item {
  coord_type type;
  bool boolean;
  int64_t integer;
  double number;    /* a float, or an integer converted */
  const char *data; /* a string (with no terminator), bytes, or a tensor's elements */
  size_t size;      /* the bytes at `data`, or the count of a list or map */
  coord_dtype dtype;
  size_t dims;
  uint64_t shape[COORD_MAX_DIMS];
  coord_device *device; /* a tensor's: NULL, or the GPU whose memory `data` points into */
  void *stream;         /* the stream of that GPU on which the elements are ready */
  bool from_device;     /* the tensor was sent from a GPU, wherever its elements lie now */
  bool marked;          /* see coord_tensor_mark */
} coord_item;

/* A position in a value, which must outlive the reader. `coord_reader r = {value, 0};` is at the
 * start. Copy a reader to look ahead. Reading past the end fails with INVALID. */
typedef struct coord_reader {
  const coord_value *value;
  size_t position;
} coord_reader;

/* Reads one item and advances. The contents of a list or map are the items that follow it. */
COORD_API coord_status coord_reader_next(coord_reader *reader, coord_item *item);

/* Advances past one item and all that it contains. */
COORD_API coord_status coord_reader_skip(coord_reader *reader);

/* Moves from a map to the item under the string `key`. Fails with NOT_FOUND if there is no such
 * key, and with MISMATCH if the reader is not at a map. The reader then stays where it was. */
COORD_API coord_status coord_reader_find(coord_reader *reader, const char *key);

/* Reads a tensor and advances. The caller frees the tensor, which may outlive the value. Fails with
 * MISMATCH if the item is not a tensor. */
COORD_API coord_status coord_reader_tensor(coord_reader *reader, coord_tensor **tensor);

#endif
