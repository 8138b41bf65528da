/* Reaching other members, and the bytes that pass between them. */
#include "core/node/channel/channel.h"
#include "core/wire/frame.h"
#include "core/gpu/path.h"
#include "core/primitives/team/member.h"

#include <stdlib.h>

struct mate *mate_known(struct team *team, int64_t rank) {
  uint32_t key = (uint32_t)rank;
  if (key != rank)
    return NULL;
  if (!team->recent || team->recent->rank != key)
    team->recent = TABLE_FIND(&team->mates, &key, sizeof key, struct mate, entry);
  return team->recent;
}

coord_status mate_find(struct team *team, uint32_t rank, struct mate **found) {
  if ((*found = mate_known(team, rank)))
    return COORD_OK;
  struct mate *mate = calloc(1, sizeof *mate);
  if (!mate)
    return FAIL_MEMORY();
  mate->rank = rank;
  if (table_add(&team->mates, &mate->entry, &mate->rank, sizeof rank) != COORD_OK) {
    free(mate);
    return COORD_LIMIT;
  }
  *found = mate;
  return COORD_OK;
}

void mates_free(struct team *team) {
  team->recent = NULL;
  TABLE_EACH (struct mate, mate, &team->mates, entry) {
    table_remove(&team->mates, &mate->entry);
    LIST_EACH (struct piece, piece, &mate->pieces, node)
      piece_free(piece);
    for (int use = 0; use < WINDOW_USES; use++)
      blob_drop(mate->windows[use]);
    post_free(&mate->post);
    free(mate->address);
    free(mate);
  }
}

coord_status chart_read(const coord_value *chart, coord_item *berths, coord_item *addresses) {
  coord_reader reader = {chart, 0};
  TRY(reader_expect(&reader, COORD_TYPE_LIST, berths));
  TRY(reader_expect(&reader, COORD_TYPE_BYTES, berths));
  TRY(reader_expect(&reader, COORD_TYPE_BYTES, addresses));
  if (berths->size < sizeof(struct berth) || !addresses->size ||
      addresses->data[addresses->size - 1])
    return FAIL(COORD_INVALID, "the coordinator sent a malformed chart of the team");
  return COORD_OK;
}

coord_status mate_at(struct team *team, const struct berth *berth, const coord_item *addresses,
                     struct mate **found) {
  TRY(mate_find(team, berth->rank, found));
  struct mate *mate = *found;
  if (mate->node)
    return COORD_OK;
  const char *address = berth->address < addresses->size ? addresses->data + berth->address : "";
  if (!(mate->address = text_copy(address, strlen(address))))
    return FAIL_MEMORY();
  mate->node = berth->node;
  mate->worker = berth->worker;
  return COORD_OK;
}

coord_status mate_reach(struct team *team, struct mate *mate) {
  struct node *node = team->client->endpoint->node;
  if (mate->reached)
    return COORD_OK;
  if (mate->address)
    TRY(node_reach(node, mate->node, mate->address, &mate->flags));
  free(mate->address);
  mate->address = NULL;
  const struct link *link = node_link(node, mate->node);
  mate->near =
      mate->node == node->id || (link && link->shared && host_of(mate->node) == host_of(node->id));
  mate->reached = true;
  return COORD_OK;
}

static void address_to(const struct team *team, struct mate *mate, struct message *message) {
  mate->sent++;
  message->type = MSG_TEAM;
  message->flags = mate->flags;
  message->to = mate->node;
  message->worker = mate->worker;
  message->object = team->lineup;
  message->word[WIRE_KIND] |= (int64_t)mate->rank << WIRE_RANK_SHIFT;
  message->id = wire_sender(team->client->worker, team->rank);
}

static enum window_use use_of(const struct message *message) {
  return (message->word[WIRE_KIND] & WIRE_KINDS) == WIRE_PIECE ? FOR_COLLECTIVES : FOR_POST;
}

coord_status mate_send(struct team *team, struct mate *mate, struct message *message,
                       const char *data, uint64_t size, struct blob *window) {
  bool *offered = &mate->offered[use_of(message)];
  address_to(team, mate, message);
  if (window && mate->near && size) {
    message->word[WIRE_EXTENT] = (int64_t)((uint64_t)(data - window->data) << 32 | size);
    if (!*offered)
      message->value[1] = value_in(window);
  } else if (size) {
    message->value[0] = (coord_value){.bytes = data, .size = size};
  }
  TRY(node_send(team->client->endpoint->node, message));
  *offered |= message->value[1].blob != NULL;
  return COORD_OK;
}

coord_status mate_lend(struct team *team, struct mate *mate, struct message *message,
                       const char *data, uint64_t size) {
  struct node *node = team->client->endpoint->node;
  struct link *link = mate->flags & FLAG_DIRECT ? node_link(node, mate->node) : NULL;
  if (!link)
    return mate_send(team, mate, message, data, size, NULL);
  address_to(team, mate, message);
  message->value[0] = (coord_value){.bytes = data, .size = size};
  return link_send_on_loan(node, link, message);
}

void mate_return_loans(struct team *team, const struct mate *mate) {
  link_return_loans(node_link(team->client->endpoint->node, mate->node));
}

coord_status mate_send_tensors(struct call *call, struct mate *mate, struct message *message) {
  struct node *node = call->team->client->endpoint->node;
  address_to(call->team, mate, message);
  return message_is_far(message) ? gpu_send(node, message, call->op) : node_send(node, message);
}

void mate_tell(struct team *team, struct mate *mate, enum wire_kind kind, int64_t tag) {
  struct message message = {.word = {[WIRE_KIND] = kind, [WIRE_TAG] = tag}};
  address_to(team, mate, &message);
  node_tell(team->client->endpoint->node, &message);
}

coord_status mate_unwrap(struct mate *mate, const struct message *message, struct piece *piece) {
  struct blob **window = &mate->windows[use_of(message)];
  const coord_value *value = &message->value[0];
  uint64_t extent = (uint64_t)message->word[WIRE_EXTENT];
  if (!*window)
    *window = blob_hold(message->value[1].blob);
  *piece = (struct piece){.tag = (uint64_t)message->word[WIRE_TAG],
                          .signature = (uint64_t)message->word[WIRE_SIGNATURE],
                          .data = value->size ? value->bytes : "",
                          .size = value->size,
                          .blob = value->blob,
                          .lent = true};
  if (!extent)
    return COORD_OK;
  if (!*window || (extent >> 32) + (uint32_t)extent > (*window)->size)
    return FAIL(COORD_INVALID, "it named bytes that are not in its window");
  piece->data = (*window)->data + (extent >> 32);
  piece->size = (uint32_t)extent;
  piece->blob = *window;
  return COORD_OK;
}

/* A link moves only while its process is in a call. So the first piece, for which the link has to
 * be made, and one that the system may not take at once, are marked; and a collective is not over
 * until those have arrived. */
coord_status piece_send(struct team *team, struct mate *mate, uint64_t tag, const char *data,
                        uint64_t size, struct blob *window) {
  TRY(mate_reach(team, mate));
  bool marked = !mate->cut && (!mate->confirmed || (!mate->near && size > INLINE_MAX));
  struct message message = {.word = {[WIRE_KIND] = WIRE_PIECE | (marked ? WIRE_MARKED : 0),
                                     [WIRE_TAG] = (int64_t)tag,
                                     [WIRE_SIGNATURE] = (int64_t)team->agreement.signature}};
  TRY(mate_send(team, mate, &message, data, size, window));
  mate->unheard += marked;
  team->unheard += marked;
  return COORD_OK;
}

coord_status piece_keep(const struct piece *lent, struct list *list) {
  struct piece *piece = malloc(sizeof *piece + (lent->blob ? 0 : lent->size));
  if (!piece)
    return FAIL_MEMORY();
  *piece = *lent;
  piece->lent = false;
  if (!blob_hold(piece->blob))
    piece->data = memcpy(piece + 1, lent->data, lent->size);
  list_append(list, &piece->node);
  return COORD_OK;
}

void piece_free(struct piece *piece) {
  list_remove(&piece->node);
  if (piece->lent)
    return;
  blob_drop(piece->blob);
  free(piece);
}

static struct piece *piece_from(const struct mate *mate, uint64_t tag) {
  LIST_EACH (struct piece, piece, &mate->pieces, node)
    if (piece->tag == tag)
      return piece;
  return NULL;
}

bool pieces_find(struct call *call, const struct level *level, uint32_t count, uint64_t tag,
                 struct piece *pieces[CIRCLE_MOST]) {
  bool all = true;
  for (uint32_t i = 0; i < CIRCLE_MOST; i++) {
    pieces[i] = NULL;
    if (i < count && i != level->own && !(pieces[i] = piece_from(level->mates[i], tag))) {
      call_blocked(call, level->mates[i]);
      all = false;
    }
  }
  return all;
}

void pieces_free(struct piece *pieces[CIRCLE_MOST]) {
  for (uint32_t i = 0; i < CIRCLE_MOST; i++)
    if (pieces[i])
      piece_free(pieces[i]);
}
