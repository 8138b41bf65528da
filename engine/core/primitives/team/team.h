/* Teams: collectives, and sends between two members, over direct links.
 *
 * Members number their collectives as they call them, and carry them out one at a time. Each begins
 * with an agreement on what it is, whose messages take the same way whatever the answer, so members
 * that disagree all learn so and stay in step. No collective completes before all have called it.
 *
 *     hub.h      the hub's part: members, losses, and who is missing
 *     losses.c      its part in sends that were not received
 *     member.h      a member's state, its peers and its calls
 *     payload.h       a call's tensors
 *     hierarchy.h        who works with whom
 *     collective.c  the agreement, which also carries tensors that are small
 *     pipeline.c    tensors that are large
 *     gpu_collective.c       large tensors that can stay on their GPUs
 *     p2p.c        send and recv
 *     fast_path.h     small blocking calls on one host, with no operation
 *     wire.h        the messages */
#ifndef CORE_PRIMITIVES_TEAM_TEAM_H
#define CORE_PRIMITIVES_TEAM_TEAM_H

#include "core/client/endpoint.h"

/* Sends the request of OP_TEAM_OPEN. */
coord_status team_open(coord_op *op, const coord_start *start);

/* The name of a handle: its selector as text. */
enum { TEAM_TITLE_MAX = 256 };
coord_status team_title(const coord_client *client, const coord_arg *selector,
                        char text[TEAM_TITLE_MAX]);

/* Starts any other operation of a team. */
coord_status team_begin(coord_op *op, const coord_arg *args);

/* For a trace. The number that an operation is about to have in its epoch, or 0 if it is no
 * collective; and 1 + the worker at the other end of one that is under way, or 0. */
int64_t team_next_collective(const coord_op *op, uint64_t *epoch);
uint32_t team_partner(const coord_op *op);

/* NULL if the team has been destroyed. */
struct team *team_of(const coord_object *handle);

coord_status team_receive(coord_client *client, const struct message *message);

/* See `endpoint_destination`. */
enum readiness team_destination(coord_client *client, const struct message *message, coord_op **op,
                                coord_value *list);

void teams_unlinked(coord_client *client, uint64_t node);

/* Tells the hub which collectives the client has called, so that it is not taken for missing. */
void teams_report(coord_client *client);

/* Writes a map of counts of messages, by "sent WAY" and "received WAY". Where two members' counts
 * for one WAY differ, something is still on it. */
coord_status teams_write_traffic(const coord_client *client, coord_value *map);

/* The client is about to go. Saying so lets the others finish what it has done its part of. */
void teams_leave(coord_client *client);
void teams_free(coord_client *client);

#endif
