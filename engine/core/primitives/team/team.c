/* Opening and leaving a team, and the messages that come for it. */
#include "core/primitives/team/member.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define DESTROYED "has been destroyed"

static struct team *find_team(const coord_client *client, uint64_t epoch) {
  struct team *first =
      TABLE_FIRST(&client->teams, struct team, entry); /* most often the only one */
  if (!first || first->epoch == epoch)
    return first;
  return TABLE_FIND(&client->teams, &epoch, sizeof epoch, struct team, entry);
}

static struct team *find_open(coord_client *client, uint64_t object) {
  if (!client->recent_team || client->recent_team->object != object)
    client->recent_team =
        TABLE_FIND(&client->open_teams, &object, sizeof object, struct team, by_object);
  return client->recent_team;
}

struct team *team_of(const coord_object *handle) {
  return find_open(handle->client, handle->id);
}

/* The state lasts from the hub's WIRE_FORMED, or from a message that overtakes that, to its
 * WIRE_DISBANDED. The hub tells of epochs in the order of their numbers, so a message for an
 * unknown one that is not above the last is late. `found` is NULL for that. */
static coord_status add_team(coord_client *client, uint64_t epoch, struct team **found) {
  if ((*found = find_team(client, epoch)) || epoch <= client->last_epoch)
    return COORD_OK;
  struct team *team = calloc(1, sizeof *team);
  if (!team)
    return FAIL_MEMORY();
  team->epoch = epoch;
  team->client = client;
  if (table_add(&client->teams, &team->entry, &team->epoch, sizeof epoch) != COORD_OK) {
    free(team);
    return COORD_LIMIT;
  }
  *found = team;
  return COORD_OK;
}

static void end_team(struct team *team, const char *why) {
  team->ended = why;
  while (!list_empty(&team->calls)) {
    coord_op *op = CONTAINER(team->calls.prev, struct call, in_team)->op;
    op->given_up |= team->known_broken;
    op_complete(op, FAIL(COORD_CLOSED, "team '%s' %s", op->object->name, why));
  }
  timer_stop(&team->client->endpoint->node->timers, &team->review);
  collectives_free(team);
  peers_free(team);
  message_drop(&team->failure);
  message_drop(&team->loss);
  team->loss.status = COORD_OK;
  free(team->spare);
  team->spare = NULL;
}

static void forget_open(struct team *team) {
  coord_client *client = team->client;
  if (team->object && find_open(client, team->object) == team) {
    table_remove(&client->open_teams, &team->by_object);
    client->recent_team = NULL;
  }
}

static void free_team(struct team *team, const char *why) {
  end_team(team, why);
  forget_open(team);
  table_remove(&team->client->teams, &team->entry);
  free(team);
}

/* A member that answers the failure of a send or a recv by opening the team again has been told
 * that the team is broken, as has one whose collective failed. */
static void note_reopening(struct team *team) {
  TABLE_EACH (struct team_peer, peer, &team->peers, entry)
    team->known_broken |= peer->p2p.failed;
}

static coord_status keep_counts(const struct team *team, coord_value *kept) {
  struct bytes counts = {0};
  coord_value value;
  struct draft draft;
  coord_status status = COORD_OK;
  TABLE_EACH (struct team_peer, peer, &team->peers, entry) {
    struct send_count count = p2p_count(peer);
    count.sent = team->known_broken ? 0 : count.sent;
    if (status == COORD_OK && (count.sent || count.taken))
      status = bytes_append(&counts, &count, sizeof count);
  }
  value_begin(&value, &draft);
  (void)coord_value_add_bytes(&value, counts.size ? counts.data : "", counts.size);
  if (status == COORD_OK)
    status = value_keep(kept, &value);
  value_drop(&value);
  bytes_free(&counts);
  return status;
}

static void leave(struct team *team, const char *why) {
  struct message counts = {0};
  if (team->ended || !team->object)
    return;
  TABLE_EACH (struct team_peer, peer, &team->peers, entry)
    if (peer->p2p.used && !peer->near)
      peer_tell(team, peer, WIRE_FAREWELL, 0);
  if (keep_counts(team, &counts.value[1]) == COORD_OK)
    team_note(team, NOTE_LEFT, team->finished, &counts);
  else
    endpoint_break(team->client->endpoint);
  message_drop(&counts);
  end_team(team, why);
}

void teams_leave(coord_client *client) {
  TABLE_EACH (struct team, team, &client->teams, entry)
    leave(team, "has been left");
}

void teams_free(coord_client *client) {
  TABLE_EACH (struct team, team, &client->teams, entry)
    free_team(team, "has been left");
}

void teams_report(coord_client *client) {
  TABLE_EACH (struct team, team, &client->teams, entry) {
    if (!team->ended && team->reported < team->called)
      team_note(team, NOTE_REACHED, team->called, NULL);
    team->reported = team->called;
  }
}

static void write_count(coord_value *map, const struct team *team, const char *way, uint32_t from,
                        uint32_t to, int64_t count) {
  char key[64];
  (void)snprintf(key, sizeof key, "%s %" PRIu64 ":%" PRIu32 ":%" PRIu32, way, team->epoch, from,
                 to);
  (void)value_add_text(map, key);
  (void)coord_value_add_int(map, count);
}

coord_status teams_write_traffic(const coord_client *client, coord_value *map) {
  size_t peers = 0;
  TABLE_EACH (struct team, team, &client->teams, entry)
    peers += table_count(&team->peers);
  TRY(coord_value_add_map(map, 2 * peers));
  TABLE_EACH (struct team, team, &client->teams, entry) {
    TABLE_EACH (struct team_peer, peer, &team->peers, entry) {
      write_count(map, team, "sent", team->rank, peer->rank, peer->sent);
      write_count(map, team, "received", peer->rank, team->rank, peer->received);
    }
  }
  return COORD_OK;
}

static coord_status begin(coord_op *op, const struct message *reply) {
  struct team *team = find_team(op->client, (uint64_t)reply->word[OPENED_EPOCH]);
  struct team *earlier = find_open(op->client, reply->object);
  if (!team)
    return FAIL(COORD_INVALID, "the coordinator has not told of the team that it opened");
  op->object->id = reply->object;
  op->object->slot = (unsigned)reply->word[OPENED_RANK];
  op->object->slots = (unsigned)reply->word[OPENED_SIZE];
  if (earlier)
    note_reopening(earlier);
  if (team->object)
    return COORD_OK;
  if (earlier) {
    leave(earlier, "has been opened again");
    forget_open(earlier);
  }
  team->object = reply->object;
  team->rank = op->object->slot;
  team->size = op->object->slots;
  coord_status status =
      table_add(&op->client->open_teams, &team->by_object, &team->object, sizeof team->object);
  team->object = status == COORD_OK ? team->object : 0;
  return status;
}

static void opened(coord_op *op, const struct message *reply) {
  op_complete(op, begin(op, reply));
}

static coord_item own_group(const coord_client *client) {
  const char *name = client->name ? client->name : "";
  return (coord_item){.type = COORD_TYPE_STRING, .data = name, .size = strcspn(name, "/")};
}

/* A selector too long for a name keeps its beginning, and a hash of all of it. */
coord_status team_title(const coord_client *client, const coord_arg *selector,
                        char text[TEAM_TITLE_MAX]) {
  enum { HASH_TEXT = 24, KEPT = TEAM_TITLE_MAX - HASH_TEXT };
  coord_reader reader = {selector->given ? selector->value : NULL, 0};
  coord_item item;
  uint64_t hash = 0;
  size_t length = 0;
  TRY(coord_reader_next(&reader, &item));
  if (item.type == COORD_TYPE_NIL)
    item = own_group(client);
  bool list = item_is_list(&item);
  for (size_t i = 0, count = list ? item.size : 1; i < count; i++) {
    if (list)
      TRY(coord_reader_next(&reader, &item));
    if (item.type != COORD_TYPE_STRING)
      return FAIL(COORD_INVALID, "a selector is a name, a glob or a list of those, not %s",
                  type_phrase(item.type));
    for (size_t at = !i; at <= item.size; at++, length++) {
      char next = (char)(at ? item.data[at - 1] : ',');
      hash = signature_with(hash, (uint8_t)next);
      if (length < KEPT)
        text[length] = next;
    }
  }
  if (length < KEPT)
    text[length] = '\0';
  else
    (void)snprintf(text + KEPT, HASH_TEXT, "... %016" PRIx64, hash);
  return COORD_OK;
}

coord_status team_open(coord_op *op, const coord_start *start) {
  char name[sizeof TEAM_PREFIX + TEAM_TITLE_MAX];
  struct message request = {0};
  struct draft draft;
  coord_item given;
  operation_marshal(start->operation, start->args, &request);
  (void)snprintf(name, sizeof name, TEAM_PREFIX "%s", op->object->name);
  message_name(&request, name);
  op->on_reply = opened;
  TRY(coord_reader_next(&(coord_reader){&request.value[0], 0}, &given));
  if (given.type != COORD_TYPE_NIL)
    return op_request(op, &request);
  value_begin(&request.value[0], &draft);
  given = own_group(op->client);
  coord_status status = coord_value_add_string(&request.value[0], given.data, given.size);
  if (status == COORD_OK)
    status = op_request(op, &request);
  value_drop(&request.value[0]);
  return status;
}

coord_status team_check_rank(const struct team *team, const coord_op *op, int64_t rank) {
  if (rank >= 0 && rank < team->size)
    return COORD_OK;
  return FAIL(COORD_INVALID, "team '%s' has no rank %" PRId64 ": they are 0 to %" PRIu32,
              op->object->name, rank, team->size - 1);
}

/* Takes the loss that is to be raised, for the caller to drop. It has a status if there is one. */
static struct message take_loss(struct team *team) {
  struct message loss = team->loss;
  team->loss = (struct message){0};
  if (loss.status != COORD_OK)
    team_note(team, NOTE_RAISED, loss.word[LOSS_NUMBER], NULL);
  return loss;
}

static void raise_loss(coord_op *op, struct message loss) {
  char *receiver = NULL;
  coord_status status = value_to_text(&loss.value[0], &receiver);
  if (status == COORD_OK)
    op_fail_naming(op, FAIL((coord_status)loss.status, "%.*s", NAME_OF(&loss)), "worker", receiver);
  else
    op_complete(op, status);
  free(receiver);
  message_drop(&loss);
}

static void begin_leaving(struct team *team, coord_op *op) {
  struct message loss = team ? take_loss(team) : (struct message){0};
  if (team)
    leave(team, "has been left");
  if (loss.status != COORD_OK)
    raise_loss(op, loss);
  else
    op_complete(op, COORD_OK);
}

coord_status team_begin(coord_op *op, const coord_arg *args) {
  struct team *team = team_of(op->object);
  if (op->code == OP_TEAM_RANK || op->code == OP_TEAM_SIZE) {
    op->result.word[0] = op->code == OP_TEAM_RANK ? (team ? team->rank : op->object->slot)
                                                  : (team ? team->size : op->object->slots);
    op_complete(op, COORD_OK);
    return COORD_OK;
  }
  if (op->code == OP_TEAM_LEAVE) {
    begin_leaving(team, op);
    return COORD_OK;
  }
  if (!team || team->ended)
    return FAIL(COORD_CLOSED, "team '%s' %s", op->object->name,
                team ? team->ended : DESTROYED ", or this member has left it");
  if (team->loss.status != COORD_OK && !is_collective(op->code)) { /* those keep in step */
    raise_loss(op, take_loss(team));
    return COORD_OK;
  }
  if (op->flags & FLAG_STOPPED)
    return FAIL(COORD_STOPPED, "%s is being stopped, and can no longer %s", op->client->name,
                operations[op->code].public.verb);
  return is_collective(op->code) ? collective_begin(team, op, args) : p2p_begin(team, op, args);
}

int64_t team_next_collective(const coord_op *op, uint64_t *epoch) {
  const struct team *team = is_collective(op->code) ? team_of(op->object) : NULL;
  if (!team)
    return 0;
  *epoch = team->epoch;
  return team->called + 1;
}

uint32_t team_partner(const coord_op *op) {
  const struct call *call = op->code == OP_TEAM_SEND || op->code == OP_TEAM_RECV ? op->state : NULL;
  return call && call->peer && call->peer->node ? call->peer->worker + 1 : 0;
}

static coord_status take_piece(struct team *team, struct team_peer *peer,
                               const struct message *message) {
  struct piece lent;
  TRY(peer_unwrap(peer, message, &lent));
  if (message->word[WIRE_KIND] & WIRE_MARKED)
    peer_tell(team, peer, WIRE_PIECE_HEARD, 0);
  list_append(&peer->pieces, &lent.node);
  collectives_advance(team);
  if (!list_linked(&lent.node))
    return COORD_OK;
  list_remove(&lent.node);
  return piece_keep(&lent, &peer->pieces);
}

/* A recv that waits for the receiver of the lost send may be waiting for the answer to it. */
static coord_status keep_loss(struct team *team, const struct message *loss) {
  if (team->loss.status == COORD_OK)
    TRY(message_keep(&team->loss, loss));
  team->loss.word[LOSS_NUMBER] = loss->word[LOSS_NUMBER];
  struct team_peer *peer = peer_known(team, loss->word[LOSS_RECEIVER_RANK]);
  struct call *recv = peer ? LIST_HEAD_OF(&peer->p2p.recvs, struct call, in_turn) : NULL;
  if (recv) {
    raise_loss(recv->op, take_loss(team));
    p2p_advance(team, peer);
  }
  return COORD_OK;
}

static coord_status take_notice(struct team *team, enum wire_kind kind,
                                const struct message *notice) {
  if (notice->from != HUB_ID)
    return FAIL(COORD_INVALID, "it sent a team a message that only the coordinator may");
  if (kind == WIRE_FORMED)
    team->client->last_epoch = team->epoch;
  else if (kind == WIRE_DISBANDED)
    free_team(team, DESTROYED);
  else if (team->object && !team->ended)
    return keep_loss(team, notice);
  return COORD_OK;
}

coord_status team_receive(coord_client *client, const struct message *message) {
  enum wire_kind kind = (enum wire_kind)(message->word[WIRE_KIND] & WIRE_KINDS);
  struct team *team = NULL;
  struct team_peer *peer = NULL;
  TRY(add_team(client, message->object, &team));
  if (team && kind >= WIRE_FORMED)
    return take_notice(team, kind, message);
  if (!team || team->ended)
    return COORD_OK;
  if (!team->object)
    team->rank = (uint32_t)(message->word[WIRE_KIND] >> WIRE_RANK_SHIFT);
  TRY(peer_find(team, (uint32_t)message->id, &peer));
  peer->received++;
  if (!peer->reached) {
    peer->node = message->from;
    peer->worker = (uint32_t)(message->id >> 32);
    peer->flags = message->flags & FLAG_DIRECT;
    TRY(peer_reach(team, peer));
  }
  if (kind == WIRE_PIECE)
    return take_piece(team, peer, message);
  if (kind != WIRE_PIECE_HEARD)
    return p2p_receive(team, peer, message);
  peer->confirmed = true;
  team->unheard -= peer->unheard > 0;
  peer->unheard -= peer->unheard > 0;
  collectives_advance(team);
  return COORD_OK;
}

enum readiness team_destination(coord_client *client, const struct message *message, coord_op **op,
                                coord_value *list) {
  enum wire_kind kind = (enum wire_kind)(message->word[WIRE_KIND] & WIRE_KINDS);
  struct team *team = find_team(client, message->object);
  if (!team || team->ended)
    return READY_NEVER;
  if (kind == WIRE_PIECE)
    return gpu_collective_destination(team, message, op, list);
  const struct team_peer *peer = peer_known(team, (uint32_t)message->id);
  return kind == WIRE_WHOLE && peer ? p2p_destination(peer, message, op, list) : READY_NEVER;
}

void teams_unlinked(coord_client *client, uint64_t node) {
  TABLE_EACH (struct team, team, &client->teams, entry) {
    TABLE_EACH (struct team_peer, peer, &team->peers, entry) {
      if (peer->node != node)
        continue;
      peer->cut = peer->reached = true;
      team->unheard -= peer->unheard;
      peer->unheard = 0;
      calls_reconsider(peer);
      p2p_advance(team, peer);
    }
    collectives_advance(team);
  }
}
