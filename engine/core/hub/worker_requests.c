/* What any worker may ask the hub about workers: to attach, to find another, and to report to the
 * supervisor. A node that has been told where a worker is will also be told when it goes. */
#include "core/hub/selector.h"

#include "core/hub/events.h"
#include "core/hub/hub.h"
#include "core/wire/trace.h"

#include <stdio.h>
#include <stdlib.h>

enum { METRIC_STEP = 1 }; /* a value of its request */

static void observed_changed(struct hub *hub, struct monitor *monitor, enum monitor_event event) {
  struct observer *observer = CONTAINER(monitor, struct observer, monitor);
  const struct worker *worker = monitor->worker;
  if (worker->state == WORKER_ATTACHED)
    return;
  struct message gone = {.type = MSG_GONE, .to = observer->node};
  gone.word[GONE_NODE] = (int64_t)worker->node;
  gone.word[GONE_WORKER] = worker->id;
  gone.word[GONE_WITH_NODE] = !roster_has_site(hub, worker->node);
  node_tell(hub->node, &gone);
  observer_free(observer);
}

static coord_status locate(struct request *request) {
  struct hub *hub = request->hub;
  struct worker *worker = NULL;
  TRY(selector_one(hub, request->message.name, request->message.name_size, &worker));
  if (worker->state == WORKER_RETIRED)
    return request_lost(request, worker);
  if (worker->state != WORKER_ATTACHED ||
      worker->node == (uint64_t)request->message.word[LOCATE_NOT_AT])
    return request_wait(request, SCOPE_WORKER, &worker->id, sizeof worker->id);
  struct observer *observer = calloc(1, sizeof *observer);
  if (!observer)
    return FAIL_MEMORY();
  observer->node = request->message.from;
  monitor_start(&observer->monitor, worker, observed_changed);
  list_append(&request->worker->observing, &observer->in_observer);
  hub->reply.word[LOCATED_NODE] = (int64_t)worker->node;
  hub->reply.word[LOCATED_WORKER] = worker->id;
  message_name(&hub->reply, worker->name);
  return value_keep(&hub->reply.value[0], &worker->address);
}

static coord_status select_names(struct request *request) {
  struct workers workers = {0};
  coord_status status = selector_resolve(request->hub, &request->message.value[0], &workers);
  if (status == COORD_OK)
    status = workers_write(&workers, reply_value(request->hub));
  free(workers.at);
  return status;
}

static coord_status report(struct request *request, const char *kind, size_t size,
                           const coord_value *value) {
  struct message event = {.name = kind, .name_size = (uint32_t)size, .value = {*value}};
  event.word[EVENT_SUBJECT] = request->worker->id;
  event.word[EVENT_A] = request->worker->launch;
  coord_item first = {0};
  (void)coord_reader_next(&(coord_reader){value, 0}, &first);
  event.word[EVENT_B] =
      first.type == COORD_TYPE_BYTES; /* a script cannot tell those from a string */
  return events_post(request->hub, &event);
}

static coord_status report_metric(struct request *request) {
  const struct message *message = &request->message;
  coord_value *point = &request->hub->scratch;
  coord_value_clear(point);
  TRY(coord_value_add_list(point, 3));
  TRY(coord_value_add_string(point, message->name, message->name_size));
  TRY(coord_value_add_value(point, &message->value[0]));
  TRY(coord_value_add_value(point, &message->value[METRIC_STEP]));
  return report(request, "metric", strlen("metric"), point);
}

static coord_status handle(struct request *request) {
  const struct message *message = &request->message;
  switch (message->type) {
  case OP_WORKER_ATTACH:
    return roster_attach(request);
  case OP_WORKER_DETACH:
    roster_leave(request->hub, request->worker);
    return COORD_OK;
  case OP_WORKER_LOCATE:
    return locate(request);
  case OP_WORKER_SELECT:
    return select_names(request);
  case OP_WORKER_METRIC:
    if (!request->committed)
      TRY(report_metric(request));
    return events_pace(request);
  default:
    if (!request->committed)
      TRY(report(request, message->name, message->name_size, &message->value[0]));
    if (text_equals(message->name, message->name_size, TRACE_REPORT))
      return events_pace(request);
    return COORD_OK;
  }
}

static coord_status missing(struct request *request, struct workers *workers) {
  struct worker *worker = NULL;
  if (request->message.type != OP_WORKER_LOCATE)
    return COORD_OK;
  TRY(selector_one(request->hub, request->message.name, request->message.name_size, &worker));
  return workers_add(workers, worker);
}

static void describe(struct request *request, char *text, size_t size) {
  if (request->message.type == OP_WORKER_LOCATE)
    (void)snprintf(text, size, "%.*s to take a call", NAME_OF(&request->message));
  else
    (void)snprintf(text, size, "the coordinator to record its metrics");
}

const struct handlers worker_handlers = {
    .handle = handle, .missing = missing, .describe = describe};
