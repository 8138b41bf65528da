/* A worker that answers `echo` with its arguments. */
#include <coord/coord.h>

static void echo(coord_request *request, const coord_value *args, void *data) {
  coord_request_reply(request, args);
}

int main(void) {
  coord_client *client = NULL;
  coord_status status = coord_connect(NULL, &client);
  if (status == COORD_OK)
    status = coord_handle(client, "echo", echo, NULL);
  if (status == COORD_OK)
    status = coord_serve(client, NULL);
  coord_client_close(client);
  return status != COORD_OK;
}
