/* Simulations: hosts, processes, links and a disk on a virtual clock.
 *
 * A simulated process is a C function on a stack of its own. The engines and clients that it makes
 * with the ordinary calls are simulated, and it yields to the other processes only inside those
 * calls. One thread runs a whole simulation, and one seed gives one history. Hosts count from 0.
 *
 * This header is not public: `coord sim` is built on it, and it may change in any release. */
#ifndef COORD_SIM_H
#define COORD_SIM_H

#include <coord/value.h>

typedef struct coord_sim coord_sim;

typedef struct coord_sim_program {
  /* Returns the exit status. */
  int (*main)(void *data);

  /* Frees what the process holds, however it ended, and even if it never ran. It may close the
   * process's clients, and must not wait. `status` is -1 after a death by `signal`. May be NULL. */
  void (*end)(void *data, int status, int signal);
  void *data;
} coord_sim_program;

typedef struct coord_sim_options {
  size_t size; /* sizeof(coord_sim_options) */
  uint64_t seed;
  double latency;      /* seconds between two hosts, one way */
  double bandwidth;    /* bytes a second into each host, and out of it; may be INFINITY */
  double delay_chance; /* that a message is held up, from 0 to 1 */
  double delay;        /* the most seconds for which it is */

  /* Says what runs when an agent is told to start `command`, a map with `argv` and `env`; or
   * returns why nothing can. May be NULL if no agent is. */
  const char *(*launch)(void *data, const coord_value *command, coord_sim_program *program);
  void *data;

  /* For `coord sim --trace`: takes each record of a call, in a form of coord's own. May be NULL. */
  void (*record)(void *data, const void *bytes, size_t size);
} coord_sim_options;

/* Makes a simulation, which the caller frees. The options are copied, but their `data` must outlive
 * it. Fails with INVALID for a number that is out of range. */
COORD_API coord_status coord_sim_new(const coord_sim_options *options, coord_sim **sim);

/* Kills the processes that are left, and frees the simulation. A simulated process must not call
 * it. */
COORD_API void coord_sim_free(coord_sim *sim);

/* Starts a process on `host`, and gives its `pid` unless that is NULL. The program is copied, and
 * if the call succeeds its `end` will be called once. Fails with PEER_LOST on a host that has
 * crashed. */
COORD_API coord_status coord_sim_start(coord_sim *sim, uint32_t host,
                                       const coord_sim_program *program, int64_t *pid);

typedef enum coord_sim_outcome {
  COORD_SIM_IDLE = 0,   /* no event is left */
  COORD_SIM_HALTED = 1, /* by coord_sim_halt */
  COORD_SIM_OUT_OF_TIME = 2,
  COORD_SIM_OUT_OF_EVENTS = 3
} coord_sim_outcome;

/* Runs until the clock would pass `seconds`, or there have been `events` in all, and returns why it
 * stopped. It can be called again to go on. A simulated process must not call it. */
COORD_API coord_sim_outcome coord_sim_run(coord_sim *sim, double seconds, uint64_t events);

/* Has coord_sim_run return once the running process yields. */
COORD_API void coord_sim_halt(coord_sim *sim);

/* Returns the seconds on the virtual clock. */
COORD_API double coord_sim_now(const coord_sim *sim);

/* Returns the next random number from the simulation's seed, which is at least 0 and below 1. */
COORD_API double coord_sim_random(coord_sim *sim);

typedef struct coord_sim_totals {
  uint64_t events;
  double progressed; /* when a process last started or ended, or completed a call of its user's */
  double lived;      /* seconds, over all the processes that agents have started */
  double waited;     /* of those, the seconds in which they only waited for others */
} coord_sim_totals;

/* Returns the totals so far. */
COORD_API coord_sim_totals coord_sim_count(const coord_sim *sim);

/* Counts of messages. Heartbeats and the channels' own control messages are left out. */
typedef struct coord_sim_traffic {
  uint64_t messages;
  uint64_t coordinator_messages; /* those to a coordinator, or from one */
  uint64_t coordinator_bytes;    /* of those, what has passed between hosts */
} coord_sim_traffic;

/* Returns the counts of the messages sent so far. */
COORD_API coord_sim_traffic coord_sim_count_traffic(const coord_sim *sim);

/* Returns whether something is still due to happen: a user's sleep or timeout, a message's arrival,
 * or the end of a stall or a partition. Heartbeats do not count, nor do coord's own sleeps that end
 * within `horizon` seconds. */
COORD_API bool coord_sim_has_pending(const coord_sim *sim, double horizon);

/* Completes the process's waits for `descriptor` to be readable. Nothing else in a simulation
 * does. */
COORD_API void coord_sim_make_readable(coord_sim *sim, int64_t pid, int descriptor);

/* Faults. Each function returns false, and does nothing, if there is no such live process or host,
 * or if `seconds` is negative. */

/* Sends a signal, which has its default effect. Signal 0 only asks whether the process is alive. */
COORD_API bool coord_sim_signal(coord_sim *sim, int64_t pid, int number);

/* Keeps the process from running for `seconds`. */
COORD_API bool coord_sim_stall(coord_sim *sim, int64_t pid, double seconds);

/* Ends the host's processes for good, and tells nobody. */
COORD_API bool coord_sim_crash(coord_sim *sim, uint32_t host);

/* Holds back, for `seconds`, what the host sends to other hosts and what they send to it. */
COORD_API bool coord_sim_partition(coord_sim *sim, uint32_t host, double seconds);

/* Holds back, for `seconds`, what one host sends to one other host. */
COORD_API bool coord_sim_cut(coord_sim *sim, uint32_t from, uint32_t to, double seconds);

/* Resets the connections between two hosts, which may be the same. Shared links are not touched. */
COORD_API bool coord_sim_reset(coord_sim *sim, uint32_t host, uint32_t other);

/* Keeps every message that is sent from now on from arriving before `seconds` have passed. */
COORD_API bool coord_sim_delay(coord_sim *sim, double seconds);

/* The rest acts on the simulated process that is running. */

/* Returns its pid, or 0 if none is running. */
COORD_API int64_t coord_sim_pid(const coord_sim *sim);

/* These return its program's data, and how often it has waited while the clock moved. A signal
 * handler may call them. They return NULL and 0 if no process is running, or if it has ended. */
COORD_API void *coord_sim_data(const coord_sim *sim);
COORD_API uint64_t coord_sim_waits(const coord_sim *sim);

/* Writes to its output (0) or error (1) stream, if an agent started it. */
COORD_API void coord_sim_write(coord_sim *sim, int stream, const char *data, size_t size);

/* Lets `seconds` pass in which it takes no message, as when it computes. */
COORD_API void coord_sim_work(coord_sim *sim, double seconds);

/* Makes it survive its agent's SIGTERM. */
COORD_API void coord_sim_defer_stop(coord_sim *sim);

/* Ends it with `status`, and does not return. Called from a program's `end`, it does nothing. */
COORD_API void coord_sim_exit(coord_sim *sim, int status);

#endif
