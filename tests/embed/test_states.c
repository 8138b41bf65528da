/* The host's Lua: its modules, its own states, and itself as the program of its workers. */
#include "host.h"

#include <lauxlib.h>
#include <lualib.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>

static int open_answer(lua_State *L) {
  lua_pushinteger(L, 42);
  return 1;
}

static const coord_lua_module modules[] = {{"answer", open_answer}, {NULL, NULL}};

static const char requiring[] =
    SCRIPT("groups = { w = { run = function() return require 'answer' + 1 end } },"
           "main = function() return (require 'answer') end");

static lua_State *new_state(void) {
  lua_State *L = luaL_newstate();
  luaL_openlibs(L);
  return L;
}

static void run_lua(lua_State *L, const char *code) {
  if (luaL_dostring(L, code))
    fail_msg("%s", luaL_tolstring(L, -1, NULL));
}

static void a_host_that_is_its_own_executable_has_its_modules_in_workers(void **state) {
  const coord_value *result =
      finish(start(OPTIONS(.source = requiring, .modules = modules, .executable = COORD_LUA_SELF)),
             COORD_OK, "");
  assert_int_equal(item_at(result, "result").integer, 42);
  assert_int_equal(item_at(result, "workers.0.result").integer, 43);
}

static void the_workers_of_any_other_host_lack_them(void **state) {
  finish(start(OPTIONS(.source = requiring, .modules = modules)), COORD_REMOTE,
         "module 'answer' not found");
}

static void a_host_that_forgets_its_workers_is_told_so(void **state) {
  setenv("FORGETFUL", "1", 1);
  coord_engine *engine = start(OPTIONS(.executable = COORD_LUA_SELF));
  unsetenv("FORGETFUL");
  finish(engine, COORD_REMOTE, "must begin by asking coord_lua_launched");
}

static void a_script_runs_in_the_hosts_state_and_gives_it_back(void **state) {
  lua_State *L = new_state();
  run_lua(L, "given = 5 before = { print, io.write, io.stdout.write, os.exit }");
  const coord_lua_options *options =
      OPTIONS(.source = SCRIPT("main = function() made = given + 1 end"), .state = L);
  finish(start(options), COORD_OK, "");
  assert_int_equal(lua_gettop(L), 0);
  run_lua(L, "assert(made == 6)"
             "for i, now in ipairs { print, io.write, io.stdout.write, os.exit } do"
             "  assert(now == before[i]) end");
  coord_engine *engine = new_engine();
  FAILS(coord_lua_load(engine, NULL, options), COORD_EXISTS, "attached to a run already");
  OK(coord_engine_free(engine));
  lua_close(L);
}

static void a_state_takes_another_script_after_one_that_was_refused(void **state) {
  lua_State *L = new_state();
  coord_engine *engine = new_engine();
  FAILS(coord_lua_load(engine, NULL, OPTIONS(.source = "return 1", .state = L)), COORD_INVALID,
        "no experiment");
  OK(coord_lua_load(engine, NULL,
                    OPTIONS(.source = SCRIPT("main = function() return 2 end"), .state = L)));
  lua_gc(L, LUA_GCCOLLECT);
  assert_int_equal(item_at(finish(engine, COORD_OK, ""), "result").integer, 2);
  lua_close(L);
}

static void closing_the_state_of_a_live_run_ends_that(void **state) {
  lua_State *L = new_state();
  coord_engine *engine = start(OPTIONS(.state = L));
  lua_close(L);
  finish(engine, COORD_CLOSED, "Lua state was closed");
  assert_true(wait(NULL) > 0); /* its agent has lost the run, and ends */
  OK(coord_engine_free(start(OPTIONS())));
}

static void a_state_with_no_client_has_tensors_and_no_run(void **state) {
  lua_State *L = luaL_newstate();
  FAILS(coord_lua_open(L, NULL), COORD_INVALID, "luaL_openlibs");
  luaL_openlibs(L);
  OK(coord_lua_open(L, NULL));
  assert_int_equal(lua_gettop(L), 0);
  run_lua(L, "local coord = require 'coord' assert(coord.tensor('f32', { 3 }):fill(2):sum() == 6)"
             "local _, problem = pcall(coord.sleep, 0) assert(problem.code == 'invalid')");
  lua_close(L);
}

static void double_it(coord_request *request, const coord_value *args, void *data) {
  OK(coord_request_reply(request, integer(2 * item_at(args, "").integer)));
}

static void a_state_makes_its_calls_as_the_client_that_it_is_lent(void **state) {
  lua_State *L = new_state();
  lua_State *other = new_state();
  coord_engine *engine = new_engine();
  coord_client *client = coord_engine_client(engine);
  coord_value **value = kept();
  OK(coord_handle(client, "double", double_it, NULL));
  OK(coord_lua_open(L, client));
  FAILS(coord_lua_open(other, client), COORD_EXISTS, "already");
  run_lua(L, "coord = require 'coord' assert(coord.self().name == 'main')"
             "queue = coord.queue('q', { capacity = 1 })"
             "local task = coord.spawn(function() queue:put(coord.call('main', 'double', 4)) end)"
             "coord.store:put('got', queue:get()) task:wait()"
             "pending = queue:get { async = true }");
  OK(coord_store_get(client, "got", NULL, value));
  assert_int_equal(item_at(*value, "").integer, 8);

  lua_close(L);
  OK(coord_lua_open(other, client));
  run_lua(other,
          "coord = require 'coord' queue = coord.queue('q') assert(coord.store:get('got') == 8)");
  OK(coord_engine_free(engine));
  run_lua(other, "local _, problem = pcall(queue.size, queue) assert(problem.code == 'closed')");
  lua_close(other);
}

static int forget_workers(void) {
  coord_engine *engine = NULL;
  coord_lua_options options = {.size = sizeof options, .executable = "false"};
  if (coord_engine_new(NULL, &engine) != COORD_OK ||
      coord_lua_load(engine, NULL, &options) != COORD_OK)
    puts(coord_error_message());
  coord_engine_free(engine);
  return 1;
}

int main(int argc, char **argv) {
  if (getenv("FORGETFUL"))
    return forget_workers();
  if (coord_lua_launched(argc, argv))
    return coord_lua_main(argc, argv, modules);
  const struct CMUnitTest tests[] = {
      HOST_TEST(a_host_that_is_its_own_executable_has_its_modules_in_workers),
      HOST_TEST(the_workers_of_any_other_host_lack_them),
      HOST_TEST(a_host_that_forgets_its_workers_is_told_so),
      HOST_TEST(a_script_runs_in_the_hosts_state_and_gives_it_back),
      HOST_TEST(a_state_takes_another_script_after_one_that_was_refused),
      HOST_TEST(a_state_with_no_client_has_tensors_and_no_run),
      HOST_TEST(a_state_makes_its_calls_as_the_client_that_it_is_lent),
      HOST_TEST(closing_the_state_of_a_live_run_ends_that),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
