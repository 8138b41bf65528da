/* An agent's processes: starting each in a process group of its own, reading its output, signalling
 * it and reaping it.
 *
 * When a process ends, the rest of its group is killed. If it had been asked to stop, the group
 * first gets what is left of the grace period. A process that escapes its group becomes the agent's
 * child, and is killed when the agent ends. */
#ifndef OS_PROCESS_CHILDREN_H
#define OS_PROCESS_CHILDREN_H

#include "os/os.h"

/* Makes this process a subreaper, and takes over SIGCHLD, SIGTERM and SIGINT. */
coord_status children_new(struct os *os);

/* Kills and reaps every descendant. */
void children_free(struct children *children);

coord_status children_spawn(struct driver *driver, int64_t launch, const coord_value *command,
                            int64_t *pid);
void children_signal(struct driver *driver, int64_t launch, int number, bool tree);
void children_throttle(struct driver *driver, bool paused);

#endif
