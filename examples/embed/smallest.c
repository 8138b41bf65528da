/* The smallest host: it gives a script's workers a C function to call, and lets the script run.
 *   smallest smallest.lua */
#include <coord/coord.h>
#include <coord/lua.h>
#include <stdio.h>

static void square(coord_request *request, const coord_value *args, void *data) {
  coord_item number;
  coord_value *answer = NULL;
  coord_reader_next(&(coord_reader){args, 0}, &number);
  coord_value_new(&answer);
  coord_value_add_float(answer, number.number * number.number);
  coord_request_reply(request, answer);
  coord_value_free(answer);
}

int main(int argc, char **argv) {
  coord_engine *engine = NULL;
  coord_lua_options options = {.size = sizeof options, .console = true, .signals = true};
  coord_status status = coord_engine_new(NULL, &engine);
  if (status == COORD_OK)
    status = coord_handle(coord_engine_client(engine), "square", square, NULL);
  if (status == COORD_OK)
    status = coord_lua_load(engine, argc > 1 ? argv[1] : "smallest.lua", &options);
  if (status == COORD_OK)
    status = coord_engine_run(engine, NULL);
  else
    (void)fprintf(stderr, "smallest: %s\n", coord_error_message());
  coord_engine_free(engine);
  return status != COORD_OK;
}
