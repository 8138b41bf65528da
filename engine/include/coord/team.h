/* Teams: collectives, and sends between two members. docs/teams.md says what each guarantees.
 *
 * `tensors` is a value that holds a tensor, or lists and maps of them. It can be used again and
 * again, and its tensors must be left alone until the call is complete. `options` may be NULL.
 * Besides TIMEOUT, STOPPED and CANCELLED, a call fails with PEER_LOST if a member that it needs is
 * gone, MISMATCH if members disagree, and CLOSED if this member has left or given up. */
#ifndef COORD_TEAM_H
#define COORD_TEAM_H

#include <coord/objects.h>

typedef coord_object coord_team;

/* Waits for no other member. With a NULL selector the team is the caller's group. Fails with
 * NOT_FOUND, or INVALID if the caller is not a member. */
COORD_API coord_status coord_team_open(coord_client *client, const char *selector,
                                       const coord_options *options, coord_team **team);

/* The caller's place in the selector's order, and the count of members; -1 if it is no team. */
COORD_API int64_t coord_team_rank(coord_team *team);
COORD_API int64_t coord_team_size(coord_team *team);

/* In place. `op` is "sum", "mean", "min" or "max"; NULL is "sum". */
COORD_API coord_status coord_team_allreduce(coord_team *team, const coord_value *tensors,
                                            const char *op, const coord_options *options);
COORD_API coord_status coord_team_broadcast(coord_team *team, const coord_value *tensors,
                                            int64_t root, const coord_options *options);

/* Gives a list by rank, which the caller frees. */
COORD_API coord_status coord_team_allgather(coord_team *team, const coord_value *tensors,
                                            const coord_options *options, coord_value **list);

/* A send need not wait for its recv. */
COORD_API coord_status coord_team_send(coord_team *team, int64_t rank, const coord_value *tensors,
                                       const coord_options *options);
COORD_API coord_status coord_team_recv(coord_team *team, int64_t rank, const coord_value *tensors,
                                       const coord_options *options);

/* Frees what this member holds for the team. The handle is still to be closed. */
COORD_API coord_status coord_team_leave(coord_team *team, const coord_options *options);

#endif
