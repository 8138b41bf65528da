/* The requests by which the supervisor launches, stops and retires workers. Nothing here decides
 * anything. */
#include "core/hub/events.h"
#include "core/hub/hosts.h"
#include "core/hub/hub.h"
#include "core/hub/namespace.h"
#include "core/hub/objects.h"
#include "core/hub/outages.h"
#include "core/hub/selector.h"
#include "core/node/channel/channel.h"
#include "core/node/channel/handover.h"

#include <stdio.h>
#include <stdlib.h>

/* Words of the requests, and of the reply to OP_CONTROL_FLUSHED. */
enum { EXPECT_LAUNCH };
enum { RETIRE_FAILED, RETIRE_COMPLETED };
enum { LOST_AFTER_SECONDS };
enum { GROUP_SIZE, GROUP_FORGET };
enum { EVACUATE_HOST, EVACUATE_TO };
enum { FLUSHED_ALL, FLUSHED_OUTAGE };

static coord_status expect(struct request *request, struct worker *worker) {
  coord_value profile;
  TRY(roster_read_namespace(worker, &request->message.value[0]));
  TRY(value_keep(&profile, &request->message.value[0]));
  value_drop(&worker->profile);
  worker->profile = profile;
  roster_expect(request->hub, worker, request->message.word[EXPECT_LAUNCH]);
  request->hub->reply.word[RESULT] = worker->id;
  return COORD_OK;
}

static coord_status stop(struct request *request, struct worker *worker) {
  int64_t phase = request->message.word[STOP_PHASE];
  if (phase < STOP_NONE || phase > STOP_NOW)
    return FAIL(COORD_INVALID, "there is no such phase of stopping");
  worker->stop = (enum stop_phase)phase;
  struct message notice = {
      .type = MSG_STOP, .to = worker->node, .worker = worker->id, .word = {[STOP_PHASE] = phase}};
  return worker->state == WORKER_ATTACHED ? node_send(request->hub->node, &notice) : COORD_OK;
}

static coord_status retire(struct request *request, struct worker *worker) {
  char *ending = NULL;
  TRY(value_to_text(&request->message.value[0], &ending));
  free(worker->ending);
  worker->ending = ending;
  worker->failed = request->message.word[RETIRE_FAILED];
  worker->completed = request->message.word[RETIRE_COMPLETED];
  roster_retire(request->hub, worker);
  return COORD_OK;
}

static coord_status act_on_worker(struct request *request) {
  const struct message *message = &request->message;
  struct worker *worker = roster_worker(request->hub, message->name, message->name_size);
  if (!worker || (!worker->group && message->type != OP_CONTROL_STOP))
    return FAIL(COORD_NOT_FOUND, "this run has no worker '%.*s'", NAME_OF(message));
  if (message->type == OP_CONTROL_EXPECT)
    return expect(request, worker);
  return message->type == OP_CONTROL_STOP ? stop(request, worker) : retire(request, worker);
}

/* Starts afresh the objects that a group is a member of; with no group, all that is not durable. */
static coord_status reset(struct request *request) {
  struct hub *hub = request->hub;
  const struct message *message = &request->message;
  const struct group *group = roster_group(hub, message->name, message->name_size);
  if (!message->name_size) {
    objects_destroy_all(hub);
    PRIMITIVES_EACH (each)
      if (each->hub->reset)
        each->hub->reset(hub);
    return COORD_OK;
  }
  if (!group)
    return FAIL(COORD_NOT_FOUND, "this run has no group '%.*s'", NAME_OF(message));
  for (uint32_t rank = 0; rank < group->workers.count; rank++)
    roster_notify(hub, group->workers.at[rank], MONITOR_RESTART);
  return COORD_OK;
}

/* Moves a worker to another namespace; with no worker, each guest from now on gets its own. */
static coord_status confine(struct request *request) {
  const struct message *message = &request->message;
  struct worker *worker = NULL;
  if (!message->name_size) {
    request->hub->roster->isolates_guests = true;
    return COORD_OK;
  }
  TRY(selector_one(request->hub, message->name, message->name_size, &worker));
  return roster_read_namespace(worker, &message->value[0]);
}

static coord_status open_storage(struct request *request) {
  struct driver *driver = request->hub->node->driver;
  char *path = NULL;
  TRY(value_to_text(&request->message.value[0], &path));
  coord_status status = driver->open_storage(driver, path);
  free(path);
  return status;
}

/* All who wait at one meeting miss the same members, so those are listed for the first alone. */
static coord_status write_wait(struct request *waiting, coord_value *waits, int64_t now) {
  const struct operation *operation = &operations[waiting->message.type];
  const struct handlers *handlers = handlers_for(waiting);
  const struct object *meeting = operation->arrival ? waiting->object : NULL;
  char what[ERROR_TEXT_MAX / 2];
  struct workers missing = {0};
  request_describe(waiting, what, sizeof what);
  (void)coord_value_add_map(waits, 11);
  (void)map_add_bool(waits, "timed", handlers->is_timed && handlers->is_timed(waiting));
  /* The same for all who wait on one object in one way. */
  (void)map_add_int(waits, "kind", (int64_t)(waiting->message.object << 8 | waiting->message.type));
  (void)map_add_bool(waits, "all", operation->joint); /* it needs every one of the missing */
  /* Whether others than the missing could end it. */
  (void)map_add_bool(waits, "open", meeting && handlers->is_open_to_others(waiting));
  (void)value_add_text(waits, "barrier");
  (void)(meeting ? coord_value_add_int(waits, (int64_t)meeting->id) : coord_value_add_nil(waits));
  (void)map_add_text(waits, "worker", waiting->worker->name);
  (void)map_add_int(waits, "id", (int64_t)waiting->message.id);
  (void)map_add_text(waits, "what", what);
  (void)map_add_float(waits, "seconds", (double)(now - waiting->since) / 1e9);
  (void)map_add_bool(waits, "idle",
                     !operation_depends(waiting->message.type) ||
                         waiting->message.type == OP_WORKER_LOCATE);
  (void)value_add_text(waits, "missing");
  bool listed = meeting && waiting != LIST_HEAD_OF(&meeting->requests, struct request, in_object);
  coord_status status = listed ? COORD_OK : request_missing(waiting, &missing);
  if (status == COORD_OK)
    status = workers_write(&missing, waits);
  free(missing.at);
  return status;
}

static coord_status list_waits(struct hub *hub) {
  coord_value *waits = reply_value(hub);
  int64_t now = node_now(hub->node);
  TRY(hub_index_requests(hub));
  TRY(coord_value_add_list(waits, table_count(&hub->requests)));
  TABLE_EACH (struct request, waiting, &hub->requests, entry)
    TRY(write_wait(waiting, waits, now));
  return COORD_OK;
}

/* Answers whether the guests' machines have all that was sent to them; and whether one that has not
 * is out of reach. */
static void look_at_guests(struct hub *hub) {
  hub->reply.word[FLUSHED_ALL] = true;
  TABLE_EACH (struct peer, peer, &hub->node->peers, entry) {
    struct link *link = LIST_HEAD_OF(&peer->links, struct link, in_peer);
    if (host_of(peer->id) || !link_has_unacknowledged(link) || link_is_flushed(hub->node, link))
      continue;
    hub->reply.word[FLUSHED_ALL] = false;
    hub->reply.word[FLUSHED_OUTAGE] |= link_is_down(link);
  }
}

static coord_status handle(struct request *request) {
  struct hub *hub = request->hub;
  const struct message *message = &request->message;
  switch (message->type) {
  case OP_CONTROL_EVENT:
    return events_next(request);
  case OP_CONTROL_LOST_AFTER:
    return hosts_set_lost_after(hub, word_to_float(message->word[LOST_AFTER_SECONDS]));
  case OP_CONTROL_GROUP:
    TRY(roster_resize(hub, message->name, message->name_size, message->word[GROUP_SIZE]));
    return message->word[GROUP_FORGET] ? roster_forget(hub, message->name, message->name_size)
                                       : COORD_OK;
  case OP_CONTROL_TOPOLOGY:
    return roster_set_topology(hub, message->name, message->name_size, &message->value[0]);
  case OP_CONTROL_LAUNCH:
    return hosts_order(hub, MSG_SPAWN, message);
  case OP_CONTROL_SIGNAL:
    return hosts_order(hub, MSG_SIGNAL, message);
  case OP_CONTROL_EVACUATE:
    return hub->refs->evacuate(hub, (uint32_t)message->word[EVACUATE_HOST],
                               (uint32_t)message->word[EVACUATE_TO], &hub->reply.word[RESULT]);
  case OP_CONTROL_DISMISS:
    node_unlink(hub->node, agent_of((uint32_t)message->word[ORDER_HOST]), "it was dismissed");
    return COORD_OK;
  case OP_CONTROL_RESET:
    return reset(request);
  case OP_CONTROL_STORAGE:
    return open_storage(request);
  case OP_CONTROL_WAITS:
    return list_waits(hub);

  case OP_CONTROL_NAME_HOST:
    return hosts_set_name(hub, (uint32_t)message->word[ORDER_HOST], message->name,
                          message->name_size);
  case OP_CONTROL_OUTAGES:
    return outages_write(hub, reply_value(hub));
  case OP_CONTROL_FLUSHED:
    look_at_guests(hub);
    return COORD_OK;
  case OP_CONTROL_CONFINE:
    return confine(request);
  case OP_CONTROL_VACATE:
    namespace_vacate(hub, message->name, message->name_size);
    return COORD_OK;
  default:
    return act_on_worker(request);
  }
}

static void describe(struct request *request, char *text, size_t size) {
  (void)snprintf(text, size, "the next event of the run");
}

const struct handlers control_handlers = {.handle = handle, .describe = describe};
