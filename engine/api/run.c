/* The run's control: each function is a call to a method of the coordinator's script. */
#include "api/api.h"

/* What is sent. It is written item by item; a failure sticks, and is returned by the call. */
struct order {
  coord_value value;
  struct draft draft;
  bool keeps_time; /* the script enforces the timeout, so that it can name those who are missing */
  bool has_each;   /* that option goes to the script */
};

static coord_value *begin(struct order *order, const char *method, size_t argument_count) {
  coord_value *value = &order->value;
  order->keeps_time = order->has_each = false;
  value_begin(value, &order->draft);
  if (!method)
    return value;
  (void)coord_value_add_map(value, 2);
  (void)map_add_text(value, "method", method);
  (void)value_add_text(value, "args");
  (void)coord_value_add_list(value, argument_count);
  return value;
}

static void add_text(coord_value *value, const char *text) {
  (void)(text ? value_add_text(value, text) : coord_value_add_nil(value));
}

/* The last argument of a method that waits: its timeout, and `count` more options to follow. */
static void add_options(struct order *order, const coord_options *options, size_t count) {
  order->keeps_time = true;
  (void)coord_value_add_map(&order->value, 1 + count);
  (void)map_add_float(&order->value, "timeout",
                      options_usable(options) ? options->timeout : INFINITY);
}

static coord_status ask(coord_client *client, const char *method, struct order *order,
                        const coord_options *options, coord_value **answer) {
  coord_options own = COORD_OPTIONS_INIT;
  if (options_usable(options)) {
    own = *options;
    own.timeout = order->keeps_time && options->timeout >= 0 ? INFINITY : options->timeout;
    own.each = order->has_each ? NULL : options->each;
  }
  coord_arg *args = ARGS(NAME("main"), NAME(method), {true, .value = &order->value});
  coord_status status = client
                            ? perform_steadily(client, OP_RPC_CALL, args,
                                               options && !options_usable(options) ? options : &own,
                                               OUTPUTS(.value = answer))
                            : FAIL(COORD_INVALID, "the run's control needs a client");
  value_drop(&order->value);
  return status;
}

coord_status coord_run_wait(coord_client *client, const char *selector,
                            const coord_options *options, coord_value **workers) {
  struct order order;
  selector_write(begin(&order, "wait", 2), selector ? selector : "*");
  add_options(&order, options, 0);
  return ask(client, "coord.run", &order, options, workers);
}

coord_status coord_run_wait_ready(coord_client *client, const char *selector,
                                  const coord_options *options, coord_value **workers) {
  struct order order;
  selector_write(begin(&order, "wait", 2), selector ? selector : "*");
  add_options(&order, options, 1);
  (void)map_add_bool(&order.value, "ready", true);
  return ask(client, "coord.run", &order, options, workers);
}

coord_status coord_run_workers(coord_client *client, const char *selector,
                               const coord_options *options, coord_value **workers) {
  struct order order;
  selector_write(begin(&order, "workers", 1), selector ? selector : "*");
  return ask(client, "coord.run", &order, options, workers);
}

coord_status coord_run_hosts(coord_client *client, const coord_options *options,
                             coord_value **hosts) {
  struct order order;
  begin(&order, "hosts", 0);
  return ask(client, "coord.run", &order, options, hosts);
}

static coord_status ask_about_group(coord_client *client, const char *method, const char *group,
                                    const coord_value *map, const coord_options *options) {
  struct order order;
  add_text(begin(&order, method, 2), group);
  (void)coord_value_add_value(&order.value, map);
  return ask(client, "coord.run", &order, options, NULL);
}

coord_status coord_run_start(coord_client *client, const char *group, const coord_value *fields,
                             const coord_options *options) {
  return ask_about_group(client, "start", group, fields, options);
}

coord_status coord_run_policy(coord_client *client, const char *group, const coord_value *policies,
                              const coord_options *options) {
  return ask_about_group(client, "policy", group, policies, options);
}

coord_status coord_run_scale(coord_client *client, const char *group, int64_t count,
                             const coord_options *options) {
  struct order order;
  add_text(begin(&order, "scale", 2), group);
  (void)coord_value_add_int(&order.value, count);
  return ask(client, "coord.run", &order, options, NULL);
}

static coord_status need_selector(const char *selector, const char *verb) {
  return selector ? COORD_OK : FAIL(COORD_INVALID, "coord_run_%s needs a selector", verb);
}

coord_status coord_run_stop(coord_client *client, const char *selector,
                            const coord_options *options) {
  struct order order;
  TRY(need_selector(selector, "stop"));
  selector_write(begin(&order, "stop", 2), selector);
  add_options(&order, options, 0);
  return ask(client, "coord.run", &order, options, NULL);
}

coord_status coord_run_restart(coord_client *client, const char *selector, const char *reason,
                               const coord_options *options, coord_value **workers) {
  struct order order;
  TRY(need_selector(selector, "restart"));
  selector_write(begin(&order, "restart", 2), selector);
  add_options(&order, options, 1);
  add_text(&order.value, "reason");
  add_text(&order.value, reason);
  return ask(client, "coord.run", &order, options, workers);
}

static coord_status ask_about(coord_client *client, const char *method, const char *name,
                              const coord_options *options, coord_value **answer) {
  struct order order;
  add_text(begin(&order, method, 1), name);
  return ask(client, "coord.run", &order, options, answer);
}

coord_status coord_run_drain(coord_client *client, const char *host, const coord_options *options,
                             coord_value **workers) {
  struct order order;
  add_text(begin(&order, "drain", 2), host);
  add_options(&order, options, 0);
  return ask(client, "coord.run", &order, options, workers);
}

coord_status coord_run_undrain(coord_client *client, const char *host,
                               const coord_options *options) {
  return ask_about(client, "undrain", host, options, NULL);
}

coord_status coord_run_remove(coord_client *client, const char *group,
                              const coord_options *options) {
  return ask_about(client, "remove", group, options, NULL);
}

coord_status coord_run_spares(coord_client *client, const char *group, const coord_options *options,
                              coord_value **spares) {
  return ask_about(client, "spares", group, options, spares);
}

coord_status coord_run_signal(coord_client *client, const char *selector, const char *name,
                              const coord_options *options) {
  struct order order;
  TRY(need_selector(selector, "signal"));
  selector_write(begin(&order, "signal", 2), selector);
  add_text(&order.value, name);
  return ask(client, "coord.run", &order, options, NULL);
}

coord_status coord_run_control(coord_client *client, const char *selector, const char *command,
                               const coord_value *args, const coord_options *options,
                               coord_value **replies) {
  struct order order;
  TRY(need_selector(selector, "control"));
  selector_write(begin(&order, "control", 4), selector);
  add_text(&order.value, command);
  (void)coord_value_add_value(&order.value, args);
  add_options(&order, options, 1);
  order.has_each = true;
  (void)value_add_text(&order.value, "each");
  (void)coord_value_add_value(&order.value, options_usable(options) ? options->each : NULL);
  return ask(client, "coord.run", &order, options, replies);
}

coord_status coord_run_on(coord_client *client, const char *event, const char *method,
                          const coord_options *options) {
  struct order order;
  add_text(begin(&order, "on", 2), event);
  add_text(&order.value, method);
  return ask(client, "coord.run", &order, options, NULL);
}

coord_status coord_run_load(coord_client *client, const char *name, const char *source,
                            const coord_options *options, coord_value **value) {
  struct order order;
  if (!name || !source)
    return FAIL(COORD_INVALID, "coord_run_load needs a name and Lua source");
  (void)coord_value_add_map(begin(&order, NULL, 0), 2);
  (void)map_add_text(&order.value, "path", name);
  (void)map_add_text(&order.value, "source", source);
  return ask(client, "coord.load", &order, options, value);
}

coord_status coord_run_finish(coord_client *client, const coord_value *result,
                              const coord_options *options) {
  struct order order;
  (void)coord_value_add_value(begin(&order, "finish", 1), result);
  return ask(client, "coord.run", &order, options, NULL);
}

coord_status coord_run_interrupt(coord_client *client, const coord_options *options) {
  struct order order;
  (void)coord_value_add_nil(begin(&order, NULL, 0));
  return ask(client, "coord.stop", &order, options, NULL);
}
