/* The primitives for C: each function puts its arguments in the order of its table entry. */
#include "api/api.h"

/* A field of options that may be NULL. `perform` refuses those of the wrong size. */
#define OPTION(field) (options_usable(options) ? options->field : 0)
#define SWITCH(field) INT_IF(OPTION(field), 1)

/* A value that is written for one call. */
struct temporary {
  coord_value value;
  struct draft draft;
};

static coord_value *begin(struct temporary *temporary) {
  value_begin(&temporary->value, &temporary->draft);
  return &temporary->value;
}

static coord_status end(struct temporary *temporary, coord_status status) {
  value_drop(&temporary->value);
  return status;
}

coord_status coord_object_destroy(coord_object *object, const coord_options *options) {
  return perform(NULL, OP_DESTROY, object, ARGS(0), options, OUTPUTS(0));
}

coord_status coord_barrier_open(coord_client *client, const char *name, const char *members,
                                int64_t parties, const coord_options *options,
                                coord_barrier **barrier) {
  struct temporary selector;
  selector_write(begin(&selector), members ? members : "");
  coord_arg *args = ARGS(NAME(name), {members != NULL, .value = &selector.value},
                         INT_IF(parties, parties), SWITCH(once));
  return end(&selector,
             perform(client, OP_BARRIER_OPEN, NULL, args, options, OUTPUTS(.object = barrier)));
}

coord_status coord_barrier_wait(coord_barrier *barrier, const coord_options *options,
                                int64_t *generation) {
  if (!options && coord_barrier_fast_path(barrier, generation))
    return COORD_OK;
  return perform(NULL, OP_BARRIER_WAIT, barrier, ARGS(SWITCH(once)), options,
                 OUTPUTS(.integer = generation));
}

coord_status coord_barrier_leave(coord_barrier *barrier, const coord_options *options) {
  return perform(NULL, OP_BARRIER_LEAVE, barrier, ARGS(0), options, OUTPUTS(0));
}

coord_status coord_flags_open(coord_client *client, const char *name, int64_t rows, int64_t cols,
                              bool init, const coord_options *options, coord_flags **flags) {
  coord_arg *args = ARGS(NAME(name), INT_IF(rows, rows), INT_IF(cols, cols), INT_IF(rows, init));
  return perform(client, OP_FLAGS_OPEN, NULL, args, options, OUTPUTS(.object = flags));
}

static const coord_value *write_indices(struct temporary *temporary, const int64_t *at,
                                        size_t count) {
  coord_value *list = begin(temporary);
  (void)coord_value_add_list(list, count);
  for (size_t i = 0; at && i < count; i++)
    (void)coord_value_add_int(list, at[i]);
  return list;
}

static coord_status on_cells(coord_flags *flags, enum opcode code, coord_cells cells,
                             const coord_options *options, struct outputs outputs) {
  struct temporary rows;
  struct temporary cols;
  coord_arg *args = ARGS({true, .value = write_indices(&rows, cells.rows, cells.row_count)},
                         {true, .value = write_indices(&cols, cells.cols, cells.col_count)},
                         SWITCH(any), INT_IF(code == OP_FLAGS_WAIT && OPTION(clear), 0));
  return end(&rows, end(&cols, perform(NULL, code, flags, args, options, outputs)));
}

coord_status coord_flags_set(coord_flags *flags, coord_cells cells, const coord_options *options) {
  return on_cells(flags, OP_FLAGS_SET, cells, options, OUTPUTS(0));
}

coord_status coord_flags_clear(coord_flags *flags, coord_cells cells,
                               const coord_options *options) {
  return on_cells(flags, OP_FLAGS_CLEAR, cells, options, OUTPUTS(0));
}

coord_status coord_flags_get(coord_flags *flags, coord_cells cells, const coord_options *options,
                             bool *set) {
  return on_cells(flags, OP_FLAGS_GET, cells, options, OUTPUTS(.boolean = set));
}

coord_status coord_flags_wait(coord_flags *flags, coord_cells cells, const coord_options *options,
                              int64_t found[2]) {
  return on_cells(flags, OP_FLAGS_WAIT, cells, options, OUTPUTS(.pair = found));
}

coord_status coord_flags_take(coord_flags *flags, coord_cells cells, const coord_options *options,
                              int64_t found[2]) {
  return on_cells(flags, OP_FLAGS_TAKE, cells, options, OUTPUTS(.pair = found));
}

coord_status coord_flags_found(const coord_op *op, int64_t found[2]) {
  if (!op || !found || (op->code != OP_FLAGS_WAIT && op->code != OP_FLAGS_TAKE))
    return FAIL(COORD_INVALID, "coord_flags_found needs a wait or a take, and room for its cell");
  TRY(op_outcome(op));
  memcpy(found, op->result.word, 2 * sizeof *found);
  return COORD_OK;
}

coord_status coord_counters_open(coord_client *client, const char *name, int64_t size,
                                 const coord_options *options, coord_counters **counters) {
  return perform(client, OP_COUNTERS_OPEN, NULL, ARGS(NAME(name), INT_IF(size, size)), options,
                 OUTPUTS(.object = counters));
}

coord_status coord_counters_add(coord_counters *counters, int64_t index, int64_t delta,
                                const coord_options *options, int64_t *value) {
  return perform(NULL, OP_COUNTERS_ADD, counters, ARGS(INT(index), INT(delta)), options,
                 OUTPUTS(.integer = value));
}

coord_status coord_counters_set(coord_counters *counters, int64_t index, int64_t value,
                                const coord_options *options) {
  return perform(NULL, OP_COUNTERS_SET, counters, ARGS(INT(index), INT(value)), options,
                 OUTPUTS(0));
}

coord_status coord_counters_get(coord_counters *counters, int64_t index,
                                const coord_options *options, int64_t *value) {
  return perform(NULL, OP_COUNTERS_GET, counters, ARGS(INT(index)), options,
                 OUTPUTS(.integer = value));
}

coord_status coord_counters_min(coord_counters *counters, const coord_options *options,
                                int64_t *value) {
  return perform(NULL, OP_COUNTERS_MIN, counters, ARGS(0), options, OUTPUTS(.integer = value));
}

coord_status coord_counters_wait_min(coord_counters *counters, int64_t least,
                                     const coord_options *options, int64_t *value) {
  return perform(NULL, OP_COUNTERS_WAIT_MIN, counters, ARGS(INT(least)), options,
                 OUTPUTS(.integer = value));
}

coord_status coord_buffer_open(coord_client *client, const char *name, int64_t slots,
                               const coord_options *options, coord_buffer **buffer) {
  return perform(client, OP_BUFFER_OPEN, NULL, ARGS(NAME(name), INT_IF(slots, slots)), options,
                 OUTPUTS(.object = buffer));
}

coord_status coord_buffer_put(coord_buffer *buffer, int64_t slot, const coord_value *value,
                              const coord_options *options, int64_t *version) {
  int64_t wanted = OPTION(version);
  return perform(NULL, OP_BUFFER_PUT, buffer, ARGS(INT(slot), VALUE(value), INT_IF(wanted, wanted)),
                 options, OUTPUTS(.integer = version));
}

coord_status coord_buffer_get(coord_buffer *buffer, int64_t slot, const coord_options *options,
                              coord_value **value, int64_t *version) {
  return perform(NULL, OP_BUFFER_GET, buffer, ARGS(INT(slot), INT(OPTION(after))), options,
                 OUTPUTS(.value = value, .integer = version));
}

coord_status coord_queue_open(coord_client *client, const char *name, int64_t capacity,
                              const coord_options *options, coord_queue **queue) {
  return perform(client, OP_QUEUE_OPEN, NULL, ARGS(NAME(name), INT_IF(capacity, capacity)), options,
                 OUTPUTS(.object = queue));
}

coord_status coord_queue_put(coord_queue *queue, const coord_value *value,
                             const coord_options *options) {
  return perform(NULL, OP_QUEUE_PUT, queue, ARGS(VALUE(value)), options, OUTPUTS(0));
}

coord_status coord_queue_get(coord_queue *queue, const coord_options *options,
                             coord_value **value) {
  return perform(NULL, OP_QUEUE_GET, queue, ARGS(0), options, OUTPUTS(.value = value));
}

coord_status coord_queue_size(coord_queue *queue, const coord_options *options, int64_t *size) {
  return perform(NULL, OP_QUEUE_SIZE, queue, ARGS(0), options, OUTPUTS(.integer = size));
}

coord_status coord_queue_close(coord_queue *queue, const coord_options *options) {
  return perform(NULL, OP_QUEUE_CLOSE, queue, ARGS(0), options, OUTPUTS(0));
}

coord_status coord_queue_lease(coord_queue *queue, const coord_options *options,
                               coord_value **value, int64_t *ticket) {
  return perform(NULL, OP_QUEUE_LEASE, queue, ARGS(0), options,
                 OUTPUTS(.value = value, .integer = ticket));
}

coord_status coord_queue_ack(coord_queue *queue, int64_t ticket, const coord_options *options) {
  return perform(NULL, OP_QUEUE_ACK, queue, ARGS(INT(ticket)), options, OUTPUTS(0));
}

coord_status coord_queue_release(coord_queue *queue, int64_t ticket, const coord_options *options) {
  return perform(NULL, OP_QUEUE_RELEASE, queue, ARGS(INT(ticket)), options, OUTPUTS(0));
}

coord_status coord_store_put(coord_client *client, const char *key, const coord_value *value,
                             const coord_options *options) {
  double ttl = OPTION(ttl);
  coord_arg *args = ARGS(NAME(key), VALUE(value), INT_IF(OPTION(keep), 0), SWITCH(ephemeral),
                         {ttl != 0, .number = ttl}, SWITCH(durable));
  return perform(client, OP_STORE_PUT, NULL, args, options, OUTPUTS(0));
}

coord_status coord_store_get(coord_client *client, const char *key, const coord_options *options,
                             coord_value **value) {
  return perform(client, OP_STORE_GET, NULL, ARGS(NAME(key)), options, OUTPUTS(.value = value));
}

coord_status coord_store_wait(coord_client *client, const char *key, const coord_options *options,
                              coord_value **value) {
  return perform(client, OP_STORE_WAIT, NULL, ARGS(NAME(key)), options, OUTPUTS(.value = value));
}

/* `number` is the delta, and is given the sum, which must be of the same type. */
static coord_status add_to_key(coord_client *client, const char *key, const coord_options *options,
                               coord_item *number, bool read) {
  struct temporary delta;
  coord_value *sum = NULL;
  (void)(number->type == COORD_TYPE_INT ? coord_value_add_int(begin(&delta), number->integer)
                                        : coord_value_add_float(begin(&delta), number->number));
  coord_status status =
      perform(client, OP_STORE_ADD, NULL, ARGS(NAME(key), {true, .value = &delta.value}), options,
              OUTPUTS(.value = &sum));
  if (sum && read)
    status = reader_expect(&(coord_reader){sum, 0}, number->type, number);
  coord_value_free(sum);
  return end(&delta, status);
}

coord_status coord_store_add(coord_client *client, const char *key, int64_t delta,
                             const coord_options *options, int64_t *value) {
  coord_item number = {.type = COORD_TYPE_INT, .integer = delta};
  value = OPTION(async) ? NULL : value;
  TRY(add_to_key(client, key, options, &number, value != NULL));
  if (value)
    *value = number.integer;
  return COORD_OK;
}

coord_status coord_store_add_float(coord_client *client, const char *key, double delta,
                                   const coord_options *options, double *value) {
  coord_item number = {.type = COORD_TYPE_FLOAT, .number = delta};
  TRY(add_to_key(client, key, options, &number, true));
  if (value && !OPTION(async))
    *value = number.number;
  return COORD_OK;
}

coord_status coord_store_cas(coord_client *client, const char *key, const coord_value *expected,
                             const coord_value *replacement, const coord_options *options,
                             bool *swapped) {
  return perform(client, OP_STORE_CAS, NULL, ARGS(NAME(key), VALUE(expected), VALUE(replacement)),
                 options, OUTPUTS(.boolean = swapped));
}

coord_status coord_store_delete(coord_client *client, const char *key, const coord_options *options,
                                bool *existed) {
  return perform(client, OP_STORE_DELETE, NULL, ARGS(NAME(key)), options,
                 OUTPUTS(.boolean = existed));
}

coord_status coord_store_list(coord_client *client, const char *prefix,
                              const coord_options *options, coord_value **values) {
  return perform(client, OP_STORE_LIST, NULL, ARGS(NAME(prefix)), options,
                 OUTPUTS(.value = values));
}

coord_status coord_store_watch(coord_client *client, const char *prefix,
                               const coord_options *options, coord_watch **watch) {
  return perform(client, OP_WATCH_OPEN, NULL, ARGS(NAME(prefix)), options,
                 OUTPUTS(.object = watch));
}

coord_status coord_watch_next(coord_watch *watch, const coord_options *options,
                              coord_value **change) {
  return perform(NULL, OP_WATCH_NEXT, watch, ARGS(0), options, OUTPUTS(.value = change));
}

coord_status coord_gossip_open(coord_client *client, const char *name, const char *mode,
                               int64_t staleness, const coord_options *options,
                               coord_gossip **gossip) {
  struct temporary text;
  (void)value_add_text(begin(&text), mode ? mode : "");
  coord_arg *args =
      ARGS(NAME(name), {mode != NULL, .value = &text.value}, INT_IF(staleness >= 0, staleness));
  return end(&text,
             perform(client, OP_GOSSIP_OPEN, NULL, args, options, OUTPUTS(.object = gossip)));
}

coord_status coord_gossip_mix(coord_gossip *gossip, const coord_value *tensors,
                              const coord_options *options, bool *merged) {
  return perform(NULL, OP_GOSSIP_MIX, gossip, ARGS(VALUE(tensors)), options,
                 OUTPUTS(.boolean = merged));
}

coord_status coord_gossip_round(coord_gossip *gossip, int64_t *round) {
  return perform(NULL, OP_GOSSIP_ROUND, gossip, ARGS(0), NULL, OUTPUTS(.integer = round));
}

coord_status coord_gossip_leave(coord_gossip *gossip, const coord_options *options) {
  return perform(NULL, OP_GOSSIP_LEAVE, gossip, ARGS(0), options, OUTPUTS(0));
}

coord_status coord_serve(coord_client *client, const coord_options *options) {
  return perform(client, OP_RPC_SERVE, NULL, ARGS(0), options, OUTPUTS(0));
}

coord_status coord_call(coord_client *client, const char *worker, const char *method,
                        const coord_value *args, const coord_options *options,
                        coord_value **value) {
  return perform(client, OP_RPC_CALL, NULL,
                 ARGS(NAME(worker), NAME(method), VALUE(args), SWITCH(more)), options,
                 OUTPUTS(.value = value));
}

coord_status coord_call_all(coord_client *client, const char *selector, const char *method,
                            const coord_value *args, const coord_options *options,
                            coord_value **replies) {
  struct temporary chosen;
  selector_write(begin(&chosen), selector ? selector : "");
  coord_arg *all = ARGS({true, .value = &chosen.value}, NAME(method), VALUE(args));
  return end(&chosen,
             perform(client, OP_RPC_CALL_ALL, NULL, all, options, OUTPUTS(.value = replies)));
}

coord_status coord_sleep(coord_client *client, double seconds, const coord_options *options) {
  return perform(client, OP_WORKER_SLEEP, NULL, ARGS({true, .number = seconds}), options,
                 OUTPUTS(0));
}

coord_status coord_metric(coord_client *client, const char *name, double value, int64_t step) {
  struct temporary point;
  struct temporary when;
  (void)coord_value_add_float(begin(&point), value);
  (void)coord_value_add_int(begin(&when), step);
  coord_arg *args =
      ARGS(NAME(name), {true, .value = &point.value}, {step >= 0, .value = &when.value});
  return end(&point, end(&when, perform(client, OP_WORKER_METRIC, NULL, args, NULL, OUTPUTS(0))));
}

static coord_status report(coord_client *client, const char *kind, const coord_value *value) {
  return perform(client, OP_WORKER_REPORT, NULL, ARGS(NAME(kind), VALUE(value)), NULL, OUTPUTS(0));
}

coord_status coord_result(coord_client *client, const coord_value *value) {
  return report(client, "result", value);
}

coord_status coord_ready(coord_client *client) {
  return report(client, "ready", NULL);
}

coord_status coord_fail(coord_client *client, const char *message) {
  struct temporary fault;
  (void)coord_value_add_map(begin(&fault), 1);
  (void)map_add_text(&fault.value, "message", message ? message : "it gave no reason");
  return end(&fault, report(client, "fault", &fault.value));
}
