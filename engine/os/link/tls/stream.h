/* Messages as one stream of bytes: each frame, then the bytes of its attached values. */
#ifndef OS_LINK_TLS_STREAM_H
#define OS_LINK_TLS_STREAM_H

#include "core/wire/frame.h"
#include "os/link/link.h"

/* Both are empty when zeroed. */
struct stream_out {
  struct list pieces;
  uint64_t position; /* in the first piece */
};

struct stream_in {
  char *buffer;
  size_t size;
  struct owned_message *partial; /* a message whose attached values are still coming */
  struct frame frame;
  int part;
  uint64_t filled;
};

/* Adds a snapshot of the message, or fails and adds nothing. */
coord_status stream_put(struct stream_out *out, const struct message *message);

/* Adds a message whose only attached value is its first, without copying that value. The caller
 * must consume those bytes before they go out of scope. */
coord_status stream_put_borrowed(struct stream_out *out, const struct message *message);

/* Adds a copy of an encoded frame that has nothing attached. */
coord_status stream_put_frame(struct stream_out *out, const char *frame);

/* Points `data` at the next bytes to write, and returns how many are contiguous. */
size_t stream_peek(struct stream_out *out, const char **data);
void stream_consume(struct stream_out *out, size_t size);
void stream_out_free(struct stream_out *out);

/* Gives the place to put the next bytes that arrive. */
coord_status stream_space(struct stream_in *in, char **space, size_t *size);

/* Takes `size` bytes that were put there, and gives the link's node the messages they complete. */
coord_status stream_take(struct stream_in *in, size_t size, struct os_link *link);

static inline bool stream_in_value(const struct stream_in *in) {
  return in->partial != NULL;
}

void stream_in_free(struct stream_in *in);

#endif
