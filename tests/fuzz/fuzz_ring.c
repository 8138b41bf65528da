/* Rings. Left alone, one delivers every frame in order, and wakes a side that has asked for it.
 * Whatever is written over its sizes and indices, neither side is led outside it. */
#include "core/wire/frame.h"
#include "input.h"
#include "os/link/shm/ring.h"

enum { MOST_UNREAD = RING_BYTES / RING_LINE, MOST_STEPS = 256 };

struct trial {
  struct ring_writer writer;
  struct ring_reader reader;
  uint32_t sizes[MOST_UNREAD];
  unsigned written, read;
  bool damaged, reader_sleeps, writer_sleeps;
};

static void check_inside(const struct ring *ring, const char *frame, uint32_t size) {
  CHECK(frame >= ring->data && frame + size <= ring->data + RING_BYTES);
}

static void take_wake_ups(struct trial *trial) {
  trial->reader_sleeps &= !trial->writer.must_wake;
  trial->writer_sleeps &= !trial->reader.must_wake;
  trial->writer.must_wake = trial->reader.must_wake = false;
}

static void write_frame(struct trial *trial, uint32_t size) {
  char *frame = ring_reserve(&trial->writer, size);
  trial->writer_sleeps = !frame;
  if (!frame)
    return;
  check_inside(trial->writer.ring, frame, size);
  memset(frame + 4, (int)(trial->written % 255 + 1), size - 4);
  ring_publish(&trial->writer, size);
  trial->sizes[trial->written++ % MOST_UNREAD] = size;
  CHECK(trial->damaged || !trial->reader_sleeps || trial->writer.must_wake);
}

static bool read_frame(struct trial *trial) {
  const char *frame = NULL;
  uint32_t size = 0;
  if (ring_peek(&trial->reader, &frame, &size) != COORD_OK) {
    CHECK(trial->damaged);
    return false;
  }
  check_inside(trial->reader.ring, frame, size);
  if (!trial->damaged && size) {
    char mark = (char)(trial->read % 255 + 1);
    CHECK(trial->read != trial->written && size == trial->sizes[trial->read++ % MOST_UNREAD]);
    CHECK(frame[4] == mark && frame[size / 2] == mark && frame[size - 1] == mark);
  } else if (!trial->damaged) {
    CHECK(trial->read == trial->written);
    CHECK(!trial->writer_sleeps || trial->reader.must_wake);
  }
  if (size)
    ring_consume(&trial->reader, size);
  return size != 0;
}

static void damage(struct input *input, struct trial *trial) {
  struct ring *ring = trial->writer.ring;
  uint8_t place = input_byte(input);
  uint64_t word = (uint64_t)input_integer(input);
  uint64_t line = place & 2 ? trial->reader.position : (uint64_t)input_short(input) * RING_LINE;
  trial->damaged = true;
  if (place & 1)
    ring->consumed = place & 2 ? trial->writer.position + word : word;
  else
    memcpy(ring->data + line % RING_BYTES, &word, sizeof(uint32_t));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static struct ring ring;
  struct input input = {data, size};
  struct trial trial = {.writer.ring = &ring, .reader.ring = &ring};
  memset(&ring, 0, sizeof ring);
  for (int i = 0; i < MOST_STEPS && input.left; i++) {
    uint8_t step = input_byte(&input);
    if (step < 120) {
      uint32_t most = step < 60 ? FRAME_MAX : 4 * RING_LINE;
      write_frame(&trial, FRAME_HEAD + 8U * (input_short(&input) % ((most - FRAME_HEAD) / 8 + 1)));
    } else if (step < 220) {
      for (int left = step % 8 + 1; left && read_frame(&trial); left--)
        take_wake_ups(&trial);
    } else if (step < 240) {
      trial.reader_sleeps = ring_sleep(&trial.reader);
      CHECK(trial.damaged || !trial.reader_sleeps || trial.read == trial.written);
    } else if (step < 250) {
      ring_wake(&trial.reader);
      trial.reader_sleeps = false;
    } else {
      damage(&input, &trial);
    }
    take_wake_ups(&trial);
  }
  return 0;
}
