/* A null pointer, a wrong size or a call from the wrong state is a status with a message. */
#include "host.h"

#include <coord/bind.h>

#include <lauxlib.h>

#define REFUSED(call) FAILS(call, COORD_INVALID, " ")

static const coord_cells no_cells = {NULL, 1, NULL, 1};

static void ignore_call(coord_request *request, const coord_value *args, void *data) {
}

static void ignore_op(coord_op *op, void *data) {
}

static void engines_and_clients_refuse_null(void **state) {
  coord_client *client = NULL;
  int descriptor = 0;
  REFUSED(coord_engine_new(NULL, NULL));
  REFUSED(coord_engine_step(NULL, 0));
  REFUSED(coord_engine_run(NULL, NULL));
  REFUSED(coord_engine_descriptor(NULL, &descriptor));
  REFUSED(coord_engine_attach(NULL, NULL, NULL, NULL));
  REFUSED(coord_script_set(NULL, NULL));
  REFUSED(coord_lua_load(NULL, NULL, NULL));
  REFUSED(coord_lua_open(NULL, NULL));
  REFUSED(coord_connect(NULL, NULL));
  REFUSED(coord_connect(&(coord_connect_options){.size = sizeof(coord_connect_options)}, &client));
  FAILS(coord_connect(NULL, &client), COORD_NOT_FOUND, "not started by coord");
  OK(coord_engine_free(NULL));
  OK(coord_client_close(NULL));
  coord_engine_detach(NULL);
  assert_true(coord_engine_ended(NULL) && !coord_lua_launched(2, NULL));
  assert_true(!coord_engine_client(NULL) && !coord_client_engine(NULL) && !coord_client_self(NULL));
  assert_string_equal(coord_engine_address(NULL), "");
  assert_string_equal(coord_engine_token_file(NULL), "");
  assert_string_equal(coord_client_name(NULL), "");
}

static void operations_refuse_null(void **state) {
  REFUSED(coord_wait(NULL, 1, 1, 0));
  REFUSED(coord_op_wait(NULL));
  REFUSED(coord_op_then(NULL, ignore_op, NULL));
  REFUSED(coord_op_start(NULL, NULL, NULL));
  REFUSED(coord_op_results(NULL, NULL));
  REFUSED(coord_request_reply(NULL, NULL));
  REFUSED(coord_request_fail(NULL, NULL));
  REFUSED(coord_object_destroy(NULL, NULL));
  coord_op_cancel(NULL);
  coord_op_free(NULL);
  coord_object_close(NULL);
  assert_true(!coord_op_ready(NULL) && !coord_op_value(NULL) && !coord_op_object(NULL));
  assert_true(!coord_op_notify(NULL, 1) && !coord_client_next(NULL, 0));
}

static void values_and_tensors_refuse_null(void **state) {
  coord_item item;
  coord_tensor *tensor = NULL;
  coord_value **value = kept();
  REFUSED(coord_value_new(NULL));
  REFUSED(coord_value_copy(NULL, NULL));
  REFUSED(coord_value_add_nil(NULL));
  REFUSED(coord_value_add_bool(NULL, true));
  REFUSED(coord_value_add_int(NULL, 1));
  REFUSED(coord_value_add_float(NULL, 1));
  REFUSED(coord_value_add_string(NULL, "a", 1));
  REFUSED(coord_value_add_list(NULL, 1));
  REFUSED(coord_value_add_map(NULL, 1));
  REFUSED(coord_value_add_value(NULL, NULL));
  REFUSED(coord_value_add_tensor(NULL, NULL));
  REFUSED(coord_value_lend(NULL, COORD_TYPE_BYTES, "a", 1));
  REFUSED(coord_reader_next(NULL, &item));
  REFUSED(coord_reader_next(&(coord_reader){integer(1), 0}, NULL));
  REFUSED(coord_reader_skip(NULL));
  REFUSED(coord_reader_find(NULL, "key"));
  REFUSED(coord_reader_find(&(coord_reader){map_of("a", "b", NULL), 0}, NULL));
  REFUSED(coord_reader_tensor(NULL, &tensor));
  OK(coord_value_new(value));
  REFUSED(coord_value_add_bytes(*value, NULL, 4));
  coord_value_clear(*value);
  REFUSED(coord_value_add_tensor(*value, NULL));
  REFUSED(coord_tensor_new(COORD_F32, 1, NULL, &tensor));
  REFUSED(coord_tensor_new(COORD_F32, 1, (uint64_t[]){1}, NULL));
  REFUSED(coord_tensor_wrap(COORD_F32, 1, (uint64_t[]){1}, NULL, &tensor));
  REFUSED(coord_tensor_edit(NULL, NULL));
  REFUSED(coord_tensor_fill(NULL, coord_scalar_int(1)));
  REFUSED(coord_tensor_copy(NULL, NULL));
  REFUSED(coord_tensor_sum(NULL, NULL));
  coord_value_clear(NULL);
  coord_value_free(NULL);
  coord_tensor_free(NULL);
}

/* Every call on an object, given one that is null or of another kind, or wrong options. */
static void assert_methods_refuse(coord_object *object, const coord_options *options) {
  REFUSED(coord_barrier_wait(object, options, NULL));
  REFUSED(coord_barrier_leave(object, options));
  REFUSED(coord_flags_set(object, no_cells, options));
  REFUSED(coord_flags_clear(object, no_cells, options));
  REFUSED(coord_flags_get(object, no_cells, options, NULL));
  REFUSED(coord_flags_wait(object, no_cells, options, NULL));
  REFUSED(coord_flags_take(object, no_cells, options, NULL));
  REFUSED(coord_counters_add(object, 0, 1, options, NULL));
  REFUSED(coord_counters_set(object, 0, 1, options));
  REFUSED(coord_counters_get(object, 0, options, NULL));
  REFUSED(coord_counters_min(object, options, NULL));
  REFUSED(coord_counters_wait_min(object, 1, options, NULL));
  REFUSED(coord_buffer_put(object, 0, NULL, options, NULL));
  REFUSED(coord_buffer_get(object, 0, options, NULL, NULL));
  REFUSED(coord_queue_put(object, NULL, options));
  REFUSED(coord_queue_get(object, options, NULL));
  REFUSED(coord_queue_size(object, options, NULL));
  REFUSED(coord_queue_close(object, options));
  REFUSED(coord_queue_lease(object, options, NULL, NULL));
  REFUSED(coord_queue_ack(object, 1, options));
  REFUSED(coord_queue_release(object, 1, options));
  REFUSED(coord_gossip_mix(object, NULL, options, NULL));
  REFUSED(coord_gossip_leave(object, options));
}

/* Every call that takes a name. */
static void assert_named_calls_refuse(coord_client *client, const char *name,
                                      const coord_options *options) {
  REFUSED(coord_barrier_open(client, name, NULL, 2, options, NULL));
  REFUSED(coord_flags_open(client, name, 1, 1, false, options, NULL));
  REFUSED(coord_counters_open(client, name, 1, options, NULL));
  REFUSED(coord_buffer_open(client, name, 1, options, NULL));
  REFUSED(coord_queue_open(client, name, 1, options, NULL));
  REFUSED(coord_gossip_open(client, name, NULL, -1, options, NULL));
  REFUSED(coord_store_put(client, name, NULL, options));
  REFUSED(coord_store_get(client, name, options, NULL));
  REFUSED(coord_store_wait(client, name, options, NULL));
  REFUSED(coord_store_add(client, name, 1, options, NULL));
  REFUSED(coord_store_cas(client, name, NULL, NULL, options, NULL));
  REFUSED(coord_store_delete(client, name, options, NULL));
  REFUSED(coord_call(client, name, name, NULL, options, NULL));
  REFUSED(coord_call_all(client, name, name, NULL, options, NULL));
  REFUSED(coord_run_start(client, name, NULL, options));
  REFUSED(coord_run_stop(client, name, options));
  REFUSED(coord_run_signal(client, name, name, options));
  REFUSED(coord_run_control(client, name, name, NULL, options, NULL));
  REFUSED(coord_run_on(client, name, name, options));
  REFUSED(coord_run_load(client, name, name, options, NULL));
}

static void assert_other_calls_refuse(coord_client *client, const coord_options *options) {
  REFUSED(coord_store_list(client, "", options, NULL));
  REFUSED(coord_store_watch(client, "", options, NULL));
  REFUSED(coord_serve(client, options));
  REFUSED(coord_sleep(client, 0, options));
  REFUSED(coord_run_wait(client, NULL, options, NULL));
  REFUSED(coord_run_wait_ready(client, NULL, options, NULL));
  REFUSED(coord_run_workers(client, NULL, options, NULL));
  REFUSED(coord_run_hosts(client, options, NULL));
  REFUSED(coord_run_scale(client, "group", 1, options));
  REFUSED(coord_run_restart(client, "group", NULL, options, NULL));
  REFUSED(coord_run_drain(client, "host", options, NULL));
  REFUSED(coord_run_undrain(client, "host", options));
  REFUSED(coord_run_remove(client, "group", options));
  REFUSED(coord_run_spares(client, "group", options, NULL));
  REFUSED(coord_run_policy(client, "group", NULL, options));
  REFUSED(coord_run_finish(client, NULL, options));
  REFUSED(coord_run_interrupt(client, options));
}

static void primitives_refuse_null_and_the_wrong_kind(void **state) {
  coord_engine *engine = start(OPTIONS());
  coord_client *client = coord_engine_client(engine);
  coord_watch *watch = NULL;
  coord_flags *flags = NULL;
  OK(coord_store_watch(client, "", NULL, &watch));
  OK(coord_flags_open(client, "flags", 1, 1, false, NULL, &flags));
  assert_methods_refuse(NULL, NULL);
  assert_methods_refuse(watch, NULL);
  assert_named_calls_refuse(NULL, "name", NULL);
  assert_named_calls_refuse(client, NULL, NULL);
  assert_other_calls_refuse(NULL, NULL);
  REFUSED(coord_flags_set(flags, no_cells, NULL));
  REFUSED(coord_watch_next(flags, NULL, NULL));
  REFUSED(coord_handle(NULL, "method", ignore_call, NULL));
  REFUSED(coord_handle(client, NULL, ignore_call, NULL));
  REFUSED(coord_handle(client, "method", NULL, NULL));
  REFUSED(coord_metric(client, NULL, 1, 1));
  REFUSED(coord_progress(NULL));
  REFUSED(coord_result(NULL, NULL));
  REFUSED(coord_ready(NULL));
  REFUSED(coord_fail(NULL, NULL));
  OK(coord_engine_free(engine));
}

static void a_wrong_size_or_time_is_refused(void **state) {
  coord_engine *engine = start(OPTIONS());
  coord_engine *other = NULL;
  coord_client *client = coord_engine_client(engine);
  coord_queue *queue = NULL;
  coord_options wrong[] = {{.size = 8}, {.size = sizeof *wrong + 8}, *WITHIN(-1), *WITHIN(NAN)};
  OK(coord_queue_open(client, "queue", 1, NULL, &queue));
  for (size_t i = 0; i < sizeof wrong / sizeof *wrong; i++) {
    assert_methods_refuse(queue, &wrong[i]);
    assert_named_calls_refuse(client, "name", &wrong[i]);
    assert_other_calls_refuse(client, &wrong[i]);
  }
  REFUSED(coord_engine_step(engine, NAN));
  FAILS(coord_engine_new(&(coord_engine_options){0}, &other), COORD_INVALID, "`size`");
  REFUSED(coord_engine_new(
      &(coord_engine_options){.size = sizeof(coord_engine_options), .transport = 9}, &other));
  FAILS(coord_connect(&(coord_connect_options){.run_dir = "run"}, &client), COORD_INVALID,
        "`size`");
  FAILS(coord_lua_load(engine, NULL, &(coord_lua_options){0}), COORD_INVALID, "`size`");
  OK(coord_engine_free(engine));
}

static void misbehave(coord_request *request, const coord_value *args, void *engine) {
  FAILS(coord_engine_free(engine), COORD_INVALID, "inside one of its callbacks");
  OK(coord_request_reply(request, NULL));
}

static coord_engine *engine_of_module;

static int open_misbehaving(lua_State *L) {
  lua_pushboolean(L, coord_engine_run(engine_of_module, NULL) == COORD_INVALID &&
                         coord_engine_free(engine_of_module) == COORD_INVALID);
  return 1;
}

static void a_call_from_the_wrong_state_is_refused(void **state) {
  static const coord_lua_module modules[] = {{"misbehaving", open_misbehaving}, {NULL, NULL}};
  coord_engine *engine = engine_of_module = new_engine();
  coord_client *client = coord_engine_client(engine);
  FAILS(coord_engine_run(engine, NULL), COORD_INVALID, "no script");
  FAILS(coord_client_close(client), COORD_INVALID, "engine's own");
  OK(coord_handle(client, "misbehave", misbehave, engine));
  OK(coord_call(client, "main", "misbehave", NULL, NULL, NULL));
  REFUSED(coord_lua_load(engine, NULL,
                         OPTIONS(.modules = (coord_lua_module[]){{"m", NULL}, {NULL, NULL}})));
  OK(coord_lua_load(
      engine, NULL,
      OPTIONS(.modules = modules, .source = "local coord = require 'coord' local early = require "
                                            "'misbehaving' package.loaded.misbehaving = nil "
                                            "return coord.experiment { main = function() return "
                                            "early and require 'misbehaving' end }")));
  assert_true(item_at(finish(engine, COORD_OK, ""), "result").boolean);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      HOST_TEST(engines_and_clients_refuse_null),
      HOST_TEST(operations_refuse_null),
      HOST_TEST(values_and_tensors_refuse_null),
      HOST_TEST(primitives_refuse_null_and_the_wrong_kind),
      HOST_TEST(a_wrong_size_or_time_is_refused),
      HOST_TEST(a_call_from_the_wrong_state_is_refused),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
