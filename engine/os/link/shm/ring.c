#include "os/link/shm/ring.h"

#include "base/error.h"
#include "core/wire/frame.h"

#include <assert.h>

/* In place of a size: the rest of the ring is skipped. */
#define WRAP UINT32_MAX

/* The reader reports its position in steps this long, which leave room for any frame. */
enum { REPORT_EVERY = RING_BYTES / 4 };
_Static_assert(REPORT_EVERY + FRAME_MAX + RING_LINE <= RING_BYTES,
               "a drained ring takes any frame");

enum { TAKE_MOST = INLINE_MAX + 4 * RING_LINE, TAKE_FOR_A_BATCH = 2048, HOLD_MOST = 4096 };

static _Atomic uint32_t *word_at(struct ring *ring, uint64_t position) {
  return (_Atomic uint32_t *)(void *)(ring->data + position % RING_BYTES);
}

/* The line after a frame is needed too, for the 0 that ends the ring's contents. */
static bool fits(const struct ring_writer *writer, uint64_t span) {
  uint64_t used = writer->position - writer->consumed;
  return used <= RING_BYTES && used + span + RING_LINE <= RING_BYTES;
}

static bool find_room(struct ring_writer *writer, uint64_t span) {
  if (fits(writer, span))
    return true;
  writer->consumed = atomic_load(&writer->ring->consumed);
  if (fits(writer, span))
    return true;
  atomic_store(&writer->ring->writer_waits, 1);
  writer->consumed = atomic_load(&writer->ring->consumed);
  return fits(writer, span);
}

void ring_release(struct ring_writer *writer) {
  struct ring *ring = writer->ring;
  if (!writer->held_size)
    return;
  atomic_store(word_at(ring, writer->held_at), writer->held_size);
  writer->held_size = 0;
  if (!atomic_load(&ring->reader_awake) && !atomic_exchange(&ring->reader_awake, 1))
    writer->must_wake = true;
}

/* The 0 is written first, so that the frame's own line need not be held while that one comes. */
static bool claim(struct ring_writer *writer, uint64_t span) {
  if (!find_room(writer, span)) {
    ring_release(writer);
    return false;
  }
  atomic_store_explicit(word_at(writer->ring, writer->position + span), 0, memory_order_relaxed);
  return true;
}

/* The reader stops at the first that is held, so the others can have their sizes at once. */
static void append(struct ring_writer *writer, uint32_t word, uint64_t span) {
  assert(span && span % RING_LINE == 0 && fits(writer, span));
  assert(writer->position % RING_BYTES + span <= RING_BYTES);
  if (writer->held_size) {
    atomic_store_explicit(word_at(writer->ring, writer->position), word, memory_order_relaxed);
  } else {
    writer->held_at = writer->position;
    writer->held_size = word;
  }
  writer->position += span;
}

static void publish(struct ring_writer *writer, uint32_t word, uint64_t span) {
  append(writer, word, span);
  ring_release(writer);
}

char *ring_reserve(struct ring_writer *writer, uint32_t size) {
  assert(size <= FRAME_MAX);
  uint64_t span = round_up(size, RING_LINE);
  uint64_t rest = RING_BYTES - writer->position % RING_BYTES;
  if (span > rest) {
    if (!claim(writer, rest))
      return NULL;
    publish(writer, WRAP, rest);
  }
  return claim(writer, span) ? writer->ring->data + writer->position % RING_BYTES : NULL;
}

/* Stores reach memory in order, so a frame would wait for its lines to be taken from the reader.
 * A burst of stores takes them beforehand, all at once; a prefetch does not. The next line stays
 * with the reader, who watches it. */
static void take_lines(struct ring_writer *writer, uint64_t span) {
  uint64_t at = writer->taken > writer->position ? writer->taken : writer->position;
  if (span > TAKE_MOST || !fits(writer, span))
    return;
  while (at < writer->position + span)
    atomic_store_explicit(word_at(writer->ring, at += RING_LINE), 0, memory_order_relaxed);
  writer->taken = at;
}

void ring_publish(struct ring_writer *writer, uint32_t size) {
  uint64_t span = round_up(size, RING_LINE);
  publish(writer, size, span);
  take_lines(writer, span); /* the next frame is likely to be as long */
}

bool ring_hold(struct ring_writer *writer, uint32_t size) {
  append(writer, size, round_up(size, RING_LINE));
  if (writer->position - writer->held_at >= HOLD_MOST)
    ring_release(writer);
  if (writer->taken < writer->position + TAKE_FOR_A_BATCH / 4)
    take_lines(writer, TAKE_FOR_A_BATCH);
  return writer->held_size;
}

void ring_consume(struct ring_reader *reader, uint32_t size) {
  struct ring *ring = reader->ring;
  assert(size && reader->position % RING_BYTES + size <= RING_BYTES);
  reader->position += round_up(size, RING_LINE);
  if (reader->position - reader->reported < REPORT_EVERY)
    return;
  atomic_store(&ring->consumed, reader->reported = reader->position);
  if (atomic_load(&ring->writer_waits) && atomic_exchange(&ring->writer_waits, 0))
    reader->must_wake = true;
}

coord_status ring_peek(struct ring_reader *reader, const char **frame, uint32_t *size) {
  uint32_t offset = reader->position % RING_BYTES;
  *size = atomic_load_explicit(word_at(reader->ring, offset), memory_order_acquire);
  if (*size == WRAP && offset) {
    ring_consume(reader, RING_BYTES - offset);
    offset = 0;
    *size = atomic_load_explicit(word_at(reader->ring, 0), memory_order_acquire);
  }
  *frame = reader->ring->data + offset;
  if (*size && (!frame_size_valid(*size) || *size > RING_BYTES - offset))
    return FAIL(COORD_INVALID, "it sent a frame of %u bytes, which cannot be", *size);
  return COORD_OK;
}

bool ring_sleep(struct ring_reader *reader) {
  atomic_store(&reader->ring->reader_awake, 0);
  return !atomic_load(word_at(reader->ring, reader->position));
}

void ring_wake(struct ring_reader *reader) {
  if (!atomic_load_explicit(&reader->ring->reader_awake, memory_order_relaxed))
    atomic_store_explicit(&reader->ring->reader_awake, 1, memory_order_relaxed);
}
