/* What the programs that count a worker's costs share. They are linked with `--wrap=op_start`. */
#ifndef PROGRAMS_MEMBER_H
#define PROGRAMS_MEMBER_H

#include <coord/bind.h>
#include <coord/coord.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static coord_client *client;
static coord_team *team;
static int64_t rank, size, operations_started;

coord_status __real_op_start(coord_client *owner, const coord_start *start, coord_op **op);
coord_status __wrap_op_start(coord_client *owner, const coord_start *start, coord_op **op);

coord_status __wrap_op_start(coord_client *owner, const coord_start *start, coord_op **op) {
  operations_started++;
  return __real_op_start(owner, start, op);
}

static inline void require(bool right, const char *what) {
  if (!right) {
    (void)fprintf(stderr, "%s: %s\n", what, coord_error_message());
    _exit(1);
  }
}

#define OK(call) require((call) == COORD_OK, #call)

static inline void join(void) {
  (void)setvbuf(stdout, NULL, _IOLBF, 0);
  OK(coord_connect(NULL, &client));
  OK(coord_team_open(client, getenv("TEAM"), NULL, &team));
  rank = coord_team_rank(team);
  size = coord_team_size(team);
}

/* Makes `value` a tensor of that memory. */
static inline coord_value *lend(coord_value *value, coord_dtype dtype, uint64_t count, void *data) {
  coord_tensor *tensor = NULL;
  coord_value_clear(value);
  OK(coord_tensor_wrap(dtype, 1, &count, data, &tensor));
  OK(coord_value_add_tensor(value, tensor));
  coord_tensor_free(tensor);
  return value;
}

#endif
