#include "os/link/shm/ring.h"

#include "base/error.h"
#include "core/wire/frame.h"

#include <assert.h>

/* In place of a size, this tells the reader to go back to the start of the ring. */
#define WRAP UINT32_MAX

/* The reader reports its position in steps this long, which leave room for any frame. */
enum { REPORT_EVERY = RING_BYTES / 4 };
_Static_assert(REPORT_EVERY + FRAME_MAX + RING_LINE <= RING_BYTES,
               "a drained ring takes any frame");

enum { PREWRITE_MOST = INLINE_MAX + 4 * RING_LINE, PREWRITE_FOR_A_BATCH = 2048, HOLD_MOST = 4096 };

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

/* Finds room, and writes the 0 that will follow the frame. That store comes first, so that the
 * frame's own cache line is not kept from the reader while the next line is fetched. */
static bool claim(struct ring_writer *writer, uint64_t span) {
  if (!find_room(writer, span)) {
    ring_release(writer);
    return false;
  }
  atomic_store_explicit(word_at(writer->ring, writer->position + span), 0, memory_order_relaxed);
  return true;
}

/* The reader stops at the first held frame, so the sizes of later ones can be written at once. */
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

/* Stores complete in order, so writing a frame would wait for each of its cache lines in turn to
 * leave the reader's cache. A burst of stores ahead of time fetches them all at once, which a
 * prefetch does not. The very next line is left alone, because the reader polls it. */
static void prewrite_lines(struct ring_writer *writer, uint64_t span) {
  uint64_t at = writer->prewritten > writer->position ? writer->prewritten : writer->position;
  if (span > PREWRITE_MOST || !fits(writer, span))
    return;
  while (at < writer->position + span)
    atomic_store_explicit(word_at(writer->ring, at += RING_LINE), 0, memory_order_relaxed);
  writer->prewritten = at;
}

void ring_publish(struct ring_writer *writer, uint32_t size) {
  uint64_t span = round_up(size, RING_LINE);
  publish(writer, size, span);
  prewrite_lines(writer, span); /* the next frame is likely to be as long */
}

bool ring_hold(struct ring_writer *writer, uint32_t size) {
  append(writer, size, round_up(size, RING_LINE));
  if (writer->position - writer->held_at >= HOLD_MOST)
    ring_release(writer);
  if (writer->prewritten < writer->position + PREWRITE_FOR_A_BATCH / 4)
    prewrite_lines(writer, PREWRITE_FOR_A_BATCH);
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
