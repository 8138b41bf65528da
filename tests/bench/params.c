/* A parameter table's server, and its client. */
#include "params.h"

#include <coord/coord.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static coord_client *client;

static void must(coord_status status) {
  require(status == COORD_OK, coord_error_message());
}

static coord_params *open_table(void) {
  coord_params_spec spec = COORD_PARAMS_SPEC_INIT;
  coord_params *params = NULL;
  spec.servers = "server";
  must(coord_connect(NULL, &client));
  must(coord_params_open(client, "table", &spec, NULL, &params));
  return params;
}

static void report_memory(coord_request *request, const coord_value *args, void *data) {
  char line[256];
  FILE *status = fopen("/proc/self/status", "r");
  require(status, "/proc/self/status");
  while (fgets(line, sizeof line, status))
    if (!strncmp(line, "RssAnon:", strlen("RssAnon:")))
      report_seconds(strtod(line + strlen("RssAnon:"), NULL) * 1024 / (double)rounds);
  fclose(status);
  must(coord_request_reply(request, NULL));
}

static void serve(void) {
  coord_params *params = open_table();
  must(coord_handle(client, "memory", report_memory, NULL));
  must(coord_params_serve(params, NULL, NULL));
  coord_client_close(client);
}

static double push_and_pull(coord_params *params) {
  struct workload rows = workload_new();
  uint64_t count = rows.count;
  uint64_t few = count < 100 ? count : 100;
  coord_tensor *keys = NULL;
  coord_tensor *values = NULL;
  coord_tensor *pulled = NULL;
  must(coord_tensor_wrap(COORD_U64, 1, &few, rows.keys, &keys));
  must(coord_params_pull(params, (coord_params_request){.keys = keys}, NULL, NULL, NULL));
  coord_tensor_free(keys); /* the servers have started */
  must(coord_tensor_wrap(COORD_U64, 1, &count, rows.keys, &keys));
  must(coord_tensor_wrap(COORD_F32, 1, &count, rows.values, &values));
  coord_params_request request = {.keys = keys, .values = values};
  double start = seconds();
  must(coord_params_push(params, request, NULL));
  must(coord_params_pull(params, request, NULL, &pulled, NULL));
  double taken = seconds() - start;
  workload_check(rows, coord_tensor_data(pulled));
  coord_tensor_free(keys);
  coord_tensor_free(values);
  coord_tensor_free(pulled);
  return taken;
}

static void finish(coord_params *params) {
  must(coord_object_destroy(params, NULL));
  coord_client_close(client);
}

static void time_it(void) {
  coord_params *params = open_table();
  report_seconds(push_and_pull(params));
  finish(params);
}

static void weigh_it(void) {
  coord_params *params = open_table();
  push_and_pull(params);
  must(coord_call(client, "server/0", "memory", NULL, NULL, NULL));
  finish(params);
}

int main(int argc, char **argv) {
  static const struct work works[] = {
      {"serve", serve}, {"time", time_it}, {"memory", weigh_it}, {NULL, NULL}};
  run_work(argc, argv, works);
  return 0;
}
