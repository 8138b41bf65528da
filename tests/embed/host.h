/* What the tests that are host programs share. Each test runs in an empty folder of its own. */
#ifndef TESTS_HOST_H
#define TESTS_HOST_H

#include "checks.h"

#include <coord/coord.h>
#include <coord/lua.h>

int enter_folder(void **state);
int leave_folder(void **state);

#define HOST_TEST(name) cmocka_unit_test_setup_teardown(name, enter_folder, leave_folder)

/* A script, given the fields of its experiment. */
#define SCRIPT(fields) "local coord = require 'coord' return coord.experiment { " fields " }"

/* The options of a run in the folder "run". */
#define OPTIONS(...)                                                                               \
  (&(coord_lua_options){.size = sizeof(coord_lua_options), .run_dir = "run", __VA_ARGS__})

#define WITHIN(seconds) (&(coord_options){.size = sizeof(coord_options), .timeout = (seconds)})
#define ASYNC(op)                                                                                  \
  (&(coord_options){.size = sizeof(coord_options), .timeout = INFINITY, .async = (op)})

coord_engine *new_engine(void);

/* A new engine, with the run of the options' source. */
coord_engine *start(const coord_lua_options *options);

/* Lets the run go to its end, which must be `expected`, and frees the engine. Returns result.json's
 * content, which is valid until the next call. */
const coord_value *finish(coord_engine *engine, coord_status expected, const char *words);

/* The item at a path such as "workers.0.state". */
coord_item item_at(const coord_value *value, const char *path);
void assert_text_at(const coord_value *value, const char *path, const char *expected);

/* Values that are valid until the test ends. A map's words are keys and texts in turn, with NULL
 * last; "true" and a number stand for themselves. */
const coord_value *integer(int64_t number);
const coord_value *map_of(const char *key, ...);

/* Frees the value when the test ends. */
coord_value **kept(void);

/* How many entries a folder has. */
int count_entries(const char *folder);

#endif
