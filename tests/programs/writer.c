/* writer HOW: makes asynchronous calls on the queue `q`, and ends without waiting for them.
 *
 *     close   five puts, and closes its client
 *     exit    the same, and exits with the client open
 *     refused a put on the queue once that is closed
 *     get     a get whose item it does not read
 *     heed    none: it waits for an item until it is stopped, and then saves */
#include <coord/coord.h>

#include <stdio.h>
#include <string.h>

static int heed(coord_client *client, coord_queue *queue, coord_value *one) {
  coord_value_add_int(one, 1);
  while (!coord_client_stopping(client)) {
    coord_store_put(client, "made", one, NULL);
    coord_queue_get(queue, NULL, NULL);
  }
  for (int i = 0; i < 1000; i++) /* a SIGTERM would come meanwhile */
    coord_store_put(client, "made", one, NULL);
  return coord_store_put(client, "saved", one, NULL) || coord_client_close(client);
}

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
  if (!strcmp(argv[1], "heed"))
    return heed(client, queue, item);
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
