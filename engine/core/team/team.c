/* Opening and leaving a team, and the messages that come for it. */
#include "core/team/member.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* Messages may come before the answer to the open, so whichever is first makes the state. It stays,
 * emptied, once the team has ended: handles point to it, and late messages are known as such. */
static coord_status find_team(coord_client *client, uint64_t lineup, struct team **found) {
  *found = TABLE_FIRST(&client->teams, struct team, entry); /* most often the only one */
  if (*found && (*found)->lineup != lineup)
    *found = TABLE_FIND(&client->teams, &lineup, sizeof lineup, struct team, entry);
  if (*found)
    return COORD_OK;
  struct team *team = calloc(1, sizeof *team);
  if (!team)
    return FAIL_MEMORY();
  team->lineup = lineup;
  team->client = client;
  if (table_add(&client->teams, &team->entry, &team->lineup, sizeof lineup) != COORD_OK) {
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
    op_complete(op, FAIL(COORD_CLOSED, "team '%s' %s", op->object->name, why));
  }
  timer_stop(&team->client->endpoint->node->timers, &team->review);
  collectives_free(team);
  mates_free(team);
  message_drop(&team->failure);
  free(team->spare);
  team->spare = NULL;
}

static void leave(struct team *team, const char *why) {
  if (team->ended || !team->object)
    return;
  TABLE_EACH (struct mate, mate, &team->mates, entry)
    if (mate->post.used && !mate->near)
      mate_tell(team, mate, WIRE_FAREWELL, 0);
  team_note(team, NOTE_LEFT, team->finished);
  end_team(team, why);
}

void teams_leave(coord_client *client) {
  TABLE_EACH (struct team, team, &client->teams, entry)
    leave(team, "has been left");
}

void teams_free(coord_client *client) {
  TABLE_EACH (struct team, team, &client->teams, entry) {
    end_team(team, "has been left");
    table_remove(&client->teams, &team->entry);
    free(team);
  }
}

void teams_report(coord_client *client) {
  TABLE_EACH (struct team, team, &client->teams, entry) {
    if (!team->ended && team->reported < team->called)
      team_note(team, NOTE_REACHED, team->called);
    team->reported = team->called;
  }
}

static void write_count(coord_value *map, const struct team *team, const char *way, uint32_t from,
                        uint32_t to, int64_t count) {
  char key[64];
  (void)snprintf(key, sizeof key, "%s %" PRIu64 ":%" PRIu32 ":%" PRIu32, way, team->lineup, from,
                 to);
  (void)value_add_text(map, key);
  (void)coord_value_add_int(map, count);
}

coord_status teams_write_traffic(const coord_client *client, coord_value *map) {
  size_t mates = 0;
  TABLE_EACH (struct team, team, &client->teams, entry)
    mates += table_count(&team->mates);
  TRY(coord_value_add_map(map, 2 * mates));
  TABLE_EACH (struct team, team, &client->teams, entry) {
    TABLE_EACH (struct mate, mate, &team->mates, entry) {
      write_count(map, team, "sent", team->rank, mate->rank, mate->sent);
      write_count(map, team, "received", mate->rank, team->rank, mate->received);
    }
  }
  return COORD_OK;
}

static coord_status begin(coord_op *op, const struct message *reply) {
  struct team *team = NULL;
  TRY(find_team(op->client, (uint64_t)reply->word[OPENED_LINEUP], &team));
  op->object->id = reply->object;
  op->object->state = team;
  if (team->object)
    return COORD_OK;
  TABLE_EACH (struct team, earlier, &op->client->teams, entry) {
    if (earlier->object == reply->object) {
      leave(earlier, "has been opened again");
      earlier->successor = team;
    }
  }
  team->object = reply->object;
  team->rank = (uint32_t)reply->word[OPENED_RANK];
  team->size = (uint32_t)reply->word[OPENED_SIZE];
  return COORD_OK;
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

coord_status team_begin(coord_op *op, const coord_arg *args) {
  struct team *team = op->object->state;
  if (team->successor)
    team = op->object->state = team->successor;
  if (op->code == OP_TEAM_RANK || op->code == OP_TEAM_SIZE || op->code == OP_TEAM_LEAVE) {
    if (op->code == OP_TEAM_LEAVE)
      leave(team, "has been left");
    op->result.word[0] = op->code == OP_TEAM_RANK ? team->rank : team->size;
    op_complete(op, COORD_OK);
    return COORD_OK;
  }
  if (team->ended)
    return FAIL(COORD_CLOSED, "team '%s' %s", op->object->name, team->ended);
  if (op->flags & FLAG_STOPPED)
    return FAIL(COORD_STOPPED, "%s is being stopped, and can no longer %s", op->client->name,
                operations[op->code].public.verb);
  return is_collective(op->code) ? collective_begin(team, op, args) : post_begin(team, op, args);
}

int64_t team_next_collective(const coord_op *op, uint64_t *lineup) {
  if (!is_collective(op->code))
    return 0;
  const struct team *team = op->object->state;
  team = team->successor ? team->successor : team;
  *lineup = team->lineup;
  return team->called + 1;
}

uint32_t team_partner(const coord_op *op) {
  const struct call *call = op->code == OP_TEAM_SEND || op->code == OP_TEAM_RECV ? op->state : NULL;
  return call && call->mate && call->mate->node ? call->mate->worker + 1 : 0;
}

static coord_status take_piece(struct team *team, struct mate *mate,
                               const struct message *message) {
  struct piece lent;
  TRY(mate_unwrap(mate, message, &lent));
  if (message->word[WIRE_KIND] & WIRE_MARKED)
    mate_tell(team, mate, WIRE_PIECE_HEARD, 0);
  list_append(&mate->pieces, &lent.node);
  collectives_advance(team);
  if (!list_linked(&lent.node))
    return COORD_OK;
  list_remove(&lent.node);
  return piece_keep(&lent, &mate->pieces);
}

coord_status team_receive(coord_client *client, const struct message *message) {
  enum wire_kind kind = (enum wire_kind)(message->word[WIRE_KIND] & WIRE_KINDS);
  struct team *team = NULL;
  struct mate *mate = NULL;
  TRY(find_team(client, message->object, &team));
  if (kind == WIRE_DESTROYED)
    end_team(team, "has been destroyed");
  if (team->ended)
    return COORD_OK;
  if (!team->object)
    team->rank = (uint32_t)(message->word[WIRE_KIND] >> WIRE_RANK_SHIFT);
  TRY(mate_find(team, (uint32_t)message->id, &mate));
  mate->received++;
  if (!mate->reached) {
    mate->node = message->from;
    mate->worker = (uint32_t)(message->id >> 32);
    mate->flags = message->flags & FLAG_DIRECT;
    TRY(mate_reach(team, mate));
  }
  if (kind == WIRE_PIECE)
    return take_piece(team, mate, message);
  if (kind != WIRE_PIECE_HEARD)
    return post_receive(team, mate, message);
  mate->confirmed = true;
  team->unheard -= mate->unheard > 0;
  mate->unheard -= mate->unheard > 0;
  collectives_advance(team);
  return COORD_OK;
}

enum readiness team_destination(coord_client *client, const struct message *message, coord_op **op,
                                coord_value *list) {
  enum wire_kind kind = (enum wire_kind)(message->word[WIRE_KIND] & WIRE_KINDS);
  struct team *team =
      TABLE_FIND(&client->teams, &message->object, sizeof message->object, struct team, entry);
  if (!team || team->ended)
    return READY_NEVER;
  if (kind == WIRE_PIECE)
    return cards_destination(team, message, op, list);
  const struct mate *mate = mate_known(team, (uint32_t)message->id);
  return kind == WIRE_WHOLE && mate ? post_destination(mate, message, op, list) : READY_NEVER;
}

void teams_unlinked(coord_client *client, uint64_t node) {
  TABLE_EACH (struct team, team, &client->teams, entry) {
    TABLE_EACH (struct mate, mate, &team->mates, entry) {
      if (mate->node != node)
        continue;
      mate->cut = mate->reached = true;
      team->unheard -= mate->unheard;
      mate->unheard = 0;
      calls_reconsider(mate);
      post_advance(team, mate);
    }
    collectives_advance(team);
  }
}
