/* A member of a team, through every call of <coord/team.h>. With "exit" it ends without closing its
 * client. Its result is the sum of the ranks. */
#include <coord/coord.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { LENGTH = 300001 };

static float numbers[LENGTH];

static void require(bool right, const char *what) {
  if (!right) {
    (void)fprintf(stderr, "%s: %s\n", what, coord_error_message());
    _exit(1);
  }
}

#define OK(call) require((call) == COORD_OK, #call)

static void fill(int64_t number) {
  for (size_t i = 0; i < LENGTH; i++)
    numbers[i] = (float)number;
}

static void expect(const void *data, int64_t number) {
  for (size_t i = 0; i < LENGTH; i++)
    require(((const float *)data)[i] == (float)number, "an element is wrong");
}

static void gather(coord_team *team, const coord_value *tensors) {
  coord_value *list = NULL;
  coord_item item;
  OK(coord_team_allgather(team, tensors, NULL, &list));
  coord_reader reader = {list, 0};
  OK(coord_reader_next(&reader, &item));
  for (int64_t rank = 0; rank < coord_team_size(team); rank++) {
    OK(coord_reader_next(&reader, &item));
    expect(item.data, rank);
  }
  coord_value_free(list);
}

int main(int argc, char **argv) {
  coord_client *client = NULL;
  coord_team *team = NULL;
  coord_tensor *tensor = NULL;
  coord_value *tensors = NULL;
  coord_value *result = NULL;
  OK(coord_connect(NULL, &client));
  OK(coord_team_open(client, NULL, NULL, &team));
  OK(coord_tensor_wrap(COORD_F32, 1, &(uint64_t){LENGTH}, numbers, &tensor));
  OK(coord_value_new(&tensors));
  OK(coord_value_add_tensor(tensors, tensor));
  int64_t rank = coord_team_rank(team);
  int64_t size = coord_team_size(team);
  int64_t sum = size * (size - 1) / 2;
  require(coord_team_rank(NULL) == -1, "a null team has a rank");
  require(coord_team_send(team, 0, NULL, NULL) == COORD_INVALID, "nothing was sent");
  require(coord_team_recv(team, 0, NULL, NULL) == COORD_INVALID, "nothing was filled");
  OK(coord_value_new(&result));
  OK(coord_value_add_float(result, (double)sum));
  OK(coord_result(client, result));

  fill(rank);
  gather(team, tensors);
  OK(coord_team_send(team, (rank + 1) % size, tensors, NULL));
  OK(coord_team_recv(team, (rank + size - 1) % size, tensors, NULL));
  expect(numbers, (rank + size - 1) % size);
  OK(coord_team_broadcast(team, tensors, 0, NULL));
  expect(numbers, size - 1);
  fill(rank);
  OK(coord_team_allreduce(team, tensors, NULL, NULL));
  expect(numbers, sum);
  if (argc > 1 && !strcmp(argv[1], "exit"))
    _exit(0);
  OK(coord_team_leave(team, NULL));
  coord_value_free(result);
  coord_value_free(tensors);
  coord_tensor_free(tensor);
  coord_client_close(client);
  return 0;
}
