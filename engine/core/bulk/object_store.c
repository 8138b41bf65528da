#include "core/bulk/object_store.h"

#include "base/error.h"
#include "core/node/channel/channel.h"

#include <stdio.h>
#include <stdlib.h>

enum { BUCKETS_AHEAD = 4 };

/* A source that only passes the parcel on is left after so many looks that find it silent. */
enum { SILENT_LOOKS = 6 };
#define LOOK_EVERY (250 * MILLISECOND)

struct parcel {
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

struct depot {
  struct node *node;
  struct table parcels;
  struct list fetching, awaited; /* parcels; those of the second have replies */
  struct list early[2]; /* wants that came before the hub's order: since the last look, and older */
  struct timer look;
};

static coord_status open_depot(struct node *node) {
  if (!node->depot && !(node->depot = calloc(1, sizeof *node->depot)))
    return FAIL_MEMORY();
  node->depot->node = node;
  return COORD_OK;
}

static struct parcel *find_parcel(const struct depot *depot, int64_t id) {
  return depot ? TABLE_FIND(&depot->parcels, &id, sizeof id, struct parcel, entry) : NULL;
}

static coord_status add_parcel(struct depot *depot, int64_t id, struct parcel **made) {
  struct parcel *parcel = calloc(1, sizeof *parcel);
  if (!parcel)
    return FAIL_MEMORY();
  parcel->id = id;
  if (table_add(&depot->parcels, &parcel->entry, &parcel->id, sizeof id) != COORD_OK) {
    free(parcel);
    return COORD_LIMIT;
  }
  for (size_t age = COUNT_OF(depot->early); age--;) {
    LIST_EACH (struct letter, want, &depot->early[age], node) {
      if (want->message.word[PARCEL_ID] != id)
        continue;
      list_remove(&want->node);
      list_append(&parcel->wants, &want->node);
    }
  }
  *made = parcel;
  return COORD_OK;
}

static void free_parcel(struct depot *depot, struct parcel *parcel) {
  table_remove(&depot->parcels, &parcel->entry);
  list_remove(&parcel->in_fetching);
  list_remove(&parcel->in_awaited);
  letters_free(&parcel->replies);
  letters_free(&parcel->recalled);
  letters_free(&parcel->wants);
  blob_drop(parcel->blob);
  free(parcel);
}

void depot_free(struct node *node) {
  struct depot *depot = node->depot;
  if (!depot)
    return;
  TABLE_EACH (struct parcel, parcel, &depot->parcels, entry)
    free_parcel(depot, parcel);
  letters_free(&depot->early[0]);
  letters_free(&depot->early[1]);
  timer_stop(&node->timers, &depot->look);
  free(depot);
  node->depot = NULL;
}

static uint64_t bucket_size(const struct parcel *parcel, uint64_t offset) {
  return parcel->size - offset < BUCKET_BYTES ? parcel->size - offset : BUCKET_BYTES;
}

/* Returns whether it has been answered. A shared link would take a blob for the whole of it. */
static bool answer(struct node *node, const struct parcel *parcel, const struct message *want) {
  int64_t offset = want->word[PARCEL_OFFSET];
  const struct link *link = node_link(node, want->from);
  struct message bucket = {.type = MSG_BUCKET,
                           .flags = FLAG_DIRECT,
                           .to = want->from,
                           .word = {[PARCEL_ID] = parcel->id, [PARCEL_OFFSET] = offset}};
  if (link && offset >= 0 && (uint64_t)offset < parcel->size) {
    uint64_t size = bucket_size(parcel, (uint64_t)offset);
    if ((uint64_t)offset + size > parcel->filled)
      return false;
    bucket.value[0] = (coord_value){.bytes = parcel->blob->data + offset,
                                    .size = size,
                                    .blob = link->shared ? NULL : parcel->blob};
  }
  node_tell(node, &bucket);
  return true;
}

static void hand_over(struct node *node, const struct parcel *parcel, const struct message *reply) {
  struct message whole = *reply;
  whole.flags &= (uint8_t)~FLAG_CLAIM;
  whole.value[0] = value_in(parcel->blob);
  node_tell(node, &whole);
}

static void serve(struct node *node, struct parcel *parcel) {
  LIST_EACH (struct letter, want, &parcel->wants, node)
    if (answer(node, parcel, &want->message))
      letter_free(want);
  if (parcel->filled < parcel->size)
    return;
  LIST_EACH (struct letter, reply, &parcel->recalled, node) {
    reply->message.status = COORD_OK;
    hand_over(node, parcel, &reply->message);
  }
  LIST_EACH (struct letter, reply, &parcel->replies, node)
    hand_over(node, parcel, &reply->message);
  letters_free(&parcel->recalled);
  letters_free(&parcel->replies);
  list_remove(&parcel->in_awaited);
}

static coord_status keep_whole(struct node *node, int64_t id, const coord_value *value) {
  struct parcel *parcel = NULL;
  coord_value kept;
  TRY(open_depot(node));
  TRY(value_keep(&kept, value));
  if (add_parcel(node->depot, id, &parcel) != COORD_OK) {
    value_drop(&kept);
    return COORD_LIMIT;
  }
  parcel->blob = kept.blob;
  parcel->size = parcel->filled = kept.size;
  serve(node, parcel);
  return COORD_OK;
}

coord_status depot_keep(struct node *node, struct message *put) {
  put->word[PUT_PARCEL] = parcel_id(node);
  put->word[PUT_SIZE] = (int64_t)put->value[0].size;
  TRY(keep_whole(node, put->word[PUT_PARCEL], &put->value[0]));
  put->flags |= FLAG_CLAIM;
  put->value[0] = (coord_value){0};
  return COORD_OK;
}

void depot_refuse(struct node *node, const struct message *reply, coord_status status,
                  const char *text, bool lost) {
  struct message refusal = {.type = MSG_REPLY,
                            .status = (uint8_t)status,
                            .to = reply->to,
                            .from = HUB_ID,
                            .id = reply->id,
                            .word = {reply->word[0], !lost}};
  message_name(&refusal, text);
  node_tell(node, &refusal);
}

void depot_deliver(struct node *node, const struct message *reply) {
  struct parcel *parcel = find_parcel(node->depot, reply->word[PUT_PARCEL]);
  if (parcel && parcel->filled == parcel->size)
    hand_over(node, parcel, reply);
  else if (!parcel || letter_post(&parcel->replies, reply) != COORD_OK)
    depot_refuse(node, reply, COORD_LIMIT, "this host's agent is out of memory", false);
  else if (!list_linked(&parcel->in_awaited))
    list_append(&node->depot->awaited, &parcel->in_awaited);
}

static void report(struct node *node, struct parcel *parcel, enum fetch_outcome outcome) {
  struct message fetched = {.type = MSG_FETCHED,
                            .to = HUB_ID,
                            .word = {[PARCEL_ID] = parcel->id,
                                     [PARCEL_OUTCOME] = outcome,
                                     [PARCEL_SOURCE] = (int64_t)parcel->source}};
  if (outcome == FETCH_FAILED || outcome == FETCH_OUT_OF_REACH)
    message_name(&fetched, coord_error_message());
  list_remove(&parcel->in_fetching);
  node_tell(node, &fetched);
}

static void want(struct node *node, const struct parcel *parcel, int64_t offset) {
  node_tell(node, &(struct message){.type = MSG_WANT,
                                    .flags = FLAG_DIRECT,
                                    .to = parcel->source,
                                    .word = {[PARCEL_ID] = parcel->id, [PARCEL_OFFSET] = offset}});
}

static void ask_ahead(struct node *node, struct parcel *parcel) {
  uint64_t until = parcel->filled + (uint64_t)BUCKETS_AHEAD * BUCKET_BYTES;
  for (; parcel->asked < parcel->size && parcel->asked < until; parcel->asked += BUCKET_BYTES)
    want(node, parcel, (int64_t)parcel->asked);
}

static void look(struct timer *timer);

static void look_later(struct depot *depot) {
  if (!timer_running(&depot->look))
    timer_start(&depot->node->timers, &depot->look, node_now(depot->node) + LOOK_EVERY, look);
}

/* The link to a relay, which nothing else watches. */
static struct link *relay_link(struct node *node, const struct parcel *parcel) {
  return parcel->relayed ? node_link(node, parcel->source) : NULL;
}

/* A recalled reply has the status that it is to fail with. */
static void refuse_recalled(struct node *node, struct parcel *parcel) {
  char text[128];
  LIST_EACH (struct letter, reply, &parcel->recalled, node) {
    (void)snprintf(text, sizeof text, "%s while waiting for a value to come from its writer's host",
                   withdrawal_phrase(reply->message.status));
    depot_refuse(node, &reply->message, reply->message.status, text, false);
  }
  letters_free(&parcel->recalled);
}

static void recall(struct depot *depot, const struct message *order) {
  LIST_EACH (struct parcel, parcel, &depot->awaited, in_awaited) {
    LIST_EACH (struct letter, reply, &parcel->replies, node) {
      if (reply->message.id != order->id || reply->message.to != (uint64_t)order->word[0])
        continue;
      reply->message.status = order->status;
      list_remove(&reply->node);
      list_append(&parcel->recalled, &reply->node);
      look_later(depot);
    }
  }
}

static void look(struct timer *timer) {
  struct depot *depot = CONTAINER(timer, struct depot, look);
  struct node *node = depot->node;
  LIST_EACH (struct parcel, parcel, &depot->fetching, in_fetching) {
    struct link *link = relay_link(node, parcel);
    parcel->silent_looks = link && !link_heard(link) ? parcel->silent_looks + 1 : 0;
    if (parcel->mark == 1 + parcel->filled)
      refuse_recalled(node, parcel);
    parcel->mark = 1 + parcel->filled;
    if (!list_empty(&parcel->recalled))
      look_later(depot);
  }
  LIST_EACH (struct parcel, parcel, &depot->fetching, in_fetching) {
    struct link *link = relay_link(node, parcel);
    if (!link)
      continue;
    link->heard = false;
    if (parcel->silent_looks >= SILENT_LOOKS)
      report(node, parcel, FETCH_STUCK);
    else
      want(node, parcel, -1);
    look_later(depot);
  }
  LIST_EACH (struct letter, unknown, &depot->early[1], node) {
    const struct parcel absent = {.id = unknown->message.word[PARCEL_ID]};
    (void)answer(node, &absent, &unknown->message);
    letter_free(unknown);
  }
  list_take(&depot->early[1], &depot->early[0]);
  if (!list_empty(&depot->early[1]))
    look_later(depot);
}

static coord_status fetch(struct depot *depot, const struct message *order) {
  struct node *node = depot->node;
  struct parcel *parcel = find_parcel(depot, order->word[PARCEL_ID]);
  if (!parcel && value_present(&order->value[0]))
    return keep_whole(node, order->word[PARCEL_ID], &order->value[0]);
  if (!parcel)
    TRY(add_parcel(depot, order->word[PARCEL_ID], &parcel));
  else if (parcel->filled == parcel->size)
    return COORD_OK;
  if (!parcel->blob)
    parcel->size = (uint64_t)order->word[PARCEL_SIZE];
  parcel->source = (uint64_t)order->word[PARCEL_SOURCE];
  parcel->relayed = order->word[PARCEL_RELAYED];
  parcel->asked = parcel->filled;
  parcel->silent_looks = 0;
  list_remove(&parcel->in_fetching);
  list_append(&depot->fetching, &parcel->in_fetching);
  char *address = text_copy(order->name, order->name_size);
  if (!address || node_dial(node, parcel->source, address) != COORD_OK)
    report(node, parcel, FETCH_STUCK);
  else
    ask_ahead(node, parcel);
  free(address);
  if (parcel->relayed || !list_empty(&parcel->recalled))
    look_later(depot);
  return COORD_OK;
}

static coord_status fill(struct node *node, struct parcel *parcel, const coord_value *bucket) {
  uint64_t uncopied = node->driver->uncopied_size;
  bool in_place = bucket->blob && bucket->blob->size == parcel->size &&
                  (bucket->size == parcel->size || (uncopied && parcel->size >= uncopied));
  if (in_place && !parcel->blob)
    parcel->blob = blob_hold(bucket->blob);
  if (in_place && parcel->blob == bucket->blob)
    return COORD_OK;
  if (!parcel->blob)
    TRY(node->driver->allocate(node->driver, parcel->size, false, &parcel->blob));
  memcpy(parcel->blob->data + parcel->filled, bucket->bytes, bucket->size);
  return COORD_OK;
}

/* After a change of source a bucket may come twice. One with no bytes says that it is not there. */
static void take_bucket(struct node *node, struct parcel *parcel, const struct message *bucket) {
  const coord_value *bytes = &bucket->value[0];
  if (!list_linked(&parcel->in_fetching) || (uint64_t)bucket->word[PARCEL_OFFSET] != parcel->filled)
    return;
  if (bytes->size != bucket_size(parcel, parcel->filled)) {
    if (bucket->from == parcel->source)
      report(node, parcel, FETCH_STUCK);
    return;
  }
  if (fill(node, parcel, bytes) != COORD_OK) {
    report(node, parcel, FETCH_FAILED);
    return;
  }
  parcel->filled += bytes->size;
  parcel->asked = parcel->asked > parcel->filled ? parcel->asked : parcel->filled;
  ask_ahead(node, parcel);
  serve(node, parcel);
  if (parcel->filled == parcel->size)
    report(node, parcel, FETCH_DONE);
}

static void drop(struct depot *depot, struct parcel *parcel, const struct message *order) {
  char text[ERROR_TEXT_MAX];
  (void)snprintf(text, sizeof text, "%.*s", NAME_OF(order));
  LIST_EACH (struct letter, reply, &parcel->recalled, node) {
    list_remove(&reply->node);
    list_append(&parcel->replies, &reply->node);
  }
  LIST_EACH (struct letter, reply, &parcel->replies, node)
    depot_refuse(depot->node, &reply->message, order->status ? order->status : COORD_PEER_LOST,
                 text, order->word[PARCEL_LOST]);
  free_parcel(depot, parcel);
}

coord_status depot_receive(struct node *node, const struct message *message) {
  bool order = message->type == MSG_FETCH || message->type >= MSG_DROP;
  if (order && message->from != HUB_ID)
    return FAIL(COORD_INVALID, "it sent what only the coordinator may send");
  TRY(open_depot(node));
  struct depot *depot = node->depot;
  struct parcel *parcel = find_parcel(depot, message->word[PARCEL_ID]);
  if (message->type == MSG_FETCH)
    return fetch(depot, message);
  if (message->type == MSG_RECALL) {
    recall(depot, message);
    return COORD_OK;
  }
  if (message->type == MSG_WANT && !parcel) {
    look_later(depot);
    return letter_post(&depot->early[0], message);
  }
  if (message->type == MSG_WANT)
    return answer(node, parcel, message) ? COORD_OK : letter_post(&parcel->wants, message);
  if (parcel && message->type == MSG_BUCKET)
    take_bucket(node, parcel, message);
  else if (parcel)
    drop(depot, parcel, message);
  return COORD_OK;
}

void depot_unlinked(struct node *node, uint64_t id, const char *outage) {
  if (!node->depot)
    return;
  LIST_EACH (struct parcel, parcel, &node->depot->fetching, in_fetching)
    if (parcel->source == id)
      report(node, parcel, outage ? FAIL(FETCH_OUT_OF_REACH, "%s", outage) : FETCH_STUCK);
}
