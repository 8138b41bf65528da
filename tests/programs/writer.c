/* writer HOW: makes asynchronous calls on the queue `q`, and ends without waiting for them.
 *
 *     close   five puts, and closes its client
 *     exit    the same, and exits with the client open
 *     refused a put on the queue once that is closed
 *     get     a get whose item it does not read */
#include <coord/coord.h>

#include <stdio.h>
#include <string.h>

int main(int argc, char **argv) {
  coord_client *client = NULL;
  coord_queue *queue = NULL;
  coord_value *item = NULL;
  coord_op *op = NULL;
  coord_options options = COORD_OPTIONS_INIT;
  int64_t size = 0;
  options.async = &op;
  if (argc < 2 || coord_connect(NULL, &client) || coord_value_new(&item) ||
      coord_queue_open(client, "q", 1, NULL, &queue))
    return 2;
  if (!strcmp(argv[1], "refused") && coord_queue_close(queue, NULL))
    return 2;
  if (!strcmp(argv[1], "get")) {
    coord_value_add_nil(item);
    if (coord_queue_get(queue, &options, NULL) || coord_wait(&op, 1, 1, INFINITY))
      return 2;
  } else {
    for (int i = 1; i <= 5; i++) {
      coord_value_clear(item);
      if (coord_value_add_int(item, i) || coord_queue_put(queue, item, &options))
        return 2;
      coord_op_free(op);
    }
  }
  if (coord_queue_size(queue, NULL, &size) || coord_store_put(client, "made", item, NULL))
    return 2;
  coord_value_free(item);
  if (strcmp(argv[1], "exit") != 0)
    printf("closing gave %s\n", coord_status_name(coord_client_close(client)));
  return 0;
}
