/* Frames, and the rings that carry them. */
#include "checks.h"

#include "base/limits.h"
#include "core/wire/frame.h"
#include "os/link/shm/ring.h"

#include <stdlib.h>

static char filler[2 * INLINE_MAX];
static _Alignas(8) char bytes[FRAME_MAX];

static uint64_t maybe(uint64_t *seed) {
  return draw(seed) % 2 ? draw(seed) : 0;
}

static struct message random_message(uint64_t *seed) {
  static const uint64_t sizes[] = {0, 0, 9, 16, INLINE_MAX, INLINE_MAX + 1};
  static const uint32_t names[] = {0, 1, 8, 13, MAX_NAME};
  struct message message = {.type = (uint8_t)(draw(seed) % MSG_FOREIGN)};
  message.status = (uint8_t)(draw(seed) % (COORD_CANCELLED + 1));
  message.flags = (uint8_t)draw(seed);
  message.given = (uint8_t)draw(seed);
  message.worker = (uint32_t)draw(seed);
  message.to = maybe(seed);
  message.from = maybe(seed);
  message.id = maybe(seed);
  message.object = maybe(seed);
  message.name = filler + 1;
  message.name_size = names[draw(seed) % COUNT_OF(names)];
  for (int i = 0; i < MESSAGE_WORDS; i++)
    message.word[i] = (int64_t)maybe(seed);
  for (int i = 0; i < MESSAGE_VALUES; i++)
    message.value[i] = (coord_value){filler + i, sizes[draw(seed) % COUNT_OF(sizes)], NULL, NULL};
  return message;
}

static uint32_t encode(const struct message *message) {
  struct frame frame;
  uint32_t size = frame_measure(&frame, message);
  frame_encode(&frame, message, bytes);
  return size;
}

static void messages_survive_their_frames(void **state) {
  uint64_t seed = 1;
  for (size_t i = 0; i < sizeof filler; i++)
    filler[i] = (char)draw(&seed);
  for (int round = 0; round < 3000; round++) {
    struct message sent = random_message(&seed);
    struct message got;
    struct frame frame;
    uint32_t size = encode(&sent);
    assert_true(frame_size_valid(size));
    OK(frame_decode(bytes, size, &frame, &got));
    if (sent.flags & FLAG_DIRECT)
      sent.to = sent.from = 0;
    assert_memory_equal(&got, &sent, offsetof(struct message, name));
    assert_int_equal(got.name_size, sent.name_size);
    assert_memory_equal(got.name, sent.name, sent.name_size);
    for (int i = 0; i < MESSAGE_VALUES; i++) {
      bool attached = sent.value[i].size > INLINE_MAX;
      assert_true(frame.size[i] == sent.value[i].size && !frame.locator[i] == !attached);
      assert_int_equal(got.value[i].size, attached ? 0 : sent.value[i].size);
      assert_memory_equal(got.value[i].bytes, sent.value[i].bytes, got.value[i].size);
    }
  }
}

static void damaged_frames_are_refused_or_read_within_bounds(void **state) {
  uint64_t seed = 2;
  int refused = 0;
  for (int round = 0; round < 10000; round++) {
    struct message message = random_message(&seed);
    struct frame frame;
    uint32_t size = encode(&message);
    char *copy = memcpy(malloc(size), bytes, size);
    if (size > FRAME_HEAD)
      FAILS(frame_decode(copy, size - 8, &frame, &message), COORD_INVALID, "malformed");
    copy[6 + draw(&seed) % (size < 130 ? size - 6 : 124)] = (char)draw(&seed);
    if (frame_decode(copy, size, &frame, &message) != COORD_OK) {
      refused++;
    } else {
      assert_true(message.type < MSG_FOREIGN && message.name + message.name_size <= copy + size);
      for (int i = 0; i < MESSAGE_VALUES; i++)
        assert_true(!message.value[i].size ||
                    message.value[i].bytes + message.value[i].size <= copy + size);
    }
    free(copy);
  }
  assert_true(refused > 1000);
}

static void a_frame_of_another_version_says_which(void **state) {
  struct message message = {.type = MSG_HELLO};
  struct frame frame;
  uint32_t size = encode(&message);
  bytes[4] = 77;
  OK(frame_decode(bytes, size, &frame, &message));
  assert_true(message.type == MSG_FOREIGN && message.word[0] == 77);
}

static struct ring ring;
static struct ring_writer writer;
static struct ring_reader reader;

static void empty_ring(void) {
  memset(&ring, 0, sizeof ring);
  writer = (struct ring_writer){.ring = &ring};
  reader = (struct ring_reader){.ring = &ring};
}

static bool put_or_hold(uint32_t size, char fill, bool hold) {
  char *at = ring_reserve(&writer, size);
  if (!at)
    return false;
  memset(at + 4, fill, size - 4);
  if (hold)
    ring_hold(&writer, size);
  else
    ring_publish(&writer, size);
  return true;
}

static bool put(uint32_t size, char fill) {
  return put_or_hold(size, fill, false);
}

static uint32_t take(char fill) {
  const char *frame = NULL;
  uint32_t size = 0;
  OK(ring_peek(&reader, &frame, &size));
  if (size) {
    assert_true(frame[4] == fill && frame[size - 1] == fill);
    ring_consume(&reader, size);
  }
  return size;
}

static uint32_t random_size(uint64_t *seed) {
  uint64_t most = draw(seed) % 4 ? 256 : FRAME_MAX - FRAME_HEAD;
  return FRAME_HEAD + (uint32_t)(draw(seed) % (most + 1)) / 8 * 8;
}

/* Each side runs only when the other has woken it, so a lost wake-up stops this early. */
static void a_ring_keeps_order_and_loses_no_wake_up(void **state) {
  uint64_t sizes[2] = {7, 7};
  uint64_t seed = 3;
  unsigned counts[2] = {0, 0};
  bool awake[2] = {true, false};
  empty_ring();
  for (uint32_t next = random_size(&sizes[0]); counts[1] < 100000;) {
    assert_true(awake[0] || awake[1]);
    if (awake[0] && (!awake[1] || draw(&seed) % 2)) {
      if ((awake[0] = put_or_hold(next, (char)(counts[0] | 1), counts[0] & 64))) {
        next = random_size(&sizes[0]);
        counts[0]++;
      }
    } else {
      uint32_t size = take((char)(counts[1] | 1));
      if (size)
        assert_int_equal(size, random_size(&sizes[1]));
      counts[1] += size != 0;
      awake[1] = size || !ring_sleep(&reader);
    }
    awake[0] |= reader.must_wake;
    awake[1] |= writer.must_wake;
    reader.must_wake = writer.must_wake = false;
  }
}

static void a_frame_that_is_not_published_is_not_seen(void **state) {
  empty_ring();
  memset(ring_reserve(&writer, 64) + 4, 'x', 60);
  assert_int_equal(take('x'), 0);
  assert_true(ring_sleep(&reader));
}

static void frames_that_are_held_are_seen_together(void **state) {
  empty_ring();
  assert_true(put_or_hold(64, 'a', true) && put_or_hold(200, 'b', true));
  assert_false(take('a') || writer.must_wake);
  assert_true(put(64, 'c') && writer.must_wake);
  assert_true(take('a') == 64 && take('b') == 200 && take('c') == 64);
  assert_true(put_or_hold(64, 'd', true) && !take('d'));
  ring_release(&writer);
  assert_true(take('d') == 64 && !take('d'));
}

static void a_reader_that_is_awake_is_not_woken(void **state) {
  empty_ring();
  ring_wake(&reader);
  assert_true(put(64, 'x') && !writer.must_wake);
  assert_false(ring_sleep(&reader));
}

static void corrupt_sizes_and_positions_harm_nobody(void **state) {
  static const uint32_t sizes[] = {4, 20, FRAME_MAX + 8, UINT32_MAX, 1U << 31};
  const char *frame = NULL;
  uint32_t size = 0;
  for (size_t i = 0; i < COUNT_OF(sizes); i++) {
    empty_ring();
    memcpy(ring.data, &sizes[i], sizeof *sizes);
    FAILS(ring_peek(&reader, &frame, &size), COORD_INVALID, "cannot be");
  }
  reader.position = RING_BYTES - 64;
  memcpy(ring.data + reader.position, &(uint32_t){128}, 4);
  FAILS(ring_peek(&reader, &frame, &size), COORD_INVALID, "cannot be");
  empty_ring();
  while (put(1024, 'x'))
    continue;
  ring.consumed = writer.position + 64;
  assert_false(put(1024, 'x'));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(messages_survive_their_frames),
      cmocka_unit_test(damaged_frames_are_refused_or_read_within_bounds),
      cmocka_unit_test(a_frame_of_another_version_says_which),
      cmocka_unit_test(a_ring_keeps_order_and_loses_no_wake_up),
      cmocka_unit_test(a_frame_that_is_not_published_is_not_seen),
      cmocka_unit_test(frames_that_are_held_are_seen_together),
      cmocka_unit_test(a_reader_that_is_awake_is_not_woken),
      cmocka_unit_test(corrupt_sizes_and_positions_harm_nobody),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
