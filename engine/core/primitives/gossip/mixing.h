/* A member's state in a gossip, and the sending and merging of its rounds: see wire.h. */
#ifndef CORE_PRIMITIVES_GOSSIP_MIXING_H
#define CORE_PRIMITIVES_GOSSIP_MIXING_H

#include "core/primitives/gossip/schedule.h"
#include "core/primitives/gossip/wire.h"

/* The most messages that an edge holds, whatever the staleness. */
enum { UNREAD_MAX = 1024 };

struct neighbour {
  struct entry entry;
  uint32_t rank, worker;
  enum presence presence;
  int64_t joining;
  uint64_t node;
  char *address;
  int64_t next_round;  /* it will send no earlier one */
  int64_t rounds_sent; /* once it has left */
  int64_t unread;      /* of the messages sent to it */
  char *outage;        /* why messages between the two have been lost, if they have */
};

struct gossip {
  struct entry entry;
  uint64_t id;
  coord_client *client;
  struct schedules schedules; /* none until it is admitted */
  enum gossip_mode mode;
  int64_t rank, staleness, joining;
  struct table neighbours;
  struct list inbox; /* by round, then rank, so that sums have one order */
  int64_t sent, merged, skipped;
  int64_t missed;        /* the rounds from before it joined */
  int64_t reach;         /* the round after the last in which it sent to anyone */
  size_t unheard;        /* the rounds in a row that it has sent to nobody */
  uint64_t message_size; /* of the last that it sent */
  double weight;
  uint32_t last_heard; /* the rank that the latest message was from, or about */
  coord_value owed;
  coord_op *mixing;
  bool has_had_outage;
  bool merge_untold; /* a mix that timed out may have merged, which the next one then tells */
  const char *ended; /* why it can no longer be used */

  /* See change.c. */
  int64_t horizon; /* the first round whose topology it does not know */
  int64_t change, claimed, awaited;
};

struct gossips {
  struct table by_id;
  struct gossip *latest; /* to be opened or mixed */
  int64_t missed;        /* the most of any */
};

static inline struct gossips *state_of(const coord_client *client) {
  return client->state[FAMILY_GOSSIP];
}

static inline struct table *gossips_of(const coord_client *client) {
  return &state_of(client)->by_id;
}

static inline struct neighbour *neighbour_at(const struct gossip *gossip, uint32_t rank) {
  return TABLE_FIND(&gossip->neighbours, &rank, sizeof rank, struct neighbour, entry);
}

/* It has sent and merged every round before this one. */
static inline int64_t reached_round(const struct gossip *gossip) {
  return gossip->sent < gossip->merged ? gossip->sent : gossip->merged;
}

coord_status gossip_mix(struct gossip *gossip, coord_op *op, const coord_value *tensors);

/* Sends and merges what it now can. It is called after every change of the state. */
void gossip_advance(struct gossip *gossip);

coord_status gossip_send_to(struct gossip *gossip, const struct neighbour *neighbour,
                            enum message_type type, const coord_value *value);
void gossip_tell_hub(const struct gossip *gossip, struct message *request);

/* Claims the rounds before that one: see change.c. */
void gossip_claim(struct gossip *gossip, int64_t rounds);

/* In push_sum, these send back shares that will not be merged. If that fails they are lost, as in
 * a crash. */
void gossip_return_share(struct gossip *gossip, const struct message *share);
void gossip_return_inbox(struct gossip *gossip);

/* For `client_handlers`. */
coord_status gossip_missing(const coord_op *op, coord_value *list);
size_t gossip_held_sends(const coord_client *client, coord_value *list);
uint64_t gossip_waited_for(const coord_op *op, uint64_t last_sender, char *name, size_t size);

#endif
