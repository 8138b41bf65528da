/* The simulated driver's interface to the core, and how its node waits. */
#include "core/client/endpoint.h"
#include "sim/sim.h"

#include <poll.h>

/* A poll that finds nothing counts as TURNS_PER_POLL turns. A waiter polls a barrier's shared word
 * SPINS times before it hands its arrival over to the hub. */
enum { TURNS_PER_POLL = 32, SPINS = 4 };

/* All hosts share one copy of a value this large, so that thousands of them can have it. */
enum { UNCOPIED_BYTES = 32 << 20 };

static int64_t driver_now(struct driver *driver) {
  return sim_node_of(driver)->sim->now;
}

static coord_status driver_allocate(struct driver *driver, uint64_t size, bool shared,
                                    struct blob **blob) {
  return blob_new(size, shared, blob);
}

/* Output to a real descriptor takes no virtual time. Input waits for coord_sim_make_readable. */
static coord_status driver_poll(struct driver *driver, coord_op *op, int descriptor,
                                bool writable) {
  op->result.word[0] = descriptor;
  if (writable) {
    (void)poll(&(struct pollfd){descriptor, POLLOUT, 0}, 1, -1);
    op_complete(op, COORD_OK);
  }
  return COORD_OK;
}

static coord_op *find_poll(const struct endpoint *endpoint, int descriptor) {
  LIST_EACH (coord_client, client, &endpoint->all_clients, in_endpoint)
    LIST_EACH (coord_op, op, &client->running, in_client)
      if (op->code == OP_WORKER_POLL && op->result.word[0] == descriptor)
        return op;
  return NULL;
}

void coord_sim_make_readable(coord_sim *sim, int64_t pid, int descriptor) {
  struct sim_process *process = process_find(sim, pid);
  if (!process || process->dying)
    return;
  LIST_EACH (struct sim_node, self, &process->nodes, in_process) {
    for (coord_op *op; (op = find_poll(self->node->endpoint, descriptor));)
      op_complete(op, COORD_OK);
    process_wake(self, false);
  }
}

static coord_status driver_admit(struct driver *driver, struct link *link) {
  return COORD_OK;
}

/* A simulated link always has room, so it has no backlog. */
static void driver_take_backlog(struct driver *driver, struct link *link, struct list *messages) {
  *messages = (struct list){0};
}

static void driver_record(struct driver *driver, const void *batch, size_t size) {
  const coord_sim_options *options = &sim_node_of(driver)->sim->options;
  options->record(options->data, batch, size);
}

coord_status sim_open(struct sim_node *self, struct node *node, struct sim_process *process) {
  self->driver = (struct driver){.address = self->address,
                                 .uncopied_size = UNCOPIED_BYTES,
                                 .now = driver_now,
                                 .connect = sim_connect,
                                 .send = sim_send,
                                 .redial = sim_redial,
                                 .answers = sim_answers,
                                 .drain = sim_drain,
                                 .take_callers = sim_take_callers,
                                 .flushed = sim_flushed,
                                 .take_backlog = driver_take_backlog,
                                 .close = sim_close_link,
                                 .allocate = driver_allocate,
                                 .poll = driver_poll,
                                 .open_storage = sim_open_storage,
                                 .save = sim_save,
                                 .admit = driver_admit,
                                 .spawn = sim_spawn,
                                 .signal = sim_signal_child,
                                 .throttle = sim_throttle};
  self->driver.record = process->sim->options.record ? driver_record : NULL;
  self->node = node;
  self->sim = process->sim;
  self->process = process;
  node->driver = &self->driver;
  list_append(&process->nodes, &self->in_process);
  return process->ended ? FAIL(COORD_CLOSED, "this process has ended") : sim_listen(self);
}

void sim_close(struct sim_node *self) {
  sim_disown_children(self);
  sim_unmount(self);
  sim_close_links(self);
  list_remove(&self->in_process);
}

static void note_progress(struct sim_node *self) {
  int64_t completed = 0;
  LIST_EACH (coord_client, client, &self->node->endpoint->all_clients, in_endpoint)
    completed += client->completed;
  if (completed != self->completed)
    self->sim->progressed = self->sim->now;
  self->completed = completed;
}

static bool work(struct sim_node *self) {
  if (self->process->ended)
    return false;
  sim_take_messages(self);
  if (!list_empty(&self->changed_children))
    sim_poll_children(self);
  self->progress |= timers_fire(&self->node->timers, self->sim->now);
  self->progress |= node_work(self->node);
  return self->progress;
}

/* Whether the process only waits for others. A sleep stands for computing, so a process with a
 * sleep under way is not blocked. */
static bool is_blocked(const struct endpoint *endpoint) {
  bool depends = false;
  LIST_EACH (coord_client, client, &endpoint->all_clients, in_endpoint) {
    LIST_EACH (coord_op, op, &client->running, in_client) {
      if (!op->steady && op->code == OP_WORKER_SLEEP && op->timer.deadline != NEVER)
        return false;
      depends |= !op->steady && operation_depends(op->code);
    }
  }
  return depends;
}

static void rest(struct sim_node *self, int64_t deadline) {
  struct node *node = self->node;
  int64_t now = self->sim->now;
  if (!list_empty(&node->endpoint->spinning) && self->spins++ < SPINS) {
    deadline = deadline < now + SIM_MICROSECOND ? deadline : now + SIM_MICROSECOND;
  } else {
    self->spins = 0;
    node_rest(node);
    if (node_work(node))
      return;
  }
  note_progress(self);
  int64_t next = timers_next(&node->timers);
  if (self->process->launch && is_blocked(node->endpoint))
    self->process->waiting_since = now;
  process_sleep(self->process, self, next < deadline ? next : deadline);
}

void sim_step(struct sim_node *self, int64_t deadline) {
  self->progress = false;
  process_turn(self->process, 1);
  if (work(self))
    return;
  if (deadline > self->sim->now)
    rest(self, deadline);
  else
    process_turn(self->process, TURNS_PER_POLL);
  if (work(self))
    self->spins = 0;
}

void sim_refresh(struct sim_node *self) {
  process_turn(self->process, 1);
  if (!list_empty(&self->ready) || timers_next(&self->node->timers) <= self->sim->now)
    work(self);
}
