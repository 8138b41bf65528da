/* The table of operations: every call's arguments and results, and their places in a message. */
#ifndef CORE_WIRE_OPERATIONS_H
#define CORE_WIRE_OPERATIONS_H

#include <coord/bind.h>

/* An operation's code is also the type of the message that asks the hub for it. */
enum opcode {
  OP_DESTROY,
  OP_BARRIER_OPEN,
  OP_BARRIER_WAIT,
  OP_BARRIER_LEAVE,
  OP_FLAGS_OPEN,
  OP_FLAGS_SET,
  OP_FLAGS_CLEAR,
  OP_FLAGS_GET,
  OP_FLAGS_WAIT,
  OP_FLAGS_TAKE,
  OP_COUNTERS_OPEN,
  OP_COUNTERS_ADD,
  OP_COUNTERS_SET,
  OP_COUNTERS_GET,
  OP_COUNTERS_MIN,
  OP_COUNTERS_WAIT_MIN,
  OP_BUFFER_OPEN,
  OP_BUFFER_PUT,
  OP_BUFFER_GET,
  OP_QUEUE_OPEN,
  OP_QUEUE_PUT,
  OP_QUEUE_GET,
  OP_QUEUE_SIZE,
  OP_QUEUE_CLOSE,
  OP_QUEUE_LEASE,
  OP_QUEUE_ACK,
  OP_QUEUE_RELEASE,
  OP_STORE_PUT,
  OP_STORE_GET,
  OP_STORE_WAIT,
  OP_STORE_ADD,
  OP_STORE_CAS,
  OP_STORE_DELETE,
  OP_STORE_LIST,
  OP_WATCH_OPEN,
  OP_WATCH_NEXT,
  OP_GOSSIP_OPEN,
  OP_GOSSIP_MIX,
  OP_GOSSIP_LEAVE,
  OP_GOSSIP_ROUND,
  OP_GOSSIP_PEERS,
  OP_TEAM_OPEN,
  OP_TEAM_RANK,
  OP_TEAM_SIZE,
  OP_TEAM_ALLREDUCE,
  OP_TEAM_BROADCAST,
  OP_TEAM_ALLGATHER,
  OP_TEAM_SEND,
  OP_TEAM_RECV,
  OP_TEAM_LEAVE,
  OP_TEAM_BEGIN, /* this and the next six are an elastic team's */
  OP_TEAM_COMMIT,
  OP_TEAM_ATTEND,
  OP_TEAM_HEALED,
  OP_TEAM_MEMBERS,
  OP_TEAM_BEHIND,
  OP_TEAM_EPOCH,
  OP_PARAMS_OPEN,
  OP_PARAMS_PUSH,
  OP_PARAMS_PULL,
  OP_PARAMS_PUSHPULL,
  OP_PARAMS_CLOCK,
  OP_PARAMS_LEAVE,
  OP_PARAMS_SAVE,
  OP_PARAMS_LOAD,
  OP_PARAMS_SERVE,
  OP_PARAMS_NEXT_BATCH,
  OP_PARAMS_FINISH_BATCH,
  OP_RPC_HANDLE,
  OP_RPC_ACCEPT,
  OP_RPC_REPLY,
  OP_RPC_FAIL,
  OP_RPC_SERVE,
  OP_RPC_CALL,
  OP_RPC_CALL_ALL,
  OP_WORKER_ATTACH,
  OP_WORKER_DETACH,
  OP_WORKER_LOCATE,
  OP_WORKER_SELECT,
  OP_WORKER_METRIC,
  OP_WORKER_REPORT,
  OP_WORKER_SLEEP,
  OP_WORKER_POLL,
  OP_WORKER_WAITS,
  OP_WORKER_TRACE,
  OP_WORKER_DRAIN,
  OP_WORKER_STOPPING,
  OP_WORKER_LEAVE_TEAMS,
  OP_CONTROL_EVENT,
  OP_CONTROL_LOST_AFTER,
  OP_CONTROL_GROUP,
  OP_CONTROL_TOPOLOGY,
  OP_CONTROL_EXPECT,
  OP_CONTROL_LAUNCH,
  OP_CONTROL_SIGNAL,
  OP_CONTROL_STOP,
  OP_CONTROL_RETIRE,
  OP_CONTROL_EVACUATE,
  OP_CONTROL_DISMISS,
  OP_CONTROL_RESET,
  OP_CONTROL_STORAGE,
  OP_CONTROL_WAITS,
  OP_CONTROL_QUEUES,
  OP_CONTROL_CONFINE,
  OP_CONTROL_VACATE,
  OP_CONTROL_NAME_HOST,
  OP_CONTROL_OUTAGES,
  OP_CONTROL_FLUSHED,
  OP_COUNT
};

/* The part of the engine that an operation belongs to: an index into the table of primitives. When
 * a peer ends, the primitives are told in this order. */
enum family {
  FAMILY_OBJECT,
  FAMILY_WORKER,
  FAMILY_CONTROL,
  FAMILY_BARRIER,
  FAMILY_FLAGS,
  FAMILY_COUNTERS,
  FAMILY_BUFFER,
  FAMILY_QUEUE,
  FAMILY_STORE,
  FAMILY_WATCH,
  FAMILY_RPC,
  FAMILY_PARAMS,
  FAMILY_GOSSIP,
  FAMILY_TEAM,
  FAMILY_COUNT
};

enum {
  SLOT_FROM = 2,  /* the value slot of the option `from`, in every operation that has it */
  SLOT_LOCAL = -1 /* an argument that stays with the client */
};

/* The one request that an agent combines into batches: see node/batch.h. */
#define OP_BATCHED OP_BARRIER_WAIT

/* The hub and the client treat an operation by these traits, and never by its code. */
struct operation {
  coord_operation public;
  enum family family;
  bool local;      /* it is never a request to the hub */
  bool idle;       /* it waits for the clock or for whatever may come, and for no worker */
  bool namespaced; /* its name lies in the worker's namespace */
  bool arrival;    /* it is an arrival at a meeting, and its result is the meeting's number */
  bool joint;      /* it needs every one of the workers that it waits for */
  bool collective; /* its success is a sign of progress */
  bool fetch;      /* its value may have to come from its writer's host */
  bool call;       /* a user's handler answers it, and that may never return */
  bool untraced;
};

extern const struct operation operations[OP_COUNT];

static inline enum opcode opcode_of(const coord_operation *operation) {
  return (enum opcode)((const struct operation *)operation - operations);
}

static inline bool operation_opens(enum opcode code) {
  return operations[code].public.results[0].type == COORD_ARG_OBJECT;
}

/* Whether its waiting means that the worker is held up by others. */
static inline bool operation_depends(enum opcode code) {
  return operations[code].public.waits && !operations[code].idle;
}

/* Whether only the coordinator may ask for it. */
static inline bool operation_controls(enum opcode code) {
  return code >= OP_CONTROL_EVENT;
}

/* INVALID or LIMIT for arguments that no operation of this kind could take. */
coord_status operation_check(const coord_operation *operation, const coord_arg *args);

#endif
