/* What every call returns, and the text that goes with a failure. */
#ifndef COORD_STATUS_H
#define COORD_STATUS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define COORD_API extern "C" __attribute__((visibility("default")))
#else
#define COORD_API __attribute__((visibility("default")))
#endif

typedef enum coord_status {
  COORD_OK = 0,
  COORD_TIMEOUT = 1,   /* the time ran out */
  COORD_PEER_LOST = 2, /* a worker or host that the wait depends on is gone */
  COORD_DEADLOCK = 3,  /* the waits form a cycle that nothing can end */
  COORD_MISMATCH = 4,  /* parties disagree on options, shape, type or operation */
  COORD_REMOTE = 5,    /* the handler failed */
  COORD_STOPPED = 6,   /* the run, or this worker, is being stopped */
  COORD_NOT_FOUND = 7,
  COORD_EXISTS = 8,
  COORD_INVALID = 9,
  COORD_LIMIT = 10, /* past a stated limit, or out of memory */
  COORD_DENIED = 11,
  COORD_CLOSED = 12,
  COORD_IO = 13,
  COORD_CANCELLED = 14 /* the caller withdrew the operation */
} coord_status;

/* The code as Lua and Python spell it, such as "peer_lost". */
COORD_API const char *coord_status_name(coord_status status);

/* The message of the calling thread's latest failure. Valid until its next call into coord. */
COORD_API const char *coord_error_message(void);

/* The library's version, such as "0.1.0". */
COORD_API const char *coord_version(void);

#endif
