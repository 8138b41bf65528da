/* Leaving no process behind. The agent and its parent, the *guard*, are both subreapers. So
 * whichever outlives the other inherits every descendant, even one that has daemonised. */
#ifndef OS_PROCESS_REAPER_H
#define OS_PROCESS_REAPER_H

#include <signal.h>
#include <stdbool.h>

/* The signal that the agent gets when its guard dies. */
#define GUARD_GONE SIGRTMIN

/* Blocks the signals that an agent or guard reads, and says which they are. */
void reaper_take_signals(sigset_t *taken);

/* Whether a signal that ends an agent is pending. */
bool reaper_stop_is_pending(void);

/* Kills and reaps this process's children, and theirs as it inherits them, until there are none. */
void reaper_kill_all(void);

#endif
