#include "core/hub/hub.h"

#include "base/limits.h"
#include "core/hub/events.h"
#include "core/hub/hosts.h"
#include "core/hub/namespace.h"
#include "core/hub/objects.h"
#include "core/hub/outages.h"
#include "core/hub/roster.h"
#include "core/hub/selector.h"
#include "core/node/batch.h"

#include <assert.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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

static void answer(struct hub *hub, const struct message *asked, coord_status status) {
  assert(status != WAITING);
  struct message *reply = &hub->reply;
  if (status == COORD_OK)
    status = value_check(&reply->value[0]);
  if (status == COORD_OK)
    status = hub->refs->check(hub, &reply->value[0]);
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
    hub->refs->send(hub, reply);
  if (asked->flags & (FLAG_TRY | FLAG_STOPPED) && reply->value[0].blob)
    hub->refs->recall(hub, asked, asked->flags & FLAG_TRY ? COORD_TIMEOUT : COORD_STOPPED);
  clear_reply(hub);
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
  (void)map_add_text(details, "worker", worker->name);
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

static coord_status park(struct request *request, bool kept) {
  struct worker *awaited = NULL;
  TRY(find_awaited(request, &awaited));
  if (request->message.flags & (FLAG_TRY | FLAG_STOPPED | FLAG_QUIET) && !request->committed)
    return give_up(request, request->message.flags & FLAG_STOPPED ? COORD_STOPPED : COORD_TIMEOUT);
  if (!kept)
    TRY(keep_request(&request));
  assert(request->wait_queue && !list_linked(&request->in_wait_queue));
  list_append(&request->wait_queue->requests, &request->in_wait_queue);
  if (awaited)
    list_append(&awaited->awaited_by, &request->in_awaited);
  return WAITING;
}

static coord_status handle(struct request *request) {
  const struct operation *operation = &operations[request->message.type];
  if (operation_controls(request->message.type) && request->message.from != HUB_ID)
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
    request_withdraw(request);
  }
  if (kept && request->message.type != OP_WORKER_ATTACH)
    request->hub->reply.worker = request->hub->actor;
  answer(request->hub, &request->message, status);
  if (kept)
    request_free(request);
}

void hub_settle(struct hub *hub) {
  if (list_empty(&hub->woken))
    return;
  assert(!hub->node->batches_replies);
  hub->node->batches_replies = true;
  for (struct request *request; (request = LIST_POP(&hub->woken, struct request, in_wait_queue));)
    run(request, true);
  hub->node->batches_replies = false;
  batch_send(hub->node);
}

void request_fail(struct request *request, coord_status status) {
  request_withdraw(request);
  answer(request->hub, &request->message, status);
  request_free(request);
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
    hub->refs->recall(hub, message, status);
  else if (!request->committed)
    request_fail(request, give_up(request, status));
}

static coord_status take_request(struct hub *hub, const struct message *message) {
  struct request request = {.hub = hub, .message = *message};
  char full_name[MAX_NAME];
  if (operations[message->type].local)
    return FAIL(COORD_INVALID, "it sent a request that is not for the coordinator");
  coord_status status = hub->refs->take(hub, &request.message);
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
    hub->refs->fetched(hub, message);
  else if (message->type == MSG_OUTAGE)
    status = outages_receive(hub, message);
  else
    status = hosts_receive(hub, message);
  hub_settle(hub);
  hub->actor = 0;
  return status;
}

void hub_unlinked(struct hub *hub, uint64_t id, const char *reason) {
  uint32_t host = host_of(id);
  if (id == agent_of(host) && hosts_has(hub, host)) {
    hosts_remove(hub, host);
    node_cut_off(hub->node, host);
    outages_forget(hub, host);
    events_tell(hub, "host_lost", host, 0, 0,
                strcmp(reason, LINK_CLOSED) ? reason : "its agent has ended");
    roster_host_gone(hub, host);
    hub->refs->host_lost(hub, host);
  } else {
    roster_node_gone(hub, id);
  }
  hub_settle(hub);
}

coord_status hub_new(struct node *node, const struct object_refs *refs) {
  struct hub *hub = calloc(1, sizeof *hub);
  if (!hub)
    return FAIL_MEMORY();
  hub->node = node;
  hub->refs = refs;
  hub->lost_after = INFINITY;
  node->hub = hub;
  node->id = HUB_ID;
  value_begin(&hub->scratch, &hub->draft);
  PRIMITIVES_EACH (each)
    if (each->hub->start)
      TRY(each->hub->start(hub));
  return roster_new(hub);
}

void hub_free(struct hub *hub) {
  if (!hub)
    return;
  TABLE_EACH (struct request, request, &hub->requests, entry)
    request_free(request);
  LIST_EACH (struct request, request, &hub->unindexed, in_hub)
    request_free(request);
  objects_destroy_all(hub);
  assert(!hub->object_count && !hub->wait_queues.head && list_empty(&hub->woken));
  tickets_free(&hub->objects);
  PRIMITIVES_EACH (each)
    if (each->hub->stop)
      each->hub->stop(hub);
  roster_free(hub);
  owned_messages_free(&hub->events);
  hub->refs->free(hub);
  hosts_free(hub);
  outages_forget(hub, 0);
  for (struct request *spare; (spare = LIST_POP(&hub->spare_requests, struct request, in_hub));)
    free(spare);
  value_drop(&hub->scratch);
  free(hub);
}
