/* Starting one process, with no shell: the words of a command stay words. */
#ifndef OS_PROCESS_SPAWN_H
#define OS_PROCESS_SPAWN_H

#include <coord/value.h>

#include <sys/resource.h>
#include <sys/types.h>

/* `command` is a map: `argv`, `cwd`, and `env`, which is laid over this process's environment and
 * in which false removes a variable. `settings` are more names and values, ended by NULL. The
 * process has a session of its own, default signals, no input, the two `outputs` and the limit
 * `files`, and is killed if this thread ends. A failure to execute it is a failure of this call. */
coord_status spawn(const coord_value *command, const char *const *settings, const int outputs[2],
                   const struct rlimit *files, pid_t *pid);

#endif
