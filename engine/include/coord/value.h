/* Values: nil, booleans, integers, floats, strings, bytes, lists, maps and tensors.
 *
 * A value is written item by item, depth first: a list of n is followed by n items, a map of n by
 * n pairs of key and item. Keys are booleans, numbers, strings or bytes. The first failure sticks
 * and is returned again by whatever the value is passed to, so one check is enough.
 * Wherever a value is taken, NULL stands for nil. */
#ifndef COORD_VALUE_H
#define COORD_VALUE_H

#include <coord/tensor.h>

#define COORD_MAX_NESTING 128

/* The items in all the lists and maps of a value that is written, keys among them. */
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

/* An empty value, to be written. */
COORD_API coord_status coord_value_new(coord_value **value);

/* A snapshot of `from` that the caller owns. A large received value is shared, not copied. */
COORD_API coord_status coord_value_copy(const coord_value *from, coord_value **value);
COORD_API void coord_value_free(coord_value *value);

/* Empties a value made by coord_value_new, keeping its memory for the next use. */
COORD_API void coord_value_clear(coord_value *value);

/* These fail with INVALID (the value is complete, or the item cannot be a key) or LIMIT. */
COORD_API coord_status coord_value_add_nil(coord_value *value);
COORD_API coord_status coord_value_add_bool(coord_value *value, bool boolean);
COORD_API coord_status coord_value_add_int(coord_value *value, int64_t integer);
COORD_API coord_status coord_value_add_float(coord_value *value, double number);
COORD_API coord_status coord_value_add_string(coord_value *value, const char *text, size_t size);
COORD_API coord_status coord_value_add_bytes(coord_value *value, const void *data, size_t size);
COORD_API coord_status coord_value_add_list(coord_value *value, size_t count);
COORD_API coord_status coord_value_add_map(coord_value *value, size_t count);

/* Adds a string or bytes with no copy. The memory must stay until the value is cleared. */
COORD_API coord_status coord_value_lend(coord_value *value, coord_type type, const void *data,
                                        size_t size);

/* Adds a tensor by reference: its elements are read each time the value is sent. */
COORD_API coord_status coord_value_add_tensor(coord_value *value, const coord_tensor *tensor);

/* Adds the whole of `item`. */
COORD_API coord_status coord_value_add_value(coord_value *value, const coord_value *item);

/* One item of a value. Pointers are borrowed from the value. */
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

/* A position in a value. `coord_reader r = {value, 0};` is at its start; copy it to look ahead. */
typedef struct coord_reader {
  const coord_value *value;
  size_t position;
} coord_reader;

/* Reads one item; a list's or map's contents follow it. INVALID past the end. */
COORD_API coord_status coord_reader_next(coord_reader *reader, coord_item *item);

/* Passes over one item and all it contains. */
COORD_API coord_status coord_reader_skip(coord_reader *reader);

/* Moves from a map to what it holds under `key`. NOT_FOUND leaves the reader where it was. */
COORD_API coord_status coord_reader_find(coord_reader *reader, const char *key);

/* Reads a tensor that the caller frees and that may outlive the value. MISMATCH for any other. */
COORD_API coord_status coord_reader_tensor(coord_reader *reader, coord_tensor **tensor);

#endif
