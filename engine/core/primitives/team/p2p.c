/* Send and recv. Those between two members pair off in order.
 *
 * A send does not wait for its recv. It goes in *parts*, a few ahead of the receiver's answers, and
 * the receiver's engine takes each as it comes: straight into the tensors if their recv has begun,
 * and otherwise into a stash. While the stash is too large the answers are held back.
 *
 * A large send from a GPU goes *whole*, as one value that core/gpu/path.h finds a path for,
 * straight into the tensors if their recv has begun, and otherwise to be stashed as that value. */
#include "core/node/channel/channel.h"
#include "core/primitives/team/member.h"
#include "core/wire/frame.h"
#include "tensor/d2h_stream.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* The arguments of a send and a recv. */
enum { ARG_RANK, ARG_TENSORS };

enum { PART_BYTES = 1 << 18, PARTS_AHEAD = 16 };

/* Small sends are marked once in so many bytes, and few enough go ahead for a link to take them. */
enum { MARK_EVERY = 12 << 10, SMALL_MARKS_AHEAD = 2, OVERHEAD = 256 };

#define STASH_MOST (UINT64_C(256) << 20)

static coord_status make_region(struct team *team, struct team_peer *peer) {
  struct node *node = team_node(team);
  uint64_t size = (uint64_t)PART_BYTES * (peer->near ? PARTS_AHEAD : 1);
  if (peer->near && peer->node != node->id)
    return node->driver->allocate(node->driver, size, true, &peer->p2p.region);
  return blob_new(size, false, &peer->p2p.region);
}

static coord_status send_bytes(struct call *call, struct message *message, uint64_t size) {
  struct team_peer *peer = call->peer;
  struct p2p *p2p = &peer->p2p;
  const char *whole = payload_whole(&call->payload);
  char gathered[INLINE_MAX];
  if (whole && size <= INLINE_MAX)
    return peer_send(call->team, peer, message, whole + call->sent, size, NULL);
  if (whole && !peer->near)
    return peer_send_uncopied(call->team, peer, message, whole + call->sent, size);
  if (size <= INLINE_MAX) {
    payload_read(&call->payload, call->sent, size, gathered);
    return peer_send(call->team, peer, message, gathered, size, NULL);
  }
  if (!p2p->region)
    TRY(make_region(call->team, peer));
  if (!p2p->unheard || !peer->near)
    p2p->next_slot = 0;
  char *slot = p2p->region->data + (size_t)(p2p->next_slot % PARTS_AHEAD) * PART_BYTES;
  payload_read(&call->payload, call->sent, size, slot);
  TRY(peer_send(call->team, peer, message, slot, size, p2p->region));
  p2p->next_slot++;
  return COORD_OK;
}

bool p2p_takes_at_once(const struct team_peer *peer, uint64_t signature) {
  const struct p2p *p2p = &peer->p2p;
  return peer->confirmed && !p2p->farewell && p2p->unheard < SMALL_MARKS_AHEAD &&
         p2p->signature == signature;
}

bool p2p_marks(const struct team_peer *peer, uint64_t load) {
  return peer->p2p.unmarked_bytes + load > MARK_EVERY || !peer->confirmed;
}

void p2p_count_part(struct p2p *p2p, uint64_t load, bool marked) {
  p2p->unmarked_bytes = marked ? 0 : p2p->unmarked_bytes + load;
  p2p->unheard += marked;
  p2p->used = true;
}

static coord_status send_part(struct call *call, uint64_t size) {
  struct p2p *p2p = &call->peer->p2p;
  assert(size <= call->payload.size - call->sent);
  bool marked = size > INLINE_MAX || p2p_marks(call->peer, size + OVERHEAD);
  struct message message = {
      .word = {[WIRE_KIND] = (call->begun ? WIRE_NEXT : WIRE_FIRST) | (marked ? WIRE_MARKED : 0),
               [WIRE_TAG] = (int64_t)call->payload.size,
               [WIRE_SIGNATURE] = (int64_t)call->signature}};
  if (p2p->signature != call->signature)
    TRY(payload_outline(&call->payload, &message.value[FIRST_OUTLINE]));
  coord_status status = send_bytes(call, &message, size);
  if (message.value[FIRST_OUTLINE].blob)
    value_drop(&message.value[FIRST_OUTLINE]);
  TRY(status);
  p2p->signature = call->signature;
  p2p_count_part(p2p, size + OVERHEAD, marked);
  call->begun = true;
  call->sent += size;
  p2p->sent += p2p_sent(call);
  return COORD_OK;
}

static coord_status send_whole(struct call *call) {
  struct p2p *p2p = &call->peer->p2p;
  struct draft draft;
  coord_value outline = {0};
  struct message message = {.word = {[WIRE_KIND] = WIRE_WHOLE,
                                     [WIRE_TAG] = (int64_t)call->payload.size,
                                     [WIRE_SIGNATURE] = (int64_t)call->signature}};
  value_begin(&message.value[0], &draft);
  coord_status status = payload_list(&call->payload, 0, call->payload.size, &message.value[0]);
  if (status == COORD_OK)
    status = payload_outline(&call->payload, &outline);
  message.value[WHOLE_OUTLINE] =
      (coord_value){.bytes = outline.bytes, .size = outline.size}; /* no region */
  if (status == COORD_OK)
    status = peer_send_tensors(call, call->peer, &message);
  message_drop(&message);
  value_drop(&outline);
  TRY(status);
  p2p->unheard++;
  p2p->sent++;
  p2p->used = call->begun = call->whole = true;
  call->sent = call->payload.size;
  return COORD_OK;
}

/* A link makes progress only while its process is in a call, so a send completes only when what is
 * left can arrive without that. */
static coord_status advance_send(struct call *call, bool *finished) {
  struct team_peer *peer = call->peer;
  TRY(peer_reach(call->team, peer));
  while (!p2p_sent(call)) {
    uint64_t left = call->payload.size - call->sent;
    if (peer->cut || peer->p2p.farewell ||
        peer->p2p.unheard >= (call->payload.size > INLINE_MAX ? PARTS_AHEAD : SMALL_MARKS_AHEAD))
      return COORD_OK;
    if (call->payload.on_device && (peer->near || call->payload.size >= WORTH_STREAMING) &&
        payload_suits_gpu_collective(&call->payload, 1)) {
      TRY(send_whole(call));
    } else {
      TRY(call_stage(call, 0, call->payload.size, false));
      TRY(send_part(call, left < PART_BYTES ? left : PART_BYTES));
    }
  }
  *finished = !peer->p2p.unheard ||
              (peer->confirmed && !call->whole && (peer->near || call->payload.size <= INLINE_MAX));
  return COORD_OK;
}

static void advance_sends(struct team_peer *peer) {
  for (struct call *call; (call = LIST_HEAD_OF(&peer->p2p.sends, struct call, in_turn));) {
    bool finished = false;
    coord_status status = peer->node ? advance_send(call, &finished) : COORD_OK;
    if (status == COORD_OK && !finished) {
      call_blocked(call, peer->node ? peer : NULL);
      return;
    }
    call_end(call, status);
  }
}

static void discard(struct p2p_message *p2p_message) {
  free(p2p_message->stash);
  p2p_message->stash = NULL;
  p2p_message->unwanted = true;
}

static void free_stashed(struct p2p *p2p, struct p2p_message *p2p_message) {
  p2p->unexpected_bytes -= p2p_message->size + OVERHEAD;
  list_remove(&p2p_message->node);
  value_drop(&p2p_message->outline);
  value_drop(&p2p_message->listed);
  free(p2p_message->stash);
  free(p2p_message);
}

struct send_count p2p_count(const struct team_peer *peer) {
  const struct p2p *p2p = &peer->p2p;
  int64_t taken = p2p->arrived + (p2p->incoming.open && p2p->incoming.unwanted);
  LIST_EACH (struct p2p_message, p2p_message, &p2p->unexpected, node)
    taken--;
  return (struct send_count){peer->rank, p2p->failed ? 0 : p2p->sent, taken};
}

void p2p_free(struct p2p *p2p) {
  LIST_EACH (struct p2p_message, p2p_message, &p2p->unexpected, node)
    free_stashed(p2p, p2p_message);
  value_drop(&p2p->incoming.outline);
  free(p2p->incoming.stash);
  blob_drop(p2p->region);
}

static coord_status mismatch(const struct call *call, const struct p2p_message *p2p_message) {
  char sender[32];
  char receiver[48];
  coord_value outline;
  TRY(payload_outline(&call->payload, &outline));
  (void)snprintf(sender, sizeof sender, "rank %" PRIu32 " sent", call->peer->rank);
  (void)snprintf(receiver, sizeof receiver, "rank %" PRIu32 " called recv on", call->team->rank);
  (void)outlines_contrast(sender, &p2p_message->outline, receiver, &outline);
  value_drop(&outline);
  struct message why = {0};
  message_name(&why, coord_error_message());
  team_note(call->team, NOTE_REFUSED, call->peer->rank, &why);
  return FAIL(COORD_MISMATCH, "two members of team '%s' disagree: %s", call->op->object->name,
              coord_error_message());
}

static bool fits(const struct call *recv, uint64_t signature, uint64_t size) {
  return recv->signature == signature && recv->payload.size == size;
}

enum readiness p2p_destination(const struct team_peer *peer, const struct message *send,
                               coord_op **op, coord_value *list) {
  const struct p2p *p2p = &peer->p2p;
  const struct call *recv = LIST_HEAD_OF(&p2p->recvs, struct call, in_turn);
  if (!recv || !list_empty(&p2p->unexpected) || p2p->incoming.open ||
      !fits(recv, (uint64_t)send->word[WIRE_SIGNATURE], (uint64_t)send->word[WIRE_TAG]))
    return READY_NEVER;
  *op = recv->op;
  return payload_list(&recv->payload, 0, recv->payload.size, list) == COORD_OK ? READY_NOW
                                                                               : READY_NEVER;
}

/* Gives a recv what there is of a message so far. */
static coord_status hand_over(struct call *call, struct p2p_message *p2p_message) {
  bool alike = fits(call, p2p_message->signature, p2p_message->size);
  if (alike && value_present(&p2p_message->listed))
    return payload_unlist(&call->payload, 0, p2p_message->size, &p2p_message->listed);
  coord_status status = alike ? call_stage(call, 0, 0, true) : mismatch(call, p2p_message);
  if (status == COORD_OK && p2p_message->filled)
    payload_write(&call->payload, 0, p2p_message->filled, p2p_message->stash);
  if (p2p_message->stash)
    discard(p2p_message);
  p2p_message->unwanted = status != COORD_OK;
  return status;
}

static void answer_parts(struct team *team, struct team_peer *peer) {
  struct p2p *p2p = &peer->p2p;
  if (p2p->owed && p2p->unexpected_bytes <= STASH_MOST) {
    peer_tell(team, peer, WIRE_PARTS_HEARD, p2p->owed);
    p2p->owed = 0;
  }
}

void p2p_count_taken(struct team *team, struct team_peer *peer, bool marked) {
  peer->p2p.used = peer->p2p.heard = true;
  peer->p2p.owed += marked;
  peer->p2p.arrived++;
  answer_parts(team, peer);
}

static void advance_recvs(struct team *team, struct team_peer *peer) {
  struct p2p *p2p = &peer->p2p;
  for (struct call *call; (call = LIST_HEAD_OF(&p2p->recvs, struct call, in_turn));) {
    struct p2p_message *first = LIST_HEAD_OF(&p2p->unexpected, struct p2p_message, node);
    if (!first && (p2p->taker || !p2p->incoming.open || p2p->incoming.unwanted)) {
      call_blocked(call, peer);
      break;
    }
    coord_status status = hand_over(call, first ? first : &p2p->incoming);
    if (first)
      free_stashed(p2p, LIST_POP(&p2p->unexpected, struct p2p_message, node));
    if (first || status != COORD_OK)
      call_end(call, status);
    else
      p2p->taker = call;
  }
  answer_parts(team, peer);
}

void p2p_advance(struct team *team, struct team_peer *peer) {
  advance_sends(peer);
  advance_recvs(team, peer);
}

static coord_status make_stash(struct p2p_message *p2p_message) {
  if (!p2p_message->stash && !(p2p_message->stash = malloc(p2p_message->size + 1)))
    return FAIL(COORD_LIMIT, "out of memory for the %" PRIu64 " bytes of a send",
                p2p_message->size);
  return COORD_OK;
}

/* What a recv that ends early has taken goes back to the stash, for the next. */
void p2p_release(struct call *call) {
  if (call->op->code == OP_TEAM_SEND && call->sent > INLINE_MAX && !call->peer->near)
    link_copy_pending(node_link(team_node(call->team), call->peer->node));
  struct p2p *p2p = &call->peer->p2p;
  struct p2p_message *incoming = &p2p->incoming;
  if (call->begun && !p2p_sent(call))
    peer_tell(call->team, call->peer, WIRE_RECALLED, 0);
  if (p2p->taker != call)
    return;
  p2p->taker = NULL;
  if (call->team->ended || call->peer->cut)
    discard(incoming);
  else if (make_stash(incoming) == COORD_OK)
    payload_read(&call->payload, 0, incoming->filled, incoming->stash);
  else
    endpoint_break(call->team->client->endpoint);
}

static void close_incoming(struct p2p *p2p) {
  if (p2p->incoming.stash)
    discard(&p2p->incoming);
  p2p->incoming.open = false;
  p2p->taker = NULL;
}

static coord_status open_incoming(struct p2p *p2p, const struct message *message) {
  struct p2p_message *incoming = &p2p->incoming;
  if (incoming->open || message->word[WIRE_TAG] < 0)
    return FAIL(COORD_INVALID, "it began a send that cannot be");
  if (value_present(&message->value[FIRST_OUTLINE])) {
    value_drop(&incoming->outline);
    TRY(value_keep(&incoming->outline, &message->value[FIRST_OUTLINE]));
  }
  incoming->signature = (uint64_t)message->word[WIRE_SIGNATURE];
  incoming->size = (uint64_t)message->word[WIRE_TAG];
  incoming->filled = 0;
  incoming->open = true;
  incoming->unwanted = false;
  return COORD_OK;
}

static coord_status stash_incoming(struct p2p *p2p) {
  struct p2p_message *unexpected = malloc(sizeof *unexpected);
  if (!unexpected)
    return FAIL_MEMORY();
  *unexpected = p2p->incoming;
  blob_hold(unexpected->outline.blob);
  p2p->incoming.stash = NULL;
  p2p->unexpected_bytes += unexpected->size + OVERHEAD;
  list_append(&p2p->unexpected, &unexpected->node);
  return COORD_OK;
}

static coord_status take_part(struct team *team, struct team_peer *peer,
                              const struct message *message) {
  struct p2p *p2p = &peer->p2p;
  struct p2p_message *incoming = &p2p->incoming;
  struct call *taker = p2p->taker;
  struct piece part;
  TRY(peer_unwrap(peer, message, &part));
  if (!incoming->open || part.size > incoming->size - incoming->filled)
    return FAIL(COORD_INVALID, "it sent a part that belongs to no send");
  if (taker) {
    payload_write(&taker->payload, incoming->filled, part.size, part.data);
  } else if (!incoming->unwanted) {
    TRY(make_stash(incoming));
    memcpy(incoming->stash + incoming->filled, part.data, part.size);
  }
  p2p->owed += (message->word[WIRE_KIND] & WIRE_MARKED) != 0;
  if ((incoming->filled += part.size) < incoming->size)
    return COORD_OK;
  p2p->arrived++;
  answer_parts(team, peer); /* before stashing, so that this send completes */
  if (!taker && !incoming->unwanted)
    TRY(stash_incoming(p2p));
  close_incoming(p2p);
  if (taker)
    call_end(taker, COORD_OK);
  return COORD_OK;
}

/* As with the parts of any send, the answer is held back only if the stash was too large before it
 * came. */
static coord_status take_whole(struct team *team, struct team_peer *peer,
                               const struct message *message) {
  struct p2p *p2p = &peer->p2p;
  if (p2p->incoming.open || message->word[WIRE_TAG] < 0)
    return FAIL(COORD_INVALID, "it began a send that cannot be");
  struct p2p_message *unexpected = calloc(1, sizeof *unexpected);
  if (!unexpected)
    return FAIL_MEMORY();
  if (p2p->unexpected_bytes <= STASH_MOST)
    peer_tell(team, peer, WIRE_PARTS_HEARD, 1);
  else
    p2p->owed++;
  p2p->arrived++;
  unexpected->signature = (uint64_t)message->word[WIRE_SIGNATURE];
  unexpected->size = (uint64_t)message->word[WIRE_TAG];
  p2p->unexpected_bytes += unexpected->size + OVERHEAD;
  list_append(&p2p->unexpected, &unexpected->node);
  TRY(value_keep(&unexpected->outline, &message->value[WHOLE_OUTLINE]));
  return value_keep(&unexpected->listed, &message->value[0]);
}

coord_status p2p_receive(struct team *team, struct team_peer *peer, const struct message *message) {
  struct p2p *p2p = &peer->p2p;
  enum wire_kind kind = (enum wire_kind)(message->word[WIRE_KIND] & WIRE_KINDS);
  p2p->used = p2p->heard = true;
  if (kind == WIRE_FIRST) {
    TRY(open_incoming(p2p, message));
    advance_recvs(team, peer);
  }
  if (kind == WIRE_FIRST || kind == WIRE_NEXT) {
    TRY(take_part(team, peer, message));
  } else if (kind == WIRE_WHOLE) {
    TRY(take_whole(team, peer, message));
  } else if (kind == WIRE_RECALLED) {
    close_incoming(p2p);
  } else if (kind == WIRE_FAREWELL) {
    p2p->farewell = true;
    calls_reconsider(peer);
  } else if (kind == WIRE_PARTS_HEARD && (uint64_t)message->word[WIRE_TAG] <= p2p->unheard) {
    p2p->unheard -= (unsigned)message->word[WIRE_TAG];
    peer->confirmed = true;
  } else {
    return FAIL(COORD_INVALID, "it sent a team a message that cannot be");
  }
  p2p_advance(team, peer);
  return COORD_OK;
}

coord_status p2p_begin(struct team *team, coord_op *op, const coord_arg *args) {
  struct call *call = NULL;
  struct team_peer *peer = NULL;
  bool sends = op->code == OP_TEAM_SEND;
  TRY(team_check_rank(team, op, args[ARG_RANK].integer));
  TRY(peer_find(team, (uint32_t)args[ARG_RANK].integer, &peer));
  TRY(call_new(team, op, args[ARG_TENSORS].given ? args[ARG_TENSORS].value : NULL, !sends, &call));
  if (!sends)
    TRY(payload_set_repeats_aside(&call->payload));
  call->peer = peer;
  call->signature = call->payload.signature | 1;
  list_append(sends ? &peer->p2p.sends : &peer->p2p.recvs, &call->in_turn);
  if (sends)
    advance_sends(peer);
  else
    advance_recvs(team, peer);
  return COORD_OK;
}
