/* Teams: collectives, and sends between two members. docs/teams.md says what each guarantees. The
 * conventions and errors of <coord/objects.h> hold here too.
 *
 * `tensors` is a value that holds a tensor, or lists and maps of tensors. It stays the caller's and
 * can be used for many calls, but its tensors must be left alone until the call is complete. Every
 * member calls the collectives (allreduce, broadcast and allgather) in the same order.
 *
 * A call fails with PEER_LOST if a member that it needs has ended, left or given up; with MISMATCH
 * if the members disagree on the collective or on the structure, dtypes or shapes of their tensors;
 * with CLOSED if this member has left or has given up on an earlier collective; and with INVALID
 * for a rank that is not in the team, or if tensors that it writes overlap. */
#ifndef COORD_TEAM_H
#define COORD_TEAM_H

#include <coord/objects.h>

typedef coord_object coord_team;

/* Opens the team of the workers that `selector` chooses, or with NULL of the caller's group. It
 * waits for no other member. Fails with INVALID if the caller is not a member. */
COORD_API coord_status coord_team_open(coord_client *client, const char *selector,
                                       const coord_options *options, coord_team **team);

/* These return the caller's place in the selector's order, from 0, and the number of members. They
 * return -1 if the handle is no team. */
COORD_API int64_t coord_team_rank(coord_team *team);
COORD_API int64_t coord_team_size(coord_team *team);

/* Replaces each member's tensors with their elementwise reduction over all members. `op` is "sum",
 * "mean", "min" or "max", and NULL is "sum". */
COORD_API coord_status coord_team_allreduce(coord_team *team, const coord_value *tensors,
                                            const char *op, const coord_options *options);

/* Overwrites each member's tensors with those of the member `root`. */
COORD_API coord_status coord_team_broadcast(coord_team *team, const coord_value *tensors,
                                            int64_t root, const coord_options *options);

/* Gives a list of every member's tensors, by rank, which the caller frees. */
COORD_API coord_status coord_team_allgather(coord_team *team, const coord_value *tensors,
                                            const coord_options *options, coord_value **list);

/* Sends the tensors to the member `rank`. It need not wait for the matching receive. */
COORD_API coord_status coord_team_send(coord_team *team, int64_t rank, const coord_value *tensors,
                                       const coord_options *options);

/* Waits for the next send from the member `rank`, and writes it into the tensors. After MISMATCH
 * that send is discarded, and its sender is told. */
COORD_API coord_status coord_team_recv(coord_team *team, int64_t rank, const coord_value *tensors,
                                       const coord_options *options);

/* Elastic teams, which go on when a member is lost: see docs/elastic.md. In a step that has failed,
 * the calls above fail with PEER_LOST; the caller then goes on to coord_team_commit. */

/* As coord_team_open. A `min_size` of 0 is 1, and a `step_timeout` of 0 is 600 seconds; or they are
 * what an earlier open gave. Fails with MISMATCH if that gave others, or was not elastic. */
COORD_API coord_status coord_team_open_elastic(coord_client *client, const char *selector,
                                               int64_t min_size, double step_timeout,
                                               const coord_options *options, coord_team **team);

/* Begins a step, and gives the number of steps committed so far. If this member is behind, the
 * tensors of `state` are filled from one that is not; with NULL that is left to the caller. `step`
 * is that of a checkpoint from which a new team may start, or negative if there is none.
 *
 * Fails with PEER_LOST if nobody holds the committed state, or `min_size` can no longer be reached;
 * with MISMATCH if the states differ in structure; and with STOPPED if the others have completed or
 * this worker is being stopped, after which the program should exit with status 0. */
COORD_API coord_status coord_team_begin(coord_team *team, const coord_value *state, int64_t step,
                                        const coord_options *options, int64_t *steps);

/* Votes on the step, and gives whether it is committed. All who go on get the same answer. */
COORD_API coord_status coord_team_commit(coord_team *team, bool vote, const coord_options *options,
                                         bool *committed);

/* These give lists, which the caller frees, about the step that has begun last: its members' names,
 * and the ranks that did not hold the committed state when it began. */
COORD_API coord_status coord_team_members(coord_team *team, coord_value **names);
COORD_API coord_status coord_team_behind(coord_team *team, coord_value **ranks);

/* Returns a number that changes when the members do, and after a step that has failed. It is 0
 * before the first step, and -1 if the handle is no elastic team. */
COORD_API int64_t coord_team_epoch(coord_team *team);

/* Says that this member, which was behind, has filled its own state. */
COORD_API coord_status coord_team_healed(coord_team *team, const coord_options *options);

/* Says that this member is waiting for the others outside coord, and returns when the step is over.
 * Use the option `async`, and cancel the operation when that wait ends. */
COORD_API coord_status coord_team_attend(coord_team *team, const coord_options *options);

/* Frees what this member holds for the team. Others' calls that need it fail with PEER_LOST. The
 * caller must still close the handle. */
COORD_API coord_status coord_team_leave(coord_team *team, const coord_options *options);

#endif
