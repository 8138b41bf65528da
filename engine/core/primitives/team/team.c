/* Teams: collectives, and sends between two members, over direct links.
 *
 * Members number their collectives as they call them, and carry them out one at a time. Each begins
 * with an agreement on what it is, whose messages take the same way whatever the answer, so members
 * that disagree all learn so and stay in step. No collective completes before all have called it.
 *
 *     hub.c      the hub's part: members, losses, and who is missing
 *     losses.c      its part in sends that were not received
 *     member.h      a member's state, its peers and its calls
 *     payload.h       a call's tensors
 *     hierarchy.h        who works with whom
 *     collective.c  the agreement, which also carries tensors that are small
 *     pipeline.c    tensors that are large
 *     gpu_collective.c       large tensors that can stay on their GPUs
 *     p2p.c        send and recv
 *     fast_path.h     small blocking calls on one host, with no operation
 *     wire.h        the messages
 *     elastic/      teams whose members come and go between steps
 *
 * This file opens and leaves a team, and takes the messages that come for it. */
#include "core/primitives/team/member.h"

#include "core/client/trace.h"
#include "core/primitives/team/elastic/client.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define DESTROYED "has been destroyed"

/* The most bytes of a handle's name, which is its selector as text. */
enum { TEAM_TITLE_MAX = 256 };

/* A client's teams. */
struct teams {
  struct table by_epoch;
  struct table by_object; /* the latest epoch of each that it has opened */
  struct team *recent;    /* of those, the last that was looked up */
  uint64_t last_epoch;    /* that the hub has told it of */
};

static struct teams *teams_of(const coord_client *client) {
  return client->state[FAMILY_TEAM];
}

static struct team *find_team(const coord_client *client, uint64_t epoch) {
  struct team *first =
      TABLE_FIRST(&teams_of(client)->by_epoch, struct team, entry); /* most often the only one */
  if (!first || first->epoch == epoch)
    return first;
  return TABLE_FIND(&teams_of(client)->by_epoch, &epoch, sizeof epoch, struct team, entry);
}

static struct team *find_open(coord_client *client, uint64_t object) {
  if (!teams_of(client)->recent || teams_of(client)->recent->object != object)
    teams_of(client)->recent =
        TABLE_FIND(&teams_of(client)->by_object, &object, sizeof object, struct team, by_object);
  return teams_of(client)->recent;
}

struct team *team_of(const coord_object *handle) {
  return find_open(handle->client, handle->id);
}

/* The state lasts from the hub's WIRE_FORMED, or from a message that overtakes that, to its
 * WIRE_DISBANDED. The hub tells of epochs in the order of their numbers, so a message for an
 * unknown one that is not above the last is late. `found` is NULL for that. */
static coord_status add_team(coord_client *client, uint64_t epoch, struct team **found) {
  if ((*found = find_team(client, epoch)) || epoch <= teams_of(client)->last_epoch)
    return COORD_OK;
  struct team *team = TABLE_NEW(&teams_of(client)->by_epoch, &epoch, struct team, epoch);
  if (!team)
    return FAIL_MEMORY();
  team->client = client;
  *found = team;
  return COORD_OK;
}

static void end_team(struct team *team, coord_status status, const char *why) {
  team->ended = why;
  while (!list_empty(&team->calls)) {
    coord_op *op = CONTAINER(team->calls.prev, struct call, in_team)->op;
    op->given_up |= team->known_broken;
    op_complete(op, FAIL(status, "team '%s' %s", op->object->name, why));
  }
  timer_stop(&team_node(team)->timers, &team->review);
  assert(list_empty(&team->collectives));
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
    table_remove(&teams_of(client)->by_object, &team->by_object);
    teams_of(client)->recent = NULL;
  }
}

static void free_team(struct team *team, coord_status status, const char *why) {
  end_team(team, status, why);
  forget_open(team);
  table_remove(&teams_of(team->client)->by_epoch, &team->entry);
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
  status = value_finish(kept, &value, status);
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
  if (keep_counts(team, &counts.value[NOTE_COUNTS]) == COORD_OK)
    team_note(team, NOTE_LEFT, team->finished, &counts);
  else
    endpoint_break(team->client->endpoint);
  message_drop(&counts);
  end_team(team, COORD_CLOSED, why);
}

/* Saying that it leaves lets the others finish what it has done its part of. */
static void teams_leave(coord_client *client) {
  TABLE_EACH (struct team, team, &teams_of(client)->by_epoch, entry)
    leave(team, "has been left");
}

static void teams_free(coord_client *client) {
  TABLE_EACH (struct team, team, &teams_of(client)->by_epoch, entry)
    free_team(team, COORD_CLOSED, "has been left");
}

/* Tells the hub which collectives the client has called, so that it is not taken for missing. */
static void teams_report(coord_client *client) {
  TABLE_EACH (struct team, team, &teams_of(client)->by_epoch, entry) {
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
  (void)map_add_int(map, key, count);
}

static size_t traffic(const coord_client *client, coord_value *map) {
  size_t count = 0;
  TABLE_EACH (struct team, team, &teams_of(client)->by_epoch, entry) {
    count += 2 * table_count(&team->peers);
    if (!map)
      continue;
    TABLE_EACH (struct team_peer, peer, &team->peers, entry) {
      write_count(map, team, "sent", team->rank, peer->rank, peer->sent);
      write_count(map, team, "received", peer->rank, team->rank, peer->received);
    }
  }
  return count;
}

void team_leave_epoch(coord_client *client, uint64_t epoch) {
  struct team *team = find_team(client, epoch);
  if (team)
    leave(team, "has been left");
}

coord_status team_enter(coord_object *handle, uint64_t epoch, uint32_t rank, uint32_t size) {
  struct team *team = find_team(handle->client, epoch);
  struct team *earlier = team_of(handle);
  if (earlier && earlier != team) {
    leave(earlier, "has been opened again");
    forget_open(earlier);
  }
  if (team)
    team->has_failed = false;
  if (!team || team->object)
    return COORD_OK;
  team->object = handle->id;
  team->rank = rank;
  team->size = size;
  team->is_elastic = handle_of(handle)->step_timeout != 0;
  coord_status status = table_add(&teams_of(handle->client)->by_object, &team->by_object,
                                  &team->object, sizeof team->object);
  team->object = status == COORD_OK ? team->object : 0;
  return status;
}

static coord_status begin(coord_op *op, const struct message *reply) {
  struct team_handle *handle = handle_of(op->object);
  uint64_t epoch = (uint64_t)reply->word[OPENED_EPOCH];
  op->object->id = reply->object;
  handle->rank = (uint32_t)reply->word[OPENED_RANK];
  handle->size = (uint32_t)reply->word[OPENED_SIZE];
  if ((handle->step_timeout = reply->word[OPENED_STEP_TIMEOUT]))
    return COORD_OK;
  const struct team *team = find_team(op->client, epoch);
  if (!team)
    return FAIL(COORD_INVALID, "the coordinator has not told of the team that it opened");
  if (team_of(op->object))
    note_reopening(team_of(op->object));
  return team->object ? COORD_OK : team_enter(op->object, epoch, handle->rank, handle->size);
}

static void opened(coord_op *op, const struct message *reply) {
  op_complete(op, begin(op, reply));
}

static coord_item own_group(const coord_client *client) {
  const char *name = client->name ? client->name : "";
  return (coord_item){.type = COORD_TYPE_STRING, .data = name, .size = strcspn(name, "/")};
}

/* A selector too long for a name keeps its beginning, and a hash of all of it. */
static coord_status team_title(const coord_client *client, const coord_arg *selector,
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

static coord_status team_open(coord_op *op, const coord_start *start) {
  char name[sizeof TEAM_PREFIX + TEAM_TITLE_MAX];
  struct message request = {0};
  struct draft draft;
  coord_item given;
  TRY(team_title(op->client, start->args, name));
  TRY(op_make_handle(op, name, strlen(name)));
  operation_marshal(start->operation, start->args, &request);
  TRY(elastic_check_open(&request));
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
  if (handle_of(op->object)->step_timeout)
    elastic_leave(op);
  if (loss.status != COORD_OK)
    raise_loss(op, loss);
  else
    op_complete(op, COORD_OK);
}

static coord_status team_begin(coord_op *op, const coord_start *start) {
  if (op->code == OP_TEAM_OPEN)
    return team_open(op, start);
  const struct team_handle *handle = handle_of(op->object);
  struct team *team = team_of(op->object);
  if (op->code >= OP_TEAM_BEGIN)
    return elastic_operate(op, start->args);
  if (op->code == OP_TEAM_RANK || op->code == OP_TEAM_SIZE) {
    team = handle->step_timeout ? NULL : team;
    op->result.word[RESULT] = op->code == OP_TEAM_RANK ? (team ? team->rank : handle->rank)
                                                       : (team ? team->size : handle->size);
    op_complete(op, COORD_OK);
    return COORD_OK;
  }
  if (op->code == OP_TEAM_LEAVE) {
    begin_leaving(team, op);
    return COORD_OK;
  }
  if (handle->step_timeout)
    TRY(elastic_admit(op));
  if (op->done)
    return COORD_OK;
  if (!team || team->ended)
    return FAIL(COORD_CLOSED, "team '%s' %s", op->object->name,
                team ? team->ended : DESTROYED ", or this member has left it");
  if (team->loss.status != COORD_OK &&
      !is_collective(op->code)) { /* collectives must stay in step */
    raise_loss(op, take_loss(team));
    return COORD_OK;
  }
  if (op->flags & FLAG_STOPPED)
    return FAIL(COORD_STOPPED, "%s is being stopped, and can no longer %s", op->client->name,
                operations[op->code].public.verb);
  return is_collective(op->code) ? collective_begin(team, op, start->args)
                                 : p2p_begin(team, op, start->args);
}

static uint64_t meeting(const coord_op *op) {
  const struct team *team = is_collective(op->code) ? team_of(op->object) : NULL;
  return team ? trace_meeting(~team->epoch, (uint64_t)team->called + 1) : 0;
}

static uint64_t waited_for(const coord_op *op, uint64_t last_sender, char *name, size_t size) {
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
    teams_of(team->client)->last_epoch = team->epoch;
  else if (kind == WIRE_DISBANDED && team->is_elastic)
    free_team(team, COORD_PEER_LOST, "has given up the step");
  else if (kind == WIRE_DISBANDED)
    free_team(team, COORD_CLOSED, DESTROYED);
  else if (team->object && !team->ended)
    return keep_loss(team, notice);
  return COORD_OK;
}

static coord_status team_receive(coord_client *client, const struct message *message) {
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

static enum readiness team_destination(coord_client *client, const struct message *message,
                                       coord_op **op, coord_value *list) {
  enum wire_kind kind = (enum wire_kind)(message->word[WIRE_KIND] & WIRE_KINDS);
  struct team *team = find_team(client, message->object);
  if (!team || team->ended)
    return READY_NEVER;
  if (kind == WIRE_PIECE)
    return gpu_collective_destination(team, message, op, list);
  const struct team_peer *peer = peer_known(team, (uint32_t)message->id);
  return kind == WIRE_WHOLE && peer ? p2p_destination(peer, message, op, list) : READY_NEVER;
}

static void teams_unlinked(coord_client *client, uint64_t node) {
  TABLE_EACH (struct team, team, &teams_of(client)->by_epoch, entry) {
    TABLE_EACH (struct team_peer, peer, &team->peers, entry) {
      if (peer->node != node)
        continue;
      peer->cut = peer->reached = true;
      assert(team->unheard >= peer->unheard);
      team->unheard -= peer->unheard;
      peer->unheard = 0;
      calls_reconsider(peer);
      p2p_advance(team, peer);
    }
    collectives_advance(team);
  }
}

static void unlinked(struct endpoint *endpoint, const struct link_end *end) {
  LIST_EACH (coord_client, client, &endpoint->all_clients, in_endpoint)
    teams_unlinked(client, end->peer);
}

const struct client_handlers team_client = {.client_size = sizeof(struct teams),
                                            .handle_size = sizeof(struct team_handle),
                                            .begin = team_begin,
                                            .receive = team_receive,
                                            .destination = team_destination,
                                            .unlinked = unlinked,
                                            .leave = teams_leave,
                                            .free = teams_free,
                                            .free_handle = elastic_free_handle,
                                            .report = teams_report,
                                            .traffic = traffic,
                                            .meeting = meeting,
                                            .waited_for = waited_for};
