/* Statuses and error messages, and the conventions of all of coord's headers.
 *
 * Errors. A call that can fail returns a status and sets the calling thread's message. Comments
 * name a status without its prefix, as INVALID for COORD_INVALID. A null handle, a wrong `size` or
 * another wrong argument fails with INVALID, and running out of memory with LIMIT; the comments do
 * not repeat these two. After a failure the outputs hold nothing to be freed, unless a comment says
 * so.
 *
 * Ownership. A call reads its arguments only until it returns, and keeps no pointer to them, unless
 * its comment says so. The caller frees each value and tensor that it receives through an output
 * parameter. A pointer that a function returns is borrowed, unless its comment says otherwise. The
 * functions that free or close something do nothing with NULL. */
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
  COORD_NOT_FOUND = 7, /* there is no such worker, method, key, file or device */
  COORD_EXISTS = 8,    /* the key, handler or attachment is there already */
  COORD_INVALID = 9,   /* a wrong argument, or a call from the wrong state */
  COORD_LIMIT = 10,    /* past a stated limit, or out of memory */
  COORD_DENIED = 11,   /* a wrong token, or another user's run */
  COORD_CLOSED = 12,   /* the object, the client or the run has ended */
  COORD_IO = 13,       /* a disk, the network or a GPU failed */
  COORD_CANCELLED = 14 /* the caller withdrew the operation */
} coord_status;

/* Returns the status as Lua and Python spell it, such as "peer_lost", or "unknown" for a number
 * that is no status. The string is static. */
COORD_API const char *coord_status_name(coord_status status);

/* Returns the message of the calling thread's latest failure. It is valid until the thread's next
 * call into coord. */
COORD_API const char *coord_error_message(void);

/* Returns the library's version as a static string, such as "0.1.0". */
COORD_API const char *coord_version(void);

#endif
