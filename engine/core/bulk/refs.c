#include "core/bulk/refs.h"

#include "core/node/channel/channel.h"
#include "core/node/batch.h"
#include "core/bulk/object_store.h"
#include "core/hub/hosts.h"

#include <stdlib.h>

struct holder {
  struct list node;
  struct entry entry;
  struct timer offer; /* its deadline is how many buckets a new taker from it would be behind */
  uint64_t depot;
  struct holder *source; /* NULL once it has the whole parcel */
  uint64_t depth;        /* how many buckets it is behind one who has */
  uint32_t takers;
  bool was_cut;
};

struct claim {
  struct blob blob;
  struct hub *hub;
  uint32_t host; /* the writer's */
  int64_t parcel;
  uint64_t size;
  coord_value near;    /* the value itself, if its writer shares memory with the hub */
  struct list holders; /* the first is the origin */
  struct table by_depot;
  struct timers offers; /* of those that can pass it on: a heap, whose timers never fire */
  struct list in_moving;
  uint32_t fetches;
};

static uint64_t depot_of(uint32_t host) {
  return host ? agent_of(host) : HUB_ID;
}

static bool is_there(struct hub *hub, uint64_t depot) {
  return depot == HUB_ID || hosts_has(hub, host_of(depot));
}

static void order(struct hub *hub, uint64_t depot, struct message *message) {
  message->to = depot;
  message->from = HUB_ID;
  if (depot != HUB_ID)
    node_tell(hub->node, message);
  else if (depot_receive(hub->node, message) != COORD_OK)
    hub->node->broken = true;
}

/* With a `status`, those who wait there for the parcel fail, with the thread's message. */
static void order_drop(struct hub *hub, uint64_t depot, int64_t parcel, coord_status status,
                       bool lost) {
  struct message drop = {.type = MSG_DROP,
                         .status = (uint8_t)status,
                         .word = {[PARCEL_ID] = parcel, [PARCEL_LOST] = lost}};
  if (status != COORD_OK)
    message_name(&drop, coord_error_message());
  order(hub, depot, &drop);
}

static void free_holder(struct claim *claim, struct holder *holder) {
  timer_stop(&claim->offers, &holder->offer);
  table_remove(&claim->by_depot, &holder->entry);
  list_remove(&holder->node);
  free(holder);
}

static void drop_holders(struct claim *claim) {
  for (struct holder *holder; (holder = LIST_POP(&claim->holders, struct holder, node));) {
    order_drop(claim->hub, holder->depot, claim->parcel, COORD_OK, false);
    free_holder(claim, holder);
  }
}

static void destroy_claim(struct blob *blob) {
  struct claim *claim = (struct claim *)blob;
  drop_holders(claim);
  value_drop(&claim->near);
  free(claim);
}

static struct claim *claim_in(const coord_value *value) {
  return value->blob && value->blob->destroy == destroy_claim ? (struct claim *)value->blob : NULL;
}

static struct holder *add_holder(struct claim *claim, uint64_t depot) {
  struct holder *holder = calloc(1, sizeof *holder);
  if (holder)
    holder->depot = depot;
  if (!holder || table_add(&claim->by_depot, &holder->entry, &holder->depot, sizeof depot)) {
    free(holder);
    return NULL;
  }
  list_append(&claim->holders, &holder->node);
  return holder;
}

static struct holder *origin_of(const struct claim *claim) {
  return LIST_HEAD_OF(&claim->holders, struct holder, node);
}

static struct holder *holder_at(const struct claim *claim, uint64_t depot) {
  return TABLE_FIND(&claim->by_depot, &depot, sizeof depot, struct holder, entry);
}

coord_status claim_take(struct hub *hub, struct message *message) {
  bool parcel = message->flags & FLAG_CLAIM;
  uint32_t host = host_of(message->from);
  if (!parcel && !is_for_a_depot(message))
    return COORD_OK;
  coord_value value = message->value[0];
  message->value[0] = (coord_value){0};
  if (!is_put(message))
    return FAIL(COORD_INVALID, "this request takes no parcel");
  struct claim *claim = calloc(1, sizeof *claim);
  if (claim) {
    claim->blob = (struct blob){1, NULL, 1, destroy_claim};
    claim->hub = hub;
    claim->host = host;
    claim->parcel = parcel ? message->word[PUT_PARCEL] : 0;
    claim->size = parcel ? (uint64_t)message->word[PUT_SIZE] : value.size;
    message->value[0] = value_in(&claim->blob);
    message->flags |= FLAG_CLAIM;
    if (!parcel)
      return value_keep(&claim->near, &value);
    if (add_holder(claim, depot_of(host)))
      return COORD_OK;
  }
  if (parcel)
    order_drop(hub, depot_of(host), message->word[PUT_PARCEL], COORD_OK, false);
  return FAIL_MEMORY();
}

static coord_status lost(void) {
  return FAIL(COORD_PEER_LOST,
              "the value was kept on the host of its writer, and that host is lost");
}

coord_status claim_check(struct hub *hub, const coord_value *value) {
  const struct claim *claim = claim_in(value);
  return claim && !value_present(&claim->near) && !hosts_has(hub, claim->host) ? lost() : COORD_OK;
}

static int64_t lag_from(const struct claim *claim, const struct holder *holder) {
  uint64_t buckets = (claim->size + BUCKET_BYTES - 1) / BUCKET_BYTES;
  return (int64_t)(holder->depth + holder->takers * buckets);
}

/* The hub passes nothing on. */
static void renew_offer(struct claim *claim, struct holder *holder) {
  if (holder->depot != HUB_ID && holder != origin_of(claim))
    timer_start(&claim->offers, &holder->offer, lag_from(claim, holder), NULL);
}

static void leave_source(struct claim *claim, struct holder *holder) {
  holder->source->takers--;
  renew_offer(claim, holder->source);
}

static void order_fetch(struct claim *claim, struct holder *holder, struct holder *source) {
  struct message fetch = {.type = MSG_FETCH,
                          .word = {[PARCEL_ID] = claim->parcel,
                                   [PARCEL_SIZE] = (int64_t)claim->size,
                                   [PARCEL_SOURCE] = (int64_t)source->depot,
                                   [PARCEL_RELAYED] = source != origin_of(claim)}};
  if (holder->source)
    leave_source(claim, holder);
  holder->source = source;
  holder->depth = source->depth + 1;
  source->takers++;
  renew_offer(claim, source);
  renew_offer(claim, holder);
  message_name(&fetch, hosts_address(claim->hub, host_of(source->depot)));
  order(claim->hub, holder->depot, &fetch);
}

/* Whoever would be done with it first. That makes a chain for as long as the parcel has more
 * buckets than the chain has hosts, and a tree of it after that. */
static struct holder *best_source(struct claim *claim, const struct holder *taker) {
  struct holder *origin = origin_of(claim);
  for (struct timer *offer; taker->depot != HUB_ID && (offer = claim->offers.first);) {
    struct holder *best = CONTAINER(offer, struct holder, offer);
    if (is_there(claim->hub, best->depot))
      return offer->deadline <= lag_from(claim, origin) ? best : origin;
    timer_stop(&claim->offers, offer);
  }
  return origin;
}

/* A value that the hub has becomes a parcel when another host first wants it. */
static coord_status make_parcel(struct claim *claim) {
  struct hub *hub = claim->hub;
  uint64_t depot = is_there(hub, depot_of(claim->host)) ? depot_of(claim->host) : HUB_ID;
  drop_holders(claim);
  if (!add_holder(claim, depot))
    return FAIL_MEMORY();
  claim->parcel = parcel_id(hub->node);
  order(hub, depot,
        &(struct message){
            .type = MSG_FETCH, .word = {[PARCEL_ID] = claim->parcel}, .value = {claim->near}});
  return COORD_OK;
}

static coord_status make_holder(struct claim *claim, uint64_t depot) {
  if (value_present(&claim->near) &&
      (!origin_of(claim) || !is_there(claim->hub, origin_of(claim)->depot)))
    TRY(make_parcel(claim));
  if (holder_at(claim, depot))
    return COORD_OK;
  struct holder *holder = add_holder(claim, depot);
  if (!holder)
    return FAIL_MEMORY();
  if (!claim->fetches++) {
    blob_hold(&claim->blob);
    list_append(&claim->hub->moving, &claim->in_moving);
  }
  order_fetch(claim, holder, best_source(claim, holder));
  return COORD_OK;
}

/* Whether the hub has the value, and can send it to that host's readers as it is. */
static bool is_at_hand(const struct claim *claim, uint64_t depot) {
  const struct link *link = node_link(claim->hub->node, depot);
  return value_present(&claim->near) && (depot == HUB_ID || !link || link->shared);
}

bool claim_is_away(struct hub *hub, const coord_value *value, uint64_t reader) {
  const struct claim *claim = claim_in(value);
  uint64_t depot = depot_of(host_of(reader));
  if (!claim || is_at_hand(claim, depot))
    return false;
  const struct holder *holder = holder_at(claim, depot);
  return !holder || holder->source;
}

void claims_recall(struct hub *hub, const struct message *request, coord_status status) {
  uint64_t depot = depot_of(host_of(request->from));
  if (!list_empty(&hub->moving) && is_there(hub, depot))
    order(hub, depot,
          &(struct message){.type = MSG_RECALL,
                            .status = (uint8_t)status,
                            .id = request->id,
                            .word = {(int64_t)request->from}});
}

void claim_send(struct hub *hub, struct message *reply) {
  struct node *node = hub->node;
  struct claim *claim = claim_in(&reply->value[0]);
  if (!claim) {
    node_tell(node, reply);
    return;
  }
  struct message sent = *reply;
  uint64_t depot = depot_of(host_of(reply->to));
  struct link *link = node_link(node, depot);
  sent.value[0] = claim->near;
  if (is_at_hand(claim, depot)) {
    node_tell(node, &sent);
    return;
  }
  if (!is_there(hub, depot))
    return;
  if (make_holder(claim, depot) != COORD_OK) {
    depot_refuse(node, reply, COORD_LIMIT, coord_error_message(), false);
    return;
  }
  sent.value[0] = (coord_value){0};
  sent.flags |= FLAG_CLAIM;
  convoy_send(node);
  sent.word[PUT_PARCEL] = claim->parcel;
  if (depot == HUB_ID)
    depot_deliver(node, &sent);
  else if (link_send(node, link, &sent) != COORD_OK)
    node_break(node, link, NULL);
}

static void end_fetch(struct claim *claim, struct holder *holder) {
  if (!holder->source)
    return;
  leave_source(claim, holder);
  holder->source = NULL;
  holder->depth = 0;
  renew_offer(claim, holder);
  claim->fetches--;
}

/* This may free the claim. */
static void release_if_at_rest(struct claim *claim) {
  if (claim->fetches)
    return;
  list_remove(&claim->in_moving);
  blob_drop(&claim->blob);
}

static struct holder *upstream_of(const struct claim *claim, const struct holder *source) {
  return source->source ? source->source : origin_of(claim);
}

/* Not for the origin. Those who fetch from it go on from its own source. */
static void remove_holder(struct claim *claim, struct holder *gone) {
  LIST_EACH (struct holder, holder, &claim->holders, node)
    if (holder->source == gone)
      order_fetch(claim, holder, upstream_of(claim, gone));
  end_fetch(claim, gone);
  free_holder(claim, gone);
}

static void give_up(struct claim *claim, struct holder *holder, coord_status status) {
  order_drop(claim->hub, holder->depot, claim->parcel, status, false);
  remove_holder(claim, holder);
}

static void take_report(struct claim *claim, struct holder *holder, const struct message *report) {
  int64_t outcome = report->word[PARCEL_OUTCOME];
  if (outcome == FETCH_DONE) {
    end_fetch(claim, holder);
  } else if (outcome == FETCH_FAILED) {
    give_up(claim, holder, FAIL(COORD_LIMIT, "%.*s", NAME_OF(report)));
  } else if (holder->source->depot != (uint64_t)report->word[PARCEL_SOURCE]) {
    return; /* it has been sent elsewhere since */
  } else if (holder->source != origin_of(claim)) {
    order_fetch(claim, holder, upstream_of(claim, holder->source));
  } else if (outcome == FETCH_OUT_OF_REACH) {
    give_up(claim, holder,
            FAIL(COORD_PEER_LOST, "the value is kept on the host of its writer, and %.*s",
                 NAME_OF(report)));
  } else if (!holder->was_cut) {
    holder->was_cut = true;
    order_fetch(claim, holder, holder->source);
  } else {
    give_up(claim, holder,
            FAIL(COORD_PEER_LOST, "the value is kept on the host of its writer, and that host is "
                                  "lost or cannot be reached from this one"));
  }
}

void claim_fetched(struct hub *hub, const struct message *report) {
  LIST_EACH (struct claim, claim, &hub->moving, in_moving) {
    struct holder *holder =
        claim->parcel == report->word[PARCEL_ID] ? holder_at(claim, report->from) : NULL;
    if (holder && holder->source) {
      take_report(claim, holder, report);
      release_if_at_rest(claim);
      return;
    }
  }
}

static void fail_fetches(struct claim *claim) {
  LIST_EACH (struct holder, holder, &claim->holders, node) {
    if (holder->source)
      order_drop(claim->hub, holder->depot, claim->parcel, lost(), !value_present(&claim->near));
    end_fetch(claim, holder);
  }
}

void claims_cut(struct hub *hub, uint32_t host) {
  LIST_EACH (struct claim, claim, &hub->moving, in_moving) {
    struct holder *gone = holder_at(claim, agent_of(host));
    if (gone == origin_of(claim))
      fail_fetches(claim);
    else if (gone)
      remove_holder(claim, gone);
    release_if_at_rest(claim);
  }
}

void claims_free(struct hub *hub) {
  for (struct claim *claim; (claim = LIST_POP(&hub->moving, struct claim, in_moving));)
    blob_drop(&claim->blob);
}
