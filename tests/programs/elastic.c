/* A member of an elastic team of three, through every elastic call of <coord/team.h>. The first
 * attempt of rank 1 is killed in the second step. Its result is the number of steps. */
#include "member.h"

#include <signal.h>

enum { LENGTH = 100001, LEAST_STEPS = 3 };

static float state[LENGTH], gradient[LENGTH];

static size_t length_of(coord_status (*give)(coord_team *, coord_value **)) {
  coord_value *list = NULL;
  coord_item item;
  OK(give(team, &list));
  OK(coord_reader_next(&(coord_reader){list, 0}, &item));
  coord_value_free(list);
  return item.size;
}

static void attend_briefly(void) {
  coord_op *attending = NULL;
  coord_options options = COORD_OPTIONS_INIT;
  options.async = &attending;
  OK(coord_team_attend(team, &options));
  coord_op_cancel(attending);
  (void)coord_op_wait(attending);
  coord_op_free(attending);
}

static void take_step(const coord_value *gradients, bool is_doomed) {
  bool committed = false;
  for (size_t i = 0; i < LENGTH; i++)
    gradient[i] = 1;
  attend_briefly();
  coord_status status = coord_team_allreduce(team, gradients, "mean", NULL);
  require(status == (is_doomed ? COORD_PEER_LOST : COORD_OK), "allreduce");
  OK(coord_team_commit(team, true, NULL, &committed));
  require(committed != is_doomed, "commit");
  for (size_t i = 0; committed && i < LENGTH; i++)
    state[i] += gradient[i];
}

int main(void) {
  coord_value *states = NULL;
  coord_value *gradients = NULL;
  int64_t steps = 0;
  int64_t first_epoch = 0;
  const char *attempt = getenv("COORD_ATTEMPT");
  bool is_replacement = attempt && strcmp(attempt, "0") != 0;
  OK(coord_connect(NULL, &client));
  OK(coord_team_open_elastic(client, NULL, 2, 0, NULL, &team));
  OK(coord_value_new(&states));
  OK(coord_value_new(&gradients));
  lend(states, COORD_F32, LENGTH, state);
  lend(gradients, COORD_F32, LENGTH, gradient);
  require(coord_team_epoch(team) == 0 && coord_team_epoch(NULL) == -1, "an epoch before a step");
  for (;;) {
    OK(coord_team_begin(team, states, -1, NULL, &steps));
    rank = coord_team_rank(team);
    size = coord_team_size(team);
    first_epoch = first_epoch || is_replacement ? first_epoch : coord_team_epoch(team);
    require(length_of(coord_team_members) == (size_t)size, "members");
    require(state[0] == (float)steps && state[LENGTH - 1] == (float)steps, "the state");
    bool is_doomed = steps == 1 && coord_team_epoch(team) == first_epoch;
    if (is_doomed && rank == 1)
      (void)raise(SIGKILL);
    if (steps >= LEAST_STEPS && size == 3 && !length_of(coord_team_behind))
      break;
    OK(coord_team_healed(team, NULL));
    take_step(gradients, is_doomed);
  }
  coord_value_clear(states);
  OK(coord_value_add_int(states, steps));
  OK(coord_result(client, states));
  coord_value_free(states);
  coord_value_free(gradients);
  coord_client_close(client);
  return 0;
}
