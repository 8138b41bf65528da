/* Fibers: functions on stacks of their own, which one thread resumes in turn. A fiber that is never
 * resumed again is simply given back, so nothing it must free may be known to its stack alone. */
#ifndef SIM_FIBER_H
#define SIM_FIBER_H

#include "base/list.h"

#include <coord/status.h>

#include <setjmp.h>

struct fiber;

/* Zeroed, it is ready. */
struct fibers {
  struct list spare;
  unsigned made;
  jmp_buf scheduler;
  const void *scheduler_stack; /* for the sanitizers */
  size_t scheduler_size;
};

/* `body` must not return. Fails with LIMIT. */
coord_status fiber_new(struct fibers *fibers, void (*body)(void *argument), void *argument,
                       struct fiber **fiber);

/* Runs the fiber until it yields. Not for a fiber of the same `fibers` to call. */
void fiber_resume(struct fiber *fiber);
void fiber_yield(struct fiber *fiber);

void fiber_release(struct fiber *fiber);

/* All must have been released. */
void fibers_free(struct fibers *fibers);

#endif
