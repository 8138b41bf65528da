#include "core/primitives/barrier/fast_path.h"

#include "core/client/client.h"

#include <assert.h>

#define ARRIVALS ((UINT64_C(1) << FAST_PATH_SLOTS) - 1)
#define PHASES UINT64_C(0x7f)
#define CLOSED (UINT64_C(1) << 63)

static uint64_t phase_of(uint64_t state) {
  return state >> FAST_PATH_SLOTS & PHASES;
}

static uint64_t released_at(struct barrier_word *word, uint64_t state) {
  uint64_t known = atomic_load_explicit(&word->released, memory_order_acquire);
  return known + ((phase_of(state) - known) & PHASES);
}

void word_open(struct barrier_word *word, uint64_t released) {
  atomic_store(&word->released, released);
  atomic_store(&word->state, (released & PHASES) << FAST_PATH_SLOTS);
}

uint64_t word_close(struct barrier_word *word, uint64_t *arrived) {
  uint64_t state = atomic_fetch_or(&word->state, CLOSED);
  *arrived = state & ARRIVALS;
  return released_at(word, state);
}

enum arrival word_arrive(struct barrier_word *word, unsigned slot, unsigned slots,
                         uint64_t *generation) {
  assert(slot < slots && slots <= FAST_PATH_SLOTS);
  uint64_t mine = UINT64_C(1) << slot;
  uint64_t all = (UINT64_C(1) << slots) - 1;
  /* A load would fetch the line to share it, and the swap would then fetch it again to own it. */
  uint64_t state = atomic_fetch_add(&word->state, 0);
  bool last = false;
  do {
    if (state & (CLOSED | mine))
      return ARRIVAL_REFUSED;
    *generation = released_at(word, state) + 1;
    last = ((state | mine) & ARRIVALS) == all;
  } while (!atomic_compare_exchange_weak(
      &word->state, &state, last ? (*generation & PHASES) << FAST_PATH_SLOTS : state | mine));
  if (!last)
    return ARRIVAL_WAITS;
  atomic_store_explicit(&word->released, *generation, memory_order_release);
  return ARRIVAL_RELEASED;
}

enum arrival word_check(struct barrier_word *word, uint64_t generation) {
  uint64_t state = atomic_load_explicit(&word->state, memory_order_acquire);
  if (phase_of(state) != ((generation - 1) & PHASES) ||
      atomic_load_explicit(&word->released, memory_order_acquire) >= generation)
    return ARRIVAL_RELEASED;
  return state & CLOSED ? ARRIVAL_REFUSED : ARRIVAL_WAITS;
}

/* What a member knows of the word. */
struct barrier_handle {
  struct blob *word;
  int64_t serial;
  unsigned slot, slots;
  uint64_t arrived; /* the generation that `barrier_fast_arrive` has left it waiting at, or 0 */
};

static struct barrier_handle *state_of(coord_object *handle) {
  return (void *)handle->state;
}

static void take_offer(coord_op *op, const struct message *reply) {
  struct barrier_handle *barrier = state_of(op->object);
  const coord_value *offer = &reply->value[PASSED_WORD];
  if (offer->blob && offer->size >= sizeof(struct barrier_word) && reply->word[PASSED_SLOT] >= 0 &&
      reply->word[PASSED_SLOT] < reply->word[PASSED_SLOTS] &&
      reply->word[PASSED_SLOTS] <= FAST_PATH_SLOTS) {
    blob_drop(barrier->word);
    barrier->word = blob_hold(offer->blob);
    barrier->serial = reply->word[PASSED_SERIAL];
    barrier->slot = (unsigned)reply->word[PASSED_SLOT];
    barrier->slots = (unsigned)reply->word[PASSED_SLOTS];
  }
  op_answer(op, reply);
}

static coord_status ask_hub(coord_op *op, struct message *request) {
  request->word[WAIT_SERIAL] = state_of(op->object)->serial;
  op->on_reply = take_offer;
  return op_request(op, request);
}

/* The operation keeps the word that it arrived on in `result`, beside its generation. */
static enum arrival check(coord_op *op) {
  struct barrier_word *word = (void *)op->result.value[PASSED_WORD].blob->data;
  return word_check(word, (uint64_t)op->result.word[PASSED_GENERATION]);
}

static void hand_over(coord_op *op) {
  struct message request = {.type = OP_BARRIER_WAIT,
                            .word[WAIT_GENERATION] = op->result.word[PASSED_GENERATION]};
  list_remove(&op->in_line);
  value_drop(&op->result.value[PASSED_WORD]);
  coord_status status = ask_hub(op, &request);
  if (status != COORD_OK)
    endpoint_break(op->client->endpoint); /* the arrival stands, and cannot be withdrawn */
}

static void withdraw(coord_op *op, coord_status status) {
  if (check(op) == ARRIVAL_RELEASED) {
    op_complete(op, COORD_OK);
    return;
  }
  hand_over(op);
  op_withdraw_request(op, status);
}

/* With a spare operation, the wait that may have to follow cannot fail for want of memory. */
bool barrier_fast_arrive(coord_object *handle, int64_t *generation) {
  struct barrier_handle *barrier = state_of(handle);
  const struct endpoint *endpoint = handle->client->endpoint;
  uint64_t at = 0;
  if (handle->family != FAMILY_BARRIER || !barrier->word || barrier->arrived ||
      handle->client->stop == STOP_NOW || !endpoint->spare || endpoint->failure != COORD_OK)
    return false;
  enum arrival arrival =
      word_arrive((void *)barrier->word->data, barrier->slot, barrier->slots, &at);
  barrier->arrived = arrival == ARRIVAL_WAITS ? at : 0;
  handle->client->completed += arrival == ARRIVAL_RELEASED;
  *generation = (int64_t)at;
  return arrival != ARRIVAL_REFUSED;
}

bool barrier_fast_passed(coord_object *handle) {
  struct barrier_handle *barrier = state_of(handle);
  if (barrier->arrived &&
      word_check((void *)barrier->word->data, barrier->arrived) == ARRIVAL_RELEASED) {
    barrier->arrived = 0;
    handle->client->completed++;
  }
  return !barrier->arrived;
}

static coord_status begin(coord_op *op, const coord_start *start) {
  if (op->code != OP_BARRIER_WAIT)
    return op_ask(op, start);
  struct barrier_handle *barrier = state_of(op->object);
  uint64_t generation = barrier->arrived;
  enum arrival arrival = generation ? ARRIVAL_WAITS : ARRIVAL_REFUSED;
  barrier->arrived = 0;
  if (!generation && barrier->word && !start->args[WAIT_ONCE].given &&
      !(op->flags & (FLAG_TRY | FLAG_STOPPED)))
    arrival = word_arrive((void *)barrier->word->data, barrier->slot, barrier->slots, &generation);
  if (arrival == ARRIVAL_REFUSED) {
    struct message request = {0};
    operation_marshal(start->operation, start->args, &request);
    return ask_hub(op, &request);
  }
  op->result.word[PASSED_GENERATION] = (int64_t)generation;
  if (arrival == ARRIVAL_RELEASED) {
    op_complete(op, COORD_OK);
    return COORD_OK;
  }
  op->result.value[PASSED_WORD] = value_in(blob_hold(barrier->word));
  op->withdraw = withdraw;
  list_append(&op->client->endpoint->spinning, &op->in_line);
  return COORD_OK;
}

static bool poll_word(coord_op *op) {
  enum arrival arrival = check(op);
  if (arrival == ARRIVAL_RELEASED)
    op_complete(op, COORD_OK);
  else if (arrival == ARRIVAL_REFUSED)
    hand_over(op);
  return arrival != ARRIVAL_WAITS;
}

static void free_handle(coord_object *handle) {
  blob_drop(state_of(handle)->word);
}

const struct client_handlers barrier_client = {.handle_size = sizeof(struct barrier_handle),
                                               .begin = begin,
                                               .free_handle = free_handle,
                                               .poll = poll_word,
                                               .rest = hand_over};
