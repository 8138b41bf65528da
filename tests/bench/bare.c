/* About the limit of what a host can do: processes that share one mapping, with no care for errors,
 * deaths or the cores that they burn. `bare NAME ROUNDS BYTES WORKERS`. */
#include "measure.h"
#include "summands.h"

#include <sched.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { MOST_RANKS = 16, APART = 128, CHUNK = 1 << 16 };

static struct seat {
  alignas(APART) atomic_long reached;
  char message[SMALL_BYTES];
  alignas(APART) float given[2][CHUNK];
} * seats;

static long rank, ranks;
static bool crowded;
static void *memory;

static void await(long peer, long step) {
  while (atomic_load_explicit(&seats[peer].reached, memory_order_acquire) < step)
    if (crowded)
      sched_yield();
}

static void reach(long step) {
  atomic_store_explicit(&seats[rank].reached, step, memory_order_release);
}

static long steps;

static void meet(void) {
  reach(++steps);
  for (long peer = 0; peer < ranks; peer++)
    await(peer, steps);
}

static void barrier_round(long number) {
  meet();
}

static void barriers(void) {
  measure(barrier_round, rank == 0);
}

static void send_message(long number) {
  memcpy(seats[rank].message, memory, SMALL_BYTES);
  reach(number);
}

static void echo_round(long number) {
  if (rank == 0) {
    pages_mark(memory, SMALL_BYTES, number);
    send_message(number);
  }
  await(!rank, number);
  memcpy(memory, seats[!rank].message, SMALL_BYTES);
  pages_check(memory, SMALL_BYTES, number);
  if (rank == 1)
    send_message(number);
}

static void echoes(void) {
  memory = pages_new(SMALL_BYTES);
  measure(echo_round, rank == 0);
}

static void *copy;

static void copy_round(long number) {
  pages_mark(memory, bytes, number);
  memcpy(copy, memory, bytes);
  pages_check(copy, bytes, number);
}

static void copies(void) {
  memory = pages_new(bytes);
  copy = pages_new(bytes);
  measure(copy_round, true);
}

static void add(float *restrict sums, const float *restrict more, size_t count) {
  for (size_t i = 0; i < count; i++)
    sums[i] += more[i];
}

/* Everyone sums everything. */
static void reduce_whole(float *own, size_t count, long side) {
  memcpy(seats[rank].given[side], own, count * sizeof *own);
  meet();
  for (long peer = 0; peer < ranks; peer++)
    if (peer != rank)
      add(own, seats[peer].given[side], count);
}

/* Each sums one slice of a chunk, and leaves the sum where it found the others' parts. */
static void reduce_in_slices(float *own) {
  long slice = CHUNK / ranks;
  size_t size = (size_t)slice * sizeof *own;
  for (long peer = 0; peer < ranks; peer++)
    if (peer != rank)
      memcpy(seats[rank].given[0] + peer * slice, own + peer * slice, size);
  meet();
  for (long peer = 0; peer < ranks; peer++)
    if (peer != rank)
      add(own + rank * slice, seats[peer].given[0] + rank * slice, (size_t)slice);
  for (long peer = 0; peer < ranks; peer++)
    if (peer != rank)
      memcpy(seats[peer].given[0] + rank * slice, own + rank * slice, size);
  meet();
  for (long peer = 0; peer < ranks; peer++)
    if (peer != rank)
      memcpy(own + peer * slice, seats[rank].given[0] + peer * slice, size);
}

static void allreduce_round(long number) {
  size_t count = bytes / sizeof(float);
  summands_mark(memory, rank, number);
  if (count < CHUNK)
    reduce_whole(memory, count, number % 2);
  for (size_t at = 0; at + CHUNK <= count; at += CHUNK)
    reduce_in_slices((float *)memory + at);
  summands_check(memory, ranks, number);
}

static void allreduce(void) {
  memory = summands_new();
  measure(allreduce_round, rank == 0);
}

int main(int argc, char **argv) {
  static const struct work works[] = {{"barrier", barriers},
                                      {"echo", echoes},
                                      {"copy", copies},
                                      {"allreduce", allreduce},
                                      {NULL, NULL}};
  cpu_set_t cores;
  ranks = argc > 4 ? strtol(argv[4], NULL, 10) : 0;
  require(ranks > 0 && ranks <= MOST_RANKS, "the count of workers");
  seats = mmap(NULL, (size_t)ranks * sizeof *seats, PROT_READ | PROT_WRITE,
               MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  require(seats != MAP_FAILED && !sched_getaffinity(0, sizeof cores, &cores), "setting up");
  crowded = ranks > CPU_COUNT(&cores);
  rank = fork_ranks(ranks, !crowded);
  run_work(argc, argv, works);
  return join_ranks();
}
