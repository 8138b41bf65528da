/* The one thing that processes exchange. A message that is received or being sent only borrows its
 * name and values; `message_keep` makes one that owns them. */
#ifndef CORE_WIRE_MESSAGE_H
#define CORE_WIRE_MESSAGE_H

#include "base/list.h"
#include "base/value.h"
#include "core/wire/operations.h"

#include <string.h>

/* A node's id is its host's number above a count. The hub is on host 0, by itself; an agent has
 * the count 0; 0 is a node that has no id yet. */
#define HUB_ID UINT64_C(1)

static inline uint32_t host_of(uint64_t node) {
  return (uint32_t)(node >> 32);
}

static inline uint64_t agent_of(uint32_t host) {
  return (uint64_t)host << 32;
}

/* Types below OP_COUNT are requests to the hub. The rest are grouped by who receives them. */
enum message_type {
  MSG_CANCEL = OP_COUNT, /* withdraw request `id`, to fail with `status` */
  MSG_EVENT,             /* from an agent, for the supervisor: see hub/events.h */
  MSG_UNLINKED,          /* from an agent: a node has closed its link */
  MSG_PONG,
  MSG_FETCHED, /* see bulk/object_store.h */
  MSG_OUTAGE,  /* see hub/outages.h */

  MSG_SPAWN, /* value[0] is the command */
  MSG_SIGNAL,
  MSG_CREDIT, /* the supervisor has taken some output */
  MSG_PING,
  MSG_TRACE, /* from a worker: value[0] is its batch, see client/trace.h */

  MSG_FETCH, /* see bulk/object_store.h for these five */
  MSG_WANT,
  MSG_BUCKET,
  MSG_DROP,
  MSG_RECALL,

  MSG_REPLY,  /* to request `id`: results, or `status` with a message in `name` and details */
  MSG_CALL,   /* for `worker`: see primitives/rpc/state.h */
  MSG_UNCALL, /* the caller no longer waits for call `id` */
  MSG_GONE,   /* a worker that the receiver has located has left its node */
  MSG_STOP,   /* `worker` is in another phase of stopping */
  MSG_PARAMS, /* see primitives/params/wire.h */
  MSG_MEMBER, /* see primitives/gossip/wire.h for these five */
  MSG_GOSSIP,
  MSG_READ,
  MSG_RETURN,
  MSG_TOPOLOGY, /* with no `object`, value[0] is the rounds of `worker`: see hub/roster.h */
  MSG_IPC,      /* see gpu/offer.h */
  MSG_TEAM,     /* see primitives/team/wire.h */

  MSG_BATCHED, /* see node/batch.h */

  /* The first each way. Its name is where a worker is to go next, or where other agents reach an
     agent. */
  MSG_HELLO,
  MSG_CUT_OFF,  /* from the hub: a host is lost, see `node_cut_off` */
  MSG_UNLINK,   /* see hub/outages.h */
  MSG_PAUSE,    /* from an agent: whether its link to the hub is congested */
  MSG_HANDOVER, /* see node/channel/handover.h */
  MSG_PART,     /* see node/channel/outbox.h */

  MSG_RESUME, /* see node/channel/state.h for these four */
  MSG_ACK,
  MSG_SKIP,
  MSG_BYE,
  MSG_FOREIGN, /* what a frame of another protocol version decodes as */
  MSG_COUNT
};

/* The words of the messages that pass between layers. Times are in nanoseconds. A primitive names
 * the words of its own messages; those of a request are the slots of operations.c. */
enum { EVENT_SUBJECT, EVENT_A, EVENT_B, EVENT_CREDIT /* the bytes to give back by MSG_CREDIT */ };
enum { UNLINKED_NODE };
enum { OUTAGE_PEER, OUTAGE_DURATION, OUTAGE_TOO_LONG };
enum { ORDER_HOST, ORDER_LAUNCH, ORDER_SIGNAL, ORDER_TO_GROUP }; /* MSG_SPAWN and MSG_SIGNAL */
enum { CREDIT_BYTES };
enum { PING_INTERVAL, PING_LOST_AFTER };
enum { GONE_NODE, GONE_WORKER, GONE_WITH_NODE };
enum { STOP_PHASE };
enum { HELLO_ROLE, HELLO_LAUNCH, HELLO_LOST_AFTER, HELLO_REPLACES /* a channel, or 0 */ };
enum { CUT_OFF_HOST };
enum { UNLINK_PEER, UNLINK_LIVES };
enum { PAUSE_IS_ON };
enum { FOREIGN_VERSION };
enum { ATTACH_LAUNCH };
enum { ATTACHED_STOP_PHASE };
enum { ATTACHED_PROFILE, ATTACHED_ROUNDS }; /* values */
enum { LOCATE_NOT_AT };
enum { LOCATED_NODE, LOCATED_WORKER };

/* The word of a reply that has the operation's first integer or boolean result. */
enum { RESULT };

enum message_flag {
  FLAG_TRY = 1,     /* fail with TIMEOUT and do not wait */
  FLAG_STOPPED = 2, /* fail with STOPPED and do not wait */
  FLAG_QUIET = 4,   /* no reply is wanted */
  FLAG_REF = 8,     /* value[0] stays in an object store: see bulk/object_store.h */
  FLAG_DIRECT = 16, /* never forwarded */
  FLAG_TIMED = 32,  /* the request has a timeout */
  FLAG_MORE = 64,   /* the link may hold it until the node sends one without this, or steps */
  FLAG_ASYNC = 128  /* the request is a write that its caller is not waiting for */
};

enum stop_phase { STOP_NONE, STOP_NOTICE, STOP_NOW };

enum { MESSAGE_WORDS = 4, MESSAGE_VALUES = 3, MESSAGE_ROOM = 192 };

struct message {
  uint8_t type, status, flags;
  uint8_t given;   /* a bit for each word that is an argument which was given */
  uint32_t worker; /* who asks the hub, or who it is for; for a reply, see `actor` in hub/hub.h */
  uint64_t to, from, id, object;
  int64_t word[MESSAGE_WORDS];
  const char *name; /* terminated, once kept */
  uint32_t name_size;
  bool in_room; /* see `message_keep_in` */
  coord_value value[MESSAGE_VALUES];
};

/* For "%.*s". */
#define NAME_OF(message) (int)(message)->name_size, (message)->name ? (message)->name : ""

static inline bool message_has(const struct message *message, int slot) {
  return message->given >> slot & 1;
}

static inline void message_give(struct message *message, int slot, int64_t word) {
  message->word[slot] = word;
  message->given |= (uint8_t)(1 << slot);
}

static inline int64_t message_word_or(const struct message *message, int slot, int64_t fallback) {
  return message_has(message, slot) ? message->word[slot] : fallback;
}

static inline void message_name(struct message *message, const char *text) {
  message->name = text;
  message->name_size = (uint32_t)strlen(text);
}

static inline bool message_on_device(const struct message *message) {
  return value_is_on_gpu(&message->value[0]) || value_is_on_gpu(&message->value[1]) ||
         value_is_on_gpu(&message->value[2]);
}

static inline double word_to_float(int64_t word) {
  double number = 0;
  memcpy(&number, &word, sizeof number);
  return number;
}

static inline int64_t float_to_word(double number) {
  int64_t word = 0;
  memcpy(&word, &number, sizeof word);
  return word;
}

/* How a message that says a wait was withdrawn with `status` begins. */
static inline const char *withdrawal_phrase(coord_status status) {
  if (status == COORD_TIMEOUT)
    return "timed out";
  return status == COORD_STOPPED ? "was stopped" : "was cancelled";
}

/* Fails with LIMIT, leaving `to` empty. */
coord_status message_keep(struct message *to, const struct message *from);
void message_drop(struct message *message);

/* The same, but a small message is kept in `room`, which has MESSAGE_ROOM bytes. Its values are
 * then only lent, so it cannot be moved away. Tensors, which outlive their messages, are never
 * there. */
coord_status message_keep_in(struct message *to, const struct message *from, char *room);

/* Gives an empty message its own copy of a name, in the same way. */
coord_status message_name_in(struct message *message, const char *name, size_t size, char *room);

/* Puts the arguments in their slots. The message borrows their texts and values. */
void operation_marshal(const coord_operation *operation, const coord_arg *args,
                       struct message *message);

/* Reads the results, but for an object, from a reply. */
void operation_results(const coord_operation *operation, const struct message *reply,
                       coord_arg *results);

/* A kept message that waits in a list. */
struct owned_message {
  struct list node;
  struct message message;
};

coord_status owned_message_new(const struct message *message, struct owned_message **owned);
coord_status owned_message_append(struct list *list, const struct message *message);
void owned_message_free(struct owned_message *owned);
void owned_messages_free(struct list *list);

#endif
