/* A run under the simulator, in which a test plays the lifecycle script's part. The test's body is
 * the coordinator; workers are functions that agents start. All of them block in the ordinary API.
 */
#ifndef TESTS_RIG_H
#define TESTS_RIG_H

#include "checks.h"

#include <coord/coord.h>
#include <coord/sim.h>

typedef void worker_body(coord_client *client, int64_t rank);

/* What the body of the running test has. */
extern coord_sim *world;
extern coord_client *coordinator;

struct staging {
  uint64_t seed;
  unsigned hosts; /* agents, on hosts 0 and up; at least one */
  bool unshared;  /* as with --transport tls */
  double delay_chance;
  double bandwidth; /* 0 for a gigabyte a second */
};

/* Runs `body` as the coordinator, and fails if it, or a worker that it has not seen end, hangs. */
void play(struct staging staging, void (*body)(void));

/* On one host with and without shared memory, and on three with delays from a few seeds. */
void play_everywhere(void (*body)(void));

/* A cmocka test whose body is the coordinator's. */
#define EVERYWHERE(name)                                                                           \
  static void name##_body(void);                                                                   \
  static void name(void **state) {                                                                 \
    play_everywhere(name##_body);                                                                  \
  }                                                                                                \
  static void name##_body(void)

#define STAGED(name, ...)                                                                          \
  static void name##_body(void);                                                                   \
  static void name(void **state) {                                                                 \
    play((struct staging){__VA_ARGS__}, name##_body);                                              \
  }                                                                                                \
  static void name##_body(void)

/* Starts an agent on the next host, and returns that host once it has joined. */
unsigned add_host(void);
int64_t agent_pid(unsigned host);
const char *coordinator_address(void);

/* The one group is "w". Rank r starts on host r modulo their number. */
void declare(int64_t size);
void launch(int64_t rank, worker_body *body);
void launch_on(unsigned host, int64_t rank, worker_body *body);
void launch_all(int64_t size, worker_body *body);
int64_t pid_of(int64_t rank);

/* Waits for the end of a worker's process, and returns its status, or 128 and its signal. */
int await_exit(int64_t rank);

/* Waits for all that have been launched to return, and retires each. */
void finish(void);
void kill_worker(int64_t rank);
void retire(int64_t rank, const char *how);
void order_stop(int64_t rank);
void set_lost_after(double seconds);
void open_storage(const char *path);

/* Takes events until one is of this kind, and returns its value as text. */
const char *await_event(const char *kind);

/* What the workers have written so far, of which the coordinator has been told. */
const char *output_so_far(void);

/* From now on messages are written down, but for heartbeats. The second stops, and returns them. */
void rig_trace_begin(void);
const char *rig_trace_end(void);

/* Options for one call. */
#define WITH(...)                                                                                  \
  (&(coord_options){.size = sizeof(coord_options), .timeout = INFINITY, __VA_ARGS__})
#define WITHIN(seconds) (&(coord_options){.size = sizeof(coord_options), .timeout = (seconds)})

/* Values that last until the run ends, so that a worker that is killed leaks none. */
coord_value *number(int64_t integer);
coord_value *floats(uint64_t count, float each);

/* These free the value that they read. */
int64_t take_number(coord_value *value);
float take_last_float(coord_value *value);

/* Sets a key, and waits for one: the order in which the processes of a test do things. */
void announce(coord_client *client, const char *key);
void await_key(coord_client *client, const char *key);

#endif
