/* A simulation as a whole: its event loop, its totals, and the faults of hosts. */
#include "core/client/endpoint.h"
#include "sim/sim.h"

#include <assert.h>
#include <math.h>
#include <signal.h>
#include <stdlib.h>

coord_status coord_sim_new(const coord_sim_options *options, coord_sim **made) {
  if (!options || !made || options->size != sizeof *options)
    return FAIL(COORD_INVALID, "coord_sim_new needs options whose `size` is their own, and "
                               "somewhere to put the simulation");
  if (!(options->latency >= 0 && options->latency <= 3600) || !(options->bandwidth >= 1))
    return FAIL(COORD_INVALID,
                "a latency is from 0 to 3600 seconds, and a bandwidth at least 1 byte a second");
  if (!(options->delay_chance >= 0 && options->delay_chance <= 1) ||
      !(options->delay >= 0 && options->delay <= 3600))
    return FAIL(COORD_INVALID, "a delay is from 0 to 3600 seconds, and its chance from 0 to 1");
  coord_sim *sim = calloc(1, sizeof *sim);
  if (!sim)
    return FAIL_MEMORY();
  sim->options = *options;
  sim->random = options->seed;
  *made = sim;
  return COORD_OK;
}

static void free_host(struct sim_host *host) {
  free(host->cuts);
  free(host);
}

void coord_sim_free(coord_sim *sim) {
  if (!sim)
    return;
  for (uint32_t i = 0; i < sim->process_count; i++)
    if (sim->processes[i])
      process_signal(sim->processes[i], SIGKILL, false);
  for (uint32_t i = 0; i < sim->process_count; i++)
    if (sim->processes[i])
      process_reap(sim->processes[i]);
  free(sim->ports);
  sim_disks_free(sim);
  fibers_free(&sim->fibers);
  for (uint32_t i = 0; i < sim->host_count; i++)
    free_host(sim->hosts[i]);
  free(sim->hosts);
  free(sim->processes);
  free(sim);
}

coord_sim_outcome coord_sim_run(coord_sim *sim, double seconds, uint64_t events) {
  int64_t until = deadline_after(0, seconds);
  assert(!sim->running);
  for (sim->halted = false; !sim->halted; sim->events++) {
    struct timer *next = sim->queue.first;
    if (!next)
      return COORD_SIM_IDLE;
    if (sim->events >= events)
      return COORD_SIM_OUT_OF_EVENTS;
    if (next->deadline > until) {
      sim->now = until > sim->now ? until : sim->now;
      return COORD_SIM_OUT_OF_TIME;
    }
    if (next->deadline > sim->now)
      sim->now = next->deadline;
    timer_stop(&sim->queue, next);
    assert(timers_next(&sim->queue) >= next->deadline);
    next->fire(next);
  }
  return COORD_SIM_HALTED;
}

void coord_sim_halt(coord_sim *sim) {
  sim->halted = true;
}

double coord_sim_now(const coord_sim *sim) {
  return (double)sim->now / 1e9;
}

coord_sim_totals coord_sim_count(const coord_sim *sim) {
  coord_sim_totals totals = {sim->events, (double)sim->progressed / 1e9, sim->lived, sim->waited};
  for (uint32_t i = 0; i < sim->host_count; i++) {
    LIST_EACH (struct sim_process, process, &sim->hosts[i]->processes, in_host) {
      if (process->launch)
        totals.lived += (double)(sim->now - process->born) / 1e9;
      if (process->waiting_since)
        totals.waited += (double)(sim->now - process->waiting_since) / 1e9;
    }
  }
  return totals;
}

coord_sim_traffic coord_sim_count_traffic(const coord_sim *sim) {
  return sim->traffic;
}

static bool has_timed_op(const struct endpoint *endpoint, int64_t horizon) {
  LIST_EACH (coord_client, client, &endpoint->all_clients, in_endpoint)
    LIST_EACH (coord_op, op, &client->running, in_client)
      if (timer_running(&op->timer) && op->timer.deadline != NEVER &&
          (!op->steady || op->timer.deadline > horizon))
        return true;
  return false;
}

bool coord_sim_has_pending(const coord_sim *sim, double horizon) {
  if (sim->busy_until > sim->now)
    return true;
  for (uint32_t i = 0; i < sim->host_count; i++) {
    LIST_EACH (struct sim_process, process, &sim->hosts[i]->processes, in_host) {
      if (process != sim->running && !process->listening && timer_running(&process->waking))
        return true;
      LIST_EACH (struct sim_node, self, &process->nodes, in_process)
        if (self->node->endpoint &&
            has_timed_op(self->node->endpoint, deadline_after(sim->now, horizon)))
          return true;
    }
  }
  return false;
}

static struct sim_host *live_host(coord_sim *sim, uint32_t number) {
  return number < sim->host_count && !sim->hosts[number]->crashed ? sim->hosts[number] : NULL;
}

bool coord_sim_crash(coord_sim *sim, uint32_t number) {
  struct sim_host *host = live_host(sim, number);
  if (!host)
    return false;
  host->crashed = true;
  LIST_EACH (struct sim_process, process, &host->processes, in_host)
    process_signal(process, SIGKILL, false);
  return true;
}

/* Calls `act` for each link end on `host` that leads to `other`, or with NULL to any other host. */
static void for_links(struct sim_host *host, const struct sim_host *other,
                      void (*act)(struct sim_link *link)) {
  LIST_EACH (struct sim_process, process, &host->processes, in_host)
    LIST_EACH (struct sim_node, node, &process->nodes, in_process)
      LIST_EACH (struct sim_link, link, &node->links, in_owner)
        if (other ? link->there == other : link->there != host)
          act(link);
}

static void cut_both_ends(struct sim_link *link) {
  sim_link_cut(link);
  if (link->other)
    sim_link_cut(link->other);
}

bool coord_sim_reset(coord_sim *sim, uint32_t number, uint32_t other) {
  if (!live_host(sim, number) || !live_host(sim, other))
    return false;
  for_links(sim->hosts[number], sim->hosts[other], sim_link_reset);
  return true;
}

bool coord_sim_cut(coord_sim *sim, uint32_t from, uint32_t to, double seconds) {
  struct sim_host *host = live_host(sim, from);
  if (!host || !live_host(sim, to) || from == to || !(seconds >= 0))
    return false;
  uint32_t kept = 0;
  for (uint32_t i = 0; i < host->cut_count; i++)
    if (host->cuts[i].until > sim->now)
      host->cuts[kept++] = host->cuts[i];
  host->cut_count = kept;
  if (ARRAY_RESERVE(host->cuts, host->cut_capacity, kept + 1) != COORD_OK)
    return false;
  int64_t until = deadline_after(sim->now, seconds);
  host->cuts[host->cut_count++] = (struct cut){sim->hosts[to], until};
  for_links(sim->hosts[to], host, cut_both_ends);
  sim_expect(sim, until);
  return true;
}

bool coord_sim_partition(coord_sim *sim, uint32_t number, double seconds) {
  struct sim_host *host = live_host(sim, number);
  if (!host || !(seconds >= 0))
    return false;
  int64_t until = deadline_after(sim->now, seconds);
  host->cut_until = until > host->cut_until ? until : host->cut_until;
  for_links(host, NULL, cut_both_ends);
  sim_expect(sim, until);
  return true;
}

bool coord_sim_delay(coord_sim *sim, double seconds) {
  if (!(seconds >= 0 && seconds <= 1e9))
    return false;
  int64_t until = deadline_after(sim->now, seconds);
  sim->delayed_until = until > sim->delayed_until ? until : sim->delayed_until;
  return true;
}
