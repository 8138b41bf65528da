#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char message[ERROR_TEXT_MAX];

void error_format(const char *format, ...) {
  char text[ERROR_TEXT_MAX];
  va_list args;
  va_start(args, format);
  (void)vsnprintf(text, sizeof text, format, args);
  va_end(args);
  memcpy(message, text, strlen(text) + 1);
}

const char *coord_error_message(void) {
  return message;
}

const char *coord_status_name(coord_status status) {
  static const char *const names[] = {
      [COORD_OK] = "ok",
      [COORD_TIMEOUT] = "timeout",
      [COORD_PEER_LOST] = "peer_lost",
      [COORD_DEADLOCK] = "deadlock",
      [COORD_MISMATCH] = "mismatch",
      [COORD_REMOTE] = "remote",
      [COORD_STOPPED] = "stopped",
      [COORD_NOT_FOUND] = "not_found",
      [COORD_EXISTS] = "exists",
      [COORD_INVALID] = "invalid",
      [COORD_LIMIT] = "limit",
      [COORD_DENIED] = "denied",
      [COORD_CLOSED] = "closed",
      [COORD_IO] = "io",
      [COORD_CANCELLED] = "cancelled",
  };
  return (size_t)status < sizeof names / sizeof *names ? names[status] : "unknown";
}

const char *coord_version(void) {
  return COORD_VERSION;
}
