/* The run's control: the methods of Lua's `run`, for any client. docs/experiments.md says more of
 * each. The conventions and errors of <coord/objects.h> hold here too.
 *
 * The run's script answers these calls, and unlike other waits they go on during a stop. They fail
 * with NOT_FOUND for an unknown group or worker. In the waits, coord_run_stop and
 * coord_run_control, a timeout withdraws the wait. In the others it limits only the wait for the
 * answer, and the order may still be carried out. */
#ifndef COORD_RUN_H
#define COORD_RUN_H

#include <coord/client.h>

/* Waits until the chosen workers have ended with no replacement coming, and lists them as
 * coord_run_workers does. Fails with STOPPED if the run fails. */
COORD_API coord_status coord_run_wait(coord_client *client, const char *selector,
                                      const coord_options *options, coord_value **workers);

/* Waits as coord_run_wait does, but only until each worker is ready or has ended for good. */
COORD_API coord_status coord_run_wait_ready(coord_client *client, const char *selector,
                                            const coord_options *options, coord_value **workers);

/* Gives a list of maps with `name`, `state`, `result`, `exit_code`, `signal`, `attempt`, `host`,
 * `pid` and more, one for each chosen worker. A NULL selector chooses every worker. */
COORD_API coord_status coord_run_workers(coord_client *client, const char *selector,
                                         const coord_options *options, coord_value **workers);

/* Gives a list of maps that describe the hosts, as a placement policy sees them. */
COORD_API coord_status coord_run_hosts(coord_client *client, const coord_options *options,
                                       coord_value **hosts);

/* Adds a group. `fields` is a map of its fields, with `cmd`, with `external`, or with `like` and
 * the name of a declared group. A group that a guest starts ends with that guest. Fails with EXISTS
 * if there is a group of that name, and with LIMIT if the run would have too many workers or no
 * host could ever hold one of them. */
COORD_API coord_status coord_run_start(coord_client *client, const char *group,
                                       const coord_value *fields, const coord_options *options);

/* Resizes a group to `count` workers. It adds ranks, or stops the highest and waits for their end.
 * Fails with LIMIT as coord_run_start does. */
COORD_API coord_status coord_run_scale(coord_client *client, const char *group, int64_t count,
                                       const coord_options *options);

/* Stops the chosen workers for good, and waits for their end. */
COORD_API coord_status coord_run_stop(coord_client *client, const char *selector,
                                      const coord_options *options);

/* Stops the chosen workers with notice and starts them again, a gang whole. Waits for the end of
 * the old attempts, and gives the list of their names. `reason` may be NULL. */
COORD_API coord_status coord_run_restart(coord_client *client, const char *selector,
                                         const char *reason, const coord_options *options,
                                         coord_value **workers);

/* Closes a host to workers, and restarts those that it has, as coord_run_restart does. Fails with
 * DENIED for a pool's guest that has a namespace. */
COORD_API coord_status coord_run_drain(coord_client *client, const char *host,
                                       const coord_options *options, coord_value **workers);

/* Opens a drained host again. */
COORD_API coord_status coord_run_undrain(coord_client *client, const char *host,
                                         const coord_options *options);

/* Stops a group, waits for its end, and frees its name. */
COORD_API coord_status coord_run_remove(coord_client *client, const char *group,
                                        const coord_options *options);

/* Gives a list of maps with `name`, `host`, `pid` and `ready`, one for each of a group's spares. */
COORD_API coord_status coord_run_spares(coord_client *client, const char *group,
                                        const coord_options *options, coord_value **spares);

/* Sends the signal `name`, such as "USR1", to those of the chosen workers that have a process. */
COORD_API coord_status coord_run_signal(coord_client *client, const char *selector,
                                        const char *name, const coord_options *options);

/* Sends a command such as "pause" to managed workers, and gives their replies as coord_call_all
 * does. Takes the option `each`. */
COORD_API coord_status coord_run_control(coord_client *client, const char *selector,
                                         const char *command, const coord_value *args,
                                         const coord_options *options, coord_value **replies);

/* Replaces a group's policies. `policies` maps "restart", "placement" or "topology" to the name of
 * a built-in one, "gang" to a boolean, or "priority" to a number. The group "run" has "preempt". */
COORD_API coord_status coord_run_policy(coord_client *client, const char *group,
                                        const coord_value *policies, const coord_options *options);

/* Has the run call this client's handler for `method` with each later event of the kind `event`,
 * for as long as the client is attached. */
COORD_API coord_status coord_run_on(coord_client *client, const char *event, const char *method,
                                    const coord_options *options);

/* Runs the function(run) that the Lua `source` returns on the coordinator, as `coord load` does,
 * and gives its result. `name` stands for the file in messages. */
COORD_API coord_status coord_run_load(coord_client *client, const char *name, const char *source,
                                      const coord_options *options, coord_value **value);

/* Ends the run as completed, with `result`. It does not wait for the end. */
COORD_API coord_status coord_run_finish(coord_client *client, const coord_value *result,
                                        const coord_options *options);

/* Stops the run as SIGTERM stops `coord run`. It does not wait for the end. */
COORD_API coord_status coord_run_interrupt(coord_client *client, const coord_options *options);

#endif
