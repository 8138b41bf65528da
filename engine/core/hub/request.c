#include "core/hub/request.h"

#include "base/limits.h"

#include <assert.h>
#include <stdlib.h>

/* Enough for the members of a large barrier. */
enum { MOST_SPARES = 1 << 14 };

static struct wait_queue *find_wait_queue(struct hub *hub, uint64_t scope, const void *key,
                                          size_t size) {
  char whole[sizeof scope + MAX_NAME];
  assert(size <= MAX_NAME);
  if (!hub->wait_queues.head)
    return NULL;
  memcpy(whole, &scope, sizeof scope);
  if (size)
    memcpy(whole + sizeof scope, key, size);
  return TABLE_FIND(&hub->wait_queues, whole, sizeof scope + size, struct wait_queue, entry);
}

static void free_wait_queue(struct hub *hub, struct wait_queue *wait_queue) {
  assert(list_empty(&wait_queue->requests));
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
  assert(!request->wait_queue);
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
  assert(!list_empty(&wait_queue->requests));
  wake_wait_queue(CONTAINER(wait_queue->requests.next, struct request, in_wait_queue)->hub,
                  wait_queue);
}

coord_status request_wait_for_level(struct request *request, struct timers *levels, int64_t level) {
  coord_status status = request_wait(request, request->message.object, &level, sizeof level);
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

void reply_with_owned(struct hub *hub, struct owned_message *owned) {
  assert(!hub->spent);
  list_remove(&owned->node);
  hub->spent = owned;
  hub->reply = owned->message;
  memset(owned->message.value, 0, sizeof owned->message.value);
}

void request_describe(struct request *request, char *text, size_t size) {
  const struct handlers *handlers = handlers_for(request);
  text[0] = '\0';
  if (handlers->describe)
    handlers->describe(request, text, size);
}

void request_free(struct request *request) {
  assert(request->hub->spares <= MOST_SPARES);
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

void request_withdraw(struct request *request) {
  leave_wait_queue(request);
  if (handlers_for(request)->withdraw && request->object)
    handlers_for(request)->withdraw(request);
}

void request_abandon(struct request *request) {
  request_withdraw(request);
  request_free(request);
}
