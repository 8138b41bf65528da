#include "core/primitives/rpc/call_all.h"

#include "tensor/bundle.h"

#include <assert.h>
#include <stdlib.h>

struct target {
  struct entry entry;
  coord_arg name;
  coord_reader own_args; /* in `each`, if it has a value */
  coord_op *call_all, *call;
};

enum { KEPT_ARGS, KEPT_EACH };

struct gather {
  struct message asked; /* the method, and the values for `args` and `each` */
  coord_op *selecting;
  bool late; /* the time ran out before the workers were known */
  struct target *targets;
  const struct target *last_to_reply;
  size_t count, left;
};

static void release(coord_op *op) {
  struct gather *gather = op->state;
  for (size_t i = 0; i < gather->count; i++) {
    coord_op *call = gather->targets[i].call;
    if (call) {
      call->on_done = NULL;
      op_withdraw(call, COORD_CANCELLED);
      op_free(call);
    }
  }
  if (gather->selecting)
    op_free(gather->selecting);
  message_drop(&gather->asked);
  free(gather->targets);
  free(gather);
}

static coord_status write_error(coord_value *replies, const coord_op *call) {
  coord_reader details = {&call->result.value[0], 0};
  coord_item item;
  TRY(coord_reader_next(&details, &item));
  size_t count = item.type == COORD_TYPE_MAP ? item.size : 0;
  TRY(coord_value_add_map(replies, 2 + count));
  TRY(value_add_text(replies, "code"));
  TRY(value_add_text(replies, coord_status_name(call->status)));
  TRY(value_add_text(replies, "message"));
  TRY(coord_value_add_string(replies, call->result.name, call->result.name_size));
  for (size_t i = 0; i < 2 * count; i++)
    TRY(value_add_read(replies, &details));
  return COORD_OK;
}

static coord_status write_replies(const struct gather *gather, coord_value *replies) {
  TRY(coord_value_add_list(replies, gather->count));
  for (size_t i = 0; i < gather->count; i++) {
    const struct target *target = &gather->targets[i];
    bool ok = target->call->status == COORD_OK;
    TRY(coord_value_add_map(replies, 3));
    TRY(value_add_text(replies, "worker"));
    TRY(coord_value_add_string(replies, target->name.text, target->name.size));
    TRY(value_add_text(replies, "ok"));
    TRY(coord_value_add_bool(replies, ok));
    TRY(value_add_text(replies, ok ? "value" : "error"));
    TRY(ok ? coord_value_add_value(replies, &target->call->result.value[0])
           : write_error(replies, target->call));
  }
  return COORD_OK;
}

/* See `failure_of`. */
static coord_status keep_first_failure(const struct gather *gather, coord_op *op) {
  for (size_t i = 0; op->async && i < gather->count; i++) {
    const coord_op *call = gather->targets[i].call;
    if (call->status == COORD_OK)
      continue;
    op->partial = call->status;
    op->result.name_size = call->result.name_size;
    op->result.name = text_copy(call->result.name ? call->result.name : "", call->result.name_size);
    return op->result.name ? COORD_OK : FAIL_MEMORY();
  }
  return COORD_OK;
}

/* `left` counts one more than the calls while they are being started or withdrawn. */
static void count_down(coord_op *op) {
  struct gather *gather = op->state;
  assert(gather->left > 0);
  if (--gather->left)
    return;
  coord_value replies;
  struct draft draft;
  value_begin(&replies, &draft);
  draft.envelope = true;
  coord_status status = write_replies(gather, &replies);
  if (status == COORD_OK)
    status = value_keep_received(&op->result.value[0], &replies);
  value_drop(&replies);
  op_complete(op, status == COORD_OK ? keep_first_failure(gather, op) : status);
}

static void answered(coord_op *call) {
  const struct target *target = call->parent;
  struct gather *gather = target->call_all->state;
  if (call->status != COORD_TIMEOUT && call->status != COORD_PEER_LOST)
    gather->last_to_reply = target;
  count_down(target->call_all);
}

static coord_status match_each(struct gather *gather, struct table *by_name) {
  coord_reader reader = {&gather->asked.value[KEPT_EACH], 0};
  coord_item item;
  TRY(coord_reader_next(&reader, &item));
  if (item.type == COORD_TYPE_NIL)
    return COORD_OK;
  if (item.type != COORD_TYPE_MAP)
    return FAIL(COORD_INVALID, "`each` is a map of arguments by worker name, not %s",
                type_phrase(item.type));
  for (size_t i = 0; i < gather->count; i++)
    TRY(table_add(by_name, &gather->targets[i].entry, gather->targets[i].name.text,
                  gather->targets[i].name.size));
  for (size_t left = item.size; left; left--) {
    TRY(coord_reader_next(&reader, &item));
    if (item.type != COORD_TYPE_STRING)
      return FAIL(COORD_INVALID, "the keys of `each` are workers' names, not %s",
                  type_phrase(item.type));
    struct target *target = TABLE_FIND(by_name, item.data, item.size, struct target, entry);
    if (!target)
      return FAIL(COORD_INVALID,
                  "`each` has arguments for '%.*s', which the selector does not choose",
                  (int)item.size, item.data);
    target->own_args = reader;
    TRY(coord_reader_skip(&reader));
  }
  return COORD_OK;
}

static coord_status read_targets(struct gather *gather) {
  coord_reader reader = {&gather->selecting->result.value[0], 0};
  coord_item item;
  TRY(reader_expect(&reader, COORD_TYPE_LIST, &item));
  if (!(gather->targets = calloc(item.size + 1, sizeof *gather->targets)))
    return FAIL_MEMORY();
  gather->count = item.size;
  for (size_t i = 0; i < gather->count; i++) {
    TRY(reader_expect(&reader, COORD_TYPE_STRING, &item));
    gather->targets[i].name = (coord_arg){true, .text = item.data, item.size};
  }
  struct table by_name = {0};
  coord_status status = match_each(gather, &by_name);
  TABLE_EACH (struct target, target, &by_name, entry)
    table_remove(&by_name, &target->entry);
  return status;
}

static coord_status start_calls(coord_op *op, coord_value *own) {
  struct gather *gather = op->state;
  TRY(read_targets(gather));
  for (size_t i = 0; i < gather->count; i++) {
    struct target *target = &gather->targets[i];
    coord_arg args[COORD_MAX_PARAMS] = {
        target->name,
        {true, .text = gather->asked.name, gather->asked.name_size},
        {true, .value = target->own_args.value ? own : &gather->asked.value[KEPT_ARGS]}};
    coord_value_clear(own);
    if (target->own_args.value)
      TRY(value_add_read(own, &target->own_args));
    target->call_all = op;
    TRY(op_start_child(op->client, OP_RPC_CALL, args, target, answered, &target->call));
    gather->left++;
  }
  return COORD_OK;
}

static void withdraw(coord_op *op, coord_status status) {
  struct gather *gather = op->state;
  if (status != COORD_TIMEOUT) {
    op_withdraw_here(op, status);
  } else if (!gather->targets) {
    gather->late = true;
  } else {
    gather->left++;
    for (size_t i = 0; i < gather->count; i++)
      op_withdraw(gather->targets[i].call, status);
    count_down(op);
  }
}

static void selected(coord_op *selecting) {
  coord_op *op = selecting->parent;
  struct gather *gather = op->state;
  if (selecting->status != COORD_OK) {
    op_complete(op, FAIL(selecting->status, "%.*s", NAME_OF(&selecting->result)));
    return;
  }
  coord_value own;
  struct draft draft;
  value_begin(&own, &draft);
  gather->left = 1;
  coord_status status = start_calls(op, &own);
  value_drop(&own);
  if (status != COORD_OK) {
    op_complete(op, status);
    return;
  }
  if (gather->late)
    withdraw(op, COORD_TIMEOUT);
  count_down(op);
}

coord_status gather_begin(coord_op *op, const coord_arg *args) {
  struct gather *gather = op->state = calloc(1, sizeof *gather);
  if (!gather)
    return FAIL_MEMORY();
  op->release = release;
  op->withdraw = withdraw;
  gather->asked.name_size = (uint32_t)args[CALL_METHOD].size;
  if (!(gather->asked.name = text_copy(args[CALL_METHOD].text, args[CALL_METHOD].size)))
    return FAIL_MEMORY();
  for (int i = KEPT_ARGS; i <= KEPT_EACH; i++)
    if (args[CALL_ARGS + i].given && args[CALL_ARGS + i].value)
      TRY(node_keep(op->client->endpoint->node, &gather->asked.value[i],
                    args[CALL_ARGS + i].value));
  return op_start_child(op->client, OP_WORKER_SELECT, args, op, selected, &gather->selecting);
}

coord_status gather_missing(const coord_op *op, coord_value *list) {
  const struct gather *gather = op->state;
  TRY(coord_value_add_list(list, gather->left));
  for (size_t i = 0; i < gather->count; i++)
    if (!gather->targets[i].call->done)
      TRY(coord_value_add_string(list, gather->targets[i].name.text, gather->targets[i].name.size));
  return COORD_OK;
}

const char *gather_method(const coord_op *op) {
  return ((const struct gather *)op->state)->asked.name;
}

const coord_arg *gather_last_to_reply(const coord_op *op) {
  const struct target *last = ((const struct gather *)op->state)->last_to_reply;
  return last ? &last->name : NULL;
}
