#include "core/primitives/gossip/gossip.h"

#include "base/limits.h"
#include "core/client/opening.h"
#include "core/client/waits.h"
#include "core/primitives/gossip/average.h"
#include "core/primitives/gossip/schedule.h"

#include <assert.h>
#include <float.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* Outside gala, how many more messages than `staleness` an edge may hold, and the most of all.
 * Past the slack, it holds no more than UNREAD_BYTES. */
enum { UNREAD_SLACK = 4, UNREAD_MAX = 1024, UNREAD_BYTES = 256 << 20 };

#define DESTROYED "the gossip has been destroyed"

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

const char *gossip_mode_name(int64_t mode) {
  static const char *const names[MODE_COUNT] = {"gala", "sync", "push_sum"};
  return mode >= 0 && mode < MODE_COUNT ? names[mode] : "unknown";
}

static coord_status gossip_receive(coord_client *client, const struct message *message);

static struct gossips *state_of(const coord_client *client) {
  return client->state[FAMILY_GOSSIP];
}

static struct table *gossips_of(const coord_client *client) {
  return &state_of(client)->by_id;
}

static struct gossip *find_gossip(const coord_client *client, uint64_t id) {
  return TABLE_FIND(gossips_of(client), &id, sizeof id, struct gossip, entry);
}

static coord_status gossip_of(const coord_op *op, struct gossip **found) {
  *found = find_gossip(op->client, op->object->id);
  return *found ? COORD_OK : FAIL(COORD_CLOSED, DESTROYED);
}

static coord_status add_gossip(coord_client *client, uint64_t id, struct gossip **found) {
  if ((*found = find_gossip(client, id)))
    return COORD_OK;
  struct gossip *gossip = TABLE_NEW(gossips_of(client), &id, struct gossip, id);
  if (!gossip)
    return FAIL_MEMORY();
  gossip->client = client;
  gossip->weight = 1;
  gossip->awaited = -1;
  *found = gossip;
  return COORD_OK;
}

static struct neighbour *neighbour_at(const struct gossip *gossip, uint32_t rank) {
  return TABLE_FIND(&gossip->neighbours, &rank, sizeof rank, struct neighbour, entry);
}

static coord_status add_neighbour(struct gossip *gossip, uint32_t rank, struct neighbour **found) {
  if (!(*found = neighbour_at(gossip, rank)))
    *found = TABLE_NEW(&gossip->neighbours, &rank, struct neighbour, rank);
  return *found ? COORD_OK : FAIL_MEMORY();
}

static void end_gossip(struct gossip *gossip, const char *why) {
  gossip->ended = why;
  if (gossip->mixing)
    op_complete(gossip->mixing, FAIL(COORD_CLOSED, "%s", why));
  owned_messages_free(&gossip->inbox);
  value_drop(&gossip->owed);
  TABLE_EACH (struct neighbour, neighbour, &gossip->neighbours, entry) {
    table_remove(&gossip->neighbours, &neighbour->entry);
    free(neighbour->address);
    free(neighbour->outage);
    free(neighbour);
  }
}

static void free_gossip(struct gossip *gossip, const char *why) {
  end_gossip(gossip, why);
  schedules_free(&gossip->schedules);
  if (state_of(gossip->client)->latest == gossip)
    state_of(gossip->client)->latest = NULL;
  table_remove(gossips_of(gossip->client), &gossip->entry);
  free(gossip);
}

static void gossips_free(coord_client *client) {
  TABLE_EACH (struct gossip, gossip, gossips_of(client), entry)
    free_gossip(gossip, "the client was closed");
}

static coord_status send_to(struct gossip *gossip, const struct neighbour *neighbour,
                            enum message_type type, const coord_value *value) {
  struct node *node = gossip->client->endpoint->node;
  struct message message = {.type = (uint8_t)type,
                            .worker = neighbour->worker,
                            .to = neighbour->node,
                            .id = gossip->client->worker,
                            .object = gossip->id,
                            .word = {[RANK] = gossip->rank,
                                     [ROUND] = gossip->sent,
                                     [JOINING] = gossip->joining,
                                     [WEIGHT] = float_to_word(gossip->weight)}};
  if (value)
    message.value[0] = *value;
  TRY(node_reach(node, neighbour->node, neighbour->address ? neighbour->address : "",
                 &message.flags));
  return node_send(node, &message);
}

/* Whether the neighbour holds up the sending of a round, or the merging of `round`. */
static bool holds_up(const struct gossip *gossip, const struct neighbour *neighbour,
                     enum direction direction, int64_t round) {
  if (!neighbour || neighbour->presence == PRESENCE_AWAITED)
    return direction == SENDS_TO || !neighbour || neighbour->next_round <= round;
  if (direction == HEARS_FROM)
    return neighbour->next_round <= round && neighbour->presence != PRESENCE_GONE &&
           (neighbour->presence != PRESENCE_LEFT || neighbour->rounds_sent > round);
  int64_t room = gossip->staleness < UNREAD_MAX ? gossip->staleness + UNREAD_SLACK : UNREAD_MAX;
  if ((uint64_t)neighbour->unread * gossip->message_size >= UNREAD_BYTES)
    room = UNREAD_SLACK;
  return neighbour->presence == PRESENCE_IN &&
         neighbour->unread >= (gossip->mode == MODE_GALA ? 1 : room);
}

static void name_rank(const struct gossip *gossip, uint32_t rank, char *name, size_t size) {
  const char *own = gossip->client->name;
  (void)snprintf(name, size, "%.*s/%" PRIu32, (int)strcspn(own, "/"), own, rank);
}

static const uint32_t *peers_in(const struct gossip *gossip, int64_t round,
                                enum direction direction, uint32_t *count) {
  return schedule_peers(schedule_at(&gossip->schedules, round), round, direction, count);
}

/* Counts the peers of a round who hold it up, and writes their names if there is a `list`. The
 * round is before the horizon. */
static uint32_t holdouts(const struct gossip *gossip, enum direction direction, int64_t round,
                         coord_value *list) {
  uint32_t count = 0;
  uint32_t found = 0;
  const uint32_t *ranks =
      round < gossip->schedules.at->first ? NULL : peers_in(gossip, round, direction, &count);
  for (uint32_t i = 0; i < count; i++) {
    char name[MAX_NAME];
    if (!holds_up(gossip, neighbour_at(gossip, ranks[i]), direction, round))
      continue;
    found++;
    if (!list)
      continue;
    name_rank(gossip, ranks[i], name, sizeof name);
    (void)value_add_text(list, name);
  }
  return found;
}

static bool is_held_up(const struct gossip *gossip, enum direction direction, int64_t round) {
  return round >= gossip->horizon || holdouts(gossip, direction, round, NULL);
}

static coord_status send_round(struct gossip *gossip, const coord_value *tensors) {
  uint32_t count = 0;
  uint32_t present = 0;
  const uint32_t *ranks = peers_in(gossip, gossip->sent, SENDS_TO, &count);
  for (uint32_t i = 0; i < count; i++)
    present += neighbour_at(gossip, ranks[i])->presence == PRESENCE_IN;
  coord_value snapshot = {0};
  if (present)
    TRY(node_keep(gossip->client->endpoint->node, &snapshot, tensors));
  gossip->message_size = value_size(tensors);
  if (gossip->mode == MODE_PUSH_SUM)
    gossip->weight = fmax(gossip->weight / (present + 1), DBL_MIN);
  coord_status status = COORD_OK;
  for (uint32_t i = 0; i < count && status == COORD_OK; i++) {
    struct neighbour *neighbour = neighbour_at(gossip, ranks[i]);
    if (neighbour->presence == PRESENCE_IN) {
      neighbour->unread++;
      status = send_to(gossip, neighbour, MSG_GOSSIP, &snapshot);
    }
  }
  gossip->sent++;
  gossip->reach = present ? gossip->sent : gossip->reach;
  gossip->unheard = present ? 0 : gossip->unheard + 1;
  value_drop(&snapshot);
  return status;
}

static coord_status send_up_to(struct gossip *gossip, int64_t rounds, const coord_value *tensors) {
  while (gossip->sent < rounds && !is_held_up(gossip, SENDS_TO, gossip->sent))
    TRY(send_round(gossip, tensors));
  return COORD_OK;
}

static coord_status mix_in(struct gossip *gossip, const coord_value *tensors, size_t count) {
  const coord_value **others = malloc(count * (sizeof(void *) + 2 * sizeof(double)));
  if (!others)
    return FAIL_MEMORY();
  double *weights = (double *)(others + count);
  int64_t *ranks = (int64_t *)(weights + count);
  double total = gossip->weight;
  size_t taken = 0;
  LIST_EACH (struct owned_message, owned, &gossip->inbox, node) {
    if (taken == count)
      break;
    others[taken] = &owned->message.value[0];
    ranks[taken] = owned->message.word[RANK];
    total += weights[taken++] = word_to_float(owned->message.word[WEIGHT]);
  }
  for (size_t i = 0; i < taken; i++)
    weights[i] /= total;
  size_t culprit = 0;
  coord_status status =
      weighted_average(tensors, gossip->weight / total, taken, others, weights, &culprit);
  if (status == COORD_MISMATCH && culprit < taken)
    error_format("%s and rank %" PRId64 " mix different tensors: %s", gossip->client->name,
                 ranks[culprit], coord_error_message());
  if (gossip->mode == MODE_PUSH_SUM && status == COORD_OK)
    gossip->weight = total;
  free((void *)others);
  return status;
}

static struct message answer_to(const struct gossip *gossip, const struct message *message,
                                enum message_type type) {
  return (struct message){.type = (uint8_t)type,
                          .flags = message->flags,
                          .worker = (uint32_t)message->id,
                          .to = message->from,
                          .object = gossip->id,
                          .word = {[RANK] = gossip->rank, [JOINING] = gossip->joining}};
}

/* Whether a message of the inbox came by an edge whose sender is still there. */
static bool can_answer(const struct gossip *gossip, const struct message *message) {
  return message->type == MSG_GOSSIP &&
         neighbour_at(gossip, (uint32_t)message->word[RANK])->presence <= PRESENCE_IN;
}

/* Frees a message of the inbox, and its place on the edge that it came by. */
static void finish_with(struct gossip *gossip, struct owned_message *owned) {
  struct message read = answer_to(gossip, &owned->message, MSG_READ);
  bool answers = can_answer(gossip, &owned->message);
  owned_message_free(owned);
  if (answers)
    node_tell(gossip->client->endpoint->node, &read);
}

/* Sends back a share that will not be merged. If that fails it is lost, as in a crash. */
static void return_share(struct gossip *gossip, const struct message *share) {
  struct message returned = answer_to(gossip, share, MSG_RETURN);
  if (gossip->mode != MODE_PUSH_SUM || !value_present(&share->value[0]))
    return;
  returned.word[WEIGHT] = share->word[WEIGHT];
  returned.value[0] = share->value[0];
  (void)node_send(gossip->client->endpoint->node, &returned);
}

/* The latest round that the next merge waits for. */
static int64_t awaited_round(const struct gossip *gossip) {
  return gossip->mode == MODE_PUSH_SUM ? gossip->merged - gossip->staleness : gossip->merged;
}

/* A replacement and its neighbours are at different rounds at first. Messages of rounds that the
 * receiver has passed would fill their edge, and keep back the one that it waits for. In push_sum
 * they hold weight, and so a mix takes them in instead. */
static void drop_outdated(struct gossip *gossip) {
  for (struct owned_message *first;
       gossip->mode != MODE_PUSH_SUM &&
       (first = LIST_HEAD_OF(&gossip->inbox, struct owned_message, node)) &&
       first->message.word[ROUND] < awaited_round(gossip);)
    finish_with(gossip, first);
}

/* Merges what has come for that round or an earlier one. */
static coord_status merge_up_to(struct gossip *gossip, coord_op *op, int64_t round) {
  size_t count = 0;
  LIST_EACH (struct owned_message, owned, &gossip->inbox, node) {
    if (owned->message.word[ROUND] > round)
      break;
    /* A rank that is removed may have sent a round or two before it heard of that. */
    if (gossip->mode != MODE_PUSH_SUM &&
        owned->message.word[RANK] >= schedule_at(&gossip->schedules, round)->size)
      finish_with(gossip, owned);
    else
      count++;
  }
  coord_status status = count ? mix_in(gossip, op->state, count) : COORD_OK;
  gossip->merge_untold |= count > 0;
  for (; count; count--)
    finish_with(gossip, CONTAINER(gossip->inbox.next, struct owned_message, node));
  return status;
}

static coord_status merge(struct gossip *gossip, coord_op *op) {
  coord_status status = merge_up_to(gossip, op, gossip->merged);
  gossip->merged++;
  gossip->skipped = 0;
  if (status == COORD_OK && gossip->sent < gossip->merged)
    status = node_keep(gossip->client->endpoint->node, &gossip->owed, op->state);
  return status;
}

/* The round that a mix needs, and in which direction it is held up if it is. */
static int64_t needed_round(const struct gossip *gossip, enum direction *direction) {
  *direction = gossip->mode != MODE_GALA && gossip->sent <= gossip->merged ? SENDS_TO : HEARS_FROM;
  return *direction == SENDS_TO ? gossip->sent : awaited_round(gossip);
}

static void tell_hub(const struct gossip *gossip, struct message *request) {
  request->flags = FLAG_QUIET;
  request->to = HUB_ID;
  request->worker = gossip->client->worker;
  request->object = gossip->id;
  if (client_check(gossip->client) == COORD_OK)
    node_tell(gossip->client->endpoint->node, request);
}

/* It has sent and merged every round before this one. */
static int64_t reached_round(const struct gossip *gossip) {
  return gossip->sent < gossip->merged ? gossip->sent : gossip->merged;
}

static void claim(struct gossip *gossip, int64_t rounds) {
  gossip->claimed = rounds;
  tell_hub(gossip, &(struct message){.type = OP_GOSSIP_MIX,
                                     .word = {[CLAIM_ROUNDS] = rounds,
                                              [CLAIM_CHANGE] = gossip->change,
                                              [CLAIM_REACHED] = reached_round(gossip)}});
}

static coord_status advance_mix(struct gossip *gossip, coord_op *op, bool *finished) {
  enum direction direction = SENDS_TO;
  if (gossip->merged >= gossip->horizon && gossip->merged >= gossip->claimed && gossip->change)
    claim(gossip, gossip->merged + 1);
  TRY(send_up_to(gossip, gossip->merged + 1, op->state));
  int64_t round = needed_round(gossip, &direction);
  if (!is_held_up(gossip, direction, round)) {
    value_drop(&gossip->owed);
    return merge(gossip, op);
  }
  /* It takes in late shares while it waits, or a ring of full edges would be stuck. */
  if (gossip->mode == MODE_PUSH_SUM)
    TRY(merge_up_to(gossip, op, round - 1));
  *finished = gossip->mode == MODE_GALA && gossip->skipped < gossip->staleness;
  gossip->skipped += *finished;
  return COORD_OK;
}

/* The two no longer agree on what has been sent, so mixes fail until that neighbour has been
 * replaced; or once, if it has gone. */
static void fail_for_outage(struct gossip *gossip) {
  char name[MAX_NAME];
  TABLE_EACH (struct neighbour, neighbour, &gossip->neighbours, entry) {
    if (!gossip->mixing || !neighbour->outage)
      continue;
    name_rank(gossip, neighbour->rank, name, sizeof name);
    error_format("%s cannot mix with %s in gossip '%s': %s", gossip->client->name, name,
                 gossip->mixing->object->name, neighbour->outage);
    op_fail_naming(gossip->mixing, COORD_PEER_LOST, "worker", name);
    if (neighbour->presence <= PRESENCE_IN)
      continue;
    neighbour->presence = PRESENCE_GONE;
    free(neighbour->outage);
    neighbour->outage = NULL;
  }
}

static void advance(struct gossip *gossip) {
  bool finished = true;
  if (gossip->has_had_outage)
    fail_for_outage(gossip);
  coord_op *op = gossip->mixing;
  drop_outdated(gossip);
  if (op) {
    coord_status status = advance_mix(gossip, op, &finished);
    if (finished) {
      op->result.word[RESULT] = gossip->merge_untold;
      gossip->merge_untold = false;
      op_complete(op, status);
    }
  } else if (value_present(&gossip->owed) &&
             send_up_to(gossip, gossip->merged, &gossip->owed) != COORD_OK) {
    endpoint_break(gossip->client->endpoint);
  }
  if (gossip->sent >= gossip->merged)
    value_drop(&gossip->owed);
}

static coord_status gossip_missing(const coord_op *op, coord_value *list) {
  const struct gossip *gossip = op->parent;
  enum direction direction = SENDS_TO;
  int64_t round = needed_round(gossip, &direction);
  if (round >= gossip->horizon) {
    char name[MAX_NAME];
    name_rank(gossip, (uint32_t)gossip->awaited, name, sizeof name);
    TRY(coord_value_add_list(list, gossip->awaited >= 0));
    return gossip->awaited >= 0 ? value_add_text(list, name) : COORD_OK;
  }
  TRY(coord_value_add_list(list, holdouts(gossip, direction, round, NULL)));
  holdouts(gossip, direction, round, list);
  return COORD_OK;
}

/* In gala, one neighbour that has not read holds back the message that is owed to all. */
static size_t held_sends(const coord_client *client, coord_value *list) {
  size_t count = 0;
  TABLE_EACH (struct gossip, gossip, gossips_of(client), entry) {
    bool owes = gossip->mode == MODE_GALA && !gossip->ended && gossip->sent < gossip->horizon &&
                gossip->sent < gossip->merged + (gossip->mixing != NULL);
    uint32_t unread = owes ? holdouts(gossip, SENDS_TO, gossip->sent, NULL) : 0;
    count += unread > 0;
    if (!unread || !list)
      continue;
    waits_write_held_send("mix", "its last gossip message to be read", list);
    (void)coord_value_add_list(list, unread);
    holdouts(gossip, SENDS_TO, gossip->sent, list);
  }
  return count;
}

static void withdraw(coord_op *op, coord_status status) {
  coord_value details;
  struct draft draft;
  static const char nobody[] = "a change of topology";
  coord_item first = {.data = nobody, .size = sizeof nobody - 1};
  coord_item list = {0};
  value_begin(&details, &draft);
  (void)coord_value_add_map(&details, 1);
  (void)value_add_text(&details, "missing");
  coord_reader names = {&details, draft.tree.size};
  if (gossip_missing(op, &details) == COORD_OK && coord_reader_next(&names, &list) == COORD_OK &&
      list.size)
    (void)coord_reader_next(&names, &first);
  error_format("%s while waiting for %.*s in gossip '%s'", withdrawal_phrase(status),
               (int)first.size, first.data, op->object->name);
  op_fail_with(op, status, &details);
}

static void release(coord_op *op) {
  assert(((struct gossip *)op->parent)->mixing == op);
  ((struct gossip *)op->parent)->mixing = NULL;
  coord_value_free(op->state);
}

static coord_status gossip_mix(coord_op *op, const coord_value *tensors) {
  struct gossip *gossip = NULL;
  TRY(gossip_of(op, &gossip));
  if (gossip->ended)
    return FAIL(COORD_CLOSED, "%s", gossip->ended);
  if (gossip->mixing)
    return FAIL(COORD_INVALID, "another mix of gossip '%s' is under way", op->object->name);
  if (op->flags & FLAG_STOPPED)
    return FAIL(COORD_STOPPED, "%s is being stopped, and can mix no more", op->client->name);
  TRY(op_hold_tensors(op, tensors));
  TRY(weighted_average_check(tensors));
  /* One that nobody hears must not count ahead, or a change of topology would be that far off. */
  if (gossip->mode == MODE_GALA && gossip->sent < gossip->horizon &&
      gossip->unheard < schedule_at(&gossip->schedules, gossip->sent)->period)
    TRY(send_up_to(gossip, gossip->sent + 1, tensors));
  if (!gossip->schedules.count)
    claim(gossip, 0);
  state_of(op->client)->latest = gossip;
  gossip->mixing = op;
  op->client->meets = true;
  op->parent = gossip;
  op->release = release;
  op->withdraw = withdraw;
  advance(gossip);
  return COORD_OK;
}

static struct message farewell(const struct gossip *gossip) {
  return (struct message){
      .type = OP_GOSSIP_LEAVE,
      .word = {[CLAIM_ROUNDS] = gossip->reach, [LEAVE_WEIGHT] = float_to_word(gossip->weight)}};
}

static void depart(struct gossip *gossip) {
  LIST_EACH (struct owned_message, owned, &gossip->inbox, node)
    if (can_answer(gossip, &owned->message))
      return_share(gossip, &owned->message);
  end_gossip(gossip, "this worker has left the gossip");
}

static coord_status gossip_leave(coord_op *op) {
  struct gossip *gossip = NULL;
  TRY(gossip_of(op, &gossip));
  struct message request = farewell(gossip);
  TRY(op_request(op, &request));
  depart(gossip);
  return COORD_OK;
}

static void gossips_leave(coord_client *client) {
  TABLE_EACH (struct gossip, gossip, gossips_of(client), entry) {
    struct message request = farewell(gossip);
    if (gossip->ended || client_check(client) != COORD_OK)
      continue;
    tell_hub(gossip, &request);
    depart(gossip);
  }
}

/* A replacement and its neighbours do not know each other's rounds, so each tells the other. */
static coord_status say_round(struct gossip *gossip, const struct neighbour *neighbour) {
  bool replaced = gossip->joining > 1 || neighbour->joining > 1;
  if (!replaced || neighbour->presence != PRESENCE_IN)
    return COORD_OK;
  return send_to(gossip, neighbour, MSG_GOSSIP, NULL);
}

/* During a notice, workers that gossip are brought to the same count of steps. One that has joined
 * late would seem far behind, so each round that it has missed counts as a step. */
static void skip_to(struct gossip *gossip, int64_t round) {
  struct gossips *all = state_of(gossip->client);
  gossip->missed += round - gossip->merged;
  gossip->sent = gossip->merged = round;
  if (gossip->missed > all->missed) {
    gossip->client->steps += gossip->missed - all->missed;
    all->missed = gossip->missed;
  }
}

static coord_status take_options(coord_op *op, const struct message *reply) {
  struct gossip *gossip = NULL;
  op->object->id = reply->object;
  TRY(add_gossip(op->client, reply->object, &gossip));
  state_of(op->client)->latest = gossip;
  if (gossip->joining || gossip->ended)
    return COORD_OK;
  gossip->rank = reply->word[OPEN_RANK];
  gossip->mode = (enum gossip_mode)reply->word[OPEN_MODE];
  gossip->staleness = reply->word[OPEN_STALENESS];
  gossip->joining = reply->word[OPEN_JOINING];
  return opening_deliver(op->client, reply->object, gossip_receive);
}

static void opened(coord_op *op, const struct message *reply) {
  op_complete(op, take_options(op, reply));
}

static coord_status read_mode(struct message *request) {
  static const char choices[] = "a gossip's mode is \"gala\", \"sync\" or \"push_sum\"";
  coord_item name;
  if (!value_present(&request->value[0]))
    return COORD_OK;
  TRY(coord_reader_next(&(coord_reader){&request->value[0], 0}, &name));
  if (name.type != COORD_TYPE_STRING)
    return FAIL(COORD_INVALID, "%s, not %s", choices, type_phrase(name.type));
  for (int mode = 0; mode < MODE_COUNT; mode++) {
    if (text_equals(name.data, name.size, gossip_mode_name(mode))) {
      message_give(request, OPEN_MODE, mode);
      return COORD_OK;
    }
  }
  return FAIL(COORD_INVALID, "%s, not \"%.*s\"", choices, name.size < 80 ? (int)name.size : 80,
              name.data);
}

static coord_status gossip_open(coord_op *op, struct message *request) {
  TRY(op_make_handle(op, request->name, request->name_size));
  TRY(read_mode(request));
  if (!value_present(&op->client->rounds))
    return FAIL(COORD_INVALID, NOT_OF_A_GROUP);
  op->on_reply = opened;
  opening_begin(op);
  return op_request(op, request);
}

static coord_status take_presence(struct gossip *gossip, struct neighbour *neighbour,
                                  const struct message *notice) {
  neighbour->presence = (enum presence)notice->word[MEMBER_PRESENCE];
  neighbour->rounds_sent = notice->word[MEMBER_ROUNDS_SENT];
  if (neighbour->presence != PRESENCE_IN)
    return COORD_OK;
  gossip->unheard = 0;
  neighbour->node = (uint64_t)notice->word[MEMBER_NODE];
  neighbour->worker = (uint32_t)notice->id;
  free(neighbour->address);
  neighbour->address = NULL;
  TRY(value_to_text(&notice->value[0], &neighbour->address));
  return say_round(gossip, neighbour);
}

static coord_status take_round(struct gossip *gossip, struct neighbour *neighbour,
                               const struct message *message) {
  struct owned_message *owned = NULL;
  int64_t round = message->word[ROUND];
  if (round < 0 || round > INT64_MAX / 2)
    return FAIL(COORD_INVALID, "it sent a round that cannot be");
  neighbour->node = message->from;
  neighbour->next_round = round + value_present(&message->value[0]);
  if (!value_present(&message->value[0]))
    return COORD_OK;
  TRY(owned_message_new(message, &owned));
  struct list *after = gossip->inbox.prev ? gossip->inbox.prev : &gossip->inbox;
  for (; after != &gossip->inbox; after = after->prev) {
    const int64_t *word = CONTAINER(after, struct owned_message, node)->message.word;
    if (word[ROUND] < round || (word[ROUND] == round && word[RANK] < neighbour->rank))
      break;
  }
  list_insert_after(after, &owned->node);
  return COORD_OK;
}

/* It goes first in the inbox, so the next mix takes it in. */
static coord_status take_returned(struct gossip *gossip, const struct message *message) {
  struct owned_message *owned = NULL;
  if (gossip->mode != MODE_PUSH_SUM || !value_present(&message->value[0]))
    return FAIL(COORD_INVALID, "it returned a share that cannot be");
  TRY(owned_message_new(message, &owned));
  owned->message.word[ROUND] = 0;
  list_insert_after(&gossip->inbox, &owned->node);
  return COORD_OK;
}

static coord_status take_schedule(struct gossip *gossip, const struct message *notice) {
  int64_t first = notice->word[ROUND];
  int64_t lag = gossip->mode == MODE_PUSH_SUM ? gossip->staleness : 0;
  TRY(schedules_add(&gossip->schedules, &notice->value[0], notice->word[NOTICE_SIZE], first,
                    reached_round(gossip) - (lag < UNREAD_MAX ? lag : UNREAD_MAX)));
  gossip->horizon = INT64_MAX;
  gossip->awaited = -1;
  gossip->unheard = 0;
  if (notice->word[NOTICE_KIND] == TOPOLOGY_FROM)
    return COORD_OK;
  skip_to(gossip, first);
  gossip->weight = word_to_float(notice->word[NOTICE_WEIGHT]);
  return COORD_OK;
}

static coord_status take_topology(struct gossip *gossip, const struct message *notice) {
  int64_t used = gossip->sent > gossip->merged ? gossip->sent : gossip->merged;
  if (notice->word[NOTICE_KIND] == TOPOLOGY_AWAITS) {
    gossip->awaited = notice->word[NOTICE_AWAITED];
  } else if (notice->word[NOTICE_KIND] == TOPOLOGY_PASS) {
    if (gossip->mixing)
      op_complete(gossip->mixing, COORD_OK);
  } else if (notice->word[NOTICE_KIND] == TOPOLOGY_GRANT) {
    gossip->horizon = notice->word[ROUND];
  } else if (notice->word[NOTICE_KIND] == TOPOLOGY_ASK) {
    int64_t known = schedule_at(&gossip->schedules, INT64_MAX)->first;
    gossip->change = notice->word[NOTICE_CHANGE];
    gossip->horizon = used > known ? used : known;
    claim(gossip, gossip->horizon);
  } else {
    return take_schedule(gossip, notice);
  }
  return COORD_OK;
}

static coord_status take_from_neighbour(struct gossip *gossip, const struct message *message) {
  struct neighbour *neighbour = NULL;
  TRY(add_neighbour(gossip, (uint32_t)message->word[RANK], &neighbour));
  gossip->last_heard = neighbour->rank;
  if (message->word[JOINING] < neighbour->joining)
    return COORD_OK;
  if (message->word[JOINING] > neighbour->joining) {
    neighbour->joining = message->word[JOINING];
    neighbour->presence = PRESENCE_AWAITED;
    neighbour->next_round = neighbour->unread = 0;
    free(neighbour->outage);
    neighbour->outage = NULL;
  }
  if (message->type == MSG_MEMBER)
    return take_presence(gossip, neighbour, message);
  if (message->type == MSG_GOSSIP)
    return take_round(gossip, neighbour, message);
  neighbour->unread -= neighbour->unread > 0;
  return COORD_OK;
}

static coord_status gossip_receive(coord_client *client, const struct message *message) {
  if (message->type == MSG_TOPOLOGY && message->from != HUB_ID)
    return FAIL(COORD_INVALID, "it sent a notice that is not its to give");
  if (message->type == MSG_TOPOLOGY && !message->object) {
    value_drop(&client->rounds);
    return value_keep(&client->rounds, &message->value[0]);
  }
  struct gossip *gossip = find_gossip(client, message->object);
  bool notice = message->type == MSG_MEMBER;
  struct neighbour *neighbour = gossip && notice && message->word[MEMBER_PRESENCE] == PRESENCE_GONE
                                    ? neighbour_at(gossip, (uint32_t)message->word[RANK])
                                    : NULL;
  if (neighbour && neighbour->node) {
    node_drain(client->endpoint->node, neighbour->node); /* take what it sent before it ended */
    gossip = find_gossip(client, message->object);
  }
  if (!gossip)
    return opening_hold(client, message);
  if (notice && message->word[MEMBER_PRESENCE] == PRESENCE_DESTROYED) {
    free_gossip(gossip, DESTROYED);
    return COORD_OK;
  }
  if (gossip->ended) {
    if (message->type == MSG_GOSSIP)
      return_share(gossip, message);
    return COORD_OK;
  }
  if (message->type == MSG_TOPOLOGY)
    TRY(take_topology(gossip, message));
  else if (message->type == MSG_RETURN)
    TRY(take_returned(gossip, message));
  else
    TRY(take_from_neighbour(gossip, message));
  advance(gossip);
  return COORD_OK;
}

static void unlink_neighbour(struct gossip *gossip, struct neighbour *neighbour,
                             const char *outage) {
  if (!outage && neighbour->presence != PRESENCE_AWAITED)
    neighbour->presence = PRESENCE_GONE;
  if (!outage || neighbour->outage)
    return;
  gossip->has_had_outage = true;
  if (!(neighbour->outage = text_copy(outage, strlen(outage))))
    endpoint_break(gossip->client->endpoint);
}

static void unlinked(struct endpoint *endpoint, const struct link_end *end) {
  LIST_EACH (coord_client, client, &endpoint->all_clients, in_endpoint) {
    TABLE_EACH (struct gossip, gossip, gossips_of(client), entry) {
      TABLE_EACH (struct neighbour, neighbour, &gossip->neighbours, entry)
        if (neighbour->node == end->peer)
          unlink_neighbour(gossip, neighbour, end->lives ? end->reason : NULL);
      advance(gossip);
    }
  }
}

/* Without a gossip there are no rounds to agree on, so the group's latest topology holds. */
static coord_status give_peers(coord_op *op, int64_t round) {
  const struct gossip *gossip = state_of(op->client)->latest;
  struct schedule own = {0};
  const struct schedule *schedule = &own;
  coord_status status = COORD_OK;
  if (round < 0 || !value_present(&op->client->rounds))
    return FAIL(COORD_INVALID, "peers is for a worker of a group, and takes a round from 0");
  if (gossip && gossip->schedules.count)
    schedule = schedule_at(&gossip->schedules, round);
  else
    status = schedule_read(&own, &op->client->rounds, MAX_WORKERS);
  for (enum direction each = SENDS_TO; each <= HEARS_FROM && status == COORD_OK; each++)
    status = schedule_write_peers(schedule, round, each, &op->result.value[each]);
  schedule_free(&own);
  op_complete(op, status);
  return COORD_OK;
}

static coord_status give_round(coord_op *op) {
  struct gossip *gossip = NULL;
  TRY(gossip_of(op, &gossip));
  op->result.word[RESULT] = gossip->merged;
  op_complete(op, COORD_OK);
  return COORD_OK;
}

static coord_status begin(coord_op *op, const coord_start *start) {
  if (op->code == OP_GOSSIP_MIX)
    return gossip_mix(op, start->args->value);
  if (op->code == OP_GOSSIP_LEAVE)
    return gossip_leave(op);
  if (op->code == OP_GOSSIP_ROUND)
    return give_round(op);
  if (op->code == OP_GOSSIP_PEERS)
    return give_peers(op, start->args->integer);
  struct message request = {0};
  operation_marshal(start->operation, start->args, &request);
  return gossip_open(op, &request);
}

static bool describe(const coord_op *op, char *text, size_t size) {
  (void)snprintf(text, size, "gossip '%s'", op->object->name);
  return op->code == OP_GOSSIP_MIX;
}

static uint64_t waited_for(const coord_op *op, uint64_t last_sender, char *name, size_t size) {
  const struct gossip *gossip = op->code == OP_GOSSIP_MIX ? op->parent : NULL;
  if (gossip)
    name_rank(gossip, gossip->last_heard, name, size);
  return 0;
}

const struct client_handlers gossip_client = {.client_size = sizeof(struct gossips),
                                              .begin = begin,
                                              .receive = gossip_receive,
                                              .unlinked = unlinked,
                                              .leave = gossips_leave,
                                              .free = gossips_free,
                                              .describe = describe,
                                              .missing = gossip_missing,
                                              .held_sends = held_sends,
                                              .waited_for = waited_for};
