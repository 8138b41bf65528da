/* Real processes on shared memory, killed at whatever instruction a timer finds them. */
#include "shared.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { KILLS = 200, SLOTS = 2, LARGEST = 4096 };

static uint64_t seed = 1;

/* Forks. The child dies with its parent, and if `doomed` within some hundred microseconds. */
static pid_t start(bool doomed) {
  struct sigevent kill = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
  struct itimerspec when = {.it_value.tv_nsec = 20000 + (long)(draw(&seed) % 600000)};
  timer_t timer = NULL;
  pid_t pid = fork();
  MUST(pid >= 0);
  if (pid == 0)
    MUST(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0);
  if (pid == 0 && doomed)
    MUST(timer_create(CLOCK_MONOTONIC, &kill, &timer) == 0 &&
         !timer_settime(timer, 0, &when, NULL));
  return pid;
}

static void reap(pid_t pid, bool doomed) {
  int status = 0;
  assert_int_equal(waitpid(pid, &status, 0), pid);
  assert_true(doomed ? WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL : status == 0);
}

/* The child is both ends, so that it never waits and is struck in the middle of its work. */
struct traffic {
  struct ring ring;
  _Atomic uint64_t written, read, position;
};

static _Noreturn void carry_traffic(struct traffic *shared) {
  struct ring_writer writer = {.ring = &shared->ring};
  struct ring_reader reader = {.ring = &shared->ring};
  for (uint64_t written = 0, read = 0;;) {
    if (write_numbered(&writer, written, LARGEST)) {
      shared->written = ++written;
      continue;
    }
    shared->position = UINT64_MAX;
    while (read_numbered(&reader, read, LARGEST))
      read++;
    shared->read = read;
    shared->position = reader.position;
  }
}

static void a_killed_writer_leaves_whole_frames_and_nothing_else(void **state) {
  uint64_t left_behind = 0;
  for (int kills = 0; kills < KILLS; kills++) {
    struct traffic *shared = share(sizeof *shared);
    pid_t pid = start(true);
    if (pid == 0)
      carry_traffic(shared);
    reap(pid, true);
    struct ring_reader reader = {&shared->ring, shared->position, shared->position, false};
    uint64_t read = shared->read;
    if (reader.position != UINT64_MAX) { /* it was writing */
      while (read_numbered(&reader, read, LARGEST))
        read++;
      assert_in_range(read, shared->written, shared->written + 1);
      left_behind += read - shared->read;
    }
    munmap(shared, sizeof *shared);
  }
  assert_true(left_behind > 0);
}

struct meeting {
  struct barrier_word word;
  struct {
    _Atomic uint64_t entered, arrived, passed;
  } slots[SLOTS + 1];
};

/* Takes `count` slots in turn, until the word is closed. */
static _Noreturn void be_member(struct meeting *shared, unsigned first, unsigned count) {
  for (uint64_t next = 1;; next++) {
    uint64_t generation = 0;
    for (unsigned slot = first; slot < first + count; slot++) {
      shared->slots[slot].entered = next;
      if (word_arrive(&shared->word, slot, SLOTS + 1, &generation) == ARRIVAL_REFUSED) {
        shared->slots[slot].entered = next - 1;
        _exit(0);
      }
      MUST(generation == next);
      shared->slots[slot].arrived = next;
    }
    if (await_release(&shared->word, next) == ARRIVAL_REFUSED)
      _exit(0);
    for (unsigned slot = first; slot < first + count; slot++)
      shared->slots[slot].passed = next;
  }
}

/* Every other time the victim has all the slots, so that it never waits. */
static void a_killed_member_has_either_arrived_or_not(void **state) {
  uint64_t all_released = 0;
  for (int kills = 0; kills < KILLS; kills++) {
    struct meeting *shared = share(sizeof *shared);
    uint64_t arrived = 0;
    unsigned doomed_slots = SLOTS + kills % 2;
    word_open(&shared->word, 0);
    pid_t survivor = doomed_slots == SLOTS ? start(false) : -1;
    if (survivor == 0)
      be_member(shared, SLOTS, 1);
    pid_t victim = start(true);
    if (victim == 0)
      be_member(shared, 0, doomed_slots);
    reap(victim, true);
    uint64_t released = word_close(&shared->word, &arrived);
    if (survivor > 0)
      reap(survivor, false);
    for (unsigned slot = 0; slot <= SLOTS; slot++) {
      uint64_t counted = released + (arrived >> slot & 1);
      unsigned doubt = slot < doomed_slots;
      assert_in_range(counted, shared->slots[slot].arrived, shared->slots[slot].entered);
      assert_in_range(released, shared->slots[slot].passed, shared->slots[slot].passed + doubt);
    }
    all_released += released;
    munmap(shared, sizeof *shared);
  }
  assert_true(all_released > 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_killed_writer_leaves_whole_frames_and_nothing_else),
      cmocka_unit_test(a_killed_member_has_either_arrived_or_not),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
