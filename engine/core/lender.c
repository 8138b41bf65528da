#include "core/lender.h"

#include "base/error.h"
#include "tensor/bundle.h"

#include <stdlib.h>

/* A handle exposes whole 2 MiB pages, so a block shares none with other memory. */
enum { BLOCK_ALIGN = 2 << 20, MOST_BLOCKS = 64, MOST_IDLE_BYTES = 1 << 30 };
#define IDLE_TIME (5 * SECOND)
#define REFUSAL_TIME (30 * SECOND)

struct block {
  struct blob blob;      /* the lender has one reference */
  struct lender *lender; /* NULL once it has let go */
  coord_device *device;
  unsigned slot;
  uint64_t id;
  void *event; /* recorded after each snapshot */
  struct handle memory_handle, event_handle;
  unsigned borrowers;
  bool retired, used_lately;
};

struct loan {
  struct list in_debtor;
  uint64_t id;
  coord_value snapshot;
};

struct debtor {
  struct entry entry;
  uint64_t peer;
  struct list loans; /* they come back in order */
  uint64_t has_open; /* a bit for each slot */
  int64_t refused_until;
};

struct lender {
  struct node *node;
  struct block *slots[MOST_BLOCKS];
  struct table debtors;
  uint64_t serial;
  struct timer sweep;
};

static uint64_t bit_of(const struct block *block) {
  return UINT64_C(1) << block->slot;
}

static bool is_idle(const struct block *block) {
  return block && !block->retired && block->blob.references == 1;
}

static struct debtor *find_debtor(const struct lender *lender, uint64_t peer) {
  return lender ? TABLE_FIND(&lender->debtors, &peer, sizeof peer, struct debtor, entry) : NULL;
}

/* CUDA forbids freeing what another process has open, so that is left for the process's end. */
static void destroy_block(struct blob *blob) {
  struct block *block = (struct block *)blob;
  coord_device *device = block->device;
  if (blob->data && !block->borrowers) {
    (void)device_wait(device);
    device->plugin->release_shared(device->index, blob->data);
    device_tally.held -= blob->size;
  }
  if (block->event && !block->borrowers)
    device->plugin->event_free(device->index, block->event);
  free(block);
}

static void let_go(struct block *block) {
  block->lender->slots[block->slot] = NULL;
  block->lender = NULL;
  blob_drop(&block->blob);
}

static void retire(struct block *block) {
  block->retired = true;
  TABLE_EACH (struct debtor, debtor, &block->lender->debtors, entry)
    if (debtor->has_open & bit_of(block))
      loan_tell(block->lender->node, debtor->peer, LOAN_FORGET, block->id, 0);
  if (!block->borrowers)
    let_go(block);
}

static void retire_idle(struct lender *lender) {
  for (unsigned slot = 0; slot < MOST_BLOCKS; slot++)
    if (is_idle(lender->slots[slot]))
      retire(lender->slots[slot]);
}

static void sweep(struct timer *timer) {
  struct lender *lender = CONTAINER(timer, struct lender, sweep);
  bool again = false;
  for (unsigned slot = 0; slot < MOST_BLOCKS; slot++) {
    struct block *block = lender->slots[slot];
    if (is_idle(block) && !block->used_lately) {
      retire(block);
    } else if (block && !block->retired) {
      block->used_lately = false;
      again = true;
    }
  }
  if (again)
    timer_start(&lender->node->timers, timer, node_now(lender->node) + IDLE_TIME, sweep);
}

static coord_status equip(struct block *block) {
  void *data = NULL;
  TRY(DEVICE_CALL(block->device, event_new, &block->event_handle, &block->event));
  TRY(DEVICE_CALL(block->device, allocate_shared, block->blob.size, &data, &block->memory_handle));
  block->blob.data = data;
  device_tally.held += block->blob.size;
  return COORD_OK;
}

static coord_status new_block(struct lender *lender, coord_device *device, uint64_t size,
                              struct block **made) {
  unsigned slot = 0;
  while (slot < MOST_BLOCKS && lender->slots[slot])
    slot++;
  if (slot == MOST_BLOCKS)
    return FAIL(COORD_LIMIT, "all %d shared blocks are in use", MOST_BLOCKS);
  struct block *block = malloc(sizeof *block);
  if (!block)
    return FAIL_MEMORY();
  *block =
      (struct block){{1, NULL, size, destroy_block}, lender, device, slot, .id = ++lender->serial};
  coord_status status = equip(block);
  if (status == COORD_OK)
    *made = lender->slots[slot] = block;
  else
    destroy_block(&block->blob);
  return status;
}

/* The smallest idle block that fits and would be at least half full, or a new one. */
static coord_status take_block(struct lender *lender, coord_device *device, uint64_t size,
                               struct block **taken) {
  uint64_t idle_bytes = 0;
  *taken = NULL;
  for (unsigned slot = 0; slot < MOST_BLOCKS; slot++) {
    struct block *block = lender->slots[slot];
    if (!is_idle(block))
      continue;
    idle_bytes += block->blob.size;
    if (block->device == device && block->blob.size >= size &&
        block->blob.size <= (*taken ? (*taken)->blob.size - 1 : 2 * size))
      *taken = block;
  }
  if (*taken)
    return COORD_OK;
  if (idle_bytes > MOST_IDLE_BYTES)
    retire_idle(lender);
  coord_status status = new_block(lender, device, size, taken);
  if (status != COORD_OK)
    retire_idle(lender);
  return status;
}

static coord_status keep_rest(void *node, coord_value *to, const coord_value *from) {
  return node_keep(node, to, from);
}

static struct block *block_of(const coord_value *value) {
  const struct bundle *bundle = bundle_of(value);
  return bundle && bundle->arena->destroy == destroy_block ? (struct block *)bundle->arena : NULL;
}

coord_status lender_snapshot(struct node *node, coord_value *to, const coord_value *from) {
  if (!node->lender && !(node->lender = calloc(1, sizeof *node->lender)))
    return FAIL_MEMORY();
  struct lender *lender = node->lender;
  struct block *block = block_of(from);
  lender->node = node;
  if (block && block->lender == lender)
    return value_keep(to, from);
  coord_device *device = value_device(from);
  TRY(take_block(lender, device, round_up(value_arena_size(from), BLOCK_ALIGN), &block));
  block->used_lately = true;
  if (!timer_running(&lender->sweep))
    timer_start(&node->timers, &lender->sweep, node_now(node) + IDLE_TIME, sweep);
  TRY(bundle_make(to, from, &block->blob, keep_rest, node));
  coord_status status = DEVICE_CALL(device, event_record, device->stream, block->event);
  if (status != COORD_OK)
    value_drop(to);
  return status;
}

static coord_status add_debtor(struct lender *lender, uint64_t peer, struct debtor **found) {
  if ((*found = find_debtor(lender, peer)))
    return COORD_OK;
  struct debtor *debtor = calloc(1, sizeof *debtor);
  if (!debtor)
    return FAIL_MEMORY();
  debtor->peer = peer;
  if (table_add(&lender->debtors, &debtor->entry, &debtor->peer, sizeof peer) != COORD_OK) {
    free(debtor);
    return COORD_LIMIT;
  }
  *found = debtor;
  return COORD_OK;
}

static coord_status send_offer(struct node *node, struct message message, uint64_t loan) {
  const struct bundle *bundle = bundle_of(&message.value[0]);
  const struct block *block = block_of(&message.value[0]);
  struct offer offer = {message.type,
                        loan,
                        block->id,
                        block->blob.size,
                        bundle->arena_size,
                        {0},
                        block->memory_handle,
                        block->event_handle};
  struct draft draft;
  coord_value *terms = &message.value[2];
  memcpy(offer.uuid, block->device->uuid, UUID_BYTES);
  message.type = MSG_LOAN;
  message.value[0] = bundle->rest;
  value_begin(terms, &draft);
  (void)coord_value_add_list(terms, 2);
  (void)coord_value_add_bytes(terms, &offer, sizeof offer);
  coord_status status =
      coord_value_lend(terms, COORD_TYPE_BYTES, bundle->layout.data, bundle->layout.size);
  if (status == COORD_OK)
    status = node_send(node, &message);
  value_drop(terms);
  return status;
}

static void free_loan(struct loan *loan) {
  list_remove(&loan->in_debtor);
  value_drop(&loan->snapshot);
  free(loan);
}

coord_status lender_offer(struct node *node, const struct message *message) {
  struct block *block = block_of(&message->value[0]);
  struct debtor *debtor = NULL;
  TRY(add_debtor(node->lender, message->to, &debtor));
  struct loan *loan = calloc(1, sizeof *loan);
  if (!loan)
    return FAIL_MEMORY();
  loan->id = ++node->lender->serial;
  (void)value_keep(&loan->snapshot, &message->value[0]); /* it only takes a reference */
  coord_status status = send_offer(node, *message, loan->id);
  if (status != COORD_OK) {
    free_loan(loan);
    return status;
  }
  list_append(&debtor->loans, &loan->in_debtor);
  block->borrowers += !(debtor->has_open & bit_of(block));
  debtor->has_open |= bit_of(block);
  return COORD_OK;
}

bool lender_was_refused(struct node *node, uint64_t peer) {
  const struct debtor *debtor = find_debtor(node->lender, peer);
  return debtor && debtor->refused_until && node_now(node) < debtor->refused_until;
}

bool lender_awaits(struct node *node, uint64_t peer) {
  const struct debtor *debtor = find_debtor(node->lender, peer);
  return debtor && !list_empty(&debtor->loans);
}

static void note_closed(struct debtor *debtor, struct block *block) {
  if (!block || !(debtor->has_open & bit_of(block)))
    return;
  debtor->has_open &= ~bit_of(block);
  if (--block->borrowers == 0 && block->retired)
    let_go(block);
}

static coord_status send_staged(struct node *node, struct debtor *debtor, const struct loan *loan) {
  struct message staged = {.type = MSG_LOAN,
                           .flags = FLAG_DIRECT,
                           .to = debtor->peer,
                           .word = {LOAN_STAGED, (int64_t)loan->id}};
  device_tally.fallbacks++;
  debtor->refused_until = node_now(node) + REFUSAL_TIME;
  TRY(loan_stage(node, &staged.value[0], &loan->snapshot));
  coord_status status = node_send(node, &staged);
  message_drop(&staged);
  return status;
}

coord_status lender_receive(struct node *node, const struct message *message) {
  struct lender *lender = node->lender;
  struct debtor *debtor = find_debtor(lender, message->from);
  uint64_t subject = (uint64_t)message->word[1];
  if (debtor && message->word[0] == LOAN_FORGOTTEN) {
    for (unsigned slot = 0; slot < MOST_BLOCKS; slot++)
      if (lender->slots[slot] && lender->slots[slot]->id == subject)
        note_closed(debtor, lender->slots[slot]);
    return COORD_OK;
  }
  struct loan *loan = debtor ? LIST_HEAD_OF(&debtor->loans, struct loan, in_debtor) : NULL;
  if (!loan || loan->id != subject)
    return FAIL(COORD_INVALID, "it returned GPU memory that it was not lent");
  coord_status status = COORD_OK;
  if (message->word[0] == LOAN_REFUSED)
    status = send_staged(node, debtor, loan);
  else
    device_tally.sent[message->word[2] == COORD_PATH_PEER ? COORD_PATH_PEER : COORD_PATH_IPC] +=
        value_far_bytes(&loan->snapshot);
  free_loan(loan);
  return status;
}

static void free_debtor(struct lender *lender, struct debtor *debtor) {
  for (struct loan *loan; (loan = LIST_POP(&debtor->loans, struct loan, in_debtor));)
    free_loan(loan);
  table_remove(&lender->debtors, &debtor->entry);
  free(debtor);
}

void lender_unlinked(struct node *node, uint64_t peer) {
  struct lender *lender = node->lender;
  struct debtor *debtor = find_debtor(lender, peer);
  if (!debtor)
    return;
  for (unsigned slot = 0; slot < MOST_BLOCKS; slot++)
    note_closed(debtor, lender->slots[slot]);
  free_debtor(lender, debtor);
  for (unsigned slot = 0; slot < MOST_BLOCKS; slot++)
    if (is_idle(lender->slots[slot]) && !lender->slots[slot]->borrowers)
      retire(lender->slots[slot]);
}

void lender_free(struct node *node) {
  struct lender *lender = node->lender;
  if (!lender)
    return;
  timer_stop(&node->timers, &lender->sweep);
  TABLE_EACH (struct debtor, debtor, &lender->debtors, entry)
    free_debtor(lender, debtor);
  for (unsigned slot = 0; slot < MOST_BLOCKS; slot++)
    if (lender->slots[slot])
      let_go(lender->slots[slot]);
  free(lender);
  node->lender = NULL;
}
