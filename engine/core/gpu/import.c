#include "core/gpu/import.h"

#include "core/client/endpoint.h"
#include "core/gpu/destination.h"
#include "core/gpu/mappings.h"

#include <assert.h>
#include <stdlib.h>

/* The pause between two polls is this fraction of the time that has passed already. */
enum { PAUSE_SHARE = 64 };
#define SHORTEST_PAUSE (MILLISECOND / 1000)
#define LONGEST_PAUSE (2 * MILLISECOND)

/* How long an offer waits for an operation's tensors, before it is copied to coord's memory
 * instead: for a collective to reach its step, and for the work on those tensors. */
#define PLACING_TIMEOUT (2 * SECOND)
#define CLEARING_TIMEOUT (250 * MILLISECOND)

enum phase {
  PHASE_NONE,
  PHASE_AWAITING,   /* the sender's work on the tensors */
  PHASE_PLACING,    /* the operation that they are for */
  PHASE_ALLOCATING, /* the binding's allocator */
  PHASE_CLEARING,   /* this process's work on the destination */
  PHASE_COPYING,
  PHASE_REPLACING /* what the sender sends for an offer that was refused or revoked */
};

/* The offer that is first among a sender's owned messages, and what it waits for. */
struct import {
  enum phase phase;
  struct offer *offer; /* a copy, which has been checked */
  coord_item *tensors;
  uint32_t count;
  void *ready;
  struct destination to;
  int64_t since;
};

struct sender {
  struct entry entry;
  struct list in_requests;
  struct node *node;
  uint64_t peer;
  struct list messages;
  struct mappings mappings;
  struct import import;
  struct timer look;
};

static struct sender *find_sender(const struct node *node, uint64_t peer) {
  return TABLE_FIND(&node->gpu_senders, &peer, sizeof peer, struct sender, entry);
}

static struct message *first_of(const struct sender *sender) {
  struct owned_message *owned = LIST_HEAD_OF(&sender->messages, struct owned_message, node);
  return owned ? &owned->message : NULL;
}

static coord_status malformed(void) {
  return FAIL(COORD_INVALID, "it sent a malformed offer of GPU memory");
}

static coord_status read_head(const struct message *message, struct offer *head) {
  const coord_value *value = &message->value[IPC_OFFER];
  if (value->size < sizeof *head)
    return malformed();
  memcpy(head, value->bytes, sizeof *head);
  bool sound = head->count && head->count <= UINT32_MAX && value->size == offer_size(head->count) &&
               head->type >= MSG_REPLY && head->type < MSG_HELLO && head->type != MSG_IPC;
  return sound ? COORD_OK : malformed();
}

static coord_status read_offer(struct import *import, const struct message *message) {
  struct offer head;
  TRY(read_head(message, &head));
  import->count = (uint32_t)head.count;
  import->offer = malloc(offer_size(head.count));
  import->tensors = calloc(head.count, sizeof *import->tensors);
  if (!import->offer || !import->tensors)
    return FAIL_MEMORY();
  memcpy(import->offer, message->value[IPC_OFFER].bytes, offer_size(head.count));
  memcpy(import->offer, &head, sizeof head);
  for (uint32_t i = 0; i < import->count; i++) {
    const struct source *source = &offer_sources(import->offer)[i];
    TRY(gpu_tensor_read(&offer_tensors(import->offer)[i], &import->tensors[i]));
    if (source->offset > source->size || import->tensors[i].size > source->size - source->offset)
      return malformed();
  }
  return COORD_OK;
}

static void enter(struct sender *sender, enum phase phase) {
  sender->import.phase = phase;
  sender->import.since = node_now(sender->node);
}

/* A copy that is under way must end before either side of it goes. */
static void stop_copy(struct sender *sender, enum phase next) {
  coord_device *device = sender->mappings.device;
  if (sender->import.phase == PHASE_COPYING &&
      DEVICE_CALL(device, event_record, device->transfer_stream, sender->mappings.mark) == COORD_OK)
    (void)DEVICE_CALL(device, event_wait, sender->mappings.mark);
  destination_free(&sender->import.to);
  list_remove(&sender->in_requests);
  timer_stop(&sender->node->timers, &sender->look);
  enter(sender, next);
}

static void end_import(struct sender *sender) {
  stop_copy(sender, PHASE_NONE);
  free(sender->import.offer);
  free(sender->import.tensors);
  sender->import = (struct import){0};
}

static void refuse(struct sender *sender) {
  stop_copy(sender, PHASE_REPLACING);
  ipc_tell(sender->node, sender->peer, IPC_REFUSED, sender->import.offer->id, 0);
}

static coord_status start_copy(struct sender *sender) {
  const struct import *import = &sender->import;
  coord_device *device = sender->mappings.device;
  assert(import->to.count == import->count);
  struct move *moves = calloc(import->count, sizeof *moves);
  if (!moves)
    return FAIL_MEMORY();
  for (uint32_t i = 0; i < import->count; i++)
    moves[i] = (struct move){span_in(&import->to.tensors[i]),
                             mappings_span(&sender->mappings, &offer_sources(import->offer)[i]),
                             import->tensors[i].size};
  enter(sender, PHASE_COPYING);
  coord_status status = moves_queue(device, device->transfer_stream, moves, import->count);
  free(moves);
  TRY(status);
  return DEVICE_CALL(device, event_record, device->transfer_stream, sender->mappings.mark);
}

/* Any destination that the import had stays, if there is no memory for this one. */
static coord_status take_own_memory(struct sender *sender) {
  struct import *import = &sender->import;
  struct destination own;
  TRY(destination_allocate(&own, sender->mappings.device, import->tensors, import->count));
  destination_free(&import->to);
  import->to = own;
  return COORD_OK;
}

static coord_status start_clearing(struct sender *sender) {
  coord_device *device = sender->mappings.device;
  void *stream = sender->import.to.tensors->stream;
  bool idle = false;
  TRY(DEVICE_CALL(device, stream_query, stream, &idle));
  if (idle)
    return start_copy(sender);
  enter(sender, PHASE_CLEARING);
  return DEVICE_CALL(device, event_record, stream, sender->mappings.mark);
}

static bool timed_out(const struct sender *sender, int64_t timeout) {
  return sender->import.since != NEVER && node_now(sender->node) - sender->import.since > timeout;
}

/* Says whether an operation's tensors are the destination, or may yet be. */
static enum readiness place_in_op(struct sender *sender) {
  struct import *import = &sender->import;
  struct message message = *first_of(sender);
  coord_op *op = NULL;
  coord_value list;
  struct draft draft;
  message.type = (uint8_t)import->offer->type;
  value_begin(&list, &draft);
  enum readiness readiness = endpoint_destination(sender->node->endpoint, &message, &op, &list);
  if (readiness == READY_NOW &&
      destination_in_op(&import->to, sender->mappings.device, import->tensors, import->count, op,
                        &list) != COORD_OK)
    readiness = READY_NEVER;
  if (readiness == READY_NOW)
    op->borrows = true;
  value_drop(&list);
  return readiness;
}

static coord_status place(struct sender *sender) {
  struct node *node = sender->node;
  uint64_t type = sender->import.offer->type;
  enum readiness readiness = place_in_op(sender);
  if (readiness == READY_NOW)
    return start_clearing(sender);
  if (readiness == READY_SOON && !timed_out(sender, PLACING_TIMEOUT))
    return COORD_OK;
  if (!node->allocator || (type != MSG_CALL && type != MSG_REPLY)) {
    coord_status status = take_own_memory(sender);
    if (status == COORD_OK)
      return start_copy(sender);
    if (status != COORD_LIMIT || !node->allocator)
      return status;
  }
  enter(sender, PHASE_ALLOCATING);
  list_append(&node->memory_requests, &sender->in_requests);
  return COORD_OK;
}

/* Advances the import until its copy has started. After that, says whether the copy is `done`. */
static coord_status advance(struct sender *sender, bool *done) {
  struct import *import = &sender->import;
  coord_device *device = sender->mappings.device;
  bool passed = true;
  assert(import->offer && import->phase != PHASE_ALLOCATING && import->phase != PHASE_REPLACING);
  if (import->phase == PHASE_COPYING)
    return DEVICE_CALL(device, event_query, sender->mappings.mark, done);
  if (import->phase == PHASE_CLEARING) {
    TRY(DEVICE_CALL(device, event_query, sender->mappings.mark, &passed));
    if (!passed && timed_out(sender, CLEARING_TIMEOUT) &&
        !(passed = take_own_memory(sender) == COORD_OK))
      import->since = NEVER;
    return passed ? start_copy(sender) : COORD_OK;
  }
  if (import->phase == PHASE_AWAITING && import->ready)
    TRY(DEVICE_CALL(device, event_query, import->ready, &passed));
  if (import->phase == PHASE_AWAITING && passed)
    enter(sender, PHASE_PLACING);
  return passed ? place(sender) : COORD_OK;
}

static void look(struct timer *timer);

/* Refuses the offer after a failure, and otherwise looks again if its phase needs that. */
static void proceed(struct sender *sender, coord_status status) {
  const struct import *import = &sender->import;
  if (status != COORD_OK)
    refuse(sender);
  if (import->phase == PHASE_REPLACING || import->phase == PHASE_ALLOCATING)
    return;
  int64_t now = node_now(sender->node);
  int64_t pause =
      import->since == NEVER ? LONGEST_PAUSE : SHORTEST_PAUSE + (now - import->since) / PAUSE_SHARE;
  timer_start(&sender->node->timers, &sender->look,
              now + (pause < LONGEST_PAUSE ? pause : LONGEST_PAUSE), look);
}

static coord_status begin(struct sender *sender) {
  struct import *import = &sender->import;
  bool done = false;
  assert(import->phase == PHASE_NONE && !timer_running(&sender->look));
  TRY(read_offer(import, first_of(sender)));
  enter(sender, import->offer->state == OFFER_OPEN ? PHASE_AWAITING : PHASE_REPLACING);
  if (import->phase == PHASE_REPLACING)
    return COORD_OK;
  coord_device *device = receiving_device();
  coord_status status =
      device ? mappings_open(&sender->mappings, device, import->offer, &import->ready)
             : COORD_NOT_FOUND;
  gpu_sweep_soon(sender->node);
  proceed(sender, status == COORD_OK ? advance(sender, &done) : status);
  return COORD_OK;
}

/* Delivers up to the next offer, and begins on that. A delivery may end the link. */
static coord_status deliver(struct node *node, uint64_t peer) {
  for (struct sender *sender; (sender = find_sender(node, peer)) && first_of(sender);) {
    if (first_of(sender)->type == MSG_IPC)
      return sender->import.offer ? COORD_OK : begin(sender);
    struct owned_message *owned = LIST_POP(&sender->messages, struct owned_message, node);
    coord_status status = endpoint_receive(node->endpoint, &owned->message);
    owned_message_free(owned);
    TRY(status);
  }
  return COORD_OK;
}

/* Turns an offer into a message of `type` with these two values, which it takes over. */
static void rewrite(struct message *message, uint64_t type, coord_value first, coord_value third) {
  value_drop(&message->value[0]);
  value_drop(&message->value[IPC_OFFER]);
  message->type = (uint8_t)type;
  message->value[0] = first;
  message->value[IPC_OFFER] = third;
}

static coord_status finish_copy(struct sender *sender) {
  struct import *import = &sender->import;
  struct message *message = first_of(sender);
  coord_path path = memcmp(sender->mappings.device->uuid, import->offer->uuid, UUID_BYTES)
                        ? COORD_PATH_PEER
                        : COORD_PATH_IPC;
  coord_value value = {0};
  enter(sender, PHASE_REPLACING);
  if (import->offer->borrowed &&
      !offer_settle((struct offer *)(void *)message->value[IPC_OFFER].blob->data, OFFER_TAKEN)) {
    stop_copy(sender, PHASE_REPLACING);
    return COORD_OK;
  }
  TRY(bundle_join(&value, &message->value[0], offer_tensors(import->offer), import->to.tensors,
                  import->count));
  device_stats.received[path] += value_gpu_bytes(&value);
  ipc_tell(sender->node, sender->peer, IPC_TAKEN, import->offer->id, path);
  ipc_stay_awake(sender->node);
  rewrite(message, import->offer->type, value, (coord_value){0});
  end_import(sender);
  return deliver(sender->node, sender->peer);
}

/* A copy counts only if its sender outlived it, and draining the link shows whether it has. What
 * comes by the link meanwhile may also end the import, or begin another. */
static coord_status accept_copy(struct node *node, uint64_t peer) {
  node_drain(node, peer);
  struct sender *sender = find_sender(node, peer);
  bool same = sender && sender->import.phase == PHASE_COPYING && !timer_running(&sender->look);
  return same ? finish_copy(sender) : COORD_OK;
}

static void look(struct timer *timer) {
  struct sender *sender = CONTAINER(timer, struct sender, look);
  struct node *node = sender->node;
  uint64_t peer = sender->peer;
  bool done = false;
  coord_status status = advance(sender, &done);
  if (status != COORD_OK || !done)
    proceed(sender, status);
  else if (accept_copy(node, peer) != COORD_OK)
    node_unlink(node, peer, "a value that it sent from its GPU could not be taken");
}

void import_detach(struct node *node, const coord_op *op) {
  TABLE_EACH (struct sender, sender, &node->gpu_senders, entry) {
    if (sender->import.to.op == op) {
      stop_copy(sender, PHASE_PLACING);
      proceed(sender, COORD_OK);
    }
  }
}

static void go_without_allocator(struct sender *sender) {
  coord_status status = take_own_memory(sender);
  proceed(sender, status == COORD_OK ? start_copy(sender) : status);
}

bool import_next_request(struct node *node, struct memory_request *request) {
  for (struct sender *sender;
       (sender = LIST_POP(&node->memory_requests, struct sender, in_requests));) {
    const struct import *import = &sender->import;
    assert(import->phase == PHASE_ALLOCATING && node->allocator);
    size_t size = import->count * sizeof *import->tensors;
    *request = (struct memory_request){node->allocator,         sender->peer, import->offer->id,
                                       sender->mappings.device, malloc(size), import->count};
    if (request->tensors) {
      memcpy(request->tensors, import->tensors, size);
      return true;
    }
    go_without_allocator(sender);
  }
  return false;
}

void import_answer(struct node *node, struct memory_request *request, void *token) {
  struct sender *sender = find_sender(node, request->peer);
  struct destination given = {0};
  if (token)
    (void)destination_adopt(&given, request->device, request->tensors, request->count,
                            request->allocator, token);
  free(request->tensors);
  if (!sender || sender->import.phase != PHASE_ALLOCATING ||
      sender->import.offer->id != request->offer) {
    destination_free(&given);
  } else if (given.count) {
    sender->import.to = given;
    proceed(sender, start_clearing(sender));
  } else {
    go_without_allocator(sender);
  }
}

void import_set_allocator(struct node *node, const coord_allocator *allocator) {
  node->allocator = allocator;
  for (struct sender *sender;
       !allocator && (sender = LIST_POP(&node->memory_requests, struct sender, in_requests));)
    go_without_allocator(sender);
}

/* Puts the staged value or the offer that `message` has in the place of offer `id`. */
static coord_status replace(struct sender *sender, uint64_t id, const struct message *message) {
  LIST_EACH (struct owned_message, owned, &sender->messages, node) {
    struct offer head;
    struct message kept;
    if (owned->message.type != MSG_IPC || read_head(&owned->message, &head) != COORD_OK ||
        head.id != id)
      continue;
    TRY(message_keep(
        &kept,
        &(struct message){.value = {message->value[0], [IPC_OFFER] = message->value[IPC_OFFER]}}));
    if (&owned->message == first_of(sender))
      end_import(sender);
    rewrite(&owned->message, value_present(&kept.value[IPC_OFFER]) ? MSG_IPC : head.type,
            kept.value[0], kept.value[IPC_OFFER]);
    return deliver(sender->node, sender->peer);
  }
  return FAIL(COORD_INVALID, "it replaced an offer of GPU memory that it had not made");
}

static coord_status close_allocation(struct sender *sender, uint64_t allocation) {
  const struct import *import = &sender->import;
  for (uint32_t i = 0; i < import->count; i++)
    if (offer_sources(import->offer)[i].allocation == allocation)
      return FAIL(COORD_INVALID, "it took back GPU memory that it has offered");
  mappings_close(&sender->mappings, allocation);
  ipc_tell(sender->node, sender->peer, IPC_CLOSED, allocation, 0);
  return COORD_OK;
}

coord_status import_receive(struct node *node, const struct message *message) {
  struct sender *sender = find_sender(node, message->from);
  struct offer head;
  if (message->type != MSG_IPC)
    return sender && first_of(sender) ? owned_message_append(&sender->messages, message)
                                      : endpoint_receive(node->endpoint, message);
  const struct link *link = node_link(node, message->from);
  if (!link || !link->shared)
    return FAIL(COORD_INVALID, "it offered GPU memory from another host");
  if (!sender && !(sender = TABLE_NEW(&node->gpu_senders, &message->from, struct sender, peer)))
    return FAIL_MEMORY();
  sender->node = node;
  if (!value_present(&message->value[IPC_OFFER]))
    return message->word[IPC_KIND] == IPC_CLOSE
               ? close_allocation(sender, (uint64_t)message->word[IPC_SUBJECT])
               : replace(sender, (uint64_t)message->word[IPC_SUBJECT], message);
  TRY(read_head(message, &head));
  if (head.replaces)
    return replace(sender, head.replaces, message);
  TRY(owned_message_append(&sender->messages, message));
  return deliver(node, message->from);
}

bool import_busy(const struct node *node) {
  TABLE_EACH (struct sender, sender, &node->gpu_senders, entry)
    if (first_of(sender))
      return true;
  return false;
}

bool import_busy_with(const struct node *node, uint64_t peer) {
  const struct sender *sender = find_sender(node, peer);
  return sender && first_of(sender);
}

bool import_sweep(struct node *node) {
  bool again = false;
  TABLE_EACH (struct sender, sender, &node->gpu_senders, entry)
    again |= sender->import.offer || mappings_sweep(&sender->mappings);
  return again;
}

static void free_sender(struct sender *sender) {
  end_import(sender);
  mappings_free(&sender->mappings);
  owned_messages_free(&sender->messages);
  table_remove(&sender->node->gpu_senders, &sender->entry);
  free(sender);
}

void import_unlinked(struct node *node, uint64_t peer) {
  struct sender *sender = find_sender(node, peer);
  if (sender)
    free_sender(sender);
}

void import_free(struct node *node) {
  TABLE_EACH (struct sender, sender, &node->gpu_senders, entry)
    free_sender(sender);
}
