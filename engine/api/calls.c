/* A blocking call: an operation, started and waited for. */
#include "api/api.h"

void selector_write(coord_value *value, const char *selector) {
  size_t count = 1;
  for (const char *at = selector; (at = strchr(at, ',')); at++)
    count++;
  if (count > 1)
    (void)coord_value_add_list(value, count);
  for (; count; count--) {
    size_t size = strcspn(selector, ",");
    (void)coord_value_add_string(value, selector, size);
    selector += size + (count > 1);
  }
}

static coord_status take_outputs(coord_op *op, const struct outputs *outputs) {
  TRY(op_outcome(op));
  if (outputs->value)
    TRY(coord_value_copy(&op->result.value[0], outputs->value));
  if (outputs->second_value &&
      coord_value_copy(&op->result.value[1], outputs->second_value) != COORD_OK) {
    coord_value_free(outputs->value ? *outputs->value : NULL);
    return FAIL_MEMORY();
  }
  if (outputs->object)
    *outputs->object = op_take_object(op);
  if (outputs->integer)
    *outputs->integer = op->result.word[RESULT];
  if (outputs->boolean)
    *outputs->boolean = op->result.word[RESULT];
  if (outputs->pair)
    memcpy(outputs->pair, op->result.word, 2 * sizeof *outputs->pair);
  return COORD_OK;
}

/* The place of the parameter that the table knows as `name`. Users know it as `field`. */
static coord_status find_option(const coord_operation *operation, const char *name,
                                const char *field, size_t *place) {
  for (*place = 0; operation->params[*place].name; ++*place)
    if (operation->params[*place].role == COORD_ARG_OPTION &&
        !strcmp(operation->params[*place].name, name))
      return COORD_OK;
  return FAIL(COORD_INVALID, "%s %s has no option `%s`", operation->kind, operation->verb, field);
}

static coord_status set_option(const coord_start *start, coord_arg *args, const char *name,
                               const coord_value *value) {
  size_t place = 0;
  if (!value)
    return COORD_OK;
  TRY(find_option(start->operation, name, name, &place));
  args[place] = (coord_arg){true, .value = value};
  return COORD_OK;
}

/* Refuses the switches and numbers that are set, and that the operation does not take. */
static coord_status check_options(const coord_operation *operation, const coord_options *options) {
  static const char *const names[][2] = {{"once", "once"},
                                         {"any", "any"},
                                         {"value", "clear"},
                                         {"replace", "keep"},
                                         {"ttl", "ttl"},
                                         {"after", "after"},
                                         {"ephemeral", "ephemeral"},
                                         {"durable", "durable"},
                                         {"version", "version"},
                                         {"more", "more"}};
  const bool set[] = {options->once,         options->any,
                      options->clear,        options->keep,
                      options->ttl != 0,     options->after != 0,
                      options->ephemeral,    options->durable,
                      options->version != 0, options->more && opcode_of(operation) != OP_RPC_CALL};
  size_t place = 0;
#pragma GCC unroll 16
  for (size_t i = 0; i < COUNT_OF(set); i++)
    if (set[i])
      TRY(find_option(operation, names[i][0], names[i][1], &place));
  return COORD_OK;
}

static coord_status start_with(coord_client *client, coord_start *start, coord_arg *args,
                               const coord_options *options, coord_op **op) {
  coord_value from;
  struct draft draft;
  if (!options)
    return op_start(client, start, op);
  start->timeout = options->timeout;
  TRY(check_options(start->operation, options));
  TRY(set_option(start, args, "into", options->into));
  TRY(set_option(start, args, "each", options->each));
  if (!options->from)
    return op_start(client, start, op);
  TRY(set_option(start, args, "from", &from));
  value_begin(&from, &draft);
  selector_write(&from, options->from);
  coord_status status = op_start(client, start, op);
  value_drop(&from);
  return status;
}

static coord_status with_the_lock(coord_client *client, coord_start *start, coord_arg *args,
                                  const coord_options *options, const struct outputs *outputs) {
  coord_op *op = NULL;
  if (options && options->async)
    start->caller = COORD_CALLER_GOES_ON;
  else if (list_empty(&engine_of(client)->callbacks))
    start->caller = COORD_CALLER_BLOCKS;
  TRY(start_with(client, start, args, options, &op));
  if (options && options->async) {
    (void)op_await_room(op, INFINITY);
    *options->async = op;
    return COORD_OK;
  }
  engine_await(op, INFINITY);
  coord_status status = take_outputs(op, outputs);
  op_free(op);
  return status;
}

static coord_status carry_out(coord_client *client, coord_start *start, coord_arg *args,
                              const coord_options *options, const struct outputs *outputs) {
  if (!client)
    return FAIL(COORD_INVALID, "%s %s was given a null handle", start->operation->kind,
                start->operation->verb);
  if (options && options->size != sizeof *options)
    return FAIL(COORD_INVALID, "options must begin as COORD_OPTIONS_INIT");
  coord_engine *engine = engine_of(client);
  engine_enter(engine);
  engine_refresh(engine);
  coord_status status = with_the_lock(client, start, args, options, outputs);
  engine_leave(engine);
  return status;
}

coord_status perform(coord_client *client, enum opcode code, coord_object *object,
                     coord_arg args[COORD_MAX_PARAMS], const coord_options *options,
                     struct outputs outputs) {
  coord_start start = {&operations[code].public, object, args, INFINITY, false, COORD_CALLER_WAITS};
  return carry_out(object ? object->client : client, &start, args, options, &outputs);
}

coord_status perform_steadily(coord_client *client, enum opcode code,
                              coord_arg args[COORD_MAX_PARAMS], const coord_options *options,
                              struct outputs outputs) {
  coord_start start = {&operations[code].public, NULL, args, INFINITY, true, COORD_CALLER_WAITS};
  return carry_out(client, &start, args, options, &outputs);
}

coord_status perform_held(enum opcode code, coord_object *object,
                          coord_arg args[COORD_MAX_PARAMS]) {
  coord_start start = {&operations[code].public, object, args, INFINITY, false, COORD_CALLER_WAITS};
  return with_the_lock(object->client, &start, args, NULL, &OUTPUTS(0));
}
