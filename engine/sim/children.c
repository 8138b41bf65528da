/* The processes that a simulated agent starts, and their output. */
#include "sim/sim.h"

#include <signal.h>

/* A writer blocks while more than this is unread, as it would on a pipe. */
enum { PIPE_BYTES = 1 << 16 };

static char *name_in(const coord_value *command) {
  coord_reader reader = {command, 0};
  coord_item item;
  bool named = coord_reader_find(&reader, "env") == COORD_OK &&
               coord_reader_find(&reader, "COORD_NAME") == COORD_OK &&
               reader_expect(&reader, COORD_TYPE_STRING, &item) == COORD_OK;
  return named ? text_copy(item.data, item.size) : text_copy("", 0);
}

coord_status sim_spawn(struct driver *driver, int64_t launch, const coord_value *command,
                       int64_t *pid) {
  struct sim_node *self = sim_node_of(driver);
  const coord_sim_options *options = &self->sim->options;
  coord_sim_program program = {0};
  struct sim_process *child = NULL;
  const char *refusal = options->launch ? options->launch(options->data, command, &program)
                                        : "this simulation has no programs";
  if (refusal)
    return FAIL(COORD_NOT_FOUND, "%s", refusal);
  coord_status status = process_new(self->sim, self->process->host, &program, &child);
  if (status != COORD_OK) {
    if (program.end)
      program.end(program.data, -1, SIGKILL);
    return status;
  }
  child->launch = launch;
  child->name = name_in(command);
  if (!child->name ||
      table_add(&self->children, &child->in_parent, &child->launch, sizeof launch) != COORD_OK) {
    process_signal(child, SIGKILL, false);
    return FAIL_MEMORY();
  }
  child->parent = self;
  *pid = child->pid;
  return COORD_OK;
}

void sim_signal_child(struct driver *driver, int64_t launch, int number, bool tree) {
  struct sim_process *child = TABLE_FIND(&sim_node_of(driver)->children, &launch, sizeof launch,
                                         struct sim_process, in_parent);
  if (child)
    process_signal(child, number, tree);
}

void sim_throttle(struct driver *driver, bool paused) {
  struct sim_node *self = sim_node_of(driver);
  self->throttled = paused;
  TABLE_EACH (struct sim_process, child, &self->children, in_parent)
    if (!paused && (child->output[STREAM_OUT].size || child->output[STREAM_ERR].size))
      process_notify_parent(child);
}

void coord_sim_write(coord_sim *sim, int stream, const char *data, size_t size) {
  struct sim_process *process = sim->running;
  if (!process || !process->parent || process->ended)
    return;
  struct bytes *unread = &process->output[stream ? STREAM_ERR : STREAM_OUT];
  if (bytes_append(unread, data, size) != COORD_OK)
    process_signal(process, SIGKILL, false); /* as the system does when memory runs out */
  process_notify_parent(process);
  for (int64_t pause = SIM_MICROSECOND; unread->size > PIPE_BYTES; pause += pause / 4)
    process_sleep(process, NULL, sim->now + (pause = pause < SECOND ? pause : SECOND));
}

void sim_poll_children(struct sim_node *self) {
  struct agent *agent = self->node->agent;
  for (struct sim_process *child;
       (child = LIST_POP(&self->changed_children, struct sim_process, in_changed));) {
    self->progress = true;
    for (int stream = 0; stream < STREAM_COUNT && (child->ended || !self->throttled); stream++) {
      struct bytes *unread = &child->output[stream];
      if (unread->size)
        agent_output(agent, child->launch, (enum stream)stream, unread->data, unread->size);
      unread->size = 0;
    }
    if (child->ended) {
      table_remove(&self->children, &child->in_parent);
      agent_exited(agent, child->launch, child->status, child->signal);
      process_free(child);
    }
  }
}

void sim_disown_children(struct sim_node *self) {
  TABLE_EACH (struct sim_process, child, &self->children, in_parent) {
    table_remove(&self->children, &child->in_parent);
    list_remove(&child->in_changed);
    child->parent = NULL;
    if (child->ended)
      process_free(child);
    else
      process_signal(child, SIGKILL, false);
  }
}
