/* Failures: a status that is returned, and a message that is kept for the calling thread. */
#ifndef BASE_ERROR_H
#define BASE_ERROR_H

#include <coord/status.h>

enum { ERROR_TEXT_MAX = 2048 };

/* Sets the thread's message. The arguments may include the current one. */
void error_format(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* `return FAIL(COORD_INVALID, "...")` */
#define FAIL(status, ...) (error_format(__VA_ARGS__), (status))
#define FAIL_MEMORY() FAIL(COORD_LIMIT, "out of memory")

/* Returns from the calling function if `call` fails. */
#define TRY(call)                                                                                  \
  do {                                                                                             \
    coord_status try_status = (call);                                                              \
    if (try_status != COORD_OK)                                                                    \
      return try_status;                                                                           \
  } while (0)

#endif
