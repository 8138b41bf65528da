/* One of two workers that do each kind of work, and print what it has cost them. A system call that
 * fails marks where each begins and ends, for strace. `counts FIFO FIFO TRANSPORT`. */
#include "member.h"

#include <fcntl.h>
#include <inttypes.h>
#include <time.h>

enum { STRETCHES = 3, ROUNDS = 100, BATCHES = 9, BATCH = 50, SMALL = 16 };

static int64_t allocations;

void *__real_malloc(size_t bytes);
void *__real_calloc(size_t count, size_t bytes);
void *__real_realloc(void *block, size_t bytes);
int __real_clock_gettime(clockid_t clock, struct timespec *now);
void *__wrap_malloc(size_t bytes);
void *__wrap_calloc(size_t count, size_t bytes);
void *__wrap_realloc(void *block, size_t bytes);
int __wrap_clock_gettime(clockid_t clock, struct timespec *now);

void *__wrap_malloc(size_t bytes) {
  allocations++;
  return __real_malloc(bytes);
}

void *__wrap_calloc(size_t count, size_t bytes) {
  allocations++;
  return __real_calloc(count, bytes);
}

void *__wrap_realloc(void *block, size_t bytes) {
  allocations++;
  return __real_realloc(block, bytes);
}

/* The clock by which a busy caller looks for events stands still, so a slow machine looks no more
 * often than a fast one. */
int __wrap_clock_gettime(clockid_t clock, struct timespec *now) {
  *now = (struct timespec){0};
  return clock == CLOCK_MONOTONIC_COARSE ? 0 : __real_clock_gettime(clock, now);
}

static coord_barrier *barrier;
static coord_object *flags, *counters;
static coord_value *small, *word;
static int fifos[2];

static void mark(const char *work) {
  require(write(-1, work, strlen(work)) < 0, "a mark");
}

static void begin(const char *work) {
  mark(work);
  allocations = operations_started = 0;
}

static void end(const char *work, int count) {
  mark("end");
  (void)printf("%s: %d rounds, %" PRId64 " allocations, %" PRId64 " operations\n", work, count,
               allocations, operations_started);
}

static void meet(void) {
  OK(coord_barrier_wait(barrier, NULL, NULL));
}

static void echo(coord_request *request, const coord_value *args, void *data) {
  OK(coord_request_reply(request, args));
}

static void call(void) {
  OK(coord_call(client, "w/1", "echo", small, NULL, NULL));
}

static void batch_of_calls(void) {
  coord_op *calls[BATCH];
  coord_options options = COORD_OPTIONS_INIT;
  options.more = true;
  for (int i = 0; i < BATCH; i++) {
    options.async = &calls[i];
    OK(coord_call(client, "w/1", "echo", word, &options, NULL));
  }
  for (int i = 0; i < BATCH; i++) {
    OK(coord_op_wait(calls[i]));
    coord_op_free(calls[i]);
  }
}

static void set_flag(void) {
  OK(coord_flags_set(flags, (coord_cells){&rank, 1, &rank, 1}, NULL));
}

static void add_to_counter(void) {
  OK(coord_counters_add(counters, 0, 1, NULL, NULL));
}

static void add_to_key(void) {
  OK(coord_store_add(client, "key", 1, NULL, NULL));
}

/* Rank 0 does the work while rank 1 waits, or both do it. */
static void repeat(const char *work, void (*round)(void), bool both) {
  for (int stretch = 0; stretch < STRETCHES; stretch++) {
    meet();
    begin(work);
    meet();
    for (int i = 0; i < ROUNDS && (both || rank == 0); i++)
      round();
    meet();
    end(work, ROUNDS);
  }
}

/* Outside coord, so that each finds the other's work done, and never waits. */
static void hand_turn_to(int64_t whom) {
  char byte = 0;
  require((rank == whom ? read(fifos[whom], &byte, 1) : write(fifos[whom], &byte, 1)) == 1,
          "turns");
}

static void transfer(int64_t sender) {
  OK((rank == sender ? coord_team_send : coord_team_recv)(team, !rank, small, NULL));
}

static void batch_of_sends(void) {
  const char *work = rank ? "recv" : "send";
  transfer(0);
  transfer(1);
  hand_turn_to(0);
  if (rank == 1)
    hand_turn_to(1);
  begin(work);
  for (int i = 0; i < BATCH; i++)
    transfer(0);
  end(work, BATCH);
  if (rank == 0)
    hand_turn_to(1);
}

int main(int argc, char **argv) {
  static float elements[SMALL];
  require(argc > 3, "the arguments");
  for (int i = 0; i < 2; i++)
    require((fifos[i] = open(argv[1 + i], O_RDWR)) >= 0, "a FIFO");
  join();
  OK(coord_value_new(&small));
  OK(coord_value_new(&word));
  OK(coord_value_add_string(word, "word", 4));
  lend(small, COORD_F32, SMALL, elements);
  OK(coord_barrier_open(client, "all", NULL, 0, NULL, &barrier));
  OK(coord_flags_open(client, "flags", 2, 2, false, NULL, &flags));
  OK(coord_counters_open(client, "counters", 1, NULL, &counters));
  OK(coord_handle(client, "echo", echo, NULL));
  repeat("barrier", meet, true);
  repeat("call", call, false);
  repeat("batch", batch_of_calls, false);
  repeat("flag", set_flag, false);
  repeat("counter", add_to_counter, false);
  repeat("store", add_to_key, false);
  for (int i = 0; i < BATCHES && !strcmp(argv[3], "auto"); i++)
    batch_of_sends();
  meet();
  coord_client_close(client);
  return 0;
}
