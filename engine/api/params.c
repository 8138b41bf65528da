/* Parameter tables for C. */
#include "api/api.h"

#include "core/primitives/params/wire.h"

#include <coord/params.h>

#define NUMBER(given)                                                                              \
  { !isnan(given), .number = (given) }

/* The arguments of one call that are values. */
struct written {
  coord_value value[3];
  struct draft draft[3];
};

static coord_arg begin(struct written *written, int place, bool given) {
  value_begin(&written->value[place], &written->draft[place]);
  return (coord_arg){given, .value = &written->value[place]};
}

static coord_arg tensor_arg(struct written *written, int place, const coord_tensor *tensor) {
  coord_arg arg = begin(written, place, tensor != NULL);
  if (tensor)
    (void)coord_value_add_tensor(&written->value[place], tensor);
  return arg;
}

static coord_arg selector_arg(struct written *written, int place, const char *selector) {
  coord_arg arg = begin(written, place, selector != NULL);
  if (selector)
    selector_write(&written->value[place], selector);
  return arg;
}

static coord_status end(struct written *written, coord_status status) {
  for (size_t i = 0; i < COUNT_OF(written->value); i++)
    value_drop(&written->value[i]);
  return status;
}

coord_status coord_params_open(coord_client *client, const char *name,
                               const coord_params_spec *spec, const coord_options *options,
                               coord_params **params) {
  const coord_params_spec none = COORD_PARAMS_SPEC_INIT;
  struct written written;
  spec = spec ? spec : &none;
  if (spec->size != sizeof *spec)
    return FAIL(COORD_INVALID, "a table's spec must begin as COORD_PARAMS_SPEC_INIT");
  coord_arg *args = ARGS(NAME(name), selector_arg(&written, 0, spec->servers),
                         selector_arg(&written, 1, spec->clients), INT_IF(spec->width, spec->width),
                         INT_IF(spec->staleness >= 0, spec->staleness),
                         begin(&written, 2, spec->dtype != NULL), INT_IF(spec->ragged, 1));
  if (spec->dtype)
    (void)value_add_text(&written.value[OPTION_DTYPE_NAME], spec->dtype);
  return end(&written,
             perform(client, OP_PARAMS_OPEN, NULL, args, options, OUTPUTS(.object = params)));
}

static coord_status take_tensor(const coord_value *value, coord_tensor **tensor) {
  return tensor && value_present(value) ? coord_reader_tensor(&(coord_reader){value, 0}, tensor)
                                        : COORD_OK;
}

coord_status coord_params_pulled(const coord_op *op, coord_tensor **values,
                                 coord_tensor **lengths) {
  coord_tensor *own = NULL;
  if (!op || (op->code != OP_PARAMS_PULL && op->code != OP_PARAMS_PUSHPULL))
    return FAIL(COORD_INVALID, "coord_params_pulled needs a pull or a pushpull");
  TRY(op_outcome(op));
  TRY(take_tensor(&op->result.value[PULLED_LENGTHS], &own));
  coord_status status = take_tensor(&op->result.value[0], values);
  if (status == COORD_OK && lengths)
    *lengths = own;
  else
    coord_tensor_free(own);
  return status;
}

/* Starts an operation with the caller's options, whether or not those ask for that. */
static coord_status start(coord_params *params, enum opcode code, coord_arg *args,
                          const coord_options *options, coord_op **op) {
  coord_options own = COORD_OPTIONS_INIT;
  if (options && options->size != sizeof *options)
    return FAIL(COORD_INVALID, "options must begin as COORD_OPTIONS_INIT");
  own = options ? *options : own;
  own.async = op;
  return perform(NULL, code, params, args, &own, OUTPUTS(0));
}

static coord_status exchange(coord_params *params, enum opcode code, coord_params_request request,
                             const coord_options *options, coord_tensor **values,
                             coord_tensor **lengths) {
  struct written written;
  coord_op *op = NULL;
  coord_arg *args =
      ARGS(tensor_arg(&written, 0, request.keys), tensor_arg(&written, 1, request.values),
           tensor_arg(&written, 2, request.lengths), INT(request.priority));
  enum { PULL_PRIORITY = 1, PULL_INTO };
  if (code == OP_PARAMS_PULL) {
    args[PULL_PRIORITY] = (coord_arg)INT(request.priority);
    args[PULL_INTO] = (coord_arg){0};
  }
  TRY(end(&written, start(params, code, args, options, &op)));
  if (options && options->async) {
    *options->async = op;
    return COORD_OK;
  }
  coord_status status = coord_op_wait(op);
  if (status == COORD_OK && code != OP_PARAMS_PUSH)
    status = coord_params_pulled(op, values, lengths);
  coord_op_free(op);
  return status;
}

coord_status coord_params_push(coord_params *params, coord_params_request request,
                               const coord_options *options) {
  return exchange(params, OP_PARAMS_PUSH, request, options, NULL, NULL);
}

coord_status coord_params_pull(coord_params *params, coord_params_request request,
                               const coord_options *options, coord_tensor **values,
                               coord_tensor **lengths) {
  return exchange(params, OP_PARAMS_PULL, request, options, values, lengths);
}

coord_status coord_params_pushpull(coord_params *params, coord_params_request request,
                                   const coord_options *options, coord_tensor **values,
                                   coord_tensor **lengths) {
  return exchange(params, OP_PARAMS_PUSHPULL, request, options, values, lengths);
}

coord_status coord_params_clock(coord_params *params, const coord_options *options,
                                int64_t *clock) {
  return perform(NULL, OP_PARAMS_CLOCK, params, ARGS(0), options, OUTPUTS(.integer = clock));
}

coord_status coord_params_leave(coord_params *params, const coord_options *options) {
  return perform(NULL, OP_PARAMS_LEAVE, params, ARGS(0), options, OUTPUTS(0));
}

coord_status coord_params_save(coord_params *params, const char *path, const coord_options *options,
                               int64_t *keys) {
  return perform(NULL, OP_PARAMS_SAVE, params, ARGS(NAME(path)), options, OUTPUTS(.integer = keys));
}

coord_status coord_params_load(coord_params *params, const char *path, const coord_options *options,
                               int64_t *keys) {
  return perform(NULL, OP_PARAMS_LOAD, params, ARGS(NAME(path)), options, OUTPUTS(.integer = keys));
}

static coord_status run_function(coord_params *params, const coord_params_rule *rule,
                                 const coord_value *batch) {
  static const char *const names[] = {"keys", "stored", "pushed", "lengths"};
  coord_tensor *tensors[COUNT_OF(names)] = {0};
  struct written written;
  const char *failure = NULL;
  for (size_t i = 0; i < COUNT_OF(names); i++) {
    coord_reader reader = {batch, 0};
    if (coord_reader_find(&reader, names[i]) == COORD_OK &&
        coord_reader_tensor(&reader, &tensors[i]) != COORD_OK)
      failure = "out of memory";
  }
  if (!failure)
    failure = rule->function(&(coord_params_batch){tensors[0], tensors[1], tensors[2], tensors[3]},
                             rule->data);
  coord_arg *args = ARGS(tensor_arg(&written, 0, tensors[1]), begin(&written, 1, failure != NULL),
                         begin(&written, 2, false));
  if (failure)
    (void)value_add_text(&written.value[1], failure);
  coord_status status =
      end(&written, perform(NULL, OP_PARAMS_FINISH_BATCH, params, args, NULL, OUTPUTS(0)));
  for (size_t i = 0; i < COUNT_OF(names); i++)
    coord_tensor_free(tensors[i]);
  return status;
}

/* The batches end when the serving does; a failure of anything else ends that too. */
static coord_status serve_with_function(coord_params *params, const coord_params_rule *rule,
                                        coord_op *serving) {
  char message[ERROR_TEXT_MAX];
  coord_status status = COORD_OK;
  while (status == COORD_OK) {
    coord_value *batch = NULL;
    status = perform(NULL, OP_PARAMS_NEXT_BATCH, params, ARGS(0), NULL, OUTPUTS(.value = &batch));
    if (status == COORD_OK)
      status = run_function(params, rule, batch);
    coord_value_free(batch);
  }
  memcpy(message, coord_error_message(), sizeof message);
  coord_op_cancel(serving);
  coord_status outcome = coord_op_wait(serving);
  coord_op_free(serving);
  return outcome == COORD_CANCELLED ? FAIL(status, "%s", message) : outcome;
}

coord_status coord_params_serve(coord_params *params, const coord_params_rule *rule,
                                const coord_options *options) {
  const coord_params_rule plain = COORD_PARAMS_RULE_INIT;
  coord_op *serving = NULL;
  rule = rule ? rule : &plain;
  if (rule->size != sizeof *rule && rule->size != offsetof(coord_params_rule, fresh))
    return FAIL(COORD_INVALID, "a rule must begin as COORD_PARAMS_RULE_INIT");
  if (rule->function ? rule->update != NULL : rule->update && !strcmp(rule->update, "function"))
    return FAIL(COORD_INVALID, "a rule has the name of a built-in `update`, or else a `function`");
  const char *update = rule->function ? "function" : rule->update;
  coord_arg *args = ARGS(NAME(update), NUMBER(rule->lr), NUMBER(rule->beta1), NUMBER(rule->beta2),
                         NUMBER(rule->eps), INT_IF(rule->size == sizeof *rule && rule->fresh, 1));
  if (!rule->function)
    return perform(NULL, OP_PARAMS_SERVE, params, args, options, OUTPUTS(0));
  if (options_usable(options) && options->async)
    return FAIL(COORD_INVALID, "a table cannot be served asynchronously with a C function");
  TRY(start(params, OP_PARAMS_SERVE, args, options, &serving));
  return serve_with_function(params, rule, serving);
}
