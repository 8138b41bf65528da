/* For the tests that put real threads and processes on shared memory. */
#ifndef TESTS_SHARED_H
#define TESTS_SHARED_H

#include "checks.h"

#include "core/primitives/barrier/fast_path.h"
#include "core/wire/frame.h"
#include "os/link/shm/ring.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

/* Seconds. Only a test that is going to fail waits this long. */
enum { TIMEOUT_SECONDS = 60 };

/* A check for any thread or process; cmocka's are for the first alone. */
#define MUST(condition)                                                                            \
  ((condition)                                                                                     \
       ? (void)0                                                                                   \
       : ((void)fprintf(stderr, "%s:%d: not so: %s\n", __FILE__, __LINE__, #condition), abort()))

static inline void *share(size_t size) {
  void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  MUST(memory != MAP_FAILED);
  return memory;
}

/* A yield may cost a whole time slice on a busy machine, and a short sleep does not. */
static inline void give_way(void) {
  nanosleep(&(struct timespec){.tv_nsec = 1000}, NULL);
}

static inline enum arrival await_release(struct barrier_word *word, uint64_t generation) {
  enum arrival arrival = ARRIVAL_WAITS;
  for (unsigned looks = 0; (arrival = word_check(word, generation)) == ARRIVAL_WAITS; looks++)
    if (looks > 200)
      give_way();
  return arrival;
}

/* Frames whose size and bytes follow from their number. Most are small. */

static inline uint32_t numbered_size(uint64_t number, uint32_t largest) {
  uint64_t bits = (number + 1) * UINT64_C(0x9e3779b97f4a7c15) >> 32;
  uint32_t steps = (largest - FRAME_HEAD) / 8 >> (number % 8 ? 6 : 0);
  return FRAME_HEAD + 8 * (uint32_t)(bits % (steps + 1));
}

static inline bool write_numbered(struct ring_writer *writer, uint64_t number, uint32_t largest) {
  uint32_t size = numbered_size(number, largest);
  char *frame = ring_reserve(writer, size);
  if (!frame)
    return false;
  memset(frame + 4, (int)(number % 255 + 1), size - 4);
  ring_publish(writer, size);
  return true;
}

static inline bool read_numbered(struct ring_reader *reader, uint64_t number, uint32_t largest) {
  const char *frame = NULL;
  uint32_t size = 0;
  MUST(ring_peek(reader, &frame, &size) == COORD_OK);
  if (!size)
    return false;
  MUST(size == numbered_size(number, largest));
  MUST(frame[4] == (char)(number % 255 + 1) && !memcmp(frame + 4, frame + 5, size - 5));
  ring_consume(reader, size);
  return true;
}

#endif
