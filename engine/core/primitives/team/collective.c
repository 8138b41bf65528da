/* The agreement that begins each collective.
 *
 * Signatures rise through the tree of hierarchy.h; the members of its top subgroup exchange what
 * they have and each works out the same answer, which falls back down. Small tensors travel with
 * the signatures and are combined on the way, so they need no further step. If two signatures
 * differed, everyone learns so, and a second pass carries two members' *descriptions* of what they
 * called. */
#include "base/limits.h"
#include "core/primitives/team/member.h"
#include "core/wire/frame.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* The arguments of a collective. */
enum { ARG_TENSORS, ARG_REDUCTION = 1, ARG_ROOT = 1 };

/* The most bytes that travel with the agreement: from each member on one host, from each member on
 * several hosts, and from all members together.
 */
enum { CARRIED_NEAR = INLINE_MAX, CARRIED_REMOTE = 1 << 16, CARRIED_BY_ALL = 1 << 24 };
enum { BUFFER_KEPT = 1 << 18 };

/* It is followed by its terminated text, and then the outline. */
struct description {
  uint64_t signature, text_size, outline_size;
};

/* What one of a subgroup has: its own, or a piece. */
struct share {
  const char *data;
  uint64_t size;
};

static coord_status malformed(void) {
  return FAIL(COORD_INVALID, "a member of the team sent what does not fit the collective");
}

static coord_status hierarchy_with_peers(struct team *team, const struct member_address *rows,
                                         const coord_item *addresses, uint32_t lanes,
                                         struct hierarchy *hierarchy) {
  uint32_t own = 0;
  while (own < team->size - 1 && rows[own].rank != team->rank)
    own++;
  TRY(hierarchy_make(hierarchy, rows, team->size, own, lanes));
  for (struct level *level = hierarchy->levels; level < hierarchy->levels + hierarchy->count;
       level++)
    for (uint32_t i = 0; i < level->size; i++)
      TRY(peer_at(team, &rows[level->rows[i]], addresses, &level->peers[i]));
  return COORD_OK;
}

coord_status collectives_take_address_table(struct team *team, const coord_value *address_table) {
  coord_item listed;
  coord_item addresses;
  if (team->tree)
    return COORD_OK;
  TRY(address_table_read(address_table, &listed, &addresses));
  if (listed.size != team->size * sizeof(struct member_address))
    return malformed();
  struct member_address *rows = malloc(listed.size);
  struct hierarchy *hierarchies = malloc(2 * sizeof *hierarchies);
  coord_status status = rows && hierarchies ? COORD_OK : FAIL_MEMORY();
  if (status == COORD_OK) {
    memcpy(rows, listed.data, listed.size);
    team->one_host = host_of(rows[0].node) == host_of(rows[team->size - 1].node);
    status = hierarchy_with_peers(team, rows, &addresses, 1, &hierarchies[0]);
  }
  if (status == COORD_OK)
    status = hierarchy_with_peers(team, rows, &addresses, SUBGROUP_MOST, &hierarchies[1]);
  free(rows);
  if (status != COORD_OK) {
    free(hierarchies);
    return status;
  }
  team->tree = &hierarchies[0];
  team->lanes = &hierarchies[1];
  return COORD_OK;
}

void collectives_free(struct team *team) {
  free(team->tree);
  pipeline_free(team->pipeline);
  team->tree = team->lanes = NULL;
  team->pipeline = NULL;
  bytes_free(&team->agreement.buffers[0]);
  bytes_free(&team->agreement.buffers[1]);
}

/* Makes room for what this member has next. What it has now stays readable. */
static coord_status make_room(struct agreement *agreement, uint64_t size, char **room) {
  struct bytes *buffer = &agreement->buffers[agreement->next_buffer ^= 1];
  TRY(bytes_reserve(buffer, size + 1));
  agreement->data = *room = buffer->data;
  agreement->size = size;
  return COORD_OK;
}

static uint64_t partial_bytes(const struct call *call, const struct leaf *leaf) {
  size_t partial = reduce_partial_size(leaf->dtype, call->reduction);
  size_t size = coord_dtype_size(leaf->dtype);
  return partial == size ? leaf->size : leaf->size / size * partial;
}

static uint64_t all_partial_bytes(const struct call *call) {
  uint64_t size = 0;
  for (uint32_t i = 0; i < call->payload.count; i++)
    size += partial_bytes(call, &call->payload.leaves[i]);
  return size;
}

/* Reduces shares of partials into `partials`, or with NULL into the tensors. With no shares, it is
 * the tensors that become partials. */
static void reduce_shares(const struct call *call, const struct share *shares, uint32_t count,
                          char *partials) {
  const void *sources[SUBGROUP_MOST];
  uint64_t at = 0;
  for (uint32_t i = 0; i < call->payload.count; i++) {
    const struct leaf *leaf = &call->payload.leaves[i];
    sources[0] = leaf->data;
    for (uint32_t j = 0; j < count; j++)
      sources[j] = shares[j].data + at;
    tensor_reduce(&(struct reduction){leaf->dtype, call->reduction, count != 0, partials != NULL,
                                      call->team->size, leaf->size / coord_dtype_size(leaf->dtype),
                                      count ? count : 1, sources,
                                      partials ? partials + at : leaf->data},
                  reduce_best_path());
    at += partial_bytes(call, leaf);
  }
}

/* Sends the member's own tensors unchanged with the agreement. */
static coord_status carry_payload(struct call *call) {
  struct agreement *agreement = &call->team->agreement;
  char *room = NULL;
  agreement->size = call->payload.size;
  if ((agreement->data = payload_whole(&call->payload)))
    return COORD_OK;
  TRY(make_room(agreement, call->payload.size, &room));
  payload_read(&call->payload, 0, call->payload.size, room);
  return COORD_OK;
}

/* Copies to host memory the elements on a GPU that this member contributes. */
static coord_status stage(struct call *call) {
  const struct team *team = call->team;
  if (!call->payload.on_device)
    return COORD_OK;
  uint64_t size = call->payload.size;
  bool is_root = call->root == team->rank;
  if (call->op->code == OP_TEAM_BROADCAST)
    return call_stage(call, 0, is_root ? size : 0, !is_root);
  if (call->op->code == OP_TEAM_ALLREDUCE)
    return call_stage(call, 0, size, true);
  size /= team->size;
  return call_stage(call, team->rank * size, (team->rank + 1) * size, true);
}

static coord_status load(struct call *call) {
  const struct team *team = call->team;
  struct agreement *agreement = &call->team->agreement;
  uint64_t most = team->one_host ? CARRIED_NEAR : CARRIED_REMOTE;
  uint64_t rank = team->rank;
  char *room = NULL;
  if (call->payload.on_device &&
      gpu_collective_suits(call)) { /* a share of one byte is a vote for the GPUs */
    agreement->data = "";
    agreement->size = 1;
    return COORD_OK;
  }
  TRY(stage(call));
  if (call->op->code == OP_TEAM_BROADCAST) {
    agreement->carries = call->payload.size <= most;
    return agreement->carries && call->root == rank ? carry_payload(call) : COORD_OK;
  }
  bool gathers = call->op->code == OP_TEAM_ALLGATHER;
  uint64_t own = call->payload.size / team->size;
  uint64_t size = gathers ? sizeof rank + own : all_partial_bytes(call);
  agreement->carries = size <= most && (!gathers || size * team->size <= CARRIED_BY_ALL);
  if (!agreement->carries)
    return COORD_OK;
  if (!gathers && size == call->payload.size)
    return carry_payload(call);
  TRY(make_room(agreement, size, &room));
  if (gathers) {
    memcpy(room, &rank, sizeof rank);
    payload_read(&call->payload, rank * own, own, room + sizeof rank);
  } else {
    reduce_shares(call, NULL, 0, room);
  }
  return COORD_OK;
}

static coord_status join_shares(struct agreement *agreement, const struct share *shares,
                                uint32_t count) {
  uint64_t size = 0;
  char *room = NULL;
  for (uint32_t i = 0; i < count; i++)
    size += shares[i].size;
  TRY(make_room(agreement, size, &room));
  for (uint32_t i = 0; i < count; room += shares[i++].size)
    if (shares[i].size)
      memcpy(room, shares[i].data, shares[i].size);
  return COORD_OK;
}

static coord_status combine_partials(struct call *call, const struct share *shares,
                                     const struct level *level) {
  struct agreement *agreement = &call->team->agreement;
  char *room = NULL;
  for (uint32_t i = 0; i < level->size; i++)
    if (shares[i].size != agreement->size)
      return malformed();
  if (!level->top)
    TRY(make_room(agreement, agreement->size, &room));
  reduce_shares(call, shares, level->size, room);
  return level->top && call->team->tree->count > 1 ? carry_payload(call) : COORD_OK;
}

/* Writes the outcome of the first pass into the tensors. */
static coord_status unload(struct call *call) {
  const struct team *team = call->team;
  const struct agreement *agreement = &team->agreement;
  uint64_t own = call->payload.size / team->size;
  uint64_t rank = 0;
  if (call->op->code != OP_TEAM_ALLGATHER) {
    if (agreement->size != call->payload.size)
      return malformed();
    payload_write(&call->payload, 0, agreement->size, agreement->data);
    return COORD_OK;
  }
  if (agreement->size != team->size * (sizeof rank + own))
    return malformed();
  for (uint64_t at = 0; at < agreement->size; at += sizeof rank + own) {
    memcpy(&rank, agreement->data + at, sizeof rank);
    if (rank >= team->size)
      return malformed();
    payload_write(&call->payload, rank * own, own, agreement->data + at + sizeof rank);
  }
  return COORD_OK;
}

static coord_status describe_call(struct call *call) {
  char text[MAX_NAME + 64];
  const char *verb = operations[call->op->code].public.verb;
  const char *name = call->team->client->name;
  coord_value outline;
  if (call->op->code == OP_TEAM_ALLREDUCE)
    (void)snprintf(text, sizeof text, "%s called %s \"%s\" on", name, verb,
                   reduce_op_name(call->reduction));
  else if (call->op->code == OP_TEAM_BROADCAST)
    (void)snprintf(text, sizeof text, "%s called %s from root %" PRIu32 " on", name, verb,
                   call->root);
  else
    (void)snprintf(text, sizeof text, "%s called %s on", name, verb);
  TRY(payload_outline(call->op->code == OP_TEAM_ALLGATHER ? call->own : &call->payload, &outline));
  struct description head = {call->signature, strlen(text) + 1, outline.size};
  struct share parts[] = {
      {(const char *)&head, sizeof head}, {text, head.text_size}, {outline.bytes, outline.size}};
  coord_status status = join_shares(&call->team->agreement, parts, COUNT_OF(parts));
  value_drop(&outline);
  return status;
}

/* Takes the first description off `rest`. */
static coord_status next_description(struct share *rest, struct description *head,
                                     struct share *whole) {
  if (rest->size < sizeof *head)
    return malformed();
  memcpy(head, rest->data, sizeof *head);
  uint64_t left = rest->size - sizeof *head;
  if (!head->text_size || head->text_size > left || head->outline_size > left - head->text_size ||
      rest->data[sizeof *head + head->text_size - 1])
    return malformed();
  *whole = (struct share){rest->data, sizeof *head + head->text_size + head->outline_size};
  *rest = (struct share){rest->data + whole->size, rest->size - whole->size};
  return COORD_OK;
}

/* Keeps the first description, and the first that differs from it. */
static coord_status combine_descriptions(struct agreement *agreement, const struct share *shares,
                                         uint32_t count) {
  struct share kept[2];
  struct description heads[2];
  uint32_t found = 0;
  for (uint32_t i = 0; i < count; i++) {
    for (struct share rest = shares[i]; rest.size && found < 2;) {
      TRY(next_description(&rest, &heads[found], &kept[found]));
      found += !found || heads[1].signature != heads[0].signature;
    }
  }
  return join_shares(agreement, kept, found);
}

static coord_status mismatch(const struct call *call) {
  struct share rest = {call->team->agreement.data, call->team->agreement.size};
  const char *texts[2];
  coord_value outlines[2];
  for (int i = 0; i < 2; i++) {
    struct description head;
    struct share whole;
    TRY(next_description(&rest, &head, &whole));
    texts[i] = whole.data + sizeof head;
    outlines[i] = (coord_value){.bytes = texts[i] + head.text_size, .size = head.outline_size};
  }
  bool alike = outlines_contrast(texts[0], &outlines[0], texts[1], &outlines[1]) &&
               !strcmp(texts[0] + strcspn(texts[0], " "), texts[1] + strcspn(texts[1], " "));
  return FAIL(COORD_MISMATCH, "the members of team '%s' disagree on collective %" PRId64 ": %s%s",
              call->op->object->name, call->number, coord_error_message(),
              alike ? ": a tensor comes twice in one of them, and not so in the other" : "");
}

static coord_status combine(struct call *call, const struct level *level,
                            struct piece *const *pieces) {
  struct agreement *agreement = &call->team->agreement;
  struct share shares[SUBGROUP_MOST];
  for (uint32_t i = 0; i < level->size; i++) {
    shares[i] = pieces[i] ? (struct share){pieces[i]->data, pieces[i]->size}
                          : (struct share){agreement->data, agreement->size};
    if (pieces[i] && pieces[i]->signature != agreement->signature)
      agreement->signature = 0;
  }
  if (agreement->describing)
    return combine_descriptions(agreement, shares, level->size);
  if (!agreement->signature || !agreement->carries) {
    agreement->gpu_collective.chosen = true;
    for (uint32_t i = 0; i < level->size; i++)
      agreement->gpu_collective.chosen &= shares[i].size == 1;
    agreement->size = 0;
    return COORD_OK;
  }
  if (call->op->code == OP_TEAM_ALLREDUCE)
    return combine_partials(call, shares, level);
  TRY(join_shares(agreement, shares, level->size));
  return level->top ? unload(call) : COORD_OK;
}

static uint64_t step_tag(const struct call *call, unsigned step) {
  return tag_of(call, (call->team->agreement.describing ? STEPS_OF_A_PASS : 0) + step);
}

/* To the first `count` of the subgroup. */
static coord_status send_share(struct call *call, const struct level *level, uint32_t count,
                               unsigned step) {
  const struct agreement *agreement = &call->team->agreement;
  for (uint32_t i = 0; i < count; i++)
    if (i != level->own)
      TRY(piece_send(call->team, level->peers[i], step_tag(call, step), agreement->data,
                     agreement->size, NULL));
  return COORD_OK;
}

static coord_status take_answer(struct call *call, const struct piece *piece) {
  struct agreement *agreement = &call->team->agreement;
  agreement->signature = piece->signature;
  TRY(join_shares(agreement, &(struct share){piece->data, piece->size}, 1));
  return agreement->signature && agreement->carries ? unload(call) : COORD_OK;
}

/* Takes one pass up the tree and down again, as far as it can. */
static coord_status pass(struct call *call, bool *finished) {
  const struct hierarchy *tree = call->team->tree;
  struct agreement *agreement = &call->team->agreement;
  struct piece *pieces[SUBGROUP_MOST];
  for (; agreement->level < tree->count; agreement->level++) {
    const struct level *level = &tree->levels[agreement->level];
    bool leads = level->top || level->own == 0;
    if (!agreement->sent)
      TRY(send_share(call, level, level->top ? level->size : 1, STEP_RISING));
    agreement->sent = true;
    if (!pieces_find(call, level, leads ? level->size : 1,
                     step_tag(call, leads ? STEP_RISING : STEP_FALLING), pieces))
      return COORD_OK;
    coord_status status = leads ? combine(call, level, pieces) : take_answer(call, pieces[0]);
    pieces_free(pieces);
    TRY(status);
    agreement->sent = false;
  }
  for (uint32_t i = tree->count - 1; i--;)
    TRY(send_share(call, &tree->levels[i], tree->levels[i].size, STEP_FALLING));
  agreement->level = 0;
  *finished = true;
  return COORD_OK;
}

static coord_status agree(struct call *call) {
  struct agreement *agreement = &call->team->agreement;
  bool finished = false;
  TRY(pass(call, &finished));
  if (!finished)
    return COORD_OK;
  if (!agreement->signature && !agreement->describing) {
    agreement->describing = true;
    TRY(describe_call(call));
    return agree(call);
  }
  bool bulk = agreement->signature && !agreement->carries;
  agreement->stage = bulk ? STAGE_BULK : STAGE_SETTLING;
  if (!bulk || agreement->gpu_collective.chosen)
    return COORD_OK;
  TRY(stage(call));
  return pipeline_begin(call);
}

static coord_status advance(struct call *call, bool *finished) {
  struct team *team = call->team;
  struct agreement *agreement = &team->agreement;
  bool moved = false;
  assert(!team->ended && team->finished < call->number && call->number <= team->called);
  if (agreement->stage == STAGE_NONE) {
    memset(agreement, 0, offsetof(struct agreement, buffers));
    agreement->stage = STAGE_AGREEING;
    agreement->signature = call->signature;
    agreement->sent = team->sent_ahead;
    team->sent_ahead = false;
    TRY(load(call));
  }
  if (agreement->stage == STAGE_AGREEING)
    TRY(agree(call));
  if (agreement->stage == STAGE_BULK)
    TRY((agreement->gpu_collective.chosen ? gpu_collective_advance : pipeline_advance)(call,
                                                                                       &moved));
  if (moved)
    agreement->stage = STAGE_SETTLING;
  *finished = agreement->stage == STAGE_SETTLING && !team->unheard;
  if (!*finished)
    return COORD_OK;
  team->finished = call->number;
  coord_status status = agreement->signature ? COORD_OK : mismatch(call);
  for (size_t i = 0; i < COUNT_OF(agreement->buffers); i++)
    if (agreement->buffers[i].capacity > BUFFER_KEPT)
      bytes_free(&agreement->buffers[i]);
  return status;
}

void collectives_advance(struct team *team) {
  for (struct call *call; (call = LIST_HEAD_OF(&team->collectives, struct call, in_turn));) {
    bool finished = false;
    if (!team->tree) {
      call_blocked(call, NULL);
      return;
    }
    coord_status status = advance(call, &finished);
    if (status == COORD_OK && !finished)
      return;
    call_end(call, status);
  }
}

bool reduction_named(const coord_arg *name, enum reduce_op *reduction) {
  for (*reduction = REDUCE_SUM; name->given && *reduction < REDUCE_OPS; ++*reduction)
    if (text_equals(name->text, name->size, reduce_op_name(*reduction)))
      break;
  return *reduction < REDUCE_OPS;
}

static coord_status read_reduction(const coord_arg *name, enum reduce_op *reduction) {
  if (reduction_named(name, reduction))
    return COORD_OK;
  return FAIL(COORD_INVALID, "allreduce takes \"sum\", \"mean\", \"min\" or \"max\", not \"%.*s\"",
              name->size < 80 ? (int)name->size : 80, name->text);
}

/* The result of an allgather begins as this member's own tensors in every place, and is its
 * payload.
 */
static coord_status make_list(struct call *call, const coord_value *tensors) {
  coord_value list;
  struct draft draft;
  if (!(call->own = malloc(sizeof *call->own)))
    return FAIL_MEMORY();
  *call->own = call->payload;
  call->payload = (struct payload){0};
  value_begin(&list, &draft);
  draft.envelope = true;
  coord_status status = coord_value_add_list(&list, call->team->size);
  for (uint32_t rank = 0; rank < call->team->size && status == COORD_OK; rank++)
    status = coord_value_add_value(&list, call->own->held ? call->own->held : tensors);
  TRY(value_finish(&call->op->result.value[0], &list, status));
  return payload_open(&call->payload, &call->op->result.value[0], false);
}

coord_status collective_begin(struct team *team, coord_op *op, const coord_arg *args) {
  struct call *call = NULL;
  bool gathers = op->code == OP_TEAM_ALLGATHER;
  if (team->failure.status != COORD_OK) {
    op_answer(op, &team->failure);
    return COORD_OK;
  }
  TRY(call_new(team, op, args[ARG_TENSORS].given ? args[ARG_TENSORS].value : NULL, !gathers,
               &call));
  if (op->code == OP_TEAM_ALLREDUCE) {
    TRY(read_reduction(&args[ARG_REDUCTION], &call->reduction));
    payload_arrange(&call->payload);
  } else if (!gathers && args[ARG_ROOT].given) {
    TRY(team_check_rank(team, op, args[ARG_ROOT].integer));
    call->root = (uint32_t)args[ARG_ROOT].integer;
  }
  if (op->code == OP_TEAM_BROADCAST && call->root != team->rank)
    TRY(payload_set_repeats_aside(&call->payload));
  call->signature =
      collective_signature(call->payload.signature, op->code, call->reduction, call->root);
  if (gathers)
    TRY(make_list(call, args[ARG_TENSORS].value));
  call->number = ++team->called;
  list_append(&team->collectives, &call->in_turn);
  if (team->collectives.next == &call->in_turn)
    collectives_advance(team);
  return COORD_OK;
}
