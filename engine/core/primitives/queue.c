/* Bounded queues, first in first out.
 *
 * Every item is either queued or leased to one attached worker, and both count toward the
 * capacity. A lease that is released, or whose holder goes, returns to the front. */
#include "base/limits.h"
#include "core/bulk/object_store.h"
#include "core/bulk/refs.h"
#include "core/client/client.h"
#include "core/hub/objects.h"
#include "core/hub/roster.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_LISTED = 1000 };

enum { OPEN_CAPACITY };

/* Words of the reply to a get or a lease. An ack and a release have the ticket too, and a put that
 * gives an item back has its number. */
enum { ITEM_TICKET = REFUSAL_TICKET, ITEM_NUMBER, ITEM_UNCONFIRMED };

struct queue {
  struct object object;
  int64_t capacity, queued, leased;
  int64_t last_number; /* of its items, in the order that they were put */
  bool closed;
  struct list items, leases;
  struct list in_transit; /* have been got, and their values have yet to reach their readers */
  struct tickets tickets;
};

struct item {
  struct list node;
  struct queue *queue;
  coord_value value;
  struct monitor holder;
  uint64_t ticket;
  int64_t number;
  bool in_transit, unconfirmed;
};

static const char readers = 'r';
static const char writers = 'w';

static coord_status create(struct request *request) {
  return object_size_option(request, OPEN_CAPACITY, "capacity", MAX_SLOTS,
                            &((struct queue *)request->object)->capacity);
}

static void free_item(struct item *item) {
  monitor_stop(&item->holder);
  value_drop(&item->value);
  free(item);
}

static void free_queue(struct hub *hub, struct object *object) {
  struct queue *queue = (struct queue *)object;
  for (struct item *item; (item = LIST_POP(&queue->items, struct item, node));)
    free_item(item);
  for (struct item *item; (item = LIST_POP(&queue->leases, struct item, node));)
    free_item(item);
  for (struct item *item; (item = LIST_POP(&queue->in_transit, struct item, node));)
    free_item(item);
  tickets_free(&queue->tickets);
}

/* Wakes the first reader and the first writer, if they can go on. Each wakes the next when it has
 * been served. */
static void wake_next(struct hub *hub, struct queue *queue) {
  assert(!queue->queued == list_empty(&queue->items) &&
         !queue->leased == list_empty(&queue->leases));
  if (list_empty(&queue->object.requests))
    return;
  if (queue->queued || (queue->closed && !queue->leased))
    hub_wake_first(hub, queue->object.id, &readers, 1);
  if (queue->closed || queue->queued + queue->leased < queue->capacity)
    hub_wake_first(hub, queue->object.id, &writers, 1);
}

/* Every queue issues the same tickets, so those that holders see are masked by the queue's id. */
static uint64_t masked(const struct queue *queue, uint64_t ticket) {
  return ticket ^ (queue->object.id * UINT64_C(0x9e3779b97f4a7c15)) >> 12;
}

/* Items that are given back keep their order among themselves, and go before all others. */
static void put_back(struct queue *queue, struct item *item) {
  struct list *before = &queue->items;
  LIST_EACH (struct item, each, &queue->items, node) {
    if (each->number > item->number)
      break;
    before = &each->node;
  }
  list_insert_after(before, &item->node);
}

static void end_lease(struct item *item, bool again) {
  assert(item->holder.worker && (item->in_transit || item->queue->leased > 0));
  struct queue *queue = item->queue;
  tickets_withdraw(&queue->tickets, item->ticket);
  monitor_stop(&item->holder);
  list_remove(&item->node);
  queue->leased -= !item->in_transit;
  if (!again) {
    free_item(item);
    return;
  }
  if (item->in_transit)
    put_back(queue, item);
  else
    list_insert_after(&queue->items, &item->node);
  item->in_transit = item->unconfirmed = false;
  queue->queued++;
}

static void holder_changed(struct hub *hub, struct monitor *monitor, enum monitor_event event) {
  struct item *item = CONTAINER(monitor, struct item, holder);
  if (monitor->worker->state == WORKER_ATTACHED)
    return;
  struct queue *queue = item->queue;
  end_lease(item,
            !item->in_transit || item->unconfirmed); /* otherwise its reader may have got it */
  object_wake_all(&queue->object);
}

/* An item that its reader gives back was in the queue before, so it is accepted even if the queue
 * is full or closed. */
static coord_status put(struct request *request, struct queue *queue) {
  bool back = message_has(&request->message, ITEM_NUMBER);
  if (queue->closed && !back)
    return FAIL(COORD_CLOSED, "queue '%s' is closed", OBJECT_NAME(&queue->object));
  if (queue->queued + queue->leased >= queue->capacity && !back)
    return request_wait(request, queue->object.id, &writers, 1);
  struct item *item = calloc(1, sizeof *item);
  coord_status status = item ? value_keep(&item->value, &request->message.value[0]) : FAIL_MEMORY();
  if (status != COORD_OK) {
    free(item);
    return status;
  }
  item->queue = queue;
  item->number = back ? request->message.word[ITEM_NUMBER] : ++queue->last_number;
  if (back)
    put_back(queue, item);
  else
    list_append(&queue->items, &item->node);
  queue->queued++;
  return COORD_OK;
}

/* A guest can be given up while it lives, with a reply on its way. So its get returns only after it
 * has confirmed the item, and until then that goes back if the guest goes. */
static bool must_confirm(const struct request *request) {
  uint64_t reader = request->message.from;
  const struct link *link = host_of(reader) ? NULL : node_link(request->hub->node, reader);
  return link && !link->shared;
}

static coord_status take(struct request *request, struct queue *queue, bool lease) {
  struct item *item = LIST_HEAD_OF(&queue->items, struct item, node);
  if (!item && queue->closed && !queue->leased)
    return FAIL(COORD_CLOSED, "queue '%s' is closed, and empty", OBJECT_NAME(&queue->object));
  if (!item)
    return request_wait(request, queue->object.id, &readers, 1);
  /* An item whose value is lost goes as if it had been got, and its reply fails. One whose value
   * has to be fetched is kept, so that it can go back if that fails. */
  bool unconfirmed = !lease && must_confirm(request);
  bool is_kept = object_ref_check(request->hub, &item->value) == COORD_OK &&
                 (lease || unconfirmed ||
                  object_ref_is_away(request->hub, &item->value, request->message.from));
  if (is_kept)
    TRY(tickets_issue(&queue->tickets, item, &item->ticket));
  (void)value_keep(&request->hub->reply.value[0], &item->value); /* it only takes a reference */
  list_remove(&item->node);
  queue->queued--;
  if (!lease)
    request->hub->reply.word[ITEM_NUMBER] = item->number;
  if (!is_kept) {
    free_item(item);
    return COORD_OK;
  }
  item->in_transit = !lease;
  request->hub->reply.word[ITEM_UNCONFIRMED] = item->unconfirmed = unconfirmed;
  queue->leased += lease;
  list_append(lease ? &queue->leases : &queue->in_transit, &item->node);
  /* Monitors are visited newest first here, so a lost holder's items return in their old order. */
  monitor_start(&item->holder, request->worker, holder_changed);
  list_remove(&item->holder.in_worker);
  list_insert_after(&request->worker->monitors, &item->holder.in_worker);
  request->hub->reply.word[ITEM_TICKET] = (int64_t)masked(queue, item->ticket);
  return COORD_OK;
}

static coord_status settle_lease(struct request *request, struct queue *queue) {
  struct item *item =
      tickets_find(&queue->tickets, masked(queue, (uint64_t)request->message.word[ITEM_TICKET]));
  if (!item)
    return FAIL(COORD_NOT_FOUND,
                "queue '%s' has no lease with ticket %" PRId64
                ": it was acknowledged or released, or its holder ended",
                OBJECT_NAME(&queue->object), request->message.word[ITEM_TICKET]);
  end_lease(item, request->message.type == OP_QUEUE_RELEASE);
  return COORD_OK;
}

static coord_status act(struct request *request, struct queue *queue) {
  switch (request->message.type) {
  case OP_QUEUE_PUT:
    return put(request, queue);
  case OP_QUEUE_GET:
  case OP_QUEUE_LEASE:
    return take(request, queue, request->message.type == OP_QUEUE_LEASE);
  case OP_QUEUE_SIZE:
    request->hub->reply.word[RESULT] = queue->queued + queue->leased;
    return COORD_OK;
  case OP_QUEUE_CLOSE:
    queue->closed = true;
    return COORD_OK;
  default:
    return settle_lease(request, queue);
  }
}

static void describe(struct request *request, char *text, size_t size) {
  const struct queue *queue = (struct queue *)request->object;
  char leased[48] = "";
  if (queue->leased)
    (void)snprintf(leased, sizeof leased, ", %" PRId64 " leased", queue->leased);
  (void)snprintf(text, size, "%s queue '%s' (size %" PRId64 " of %" PRId64 "%s)",
                 request->message.type == OP_QUEUE_PUT ? "room in" : "an item from",
                 OBJECT_NAME(&queue->object), queue->queued + queue->leased, queue->capacity,
                 leased);
}

static coord_status write_queue(const struct queue *queue, coord_value *list) {
  (void)coord_value_add_map(list, 5);
  (void)map_add_text(list, "name", OBJECT_NAME(&queue->object));
  (void)map_add_int(list, "size", queue->queued + queue->leased);
  (void)map_add_int(list, "capacity", queue->capacity);
  (void)map_add_int(list, "leased", queue->leased);
  return map_add_bool(list, "closed", queue->closed);
}

/* Writes a list of the oldest queues: each a map of name, size, capacity, leased and closed. */
static coord_status queues_write(struct hub *hub, coord_value *list) {
  size_t count = 0;
  LIST_EACH (struct object, object, &hub->all_objects, in_hub)
    count += object->family == FAMILY_QUEUE && count < MOST_LISTED;
  TRY(coord_value_add_list(list, count));
  LIST_EACH (struct object, object, &hub->all_objects, in_hub) {
    if (count && object->family == FAMILY_QUEUE) {
      TRY(write_queue((struct queue *)object, list));
      count--;
    }
  }
  return COORD_OK;
}

static coord_status handle(struct request *request) {
  if (request->message.type == OP_CONTROL_QUEUES)
    return queues_write(request->hub, reply_value(request->hub));
  struct queue *queue = (struct queue *)request->object;
  coord_status status = act(request, queue);
  if (status != WAITING)
    wake_next(request->hub, queue);
  return status;
}

const struct handlers queue_handlers = {.handle = handle,
                                        .describe = describe,
                                        .size = sizeof(struct queue),
                                        .create = create,
                                        .free = free_queue};

/* The client's half. */

struct queue_handle {
  bool gave_back; /* an item, since it last found its queue closed */
};

static struct queue_handle *handle_of(const coord_op *op) {
  return (void *)op->object->state;
}

/* The hub keeps an item until its value has come from another host. If a lease's value did not
 * come, its caller never sees the ticket, so that is settled here too. */
static void settle_delivery(const coord_op *op, const struct message *reply) {
  bool goes_back = reply->status != COORD_OK && reply->word[REFUSAL_RECOVERABLE];
  handle_of(op)->gave_back |= goes_back;
  op_tell_hub(op, &(struct message){.type = goes_back ? OP_QUEUE_RELEASE : OP_QUEUE_ACK,
                                    .word[ITEM_TICKET] = reply->word[ITEM_TICKET]});
}

/* Sends a further request, whose reply comes to the same operation. */
static void follow_up(coord_op *op, struct message *request) {
  request->worker = op->client->worker;
  request->to = HUB_ID;
  request->id = op->ticket;
  request->object = op->object->id;
  node_tell(op->client->endpoint->node, request);
}

/* It fails only if the queue is gone, which leaves the item to this reader too. */
static void confirmed(coord_op *op, const struct message *reply) {
  op_complete(op, COORD_OK);
}

static void confirm(coord_op *op, const struct message *reply) {
  op->on_reply = op->on_refusal = confirmed;
  op->withdrawing = true;
  message_drop(&op->result);
  if (message_keep_in(&op->result, reply, op->room) == COORD_OK)
    follow_up(
        op, &(struct message){.type = OP_QUEUE_ACK, .word[ITEM_TICKET] = reply->word[ITEM_TICKET]});
  else
    endpoint_break(op->client->endpoint);
}

static void took(coord_op *op, const struct message *reply) {
  if (op->code == OP_QUEUE_GET && reply->word[ITEM_UNCONFIRMED]) {
    confirm(op, reply);
    return;
  }
  if (reply->word[ITEM_TICKET] && (op->code == OP_QUEUE_GET || reply->status != COORD_OK))
    settle_delivery(op, reply);
  if (reply->status != COORD_CLOSED || op->withdrawing || !handle_of(op)->gave_back) {
    op_answer(op, reply);
    return;
  }
  /* An item that this client gave back may have been on its way, so it asks again, behind that. */
  handle_of(op)->gave_back = false;
  follow_up(op, &(struct message){.type = (uint8_t)op->code, .flags = op->flags});
}

static coord_status begin(coord_op *op, const coord_start *start) {
  if (op->code == OP_QUEUE_GET || op->code == OP_QUEUE_LEASE)
    op->on_reply = op->on_refusal = took;
  return op_ask(op, start);
}

static void give_back(const coord_op *op) {
  struct message back = {.type = op->code == OP_QUEUE_GET ? OP_QUEUE_PUT : OP_QUEUE_RELEASE};
  int word = op->code == OP_QUEUE_GET ? ITEM_NUMBER : ITEM_TICKET;
  message_give(&back, word, op->result.word[word]);
  if (op->code == OP_QUEUE_GET)
    back.value[0] = op->result.value[0];
  handle_of(op)->gave_back = true;
  op_tell_hub(op, &back);
}

const struct client_handlers queue_client = {
    .handle_size = sizeof(struct queue_handle), .begin = begin, .give_back = give_back};
