#include "core/bulk/object_store.h"

#include "base/error.h"
#include "core/node/channel/channel.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

enum { BUCKETS_AHEAD = 4 };

/* A source that only passes the bulk object on is left after so many looks that find it silent. */
enum { SILENT_LOOKS = 6 };
#define LOOK_EVERY (250 * MILLISECOND)

struct bulk_object {
  struct entry entry;
  struct list in_fetching, in_awaited;
  int64_t id;
  struct blob *blob; /* NULL until there is something to keep */
  uint64_t size, filled, asked;
  uint64_t mark; /* 1 + `filled` at the last look */
  uint64_t source;
  bool relayed;
  unsigned silent_looks;
  struct list replies, recalled, wants;
};

struct object_store {
  struct node *node;
  struct table objects;
  struct list fetching, awaited; /* bulk objects; those of the second have replies */
  struct list early[2]; /* wants that came before the hub's order: since the last look, and older */
  struct timer look;
};

static coord_status open_store(struct node *node) {
  if (!node->object_store && !(node->object_store = calloc(1, sizeof *node->object_store)))
    return FAIL_MEMORY();
  node->object_store->node = node;
  return COORD_OK;
}

static struct bulk_object *find_object(const struct object_store *store, int64_t id) {
  return store ? TABLE_FIND(&store->objects, &id, sizeof id, struct bulk_object, entry) : NULL;
}

static coord_status add_object(struct object_store *store, int64_t id, struct bulk_object **made) {
  struct bulk_object *object = TABLE_NEW(&store->objects, &id, struct bulk_object, id);
  if (!object)
    return FAIL_MEMORY();
  for (size_t age = COUNT_OF(store->early); age--;) {
    LIST_EACH (struct owned_message, want, &store->early[age], node)
      if (want->message.word[BULK_ID] == id)
        list_move(&object->wants, &want->node);
  }
  *made = object;
  return COORD_OK;
}

static void free_object(struct object_store *store, struct bulk_object *object) {
  table_remove(&store->objects, &object->entry);
  list_remove(&object->in_fetching);
  list_remove(&object->in_awaited);
  owned_messages_free(&object->replies);
  owned_messages_free(&object->recalled);
  owned_messages_free(&object->wants);
  blob_drop(object->blob);
  free(object);
}

void object_store_free(struct node *node) {
  struct object_store *store = node->object_store;
  if (!store)
    return;
  TABLE_EACH (struct bulk_object, object, &store->objects, entry)
    free_object(store, object);
  owned_messages_free(&store->early[0]);
  owned_messages_free(&store->early[1]);
  timer_stop(&node->timers, &store->look);
  free(store);
  node->object_store = NULL;
}

static uint64_t bucket_size(const struct bulk_object *object, uint64_t offset) {
  return object->size - offset < BUCKET_BYTES ? object->size - offset : BUCKET_BYTES;
}

/* Returns whether it has been answered. On a shared link the bucket is copied, since a blob would
 * stand for the whole object. */
static bool answer(struct node *node, const struct bulk_object *object,
                   const struct message *want) {
  int64_t offset = want->word[BULK_OFFSET];
  const struct link *link = node_link(node, want->from);
  struct message bucket = {.type = MSG_BUCKET,
                           .flags = FLAG_DIRECT,
                           .to = want->from,
                           .word = {[BULK_ID] = object->id, [BULK_OFFSET] = offset}};
  if (link && offset >= 0 && (uint64_t)offset < object->size) {
    uint64_t size = bucket_size(object, (uint64_t)offset);
    if ((uint64_t)offset + size > object->filled)
      return false;
    bucket.value[0] = (coord_value){.bytes = object->blob->data + offset,
                                    .size = size,
                                    .blob = link->shared ? NULL : object->blob};
  }
  node_tell(node, &bucket);
  return true;
}

static void hand_over(struct node *node, const struct bulk_object *object,
                      const struct message *reply) {
  assert(object->filled == object->size);
  struct message whole = *reply;
  whole.flags &= (uint8_t)~FLAG_REF;
  whole.value[0] = value_in(object->blob);
  node_tell(node, &whole);
}

static void serve(struct node *node, struct bulk_object *object) {
  LIST_EACH (struct owned_message, want, &object->wants, node)
    if (answer(node, object, &want->message))
      owned_message_free(want);
  if (object->filled < object->size)
    return;
  LIST_EACH (struct owned_message, reply, &object->recalled, node) {
    reply->message.status = COORD_OK;
    hand_over(node, object, &reply->message);
  }
  LIST_EACH (struct owned_message, reply, &object->replies, node)
    hand_over(node, object, &reply->message);
  owned_messages_free(&object->recalled);
  owned_messages_free(&object->replies);
  list_remove(&object->in_awaited);
}

static coord_status keep_whole(struct node *node, int64_t id, const coord_value *value) {
  struct bulk_object *object = NULL;
  coord_value kept;
  TRY(open_store(node));
  TRY(value_keep(&kept, value));
  if (add_object(node->object_store, id, &object) != COORD_OK) {
    value_drop(&kept);
    return COORD_LIMIT;
  }
  object->blob = kept.blob;
  object->size = object->filled = kept.size;
  serve(node, object);
  return COORD_OK;
}

coord_status object_store_keep(struct node *node, struct message *put) {
  put->word[PUT_OBJECT] = bulk_object_id(node);
  put->word[PUT_SIZE] = (int64_t)put->value[0].size;
  TRY(keep_whole(node, put->word[PUT_OBJECT], &put->value[0]));
  put->flags |= FLAG_REF;
  put->value[0] = (coord_value){0};
  return COORD_OK;
}

void object_store_refuse(struct node *node, const struct message *reply, coord_status status,
                         const char *text, bool lost) {
  struct message refusal = {
      .type = MSG_REPLY,
      .status = (uint8_t)status,
      .to = reply->to,
      .from = HUB_ID,
      .id = reply->id,
      .word = {[REFUSAL_TICKET] = reply->word[REFUSAL_TICKET], [REFUSAL_RECOVERABLE] = !lost}};
  message_name(&refusal, text);
  node_tell(node, &refusal);
}

void object_store_deliver(struct node *node, const struct message *reply) {
  struct bulk_object *object = find_object(node->object_store, reply->word[PUT_OBJECT]);
  if (object && object->filled == object->size)
    hand_over(node, object, reply);
  else if (!object || owned_message_append(&object->replies, reply) != COORD_OK)
    object_store_refuse(node, reply, COORD_LIMIT, "this host's agent is out of memory", false);
  else if (!list_linked(&object->in_awaited))
    list_append(&node->object_store->awaited, &object->in_awaited);
}

static void report(struct node *node, struct bulk_object *object, enum fetch_outcome outcome) {
  struct message fetched = {.type = MSG_FETCHED,
                            .to = HUB_ID,
                            .word = {[BULK_ID] = object->id,
                                     [BULK_OUTCOME] = outcome,
                                     [BULK_SOURCE] = (int64_t)object->source}};
  if (outcome == FETCH_FAILED || outcome == FETCH_OUT_OF_REACH)
    message_name(&fetched, coord_error_message());
  list_remove(&object->in_fetching);
  node_tell(node, &fetched);
}

static void want(struct node *node, const struct bulk_object *object, int64_t offset) {
  node_tell(node, &(struct message){.type = MSG_WANT,
                                    .flags = FLAG_DIRECT,
                                    .to = object->source,
                                    .word = {[BULK_ID] = object->id, [BULK_OFFSET] = offset}});
}

static void ask_ahead(struct node *node, struct bulk_object *object) {
  uint64_t until = object->filled + (uint64_t)BUCKETS_AHEAD * BUCKET_BYTES;
  for (; object->asked < object->size && object->asked < until; object->asked += BUCKET_BYTES)
    want(node, object, (int64_t)object->asked);
}

static void look(struct timer *timer);

static void look_later(struct object_store *store) {
  if (!timer_running(&store->look))
    timer_start(&store->node->timers, &store->look, node_now(store->node) + LOOK_EVERY, look);
}

/* The link to the source if that is a relay. No heartbeat watches such a link. */
static struct link *relay_link(struct node *node, const struct bulk_object *object) {
  return object->relayed ? node_link(node, object->source) : NULL;
}

/* Fails the recalled replies, each with the status that its recall gave it. */
static void refuse_recalled(struct node *node, struct bulk_object *object) {
  char text[128];
  LIST_EACH (struct owned_message, reply, &object->recalled, node) {
    (void)snprintf(text, sizeof text, "%s while waiting for a value to come from its writer's host",
                   withdrawal_phrase(reply->message.status));
    object_store_refuse(node, &reply->message, reply->message.status, text, false);
  }
  owned_messages_free(&object->recalled);
}

static void recall(struct object_store *store, const struct message *order) {
  LIST_EACH (struct bulk_object, object, &store->awaited, in_awaited) {
    LIST_EACH (struct owned_message, reply, &object->replies, node) {
      if (reply->message.id != order->id ||
          reply->message.to != (uint64_t)order->word[RECALL_READER])
        continue;
      reply->message.status = order->status;
      list_move(&object->recalled, &reply->node);
      look_later(store);
    }
  }
}

static void look(struct timer *timer) {
  struct object_store *store = CONTAINER(timer, struct object_store, look);
  struct node *node = store->node;
  LIST_EACH (struct bulk_object, object, &store->fetching, in_fetching) {
    struct link *link = relay_link(node, object);
    object->silent_looks = link && !link_heard(link) ? object->silent_looks + 1 : 0;
    if (object->mark == 1 + object->filled)
      refuse_recalled(node, object);
    object->mark = 1 + object->filled;
    if (!list_empty(&object->recalled))
      look_later(store);
  }
  LIST_EACH (struct bulk_object, object, &store->fetching, in_fetching) {
    struct link *link = relay_link(node, object);
    if (!link)
      continue;
    link->heard = false;
    if (object->silent_looks >= SILENT_LOOKS)
      report(node, object, FETCH_STUCK);
    else
      want(node, object, -1);
    look_later(store);
  }
  LIST_EACH (struct owned_message, unknown, &store->early[1], node) {
    const struct bulk_object absent = {.id = unknown->message.word[BULK_ID]};
    (void)answer(node, &absent, &unknown->message);
    owned_message_free(unknown);
  }
  list_take(&store->early[1], &store->early[0]);
  if (!list_empty(&store->early[1]))
    look_later(store);
}

static coord_status fetch(struct object_store *store, const struct message *order) {
  struct node *node = store->node;
  struct bulk_object *object = find_object(store, order->word[BULK_ID]);
  if (!object && value_present(&order->value[0]))
    return keep_whole(node, order->word[BULK_ID], &order->value[0]);
  if (order->word[BULK_SIZE] <= 0)
    return FAIL(COORD_INVALID, "it named a bulk object that has no bytes");
  if (!object)
    TRY(add_object(store, order->word[BULK_ID], &object));
  else if (object->filled == object->size)
    return COORD_OK;
  if (!object->blob)
    object->size = (uint64_t)order->word[BULK_SIZE];
  object->source = (uint64_t)order->word[BULK_SOURCE];
  object->relayed = order->word[BULK_RELAYED];
  object->asked = object->filled;
  object->silent_looks = 0;
  list_move(&store->fetching, &object->in_fetching);
  char *address = text_copy(order->name, order->name_size);
  if (!address || node_dial(node, object->source, address) != COORD_OK)
    report(node, object, FETCH_STUCK);
  else
    ask_ahead(node, object);
  free(address);
  if (object->relayed || !list_empty(&object->recalled))
    look_later(store);
  return COORD_OK;
}

static coord_status fill(struct node *node, struct bulk_object *object, const coord_value *bucket) {
  uint64_t uncopied = node->driver->uncopied_size;
  bool in_place = bucket->blob && bucket->blob->size == object->size &&
                  (bucket->size == object->size || (uncopied && object->size >= uncopied));
  if (in_place && !object->blob)
    object->blob = blob_hold(bucket->blob);
  if (in_place && object->blob == bucket->blob)
    return COORD_OK;
  if (!object->blob)
    TRY(node->driver->allocate(node->driver, object->size, false, &object->blob));
  memcpy(object->blob->data + object->filled, bucket->bytes, bucket->size);
  return COORD_OK;
}

/* After a change of source a bucket may come twice. One with no bytes says that it is not there. */
static void take_bucket(struct node *node, struct bulk_object *object,
                        const struct message *bucket) {
  const coord_value *bytes = &bucket->value[0];
  if (!list_linked(&object->in_fetching) || (uint64_t)bucket->word[BULK_OFFSET] != object->filled)
    return;
  if (bytes->size != bucket_size(object, object->filled)) {
    if (bucket->from == object->source)
      report(node, object, FETCH_STUCK);
    return;
  }
  if (fill(node, object, bytes) != COORD_OK) {
    report(node, object, FETCH_FAILED);
    return;
  }
  object->filled += bytes->size;
  assert(object->filled <= object->size);
  object->asked = object->asked > object->filled ? object->asked : object->filled;
  ask_ahead(node, object);
  serve(node, object);
  if (object->filled == object->size)
    report(node, object, FETCH_DONE);
}

static void drop(struct object_store *store, struct bulk_object *object,
                 const struct message *order) {
  char text[ERROR_TEXT_MAX];
  (void)snprintf(text, sizeof text, "%.*s", NAME_OF(order));
  LIST_EACH (struct owned_message, reply, &object->recalled, node)
    list_move(&object->replies, &reply->node);
  LIST_EACH (struct owned_message, reply, &object->replies, node)
    object_store_refuse(store->node, &reply->message,
                        order->status ? order->status : COORD_PEER_LOST, text,
                        order->word[BULK_LOST]);
  free_object(store, object);
}

coord_status object_store_receive(struct node *node, const struct message *message) {
  bool order = message->type == MSG_FETCH || message->type >= MSG_DROP;
  if (order && message->from != HUB_ID)
    return FAIL(COORD_INVALID, "it sent what only the coordinator may send");
  TRY(open_store(node));
  struct object_store *store = node->object_store;
  struct bulk_object *object = find_object(store, message->word[BULK_ID]);
  if (message->type == MSG_FETCH)
    return fetch(store, message);
  if (message->type == MSG_RECALL) {
    recall(store, message);
    return COORD_OK;
  }
  if (message->type == MSG_WANT && !object) {
    look_later(store);
    return owned_message_append(&store->early[0], message);
  }
  if (message->type == MSG_WANT)
    return answer(node, object, message) ? COORD_OK : owned_message_append(&object->wants, message);
  if (object && message->type == MSG_BUCKET)
    take_bucket(node, object, message);
  else if (object)
    drop(store, object, message);
  return COORD_OK;
}

void object_store_unlinked(struct node *node, uint64_t id, const char *outage) {
  if (!node->object_store)
    return;
  LIST_EACH (struct bulk_object, object, &node->object_store->fetching, in_fetching)
    if (object->source == id)
      report(node, object, outage ? FAIL(FETCH_OUT_OF_REACH, "%s", outage) : FETCH_STUCK);
}
