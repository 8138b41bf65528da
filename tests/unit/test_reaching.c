/* An agent learns the coordinator's host from its first connection, which may be reset at once. */
#include "checks.h"

#include "os/link/address.h"

#include <errno.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

/* This is how the system answers for a socket that has been reset. */
int __wrap_getpeername(int socket, struct sockaddr *at, socklen_t *size);  // NOLINT
int __wrap_getpeername(int socket, struct sockaddr *at, socklen_t *size) { // NOLINT
  errno = ENOTCONN;
  return -1;
}

static void the_host_that_was_reached_is_known_after_a_reset(void **state) {
  char address[ADDRESS_MAX];
  char reached[HOST_MAX] = "";
  int listener = -1;
  int socket = -1;
  int port = 0;
  OK(socket_listen("127.0.0.2:0", &listener, &port));
  (void)snprintf(address, sizeof address, "127.0.0.2:%d", port);
  OK(socket_reach(address, 30, false, &socket, reached));
  assert_string_equal(reached, "127.0.0.2");
  close(socket);
  close(listener);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(the_host_that_was_reached_is_known_after_a_reset),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
