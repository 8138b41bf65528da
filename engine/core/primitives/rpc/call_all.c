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

struct call_all {
  struct message asked; /* the method, and the values for `args` and `each` */
  coord_op *selecting;
  bool late; /* the time ran out before the workers were known */
  struct target *targets;
  const struct target *last_to_reply;
  size_t count, left;
};

static void release(coord_op *op) {
  struct call_all *all = op->state;
  for (size_t i = 0; i < all->count; i++) {
    coord_op *call = all->targets[i].call;
    if (call) {
      call->on_done = NULL;
      op_withdraw(call, COORD_CANCELLED);
      op_free(call);
    }
  }
  if (all->selecting)
    op_free(all->selecting);
  message_drop(&all->asked);
  free(all->targets);
  free(all);
}

static coord_status write_error(coord_value *replies, const coord_op *call) {
  coord_reader details = {&call->result.value[0], 0};
  coord_item item;
  TRY(coord_reader_next(&details, &item));
  size_t count = item.type == COORD_TYPE_MAP ? item.size : 0;
  TRY(coord_value_add_map(replies, 2 + count));
  TRY(map_add_text(replies, "code", coord_status_name(call->status)));
  TRY(value_add_text(replies, "message"));
  TRY(coord_value_add_string(replies, call->result.name, call->result.name_size));
  for (size_t i = 0; i < 2 * count; i++)
    TRY(value_add_read(replies, &details));
  return COORD_OK;
}

static coord_status write_replies(const struct call_all *all, coord_value *replies) {
  TRY(coord_value_add_list(replies, all->count));
  for (size_t i = 0; i < all->count; i++) {
    const struct target *target = &all->targets[i];
    bool ok = target->call->status == COORD_OK;
    TRY(coord_value_add_map(replies, 3));
    TRY(value_add_text(replies, "worker"));
    TRY(coord_value_add_string(replies, target->name.text, target->name.size));
    TRY(map_add_bool(replies, "ok", ok));
    TRY(value_add_text(replies, ok ? "value" : "error"));
    TRY(ok ? coord_value_add_value(replies, &target->call->result.value[0])
           : write_error(replies, target->call));
  }
  return COORD_OK;
}

/* See `failure_of`. */
static coord_status keep_first_failure(const struct call_all *all, coord_op *op) {
  for (size_t i = 0; op->async && i < all->count; i++) {
    const coord_op *call = all->targets[i].call;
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
  struct call_all *all = op->state;
  assert(all->left > 0);
  if (--all->left)
    return;
  coord_value replies;
  struct draft draft;
  value_begin(&replies, &draft);
  draft.envelope = true;
  coord_status status = write_replies(all, &replies);
  if (status == COORD_OK)
    status = value_keep_received(&op->result.value[0], &replies);
  value_drop(&replies);
  op_complete(op, status == COORD_OK ? keep_first_failure(all, op) : status);
}

static void answered(coord_op *call) {
  const struct target *target = call->parent;
  struct call_all *all = target->call_all->state;
  if (call->status != COORD_TIMEOUT && call->status != COORD_PEER_LOST)
    all->last_to_reply = target;
  count_down(target->call_all);
}

static coord_status match_each(struct call_all *all, struct table *by_name) {
  coord_reader reader = {&all->asked.value[KEPT_EACH], 0};
  coord_item item;
  TRY(coord_reader_next(&reader, &item));
  if (item.type == COORD_TYPE_NIL)
    return COORD_OK;
  if (item.type != COORD_TYPE_MAP)
    return FAIL(COORD_INVALID, "`each` is a map of arguments by worker name, not %s",
                type_phrase(item.type));
  for (size_t i = 0; i < all->count; i++)
    TRY(table_add(by_name, &all->targets[i].entry, all->targets[i].name.text,
                  all->targets[i].name.size));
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

static coord_status read_targets(struct call_all *all) {
  coord_reader reader = {&all->selecting->result.value[0], 0};
  coord_item item;
  TRY(reader_expect(&reader, COORD_TYPE_LIST, &item));
  if (!(all->targets = calloc(item.size + 1, sizeof *all->targets)))
    return FAIL_MEMORY();
  all->count = item.size;
  for (size_t i = 0; i < all->count; i++) {
    TRY(reader_expect(&reader, COORD_TYPE_STRING, &item));
    all->targets[i].name = (coord_arg){true, .text = item.data, item.size};
  }
  struct table by_name = {0};
  coord_status status = match_each(all, &by_name);
  TABLE_EACH (struct target, target, &by_name, entry)
    table_remove(&by_name, &target->entry);
  return status;
}

static coord_status start_calls(coord_op *op, coord_value *own) {
  struct call_all *all = op->state;
  TRY(read_targets(all));
  for (size_t i = 0; i < all->count; i++) {
    struct target *target = &all->targets[i];
    coord_arg args[COORD_MAX_PARAMS] = {
        target->name,
        {true, .text = all->asked.name, all->asked.name_size},
        {true, .value = target->own_args.value ? own : &all->asked.value[KEPT_ARGS]}};
    coord_value_clear(own);
    if (target->own_args.value)
      TRY(value_add_read(own, &target->own_args));
    target->call_all = op;
    TRY(op_start_child(op->client, OP_RPC_CALL, args, target, answered, &target->call));
    all->left++;
  }
  return COORD_OK;
}

static void withdraw(coord_op *op, coord_status status) {
  struct call_all *all = op->state;
  if (status != COORD_TIMEOUT) {
    op_withdraw_here(op, status);
  } else if (!all->targets) {
    all->late = true;
  } else {
    all->left++;
    for (size_t i = 0; i < all->count; i++)
      op_withdraw(all->targets[i].call, status);
    count_down(op);
  }
}

static void selected(coord_op *selecting) {
  coord_op *op = selecting->parent;
  struct call_all *all = op->state;
  if (selecting->status != COORD_OK) {
    op_complete(op, FAIL(selecting->status, "%.*s", NAME_OF(&selecting->result)));
    return;
  }
  coord_value own;
  struct draft draft;
  value_begin(&own, &draft);
  all->left = 1;
  coord_status status = start_calls(op, &own);
  value_drop(&own);
  if (status != COORD_OK) {
    op_complete(op, status);
    return;
  }
  if (all->late)
    withdraw(op, COORD_TIMEOUT);
  count_down(op);
}

coord_status call_all_begin(coord_op *op, const coord_arg *args) {
  struct call_all *all = op->state = calloc(1, sizeof *all);
  if (!all)
    return FAIL_MEMORY();
  op->release = release;
  op->withdraw = withdraw;
  all->asked.name_size = (uint32_t)args[CALL_METHOD].size;
  if (!(all->asked.name = text_copy(args[CALL_METHOD].text, args[CALL_METHOD].size)))
    return FAIL_MEMORY();
  for (int i = KEPT_ARGS; i <= KEPT_EACH; i++)
    if (args[CALL_ARGS + i].given && args[CALL_ARGS + i].value)
      TRY(node_keep(op->client->endpoint->node, &all->asked.value[i], args[CALL_ARGS + i].value));
  return op_start_child(op->client, OP_WORKER_SELECT, args, op, selected, &all->selecting);
}

coord_status call_all_missing(const coord_op *op, coord_value *list) {
  const struct call_all *all = op->state;
  TRY(coord_value_add_list(list, all->left));
  for (size_t i = 0; i < all->count; i++)
    if (!all->targets[i].call->done)
      TRY(coord_value_add_string(list, all->targets[i].name.text, all->targets[i].name.size));
  return COORD_OK;
}

const char *call_all_method(const coord_op *op) {
  return ((const struct call_all *)op->state)->asked.name;
}

const coord_arg *call_all_last_to_reply(const coord_op *op) {
  const struct target *last = ((const struct call_all *)op->state)->last_to_reply;
  return last ? &last->name : NULL;
}
