/* Collectives that stay on the GPUs: for one subgroup on one host, whose members all have large
 * tensors there. Ranges go as values, so core/gpu/path.h finds their path: as a rule one copy,
 * from the sender's own tensors into the receiver's.
 *
 * A chunk of an allreduce is *scattered*, a slice to each member, who reduces it in the subgroup's
 * order as pipeline.c would; then the slices are *gathered*. The other collectives only gather. In
 * each step everyone sends to everyone, if only an empty list, so nobody runs ahead. A member
 * writes a slice that it has scattered only with the result of it, so after its owner has read it.
 */
#include "core/gpu/path.h"
#include "core/primitives/team/member.h"
#include "tensor/bundle.h"

enum { CHUNK_BYTES = 128 << 20, FIRST_STEP = 16 };

struct range {
  uint64_t start, end;
};

bool gpu_collective_suits(struct call *call) {
  struct team *team = call->team;
  const struct level *level = team->tree->levels;
  if (!level->top || level->size < 2 || !payload_suits_gpu_collective(&call->payload, level->size))
    return false;
  for (uint32_t i = 0; i < level->size; i++)
    if (peer_reach(team, level->peers[i]) != COORD_OK || !level->peers[i]->near)
      return false;
  return true;
}

/* The nearest place at or before `offset` that lies between elements, and keeps them aligned. */
static uint64_t cut(const struct payload *payload, uint64_t offset) {
  if (offset >= payload->size)
    return payload->size;
  const struct leaf *leaf = payload_leaf(payload, offset);
  return offset - (offset - leaf->start) % TENSOR_ALIGN;
}

/* The part of the chunk that member `i` of the subgroup finishes. */
static struct range share_of(const struct call *call, uint32_t i) {
  const struct team *team = call->team;
  const struct payload *payload = &call->payload;
  uint64_t start = team->agreement.gpu_collective.offset;
  uint64_t end = cut(payload, start + CHUNK_BYTES);
  uint64_t rank = team->tree->levels->peers[i]->rank;
  uint64_t own = payload->size / team->size;
  if (call->op->code == OP_TEAM_BROADCAST)
    return (struct range){start, rank == call->root ? end : start};
  if (call->op->code == OP_TEAM_ALLREDUCE)
    return (struct range){cut(payload, start + (end - start) * i / team->size),
                          cut(payload, start + (end - start) * (i + 1) / team->size)};
  start = rank * own > start ? rank * own : start;
  end = (rank + 1) * own < end ? (rank + 1) * own : end;
  return (struct range){start, end > start ? end : start};
}

static coord_status keep_range(const struct call *call, struct range range, coord_value *kept) {
  struct node *node = team_node(call->team);
  coord_value list;
  struct draft draft;
  value_begin(&list, &draft);
  coord_status status = payload_list(&call->payload, range.start, range.end, &list);
  if (status == COORD_OK)
    status =
        value_is_on_gpu(&list) ? gpu_keep(node, kept, &list, call->op) : value_keep(kept, &list);
  value_drop(&list);
  return status;
}

/* Each is marked, since its sender is needed if the offer is refused. */
static coord_status send_step(struct call *call, uint64_t tag, bool scatters) {
  struct team *team = call->team;
  const struct level *level = team->tree->levels;
  coord_value kept = {0};
  coord_status status = COORD_OK;
  for (uint32_t i = 0; i < level->size && status == COORD_OK; i++) {
    struct team_peer *peer = level->peers[i];
    if (i == level->own || peer->cut)
      continue;
    if (scatters)
      value_drop(&kept);
    if (!value_present(&kept))
      TRY(keep_range(call, share_of(call, scatters ? i : level->own), &kept));
    struct message message = {
        .word = {[WIRE_KIND] = WIRE_PIECE | WIRE_MARKED, [WIRE_TAG] = (int64_t)tag},
        .value = {kept}};
    status = peer_send_tensors(call, peer, &message);
    peer->unheard += status == COORD_OK;
    team->unheard += status == COORD_OK;
  }
  value_drop(&kept);
  return status;
}

static coord_value value_of(const struct piece *piece) {
  struct bundle *bundle = bundle_of(&(coord_value){.blob = piece->blob});
  if (bundle)
    return (coord_value){.blob = piece->blob, .draft = &bundle->draft};
  return (coord_value){piece->data, piece->size, piece->blob, NULL};
}

static coord_status reduce_share(const struct call *call, struct piece *const *pieces) {
  static const enum combine_op ops[REDUCE_OPS] = {COMBINE_SUM, COMBINE_MEAN, COMBINE_MIN,
                                                  COMBINE_MAX};
  const struct level *level = call->team->tree->levels;
  struct range range = share_of(call, level->own);
  coord_value values[SUBGROUP_MOST];
  coord_reader readers[SUBGROUP_MOST];
  struct span in[SUBGROUP_MOST];
  coord_item list;
  for (uint32_t i = 0; i < level->size; i++) {
    if (!pieces[i])
      continue;
    values[i] = value_of(pieces[i]);
    readers[i] = (coord_reader){&values[i], 0};
    TRY(reader_expect(&readers[i], COORD_TYPE_LIST, &list));
  }
  while (range.start < range.end) {
    struct leaf part = payload_part(&call->payload, range.start, range.end);
    in[level->own] = leaf_span(&part);
    for (uint32_t i = 0; i < level->size; i++)
      if (pieces[i])
        TRY(payload_next_listed(&readers[i], &part, &in[i]));
    TRY(spans_combine(ops[call->reduction], part.dtype, part.size / coord_dtype_size(part.dtype),
                      leaf_span(&part), level->size, in, NULL));
    range.start += part.size;
  }
  return COORD_OK;
}

static coord_status gather(const struct call *call, struct piece *const *pieces) {
  for (uint32_t i = 0; i < call->team->size; i++) {
    if (!pieces[i])
      continue;
    struct range range = share_of(call, i);
    coord_value value = value_of(pieces[i]);
    TRY(payload_unlist(&call->payload, range.start, range.end, &value));
  }
  return COORD_OK;
}

static bool scatters_at(const struct call *call, uint64_t step) {
  return call->op->code == OP_TEAM_ALLREDUCE && step % 2 == 0;
}

enum readiness gpu_collective_destination(const struct team *team, const struct message *piece,
                                          coord_op **op, coord_value *list) {
  const struct call *call = LIST_HEAD_OF(&team->collectives, struct call, in_turn);
  const struct agreement *agreement = &team->agreement;
  uint64_t step = call ? (uint64_t)piece->word[WIRE_TAG] - tag_of(call, FIRST_STEP) : 0;
  if (!call || step >> STEP_BITS || scatters_at(call, step) || agreement->stage == STAGE_NONE)
    return READY_NEVER;
  if (agreement->stage == STAGE_AGREEING || step > agreement->gpu_collective.step)
    return READY_SOON;
  const struct level *level = team->tree->levels;
  for (uint32_t i = 0; i < level->size && agreement->gpu_collective.chosen &&
                       step == agreement->gpu_collective.step;
       i++) {
    struct range range = share_of(call, i);
    *op = call->op;
    if (level->peers[i]->rank == (uint32_t)piece->id)
      return payload_list(&call->payload, range.start, range.end, list) == COORD_OK ? READY_NOW
                                                                                    : READY_NEVER;
  }
  return READY_NEVER;
}

coord_status gpu_collective_advance(struct call *call, bool *finished) {
  struct gpu_collective *gpu_collective = &call->team->agreement.gpu_collective;
  const struct level *level = call->team->tree->levels;
  struct piece *pieces[SUBGROUP_MOST];
  while (gpu_collective->offset < call->payload.size) {
    bool scatters = scatters_at(call, gpu_collective->step);
    uint64_t tag = tag_of(call, FIRST_STEP + gpu_collective->step);
    if (!gpu_collective->sent)
      TRY(send_step(call, tag, scatters));
    gpu_collective->sent = true;
    if (!pieces_find(call, level, level->size, tag, pieces))
      return COORD_OK;
    coord_status status = (scatters ? reduce_share : gather)(call, pieces);
    pieces_free(pieces);
    TRY(status);
    gpu_collective->sent = false;
    gpu_collective->step++;
    if (!scatters)
      gpu_collective->offset = cut(&call->payload, gpu_collective->offset + CHUNK_BYTES);
  }
  *finished = true;
  return COORD_OK;
}
