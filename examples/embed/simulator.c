/* A simulator whose threads are workers: heat spreads round a ring, of which each thread has a
 * stretch. Neighbours trade their edges through a buffer, straight from and into their own arrays.
 * The script sets the physics, and checks that no heat was lost.
 *   simulator simulator.lua [key=value ...] */
#include <coord/coord.h>
#include <coord/lua.h>

#include <pthread.h>
#include <stdio.h>
#include <string.h>

enum { THREADS = 4, CELLS = 16, LEFT = 0, RIGHT = 1 };

#define TRY(call)                                                                                  \
  do {                                                                                             \
    coord_status tried = (call);                                                                   \
    if (tried != COORD_OK)                                                                         \
      return tried;                                                                                \
  } while (0)

struct stretch {
  pthread_t thread;
  const char *address, *token_file;
  int rank;
  double heat[CELLS + 2]; /* the first and the last are the neighbours' edges */
  coord_client *client;
  coord_buffer *edges; /* two slots for each rank */
  coord_barrier *step;
};

static double setting(const struct stretch *stretch, const char *name) {
  coord_item item = {0};
  coord_reader reader = {coord_client_self(stretch->client), 0};
  if (coord_reader_find(&reader, "config") == COORD_OK &&
      coord_reader_find(&reader, name) == COORD_OK)
    coord_reader_next(&reader, &item);
  return item.number;
}

/* Puts a cell in a slot; or waits for a version after `seen` there, and fills the cell with it. */
static coord_status trade(struct stretch *stretch, double *cell, int slot, int64_t seen, bool put) {
  coord_tensor *tensor = NULL;
  coord_value *value = NULL;
  coord_options options = COORD_OPTIONS_INIT;
  TRY(coord_tensor_wrap(COORD_F64, 1, (uint64_t[]){1}, cell, &tensor));
  coord_value_new(&value);
  coord_value_add_tensor(value, tensor);
  options.after = seen;
  options.into = value;
  options.from = "stretch";
  coord_status status = put ? coord_buffer_put(stretch->edges, slot, value, NULL, NULL)
                            : coord_buffer_get(stretch->edges, slot, &options, NULL, NULL);
  coord_value_free(value);
  coord_tensor_free(tensor);
  return status;
}

static coord_status advance(struct stretch *stretch, int64_t done, double rate) {
  double *heat = stretch->heat;
  double before[CELLS + 2];
  int own = 2 * stretch->rank;
  TRY(trade(stretch, &heat[1], own + LEFT, done, true));
  TRY(trade(stretch, &heat[CELLS], own + RIGHT, done, true));
  TRY(trade(stretch, &heat[0], (own + 2 * THREADS - 2) % (2 * THREADS) + RIGHT, done, false));
  TRY(trade(stretch, &heat[CELLS + 1], (own + 2) % (2 * THREADS) + LEFT, done, false));
  memcpy(before, heat, sizeof before);
  for (int i = 1; i <= CELLS; i++)
    heat[i] += rate * (before[i - 1] - 2 * before[i] + before[i + 1]);
  return coord_barrier_wait(stretch->step, NULL, NULL);
}

static coord_status simulate(struct stretch *stretch) {
  coord_client *client = stretch->client;
  TRY(coord_buffer_open(client, "edges", (int64_t)2 * THREADS, NULL, &stretch->edges));
  TRY(coord_barrier_open(client, "step", NULL, 0, NULL, &stretch->step));
  stretch->heat[1] = stretch->rank == 0 ? setting(stretch, "heat") : 0;
  int64_t steps = (int64_t)setting(stretch, "steps");
  for (int64_t done = 0; done < steps; done++)
    TRY(advance(stretch, done, setting(stretch, "rate")));

  coord_value *cells = NULL;
  coord_value_new(&cells);
  coord_value_add_list(cells, CELLS);
  for (int i = 1; i <= CELLS; i++)
    coord_value_add_float(cells, stretch->heat[i]);
  coord_status status = coord_result(client, cells);
  coord_value_free(cells);
  return status;
}

static void *be_a_worker(void *argument) {
  struct stretch *stretch = argument;
  char name[32];
  (void)snprintf(name, sizeof name, "stretch/%d", stretch->rank);
  coord_connect_options options = {.size = sizeof options,
                                   .address = stretch->address,
                                   .token_file = stretch->token_file,
                                   .worker = name};
  if (coord_connect(&options, &stretch->client) != COORD_OK)
    (void)fprintf(stderr, "simulator: %s\n", coord_error_message());
  else if (simulate(stretch) != COORD_OK)
    coord_fail(stretch->client, coord_error_message());
  coord_client_close(stretch->client);
  return NULL;
}

int main(int argc, char **argv) {
  coord_engine *engine = NULL;
  struct stretch stretches[THREADS] = {0};
  coord_lua_options options = {.size = sizeof options, .console = true, .signals = true};
  options.args = argc > 1 ? (const char *const *)argv + 2 : NULL;
  if (coord_engine_new(NULL, &engine) != COORD_OK ||
      coord_lua_load(engine, argc > 1 ? argv[1] : "simulator.lua", &options) != COORD_OK) {
    (void)fprintf(stderr, "simulator: %s\n", coord_error_message());
    coord_engine_free(engine);
    return 2;
  }
  int started = 0;
  for (; started < THREADS; started++) {
    struct stretch *stretch = &stretches[started];
    stretch->rank = started;
    stretch->address = coord_engine_address(engine);
    stretch->token_file = coord_engine_token_file(engine);
    if (pthread_create(&stretch->thread, NULL, be_a_worker, stretch) != 0) {
      coord_run_interrupt(coord_engine_client(engine), NULL);
      break;
    }
  }
  coord_status status = coord_engine_run(engine, NULL);
  for (int i = 0; i < started; i++)
    pthread_join(stretches[i].thread, NULL);
  coord_engine_free(engine);
  return status != COORD_OK;
}
