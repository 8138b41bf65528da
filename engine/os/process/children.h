/* An agent's processes: started each in a session of its own, read from, signalled and reaped.
 *
 * When a process ends, so does the rest of its group; if it was asked to stop, the group first has
 * the time that the process had. What escapes its group becomes the agent's child, and is killed
 * when the agent ends. */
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
