/* The descriptor that an application's loop watches follows the events of the engine's loop. */
#include "checks.h"

#include "os/loop.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

static void ignore(evutil_socket_t descriptor, short what, void *argument) {
}

static bool is_readable(int descriptor) {
  return poll(&(struct pollfd){descriptor, POLLIN, 0}, 1, 0) == 1;
}

static void it_is_readable_exactly_while_a_watched_event_is_ready(void **state) {
  struct os os = {0};
  int pair[2];
  int descriptor = -1;
  assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), 0);
  OK(loop_open(&os));
  struct event *earlier = os_watch(&os, pair[0], EV_READ, ignore, NULL);
  OK(os_descriptor(&os, &descriptor));
  assert_false(is_readable(descriptor));

  struct event *writer = os_watch(&os, pair[0], EV_WRITE, ignore, NULL);
  assert_true(is_readable(descriptor));
  os_unwatch(&os, writer, -1);
  assert_false(is_readable(descriptor));

  assert_int_equal(write(pair[1], "x", 1), 1);
  assert_true(is_readable(descriptor));
  struct event *later = os_watch(&os, pair[0], EV_READ, ignore, NULL);
  os_unwatch(&os, earlier, -1);
  assert_true(is_readable(descriptor));
  assert_true(os_set_watching(&os, later, false));
  assert_false(is_readable(descriptor));
  assert_true(os_set_watching(&os, later, true));
  assert_true(is_readable(descriptor));

  os_unwatch(&os, later, pair[0]);
  assert_false(is_readable(descriptor));
  close(pair[1]);
  loop_close(&os);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(it_is_readable_exactly_while_a_watched_event_is_ready),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
