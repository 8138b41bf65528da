/* Waits for a key that never comes: `getter [thread|loop]`. With `thread` it has another thread
 * meanwhile, and with `loop` it only looks now and then. */
#include <coord/coord.h>

#include <pthread.h>
#include <string.h>
#include <unistd.h>

static void *idle(void *unused) {
  pause();
  return NULL;
}

int main(int argc, char **argv) {
  const char *way = argc > 1 ? argv[1] : "";
  coord_client *client = NULL;
  coord_op *op = NULL;
  pthread_t thread;
  coord_options later = COORD_OPTIONS_INIT;
  later.async = &op;
  if (coord_connect(NULL, &client) != COORD_OK ||
      (!strcmp(way, "thread") && pthread_create(&thread, NULL, idle, NULL)) ||
      coord_store_wait(client, "never", &later, NULL) != COORD_OK)
    return 1;
  while (!strcmp(way, "loop") && !coord_op_ready(op))
    usleep(1000);
  return coord_op_wait(op) != COORD_STOPPED;
}
