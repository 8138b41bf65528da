/* A ring of frames in shared memory, with one writer and one reader.
 *
 * A frame is published by one store, of its size, so a writer that is killed leaves all of it or
 * none. The word after the last frame is always 0. Each side keeps its own position and checks what
 * it reads of the other's, so a corrupt ring ends a link and harms nothing else.
 *
 * A side that wants to be woken sets its flag, and then checks the ring once more. The other side
 * changes the ring, and then checks the flag. So one of the two always sees what the other did. */
#ifndef OS_LINK_SHM_RING_H
#define OS_LINK_SHM_RING_H

#include <coord/status.h>

#include <stdalign.h>
#include <stdatomic.h>

enum { RING_BYTES = 1 << 16, RING_LINE = 64 };

/* Zeroed memory is an empty ring whose reader wants to be woken. */
struct ring {
  alignas(2 * RING_LINE) _Atomic uint64_t consumed;
  _Atomic uint32_t writer_waits;
  alignas(2 * RING_LINE) _Atomic uint32_t reader_awake;
  alignas(2 * RING_LINE) char data[RING_BYTES];
};

struct ring_writer {
  struct ring *ring;
  uint64_t position, consumed;
  uint64_t held_at; /* where the first frame that is held back lies, if `held_size` is not 0 */
  uint32_t held_size;
  uint64_t prewritten; /* the position up to which `prewrite_lines` has written */
  bool must_wake;      /* set when the reader has to be woken; the caller clears it */
};

struct ring_reader {
  struct ring *ring;
  uint64_t position, reported;
  bool must_wake;
};

/* Returns where to write a frame of `size` bytes, except its first four, which `ring_publish`
 * writes. Returns NULL if there is no room, and the writer will be woken when there may be. */
char *ring_reserve(struct ring_writer *writer, uint32_t size);
void ring_publish(struct ring_writer *writer, uint32_t size);

/* Used in place of `ring_publish`. The reader does not see the frame until a later one is
 * published, the ring is full, or `ring_release` is called. Returns false if so much was held that
 * it has all been published. */
bool ring_hold(struct ring_writer *writer, uint32_t size);
void ring_release(struct ring_writer *writer);

/* Gives the next frame, with a size of 0 if there is none. Fails with INVALID if the ring is
 * corrupt. */
coord_status ring_peek(struct ring_reader *reader, const char **frame, uint32_t *size);
void ring_consume(struct ring_reader *reader, uint32_t size);

/* Asks to be woken. Returns false if there is something to read already. */
bool ring_sleep(struct ring_reader *reader);
void ring_wake(struct ring_reader *reader);

#endif
