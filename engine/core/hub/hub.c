#include "core/hub/hub.h"

#include "base/limits.h"
#include "core/bulk/refs.h"
#include "core/hub/control.h"
#include "core/hub/hosts.h"
#include "core/hub/namespace.h"
#include "core/hub/objects.h"
#include "core/hub/outages.h"
#include "core/hub/roster.h"
#include "core/hub/selector.h"
#include "core/hub/worker_requests.h"
#include "core/node/batch.h"
#include "core/primitives/barrier/hub.h"
#include "core/primitives/buffer.h"
#include "core/primitives/counters.h"
#include "core/primitives/flags.h"
#include "core/primitives/gossip/hub.h"
#include "core/primitives/params/params.h"
#include "core/primitives/queue.h"
#include "core/primitives/store/store.h"
#include "core/primitives/store/watch.h"
#include "core/primitives/team/hub.h"

#include <stdio.h>
#include <stdlib.h>

/* Enough for the members of a large barrier. */
enum { MOST_SPARES = 1 << 14 };

struct wait_queue {
  struct entry entry;
  struct list requests;
  struct timers *levels; /* see `request_wait_for_level` */
  struct timer level;
  char key[]; /* the scope, then the key */
};

const struct handlers *handlers_of(enum family family) {
  static const struct handlers *const families[FAMILY_COUNT] = {
      [FAMILY_OBJECT] = &object_handlers,   [FAMILY_BARRIER] = &barrier_handlers,
      [FAMILY_FLAGS] = &flags_handlers,     [FAMILY_COUNTERS] = &counters_handlers,
      [FAMILY_BUFFER] = &buffer_handlers,   [FAMILY_QUEUE] = &queue_handlers,
      [FAMILY_WATCH] = &watch_handlers,     [FAMILY_GOSSIP] = &gossip_handlers,
      [FAMILY_STORE] = &store_handlers,     [FAMILY_WORKER] = &worker_handlers,
      [FAMILY_CONTROL] = &control_handlers, [FAMILY_TEAM] = &team_handlers,
      [FAMILY_PARAMS] = &params_handlers};
  return families[family];
}

static const struct handlers *handlers_for(const struct request *request) {
  enum opcode code = request->message.type;
  return handlers_of(operation_opens(code) ? FAMILY_OBJECT : operations[code].family);
}

static struct wait_queue *find_wait_queue(struct hub *hub, uint64_t scope, const void *key,
                                          size_t size) {
  char whole[sizeof scope + MAX_NAME];
  if (!hub->wait_queues.head)
    return NULL;
  memcpy(whole, &scope, sizeof scope);
  if (size)
    memcpy(whole + sizeof scope, key, size);
  return TABLE_FIND(&hub->wait_queues, whole, sizeof scope + size, struct wait_queue, entry);
}

static void free_wait_queue(struct hub *hub, struct wait_queue *wait_queue) {
  timer_stop(wait_queue->levels, &wait_queue->level);
  table_remove(&hub->wait_queues, &wait_queue->entry);
  free(wait_queue);
}

static void leave_wait_queue(struct request *request) {
  struct wait_queue *wait_queue = request->wait_queue;
  request->wait_queue = NULL;
  list_remove(&request->in_wait_queue);
  list_remove(&request->in_awaited);
  if (wait_queue && list_empty(&wait_queue->requests))
    free_wait_queue(request->hub, wait_queue);
}

coord_status request_wait(struct request *request, uint64_t scope, const void *key, size_t size) {
  struct hub *hub = request->hub;
  struct wait_queue *wait_queue = find_wait_queue(hub, scope, key, size);
  if (!wait_queue) {
    wait_queue = calloc(1, sizeof *wait_queue + sizeof scope + size);
    if (!wait_queue)
      return FAIL_MEMORY();
    memcpy(wait_queue->key, &scope, sizeof scope);
    if (size)
      memcpy(wait_queue->key + sizeof scope, key, size);
    if (table_add(&hub->wait_queues, &wait_queue->entry, wait_queue->key, sizeof scope + size) !=
        COORD_OK) {
      free(wait_queue);
      return COORD_LIMIT;
    }
  }
  request->wait_queue = wait_queue;
  return WAITING;
}

void request_wake(struct request *request) {
  leave_wait_queue(request);
  list_append(&request->hub->woken, &request->in_wait_queue);
}

static void wake_wait_queue(struct hub *hub, struct wait_queue *wait_queue) {
  for (struct request *request;
       (request = LIST_POP(&wait_queue->requests, struct request, in_wait_queue));) {
    request->wait_queue = NULL;
    request_wake(request);
  }
  free_wait_queue(hub, wait_queue);
}

void hub_wake(struct hub *hub, uint64_t scope, const void *key, size_t size) {
  struct wait_queue *wait_queue = find_wait_queue(hub, scope, key, size);
  if (wait_queue)
    wake_wait_queue(hub, wait_queue);
}

static void level_reached(struct timer *level) {
  struct wait_queue *wait_queue = CONTAINER(level, struct wait_queue, level);
  wake_wait_queue(CONTAINER(wait_queue->requests.next, struct request, in_wait_queue)->hub,
                  wait_queue);
}

coord_status request_wait_for_level(struct request *request, struct timers *levels, int64_t level) {
  coord_status status = request_wait(request, request->object->id, &level, sizeof level);
  if (status == WAITING && !request->wait_queue->levels) {
    request->wait_queue->levels = levels;
    timer_start(levels, &request->wait_queue->level, level, level_reached);
  }
  return status;
}

void hub_wake_first(struct hub *hub, uint64_t scope, const void *key, size_t size) {
  struct wait_queue *wait_queue = find_wait_queue(hub, scope, key, size);
  struct request *first =
      wait_queue ? LIST_HEAD_OF(&wait_queue->requests, struct request, in_wait_queue) : NULL;
  if (first)
    request_wake(first);
}

coord_value *reply_value(struct hub *hub) {
  coord_value_clear(&hub->scratch);
  if (!hub->reply.value[0].draft)
    value_drop(&hub->reply.value[0]);
  hub->reply.value[0] = hub->scratch;
  hub->draft.envelope = true;
  return &hub->scratch;
}

static void clear_reply(struct hub *hub) {
  struct message reply = hub->reply;
  hub->reply = (struct message){0};
  for (int i = 0; i < MESSAGE_VALUES; i++) {
    if (reply.value[i].draft)
      coord_value_clear(&hub->scratch);
    else if (reply.value[i].blob)
      value_drop(&reply.value[i]);
  }
  if (hub->spent)
    owned_message_free(hub->spent);
  hub->spent = NULL;
}

void reply_with_owned(struct hub *hub, struct owned_message *owned) {
  list_remove(&owned->node);
  hub->spent = owned;
  hub->reply = owned->message;
  memset(owned->message.value, 0, sizeof owned->message.value);
}

static void answer(struct hub *hub, const struct message *asked, coord_status status) {
  struct message *reply = &hub->reply;
  if (status == COORD_OK)
    status = value_check(&reply->value[0]);
  if (status == COORD_OK)
    status = object_ref_check(hub, &reply->value[0]);
  if (status != COORD_OK) {
    char text[ERROR_TEXT_MAX];
    (void)snprintf(text, sizeof text, "%s", coord_error_message());
    if (!reply->value[0].draft || !hub->draft.complete || hub->draft.failure != COORD_OK)
      clear_reply(hub);
    error_format("%s", text);
    message_name(reply, coord_error_message());
  }
  reply->type = MSG_REPLY;
  reply->status = (uint8_t)status;
  reply->flags = 0;
  reply->from = HUB_ID;
  reply->to = asked->from;
  reply->id = asked->id;
  if (!(asked->flags & FLAG_QUIET))
    object_ref_send(hub, reply);
  if (asked->flags & (FLAG_TRY | FLAG_STOPPED) && reply->value[0].blob)
    object_refs_recall(hub, asked, asked->flags & FLAG_TRY ? COORD_TIMEOUT : COORD_STOPPED);
  clear_reply(hub);
}

void request_describe(struct request *request, char *text, size_t size) {
  const struct handlers *handlers = handlers_for(request);
  text[0] = '\0';
  if (handlers->describe)
    handlers->describe(request, text, size);
}

coord_status request_missing(struct request *request, struct workers *workers) {
  const struct handlers *handlers = handlers_for(request);
  if (handlers->missing)
    return handlers->missing(request, workers);
  const coord_value *from = &request->message.value[SLOT_FROM];
  if (!value_present(from))
    return COORD_OK;
  TRY(selector_resolve(request->hub, from, workers));
  uint32_t kept = 0;
  for (uint32_t i = 0; i < workers->count; i++)
    if (workers->at[i] != request->worker && workers->at[i]->state != WORKER_RETIRED)
      workers->at[kept++] = workers->at[i];
  workers->count = kept;
  return COORD_OK;
}

coord_status request_lost(struct request *request, const struct worker *worker) {
  char what[ERROR_TEXT_MAX / 2];
  request_describe(request, what, sizeof what);
  coord_value *details = reply_value(request->hub);
  (void)coord_value_add_map(details, 1);
  (void)value_add_text(details, "worker");
  (void)value_add_text(details, worker->name);
  return FAIL(COORD_PEER_LOST, "%s %s while %s was waiting for %s", worker->name,
              worker->ending ? worker->ending : "ended", request->worker->name, what);
}

/* Fails a request that would go on waiting. */
static coord_status give_up(struct request *request, coord_status status) {
  char what[ERROR_TEXT_MAX / 2];
  char names[ERROR_TEXT_MAX / 4] = "";
  struct workers missing = {0};
  if (!request->since)
    request->since = node_now(request->hub->node);
  request_describe(request, what, sizeof what);
  if (status == COORD_TIMEOUT && request_missing(request, &missing) == COORD_OK) {
    coord_value *details = reply_value(request->hub);
    (void)coord_value_add_map(details, 1);
    (void)value_add_text(details, "missing");
    (void)workers_write(&missing, details);
    workers_text(&missing, names, sizeof names);
  }
  free(missing.at);
  return FAIL(status, "%s while waiting for %s%s%s", withdrawal_phrase(status), what,
              names[0] ? "; missing: " : "", names);
}

/* A wait with `from` watches one of those workers that has not ended, and is run again if it does.
 */
static coord_status find_awaited(struct request *request, struct worker **awaited) {
  const coord_value *from = &request->message.value[SLOT_FROM];
  struct workers workers = {0};
  struct worker *ended = NULL;
  if (!value_present(from) || operation_opens(request->message.type))
    return COORD_OK;
  coord_status status = selector_resolve(request->hub, from, &workers);
  for (uint32_t i = workers.count; i-- && !*awaited;) {
    struct worker *worker = workers.at[i];
    if (worker->state == WORKER_RETIRED)
      ended = !ended || worker->failed ? worker : ended;
    else if (worker != request->worker)
      *awaited = worker;
  }
  free(workers.at);
  return status == COORD_OK && ended && !*awaited ? request_lost(request, ended) : status;
}

/* Moves a request from the stack to the heap, the first time it waits. */
static coord_status keep_request(struct request **request) {
  struct request *kept = LIST_POP(&(*request)->hub->spare_requests, struct request, in_hub);
  (*request)->hub->spares -= kept != NULL;
  if (!kept && !(kept = malloc(sizeof *kept)))
    return FAIL_MEMORY();
  *kept = **request;
  kept->key[0] = kept->message.from;
  kept->key[1] = kept->message.id;
  coord_status status = message_keep(&kept->message, &(*request)->message);
  if (status != COORD_OK) {
    free(kept);
    return status;
  }
  list_append(&kept->hub->unindexed, &kept->in_hub);
  kept->since = node_now(kept->hub->node);
  list_append(&kept->worker->requests, &kept->in_worker);
  if (kept->object)
    list_append(&kept->object->requests, &kept->in_object);
  *request = kept;
  return COORD_OK;
}

static void free_request(struct request *request) {
  leave_wait_queue(request);
  list_remove(&request->in_worker);
  list_remove(&request->in_object);
  if (list_linked(&request->in_hub))
    list_remove(&request->in_hub);
  else
    table_remove(&request->hub->requests, &request->entry);
  message_drop(&request->message);
  if (request->hub->spares == MOST_SPARES) {
    free(request);
    return;
  }
  request->hub->spares++;
  list_insert_after(&request->hub->spare_requests, &request->in_hub);
}

static void withdraw(struct request *request) {
  leave_wait_queue(request);
  if (handlers_for(request)->withdraw && request->object)
    handlers_for(request)->withdraw(request);
}

void request_abandon(struct request *request) {
  withdraw(request);
  free_request(request);
}

static coord_status park(struct request *request, bool kept) {
  struct worker *awaited = NULL;
  TRY(find_awaited(request, &awaited));
  if (request->message.flags & (FLAG_TRY | FLAG_STOPPED | FLAG_QUIET) && !request->committed)
    return give_up(request, request->message.flags & FLAG_STOPPED ? COORD_STOPPED : COORD_TIMEOUT);
  if (!kept)
    TRY(keep_request(&request));
  list_append(&request->wait_queue->requests, &request->in_wait_queue);
  if (awaited)
    list_append(&awaited->awaited_by, &request->in_awaited);
  return WAITING;
}

static coord_status handle(struct request *request) {
  const struct operation *operation = &operations[request->message.type];
  if (operation->family == FAMILY_CONTROL && request->message.from != HUB_ID)
    return FAIL(COORD_DENIED, "only the coordinator may control the run directly");
  if (operation->public.method)
    TRY(object_find(request));
  return handlers_for(request)->handle(request);
}

static void run(struct request *request, bool kept) {
  coord_status status = handle(request);
  if (status == WAITING) {
    status = park(request, kept);
    if (status == WAITING)
      return;
    withdraw(request);
  }
  if (kept && request->message.type != OP_WORKER_ATTACH)
    request->hub->reply.worker = request->hub->actor;
  answer(request->hub, &request->message, status);
  if (kept)
    free_request(request);
}

void hub_settle(struct hub *hub) {
  if (list_empty(&hub->woken))
    return;
  hub->settling = true;
  for (struct request *request; (request = LIST_POP(&hub->woken, struct request, in_wait_queue));)
    run(request, true);
  hub->settling = false;
  batch_send(hub->node);
}

void request_fail(struct request *request, coord_status status) {
  withdraw(request);
  answer(request->hub, &request->message, status);
  free_request(request);
}

coord_status hub_index_requests(struct hub *hub) {
  LIST_EACH (struct request, request, &hub->unindexed, in_hub) {
    TRY(table_add(&hub->requests, &request->entry, request->key, sizeof request->key));
    list_remove(&request->in_hub);
  }
  return COORD_OK;
}

struct request *hub_find_request(struct hub *hub, const uint64_t key[2]) {
  (void)hub_index_requests(hub);
  LIST_EACH (struct request, request, &hub->unindexed, in_hub)
    if (request->key[0] == key[0] && request->key[1] == key[1])
      return request;
  return TABLE_FIND(&hub->requests, key, 2 * sizeof *key, struct request, entry);
}

static void cancel(struct hub *hub, const struct message *message) {
  struct request *request = hub_find_request(hub, (uint64_t[]){message->from, message->id});
  coord_status status = message->status ? message->status : COORD_CANCELLED;
  if (!request)
    object_refs_recall(hub, message, status);
  else if (!request->committed)
    request_fail(request, give_up(request, status));
}

static coord_status take_request(struct hub *hub, const struct message *message) {
  struct request request = {.hub = hub, .message = *message};
  char full_name[MAX_NAME];
  if (operations[message->type].family == FAMILY_NONE)
    return FAIL(COORD_INVALID, "it sent a request that is not for the coordinator");
  coord_status status = object_ref_take(hub, &request.message);
  if (status == COORD_OK && message->type != OP_WORKER_ATTACH)
    status = roster_identify(hub, message, &request.worker);
  hub->actor = request.worker ? request.worker->id + 1 : 0;
  if (status == COORD_OK && request.worker)
    status = namespace_apply(&request, full_name);
  if (status == COORD_OK)
    run(&request, false);
  else
    answer(hub, message, status);
  if (request.message.flags & FLAG_REF)
    value_drop(&request.message.value[0]);
  return COORD_OK;
}

coord_status hub_receive(struct hub *hub, struct message *message) {
  coord_status status = COORD_OK;
  if (message->type < OP_COUNT)
    status = take_request(hub, message);
  else if (message->type == MSG_CANCEL)
    cancel(hub, message);
  else if (message->type == MSG_FETCHED)
    object_ref_fetched(hub, message);
  else if (message->type == MSG_OUTAGE)
    status = outages_receive(hub, message);
  else
    status = hosts_receive(hub, message);
  hub_settle(hub);
  hub->actor = 0;
  return status;
}

coord_status hub_new(struct node *node) {
  struct hub *hub = calloc(1, sizeof *hub);
  if (!hub)
    return FAIL_MEMORY();
  hub->node = node;
  node->hub = hub;
  node->id = HUB_ID;
  value_begin(&hub->scratch, &hub->draft);
  TRY(hosts_new(hub));
  TRY(store_new(hub));
  return roster_new(hub);
}

void hub_free(struct hub *hub) {
  if (!hub)
    return;
  TABLE_EACH (struct request, request, &hub->requests, entry)
    free_request(request);
  LIST_EACH (struct request, request, &hub->unindexed, in_hub)
    free_request(request);
  objects_destroy_all(hub);
  tickets_free(&hub->objects);
  store_free(hub);
  roster_free(hub);
  owned_messages_free(&hub->events);
  object_refs_free(hub);
  hosts_free(hub);
  outages_forget(hub, 0);
  for (struct request *spare; (spare = LIST_POP(&hub->spare_requests, struct request, in_hub));)
    free(spare);
  value_drop(&hub->scratch);
  free(hub);
}
