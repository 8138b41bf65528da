#include "core/wire/operations.h"

#include "base/error.h"
#include "base/limits.h"
#include "base/value.h"

#include <inttypes.h>
#include <string.h>

/* Numbers and booleans go in a message's words, values in its values, and a name in its name. */
// clang-format off
#define ARG(name, type, slot) {name, COORD_ARG_##type, COORD_ARG_REQUIRED, slot}
#define MAYBE(name, type, slot) {name, COORD_ARG_##type, COORD_ARG_OPTIONAL, slot}
#define OPTION(name, type, slot) {name, COORD_ARG_##type, COORD_ARG_OPTION, slot}
#define FROM OPTION("from", VALUE, SLOT_FROM)
#define CELLS ARG("rows", VALUE, 0), ARG("cols", VALUE, 1)
#define KEY ARG("key", NAME, 0)
#define ROWS ARG("keys", VALUE, 0), ARG("values", VALUE, 1), OPTION("lengths", VALUE, 2)
#define PULLED GIVES(ARG("values", VALUE, 0), MAYBE("lengths", VALUE, 1))
#define INTACT GIVES(MAYBE("intact", BOOL, 0))
#define TAKES(...) .public.params = {__VA_ARGS__}
#define GIVES(...) .public.results = {__VA_ARGS__}
#define WAITS .public.waits = true
#define WRITES .public.effect = COORD_EFFECT_WRITES
#define REMOVES .public.effect = COORD_EFFECT_TAKES
#define IS(trait) .trait = true
#define PLAIN(owner, noun, action, ...) \
  {.family = FAMILY_##owner, .public.kind = noun, .public.verb = action, __VA_ARGS__}
#define METHOD(owner, noun, action, ...) PLAIN(owner, noun, action, .public.method = true, __VA_ARGS__)
#define OPEN(owner, noun, ...) \
  PLAIN(owner, noun, "open", WAITS, IS(namespaced), \
        TAKES(ARG("name", NAME, 0), __VA_ARGS__), GIVES(ARG(noun, OBJECT, 0)))

const struct operation operations[OP_COUNT] = {
  [OP_DESTROY] = METHOD(OBJECT, "object", "destroy", ),

  [OP_BARRIER_OPEN] = OPEN(BARRIER, "barrier",
    OPTION("members", VALUE, 0), OPTION("parties", INT, 0), OPTION("once", BOOL, 1)),
  [OP_BARRIER_WAIT] = METHOD(BARRIER, "barrier", "wait", WAITS, IS(arrival), IS(joint), IS(collective),
    TAKES(OPTION("once", BOOL, 0)), GIVES(ARG("generation", INT, 0))),
  [OP_BARRIER_LEAVE] = METHOD(BARRIER, "barrier", "leave", ),

  [OP_FLAGS_OPEN] = OPEN(FLAGS, "flags",
    OPTION("rows", INT, 0), OPTION("cols", INT, 1), OPTION("init", BOOL, 2)),
  [OP_FLAGS_SET] = METHOD(FLAGS, "flags", "set", WRITES, TAKES(CELLS)),
  [OP_FLAGS_CLEAR] = METHOD(FLAGS, "flags", "clear", WRITES, TAKES(CELLS)),
  [OP_FLAGS_GET] = METHOD(FLAGS, "flags", "get", TAKES(CELLS), GIVES(ARG("set", BOOL, 0))),
  [OP_FLAGS_WAIT] = METHOD(FLAGS, "flags", "wait", WAITS,
    TAKES(CELLS, OPTION("any", BOOL, 0), OPTION("value", BOOL, 1), FROM),
    GIVES(MAYBE("row", INT, 0), MAYBE("col", INT, 1))),
  [OP_FLAGS_TAKE] = METHOD(FLAGS, "flags", "take", REMOVES, WAITS,
    TAKES(CELLS, OPTION("any", BOOL, 0), FROM), GIVES(MAYBE("row", INT, 0), MAYBE("col", INT, 1))),

  [OP_COUNTERS_OPEN] = OPEN(COUNTERS, "counters", OPTION("size", INT, 0)),
  [OP_COUNTERS_ADD] = METHOD(COUNTERS, "counters", "add", WRITES,
    TAKES(ARG("index", INT, 0), MAYBE("delta", INT, 1)), GIVES(ARG("value", INT, 0))),
  [OP_COUNTERS_SET] = METHOD(COUNTERS, "counters", "set", WRITES,
    TAKES(ARG("index", INT, 0), ARG("value", INT, 1))),
  [OP_COUNTERS_GET] = METHOD(COUNTERS, "counters", "get",
    TAKES(ARG("index", INT, 0)), GIVES(ARG("value", INT, 0))),
  [OP_COUNTERS_MIN] = METHOD(COUNTERS, "counters", "min", GIVES(ARG("value", INT, 0))),
  [OP_COUNTERS_WAIT_MIN] = METHOD(COUNTERS, "counters", "wait_min", WAITS,
    TAKES(ARG("value", INT, 0), FROM), GIVES(ARG("value", INT, 0))),

  [OP_BUFFER_OPEN] = OPEN(BUFFER, "buffer", OPTION("slots", INT, 0)),
  [OP_BUFFER_PUT] = METHOD(BUFFER, "buffer", "put", WRITES,
    TAKES(ARG("slot", INT, 0), ARG("value", VALUE, 0), OPTION("version", INT, 1)),
    GIVES(ARG("version", INT, 0))),
  [OP_BUFFER_GET] = METHOD(BUFFER, "buffer", "get", WAITS, IS(fetch),
    TAKES(ARG("slot", INT, 0), OPTION("after", INT, 1), OPTION("into", TENSORS, SLOT_LOCAL), FROM),
    GIVES(ARG("value", VALUE, 0), ARG("version", INT, 0))),

  [OP_QUEUE_OPEN] = OPEN(QUEUE, "queue", OPTION("capacity", INT, 0)),
  [OP_QUEUE_PUT] = METHOD(QUEUE, "queue", "put", WRITES, WAITS,
    TAKES(ARG("value", VALUE, 0), FROM)),
  [OP_QUEUE_GET] = METHOD(QUEUE, "queue", "get", REMOVES, WAITS, IS(fetch),
    TAKES(FROM), GIVES(ARG("value", VALUE, 0))),
  [OP_QUEUE_SIZE] = METHOD(QUEUE, "queue", "size", GIVES(ARG("size", INT, 0))),
  [OP_QUEUE_CLOSE] = METHOD(QUEUE, "queue", "close", WRITES),
  [OP_QUEUE_LEASE] = METHOD(QUEUE, "queue", "lease", REMOVES, WAITS, IS(fetch),
    TAKES(FROM), GIVES(ARG("value", VALUE, 0), ARG("ticket", INT, 0))),
  [OP_QUEUE_ACK] = METHOD(QUEUE, "queue", "ack", WRITES, TAKES(ARG("ticket", INT, 0))),
  [OP_QUEUE_RELEASE] = METHOD(QUEUE, "queue", "release", WRITES, TAKES(ARG("ticket", INT, 0))),

  [OP_STORE_PUT] = PLAIN(STORE, "store", "put", WRITES, IS(namespaced),
    TAKES(KEY, ARG("value", VALUE, 0), OPTION("replace", BOOL, 0), OPTION("ephemeral", BOOL, 1),
          OPTION("ttl", FLOAT, 2), OPTION("durable", BOOL, 3))),
  [OP_STORE_GET] = PLAIN(STORE, "store", "get", IS(namespaced),
    TAKES(KEY), GIVES(ARG("value", VALUE, 0))),
  [OP_STORE_WAIT] = PLAIN(STORE, "store", "wait", WAITS, IS(namespaced),
    TAKES(KEY, FROM), GIVES(ARG("value", VALUE, 0))),
  [OP_STORE_ADD] = PLAIN(STORE, "store", "add", WRITES, IS(namespaced),
    TAKES(KEY, MAYBE("delta", VALUE, 0)), GIVES(ARG("value", VALUE, 0))),
  [OP_STORE_CAS] = PLAIN(STORE, "store", "cas", WRITES, IS(namespaced),
    TAKES(KEY, ARG("expected", VALUE, 0), ARG("new", VALUE, 1)), GIVES(ARG("swapped", BOOL, 0))),
  [OP_STORE_DELETE] = PLAIN(STORE, "store", "delete", WRITES, IS(namespaced),
    TAKES(KEY), GIVES(ARG("existed", BOOL, 0))),
  [OP_STORE_LIST] = PLAIN(STORE, "store", "list", IS(namespaced),
    TAKES(MAYBE("prefix", NAME, 0)), GIVES(ARG("values", VALUE, 0))),

  [OP_WATCH_OPEN] = PLAIN(WATCH, "watch", "open", IS(namespaced),
    TAKES(MAYBE("prefix", NAME, 0)), GIVES(ARG("watch", OBJECT, 0))),
  [OP_WATCH_NEXT] = METHOD(WATCH, "watch", "next", WAITS, IS(idle),
    TAKES(MAYBE("batch", BOOL, 0)), GIVES(ARG("change", VALUE, 0))),

  [OP_GOSSIP_OPEN] = OPEN(GOSSIP, "gossip", OPTION("mode", VALUE, 0), OPTION("staleness", BOUND, 0)),
  [OP_GOSSIP_MIX] = METHOD(GOSSIP, "gossip", "mix", WAITS, IS(collective),
    TAKES(ARG("tensors", TENSORS, SLOT_LOCAL)), GIVES(ARG("merged", BOOL, 0))),
  [OP_GOSSIP_LEAVE] = METHOD(GOSSIP, "gossip", "leave", ),
  [OP_GOSSIP_ROUND] = METHOD(GOSSIP, "gossip", "round", IS(local), IS(untraced),
    GIVES(ARG("round", INT, 0))),
  [OP_GOSSIP_PEERS] = PLAIN(GOSSIP, "worker", "peers", IS(local), IS(untraced),
    TAKES(ARG("round", INT, 0)), GIVES(ARG("to", VALUE, 0), ARG("from", VALUE, 1))),

  [OP_TEAM_OPEN] = PLAIN(TEAM, "team", "open", IS(joint),
    TAKES(MAYBE("selector", VALUE, 0), OPTION("elastic", BOOL, 0), OPTION("min_size", INT, 1),
          OPTION("step_timeout", FLOAT, 2)),
    GIVES(ARG("team", OBJECT, 0))),
  [OP_TEAM_RANK] = METHOD(TEAM, "team", "rank", IS(local), IS(untraced),
    GIVES(ARG("rank", INT, 0))),
  [OP_TEAM_SIZE] = METHOD(TEAM, "team", "size", IS(local), IS(untraced),
    GIVES(ARG("size", INT, 0))),
  [OP_TEAM_ALLREDUCE] = METHOD(TEAM, "team", "allreduce", WRITES, WAITS, IS(joint), IS(collective),
    TAKES(ARG("tensors", TENSORS, SLOT_LOCAL), MAYBE("op", NAME, SLOT_LOCAL)), INTACT),
  [OP_TEAM_BROADCAST] = METHOD(TEAM, "team", "broadcast", WRITES, WAITS, IS(joint), IS(collective),
    TAKES(ARG("tensors", TENSORS, SLOT_LOCAL), MAYBE("root", INT, SLOT_LOCAL)), INTACT),
  [OP_TEAM_ALLGATHER] = METHOD(TEAM, "team", "allgather", WAITS, IS(joint), IS(collective),
    TAKES(ARG("tensors", VALUE, SLOT_LOCAL)), GIVES(ARG("gathered", VALUE, 0))),
  [OP_TEAM_SEND] = METHOD(TEAM, "team", "send", WRITES, WAITS, IS(joint),
    TAKES(ARG("rank", INT, SLOT_LOCAL), ARG("tensors", VALUE, SLOT_LOCAL)), INTACT),
  [OP_TEAM_RECV] = METHOD(TEAM, "team", "recv", WAITS, IS(joint),
    TAKES(ARG("rank", INT, SLOT_LOCAL), ARG("tensors", TENSORS, SLOT_LOCAL)), INTACT),
  [OP_TEAM_LEAVE] = METHOD(TEAM, "team", "leave", ),
  [OP_TEAM_BEGIN] = METHOD(TEAM, "team", "begin", WRITES, WAITS,
    TAKES(MAYBE("state", TENSORS, SLOT_LOCAL), OPTION("step", INT, 0)), GIVES(ARG("steps", INT, 0))),
  [OP_TEAM_COMMIT] = METHOD(TEAM, "team", "commit", WRITES, WAITS, IS(joint),
    TAKES(MAYBE("vote", BOOL, 0)), GIVES(ARG("committed", BOOL, 0))),
  [OP_TEAM_ATTEND] = METHOD(TEAM, "team", "attend", WAITS),
  [OP_TEAM_HEALED] = METHOD(TEAM, "team", "healed", WRITES),
  [OP_TEAM_MEMBERS] = METHOD(TEAM, "team", "members", IS(local), IS(untraced),
    GIVES(ARG("members", VALUE, 0))),
  [OP_TEAM_BEHIND] = METHOD(TEAM, "team", "behind", IS(local), IS(untraced),
    GIVES(ARG("behind", VALUE, 0))),
  [OP_TEAM_EPOCH] = METHOD(TEAM, "team", "epoch", IS(local), IS(untraced),
    GIVES(ARG("epoch", INT, 0))),

  [OP_PARAMS_OPEN] = OPEN(PARAMS, "params",
    OPTION("servers", VALUE, 0), OPTION("clients", VALUE, 1), OPTION("width", INT, 0),
    OPTION("staleness", BOUND, 1), OPTION("dtype", VALUE, 2), OPTION("ragged", BOOL, 2)),
  [OP_PARAMS_PUSH] = METHOD(PARAMS, "params", "push", WRITES, WAITS,
    TAKES(ROWS, OPTION("priority", INT, 0))),
  [OP_PARAMS_PULL] = METHOD(PARAMS, "params", "pull", WAITS,
    TAKES(ARG("keys", VALUE, 0), OPTION("priority", INT, 0), OPTION("into", TENSORS, SLOT_LOCAL)), PULLED),
  [OP_PARAMS_PUSHPULL] = METHOD(PARAMS, "params", "pushpull", WRITES, WAITS,
    TAKES(ROWS, OPTION("priority", INT, 0), OPTION("into", TENSORS, SLOT_LOCAL)), PULLED),
  [OP_PARAMS_CLOCK] = METHOD(PARAMS, "params", "clock", WRITES, WAITS, GIVES(ARG("clock", INT, 0))),
  [OP_PARAMS_LEAVE] = METHOD(PARAMS, "params", "leave", WAITS),
  [OP_PARAMS_SAVE] = METHOD(PARAMS, "params", "save", WRITES, WAITS,
    TAKES(ARG("path", NAME, 0)), GIVES(ARG("keys", INT, 0))),
  [OP_PARAMS_LOAD] = METHOD(PARAMS, "params", "load", WRITES, WAITS,
    TAKES(ARG("path", NAME, 0)), GIVES(ARG("keys", INT, 0))),
  [OP_PARAMS_SERVE] = METHOD(PARAMS, "params", "serve", WAITS, IS(idle),
    TAKES(OPTION("update", NAME, 0), OPTION("lr", FLOAT, 0), OPTION("beta1", FLOAT, 1),
          OPTION("beta2", FLOAT, 2), OPTION("eps", FLOAT, 3), OPTION("fresh", BOOL, SLOT_LOCAL))),
  [OP_PARAMS_NEXT_BATCH] = METHOD(PARAMS, "params", "next_batch", WAITS, IS(idle),
    GIVES(ARG("batch", VALUE, 0))),
  [OP_PARAMS_FINISH_BATCH] = METHOD(PARAMS, "params", "finish_batch",
    TAKES(ARG("values", VALUE, 0), MAYBE("failure", VALUE, 1), MAYBE("traceback", VALUE, 2))),

  [OP_RPC_HANDLE] = PLAIN(RPC, "rpc", "handle", IS(local), IS(untraced),
    TAKES(ARG("method", NAME, 0), ARG("inbox", INT, 0))),
  [OP_RPC_ACCEPT] = PLAIN(RPC, "rpc", "accept", WAITS, IS(local), IS(idle),
    TAKES(ARG("inbox", INT, 0)),
    GIVES(ARG("ticket", INT, 0), ARG("method", NAME, 0), ARG("args", VALUE, 0),
          ARG("caller", VALUE, 1))),
  [OP_RPC_REPLY] = PLAIN(RPC, "rpc", "reply", IS(local),
    TAKES(ARG("ticket", INT, 0), ARG("value", VALUE, 0))),
  [OP_RPC_FAIL] = PLAIN(RPC, "rpc", "fail", IS(local),
    TAKES(ARG("ticket", INT, 0), ARG("message", VALUE, 0), MAYBE("traceback", VALUE, 1),
          MAYBE("code", NAME, 0))),
  [OP_RPC_SERVE] = PLAIN(RPC, "rpc", "serve", WAITS, IS(local), IS(idle)),
  [OP_RPC_CALL] = PLAIN(RPC, "rpc", "call", WRITES, WAITS, IS(local), IS(call),
    TAKES(ARG("worker", NAME, 0), ARG("method", NAME, 0), MAYBE("args", VALUE, 0),
          OPTION("more", BOOL, 0)),
    GIVES(ARG("value", VALUE, 0))),
  [OP_RPC_CALL_ALL] = PLAIN(RPC, "rpc", "call_all", WRITES, WAITS, IS(local), IS(call),
    TAKES(ARG("selector", VALUE, 0), ARG("method", NAME, 0), MAYBE("args", VALUE, 1),
          OPTION("each", VALUE, 2)),
    GIVES(ARG("replies", VALUE, 0))),

  [OP_WORKER_ATTACH] = PLAIN(WORKER, "worker", "attach",
    TAKES(MAYBE("name", NAME, 0), MAYBE("launch", INT, 0), MAYBE("address", VALUE, 0))),
  [OP_WORKER_DETACH] = PLAIN(WORKER, "worker", "detach", ),
  [OP_WORKER_LOCATE] = PLAIN(WORKER, "worker", "locate", WAITS,
    TAKES(ARG("name", NAME, 0), MAYBE("not_at", INT, 0))),
  [OP_WORKER_SELECT] = PLAIN(WORKER, "worker", "select",
    TAKES(ARG("selector", VALUE, 0)), GIVES(ARG("names", VALUE, 0))),
  [OP_WORKER_METRIC] = PLAIN(WORKER, "worker", "metric", WRITES,
    TAKES(ARG("name", NAME, 0), ARG("value", VALUE, 0), MAYBE("step", VALUE, 1))),
  [OP_WORKER_REPORT] = PLAIN(WORKER, "worker", "report", WRITES,
    TAKES(ARG("kind", NAME, 0), MAYBE("value", VALUE, 0))),
  [OP_WORKER_SLEEP] = PLAIN(WORKER, "worker", "sleep", WAITS, IS(local), IS(idle),
    TAKES(ARG("seconds", FLOAT, 0))),
  [OP_WORKER_POLL] = PLAIN(WORKER, "worker", "poll", WAITS, IS(local), IS(idle),
    TAKES(ARG("descriptor", INT, 0), MAYBE("writable", BOOL, 1))),
  [OP_WORKER_WAITS] = PLAIN(WORKER, "worker", "waits", IS(local), GIVES(ARG("waits", VALUE, 0))),
  [OP_WORKER_TRACE] = PLAIN(WORKER, "worker", "trace", IS(local)),
  [OP_WORKER_DRAIN] = PLAIN(WORKER, "worker", "drain", WAITS, IS(local), IS(idle),
    TAKES(MAYBE("hurried", BOOL, 0), MAYBE("closing", BOOL, 1))),
  [OP_WORKER_STOPPING] = PLAIN(WORKER, "worker", "stopping", WAITS, IS(local), IS(idle),
    GIVES(ARG("stop", BOOL, 0))),
  [OP_WORKER_LEAVE_TEAMS] = PLAIN(WORKER, "worker", "leave_teams", IS(local)),

  [OP_CONTROL_EVENT] = PLAIN(CONTROL, "control", "event", WAITS, IS(idle),
    GIVES(ARG("kind", NAME, 0), ARG("subject", INT, 0), ARG("a", INT, 1), ARG("b", INT, 2),
          ARG("value", VALUE, 0))),
  [OP_CONTROL_LOST_AFTER] = PLAIN(CONTROL, "control", "lost_after", TAKES(ARG("seconds", FLOAT, 0))),
  [OP_CONTROL_GROUP] = PLAIN(CONTROL, "control", "group",
    TAKES(ARG("name", NAME, 0), ARG("size", INT, 0), MAYBE("forget", BOOL, 1))),
  [OP_CONTROL_TOPOLOGY] = PLAIN(CONTROL, "control", "topology",
    TAKES(ARG("group", NAME, 0), ARG("rounds", VALUE, 0))),
  [OP_CONTROL_EXPECT] = PLAIN(CONTROL, "control", "expect",
    TAKES(ARG("worker", NAME, 0), MAYBE("launch", INT, 0), MAYBE("profile", VALUE, 0)),
    GIVES(ARG("id", INT, 0))),
  [OP_CONTROL_LAUNCH] = PLAIN(CONTROL, "control", "launch",
    TAKES(ARG("host", INT, 0), ARG("launch", INT, 1), ARG("command", VALUE, 0))),
  [OP_CONTROL_SIGNAL] = PLAIN(CONTROL, "control", "signal",
    TAKES(ARG("host", INT, 0), ARG("launch", INT, 1), ARG("signal", INT, 2), ARG("tree", BOOL, 3))),
  [OP_CONTROL_STOP] = PLAIN(CONTROL, "control", "stop",
    TAKES(ARG("worker", NAME, 0), ARG("phase", INT, 0))),
  [OP_CONTROL_RETIRE] = PLAIN(CONTROL, "control", "retire",
    TAKES(ARG("worker", NAME, 0), ARG("how", VALUE, 0), ARG("failed", BOOL, 0),
          MAYBE("completed", BOOL, 1))),
  [OP_CONTROL_EVACUATE] = PLAIN(CONTROL, "control", "evacuate",
    TAKES(ARG("host", INT, 0), ARG("to", INT, 1)), GIVES(ARG("moving", INT, 0))),
  [OP_CONTROL_DISMISS] = PLAIN(CONTROL, "control", "dismiss", TAKES(ARG("host", INT, 0))),
  [OP_CONTROL_RESET] = PLAIN(CONTROL, "control", "reset", TAKES(MAYBE("group", NAME, 0))),
  [OP_CONTROL_STORAGE] = PLAIN(CONTROL, "control", "storage", TAKES(ARG("path", VALUE, 0))),
  [OP_CONTROL_WAITS] = PLAIN(CONTROL, "control", "waits", GIVES(ARG("waits", VALUE, 0))),
  [OP_CONTROL_QUEUES] = PLAIN(QUEUE, "control", "queues", GIVES(ARG("queues", VALUE, 0))),
  [OP_CONTROL_CONFINE] = PLAIN(CONTROL, "control", "confine",
    TAKES(MAYBE("worker", NAME, 0), MAYBE("profile", VALUE, 0))),
  [OP_CONTROL_VACATE] = PLAIN(CONTROL, "control", "vacate", TAKES(ARG("namespace", NAME, 0))),
  [OP_CONTROL_NAME_HOST] = PLAIN(CONTROL, "control", "name_host",
    TAKES(ARG("host", INT, 0), ARG("name", NAME, 0))),
  [OP_CONTROL_OUTAGES] = PLAIN(CONTROL, "control", "outages", GIVES(ARG("outages", VALUE, 0))),
  [OP_CONTROL_FLUSHED] = PLAIN(CONTROL, "control", "flushed",
    GIVES(ARG("flushed", BOOL, 0), ARG("outage", BOOL, 1))),
};
// clang-format on

const coord_operation *coord_operation_at(size_t index) {
  return index < OP_COUNT ? &operations[index].public : NULL;
}

static coord_status check_name(const coord_param *param, const coord_arg *arg) {
  if (arg->size > MAX_NAME)
    return FAIL(COORD_LIMIT, "a %s is at most %d bytes, and this one has %zu", param->name,
                MAX_NAME, arg->size);
  if (!arg->text || (!arg->size && param->role == COORD_ARG_REQUIRED))
    return FAIL(COORD_INVALID, "a %s cannot be empty", param->name);
  if (memchr(arg->text, '\0', arg->size))
    return FAIL(COORD_INVALID, "a %s cannot hold a zero byte", param->name);
  return COORD_OK;
}

/* A lone string or tensor counts as its own bytes, and anything else as it is encoded. */
static coord_status check_stored(const coord_value *value) {
  uint64_t size = value_size(value);
  coord_item item;
  if (size <= MAX_STORED_BYTES)
    return COORD_OK;
  TRY(coord_reader_next(&(coord_reader){value, 0}, &item));
  size = item.type == COORD_TYPE_LIST || item.type == COORD_TYPE_MAP ? size : item.size;
  if (size <= MAX_STORED_BYTES)
    return COORD_OK;
  return FAIL(COORD_LIMIT, "a store value is at most 64 MiB, and this one has %" PRIu64 " bytes",
              size);
}

static bool is_stored(enum opcode code) {
  return operations[code].family == FAMILY_STORE;
}

coord_status operation_check(const coord_operation *operation, const coord_arg *args) {
  for (const coord_param *param = operation->params; param->name; param++, args++) {
    if (!args->given) {
      if (param->role == COORD_ARG_REQUIRED && param->type != COORD_ARG_VALUE)
        return FAIL(COORD_INVALID, "%s needs its argument '%s'", operation->verb, param->name);
    } else if (param->type == COORD_ARG_NAME) {
      TRY(check_name(param, args));
    } else if ((param->type == COORD_ARG_VALUE || param->type == COORD_ARG_TENSORS) &&
               args->value) {
      TRY(value_check(args->value));
      if (is_stored(opcode_of(operation)))
        TRY(check_stored(args->value));
    }
  }
  return COORD_OK;
}
