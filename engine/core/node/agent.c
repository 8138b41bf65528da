#include "core/node/agent.h"

#include "base/error.h"
#include "core/node/lines.h"
#include "core/wire/trace.h"

#include <stdlib.h>

enum { OUTPUT_IN_FLIGHT = 1 << 20, OUTPUT_OVERHEAD = 256 };
#define REDRAW_EVERY (200 * MILLISECOND)

struct process {
  struct entry entry;
  struct agent *agent;
  int64_t launch;
  struct lines lines[STREAM_COUNT];
  struct timer redraw;
  uint64_t *nodes; /* those that have linked under its launch */
  uint32_t node_count, node_capacity;
};

struct agent {
  struct node *node;
  char *hub_address;
  struct table processes;
  struct list traces; /* see client/trace.h */
  int64_t uncredited;
  struct bytes whole;
  struct timer beat;
  int64_t beat_interval;
  unsigned silent_beats;
  bool pinged; /* since the last beat */
};

coord_status agent_new(struct node *node, const char *hub_address) {
  struct agent *agent = node->agent = calloc(1, sizeof *agent);
  if (!agent)
    return FAIL_MEMORY();
  agent->node = node;
  agent->hub_address = text_copy(hub_address, strlen(hub_address));
  return agent->hub_address ? COORD_OK : FAIL_MEMORY();
}

static struct process *find_process(const struct agent *agent, int64_t launch) {
  return TABLE_FIND(&agent->processes, &launch, sizeof launch, struct process, entry);
}

static void free_process(struct process *process) {
  timer_stop(&process->agent->node->timers, &process->redraw);
  table_remove(&process->agent->processes, &process->entry);
  for (int stream = 0; stream < STREAM_COUNT; stream++)
    bytes_free(&process->lines[stream].partial);
  free(process->nodes);
  free(process);
}

void agent_free(struct agent *agent) {
  if (!agent)
    return;
  TABLE_EACH (struct process, process, &agent->processes, entry)
    free_process(process);
  timer_stop(&agent->node->timers, &agent->beat);
  bytes_free(&agent->whole);
  owned_messages_free(&agent->traces);
  free(agent->hub_address);
  free(agent);
}

coord_status agent_joined(struct agent *agent, struct link *link) {
  return link->shared ? agent->node->driver->admit(agent->node->driver, link) : COORD_OK;
}

coord_status agent_admit(struct agent *agent, struct link *link, const char **next) {
  struct process *process = find_process(agent, link->launch);
  if (link->launch && !process)
    return FAIL(COORD_DENIED, "the worker that it was started by has ended");
  if (process) {
    uint32_t kept = 0;
    for (uint32_t i = 0; i < process->node_count; i++)
      if (node_link(agent->node, process->nodes[i]))
        process->nodes[kept++] = process->nodes[i];
    process->node_count = kept;
    TRY(ARRAY_RESERVE(process->nodes, process->node_capacity, kept + 1));
    process->nodes[process->node_count++] = link->peer;
  }
  if (link->shared && agent->node->uplink && agent->node->uplink->shared)
    *next = agent->hub_address;
  return agent_joined(agent, link);
}

void agent_pause_workers(struct agent *agent, bool paused) {
  struct node *node = agent->node;
  TABLE_EACH (struct peer, peer, &node->peers, entry)
    if (host_of(peer->id) == host_of(node->id))
      node_tell(node, &(struct message){
                          .type = MSG_PAUSE, .to = peer->id, .word = {[PAUSE_IS_ON] = paused}});
}

/* Sends the trace records that a node has left in the batches that it shared. */
static void salvage_traces(struct agent *agent, uint64_t id) {
  LIST_EACH (struct owned_message, owned, &agent->traces, node) {
    const struct blob *batch = owned->message.value[0].blob;
    if (owned->message.from != id)
      continue;
    size_t size = batch && batch->size >= TRACE_BATCH_BYTES
                      ? ((const struct trace_batch *)(const void *)batch->data)->size
                      : 0;
    struct message event = {.type = MSG_EVENT, .to = HUB_ID};
    struct draft draft;
    message_name(&event, TRACE_REPORT);
    value_begin(&event.value[0], &draft);
    if (size > sizeof(struct trace_batch) && size <= TRACE_BATCH_BYTES &&
        coord_value_lend(&event.value[0], COORD_TYPE_BYTES, batch->data, size) == COORD_OK)
      (void)node_send(agent->node, &event);
    value_drop(&event.value[0]);
    owned_message_free(owned);
  }
}

void agent_unlinked(struct agent *agent, uint64_t id) {
  struct message notice = {
      .type = MSG_UNLINKED, .to = HUB_ID, .word = {[UNLINKED_NODE] = (int64_t)id}};
  node_tell(agent->node, &notice);
  salvage_traces(agent, id); /* after the batches that went directly */
}

static void send_event(struct agent *agent, const char *kind, const int64_t words[MESSAGE_WORDS],
                       const char *text, size_t size) {
  struct message event = {.type = MSG_EVENT, .to = HUB_ID};
  struct draft draft;
  memcpy(event.word, words, sizeof event.word);
  message_name(&event, kind);
  if (text) {
    value_begin(&event.value[0], &draft);
    agent->node->broken |=
        coord_value_lend(&event.value[0], COORD_TYPE_STRING, text, size) != COORD_OK;
  }
  if (!agent->node->broken)
    node_tell(agent->node, &event);
  value_drop(&event.value[0]);
}

void agent_event(struct agent *agent, const char *kind, int64_t a) {
  send_event(agent, kind, (int64_t[MESSAGE_WORDS]){host_of(agent->node->id), a}, NULL, 0);
}

static void credit(struct agent *agent, int64_t bytes) {
  bool paused = agent->uncredited > OUTPUT_IN_FLIGHT;
  agent->uncredited -= bytes;
  if (paused != (agent->uncredited > OUTPUT_IN_FLIGHT))
    agent->node->driver->throttle(agent->node->driver, !paused);
}

static void send_output(struct process *process, int stream, bool partial,
                        const struct bytes *text) {
  int64_t cost = (int64_t)text->size + OUTPUT_OVERHEAD;
  if (!text->size)
    return;
  send_event(process->agent, "output", (int64_t[]){process->launch, stream, partial, cost},
             text->data, text->size);
  credit(process->agent, -cost);
}

static void show_redrawn(struct timer *timer) {
  struct process *process = CONTAINER(timer, struct process, redraw);
  for (int stream = 0; stream < STREAM_COUNT; stream++)
    if (process->lines[stream].redrawn)
      send_output(process, stream, true, &process->lines[stream].partial);
}

void agent_output(struct agent *agent, int64_t launch, enum stream stream, const char *data,
                  size_t size) {
  struct process *process = find_process(agent, launch);
  struct node *node = agent->node;
  agent->whole.size = 0;
  node->broken |= lines_feed(&process->lines[stream], data, size, &agent->whole) != COORD_OK;
  send_output(process, stream, false, &agent->whole);
  if (process->lines[stream].redrawn && !timer_running(&process->redraw))
    timer_start(&node->timers, &process->redraw, node_now(node) + REDRAW_EVERY, show_redrawn);
}

void agent_exited(struct agent *agent, int64_t launch, int status, int signal) {
  struct process *process = find_process(agent, launch);
  for (uint32_t i = 0; i < process->node_count; i++)
    node_unlink(agent->node, process->nodes[i], "its process has ended");
  for (int stream = 0; stream < STREAM_COUNT; stream++) {
    agent->whole.size = 0;
    agent->node->broken |= lines_finish(&process->lines[stream], &agent->whole) != COORD_OK;
    send_output(process, stream, false, &agent->whole);
  }
  send_event(agent, "exited", (int64_t[MESSAGE_WORDS]){launch, status, signal}, NULL, 0);
  free_process(process);
}

static coord_status start_process(struct agent *agent, const struct message *order, int64_t *pid) {
  struct driver *driver = agent->node->driver;
  if (find_process(agent, order->word[ORDER_LAUNCH]))
    return FAIL(COORD_EXISTS, "its launch number is in use");
  struct process *process =
      TABLE_NEW(&agent->processes, &order->word[ORDER_LAUNCH], struct process, launch);
  if (!process)
    return FAIL_MEMORY();
  process->agent = agent;
  coord_status status = driver->spawn(driver, process->launch, &order->value[0], pid);
  if (status != COORD_OK)
    free_process(process);
  return status;
}

static void spawn(struct agent *agent, const struct message *order) {
  int64_t pid = 0;
  if (start_process(agent, order, &pid) == COORD_OK)
    send_event(agent, "started", (int64_t[MESSAGE_WORDS]){order->word[ORDER_LAUNCH], pid}, NULL, 0);
  else
    send_event(agent, "exited", (int64_t[MESSAGE_WORDS]){order->word[ORDER_LAUNCH], -1},
               coord_error_message(), strlen(coord_error_message()));
}

/* A hub on this host is known to be gone by its link's end, however long it is held up. */
static void beat(struct timer *timer) {
  struct agent *agent = CONTAINER(timer, struct agent, beat);
  struct node *node = agent->node;
  if (!node->uplink || agent->hub_address[0])
    return;
  agent->silent_beats = link_heard(node->uplink) ? 0 : agent->silent_beats + 1;
  if (node->uplink->heard && !agent->pinged) /* the ping is behind a long message */
    node_tell(node, &(struct message){.type = MSG_PONG, .to = HUB_ID});
  node->uplink->heard = agent->pinged = false;
  int64_t interval =
      agent->silent_beats > BEATS_UNTIL_LOST ? last_beat(node->lost_after) : agent->beat_interval;
  if (agent->silent_beats > BEATS_UNTIL_LOST + 1)
    node_unlink(node, HUB_ID, "the coordinator has fallen silent");
  else
    timer_start(&node->timers, timer, deadline_after(node_now(node), (double)interval / 1e9), beat);
}

coord_status agent_receive(struct agent *agent, const struct message *message) {
  struct node *node = agent->node;
  if (message->type == MSG_TRACE)
    return owned_message_append(&agent->traces, message);
  if (message->from != HUB_ID)
    return FAIL(COORD_INVALID, "it sent what only the coordinator may send");
  if (message->type == MSG_SPAWN) {
    spawn(agent, message);
  } else if (message->type == MSG_SIGNAL) {
    if (find_process(agent, message->word[ORDER_LAUNCH]))
      node->driver->signal(node->driver, message->word[ORDER_LAUNCH],
                           (int)message->word[ORDER_SIGNAL], message->word[ORDER_TO_GROUP]);
  } else if (message->type == MSG_CREDIT) {
    credit(agent, message->word[CREDIT_BYTES]);
  } else {
    if (agent->beat_interval != message->word[PING_INTERVAL])
      timer_start(&node->timers, &agent->beat, 0, beat);
    agent->beat_interval = message->word[PING_INTERVAL];
    node->lost_after =
        message->word[PING_LOST_AFTER] > 0 ? message->word[PING_LOST_AFTER] : node->lost_after;
    agent->pinged = true;
    return node_send(node, &(struct message){.type = MSG_PONG, .to = HUB_ID});
  }
  return COORD_OK;
}
