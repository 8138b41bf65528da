/* Starting one process, with no shell, so that its arguments are passed exactly as given. */
#ifndef OS_PROCESS_SPAWN_H
#define OS_PROCESS_SPAWN_H

#include <coord/value.h>

#include <sys/resource.h>
#include <sys/types.h>

/* `command` is a map of `argv`, `cwd` and `env`. `env` overrides this process's environment, and
 * false in it removes a variable. `settings` are more names and values, ended by NULL.
 *
 * The process gets a process group of its own, no terminal, default signal handling, no input, the
 * two `outputs`, and the descriptor limit `files`. It is killed if this thread ends. If the program
 * cannot be executed, this call fails. */
coord_status spawn(const coord_value *command, const char *const *settings, const int outputs[2],
                   const struct rlimit *files, pid_t *pid);

#endif
