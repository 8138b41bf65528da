/* A client's membership of its gossips: opening and leaving them, and taking in what the hub and
 * the neighbours send. mixing.c acts on what is learnt here. */
#include "core/primitives/gossip/wire.h"

#include "base/limits.h"
#include "core/client/opening.h"
#include "core/primitives/gossip/mixing.h"

#include <stdio.h>
#include <stdlib.h>

#define DESTROYED "the gossip has been destroyed"

const char *gossip_mode_name(int64_t mode) {
  static const char *const names[MODE_COUNT] = {"gala", "sync", "push_sum"};
  return mode >= 0 && mode < MODE_COUNT ? names[mode] : "unknown";
}

static coord_status gossip_receive(coord_client *client, const struct message *message);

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

static struct message farewell(const struct gossip *gossip) {
  return (struct message){
      .type = OP_GOSSIP_LEAVE,
      .word = {[CLAIM_ROUNDS] = gossip->reach, [LEAVE_WEIGHT] = float_to_word(gossip->weight)}};
}

static void depart(struct gossip *gossip) {
  gossip_return_inbox(gossip);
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
    gossip_tell_hub(gossip, &request);
    depart(gossip);
  }
}

/* A replacement and its neighbours do not know each other's rounds, so each tells the other. */
static coord_status say_round(struct gossip *gossip, const struct neighbour *neighbour) {
  bool replaced = gossip->joining > 1 || neighbour->joining > 1;
  if (!replaced || neighbour->presence != PRESENCE_IN)
    return COORD_OK;
  return gossip_send_to(gossip, neighbour, MSG_GOSSIP, NULL);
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
    gossip_claim(gossip, gossip->horizon);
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
      gossip_return_share(gossip, message);
    return COORD_OK;
  }
  if (message->type == MSG_TOPOLOGY)
    TRY(take_topology(gossip, message));
  else if (message->type == MSG_RETURN)
    TRY(take_returned(gossip, message));
  else
    TRY(take_from_neighbour(gossip, message));
  gossip_advance(gossip);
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
      gossip_advance(gossip);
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

static coord_status begin_mix(coord_op *op, const coord_value *tensors) {
  struct gossip *gossip = NULL;
  TRY(gossip_of(op, &gossip));
  return gossip_mix(gossip, op, tensors);
}

static coord_status begin(coord_op *op, const coord_start *start) {
  if (op->code == OP_GOSSIP_MIX)
    return begin_mix(op, start->args->value);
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

const struct client_handlers gossip_client = {.client_size = sizeof(struct gossips),
                                              .begin = begin,
                                              .receive = gossip_receive,
                                              .unlinked = unlinked,
                                              .leave = gossips_leave,
                                              .free = gossips_free,
                                              .describe = describe,
                                              .missing = gossip_missing,
                                              .held_sends = gossip_held_sends,
                                              .waited_for = gossip_waited_for};
