#include "core/primitives/gossip/mixing.h"

#include "base/limits.h"
#include "core/client/waits.h"
#include "core/primitives/gossip/average.h"

#include <assert.h>
#include <float.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* Outside gala, how many more messages than `staleness` an edge may hold. Past the slack, it holds
 * no more than UNREAD_BYTES. */
enum { UNREAD_SLACK = 4, UNREAD_BYTES = 256 << 20 };

coord_status gossip_send_to(struct gossip *gossip, const struct neighbour *neighbour,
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
      status = gossip_send_to(gossip, neighbour, MSG_GOSSIP, &snapshot);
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

void gossip_return_share(struct gossip *gossip, const struct message *share) {
  struct message returned = answer_to(gossip, share, MSG_RETURN);
  if (gossip->mode != MODE_PUSH_SUM || !value_present(&share->value[0]))
    return;
  returned.word[WEIGHT] = share->word[WEIGHT];
  returned.value[0] = share->value[0];
  (void)node_send(gossip->client->endpoint->node, &returned);
}

void gossip_return_inbox(struct gossip *gossip) {
  LIST_EACH (struct owned_message, owned, &gossip->inbox, node)
    if (can_answer(gossip, &owned->message))
      gossip_return_share(gossip, &owned->message);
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

void gossip_tell_hub(const struct gossip *gossip, struct message *request) {
  request->flags = FLAG_QUIET;
  request->to = HUB_ID;
  request->worker = gossip->client->worker;
  request->object = gossip->id;
  if (client_check(gossip->client) == COORD_OK)
    node_tell(gossip->client->endpoint->node, request);
}

void gossip_claim(struct gossip *gossip, int64_t rounds) {
  gossip->claimed = rounds;
  gossip_tell_hub(gossip, &(struct message){.type = OP_GOSSIP_MIX,
                                            .word = {[CLAIM_ROUNDS] = rounds,
                                                     [CLAIM_CHANGE] = gossip->change,
                                                     [CLAIM_REACHED] = reached_round(gossip)}});
}

static coord_status advance_mix(struct gossip *gossip, coord_op *op, bool *finished) {
  enum direction direction = SENDS_TO;
  if (gossip->merged >= gossip->horizon && gossip->merged >= gossip->claimed && gossip->change)
    gossip_claim(gossip, gossip->merged + 1);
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

void gossip_advance(struct gossip *gossip) {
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

coord_status gossip_missing(const coord_op *op, coord_value *list) {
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
size_t gossip_held_sends(const coord_client *client, coord_value *list) {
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

coord_status gossip_mix(struct gossip *gossip, coord_op *op, const coord_value *tensors) {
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
  if (!gossip->schedules.count) /* the hub admits it only once it is in a mix */
    gossip_claim(gossip, 0);
  state_of(op->client)->latest = gossip;
  gossip->mixing = op;
  op->client->meets = true;
  op->parent = gossip;
  op->release = release;
  op->withdraw = withdraw;
  gossip_advance(gossip);
  return COORD_OK;
}

uint64_t gossip_waited_for(const coord_op *op, uint64_t last_sender, char *name, size_t size) {
  const struct gossip *gossip = op->code == OP_GOSSIP_MIX ? op->parent : NULL;
  if (gossip)
    name_rank(gossip, gossip->last_heard, name, size);
  return 0;
}
