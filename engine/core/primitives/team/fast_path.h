/* A team's fast path: a small blocking call between members of one host, made with no operation.
 *
 * It sends the messages that the operation would, on the same links, as short frames. It takes a
 * message only if that is next on its link and is exactly the one that it expects; for anything
 * else, and before it would sleep, the caller starts the operation, which finds all as it was. So
 * order, mismatches, timeouts and losses are the operation's, and the fast path gives the same
 * results and errors as the general one. */
#ifndef CORE_PRIMITIVES_TEAM_FAST_PATH_H
#define CORE_PRIMITIVES_TEAM_FAST_PATH_H

#include "core/primitives/team/hierarchy.h"
#include "core/primitives/team/payload.h"
#include "core/wire/frame.h"
#include "tensor/reduce.h"

/* A call that waits for one frame from each of its sources. Only this folder looks inside. */
struct team_fast_call {
  struct team *team;
  struct leaf tensor;
  uint64_t signature;
  enum reduce_op reduction; /* REDUCE_OPS for a recv */
  uint32_t count, come;
  struct source {
    struct team_peer *peer; /* NULL for this member */
    struct link *links[2], *link;
    struct short_head head;
    const char *data;
  } sources[SUBGROUP_MOST];
};

/* These three take any arguments, and return false, having done nothing, if the call is not one for
 * the fast path. A send is then complete; the others have begun. */
bool team_fast_send(coord_object *handle, int64_t rank, const coord_value *tensors);
bool team_fast_recv(struct team_fast_call *call, coord_object *handle, int64_t rank,
                    const coord_value *tensors);
bool team_fast_allreduce(struct team_fast_call *call, coord_object *handle,
                         const coord_value *tensors, const coord_arg *reduction);

/* Whether waiting is over: all has come, or something else has. */
bool team_fast_settled(struct team_fast_call *call);

/* Completes the call if all has come. After false its operation is the next thing that the client
 * starts, before the node has done any work. */
bool team_fast_finish(struct team_fast_call *call);

#endif
