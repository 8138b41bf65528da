/* Fibers: functions on stacks of their own, which one thread resumes in turn. A fiber can be
 * released without being unwound, so its stack must not hold the only pointer to anything that has
 * to be freed. */
#ifndef SIM_FIBER_H
#define SIM_FIBER_H

#include "base/list.h"

#include <coord/status.h>

#include <setjmp.h>

struct fiber;

/* The fibers of one scheduler. It is ready for use when zeroed. */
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

/* Runs the fiber until it yields. A fiber of the same `fibers` must not call this. */
void fiber_resume(struct fiber *fiber);
void fiber_yield(struct fiber *fiber);

void fiber_release(struct fiber *fiber);

/* Every fiber must have been released. */
void fibers_free(struct fibers *fibers);

#endif
