/* The agent: one on each host. It starts and signals processes as the hub says, passes their
 * output on, and keeps the host's bulk objects (bulk/object_store.h).
 *
 * The hub hears of a process's end only after all it wrote and all it sent. Output waits for the
 * hub's credit, so a flood slows its writer and fills nobody's memory. */
#ifndef CORE_NODE_AGENT_H
#define CORE_NODE_AGENT_H

#include "core/node/channel/channel.h"

/* A host is lost after this many beats in a row with nothing heard from it, and a last short one in
 * which its channel can come back. */
enum { BEATS_UNTIL_LOST = 8 };

static inline int64_t last_beat(int64_t lost_after) {
  return 2 * retry_interval(lost_after);
}

enum stream { STREAM_OUT, STREAM_ERR, STREAM_COUNT };

/* `hub_address` is where this host's workers can link to the hub themselves, if it is near. */
coord_status agent_new(struct node *node, const char *hub_address);
void agent_free(struct agent *agent);

/* The hub has answered on `link`; a worker has said hello on it, and is told where to go `next`. */
coord_status agent_joined(struct agent *agent, struct link *link);
coord_status agent_admit(struct agent *agent, struct link *link, const char **next);

coord_status agent_receive(struct agent *agent, const struct message *message);
void agent_unlinked(struct agent *agent, uint64_t id);

/* Tells the host's workers whether the link to the hub is congested. */
void agent_pause_workers(struct agent *agent, bool paused);

/* For the driver. */

void agent_output(struct agent *agent, int64_t launch, enum stream stream, const char *data,
                  size_t size);

/* The process has been reaped and its output delivered. `status` is -1 if it died by `signal`. */
void agent_exited(struct agent *agent, int64_t launch, int status, int signal);

/* Sends the supervisor an event about the host itself. */
void agent_event(struct agent *agent, const char *kind, int64_t a);

#endif
