/* coord's side of the benchmarks of teams: a worker of the group `w`. */
#include "measure.h"
#include "summands.h"

#include <coord/coord.h>

static coord_client *client;
static coord_team *team;
static coord_barrier *barrier;
static coord_value *payload;
static void *memory;
static long rank, ranks;

static void ok(coord_status status) {
  if (status != COORD_OK)
    require(false, coord_error_message());
}

static void make_payload(coord_dtype dtype, void *elements) {
  coord_tensor *tensor = NULL;
  uint64_t count = bytes / coord_dtype_size(dtype);
  ok(coord_tensor_wrap(dtype, 1, &count, memory = elements, &tensor));
  ok(coord_value_add_tensor(payload, tensor));
  coord_tensor_free(tensor);
}

static void allreduce_round(long number) {
  summands_mark(memory, rank, number);
  ok(coord_team_allreduce(team, payload, "sum", NULL));
  summands_check(memory, ranks, number);
}

static void allreduce(void) {
  make_payload(COORD_F32, summands_new());
  measure(allreduce_round, rank == 0);
}

static void receive_from(long peer, long number) {
  ok(coord_team_recv(team, peer, payload, NULL));
  pages_check(memory, bytes, number);
}

static void one_way(long number) {
  if (rank == 0) {
    pages_mark(memory, bytes, number);
    ok(coord_team_send(team, 1, payload, NULL));
  } else {
    receive_from(0, number);
  }
}

static void echo_round(long number) {
  one_way(number);
  if (rank == 0)
    receive_from(1, number);
  else
    ok(coord_team_send(team, 0, payload, NULL));
}

static void echoes(void) {
  make_payload(COORD_U8, pages_new(bytes));
  measure(echo_round, rank == 0);
}

static void bulk_round(long number) {
  one_way(number);
  ok(coord_barrier_wait(barrier, NULL, NULL));
}

static void bulk(void) {
  make_payload(COORD_U8, pages_new(bytes));
  ok(coord_barrier_open(client, "all", NULL, 0, NULL, &barrier));
  measure(bulk_round, rank == 0);
}

int main(int argc, char **argv) {
  static const struct work works[] = {
      {"allreduce", allreduce}, {"echo", echoes}, {"bulk", bulk}, {NULL, NULL}};
  ok(coord_connect(NULL, &client));
  ok(coord_value_new(&payload));
  ok(coord_team_open(client, NULL, NULL, &team));
  rank = coord_team_rank(team);
  ranks = coord_team_size(team);
  run_work(argc, argv, works);
  coord_value_free(payload);
  coord_client_close(client);
  return 0;
}
