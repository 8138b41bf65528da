#include "measure.h"

#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { PAGE = 4096, ENOUGH_FOR_P99 = 100 };

long rounds;
size_t bytes = SMALL_BYTES;

static double read_clock(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

double seconds(void) {
  return read_clock(CLOCK_MONOTONIC);
}

void require(bool right, const char *what) {
  if (right)
    return;
  fprintf(stderr, "wrong: %s\n", what);
  exit(1);
}

void run_work(int argc, char **argv, const struct work *works) {
  require(argc >= 3, "the arguments are NAME ROUNDS [BYTES]");
  rounds = strtol(argv[2], NULL, 10);
  if (argc > 3)
    bytes = strtoul(argv[3], NULL, 10);
  while (works->name && strcmp(works->name, argv[1]) != 0)
    works++;
  require(works->name && rounds > 0, "the name of the work, or its rounds");
  works->run();
}

static long side_rounds(void) {
  return rounds / 4 + 2;
}

long measured_rounds(void) {
  return rounds + 2 * side_rounds();
}

static int by_size(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double mean_of(void (*round)(long number)) {
  long number = 0;
  while (number < side_rounds())
    round(++number);
  double start = seconds();
  for (long i = 0; i < rounds; i++)
    round(++number);
  return (seconds() - start) / (double)rounds;
}

void measure(void (*round)(long number), bool reports) {
  long side = side_rounds();
  double *each = pages_new((size_t)side * sizeof *each);
  double mean = mean_of(round);
  for (long i = 0; i < side; i++) {
    double start = seconds();
    round(side + rounds + i + 1);
    each[i] = seconds() - start;
  }
  qsort(each, (size_t)side, sizeof *each, by_size);
  if (reports && side >= ENOUGH_FOR_P99)
    printf("measured {\"value\": %g, \"p99\": %g}\n", mean, each[side * 99 / 100]);
  else if (reports)
    report_seconds(mean);
  free(each);
}

void measure_batches(void (*round)(long number)) {
  report_seconds(mean_of(round) / BATCH);
}

void report_seconds(double value) {
  printf("measured {\"value\": %g}\n", value);
}

void meet_late(void (*meet)(void), bool late) {
  meet();
  puts("idle");
  fflush(stdout);
  for (long i = 0; i < rounds; i++) {
    if (late)
      usleep((useconds_t)bytes);
    meet();
  }
}

static void keep_to_core(long nth) {
  cpu_set_t cores;
  require(!sched_getaffinity(0, sizeof cores, &cores), "the cores");
  nth %= CPU_COUNT(&cores);
  for (int core = 0; core < CPU_SETSIZE; core++)
    if (CPU_ISSET(core, &cores) && nth--)
      CPU_CLR(core, &cores);
  require(!sched_setaffinity(0, sizeof cores, &cores), "keeping to a core");
}

long fork_ranks(long count, bool apart) {
  long rank = count - 1;
  for (; rank; rank--) {
    pid_t pid = fork();
    require(pid >= 0, "forking");
    if (!pid)
      break;
  }
  require(!rank || !prctl(PR_SET_PDEATHSIG, SIGKILL), "dying with the parent");
  if (apart)
    keep_to_core(rank);
  return rank;
}

int join_ranks(void) {
  int status = 0;
  while (!status && wait(&status) > 0)
    continue;
  return status != 0;
}

void *pages_new(size_t size) {
  void *pages = aligned_alloc(PAGE, (size + PAGE - 1) / PAGE * PAGE);
  require(pages, "there is not enough memory");
  return memset(pages, 1, size);
}

void pages_mark(void *pages, size_t size, long number) {
  for (size_t at = 0; at + sizeof number <= size; at += PAGE)
    memcpy((char *)pages + at, &number, sizeof number);
}

void pages_check(const void *pages, size_t size, long number) {
  for (size_t at = 0; at + sizeof number <= size; at += PAGE)
    require(memcmp((const char *)pages + at, &number, sizeof number) == 0, "a page's mark");
}
