/* Simulated processes: how they start, yield, take signals and end. */
#include "sim/sim.h"

#include <assert.h>
#include <signal.h>
#include <stdlib.h>

#define START_TIME MILLISECOND
#define LONGEST_TURN MILLISECOND
enum { FREE_TURNS = 10000, MOST_HOSTS_EVER = 1 << 24 };

static _Thread_local struct sim_process *current;

struct sim_process *sim_current(void) {
  return current;
}

static void resume(struct timer *event);

static void schedule(struct sim_process *process) {
  coord_sim *sim = process->sim;
  int64_t when = process->due > process->frozen_until ? process->due : process->frozen_until;
  if (process->dying)
    timer_start(&sim->queue, &process->waking, sim->now, resume);
  else if (when == NEVER || process->suspended)
    timer_stop(&sim->queue, &process->waking);
  else if (!timer_running(&process->waking) || process->waking.deadline != when)
    timer_start(&sim->queue, &process->waking, when, resume);
}

static void stop_waiting(struct sim_process *process) {
  if (process->waiting_since)
    process->sim->waited += (double)(process->sim->now - process->waiting_since) / 1e9;
  process->waiting_since = 0;
}

static void resume(struct timer *event) {
  struct sim_process *process = CONTAINER(event, struct sim_process, waking);
  struct sim_process *outer = current;
  assert(!process->ended && !process->sim->running);
  if (process->dying) {
    process_reap(process);
    return;
  }
  assert(!process->suspended && process->sim->now >= process->frozen_until);
  assert(process->sim->now >= process->due);
  stop_waiting(process);
  process->listening = NULL;
  current = process->sim->running = process;
  fiber_resume(process->fiber);
  process->sim->running = NULL;
  current = outer;
  schedule(process);
}

void process_sleep(struct sim_process *process, struct sim_node *listening, int64_t deadline) {
  if (process->ended)
    return;
  assert(process == process->sim->running);
  int64_t before = process->sim->now;
  process->due = deadline > before ? deadline : before;
  process->listening = listening;
  fiber_yield(process->fiber);
  if (listening && process->sim->now > before) {
    process->turns = 0;
    process->waits++;
  }
}

void process_turn(struct sim_process *process, unsigned turns) {
  process->turns += turns;
  if (process->turns <= FREE_TURNS)
    return;
  uint64_t cost = process->turns * turns / FREE_TURNS * SIM_MICROSECOND;
  process_sleep(process, NULL,
                process->sim->now + (cost < LONGEST_TURN ? (int64_t)cost : LONGEST_TURN));
}

void process_wake(struct sim_node *node, bool at_once) {
  struct sim_process *process = node->process;
  coord_sim *sim = process->sim;
  if (process->listening != node || process->due <= sim->now)
    return;
  process->due = sim->now;
  if (!at_once || process->suspended || process->frozen_until > sim->now)
    schedule(process);
  else
    resume(&process->waking);
}

static void mark_dying(struct sim_process *process, int status, int signal) {
  if (process->dying)
    return;
  process->dying = true;
  process->status = status;
  process->signal = signal;
  schedule(process);
}

static void run_program(void *argument) {
  struct sim_process *process = argument;
  coord_sim_exit(process->sim, process->program.main(process->program.data));
}

static coord_status add_hosts(coord_sim *sim, uint32_t last) {
  if (last >= MOST_HOSTS_EVER)
    return FAIL(COORD_LIMIT, "a simulation has at most %d hosts in all", MOST_HOSTS_EVER);
  TRY(ARRAY_RESERVE(sim->hosts, sim->host_capacity, last + 1));
  for (; sim->host_count <= last; sim->host_count++)
    if (!(sim->hosts[sim->host_count] = calloc(1, sizeof **sim->hosts)))
      return FAIL_MEMORY();
  return COORD_OK;
}

coord_status process_new(coord_sim *sim, uint32_t host, const coord_sim_program *program,
                         struct sim_process **made) {
  TRY(add_hosts(sim, host));
  if (sim->hosts[host]->crashed)
    return FAIL(COORD_PEER_LOST, "host %u has crashed", host);
  TRY(ARRAY_RESERVE(sim->processes, sim->process_capacity, sim->process_count + 1));
  struct sim_process *process = malloc(sizeof *process);
  if (!process)
    return FAIL_MEMORY();
  *process = (struct sim_process){.sim = sim,
                                  .due = sim->now + sim_jitter(sim, START_TIME),
                                  .pid = FIRST_PID + sim->process_count,
                                  .born = sim->now,
                                  .host = host,
                                  .program = *program};
  if (fiber_new(&sim->fibers, run_program, process, &process->fiber) != COORD_OK) {
    free(process);
    return COORD_LIMIT;
  }
  *made = sim->processes[sim->process_count++] = process;
  list_append(&sim->hosts[host]->processes, &process->in_host);
  sim->progressed = sim->now;
  schedule(process);
  return COORD_OK;
}

coord_status coord_sim_start(coord_sim *sim, uint32_t host, const coord_sim_program *program,
                             int64_t *pid) {
  struct sim_process *process = NULL;
  if (!sim || !program || !program->main)
    return FAIL(COORD_INVALID, "coord_sim_start needs a simulation and a program");
  TRY(process_new(sim, host, program, &process));
  if (pid)
    *pid = process->pid;
  return COORD_OK;
}

struct sim_process *process_find(const coord_sim *sim, int64_t pid) {
  bool known = pid >= FIRST_PID && pid - FIRST_PID < sim->process_count;
  return known ? sim->processes[pid - FIRST_PID] : NULL;
}

void process_free(struct sim_process *process) {
  assert(process->ended && !timer_running(&process->waking));
  for (int stream = 0; stream < STREAM_COUNT; stream++)
    bytes_free(&process->output[stream]);
  list_remove(&process->in_changed);
  free(process->name);
  free(process);
}

void process_notify_parent(struct sim_process *child) {
  if (!list_linked(&child->in_changed))
    list_append(&child->parent->changed_children, &child->in_changed);
  process_wake(child->parent, false);
}

void process_reap(struct sim_process *process) {
  assert(!process->ended);
  coord_sim *sim = process->sim;
  struct sim_process *outer = current;
  process->ended = true;
  process->listening = NULL;
  current = sim->running = process;
  LIST_EACH (struct sim_node, node, &process->nodes, in_process)
    node->interrupt(node);
  if (process->program.end)
    process->program.end(process->program.data, process->status, process->signal);
  for (struct sim_node *node; (node = LIST_HEAD_OF(&process->nodes, struct sim_node, in_process));)
    node->discard(node);
  stop_waiting(process);
  if (process->launch)
    sim->lived += (double)(sim->now - process->born) / 1e9;
  timer_stop(&sim->queue, &process->waking);
  fiber_release(process->fiber);
  list_remove(&process->in_host);
  sim->processes[process->pid - FIRST_PID] = NULL;
  sim->progressed = sim->now;
  sim->running = NULL;
  current = outer;
  if (process->parent)
    process_notify_parent(process);
  else
    process_free(process);
}

static bool suspends(int number) {
  return number == SIGSTOP || number == SIGTSTP || number == SIGTTIN || number == SIGTTOU;
}

void process_signal(struct sim_process *process, int number, bool stop) {
  if (process->dying || !number || number == SIGCHLD || number == SIGURG || number == SIGWINCH)
    return;
  if (suspends(number) || number == SIGCONT) {
    process->suspended = number != SIGCONT;
  } else if (stop && number == SIGTERM && process->defers_stop) {
    process->suspended = false;
  } else {
    mark_dying(process, -1, number);
  }
  schedule(process);
}

bool coord_sim_signal(coord_sim *sim, int64_t pid, int number) {
  struct sim_process *process = process_find(sim, pid);
  bool alive = process && !process->dying;
  if (alive)
    process_signal(process, number, false);
  return alive;
}

bool coord_sim_stall(coord_sim *sim, int64_t pid, double seconds) {
  struct sim_process *process = process_find(sim, pid);
  if (!process || process->dying || !(seconds >= 0))
    return false;
  int64_t until = deadline_after(sim->now, seconds);
  process->frozen_until = until > process->frozen_until ? until : process->frozen_until;
  sim_expect(sim, until);
  schedule(process);
  return true;
}

int64_t coord_sim_pid(const coord_sim *sim) {
  return sim->running ? sim->running->pid : 0;
}

void *coord_sim_data(const coord_sim *sim) {
  return sim->running && !sim->running->ended ? sim->running->program.data : NULL;
}

uint64_t coord_sim_waits(const coord_sim *sim) {
  return sim->running && !sim->running->ended ? sim->running->waits : 0;
}

void coord_sim_work(coord_sim *sim, double seconds) {
  if (sim->running && seconds >= 0)
    process_sleep(sim->running, NULL, deadline_after(sim->now, seconds));
}

void coord_sim_defer_stop(coord_sim *sim) {
  if (sim->running)
    sim->running->defers_stop = true;
}

void coord_sim_exit(coord_sim *sim, int status) {
  struct sim_process *process = sim->running;
  if (!process || process->ended)
    return;
  mark_dying(process, status & 0xff, 0);
  fiber_yield(process->fiber);
}
