/* attach ADDRESS [TOKEN_FILE]: joins a run as a guest, and prints how that went. */
#include <coord/coord.h>

#include <stdio.h>

int main(int argc, char **argv) {
  if (argc < 2)
    return 2;
  coord_client *client = NULL;
  coord_connect_options options = {sizeof options, .address = argv[1], .token_file = argv[2]};
  coord_status status = coord_connect(&options, &client);
  if (status != COORD_OK) {
    printf("%s: %s\n", coord_status_name(status), coord_error_message());
    return 1;
  }
  printf("attached as %s\n", coord_client_name(client));
  coord_client_close(client);
  return 0;
}
