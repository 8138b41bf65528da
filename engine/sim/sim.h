/* The simulated driver's state, and the functions that its files share. Each file calls only those
 * listed before it below.
 *
 * A process runs, taking no virtual time, until it waits. Its nodes receive their messages only
 * while it is inside a call, as real ones do. */
#ifndef SIM_SIM_H
#define SIM_SIM_H

#include "base/error.h"
#include "base/timers.h"
#include "core/node/agent.h"
#include "sim/fiber.h"

#include <coord/sim.h>

struct cut {
  const struct sim_host *to;
  int64_t until;
};

struct sim_host {
  struct list processes;
  int64_t cut_until; /* when its partition from all other hosts ends */
  struct cut *cuts;  /* one-way cuts from this host to single hosts */
  uint32_t cut_count, cut_capacity;
  int64_t sending_until, receiving_until; /* large messages take turns at its interface */
  int64_t drawn_at;
  double jitter; /* the latency factor of all that it sends at `drawn_at` */
  bool crashed;
};

struct sim_process {
  coord_sim *sim;
  struct fiber *fiber;
  struct timer waking;        /* the event that resumes it */
  struct sim_node *listening; /* the node whose events end its sleep */
  int64_t due, frozen_until;
  bool suspended; /* by SIGSTOP */
  bool dying;     /* it never runs again */
  bool ended;
  uint64_t turns; /* since it last waited: see `process_turn` */
  uint64_t waits;
  int64_t waiting_since; /* 0 unless it only waits for others */

  int64_t pid, born;
  uint32_t host;
  struct list in_host, nodes;
  coord_sim_program program;
  int status, signal;
  bool defers_stop;

  /* The rest is for a process that an agent has started. */
  struct sim_node *parent;
  struct entry in_parent;
  struct list in_changed;
  int64_t launch;
  char *name;
  struct bytes output[STREAM_COUNT];
};

struct sim_node {
  struct driver driver;
  struct node *node;
  coord_sim *sim;
  struct sim_process *process;
  struct list ready, closed, links; /* links: with arrivals, to be freed, and open */
  struct list changed_children;     /* children that have output, or have ended */
  struct table children;            /* by launch */
  struct list in_process;
  struct sim_disk *disk;
  uint32_t number;
  unsigned spins;
  int64_t completed; /* how many user operations had completed when it last slept */
  bool shares;       /* its links inside a host are shared */
  bool progress, throttled;
  char address[24];

  /* The engine sets these, for when the process ends. `interrupt` makes the node's calls fail from
   * then on. `discard` frees the node, if the program's `end` has not. */
  void (*interrupt)(struct sim_node *node);
  void (*discard)(struct sim_node *node);
};

/* One end of a link. It holds the packets that are on their way to this end. */
struct sim_link {
  struct link link;
  coord_sim *sim;
  struct sim_node *owner;
  struct sim_link *other; /* the other end; NULL once that is closed */
  struct sim_host *here, *there;
  struct list packets, in_ready, in_owner;
  struct timer arrival;
  int64_t last_arrival;
  int64_t ends;        /* when its end arrives, after the packets; or NEVER */
  coord_status ending; /* the status of its end: see core/wire/driver.h */
  /* Packets that had not arrived by `held_from` wait for a retransmission at `held_until`. */
  int64_t held_from, held_until;
  int64_t stalls_at;   /* when its owner finds that nothing gets through; or NEVER */
  int64_t connects_at; /* when the connection is established */
  bool unaware;        /* it was reset, and finds out when it next sends */
  bool reading, closed;
  bool of_coordinator; /* one of its ends is a coordinator's */
};

/* What an address refers to. It stays after the node has gone. */
struct sim_port {
  struct sim_node *node;
  uint32_t host;
  bool shares; /* as the node did, once it has gone */
};

struct coord_sim {
  coord_sim_options options;
  int64_t now;
  struct timers queue; /* of events: by time, and for one time in the order they were scheduled */
  uint64_t random, events;
  bool halted;
  struct sim_process *running;
  struct fibers fibers;

  struct sim_host **hosts;
  struct sim_process **processes; /* by pid, less FIRST_PID; NULL once ended */
  struct sim_port *ports;
  uint32_t host_count, process_count, port_count;
  uint32_t host_capacity, process_capacity, port_capacity;
  struct table disks;

  coord_sim_traffic traffic;
  int64_t progressed;
  double lived, waited;
  int64_t delayed_until;
  int64_t busy_until; /* when the last arrival, stall or cut that is under way ends */

  /* Called for each message that is sent. */
  void (*trace)(void *data, const struct sim_node *from, const struct sim_node *to,
                const struct message *message);
  void *trace_data;
};

enum { FIRST_PID = 1000 };
#define SIM_MICROSECOND INT64_C(1000)

static inline struct sim_node *sim_node_of(struct driver *driver) {
  return (struct sim_node *)driver;
}

static inline void sim_expect(coord_sim *sim, int64_t when) {
  if (when != NEVER && when > sim->busy_until)
    sim->busy_until = when;
}

/* random.c */

/* Returns `span` plus a random amount of up to a quarter of it. */
int64_t sim_jitter(coord_sim *sim, int64_t span);

/* process.c */

/* The process that is running on this thread, or NULL. */
struct sim_process *sim_current(void);

coord_status process_new(coord_sim *sim, uint32_t host, const coord_sim_program *program,
                         struct sim_process **process);
struct sim_process *process_find(const coord_sim *sim, int64_t pid);

/* Yields until `deadline`, or until `listening`, which may be NULL, has an event. */
void process_sleep(struct sim_process *process, struct sim_node *listening, int64_t deadline);

/* Counts `turns` in which the process has not waited. The first FREE_TURNS take no time. After that
 * each advances the clock, so that a polling loop lets the simulation go on. */
void process_turn(struct sim_process *process, unsigned turns);

/* Wakes the node's process, if it sleeps on that node. With `at_once`, which only an event's
 * callback may pass, the process runs before this returns. */
void process_wake(struct sim_node *node, bool at_once);

/* Delivers a signal. `stop` means that the agent sent it to the whole process group. */
void process_signal(struct sim_process *process, int number, bool stop);

/* Queues the process for its parent to read its output or its end. */
void process_notify_parent(struct sim_process *child);

/* Ends a process that is not running. If it has a parent, the parent frees it. */
void process_reap(struct sim_process *process);
void process_free(struct sim_process *process);

/* children.c: the driver's functions for an agent. */

coord_status sim_spawn(struct driver *driver, int64_t launch, const coord_value *command,
                       int64_t *pid);
void sim_signal_child(struct driver *driver, int64_t launch, int number, bool tree);
void sim_throttle(struct driver *driver, bool paused);
void sim_poll_children(struct sim_node *node);
void sim_disown_children(struct sim_node *node);

/* network.c */

coord_status sim_listen(struct sim_node *node);
const struct sim_port *sim_port_at(const coord_sim *sim, const char *address);
coord_status sim_connect(struct driver *driver, const char *address, struct link **link);
coord_status sim_redial(struct driver *driver, const char *address, struct link **link);
bool sim_answers(struct driver *driver, struct link *link, int64_t *round_trip);
coord_status sim_send(struct driver *driver, struct link *link, const struct message *message);
void sim_drain(struct driver *driver, struct link *link);
bool sim_flushed(struct driver *driver, struct link *link);
void sim_take_callers(struct driver *driver);
void sim_close_link(struct driver *driver, struct link *link, bool abrupt);

/* Delivers what has arrived, and frees the links that have been closed. */
void sim_take_messages(struct sim_node *node);

/* These tell a link that the route between its hosts has been cut, and reset its connection. */
void sim_link_cut(struct sim_link *link);
void sim_link_reset(struct sim_link *link);

void sim_close_links(struct sim_node *node);

/* disk.c */

coord_status sim_open_storage(struct driver *driver, const char *path);
coord_status sim_save(struct driver *driver, const char *key, size_t size,
                      const coord_value *value);

/* Loses the saves that have not been synced. */
void sim_unmount(struct sim_node *node);
void sim_disks_free(coord_sim *sim);

/* driver.c: these are like their namesakes in os/driver.h and os/loop.h. `sim_close` must follow
 * `sim_open`, even if that fails. */

coord_status sim_open(struct sim_node *self, struct node *node, struct sim_process *process);
void sim_close(struct sim_node *self);
void sim_step(struct sim_node *self, int64_t deadline);
void sim_refresh(struct sim_node *self);

#endif
