/* Reaching other members, and the bytes that pass between them. */
#include "core/gpu/path.h"
#include "core/node/channel/channel.h"
#include "core/primitives/team/member.h"
#include "core/wire/frame.h"

#include <stdlib.h>

struct team_peer *peer_known(struct team *team, int64_t rank) {
  uint32_t key = (uint32_t)rank;
  if (key != rank)
    return NULL;
  if (!team->recent || team->recent->rank != key)
    team->recent = TABLE_FIND(&team->peers, &key, sizeof key, struct team_peer, entry);
  return team->recent;
}

coord_status peer_find(struct team *team, uint32_t rank, struct team_peer **found) {
  if (!(*found = peer_known(team, rank)))
    *found = TABLE_NEW(&team->peers, &rank, struct team_peer, rank);
  return *found ? COORD_OK : FAIL_MEMORY();
}

static void piece_free(struct piece *piece) {
  list_remove(&piece->node);
  if (piece->lent)
    return;
  blob_drop(piece->blob);
  free(piece);
}

void peers_free(struct team *team) {
  team->recent = NULL;
  TABLE_EACH (struct team_peer, peer, &team->peers, entry) {
    table_remove(&team->peers, &peer->entry);
    LIST_EACH (struct piece, piece, &peer->pieces, node)
      piece_free(piece);
    for (int use = 0; use < REGION_USES; use++)
      blob_drop(peer->regions[use]);
    p2p_free(&peer->p2p);
    free(peer->address);
    free(peer);
  }
}

coord_status address_table_read(const coord_value *address_table, coord_item *rows,
                                coord_item *addresses) {
  coord_reader reader = {address_table, 0};
  TRY(reader_expect(&reader, COORD_TYPE_LIST, rows));
  TRY(reader_expect(&reader, COORD_TYPE_BYTES, rows));
  TRY(reader_expect(&reader, COORD_TYPE_BYTES, addresses));
  if (rows->size < sizeof(struct member_address) || !addresses->size ||
      addresses->data[addresses->size - 1])
    return FAIL(COORD_INVALID, "the coordinator sent a malformed address table of the team");
  return COORD_OK;
}

coord_status peer_at(struct team *team, const struct member_address *row,
                     const coord_item *addresses, struct team_peer **found) {
  TRY(peer_find(team, row->rank, found));
  struct team_peer *peer = *found;
  if (peer->node)
    return COORD_OK;
  const char *address = row->address < addresses->size ? addresses->data + row->address : "";
  if (!(peer->address = text_copy(address, strlen(address))))
    return FAIL_MEMORY();
  peer->node = row->node;
  peer->worker = row->worker;
  return COORD_OK;
}

coord_status peer_reach(struct team *team, struct team_peer *peer) {
  struct node *node = team_node(team);
  if (peer->reached)
    return COORD_OK;
  if (peer->address)
    TRY(node_reach(node, peer->node, peer->address, &peer->flags));
  free(peer->address);
  peer->address = NULL;
  const struct link *link = node_link(node, peer->node);
  peer->near =
      peer->node == node->id || (link && link->shared && host_of(peer->node) == host_of(node->id));
  peer->reached = true;
  return COORD_OK;
}

static void address_to(const struct team *team, struct team_peer *peer, struct message *message) {
  peer->sent++;
  message->type = MSG_TEAM;
  message->flags = peer->flags;
  message->to = peer->node;
  message->worker = peer->worker;
  message->object = team->epoch;
  message->word[WIRE_KIND] |= (int64_t)peer->rank << WIRE_RANK_SHIFT;
  message->id = wire_sender(team->client->worker, team->rank);
}

static enum region_use use_of(const struct message *message) {
  return (message->word[WIRE_KIND] & WIRE_KINDS) == WIRE_PIECE ? FOR_COLLECTIVES : FOR_P2P;
}

coord_status peer_send(struct team *team, struct team_peer *peer, struct message *message,
                       const char *data, uint64_t size, struct blob *region) {
  bool *offered = &peer->offered[use_of(message)];
  address_to(team, peer, message);
  if (region && peer->near && size) {
    message->word[WIRE_EXTENT] = (int64_t)((uint64_t)(data - region->data) << 32 | size);
    if (!*offered)
      message->value[WIRE_REGION] = value_in(region);
  } else if (size) {
    message->value[0] = (coord_value){.bytes = data, .size = size};
  }
  TRY(node_send(team_node(team), message));
  *offered |= message->value[WIRE_REGION].blob != NULL;
  return COORD_OK;
}

coord_status peer_send_uncopied(struct team *team, struct team_peer *peer, struct message *message,
                                const char *data, uint64_t size) {
  struct node *node = team_node(team);
  struct link *link = peer->flags & FLAG_DIRECT ? node_link(node, peer->node) : NULL;
  if (!link)
    return peer_send(team, peer, message, data, size, NULL);
  address_to(team, peer, message);
  message->value[0] = (coord_value){.bytes = data, .size = size};
  return link_send_uncopied(node, link, message);
}

coord_status peer_send_tensors(struct call *call, struct team_peer *peer, struct message *message) {
  struct node *node = team_node(call->team);
  address_to(call->team, peer, message);
  return message_on_device(message) ? gpu_send(node, message, call->op) : node_send(node, message);
}

void peer_tell(struct team *team, struct team_peer *peer, enum wire_kind kind, int64_t tag) {
  struct message message = {.word = {[WIRE_KIND] = kind, [WIRE_TAG] = tag}};
  address_to(team, peer, &message);
  node_tell(team_node(team), &message);
}

coord_status peer_unwrap(struct team_peer *peer, const struct message *message,
                         struct piece *piece) {
  struct blob **region = &peer->regions[use_of(message)];
  const coord_value *value = &message->value[0];
  uint64_t extent = (uint64_t)message->word[WIRE_EXTENT];
  if (!*region)
    *region = blob_hold(message->value[WIRE_REGION].blob);
  *piece = (struct piece){.tag = (uint64_t)message->word[WIRE_TAG],
                          .signature = (uint64_t)message->word[WIRE_SIGNATURE],
                          .data = value->size ? value->bytes : "",
                          .size = value->size,
                          .blob = value->blob,
                          .lent = true};
  if (!extent)
    return COORD_OK;
  if (!*region || (extent >> 32) + (uint32_t)extent > (*region)->size)
    return FAIL(COORD_INVALID, "it named bytes that are not in its window");
  piece->data = (*region)->data + (extent >> 32);
  piece->size = (uint32_t)extent;
  piece->blob = *region;
  return COORD_OK;
}

/* A link makes progress only while its process is in a call. So the first piece, for which the link
 * has to be made, and one that the system may not take at once, are marked; and a collective is not
 * over until those have arrived. */
coord_status piece_send(struct team *team, struct team_peer *peer, uint64_t tag, const char *data,
                        uint64_t size, struct blob *region) {
  TRY(peer_reach(team, peer));
  bool marked = !peer->cut && (!peer->confirmed || (!peer->near && size > INLINE_MAX));
  struct message message = {.word = {[WIRE_KIND] = WIRE_PIECE | (marked ? WIRE_MARKED : 0),
                                     [WIRE_TAG] = (int64_t)tag,
                                     [WIRE_SIGNATURE] = (int64_t)team->agreement.signature}};
  TRY(peer_send(team, peer, &message, data, size, region));
  peer->unheard += marked;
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

static struct piece *piece_from(const struct team_peer *peer, uint64_t tag) {
  LIST_EACH (struct piece, piece, &peer->pieces, node)
    if (piece->tag == tag)
      return piece;
  return NULL;
}

bool pieces_find(struct call *call, const struct level *level, uint32_t count, uint64_t tag,
                 struct piece *pieces[SUBGROUP_MOST]) {
  bool all = true;
  for (uint32_t i = 0; i < SUBGROUP_MOST; i++) {
    pieces[i] = NULL;
    if (i < count && i != level->own && !(pieces[i] = piece_from(level->peers[i], tag))) {
      call_blocked(call, level->peers[i]);
      all = false;
    }
  }
  return all;
}

void pieces_free(struct piece *pieces[SUBGROUP_MOST]) {
  for (uint32_t i = 0; i < SUBGROUP_MOST; i++)
    if (pieces[i])
      piece_free(pieces[i]);
}
