/* Gives signs of progress in one way until it is stopped: `signs barriers|allreduces|calls`. */
#include "member.h"

int main(int argc, char **argv) {
  coord_barrier *barrier = NULL;
  coord_value *tensors = NULL;
  float number = 0;
  require(argc > 1, "the way");
  join();
  OK(coord_barrier_open(client, "step", NULL, 0, NULL, &barrier));
  OK(coord_value_new(&tensors));
  lend(tensors, COORD_F32, 1, &number);
  for (coord_status status = COORD_OK; status == COORD_OK && !coord_client_noticed(client);)
    status = !strcmp(argv[1], "barriers")     ? coord_barrier_wait(barrier, NULL, NULL)
             : !strcmp(argv[1], "allreduces") ? coord_team_allreduce(team, tensors, NULL, NULL)
                                              : coord_progress(client);
  coord_value_free(tensors);
  return 0;
}
