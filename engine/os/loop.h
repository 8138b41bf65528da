/* The event loop, and how a node waits in it.
 *
 * An answer from another core comes in well under a microsecond, and a sleep costs ten or more. So
 * a waiter first spins, then yields its core between polls, and only then sleeps. It stops spinning
 * while other threads want the core, and yields fewer times after each long wait, so that an idle
 * node uses no CPU. Yielding to a thread that computes loses a whole time slice, whereas a sleeper
 * is woken at once. While that keeps happening the node only sleeps, with exponential back-off. */
#ifndef OS_LOOP_H
#define OS_LOOP_H

#include "os/os.h"

/* `loop_close` must follow, even if this fails. */
coord_status loop_open(struct os *os);
void loop_close(struct os *os);

/* Does what is due. Returns once something has happened, the deadline has passed, or another thread
 * wants the engine. With a deadline of 0 it never waits. */
void os_step(struct os *os, int64_t deadline);

/* A step for the standby thread: it does not spin, and sleeps until something happens. */
void os_step_standby(struct os *os);

/* Spins and yields a few times, until `ready` returns true. It handles no events. */
bool os_await_briefly(struct os *os, bool (*ready)(void *context), void *context);

/* Handles events if that was last done some milliseconds ago. */
void os_refresh(struct os *os);

/* Prepares for the application's loop to sleep. Returns false if there is more to do first. */
bool os_rest(struct os *os);

/* Makes the descriptor of `os_descriptor` readable. */
void os_wake_application(struct os *os);

/* Ends the wait of the thread that is in `os_step`. */
void os_kick(struct os *os);

#endif
