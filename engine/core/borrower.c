#include "core/borrower.h"

#include "core/endpoint.h"
#include "tensor/bundle.h"

#include <stdlib.h>

/* Between looks it waits a small part of the time that it has waited already. */
enum { PATIENCE_SHARE = 16 };
#define SHORTEST_PAUSE (MILLISECOND / 200)
#define LONGEST_PAUSE (2 * MILLISECOND)

struct mapping {
  struct list in_creditor;
  uint64_t block;
  coord_device *device;
  void *data, *ready; /* the lender's */
  void *copied;
};

/* Of the first letter, if it is an offer. */
enum phase { PHASE_NEW, PHASE_AWAITING, PHASE_COPYING, PHASE_REFUSED };

struct creditor {
  struct entry entry;
  struct node *node;
  uint64_t peer;
  struct list mappings, letters;
  enum phase phase;
  struct offer offer;
  coord_item layout;
  struct mapping *mapping;
  struct blob *arena;
  int64_t since;
  struct timer look;
};

struct borrower {
  struct table creditors;
};

static struct creditor *find_creditor(const struct node *node, uint64_t peer) {
  return node->borrower
             ? TABLE_FIND(&node->borrower->creditors, &peer, sizeof peer, struct creditor, entry)
             : NULL;
}

static coord_status add_creditor(struct node *node, uint64_t peer, struct creditor **made) {
  if (!node->borrower && !(node->borrower = calloc(1, sizeof *node->borrower)))
    return FAIL_MEMORY();
  struct creditor *creditor = calloc(1, sizeof *creditor);
  if (!creditor)
    return FAIL_MEMORY();
  creditor->node = node;
  creditor->peer = peer;
  if (table_add(&node->borrower->creditors, &creditor->entry, &creditor->peer, sizeof peer) !=
      COORD_OK) {
    free(creditor);
    return COORD_LIMIT;
  }
  *made = creditor;
  return COORD_OK;
}

static struct message *first_of(const struct creditor *creditor) {
  struct letter *letter = LIST_HEAD_OF(&creditor->letters, struct letter, node);
  return letter ? &letter->message : NULL;
}

static struct mapping *find_mapping(const struct creditor *creditor, uint64_t block) {
  LIST_EACH (struct mapping, mapping, &creditor->mappings, in_creditor)
    if (mapping->block == block)
      return mapping;
  return NULL;
}

static void close_mapping(struct mapping *mapping) {
  if (!mapping)
    return;
  const coord_device *device = mapping->device;
  if (mapping->copied)
    device->plugin->event_free(device->index, mapping->copied);
  if (mapping->ready)
    device->plugin->event_free(device->index, mapping->ready);
  if (mapping->data)
    device->plugin->close_memory(device->index, mapping->data);
  list_remove(&mapping->in_creditor);
  free(mapping);
}

static coord_status open_mapping(struct creditor *creditor, coord_device *device) {
  const struct offer *offer = &creditor->offer;
  struct mapping *mapping = creditor->mapping = find_mapping(creditor, offer->block);
  if (mapping && mapping->device == device)
    return COORD_OK;
  close_mapping(mapping);
  if (!(mapping = creditor->mapping = calloc(1, sizeof *mapping)))
    return FAIL_MEMORY();
  *mapping = (struct mapping){.block = offer->block, .device = device};
  list_append(&creditor->mappings, &mapping->in_creditor);
  TRY(DEVICE_CALL(device, open_memory, &offer->memory, &mapping->data));
  TRY(DEVICE_CALL(device, open_event, &offer->event, &mapping->ready));
  TRY(DEVICE_CALL(device, event_new, NULL, &mapping->copied));
  device_tally.opened++;
  return COORD_OK;
}

static coord_status read_offer(struct creditor *creditor) {
  coord_reader reader = {&first_of(creditor)->value[2], 0};
  struct offer *offer = &creditor->offer;
  coord_item item;
  TRY(reader_expect(&reader, COORD_TYPE_LIST, &item));
  TRY(reader_expect(&reader, COORD_TYPE_BYTES, &item));
  TRY(reader_expect(&reader, COORD_TYPE_BYTES, &creditor->layout));
  if (item.size == sizeof *offer)
    memcpy(offer, item.data, sizeof *offer);
  if (item.size != sizeof *offer || offer->size > offer->block_size || offer->type < MSG_REPLY ||
      offer->type >= MSG_HELLO || offer->type == MSG_LOAN)
    return FAIL(COORD_INVALID, "it sent a malformed offer of GPU memory");
  return COORD_OK;
}

/* A copy that is under way must end before either side of it goes. */
static void give_up(struct creditor *creditor) {
  const struct mapping *mapping = creditor->mapping;
  if (creditor->arena && DEVICE_CALL(mapping->device, event_record, mapping->device->express,
                                     mapping->copied) == COORD_OK)
    (void)DEVICE_CALL(mapping->device, event_wait, mapping->copied);
  close_mapping(creditor->mapping);
  blob_drop(creditor->arena);
  creditor->mapping = NULL;
  creditor->arena = NULL;
}

static void refuse(struct creditor *creditor) {
  give_up(creditor);
  creditor->phase = PHASE_REFUSED;
  loan_tell(creditor->node, creditor->peer, LOAN_REFUSED, creditor->offer.loan, 0);
}

/* Turns the first letter into the message that was sent, with `value`, which it takes over. */
static void restore(struct creditor *creditor, coord_value value) {
  struct message *message = first_of(creditor);
  value_drop(&message->value[0]);
  value_drop(&message->value[2]);
  message->type = (uint8_t)creditor->offer.type;
  message->value[0] = value;
  creditor->phase = PHASE_NEW;
}

static coord_status start_copy(struct creditor *creditor) {
  const struct mapping *mapping = creditor->mapping;
  coord_device *device = mapping->device;
  uint64_t size = creditor->offer.size;
  creditor->phase = PHASE_COPYING;
  creditor->since = node_now(creditor->node);
  TRY(device_allocate(device, device->express, size, &creditor->arena));
  TRY(DEVICE_CALL(device, copy, device->express, creditor->arena->data, device->index,
                  mapping->data, size));
  return DEVICE_CALL(device, event_record, device->express, mapping->copied);
}

static coord_status finish_copy(struct creditor *creditor) {
  coord_device *device = creditor->mapping->device;
  coord_path path =
      memcmp(device->uuid, creditor->offer.uuid, UUID_BYTES) ? COORD_PATH_PEER : COORD_PATH_IPC;
  coord_value value = {0};
  TRY(bundle_join(&value, &first_of(creditor)->value[0], creditor->layout.data,
                  creditor->layout.size, device, creditor->arena));
  blob_drop(creditor->arena);
  creditor->arena = NULL;
  creditor->mapping = NULL;
  device_tally.received[path] += value_far_bytes(&value);
  loan_tell(creditor->node, creditor->peer, LOAN_RETURNED, creditor->offer.loan, path);
  restore(creditor, value);
  return COORD_OK;
}

static void look(struct timer *timer);

static void look_later(struct creditor *creditor) {
  int64_t now = node_now(creditor->node);
  int64_t pause = SHORTEST_PAUSE + (now - creditor->since) / PATIENCE_SHARE;
  timer_start(&creditor->node->timers, &creditor->look,
              now + (pause < LONGEST_PAUSE ? pause : LONGEST_PAUSE), look);
}

static coord_status begin(struct creditor *creditor) {
  TRY(read_offer(creditor));
  coord_device *device = device_home();
  if (!device || open_mapping(creditor, device) != COORD_OK) {
    refuse(creditor);
    return COORD_OK;
  }
  creditor->phase = PHASE_AWAITING;
  creditor->since = node_now(creditor->node);
  look_later(creditor);
  return COORD_OK;
}

/* Delivers up to the next offer, and begins on that. A delivery may end the link. */
static coord_status deliver(struct node *node, uint64_t peer) {
  for (struct creditor *creditor; (creditor = find_creditor(node, peer)) && first_of(creditor);) {
    if (first_of(creditor)->type == MSG_LOAN)
      return creditor->phase == PHASE_NEW ? begin(creditor) : COORD_OK;
    struct letter *letter = LIST_POP(&creditor->letters, struct letter, node);
    coord_status status = endpoint_receive(node->endpoint, &letter->message);
    letter_free(letter);
    TRY(status);
  }
  return COORD_OK;
}

/* A copy counts only if its lender outlived it, and draining the link shows whether it has. */
static coord_status accept_copy(struct node *node, uint64_t peer) {
  node_drain(node, peer);
  struct creditor *creditor = find_creditor(node, peer);
  if (creditor)
    TRY(finish_copy(creditor));
  return deliver(node, peer);
}

static void look(struct timer *timer) {
  struct creditor *creditor = CONTAINER(timer, struct creditor, look);
  struct node *node = creditor->node;
  uint64_t peer = creditor->peer;
  const struct mapping *mapping = creditor->mapping;
  bool copying = creditor->phase == PHASE_COPYING;
  bool done = false;
  coord_status status =
      DEVICE_CALL(mapping->device, event_query, copying ? mapping->copied : mapping->ready, &done);
  if (status == COORD_OK && done && !copying)
    status = start_copy(creditor);
  if (status != COORD_OK)
    refuse(creditor);
  else if (!done || !copying)
    look_later(creditor);
  else if (accept_copy(node, peer) != COORD_OK)
    node_unlink(node, peer, "a value that it sent from its GPU could not be taken");
}

static coord_status take_word(struct node *node, struct creditor *creditor,
                              const struct message *message) {
  uint64_t subject = (uint64_t)message->word[1];
  coord_value staged = {0};
  if (creditor && message->word[0] == LOAN_FORGET) {
    struct mapping *mapping = find_mapping(creditor, subject);
    if (mapping && mapping == creditor->mapping)
      return FAIL(COORD_INVALID, "it took back GPU memory that is on loan");
    close_mapping(mapping);
    loan_tell(node, creditor->peer, LOAN_FORGOTTEN, subject, 0);
    return COORD_OK;
  }
  if (!creditor || creditor->phase != PHASE_REFUSED || creditor->offer.loan != subject)
    return FAIL(COORD_INVALID, "it staged a value that was not refused");
  TRY(value_keep(&staged, &message->value[0]));
  restore(creditor, staged);
  return deliver(node, message->from);
}

coord_status borrower_receive(struct node *node, const struct message *message) {
  struct creditor *creditor = find_creditor(node, message->from);
  if (message->type != MSG_LOAN)
    return creditor && first_of(creditor) ? letter_post(&creditor->letters, message)
                                          : endpoint_receive(node->endpoint, message);
  if (!value_present(&message->value[2]))
    return take_word(node, creditor, message);
  const struct link *link = node_link(node, message->from);
  if (!link || !link->shared)
    return FAIL(COORD_INVALID, "it offered GPU memory from another host");
  if (!creditor)
    TRY(add_creditor(node, message->from, &creditor));
  TRY(letter_post(&creditor->letters, message));
  return deliver(node, message->from);
}

bool borrower_busy(const struct node *node) {
  if (node->borrower)
    TABLE_EACH (struct creditor, creditor, &node->borrower->creditors, entry)
      if (first_of(creditor))
        return true;
  return false;
}

static void free_creditor(struct creditor *creditor) {
  struct node *node = creditor->node;
  timer_stop(&node->timers, &creditor->look);
  give_up(creditor);
  LIST_EACH (struct mapping, mapping, &creditor->mappings, in_creditor)
    close_mapping(mapping);
  letters_free(&creditor->letters);
  table_remove(&node->borrower->creditors, &creditor->entry);
  free(creditor);
}

void borrower_unlinked(struct node *node, uint64_t peer) {
  struct creditor *creditor = find_creditor(node, peer);
  if (creditor)
    free_creditor(creditor);
}

void borrower_free(struct node *node) {
  if (!node->borrower)
    return;
  TABLE_EACH (struct creditor, creditor, &node->borrower->creditors, entry)
    free_creditor(creditor);
  free(node->borrower);
  node->borrower = NULL;
}
