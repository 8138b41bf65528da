/* Attaches to a run by hand, says who it is, and holds on until its input ends.
 *   visitor RUN_DIR [WORKER] */
#include <coord/coord.h>
#include <stdio.h>

int main(int argc, char **argv) {
  coord_client *client = NULL;
  coord_connect_options options = {
      .size = sizeof options, .run_dir = argv[1], .worker = argc > 2 ? argv[2] : NULL};
  coord_status status = coord_connect(&options, &client);
  if (status != COORD_OK) {
    printf("%s: %s\n", coord_status_name(status), coord_error_message());
    return 1;
  }
  printf("attached as %s\n", coord_client_name(client));
  (void)fflush(stdout);
  while (getchar() != EOF) {
  }
  return coord_client_close(client) != COORD_OK;
}
