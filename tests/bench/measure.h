/* Timing, the same for coord and for its peers. */
#ifndef BENCH_MEASURE_H
#define BENCH_MEASURE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { SMALL_BYTES = 64, BATCH = 256 };

/* What a program can be asked to do: `PROGRAM NAME ROUNDS [BYTES]`. */
struct work {
  const char *name;
  void (*run)(void);
};

extern long rounds;
extern size_t bytes;

/* Runs the work that the command line names. `works` ends with a NULL name. */
void run_work(int argc, char **argv, const struct work *works);

/* Seconds on the clock that all processes of a host share. */
double seconds(void);

/* Ends the program unless the answer is right. */
void require(bool right, const char *what);

/* Calls `round` with 1, 2, 3 and so on, `measured_rounds()` times: a warm-up, then `rounds` timed
 * together for the mean, then some timed one by one for the 99th percentile. */
void measure(void (*round)(long number), bool reports);
long measured_rounds(void);

/* For a round that is BATCH calls: reports the mean of a call. */
void measure_batches(void (*round)(long number));

void report_seconds(double value);

/* Prints `idle`, then meets the others `rounds` times; if it is `late`, `bytes` microseconds so. */
void meet_late(void (*meet)(void), bool late);

/* For the bare programs. Forks, and returns each process's rank; `apart`, each has its own core.
 * Children die with their parent, whose exit status the second gives once they have ended. */
long fork_ranks(long count, bool apart);
int join_ranks(void);

/* Memory whose pages exist, and a mark in each page that says which round wrote it. */
void *pages_new(size_t size);
void pages_mark(void *pages, size_t size, long number);
void pages_check(const void *pages, size_t size, long number);

#endif
