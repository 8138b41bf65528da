#include "measure.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { PAGE = 4096 };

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
  return rounds / 4 + 3;
}

long measured_rounds(void) {
  return rounds + 2 * side_rounds();
}

static int by_size(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

void measure(void (*round)(long number), bool reports) {
  long number = 0;
  long side = side_rounds();
  double *each = pages_new((size_t)side * sizeof *each);
  for (long i = 0; i < side; i++)
    round(++number);
  double start = seconds();
  for (long i = 0; i < rounds; i++)
    round(++number);
  double mean = (seconds() - start) / (double)rounds;
  for (long i = 0; i < side; i++) {
    start = seconds();
    round(++number);
    each[i] = seconds() - start;
  }
  qsort(each, (size_t)side, sizeof *each, by_size);
  if (reports)
    printf("measured {\"value\": %g, \"p99\": %g}\n", mean, each[side * 99 / 100]);
  free(each);
}

void report_seconds(double value) {
  printf("measured {\"value\": %g}\n", value);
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
