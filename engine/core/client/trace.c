#include "core/client/trace.h"

#include <stdlib.h>

enum { MOST_IN_FLIGHT = 256, WORD_MAX = 120, MOST_WORDS = 4 };

/* How long a record may wait, with an agent to salvage it and without. */
#define FLUSH_AFTER SECOND
#define FLUSH_AFTER_ALONE (SECOND / 4)

struct draft_record {
  struct trace_record head;
  char words[MOST_WORDS * (WORD_MAX + 1)];
};

struct trace {
  coord_client *client;
  struct blob *batch;
  struct timer timer;
  int64_t flush_after, prompted;
  uint32_t calls, in_flight;
  const coord_op *starting;

  uint64_t last_sender; /* of the message that is being taken */
};

static struct node *node_of(const struct trace *trace) {
  return trace->client->endpoint->node;
}

static struct trace_batch *head_of(const struct blob *batch) {
  return (void *)batch->data;
}

static void delivered(coord_op *op) {
  if (op->client->trace)
    op->client->trace->in_flight--;
  op_free(op);
}

static coord_status send_batch(struct trace *trace, uint32_t size) {
  coord_value value;
  struct draft draft;
  coord_op *op = NULL;
  coord_arg args[COORD_MAX_PARAMS] = {{true, .text = TRACE_REPORT, strlen(TRACE_REPORT)},
                                      {true, .value = &value}};
  value_begin(&value, &draft);
  coord_status status = coord_value_lend(&value, COORD_TYPE_BYTES, trace->batch->data, size);
  if (status == COORD_OK)
    status = op_start_child(trace->client, OP_WORKER_REPORT, args, NULL, delivered, &op);
  value_drop(&value);
  trace->in_flight += status == COORD_OK;
  return status;
}

void trace_flush(coord_client *client) {
  struct trace *trace = client->trace;
  struct trace_batch *head = trace ? head_of(trace->batch) : NULL;
  struct driver *driver = client->endpoint->node->driver;
  if (!head || head->size == sizeof *head ||
      (client->endpoint->failure != COORD_OK && !driver->record))
    return;
  bool sent = true;
  timer_stop(&node_of(trace)->timers, &trace->timer);
  if (driver->record)
    driver->record(driver, head, head->size);
  else
    sent = trace->in_flight < MOST_IN_FLIGHT && send_batch(trace, head->size) == COORD_OK;
  head->size = sizeof *head;
  head->serial++;
  head->dropped = sent ? 0 : head->dropped + 1;
}

static void waited_enough(struct timer *timer) {
  trace_flush(CONTAINER(timer, struct trace, timer)->client);
}

static void append(struct trace *trace, const struct draft_record *record) {
  struct trace_batch *head = head_of(trace->batch);
  uint32_t size = (uint32_t)sizeof record->head + record->head.words_size;
  if (head->size + size > trace->batch->size)
    trace_flush(trace->client);
  uint32_t used = atomic_load_explicit(&head->size, memory_order_relaxed);
  if (used + size > trace->batch->size)
    return; /* the run is out of reach */
  memcpy(trace->batch->data + used, record, size);
  atomic_store_explicit(&head->size, used + size, memory_order_release);
  if (node_of(trace)->driver->record)
    trace_flush(trace->client);
  else if (!timer_running(&trace->timer))
    timer_start(&node_of(trace)->timers, &trace->timer, record->head.time + trace->flush_after,
                waited_enough);
}

static void add_word(struct draft_record *record, const char *text, size_t size) {
  char *at = record->words + record->head.words_size;
  size = size ? strnlen(text, size < WORD_MAX ? size : WORD_MAX) : 0;
  if (size)
    memcpy(at, text, size);
  at[size] = '\0';
  record->head.words_size += (uint16_t)(size + 1);
}

/* What a map holds under `key`, or the first of that if it is a list; else a zeroed item. */
static coord_item item_under(const coord_value *map, const char *key) {
  coord_reader reader = {map, 0};
  coord_item item = {0};
  bool found = value_present(map) && coord_reader_find(&reader, key) == COORD_OK &&
               coord_reader_next(&reader, &item) == COORD_OK;
  if (found && item.type == COORD_TYPE_LIST)
    found = item.size && coord_reader_next(&reader, &item) == COORD_OK;
  return found ? item : (coord_item){0};
}

static void add_item(struct draft_record *record, coord_item item) {
  add_word(record, item.data, item.type == COORD_TYPE_STRING ? item.size : 0);
}

static coord_status make_batch(struct trace *trace) {
  struct node *node = node_of(trace);
  struct driver *driver = node->driver;
  bool shared = !driver->record && !node->agent && node->uplink && node->uplink->shared;
  size_t size =
      driver->record ? sizeof(struct trace_batch) + sizeof(struct draft_record) : TRACE_BATCH_BYTES;
  TRY(shared ? driver->allocate(driver, size, true, &trace->batch)
             : blob_new(size, false, &trace->batch));
  *head_of(trace->batch) = (struct trace_batch){
      .size = sizeof(struct trace_batch), .worker = trace->client->worker, .node = node->id};
  trace->flush_after = shared ? FLUSH_AFTER : FLUSH_AFTER_ALONE;
  struct message share = {
      .type = MSG_TRACE, .to = agent_of(host_of(node->id)), .value = {value_in(trace->batch)}};
  return shared ? node_send(node, &share) : COORD_OK;
}

static coord_status trace_new(coord_client *client) {
  struct trace *trace = client->trace = calloc(1, sizeof *trace);
  if (!trace)
    return FAIL_MEMORY();
  trace->client = client;
  coord_status status = make_batch(trace);
  if (status != COORD_OK) {
    trace_free(client);
    return status;
  }
  struct draft_record hello = {{.kind = TRACE_HELLO, .time = node_now(node_of(trace))}, ""};
  hello.head.call = (uint32_t)item_under(&client->profile, "attempt").integer;
  add_word(&hello, client->name, WORD_MAX);
  add_item(&hello, item_under(&client->profile, "host"));
  append(trace, &hello);
  trace_flush(client);
  return COORD_OK;
}

void trace_attached(coord_client *client) {
  const struct node *node = client->endpoint->node;
  if (node->driver->record ? !node->agent : item_under(&client->profile, "trace").boolean)
    (void)trace_new(client); /* if this fails, the worker runs untraced */
}

coord_status trace_order(coord_op *op) {
  if (!op->client->trace)
    TRY(trace_new(op->client));
  trace_flush(op->client);
  op_complete(op, COORD_OK);
  return COORD_OK;
}

void trace_free(coord_client *client) {
  struct trace *trace = client->trace;
  if (!trace)
    return;
  timer_stop(&node_of(trace)->timers, &trace->timer);
  blob_drop(trace->batch);
  free(trace);
  client->trace = NULL;
}

/* The bytes of a value's tensors and long strings; if it has none, of its encoding. */
static uint64_t payload(const coord_value *value) {
  uint64_t tree = 0;
  if (!value || !value_present(value))
    return 0;
  if (value->draft)
    return value->draft->data_size ? value->draft->data_size : value->draft->tree.size;
  if (value->size < VALUE_HEADER)
    return 0;
  memcpy(&tree, value->bytes, sizeof tree);
  uint64_t data_at = (VALUE_HEADER + tree + VALUE_ALIGN - 1) / VALUE_ALIGN * VALUE_ALIGN;
  return value->size > data_at ? value->size - data_at : tree;
}

static bool is_recorded(const coord_op *op) {
  return !op->steady && op->code < OP_WORKER_ATTACH && !operations[op->code].untraced &&
         !operations[op->code].idle;
}

static void describe(struct draft_record *record, const coord_op *op, const coord_start *start) {
  const coord_operation *operation = start->operation;
  const coord_arg *name = NULL;
  bool names_callee = operations[op->code].call && operation->params->type == COORD_ARG_NAME;
  for (size_t i = 0; operation->params[i].name; i++) {
    const coord_param *param = &operation->params[i];
    bool is_data = param->type == COORD_ARG_TENSORS ||
                   (param->type == COORD_ARG_VALUE && param->role != COORD_ARG_OPTION);
    if (start->args[i].given && param->type == COORD_ARG_NAME)
      name = &start->args[i];
    else if (start->args[i].given && is_data)
      record->head.bytes += payload(start->args[i].value);
  }
  add_word(record, op->object ? op->object->kind : operation->kind, WORD_MAX);
  add_word(record, operation->verb, WORD_MAX);
  if (op->object)
    add_word(record, op->object->name, WORD_MAX);
  else
    add_word(record, name ? name->text : "", name ? name->size : 0);
  add_word(record, start->args->text, names_callee ? start->args->size : 0);
}

coord_status trace_begin(coord_op *op, const coord_start *start) {
  struct trace *trace = op->client->trace;
  if (!is_recorded(op))
    return op_begin(op, start);
  struct draft_record record;

  op->traced = ++trace->calls ? trace->calls : ++trace->calls;
  record.head = (struct trace_record){.kind = TRACE_BEGIN, .call = op->traced};
  describe(&record, op, start);
  record.head.meeting = handlers_of(op)->meeting ? handlers_of(op)->meeting(op) : 0;
  record.head.time = node_now(node_of(trace));
  append(trace, &record);
  trace->starting = op;
  coord_status status = op_begin(op, start);
  if (status != COORD_OK && op->traced)
    trace_end(op, status);
  trace->starting = NULL;
  return status;
}

void trace_heard(coord_client *client, coord_op *op, const struct message *message) {
  client->trace->last_sender = message->from;
  if (op && op->traced && message->from == HUB_ID && message->worker && !operations[op->code].call)
    op->freed_by = message->worker;
}

/* Says for whom an operation has waited, unless its `meeting` does. */
static void add_peer(struct draft_record *record, const coord_op *op, coord_status status) {
  char name[WORD_MAX + 1] = "";
  record->head.peer = op->freed_by;
  if (!op->freed_by && handlers_of(op)->waited_for)
    record->head.peer =
        handlers_of(op)->waited_for(op, op->client->trace->last_sender, name, sizeof name);
  if (status == COORD_OK) {
    add_word(record, name, WORD_MAX);
    return;
  }
  coord_item item = item_under(&op->result.value[0], "missing");
  add_item(record, item.data ? item : item_under(&op->result.value[0], "worker"));
}

void trace_end(coord_op *op, coord_status status) {
  struct trace *trace = op->client->trace;
  struct draft_record record;
  bool at_once = op == trace->starting;
  record.head = (struct trace_record){.kind = at_once ? TRACE_END_AT_ONCE : TRACE_END,
                                      .call = op->traced,
                                      .time = node_now(node_of(trace))};
  op->traced = 0;
  if (status == COORD_OK && operations[op->code].arrival)
    record.head.meeting = trace_meeting(op->object->id, (uint64_t)op->result.word[RESULT]);
  else if (status == COORD_OK && !operation_opens(op->code))
    record.head.bytes = payload(&op->result.value[0]);
  bool gone = op->client->endpoint->failure == COORD_CLOSED; /* as a simulated process goes */
  const char *failure = gone ? "unfinished" : coord_status_name(status);
  add_word(&record, status == COORD_OK ? "" : failure, WORD_MAX);
  if (at_once)
    add_word(&record, "", 0);
  else
    add_peer(&record, op, status);
  append(trace, &record);

  /* A worker that calls seldom may now compute for a long time, and others are probably waiting for
   * it, so its records are sent at once. */
  if (record.head.time - trace->prompted > trace->flush_after) {
    trace->prompted = record.head.time;
    trace_flush(op->client);
  }
}
