#include "core/gpu/export.h"

#include "core/client/endpoint.h"

#include <assert.h>
#include <stdlib.h>

#define REFUSAL_TIME (30 * SECOND)

/* An allocation that a receiver has open, or is about to. */
struct exported {
  struct entry entry;
  struct extent extent;
  coord_device *device;
  struct handle handle;
  uint64_t last_offer;
  bool own, closing, used_lately;
};

struct ipc_event {
  struct list in_receiver;
  uint64_t id;
  coord_device *device;
  void *event;
  struct handle handle;
  bool busy;
};

/* An offer that has yet to be taken. */
struct transfer {
  struct list in_receiver;
  uint64_t id;
  uint8_t type;
  coord_value value;
  struct blob *offer;
  struct ipc_event *event;
  const coord_op *op; /* while its tensors are borrowed */
};

struct receiver {
  struct entry entry;
  struct node *node;
  uint64_t peer;
  struct list transfers; /* oldest first */
  unsigned transfer_count;
  struct table exports;
  struct list events;
  int64_t refused_until;
};

static struct receiver *find_receiver(const struct node *node, uint64_t peer) {
  return TABLE_FIND(&node->gpu_receivers, &peer, sizeof peer, struct receiver, entry);
}

bool export_close_idle(struct node *node, bool all) {
  bool open = false;
  TABLE_EACH (struct receiver, receiver, &node->gpu_receivers, entry) {
    const struct transfer *oldest =
        LIST_HEAD_OF(&receiver->transfers, struct transfer, in_receiver);
    TABLE_EACH (struct exported, exported, &receiver->exports, entry) {
      bool named = oldest && exported->last_offer >= oldest->id;
      if (!named && !exported->closing && (all || !exported->used_lately)) {
        exported->closing = true;
        ipc_tell(node, receiver->peer, IPC_CLOSE, exported->extent.id, 0);
      }
      exported->used_lately = named;
      open |= !exported->closing;
    }
  }
  return open;
}

/* Finds the allocation that a tensor lies in. `extent` has the one before, which is often the same.
 */
static coord_status locate(const struct segment *tensor, struct extent *extent) {
  if ((uintptr_t)tensor->data - (uintptr_t)extent->base >= extent->size)
    TRY(DEVICE_CALL(tensor->device, locate, tensor->data, extent));
  uint64_t offset = (uint64_t)(tensor->data - extent->base);
  if (extent->size <= SMALL_TENSOR || tensor->size > extent->size - offset)
    return FAIL(COORD_IO, "a tensor lies in no allocation that can be exported");
  return COORD_OK;
}

struct bundler {
  struct node *node;
  struct extent extent;
};

/* Copying a small tensor costs less than mapping one more allocation. */
static bool worth_borrowing(void *bundler, const struct segment *tensor) {
  return tensor->size > SMALL_TENSOR &&
         locate(tensor, &((struct bundler *)bundler)->extent) == COORD_OK;
}

static coord_status keep_rest(void *bundler, coord_value *to, const coord_value *from) {
  return node_keep(((struct bundler *)bundler)->node, to, from);
}

static bool can_offer(const struct bundle *bundle, const coord_op *op) {
  struct extent extent = {0};
  for (uint32_t i = 0; i < bundle->count; i++)
    if (locate(&bundle->segments[i], &extent) != COORD_OK)
      return false;
  return op || !bundle->borrowed;
}

coord_status export_bundle(struct node *node, coord_value *to, const coord_value *from,
                           coord_op *op) {
  struct bundler bundler = {.node = node};
  struct bundling how = {op ? worth_borrowing : NULL, SMALL_TENSOR + 1, keep_rest, &bundler};
  const struct bundle *bundle = bundle_of(from);
  coord_status status =
      bundle && can_offer(bundle, op) ? value_keep(to, from) : bundle_make(to, from, &how);
  if (status == COORD_LIMIT)
    (void)export_close_idle(node, true);
  if (status == COORD_OK && op && bundle_of(to)->borrowed)
    op->borrows = true;
  return status;
}

static void free_export(struct receiver *receiver, struct exported *exported, bool closed) {
  if (exported->own && closed)
    (void)allocation_share(exported->device, exported->extent.base, false);
  table_remove(&receiver->exports, &exported->entry);
  free(exported);
}

static struct exported *find_export(const struct receiver *receiver, uint64_t id) {
  return TABLE_FIND(&receiver->exports, &id, sizeof id, struct exported, entry);
}

static coord_status add_export(struct receiver *receiver, coord_device *device,
                               const struct extent *extent, struct exported **found) {
  if ((*found = find_export(receiver, extent->id)))
    return COORD_OK;
  struct handle handle;
  TRY(DEVICE_CALL(device, export_memory, extent->base, &handle));
  struct exported *exported =
      TABLE_NEW(&receiver->exports, &extent->id, struct exported, extent.id);
  if (!exported)
    return FAIL_MEMORY();
  exported->extent = *extent;
  exported->device = device;
  exported->handle = handle;
  exported->own = allocation_share(device, extent->base, true);
  *found = exported;
  return COORD_OK;
}

static coord_status write_sources(struct receiver *receiver, const struct bundle *bundle,
                                  struct offer *offer) {
  struct extent extent = {0};
  gpu_sweep_soon(receiver->node);
  for (uint32_t i = 0; i < bundle->count; i++) {
    const struct segment *tensor = &bundle->segments[i];
    struct exported *exported = NULL;
    TRY(locate(tensor, &extent));
    TRY(add_export(receiver, tensor->device, &extent, &exported));
    exported->last_offer = offer->id;
    exported->used_lately = true;
    exported->closing = false;
    offer_sources(offer)[i] = (struct source){
        extent.id,      (uintptr_t)extent.base, extent.size, (uint64_t)(tensor->data - extent.base),
        !exported->own, exported->handle};
  }
  return COORD_OK;
}

static coord_status take_event(struct receiver *receiver, coord_device *device,
                               struct ipc_event **taken) {
  LIST_EACH (struct ipc_event, event, &receiver->events, in_receiver) {
    if (!event->busy && event->device == device) {
      (*taken = event)->busy = true;
      return COORD_OK;
    }
  }
  struct ipc_event *event = malloc(sizeof *event);
  if (!event)
    return FAIL_MEMORY();
  *event = (struct ipc_event){.id = ++receiver->node->gpu_serial, device, .busy = true};
  coord_status status = DEVICE_CALL(device, event_new, &event->handle, &event->event);
  if (status == COORD_OK)
    list_append(&receiver->events, &(*taken = event)->in_receiver);
  else
    free(event);
  return status;
}

/* Gives the offer an event if work on its tensors is under way. Without an event this process
 * queues no GPU work, so the GPU need not switch between the two processes. */
static coord_status write_event(struct receiver *receiver, struct transfer *transfer,
                                struct offer *offer) {
  const struct bundle *bundle = bundle_of(&transfer->value);
  coord_device *device = value_device(&transfer->value);
  bool ready = true;
  for (const struct segment *each = bundle->segments; each != bundle->segments + bundle->count;
       each++) {
    bool idle = each != bundle->segments && each->stream == each[-1].stream;
    if (!idle)
      TRY(DEVICE_CALL(device, stream_query, each->stream, &idle));
    if (!idle)
      TRY(device_follow(device, device->stream, device, each->stream));
    ready &= idle;
  }
  if (ready)
    return COORD_OK;
  TRY(take_event(receiver, device, &transfer->event));
  offer->event = transfer->event->id;
  offer->event_handle = transfer->event->handle;
  return DEVICE_CALL(device, event_record, device->stream, transfer->event->event);
}

static struct offer *offer_of(const struct transfer *transfer) {
  return (struct offer *)(void *)transfer->offer->data;
}

static coord_status write_offer(struct receiver *receiver, struct transfer *transfer,
                                uint64_t replaces) {
  struct driver *driver = receiver->node->driver;
  const struct bundle *bundle = bundle_of(&transfer->value);
  uint64_t size = offer_size(bundle->count);
  TRY(bundle->borrowed ? driver->allocate(driver, size, true, &transfer->offer)
                       : blob_new(size, false, &transfer->offer));
  struct offer *offer = offer_of(transfer);
  *offer = (struct offer){OFFER_OPEN, transfer->type,   transfer->id,
                          replaces,   bundle->borrowed, .count = bundle->count};
  memcpy(offer->uuid, value_device(&transfer->value)->uuid, UUID_BYTES);
  memcpy(offer_tensors(offer), bundle->tensors, bundle->count * sizeof *bundle->tensors);
  TRY(write_sources(receiver, bundle, offer));
  return write_event(receiver, transfer, offer);
}

static void free_transfer(struct receiver *receiver, struct transfer *transfer) {
  assert(receiver->transfer_count > 0 && (!transfer->event || transfer->event->busy));
  if (transfer->op)
    (void)offer_settle(offer_of(transfer), OFFER_REVOKED);
  if (transfer->event)
    transfer->event->busy = false;
  receiver->transfer_count--;
  list_remove(&transfer->in_receiver);
  value_drop(&transfer->value);
  blob_drop(transfer->offer);
  free(transfer);
}

static coord_status send_offer(struct receiver *receiver, struct message message, coord_op *op,
                               uint64_t replaces) {
  struct node *node = receiver->node;
  struct transfer *transfer = calloc(1, sizeof *transfer);
  if (!transfer)
    return FAIL_MEMORY();
  transfer->id = ++node->gpu_serial;
  transfer->type = message.type;
  receiver->transfer_count++;
  list_append(&receiver->transfers, &transfer->in_receiver);
  coord_status status = export_bundle(node, &transfer->value, &message.value[0], op);
  if (status == COORD_OK)
    status = write_offer(receiver, transfer, replaces);
  if (status == COORD_OK) {
    transfer->op = offer_of(transfer)->borrowed ? op : NULL;
    message.type = MSG_IPC;
    message.value[0] = bundle_of(&transfer->value)->rest;
    message.value[IPC_OFFER] = value_in(transfer->offer);
    status = node_send(node, &message);
    ipc_stay_awake(node);
  }
  if (status != COORD_OK)
    free_transfer(receiver, transfer);
  return status;
}

coord_status export_send(struct node *node, const struct message *message, coord_op *op) {
  struct receiver *receiver = find_receiver(node, message->to);
  if (!receiver &&
      !(receiver = TABLE_NEW(&node->gpu_receivers, &message->to, struct receiver, peer)))
    return FAIL_MEMORY();
  receiver->node = node;
  if (receiver->transfer_count >= MOST_OFFERS)
    return FAIL(COORD_LIMIT, "%d values are on their way to that process already", MOST_OFFERS);
  return send_offer(receiver, *message, op, 0);
}

static coord_status send_staged(struct receiver *receiver, const struct transfer *transfer) {
  struct message staged = {
      .type = MSG_IPC,
      .flags = FLAG_DIRECT,
      .to = receiver->peer,
      .word = {[IPC_KIND] = IPC_STAGED, [IPC_SUBJECT] = (int64_t)transfer->id}};
  device_stats.fallbacks++;
  TRY(gpu_stage(receiver->node, &staged.value[0], &transfer->value));
  coord_status status = node_send(receiver->node, &staged);
  message_drop(&staged);
  return status;
}

static void revoke_offer(struct receiver *receiver, struct transfer *transfer) {
  struct message again = {.type = transfer->type,
                          .flags = FLAG_DIRECT,
                          .to = receiver->peer,
                          .value = {transfer->value}};
  assert(offer_of(transfer)->borrowed);
  transfer->op = NULL;
  if (!offer_settle(offer_of(transfer), OFFER_REVOKED))
    return;
  if (send_offer(receiver, again, NULL, transfer->id) != COORD_OK &&
      send_staged(receiver, transfer) != COORD_OK)
    node_break(receiver->node, node_link(receiver->node, receiver->peer),
               "a value could not be read from the GPU");
  free_transfer(receiver, transfer);
}

void export_detach(struct node *node, const coord_op *op) {
  TABLE_EACH (struct receiver, receiver, &node->gpu_receivers, entry)
    LIST_EACH (struct transfer, transfer, &receiver->transfers, in_receiver)
      if (transfer->op == op)
        revoke_offer(receiver, transfer);
}

bool export_was_refused(struct node *node, uint64_t peer) {
  const struct receiver *receiver = find_receiver(node, peer);
  return receiver && receiver->refused_until && node_now(node) < receiver->refused_until;
}

bool export_awaits(struct node *node, uint64_t peer) {
  const struct receiver *receiver = find_receiver(node, peer);
  return receiver && receiver->transfer_count;
}

static struct transfer *find_transfer(const struct receiver *receiver, uint64_t id) {
  LIST_EACH (struct transfer, transfer, &receiver->transfers, in_receiver)
    if (transfer->id == id)
      return transfer;
  return NULL;
}

/* Messages may cross: a refusal with the offer's replacement, and CLOSED with a new offer of the
 * allocation. */
coord_status export_receive(struct node *node, const struct message *message) {
  struct receiver *receiver = find_receiver(node, message->from);
  uint64_t subject = (uint64_t)message->word[IPC_SUBJECT];
  struct transfer *transfer = receiver ? find_transfer(receiver, subject) : NULL;
  coord_status status = COORD_OK;
  if (!receiver || (message->word[IPC_KIND] == IPC_TAKEN && !transfer))
    return FAIL(COORD_INVALID, "it took GPU memory that it was not offered");
  if (message->word[IPC_KIND] == IPC_CLOSED) {
    struct exported *exported = find_export(receiver, subject);
    if (exported && exported->closing)
      free_export(receiver, exported, true);
    return COORD_OK;
  }
  if (!transfer)
    return COORD_OK;
  if (message->word[IPC_KIND] == IPC_REFUSED) {
    receiver->refused_until = node_now(node) + REFUSAL_TIME;
    status = send_staged(receiver, transfer);
  } else {
    device_stats
        .sent[message->word[IPC_PATH] == COORD_PATH_PEER ? COORD_PATH_PEER : COORD_PATH_IPC] +=
        value_gpu_bytes(&transfer->value);
  }
  free_transfer(receiver, transfer);
  return status;
}

/* CUDA forbids freeing what another process has open, so unless the receiver is `gone`, that is
 * left for the end of this process. */
static void free_receiver(struct receiver *receiver, bool gone) {
  for (struct transfer *transfer;
       (transfer = LIST_POP(&receiver->transfers, struct transfer, in_receiver));)
    free_transfer(receiver, transfer);
  TABLE_EACH (struct exported, exported, &receiver->exports, entry)
    free_export(receiver, exported, gone);
  for (struct ipc_event *event;
       (event = LIST_POP(&receiver->events, struct ipc_event, in_receiver)); free(event))
    if (gone)
      event->device->plugin->event_free(event->device->index, event->event);
  assert(!receiver->transfer_count);
  table_remove(&receiver->node->gpu_receivers, &receiver->entry);
  free(receiver);
}

void export_unlinked(struct node *node, uint64_t peer) {
  struct receiver *receiver = find_receiver(node, peer);
  if (receiver)
    free_receiver(receiver, true);
}

void export_free(struct node *node) {
  TABLE_EACH (struct receiver, receiver, &node->gpu_receivers, entry)
    free_receiver(receiver, false);
}
