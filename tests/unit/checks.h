/* cmocka, and checks on statuses that show the message. */
#ifndef TESTS_CHECKS_H
#define TESTS_CHECKS_H

#include <coord/status.h>

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

/* Checks that `call` returns `expected`, with a message that holds `words`. */
#define FAILS(call, expected, words)                                                               \
  do {                                                                                             \
    coord_status checked = (call);                                                                 \
    if (checked != (expected) || !strstr(coord_error_message(), words))                            \
      fail_msg("%s gave %s: %s", #call, coord_status_name(checked),                                \
               checked ? coord_error_message() : "no error");                                      \
  } while (0)

#define OK(call) FAILS(call, COORD_OK, "")

/* xorshift64, for seeded property tests. */
static inline uint64_t draw(uint64_t *seed) {
  *seed ^= *seed << 13;
  *seed ^= *seed >> 7;
  return *seed ^= *seed << 17;
}

#endif
