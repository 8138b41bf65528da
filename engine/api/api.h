/* What the public functions share: an engine joins a node to a driver, under one lock.
 *
 * Of the threads that wait, one runs the loop for all and holds the lock even while it sleeps; a
 * thread that wants the lock wakes it. The others sleep on semaphores of their own, and one of them
 * takes over when it returns. */
#ifndef API_API_H
#define API_API_H

#include "core/client/endpoint.h"
#include "os/loop.h"
#include "sim/sim.h"

#include <coord/coord.h>

#include <pthread.h>

struct script {
  coord_script hooks;
  bool busy, more, ended;
  pthread_t thread; /* while it is busy */
  uint64_t turns;
  coord_status status; /* these three once it has ended */
  char *message;
  coord_value *result;
};

struct coord_engine {
  struct node node;
  struct os os;
  struct sim_node sim; /* in its place, for an engine that a simulated process has made */
  coord_client *client;
  pthread_mutex_t lock;
  bool polling;
  struct list sleepers;
  struct list handlers;      /* for each client that has any */
  struct list callbacks;     /* those that are due */
  unsigned handlers_running; /* callbacks among them */
  coord_transport transport;
  bool listens;
  bool external;               /* its client is such a worker */
  bool shared;                 /* by the workers of a launched process; it then has no `client` */
  struct scheduler *scheduler; /* if they take turns on one thread */
  size_t staying;              /* of those workers, how many have yet to begin to leave */
  struct script script;
  struct standby *standby;
  unsigned steps; /* calls of coord_engine_step that are under way */
  struct {
    struct event *event;
    coord_engine_callback on_end;
    void *data;
  } in_loop;
};

static inline coord_engine *engine_of(const coord_client *client) {
  return CONTAINER(client->endpoint->node, coord_engine, node);
}

/* The driver's loop, as os/loop.h describes it. */

static inline bool engine_simulated(const coord_engine *engine) {
  return engine->node.driver == &engine->sim.driver;
}

static inline int64_t engine_now(coord_engine *engine) {
  return node_now(&engine->node);
}

static inline void engine_step(coord_engine *engine, int64_t deadline) {
  if (engine_simulated(engine))
    sim_step(&engine->sim, deadline);
  else
    os_step(&engine->os, deadline);
}

static inline void engine_refresh(coord_engine *engine) {
  if (engine_simulated(engine))
    sim_refresh(&engine->sim);
  else
    os_refresh(&engine->os);
}

/* The clock as a caller reads it, with or without an engine. */
static inline int64_t callers_now(void) {
  struct sim_process *process = sim_current();
  if (process)
    process_turn(process, 1);
  return process ? process->sim->now : os_now();
}

/* leader.c */

void engine_enter(coord_engine *engine);

/* An application that watches the engine's descriptor is asked for a step, as the call may have
 * left work; `engine_unlock` is for one that has not. */
void engine_leave(coord_engine *engine);
void engine_unlock(coord_engine *engine);

/* With the lock held, waits until `ready` says so or `timeout` seconds have passed; says which. */
bool engine_block(coord_engine *engine, bool (*ready)(void *context), void *context,
                  double timeout);

/* The same for one of a client's waits. In a shared engine, only its own handlers run meanwhile. */
bool client_block(coord_client *client, bool (*ready)(void *context), void *context,
                  double timeout);
bool engine_await(coord_op *op, double timeout);

/* With the lock held: `coord_op_await_room`. */
bool op_await_room(coord_op *op, double timeout);

/* With the lock held, performs an operation that a stop does not end. `answer`, unless it is NULL,
 * is given the integer that it returns. */
coord_status client_finish(coord_client *client, enum opcode code,
                           const coord_arg args[static COORD_MAX_PARAMS], double timeout,
                           coord_item *answer);

/* The second half of that: waits for an operation that has been started, and frees it. */
coord_status op_finish(coord_op *op, double timeout, coord_item *answer);

/* engine.c */

/* Without the lock, before a client is closed: waits for its asynchronous writes, and gives back
 * the items that it has not read. A failure that nobody has seen is returned, and fails a worker.
 */
coord_status client_drain(coord_client *client);

/* With the lock held, gives the engine a new client, attached as `name` or as a guest. */
coord_status engine_attach_client(coord_engine *engine, const char *name, int64_t launch,
                                  double timeout);

coord_status client_attach(coord_client *client, const char *name, int64_t launch, double timeout);

/* What its agent has told a worker's process. */
struct launch {
  coord_connect_options options;
  int64_t number;
  const char *ranks; /* of its workers, with commas; may be NULL for one */
};

/* Fails with NOT_FOUND in a process that coord has not started. */
coord_status launch_read(struct launch *launch);

/* Makes a shared engine that has joined the run. */
coord_status engine_share(const struct launch *launch, coord_engine **engine);
void engine_free(coord_engine *engine);

/* With the lock held, steps until the peers will have all that the node has sent, or until there is
 * no run to send for. */
void engine_linger(coord_engine *engine);

/* standby.c */

/* With the lock held. It does nothing the second time. */
coord_status standby_start(coord_engine *engine);

/* Without the lock. */
void standby_stop(coord_engine *engine);

/* sharing.c */

size_t sharing_count(const char *ranks);

/* With the lock held, attaches a client as the process's worker of that index. */
coord_status sharing_attach(coord_client *client, const struct launch *launch, size_t index);

/* Without the lock: ends a worker, and frees its client. The links stay, for the others. */
void sharing_leave(coord_client *client);

/* coord_connect and coord_client_close, for a thread. */
coord_status sharing_connect(const struct launch *launch, coord_client **client);
coord_status sharing_close(coord_client *client);

/* scheduler.c */

/* With the lock held, lets the others run until the deadline, or until an operation of the running
 * worker's completes. Returns false, at once, if none is running. */
bool scheduler_rest(struct scheduler *scheduler, int64_t deadline);

/* Counts a call that may not wait. After one that only `polls`, the others have a turn. */
void scheduler_count_call(struct scheduler *scheduler, bool polls);

/* No worker is resumed again. */
void scheduler_halt(struct scheduler *scheduler);
void scheduler_free(struct scheduler *scheduler);

/* external.c */

/* With the lock held. */
coord_status external_attach(coord_engine *engine, const char *worker, double timeout);

/* Says that the worker has completed, and returns once the run has seen it go. */
void external_leave(coord_engine *engine);

/* script.c */

static inline bool script_pending(const coord_engine *engine) {
  const struct script *script = &engine->script;
  return script->hooks.turn && !script->busy && !script->ended &&
         (script->more || !list_empty(&engine->client->notified));
}

void script_run(coord_engine *engine);

/* Without the lock: ends a run that is still going, and lets go of the script. */
void script_finish(coord_engine *engine);

/* ops.c */

/* Sets the thread's message if the operation failed. */
coord_status op_outcome(const coord_op *op);
coord_object *op_take_object(coord_op *op);

/* handlers.c */

/* Runs C handlers, without the lock, for some of the calls that wait for them. Here and below, a
 * NULL client stands for any. */
void handlers_run(coord_engine *engine, const coord_client *client);
bool handlers_pending(coord_engine *engine, const coord_client *client);
void handlers_forget(coord_client *client);
void handlers_free(coord_engine *engine);

/* allocator.c */

void allocator_run(coord_engine *engine);

/* callbacks.c */

void callbacks_run(coord_engine *engine, const coord_client *client);
bool callbacks_pending(const coord_engine *engine, const coord_client *client);

/* Without the lock: fails every operation, and runs the callbacks. */
void callbacks_finish(coord_engine *engine);

/* Whether any code of the application or of a script is due to run. */
static inline bool engine_has_due(coord_engine *engine, const coord_client *client) {
  return (!list_empty(&engine->callbacks) && callbacks_pending(engine, client)) ||
         script_pending(engine) || !list_empty(&engine->node.memory_requests) ||
         (!list_empty(&engine->handlers) && handlers_pending(engine, client));
}

/* fast_path.c: the calls of a team that has a handle, with no options. Each tries the fast path. */

coord_status team_send_blocking(coord_team *team, int64_t rank, const coord_value *tensors);
coord_status team_recv_blocking(coord_team *team, int64_t rank, const coord_value *tensors);
coord_status team_allreduce_blocking(coord_team *team, const coord_value *tensors, const char *op);

/* calls.c */

/* Where a blocking call puts its results; any may be NULL. */
struct outputs {
  int64_t *integer;
  bool *boolean;
  int64_t *pair;
  coord_value **value, **second_value;
  coord_object **object;
};

/* Starts an operation and, unless the options say `async`, waits for it. `client` is not needed
 * for a method. The options `from`, `into` and `each` are filled in here. */
coord_status perform(coord_client *client, enum opcode code, coord_object *object,
                     coord_arg args[COORD_MAX_PARAMS], const coord_options *options,
                     struct outputs outputs);

/* The same for one that a stop does not end. */
coord_status perform_steadily(coord_client *client, enum opcode code,
                              coord_arg args[COORD_MAX_PARAMS], const coord_options *options,
                              struct outputs outputs);

/* For a method with no options and no results, by a caller that has the lock. The node does no work
 * before the operation has started. */
coord_status perform_held(enum opcode code, coord_object *object, coord_arg args[COORD_MAX_PARAMS]);

static inline bool options_usable(const coord_options *options) {
  return options && options->size == sizeof *options;
}

/* Writes a selector, as a list if it has commas. */
void selector_write(coord_value *value, const char *selector);

#define ARGS(...) ((coord_arg[COORD_MAX_PARAMS]){__VA_ARGS__})
#define INT(number)                                                                                \
  { .given = true, .integer = (number) }
#define INT_IF(condition, number)                                                                  \
  { .given = (condition), .integer = (number) }
#define NAME(name)                                                                                 \
  { .given = (name) != NULL, .text = (name), .size = (name) ? strlen(name) : 0 }
#define VALUE(pointer)                                                                             \
  { .given = (pointer) != NULL, .value = (pointer) }
#define OUTPUTS(...) ((struct outputs){__VA_ARGS__})

#endif
