#include "core/bulk/refs.h"

#include "core/bulk/object_store.h"
#include "core/hub/hosts.h"
#include "core/node/batch.h"
#include "core/node/channel/channel.h"

#include <assert.h>
#include <stdlib.h>

struct holder {
  struct list node;
  struct entry entry;
  struct timer offer; /* its deadline is how many buckets a new taker from it would be behind */
  uint64_t store;
  struct holder *source; /* NULL once it has the whole bulk object */
  uint64_t depth;        /* how many buckets it is behind one who has */
  uint32_t takers;
  bool was_cut;
};

struct object_ref {
  struct blob blob;
  struct hub *hub;
  uint32_t host; /* the writer's, until that is evacuated */
  bool is_leaving;
  int64_t object;
  uint64_t size;
  coord_value near;    /* the value itself, if its writer shares memory with the hub */
  struct list holders; /* the first is the origin */
  struct table by_object_store;
  struct timers offers; /* of those that can pass it on: a heap, whose timers never fire */
  struct list in_hub, in_moving;
  uint32_t fetches;
};

static uint64_t store_of(uint32_t host) {
  return host ? agent_of(host) : HUB_ID;
}

static bool is_there(struct hub *hub, uint64_t store) {
  return store == HUB_ID || hosts_has(hub, host_of(store));
}

static void order(struct hub *hub, uint64_t store, struct message *message) {
  message->to = store;
  message->from = HUB_ID;
  if (store != HUB_ID)
    node_tell(hub->node, message);
  else if (object_store_receive(hub->node, message) != COORD_OK)
    hub->node->broken = true;
}

/* With a `status`, those who wait there for the bulk object fail, with the thread's message. */
static void order_drop(struct hub *hub, uint64_t store, int64_t object, coord_status status,
                       bool lost) {
  struct message drop = {.type = MSG_DROP,
                         .status = (uint8_t)status,
                         .word = {[BULK_ID] = object, [BULK_LOST] = lost}};
  if (status != COORD_OK)
    message_name(&drop, coord_error_message());
  order(hub, store, &drop);
}

static void free_holder(struct object_ref *ref, struct holder *holder) {
  timer_stop(&ref->offers, &holder->offer);
  table_remove(&ref->by_object_store, &holder->entry);
  list_remove(&holder->node);
  free(holder);
}

static void drop_holders(struct object_ref *ref) {
  for (struct holder *holder; (holder = LIST_POP(&ref->holders, struct holder, node));) {
    order_drop(ref->hub, holder->store, ref->object, COORD_OK, false);
    free_holder(ref, holder);
  }
}

static void destroy_ref(struct blob *blob) {
  struct object_ref *ref = (struct object_ref *)blob;
  list_remove(&ref->in_hub);
  drop_holders(ref);
  value_drop(&ref->near);
  free(ref);
}

static struct object_ref *ref_in(const coord_value *value) {
  return value->blob && value->blob->destroy == destroy_ref ? (struct object_ref *)value->blob
                                                            : NULL;
}

static struct holder *add_holder(struct object_ref *ref, uint64_t store) {
  struct holder *holder = TABLE_NEW(&ref->by_object_store, &store, struct holder, store);
  if (holder)
    list_append(&ref->holders, &holder->node);
  return holder;
}

static struct holder *origin_of(const struct object_ref *ref) {
  return LIST_HEAD_OF(&ref->holders, struct holder, node);
}

static struct holder *holder_at(const struct object_ref *ref, uint64_t store) {
  return TABLE_FIND(&ref->by_object_store, &store, sizeof store, struct holder, entry);
}

static coord_status object_ref_take(struct hub *hub, struct message *message) {
  bool object = message->flags & FLAG_REF;
  uint32_t host = host_of(message->from);
  if (!object && !is_for_object_store(message))
    return COORD_OK;
  coord_value value = message->value[0];
  message->value[0] = (coord_value){0};
  if (!is_put(message))
    return FAIL(COORD_INVALID, "this request takes no bulk object");
  if (object && message->word[PUT_SIZE] <= 0)
    return FAIL(COORD_INVALID, "it named a bulk object that has no bytes");
  struct object_ref *ref = calloc(1, sizeof *ref);
  if (ref) {
    ref->blob = (struct blob){1, NULL, 1, destroy_ref};
    ref->hub = hub;
    list_append(&hub->all_refs, &ref->in_hub);
    ref->host = host;
    ref->object = object ? message->word[PUT_OBJECT] : 0;
    ref->size = object ? (uint64_t)message->word[PUT_SIZE] : value.size;
    message->value[0] = value_in(&ref->blob);
    message->flags |= FLAG_REF;
    if (!object)
      return value_keep(&ref->near, &value);
    if (add_holder(ref, store_of(host)))
      return COORD_OK;
  }
  if (object)
    order_drop(hub, store_of(host), message->word[PUT_OBJECT], COORD_OK, false);
  return FAIL_MEMORY();
}

static coord_status lost(void) {
  return FAIL(COORD_PEER_LOST,
              "the value was kept on the host of its writer, and that host is lost");
}

coord_status object_ref_check(struct hub *hub, const coord_value *value) {
  const struct object_ref *ref = ref_in(value);
  return ref && !value_present(&ref->near) && !hosts_has(hub, ref->host) ? lost() : COORD_OK;
}

static int64_t lag_from(const struct object_ref *ref, const struct holder *holder) {
  uint64_t buckets = (ref->size + BUCKET_BYTES - 1) / BUCKET_BYTES;
  return (int64_t)(holder->depth + holder->takers * buckets);
}

/* The hub passes nothing on. */
static void renew_offer(struct object_ref *ref, struct holder *holder) {
  if (holder->store != HUB_ID && holder != origin_of(ref))
    timer_start(&ref->offers, &holder->offer, lag_from(ref, holder), NULL);
}

static void leave_source(struct object_ref *ref, struct holder *holder) {
  assert(holder->source->takers > 0);
  holder->source->takers--;
  renew_offer(ref, holder->source);
}

static void order_fetch(struct object_ref *ref, struct holder *holder, struct holder *source) {
  struct message fetch = {.type = MSG_FETCH,
                          .word = {[BULK_ID] = ref->object,
                                   [BULK_SIZE] = (int64_t)ref->size,
                                   [BULK_SOURCE] = (int64_t)source->store,
                                   [BULK_RELAYED] = source != origin_of(ref)}};
  if (holder->source)
    leave_source(ref, holder);
  holder->source = source;
  holder->depth = source->depth + 1;
  source->takers++;
  renew_offer(ref, source);
  renew_offer(ref, holder);
  message_name(&fetch, hosts_address(ref->hub, host_of(source->store)));
  order(ref->hub, holder->store, &fetch);
}

/* Chooses the holder from which the taker would have the object soonest. That makes a chain for as
 * long as the bulk object has more buckets than the chain has hosts, and a tree of it after that.
 */
static struct holder *best_source(struct object_ref *ref, const struct holder *taker) {
  struct holder *origin = origin_of(ref);
  for (struct timer *offer; taker->store != HUB_ID && (offer = ref->offers.first);) {
    struct holder *best = CONTAINER(offer, struct holder, offer);
    if (is_there(ref->hub, best->store))
      return offer->deadline <= lag_from(ref, origin) ? best : origin;
    timer_stop(&ref->offers, offer);
  }
  return origin;
}

/* A value that the hub has becomes a bulk object when another host first wants it. */
static coord_status make_object(struct object_ref *ref) {
  struct hub *hub = ref->hub;
  uint64_t store = is_there(hub, store_of(ref->host)) ? store_of(ref->host) : HUB_ID;
  drop_holders(ref);
  if (!add_holder(ref, store))
    return FAIL_MEMORY();
  ref->object = bulk_object_id(hub->node);
  order(hub, store,
        &(struct message){
            .type = MSG_FETCH, .word = {[BULK_ID] = ref->object}, .value = {ref->near}});
  return COORD_OK;
}

static coord_status make_holder(struct object_ref *ref, uint64_t store) {
  if (value_present(&ref->near) && (!origin_of(ref) || !is_there(ref->hub, origin_of(ref)->store)))
    TRY(make_object(ref));
  if (holder_at(ref, store))
    return COORD_OK;
  struct holder *holder = add_holder(ref, store);
  if (!holder)
    return FAIL_MEMORY();
  if (!ref->fetches++) {
    blob_hold(&ref->blob);
    list_append(&ref->hub->moving, &ref->in_moving);
  }
  order_fetch(ref, holder, best_source(ref, holder));
  return COORD_OK;
}

/* Whether the hub has the value, and can send it to that host's readers as it is. */
static bool is_at_hand(const struct object_ref *ref, uint64_t store) {
  const struct link *link = node_link(ref->hub->node, store);
  return value_present(&ref->near) && (store == HUB_ID || !link || link->shared);
}

bool object_ref_is_away(struct hub *hub, const coord_value *value, uint64_t reader) {
  const struct object_ref *ref = ref_in(value);
  uint64_t store = store_of(host_of(reader));
  if (!ref || is_at_hand(ref, store))
    return false;
  const struct holder *holder = holder_at(ref, store);
  return !holder || holder->source;
}

static void object_refs_recall(struct hub *hub, const struct message *request,
                               coord_status status) {
  uint64_t store = store_of(host_of(request->from));
  if (!list_empty(&hub->moving) && is_there(hub, store))
    order(hub, store,
          &(struct message){.type = MSG_RECALL,
                            .status = (uint8_t)status,
                            .id = request->id,
                            .word = {[RECALL_READER] = (int64_t)request->from}});
}

static void object_ref_send(struct hub *hub, struct message *reply) {
  struct node *node = hub->node;
  struct object_ref *ref = ref_in(&reply->value[0]);
  if (!ref) {
    node_tell(node, reply);
    return;
  }
  struct message sent = *reply;
  uint64_t store = store_of(host_of(reply->to));
  struct link *link = node_link(node, store);
  sent.value[0] = ref->near;
  if (is_at_hand(ref, store)) {
    node_tell(node, &sent);
    return;
  }
  if (!is_there(hub, store))
    return;
  if (make_holder(ref, store) != COORD_OK) {
    object_store_refuse(node, reply, COORD_LIMIT, coord_error_message(), false);
    return;
  }
  sent.value[0] = (coord_value){0};
  sent.flags |= FLAG_REF;
  batch_send(node);
  sent.word[PUT_OBJECT] = ref->object;
  if (store == HUB_ID)
    object_store_deliver(node, &sent);
  else if (link_send(node, link, &sent) != COORD_OK)
    node_break(node, link, NULL);
}

static void end_fetch(struct object_ref *ref, struct holder *holder) {
  if (!holder->source)
    return;
  leave_source(ref, holder);
  holder->source = NULL;
  holder->depth = 0;
  renew_offer(ref, holder);
  assert(ref->fetches > 0 && list_linked(&ref->in_moving));
  ref->fetches--;
}

/* This may free the object ref. */
static void release_if_at_rest(struct object_ref *ref) {
  if (ref->fetches)
    return;
  list_remove(&ref->in_moving);
  blob_drop(&ref->blob);
}

static struct holder *upstream_of(const struct object_ref *ref, const struct holder *source) {
  return source->source ? source->source : origin_of(ref);
}

/* Not for the origin. Those who fetch from it go on from its own source. */
static void remove_holder(struct object_ref *ref, struct holder *gone) {
  LIST_EACH (struct holder, holder, &ref->holders, node)
    if (holder->source == gone)
      order_fetch(ref, holder, upstream_of(ref, gone));
  end_fetch(ref, gone);
  free_holder(ref, gone);
}

static void give_up(struct object_ref *ref, struct holder *holder, coord_status status) {
  order_drop(ref->hub, holder->store, ref->object, status, false);
  remove_holder(ref, holder);
}

static void take_report(struct object_ref *ref, struct holder *holder,
                        const struct message *report) {
  int64_t outcome = report->word[BULK_OUTCOME];
  if (outcome == FETCH_DONE) {
    end_fetch(ref, holder);
  } else if (outcome == FETCH_FAILED) {
    give_up(ref, holder, FAIL(COORD_LIMIT, "%.*s", NAME_OF(report)));
  } else if (holder->source->store != (uint64_t)report->word[BULK_SOURCE]) {
    return; /* it has been sent elsewhere since */
  } else if (holder->source != origin_of(ref)) {
    order_fetch(ref, holder, upstream_of(ref, holder->source));
  } else if (outcome == FETCH_OUT_OF_REACH) {
    give_up(ref, holder,
            FAIL(COORD_PEER_LOST, "the value is kept on the host of its writer, and %.*s",
                 NAME_OF(report)));
  } else if (!holder->was_cut) {
    holder->was_cut = true;
    order_fetch(ref, holder, holder->source);
  } else {
    give_up(ref, holder,
            FAIL(COORD_PEER_LOST, "the value is kept on the host of its writer, and that host is "
                                  "lost or cannot be reached from this one"));
  }
}

static void object_ref_fetched(struct hub *hub, const struct message *report) {
  LIST_EACH (struct object_ref, ref, &hub->moving, in_moving) {
    struct holder *holder =
        ref->object == report->word[BULK_ID] ? holder_at(ref, report->from) : NULL;
    if (holder && holder->source) {
      take_report(ref, holder, report);
      release_if_at_rest(ref);
      return;
    }
  }
}

static void fail_fetches(struct object_ref *ref) {
  LIST_EACH (struct holder, holder, &ref->holders, node) {
    if (holder->source)
      order_drop(ref->hub, holder->store, ref->object, lost(), !value_present(&ref->near));
    end_fetch(ref, holder);
  }
}

static void object_refs_cut(struct hub *hub, uint32_t host) {
  LIST_EACH (struct object_ref, ref, &hub->moving, in_moving) {
    struct holder *gone = holder_at(ref, agent_of(host));
    if (gone == origin_of(ref))
      fail_fetches(ref);
    else if (gone)
      remove_holder(ref, gone);
    release_if_at_rest(ref);
  }
}

static void move_origin(struct object_ref *ref, struct holder *holder) {
  timer_stop(&ref->offers, &holder->offer);
  list_remove(&holder->node);
  list_insert_after(&ref->holders, &holder->node);
  ref->host = host_of(holder->store);
  ref->is_leaving = false;
}

/* The origin changes only while nobody fetches. A copy that fails is not tried again. */
static coord_status object_refs_evacuate(struct hub *hub, uint32_t host, uint32_t to,
                                         int64_t *moving) {
  if (!hosts_has(hub, host) || !hosts_has(hub, to))
    return COORD_OK;
  LIST_EACH (struct object_ref, ref, &hub->all_refs, in_hub) {
    if (ref->host != host || value_present(&ref->near))
      continue;
    if (!ref->is_leaving)
      TRY(make_holder(ref, agent_of(to)));
    ref->is_leaving = true;
    struct holder *holder = holder_at(ref, agent_of(to));
    if (holder && ref->fetches)
      ++*moving;
    else if (holder)
      move_origin(ref, holder);
  }
  return COORD_OK;
}

static void object_refs_free(struct hub *hub) {
  for (struct object_ref *ref; (ref = LIST_POP(&hub->moving, struct object_ref, in_moving));)
    blob_drop(&ref->blob);
}

const struct object_refs object_refs = {.take = object_ref_take,
                                        .check = object_ref_check,
                                        .send = object_ref_send,
                                        .recall = object_refs_recall,
                                        .fetched = object_ref_fetched,
                                        .host_lost = object_refs_cut,
                                        .evacuate = object_refs_evacuate,
                                        .free = object_refs_free};
