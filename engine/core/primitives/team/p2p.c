/* Send and recv. Those between two members pair off in order.
 *
 * A send does not wait for its recv. It goes in *parts*, a few ahead of the receiver's answers, and
 * the receiver's engine takes each as it comes: straight into the tensors if their recv has begun,
 * and otherwise into a stash. While the stash is too large the answers are held back.
 *
 * A large send from a GPU goes *whole*, as one value that core/gpu/path.h finds a path for,
 * straight into the tensors if their recv has begun, and otherwise to be stashed as that value. */
#include "core/wire/frame.h"
#include "core/primitives/team/member.h"
#include "tensor/outflow.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { PART_BYTES = 1 << 18, PARTS_AHEAD = 16 };

/* Small sends are marked once in so many bytes, and few enough go ahead for a link to take them. */
enum { MARK_EVERY = 12 << 10, SMALL_MARKS_AHEAD = 2, OVERHEAD = 256 };

#define STASH_MOST (UINT64_C(256) << 20)

static coord_status make_window(struct team *team, struct mate *mate) {
  struct node *node = team->client->endpoint->node;
  uint64_t size = (uint64_t)PART_BYTES * (mate->near ? PARTS_AHEAD : 1);
  if (mate->near && mate->node != node->id)
    return node->driver->allocate(node->driver, size, true, &mate->post.window);
  return blob_new(size, false, &mate->post.window);
}

static coord_status send_bytes(struct call *call, struct message *message, uint64_t size) {
  struct mate *mate = call->mate;
  struct post *post = &mate->post;
  const char *whole = cargo_whole(&call->cargo);
  char gathered[INLINE_MAX];
  if (whole && size <= INLINE_MAX)
    return mate_send(call->team, mate, message, whole + call->sent, size, NULL);
  if (whole && !mate->near)
    return mate_lend(call->team, mate, message, whole + call->sent, size);
  if (size <= INLINE_MAX) {
    cargo_read(&call->cargo, call->sent, size, gathered);
    return mate_send(call->team, mate, message, gathered, size, NULL);
  }
  if (!post->window)
    TRY(make_window(call->team, mate));
  if (!post->unheard || !mate->near)
    post->next_slot = 0;
  char *slot = post->window->data + (size_t)(post->next_slot % PARTS_AHEAD) * PART_BYTES;
  cargo_read(&call->cargo, call->sent, size, slot);
  TRY(mate_send(call->team, mate, message, slot, size, post->window));
  post->next_slot++;
  return COORD_OK;
}

bool post_takes_at_once(const struct mate *mate, uint64_t signature) {
  const struct post *post = &mate->post;
  return mate->confirmed && !post->farewell && post->unheard < SMALL_MARKS_AHEAD &&
         post->signature == signature;
}

bool post_marks(const struct mate *mate, uint64_t load) {
  return mate->post.unmarked_bytes + load > MARK_EVERY || !mate->confirmed;
}

void post_count_part(struct post *post, uint64_t load, bool marked) {
  post->unmarked_bytes = marked ? 0 : post->unmarked_bytes + load;
  post->unheard += marked;
  post->used = true;
}

static coord_status send_part(struct call *call, uint64_t size) {
  struct post *post = &call->mate->post;
  bool marked = size > INLINE_MAX || post_marks(call->mate, size + OVERHEAD);
  struct message message = {
      .word = {[WIRE_KIND] = (call->begun ? WIRE_NEXT : WIRE_FIRST) | (marked ? WIRE_MARKED : 0),
               [WIRE_TAG] = (int64_t)call->cargo.size,
               [WIRE_SIGNATURE] = (int64_t)call->signature}};
  if (post->signature != call->signature)
    TRY(cargo_outline(&call->cargo, &message.value[2]));
  coord_status status = send_bytes(call, &message, size);
  if (message.value[2].blob)
    value_drop(&message.value[2]);
  TRY(status);
  post->signature = call->signature;
  post_count_part(post, size + OVERHEAD, marked);
  call->begun = true;
  call->sent += size;
  post->sent += post_sent(call);
  return COORD_OK;
}

static coord_status send_whole(struct call *call) {
  struct post *post = &call->mate->post;
  struct draft draft;
  coord_value outline = {0};
  struct message message = {.word = {[WIRE_KIND] = WIRE_WHOLE,
                                     [WIRE_TAG] = (int64_t)call->cargo.size,
                                     [WIRE_SIGNATURE] = (int64_t)call->signature}};
  value_begin(&message.value[0], &draft);
  coord_status status = cargo_list(&call->cargo, 0, call->cargo.size, &message.value[0]);
  if (status == COORD_OK)
    status = cargo_outline(&call->cargo, &outline);
  message.value[1] = (coord_value){.bytes = outline.bytes, .size = outline.size}; /* no window */
  if (status == COORD_OK)
    status = mate_send_tensors(call, call->mate, &message);
  message_drop(&message);
  value_drop(&outline);
  TRY(status);
  post->unheard++;
  post->sent++;
  post->used = call->begun = call->whole = true;
  call->sent = call->cargo.size;
  return COORD_OK;
}

/* A link moves only while its process is in a call, so a send lasts until the rest needs none. */
static coord_status advance_send(struct call *call, bool *finished) {
  struct mate *mate = call->mate;
  TRY(mate_reach(call->team, mate));
  while (!post_sent(call)) {
    uint64_t left = call->cargo.size - call->sent;
    if (mate->cut || mate->post.farewell ||
        mate->post.unheard >= (call->cargo.size > INLINE_MAX ? PARTS_AHEAD : SMALL_MARKS_AHEAD))
      return COORD_OK;
    if (call->cargo.far && (mate->near || call->cargo.size >= WORTH_AN_OUTFLOW) &&
        cargo_is_for_cards(&call->cargo, 1)) {
      TRY(send_whole(call));
    } else {
      TRY(call_stage(call, 0, call->cargo.size, false));
      TRY(send_part(call, left < PART_BYTES ? left : PART_BYTES));
    }
  }
  *finished = !mate->post.unheard ||
              (mate->confirmed && !call->whole && (mate->near || call->cargo.size <= INLINE_MAX));
  return COORD_OK;
}

static void advance_sends(struct mate *mate) {
  for (struct call *call; (call = LIST_HEAD_OF(&mate->post.sends, struct call, in_turn));) {
    bool finished = false;
    coord_status status = mate->node ? advance_send(call, &finished) : COORD_OK;
    if (status == COORD_OK && !finished) {
      call_blocked(call, mate->node ? mate : NULL);
      return;
    }
    call_end(call, status);
  }
}

static void discard(struct consignment *consignment) {
  free(consignment->stash);
  consignment->stash = NULL;
  consignment->unwanted = true;
}

static void free_stashed(struct post *post, struct consignment *consignment) {
  post->stashed_bytes -= consignment->size + OVERHEAD;
  list_remove(&consignment->node);
  value_drop(&consignment->outline);
  value_drop(&consignment->listed);
  free(consignment->stash);
  free(consignment);
}

struct send_count post_count(const struct mate *mate) {
  const struct post *post = &mate->post;
  int64_t taken = post->arrived + (post->incoming.open && post->incoming.unwanted);
  LIST_EACH (struct consignment, consignment, &post->stashed, node)
    taken--;
  return (struct send_count){mate->rank, post->failed ? 0 : post->sent, taken};
}

void post_free(struct post *post) {
  LIST_EACH (struct consignment, consignment, &post->stashed, node)
    free_stashed(post, consignment);
  value_drop(&post->incoming.outline);
  free(post->incoming.stash);
  blob_drop(post->window);
}

static coord_status mismatch(const struct call *call, const struct consignment *consignment) {
  char sender[32];
  char receiver[48];
  coord_value outline;
  TRY(cargo_outline(&call->cargo, &outline));
  (void)snprintf(sender, sizeof sender, "rank %" PRIu32 " sent", call->mate->rank);
  (void)snprintf(receiver, sizeof receiver, "rank %" PRIu32 " called recv on", call->team->rank);
  (void)outlines_contrast(sender, &consignment->outline, receiver, &outline);
  value_drop(&outline);
  struct message why = {0};
  message_name(&why, coord_error_message());
  team_note(call->team, NOTE_REFUSED, call->mate->rank, &why);
  return FAIL(COORD_MISMATCH, "two members of team '%s' disagree: %s", call->op->object->name,
              coord_error_message());
}

static bool fits(const struct call *recv, uint64_t signature, uint64_t size) {
  return recv->signature == signature && recv->cargo.size == size;
}

enum readiness post_destination(const struct mate *mate, const struct message *send, coord_op **op,
                                coord_value *list) {
  const struct post *post = &mate->post;
  const struct call *recv = LIST_HEAD_OF(&post->recvs, struct call, in_turn);
  if (!recv || !list_empty(&post->stashed) || post->incoming.open ||
      !fits(recv, (uint64_t)send->word[WIRE_SIGNATURE], (uint64_t)send->word[WIRE_TAG]))
    return READY_NEVER;
  *op = recv->op;
  return cargo_list(&recv->cargo, 0, recv->cargo.size, list) == COORD_OK ? READY_NOW : READY_NEVER;
}

/* Gives a recv what there is of a consignment so far. */
static coord_status hand_over(struct call *call, struct consignment *consignment) {
  bool alike = fits(call, consignment->signature, consignment->size);
  if (alike && value_present(&consignment->listed))
    return cargo_unlist(&call->cargo, 0, consignment->size, &consignment->listed);
  coord_status status = alike ? call_stage(call, 0, 0, true) : mismatch(call, consignment);
  if (status == COORD_OK && consignment->filled)
    cargo_write(&call->cargo, 0, consignment->filled, consignment->stash);
  if (consignment->stash)
    discard(consignment);
  consignment->unwanted = status != COORD_OK;
  return status;
}

static void answer_parts(struct team *team, struct mate *mate) {
  struct post *post = &mate->post;
  if (post->owed && post->stashed_bytes <= STASH_MOST) {
    mate_tell(team, mate, WIRE_PARTS_HEARD, post->owed);
    post->owed = 0;
  }
}

void post_count_taken(struct team *team, struct mate *mate, bool marked) {
  mate->post.used = mate->post.heard = true;
  mate->post.owed += marked;
  mate->post.arrived++;
  answer_parts(team, mate);
}

static void advance_recvs(struct team *team, struct mate *mate) {
  struct post *post = &mate->post;
  for (struct call *call; (call = LIST_HEAD_OF(&post->recvs, struct call, in_turn));) {
    struct consignment *first = LIST_HEAD_OF(&post->stashed, struct consignment, node);
    if (!first && (post->taker || !post->incoming.open || post->incoming.unwanted)) {
      call_blocked(call, mate);
      break;
    }
    coord_status status = hand_over(call, first ? first : &post->incoming);
    if (first)
      free_stashed(post, LIST_POP(&post->stashed, struct consignment, node));
    if (first || status != COORD_OK)
      call_end(call, status);
    else
      post->taker = call;
  }
  answer_parts(team, mate);
}

void post_advance(struct team *team, struct mate *mate) {
  advance_sends(mate);
  advance_recvs(team, mate);
}

static coord_status make_stash(struct consignment *consignment) {
  if (!consignment->stash && !(consignment->stash = malloc(consignment->size + 1)))
    return FAIL(COORD_LIMIT, "out of memory for the %" PRIu64 " bytes of a send",
                consignment->size);
  return COORD_OK;
}

/* What a recv that ends early has taken goes back to the stash, for the next. */
void post_release(struct call *call) {
  if (call->op->code == OP_TEAM_SEND && call->sent > INLINE_MAX && !call->mate->near)
    mate_return_loans(call->team, call->mate);
  struct post *post = &call->mate->post;
  struct consignment *incoming = &post->incoming;
  if (call->begun && !post_sent(call))
    mate_tell(call->team, call->mate, WIRE_RECALLED, 0);
  if (post->taker != call)
    return;
  post->taker = NULL;
  if (call->team->ended || call->mate->cut)
    discard(incoming);
  else if (make_stash(incoming) == COORD_OK)
    cargo_read(&call->cargo, 0, incoming->filled, incoming->stash);
  else
    endpoint_break(call->team->client->endpoint);
}

static void close_incoming(struct post *post) {
  if (post->incoming.stash)
    discard(&post->incoming);
  post->incoming.open = false;
  post->taker = NULL;
}

static coord_status open_incoming(struct post *post, const struct message *message) {
  struct consignment *incoming = &post->incoming;
  if (incoming->open || message->word[WIRE_TAG] < 0)
    return FAIL(COORD_INVALID, "it began a send that cannot be");
  if (value_present(&message->value[2])) {
    value_drop(&incoming->outline);
    TRY(value_keep(&incoming->outline, &message->value[2]));
  }
  incoming->signature = (uint64_t)message->word[WIRE_SIGNATURE];
  incoming->size = (uint64_t)message->word[WIRE_TAG];
  incoming->filled = 0;
  incoming->open = true;
  incoming->unwanted = false;
  return COORD_OK;
}

static coord_status stash_incoming(struct post *post) {
  struct consignment *stashed = malloc(sizeof *stashed);
  if (!stashed)
    return FAIL_MEMORY();
  *stashed = post->incoming;
  blob_hold(stashed->outline.blob);
  post->incoming.stash = NULL;
  post->stashed_bytes += stashed->size + OVERHEAD;
  list_append(&post->stashed, &stashed->node);
  return COORD_OK;
}

static coord_status take_part(struct team *team, struct mate *mate, const struct message *message) {
  struct post *post = &mate->post;
  struct consignment *incoming = &post->incoming;
  struct call *taker = post->taker;
  struct piece part;
  TRY(mate_unwrap(mate, message, &part));
  if (!incoming->open || part.size > incoming->size - incoming->filled)
    return FAIL(COORD_INVALID, "it sent a part that belongs to no send");
  if (taker) {
    cargo_write(&taker->cargo, incoming->filled, part.size, part.data);
  } else if (!incoming->unwanted) {
    TRY(make_stash(incoming));
    memcpy(incoming->stash + incoming->filled, part.data, part.size);
  }
  post->owed += (message->word[WIRE_KIND] & WIRE_MARKED) != 0;
  if ((incoming->filled += part.size) < incoming->size)
    return COORD_OK;
  post->arrived++;
  answer_parts(team, mate); /* the send that fills the stash is not the one to wait */
  if (!taker && !incoming->unwanted)
    TRY(stash_incoming(post));
  close_incoming(post);
  if (taker)
    call_end(taker, COORD_OK);
  return COORD_OK;
}

/* It is answered unless the stash was too large before it came, as the parts of any send are. */
static coord_status take_whole(struct team *team, struct mate *mate,
                               const struct message *message) {
  struct post *post = &mate->post;
  if (post->incoming.open || message->word[WIRE_TAG] < 0)
    return FAIL(COORD_INVALID, "it began a send that cannot be");
  struct consignment *stashed = calloc(1, sizeof *stashed);
  if (!stashed)
    return FAIL_MEMORY();
  if (post->stashed_bytes <= STASH_MOST)
    mate_tell(team, mate, WIRE_PARTS_HEARD, 1);
  else
    post->owed++;
  post->arrived++;
  stashed->signature = (uint64_t)message->word[WIRE_SIGNATURE];
  stashed->size = (uint64_t)message->word[WIRE_TAG];
  post->stashed_bytes += stashed->size + OVERHEAD;
  list_append(&post->stashed, &stashed->node);
  TRY(value_keep(&stashed->outline, &message->value[1]));
  return value_keep(&stashed->listed, &message->value[0]);
}

coord_status post_receive(struct team *team, struct mate *mate, const struct message *message) {
  struct post *post = &mate->post;
  enum wire_kind kind = (enum wire_kind)(message->word[WIRE_KIND] & WIRE_KINDS);
  post->used = post->heard = true;
  if (kind == WIRE_FIRST) {
    TRY(open_incoming(post, message));
    advance_recvs(team, mate);
  }
  if (kind == WIRE_FIRST || kind == WIRE_NEXT) {
    TRY(take_part(team, mate, message));
  } else if (kind == WIRE_WHOLE) {
    TRY(take_whole(team, mate, message));
  } else if (kind == WIRE_RECALLED) {
    close_incoming(post);
  } else if (kind == WIRE_FAREWELL) {
    post->farewell = true;
    calls_reconsider(mate);
  } else if (kind == WIRE_PARTS_HEARD && (uint64_t)message->word[WIRE_TAG] <= post->unheard) {
    post->unheard -= (unsigned)message->word[WIRE_TAG];
    mate->confirmed = true;
  } else {
    return FAIL(COORD_INVALID, "it sent a team a message that cannot be");
  }
  post_advance(team, mate);
  return COORD_OK;
}

coord_status post_begin(struct team *team, coord_op *op, const coord_arg *args) {
  struct call *call = NULL;
  struct mate *mate = NULL;
  bool sends = op->code == OP_TEAM_SEND;
  TRY(team_check_rank(team, op, args[0].integer));
  TRY(mate_find(team, (uint32_t)args[0].integer, &mate));
  TRY(call_new(team, op, args[1].given ? args[1].value : NULL, !sends, &call));
  if (!sends)
    TRY(cargo_set_repeats_aside(&call->cargo));
  call->mate = mate;
  call->signature = call->cargo.signature | 1;
  list_append(sends ? &mate->post.sends : &mate->post.recvs, &call->in_turn);
  if (sends)
    advance_sends(mate);
  else
    advance_recvs(team, mate);
  return COORD_OK;
}
