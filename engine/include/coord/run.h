/* The run's control: the methods of Lua's `run`, for any client. docs/experiments.md says what each
 * does. They are answered by the run's script, and unlike other waits they outlast a stop.
 *
 * Selectors, options and outputs are as in objects.h. Groups that a guest starts end with it. */
#ifndef COORD_RUN_H
#define COORD_RUN_H

#include <coord/client.h>

/* `workers` is given a list of maps: name, state, result, exit_code, signal, attempt, host, pid.
 * A NULL selector is every worker. The first waits for their end, the second until they are ready,
 * and the third not at all. */
COORD_API coord_status coord_run_wait(coord_client *client, const char *selector,
                                      const coord_options *options, coord_value **workers);
COORD_API coord_status coord_run_wait_ready(coord_client *client, const char *selector,
                                            const coord_options *options, coord_value **workers);
COORD_API coord_status coord_run_workers(coord_client *client, const char *selector,
                                         const coord_options *options, coord_value **workers);

/* `hosts` is given a list of maps, as a placement policy is. */
COORD_API coord_status coord_run_hosts(coord_client *client, const coord_options *options,
                                       coord_value **hosts);

/* `fields` is a map of a group's fields: with `cmd`, `external`, or `like` and a declared group. */
COORD_API coord_status coord_run_start(coord_client *client, const char *group,
                                       const coord_value *fields, const coord_options *options);
COORD_API coord_status coord_run_scale(coord_client *client, const char *group, int64_t count,
                                       const coord_options *options);
COORD_API coord_status coord_run_stop(coord_client *client, const char *selector,
                                      const coord_options *options);
COORD_API coord_status coord_run_signal(coord_client *client, const char *selector,
                                        const char *name, const coord_options *options);

/* A command for managed workers, such as "pause"; `replies` is as that of coord_call_all. */
COORD_API coord_status coord_run_control(coord_client *client, const char *selector,
                                         const char *command, const coord_value *args,
                                         const coord_options *options, coord_value **replies);

/* `policies` maps "restart" or "placement" to the name of one that is built in. */
COORD_API coord_status coord_run_policy(coord_client *client, const char *group,
                                        const coord_value *policies, const coord_options *options);

/* Has the run call this client's `method` with each such event, for as long as it is attached. */
COORD_API coord_status coord_run_on(coord_client *client, const char *event, const char *method,
                                    const coord_options *options);

/* Runs the function(run) that the Lua `source` returns, as `coord load` does. `name` stands for its
 * file in messages. */
COORD_API coord_status coord_run_load(coord_client *client, const char *name, const char *source,
                                      const coord_options *options, coord_value **value);

/* These end the run: as completed, or as SIGTERM ends `coord run`. They do not wait for its end. */
COORD_API coord_status coord_run_finish(coord_client *client, const coord_value *result,
                                        const coord_options *options);
COORD_API coord_status coord_run_interrupt(coord_client *client, const coord_options *options);

#endif
