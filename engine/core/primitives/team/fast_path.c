#include "core/primitives/team/fast_path.h"

#include "core/primitives/team/member.h"

#include <assert.h>

/* The team, if nothing of it is under way. It must have a spare operation and a spare call, so that
 * falling back to the general path cannot fail for want of memory. */
static struct team *idle_team(const coord_object *handle) {
  const struct endpoint *endpoint = handle->client->endpoint;
  struct team *team = team_of(handle);
  bool idle = handle->family == FAMILY_TEAM && team && !team->ended && !team->is_elastic &&
              team->loss.status == COORD_OK && team->spare && list_empty(&team->calls) &&
              handle->client->stop != STOP_NOW && endpoint->failure == COORD_OK &&
              endpoint->spare && !endpoint->node->gpu_senders.head;
  return idle ? team : NULL;
}

static bool is_on_shared_link(const struct team_peer *peer) {
  return peer && peer->near && peer->flags & FLAG_DIRECT && !peer->cut;
}

/* What a frame says, whichever way it goes. */
struct label {
  int64_t kind;
  uint64_t tag, signature, size;
};

static inline void write_head(struct short_head *head, const struct team *team,
                              const struct team_peer *peer, bool sent, struct label label) {
  uint32_t own = team->client->worker;
  short_head_begin(head, MSG_TEAM, sent ? peer->worker : own, label.size);
  head->id = sent ? wire_sender(own, team->rank) : wire_sender(peer->worker, peer->rank);
  head->object = team->epoch;
  head->word[WIRE_KIND] = label.kind | (int64_t)(sent ? peer->rank : team->rank) << WIRE_RANK_SHIFT;
  head->word[WIRE_TAG] = (int64_t)label.tag;
  head->word[WIRE_SIGNATURE] = (int64_t)label.signature;
}

static inline void dispatch(const struct team *team, struct team_peer *peer, struct link *link,
                            char *room, struct label label, const char *data) {
  write_head(short_frame_fill(room, data, label.size), team, peer, true, label);
  team_node(team)->driver->in_place->publish(link, short_frame_size(label.size));
  peer->sent++;
}

bool team_fast_send(coord_object *handle, int64_t rank, const coord_value *tensors) {
  struct team *team = idle_team(handle);
  struct team_peer *peer = team ? peer_known(team, rank) : NULL;
  struct leaf tensor;
  if (!is_on_shared_link(peer) || !payload_peek(tensors, false, &team->given, &tensor))
    return false;
  uint64_t signature = team->given.signature | 1;
  if (!p2p_takes_at_once(peer, signature))
    return false;
  struct link *link = node_link(team_node(team), peer->node);
  uint32_t size = short_frame_size(tensor.size);
  char *room = link ? team_node(team)->driver->in_place->reserve(link, size) : NULL;
  if (!room)
    return false;
  uint64_t load = round_up(size, sizeof(struct short_head));
  bool marked = p2p_marks(peer, load);
  struct label label = {WIRE_FIRST | (marked ? WIRE_MARKED : 0), tensor.size, signature,
                        tensor.size};
  dispatch(team, peer, link, room, label, tensor.data);
  p2p_count_part(&peer->p2p, load, marked);
  peer->p2p.sent++;
  team->client->completed++;
  return true;
}

/* The peer writes on either of two links, if both dialled at once. */
static bool expect(struct team_fast_call *call, struct team_peer *peer, int64_t kind,
                   uint64_t tag) {
  assert(call->count < SUBGROUP_MOST);
  const struct team *team = call->team;
  struct source *source = &call->sources[call->count++];
  source->peer = peer;
  source->head.size = short_frame_size(call->tensor.size);
  write_head(&source->head, team, peer, false,
             (struct label){kind, tag, call->signature, call->tensor.size});
  return is_on_shared_link(peer) && node_links(team_node(team), peer->node, source->links);
}

static bool begin(struct team_fast_call *call, coord_object *handle, const coord_value *tensors) {
  call->count = call->come = 0;
  return (call->team = idle_team(handle)) &&
         payload_peek(tensors, true, &call->team->filled, &call->tensor);
}

bool team_fast_recv(struct team_fast_call *call, coord_object *handle, int64_t rank,
                    const coord_value *tensors) {
  struct team_peer *peer = begin(call, handle, tensors) ? peer_known(call->team, rank) : NULL;
  if (!peer || !list_empty(&peer->p2p.unexpected) || peer->p2p.incoming.open)
    return false;
  call->reduction = REDUCE_OPS;
  call->signature = call->team->filled.signature | 1;
  return expect(call, peer, WIRE_FIRST, call->tensor.size);
}

/* A link has room for one frame at a time, and peers that share a process share a link. */
static bool shares_link(const struct team_fast_call *call, uint32_t i) {
  for (uint32_t j = 0; j < i; j++)
    if (call->sources[j].peer && call->sources[j].links[0] == call->sources[i].links[0])
      return true;
  return false;
}

/* Sends this member's piece to all the others, or to none. */
static bool send_pieces(const struct team_fast_call *call, uint64_t tag) {
  const struct in_place *frames = team_node(call->team)->driver->in_place;
  const struct source *sources = call->sources;
  char *rooms[SUBGROUP_MOST] = {0};
  for (uint32_t i = 0; i < call->count; i++)
    if (sources[i].peer &&
        (shares_link(call, i) ||
         !(rooms[i] = frames->reserve(sources[i].links[0], sources[i].head.size))))
      return false;
  struct label label = {WIRE_PIECE, tag, call->signature, call->tensor.size};
  for (uint32_t i = 0; i < call->count; i++)
    if (rooms[i])
      dispatch(call->team, sources[i].peer, sources[i].links[0], rooms[i], label,
               call->tensor.data);
  return true;
}

bool team_fast_allreduce(struct team_fast_call *call, coord_object *handle,
                         const coord_value *tensors, const coord_arg *reduction) {
  if (!begin(call, handle, tensors) || !reduction_named(reduction, &call->reduction))
    return false;
  struct team *team = call->team;
  coord_dtype dtype = call->tensor.dtype;
  if (!team->tree || !team->tree->levels->top || team->failure.status != COORD_OK ||
      reduce_partial_size(dtype, call->reduction) != coord_dtype_size(dtype))
    return false;
  const struct level *subgroup = team->tree->levels;
  uint64_t tag = tag_at(team->called + 1, STEP_RISING);
  call->signature =
      collective_signature(team->filled.signature, OP_TEAM_ALLREDUCE, call->reduction, 0);
  for (uint32_t i = 0; i < subgroup->size; i++) {
    struct team_peer *peer = subgroup->peers[i];
    if (i == subgroup->own) {
      call->sources[call->count].peer = NULL;
      call->sources[call->count++].data = call->tensor.data;
    } else if (!peer->confirmed || !list_empty(&peer->pieces) ||
               !expect(call, peer, WIRE_PIECE, tag)) {
      return false;
    }
  }
  return team->sent_ahead = send_pieces(call, tag);
}

static bool is_marked(const char *frame) {
  int64_t kind = 0;
  memcpy(&kind, frame + offsetof(struct short_head, word[WIRE_KIND]), sizeof kind);
  return kind & WIRE_MARKED;
}

bool team_fast_settled(struct team_fast_call *call) {
  const struct in_place *frames = team_node(call->team)->driver->in_place;
  for (; call->come < call->count; call->come++) {
    struct source *source = &call->sources[call->come];
    const char *frame = NULL;
    if (!source->peer)
      continue;
    uint32_t size = frames->peek(source->link = source->links[0], &frame);
    if (!size && source->links[1] != source->links[0])
      size = frames->peek(source->link = source->links[1], &frame);
    if (size != source->head.size)
      return size != 0;
    if (call->reduction == REDUCE_OPS && is_marked(frame))
      source->head.word[WIRE_KIND] |= WIRE_MARKED;
    if (memcmp(frame, &source->head, sizeof source->head) != 0)
      return true;
    source->data = frame + sizeof source->head;
  }
  return true;
}

static void reduce(const struct team_fast_call *call) {
  const struct leaf *tensor = &call->tensor;
  const void *shares[SUBGROUP_MOST];
  for (uint32_t i = 0; i < call->count; i++)
    shares[i] = call->sources[i].data;
  tensor_reduce(&(struct reduction){tensor->dtype, call->reduction, true, false, call->team->size,
                                    tensor->size / coord_dtype_size(tensor->dtype), call->count,
                                    shares, tensor->data},
                reduce_best_path());
  call->team->finished = ++call->team->called;
  call->team->sent_ahead = false;
}

bool team_fast_finish(struct team_fast_call *call) {
  const struct source *first = call->sources;
  assert(list_empty(&call->team->calls));
  if (call->come < call->count)
    return false;
  if (call->reduction == REDUCE_OPS)
    memcpy(call->tensor.data, first->data, call->tensor.size);
  else
    reduce(call);
  for (const struct source *source = first; source < first + call->count; source++) {
    if (!source->peer)
      continue;
    team_node(call->team)->driver->in_place->consume(source->link, source->head.size);
    source->peer->received++;
  }
  if (call->reduction == REDUCE_OPS)
    p2p_count_taken(call->team, first->peer, first->head.word[WIRE_KIND] & WIRE_MARKED);
  call->team->client->completed++;
  return true;
}
