/* The tensors of a call, as one run of bytes.
 *
 * They follow each other in an order that depends on the keys alone, so that every member has the
 * same. The *signature* is a hash of all that members must agree on; the *outline*, the same value
 * with "f32[2, 3]" in place of each tensor, is made only to say how two of them differ. */
#ifndef CORE_PRIMITIVES_TEAM_PAYLOAD_H
#define CORE_PRIMITIVES_TEAM_PAYLOAD_H

#include "core/wire/driver.h"
#include "tensor/span_ops.h"

struct leaf {
  char *data;
  uint64_t start, size; /* in the run of bytes */
  coord_dtype dtype;
  coord_device *device; /* if it is set, the CPU cannot touch `data` */
  void *stream;
};

/* Memory that stands in for a tensor in its second place. */
struct repeat {
  struct repeat *next;
  const char *tensor;
  uint64_t size;
  char data[];
};

struct payload {
  struct leaf *leaves; /* none of them is empty */
  uint32_t count, capacity;
  uint64_t size, signature;
  coord_value *held; /* unless it is a lone tensor, which needs only the rest */
  bool on_device;    /* some leaves are on a GPU */
  uint32_t return_count;
  struct move *returns; /* from `staged` back to the GPU */
  struct blob *staged;
  struct repeat *repeats;
  struct leaf lone;
  struct blob *owner;
  size_t dims;
  uint64_t shape[COORD_MAX_DIMS];
};

/* INVALID unless the value holds only tensors, and writable ones if it is `written`. The payload is
 * to be closed whatever this returns. */
coord_status payload_open(struct payload *payload, const coord_value *tensors, bool written);

void payload_close(struct payload *payload);

/* How the last tensor that was peeked at was written. A loop passes the same tensor again and
 * again, and comparing its bytes is much cheaper than parsing them. It is empty when zeroed. */
struct last_seen {
  uint64_t signature;
  coord_dtype dtype;
  uint32_t size;
  char tree[8 * (3 + COORD_MAX_DIMS)];
};

/* Whether it is a lone tensor in host memory that fits a frame, and is not empty. If so, this gives
 * the leaf that its payload would have, and in `last` the signature. It holds nothing. */
bool payload_peek(const coord_value *tensors, bool written, struct last_seen *last,
                  struct leaf *leaf);

/* For a reduction: puts the tensors of each dtype together, and takes one that comes twice once. */
void payload_arrange(struct payload *payload);

/* For tensors that are overwritten: one that comes twice in host memory is written in its first
 * place only, and `payload_deliver` checks that the same came for the other. */
coord_status payload_set_repeats_aside(struct payload *payload);

/* Adds a number to what a signature covers. */
static inline uint64_t signature_with(uint64_t signature, uint64_t number) {
  uint64_t mixed = (signature ^ number) * UINT64_C(0x9e3779b97f4a7c15);
  mixed = (mixed ^ mixed >> 32) * UINT64_C(0xd6e8feb86659fd93);
  return (mixed ^ mixed >> 29) + signature * 3 + 1;
}

/* The leaf that has the byte at `offset`. */
const struct leaf *payload_leaf(const struct payload *payload, uint64_t offset);

/* These three are for a payload that is not on a GPU. */
void payload_read(const struct payload *payload, uint64_t offset, uint64_t size, char *to);
void payload_write(const struct payload *payload, uint64_t offset, uint64_t size, const char *from);

/* All the bytes, if they lie in a row; or NULL. */
static inline const char *payload_whole(const struct payload *payload) {
  return payload->count == 1 ? payload->leaves[0].data : NULL;
}

/* Keeps the outline in `outline`. */
coord_status payload_outline(const struct payload *payload, coord_value *outline);

/* Sets the thread's message to "A TENSORS, and B TENSORS", and where in them they differ. Returns
 * whether they are alike. */
bool outlines_contrast(const char *a, const coord_value *of_a, const char *b,
                       const coord_value *of_b);

/* payload_device.c. Ranges are of the run of bytes, from `start` up to `end`. */

static inline struct span leaf_span(const struct leaf *leaf) {
  return (struct span){leaf->data, leaf->device, leaf->stream, NULL};
}

/* Whether all of it is on GPUs, and each of so many parts is worth keeping there. */
bool payload_suits_gpu_collective(const struct payload *payload, uint32_t parts);

/* Replaces the leaves that are on a GPU with host memory, and copies those in the range into it. */
coord_status payload_stage(struct payload *payload, struct driver *driver, uint64_t start,
                           uint64_t end, bool written);

/* The call has succeeded: what it has written in that memory reaches the caller's tensors. */
coord_status payload_deliver(const struct payload *payload);

/* As much of the range as lies in its first leaf. */
struct leaf payload_part(const struct payload *payload, uint64_t start, uint64_t end);

/* Writes a range as a list of its parts, wherever they lie; and fills a range from such a list. */
coord_status payload_list(const struct payload *payload, uint64_t start, uint64_t end,
                          coord_value *list);
coord_status payload_unlist(const struct payload *payload, uint64_t start, uint64_t end,
                            const coord_value *list);

/* Reads the item of such a list that stands for `part`. */
coord_status payload_next_listed(coord_reader *reader, const struct leaf *part, struct span *span);

#endif
