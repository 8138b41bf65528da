/* Teams for C. */
#include "api/api.h"

static coord_status open_team(coord_client *client, const char *selector,
                              coord_arg args[COORD_MAX_PARAMS], const coord_options *options,
                              coord_team **team) {
  coord_value chosen;
  struct draft draft;
  value_begin(&chosen, &draft);
  selector_write(&chosen, selector ? selector : "");
  args[0] = (coord_arg){selector != NULL, .value = &chosen};
  coord_status status = perform(client, OP_TEAM_OPEN, NULL, args, options, OUTPUTS(.object = team));
  value_drop(&chosen);
  return status;
}

coord_status coord_team_open(coord_client *client, const char *selector,
                             const coord_options *options, coord_team **team) {
  return open_team(client, selector, ARGS(0), options, team);
}

coord_status coord_team_open_elastic(coord_client *client, const char *selector, int64_t min_size,
                                     double step_timeout, const coord_options *options,
                                     coord_team **team) {
  return open_team(client, selector,
                   ARGS({0}, INT(true), {min_size != 0, .integer = min_size},
                        {step_timeout != 0, .number = step_timeout}),
                   options, team);
}

static int64_t number_of(coord_team *team, enum opcode code) {
  int64_t number = -1;
  (void)perform(NULL, code, team, ARGS(0), NULL, OUTPUTS(.integer = &number));
  return number;
}

int64_t coord_team_rank(coord_team *team) {
  return number_of(team, OP_TEAM_RANK);
}

int64_t coord_team_size(coord_team *team) {
  return number_of(team, OP_TEAM_SIZE);
}

coord_status coord_team_allreduce(coord_team *team, const coord_value *tensors, const char *op,
                                  const coord_options *options) {
  if (team && !options)
    return team_allreduce_blocking(team, tensors, op);
  return perform(NULL, OP_TEAM_ALLREDUCE, team, ARGS(VALUE(tensors), NAME(op)), options,
                 OUTPUTS(0));
}

coord_status coord_team_broadcast(coord_team *team, const coord_value *tensors, int64_t root,
                                  const coord_options *options) {
  return perform(NULL, OP_TEAM_BROADCAST, team, ARGS(VALUE(tensors), INT(root)), options,
                 OUTPUTS(0));
}

coord_status coord_team_allgather(coord_team *team, const coord_value *tensors,
                                  const coord_options *options, coord_value **list) {
  return perform(NULL, OP_TEAM_ALLGATHER, team, ARGS(VALUE(tensors)), options,
                 OUTPUTS(.value = list));
}

coord_status coord_team_send(coord_team *team, int64_t rank, const coord_value *tensors,
                             const coord_options *options) {
  if (team && !options)
    return team_send_blocking(team, rank, tensors);
  return perform(NULL, OP_TEAM_SEND, team, ARGS(INT(rank), VALUE(tensors)), options, OUTPUTS(0));
}

coord_status coord_team_recv(coord_team *team, int64_t rank, const coord_value *tensors,
                             const coord_options *options) {
  if (team && !options)
    return team_recv_blocking(team, rank, tensors);
  return perform(NULL, OP_TEAM_RECV, team, ARGS(INT(rank), VALUE(tensors)), options, OUTPUTS(0));
}

coord_status coord_team_leave(coord_team *team, const coord_options *options) {
  return perform(NULL, OP_TEAM_LEAVE, team, ARGS(0), options, OUTPUTS(0));
}

coord_status coord_team_begin(coord_team *team, const coord_value *state, int64_t step,
                              const coord_options *options, int64_t *steps) {
  return perform(NULL, OP_TEAM_BEGIN, team,
                 ARGS({state != NULL, .value = state}, {step >= 0, .integer = step}), options,
                 OUTPUTS(.integer = steps));
}

coord_status coord_team_commit(coord_team *team, bool vote, const coord_options *options,
                               bool *committed) {
  return perform(NULL, OP_TEAM_COMMIT, team, ARGS(INT(vote)), options,
                 OUTPUTS(.boolean = committed));
}

coord_status coord_team_members(coord_team *team, coord_value **names) {
  return perform(NULL, OP_TEAM_MEMBERS, team, ARGS(0), NULL, OUTPUTS(.value = names));
}

coord_status coord_team_behind(coord_team *team, coord_value **ranks) {
  return perform(NULL, OP_TEAM_BEHIND, team, ARGS(0), NULL, OUTPUTS(.value = ranks));
}

int64_t coord_team_epoch(coord_team *team) {
  return number_of(team, OP_TEAM_EPOCH);
}

coord_status coord_team_healed(coord_team *team, const coord_options *options) {
  return perform(NULL, OP_TEAM_HEALED, team, ARGS(0), options, OUTPUTS(0));
}

coord_status coord_team_attend(coord_team *team, const coord_options *options) {
  return perform(NULL, OP_TEAM_ATTEND, team, ARGS(0), options, OUTPUTS(0));
}
