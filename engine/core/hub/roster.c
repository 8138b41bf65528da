#include "core/hub/roster.h"

#include "base/limits.h"
#include "core/hub/events.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

struct site {
  struct entry entry;
  uint64_t node;
  struct list workers;
};

struct worker *roster_worker(struct hub *hub, const char *name, size_t size) {
  return TABLE_FIND(&hub->roster->by_name, name, size, struct worker, entry);
}

struct group *roster_group(struct hub *hub, const char *name, size_t size) {
  return TABLE_FIND(&hub->roster->groups, name, size, struct group, entry);
}

static struct site *find_site(struct hub *hub, uint64_t node) {
  return TABLE_FIND(&hub->roster->sites, &node, sizeof node, struct site, entry);
}

bool roster_has_site(struct hub *hub, uint64_t node) {
  return find_site(hub, node) != NULL;
}

void observer_free(struct observer *observer) {
  monitor_stop(&observer->monitor);
  list_remove(&observer->in_observer);
  free(observer);
}

static void observers_forget(struct worker *observer) {
  for (struct observer *each;
       (each = LIST_POP(&observer->observing, struct observer, in_observer));)
    observer_free(each);
}

/* With a size of 0, it has none. */
static coord_status namespace_set(struct worker *worker, const char *name, size_t size) {
  char *prefix = NULL;
  if (size >= MAX_NAME)
    return FAIL(COORD_LIMIT, "a namespace is less than %d bytes", MAX_NAME);
  if (size) {
    if (!(prefix = calloc(1, size + 2)))
      return FAIL_MEMORY();
    memcpy(prefix, name, size);
    prefix[size++] = '/';
  }
  free(worker->prefix);
  worker->prefix = prefix;
  worker->prefix_size = (uint32_t)size;
  return COORD_OK;
}

coord_status roster_read_namespace(struct worker *worker, const coord_value *profile) {
  coord_reader reader = {profile, 0};
  coord_item name;
  bool given = coord_reader_find(&reader, "namespace") == COORD_OK &&
               coord_reader_next(&reader, &name) == COORD_OK && name.type == COORD_TYPE_STRING;
  return namespace_set(worker, given ? name.data : NULL, given ? name.size : 0);
}

static void tell_of_worker(struct hub *hub, const char *kind, const struct worker *worker) {
  events_tell(hub, kind, worker->id, worker->launch, host_of(worker->node), worker->name);
}

static coord_status set_name(struct roster *roster, struct worker *worker, const char *name) {
  char *copy = text_copy(name, strlen(name));
  if (!copy || table_add(&roster->by_name, &worker->entry, copy, strlen(copy)) != COORD_OK) {
    free(copy);
    return FAIL_MEMORY();
  }
  free(worker->name);
  worker->name = copy;
  return COORD_OK;
}

static coord_status add_worker(struct roster *roster, const char *name, struct worker **worker) {
  TRY(ARRAY_RESERVE(roster->by_id.at, roster->by_id.capacity, roster->by_id.count + 1));
  struct worker *made = calloc(1, sizeof *made);
  if (!made || set_name(roster, made, name) != COORD_OK) {
    free(made);
    return FAIL_MEMORY();
  }
  made->id = roster->by_id.count;
  *worker = roster->by_id.at[roster->by_id.count++] = made;
  return COORD_OK;
}

coord_status roster_new(struct hub *hub) {
  struct worker *main = NULL;
  hub->roster = calloc(1, sizeof *hub->roster);
  return hub->roster ? add_worker(hub->roster, "main", &main) : FAIL_MEMORY();
}

void roster_notify(struct hub *hub, struct worker *worker, enum monitor_event event) {
  LIST_EACH (struct monitor, monitor, &worker->monitors, in_worker)
    monitor->changed(hub, monitor, event);
  LIST_EACH (struct request, request, &worker->awaited_by, in_awaited)
    request_wake(request);
  hub_wake(hub, SCOPE_WORKER, &worker->id, sizeof worker->id);
}

static coord_status add_group(struct roster *roster, const char *name, size_t size,
                              struct group **group) {
  struct group *made = calloc(1, sizeof *made);
  char *copy = text_copy(name, size);
  if (!made || !copy || table_add(&roster->groups, &made->entry, copy, size) != COORD_OK) {
    free(made);
    free(copy);
    return FAIL_MEMORY();
  }
  made->name = copy;
  *group = made;
  return COORD_OK;
}

static coord_status add_member(struct roster *roster, struct group *group) {
  char name[MAX_NAME + 16];
  struct workers *workers = &group->workers;
  struct worker *worker = NULL;
  (void)snprintf(name, sizeof name, "%s/%" PRIu32, group->name, workers->count);
  TRY(ARRAY_RESERVE(workers->at, workers->capacity, workers->count + 1));
  if (roster->forgotten.count) {
    worker = roster->forgotten.at[roster->forgotten.count - 1];
    TRY(set_name(roster, worker, name));
    roster->forgotten.count--;
    worker->state = WORKER_EXPECTED;
  } else {
    TRY(add_worker(roster, name, &worker));
  }
  worker->group = group;
  worker->rank = workers->count;
  workers->at[workers->count++] = worker;
  return COORD_OK;
}

static coord_status notify_growth(struct hub *hub, struct group *group) {
  LIST_EACH (struct group_monitor, monitor, &group->monitors, in_group)
    TRY(monitor->grown(hub, monitor));
  LIST_EACH (struct group_monitor, monitor, &hub->roster->group_monitors, in_group)
    TRY(monitor->grown(hub, monitor));
  return COORD_OK;
}

coord_status roster_resize(struct hub *hub, const char *name, size_t name_size, int64_t size) {
  struct roster *roster = hub->roster;
  struct group *group = roster_group(hub, name, name_size);
  uint32_t before = group ? group->size : 0;
  if (size < 0 || name_size > MAX_NAME - 16)
    return FAIL(COORD_INVALID,
                "a group needs a size of 0 or more, and room in its name for a rank");
  if (size > MAX_WORKERS - (int64_t)(roster->members - before))
    return FAIL(COORD_LIMIT, "a run has at most %d workers", MAX_WORKERS);
  if (!group)
    TRY(add_group(roster, name, name_size, &group));
  while (group->workers.count < size)
    TRY(add_member(roster, group));
  assert(roster->members >= before);
  group->size = (uint32_t)size;
  roster->members += group->size - before;
  for (uint32_t rank = group->size; rank < before; rank++)
    roster_notify(hub, group->workers.at[rank], MONITOR_STATE);
  for (uint32_t rank = before; rank < group->size; rank++)
    if (group->workers.at[rank]->state == WORKER_RETIRED)
      roster_expect(hub, group->workers.at[rank], 0);
    else
      roster_notify(hub, group->workers.at[rank], MONITOR_STATE);
  return group->size > before ? notify_growth(hub, group) : COORD_OK;
}

static coord_status set_rounds(struct hub *hub, struct worker *worker, coord_reader *reader) {
  struct message notice = {.type = MSG_TOPOLOGY, .to = worker->node, .worker = worker->id};
  coord_value rounds;
  struct draft draft;
  value_begin(&rounds, &draft);
  TRY(value_finish(&notice.value[0], &rounds, value_add_read(&rounds, reader)));
  value_drop(&worker->rounds);
  worker->rounds = notice.value[0];
  if (worker->state == WORKER_ATTACHED)
    node_tell(hub->node, &notice);
  return COORD_OK;
}

coord_status roster_set_topology(struct hub *hub, const char *name, size_t name_size,
                                 const coord_value *rounds) {
  struct group *group = roster_group(hub, name, name_size);
  coord_reader reader = {rounds, 0};
  coord_item ranks;
  TRY(reader_expect(&reader, COORD_TYPE_LIST, &ranks));
  if (!group || group->size < ranks.size)
    TRY(roster_resize(hub, name, name_size, (int64_t)ranks.size));
  group = roster_group(hub, name, name_size);
  for (uint32_t rank = 0; rank < ranks.size; rank++)
    TRY(set_rounds(hub, group->workers.at[rank], &reader));
  group->topology_size = (uint32_t)ranks.size;
  LIST_EACH (struct group_monitor, monitor, &group->monitors, in_group)
    if (monitor->topology_changed)
      monitor->topology_changed(monitor);
  return COORD_OK;
}

static void clear_worker(struct worker *worker) {
  value_drop(&worker->rounds);
  value_drop(&worker->profile);
  value_drop(&worker->address);
  free(worker->ending);
  free(worker->prefix);
  free(worker->name);
  *worker = (struct worker){.id = worker->id, .state = WORKER_RETIRED};
}

static void free_group(struct roster *roster, struct group *group) {
  table_remove(&roster->groups, &group->entry);
  free(group->workers.at);
  free(group->name);
  free(group);
}

coord_status roster_forget(struct hub *hub, const char *name, size_t size) {
  struct roster *roster = hub->roster;
  struct workers *forgotten = &roster->forgotten;
  struct group *group = roster_group(hub, name, size);
  if (!group || group->size)
    return FAIL(COORD_INVALID, "only a group with no workers can be forgotten");
  for (uint32_t rank = 0; rank < group->workers.count; rank++) {
    const struct worker *worker = group->workers.at[rank];
    if (worker->state != WORKER_RETIRED || !list_empty(&worker->monitors) ||
        !list_empty(&worker->awaited_by))
      return COORD_OK;
  }
  TRY(ARRAY_RESERVE(forgotten->at, forgotten->capacity, forgotten->count + group->workers.count));
  for (uint32_t rank = 0; rank < group->workers.count; rank++) {
    struct worker *worker = group->workers.at[rank];
    table_remove(&roster->by_name, &worker->entry);
    clear_worker(worker);
    forgotten->at[forgotten->count++] = worker;
  }
  free_group(roster, group);
  return COORD_OK;
}

coord_status roster_identify(struct hub *hub, const struct message *message,
                             struct worker **worker) {
  const struct workers *all = &hub->roster->by_id;
  *worker = message->worker < all->count ? all->at[message->worker] : NULL;
  if (!*worker || (*worker)->state != WORKER_ATTACHED || (*worker)->node != message->from)
    return FAIL(COORD_DENIED, "this worker has ended, or has been replaced");
  return COORD_OK;
}

static bool is_undeclared(const struct worker *worker) {
  return !worker->group && worker->id != 0;
}

/* Guests and agents are not declared: they are named as they come. */
static coord_status add_undeclared(struct hub *hub, uint64_t node, struct worker **worker) {
  struct roster *roster = hub->roster;
  char name[32];
  bool agent = host_of(node) && node == agent_of(host_of(node));
  (void)snprintf(name, sizeof name, "%s/%" PRIu32, agent ? "agent" : "guest",
                 agent ? host_of(node) : roster->guests++);
  if (roster_worker(hub, name, strlen(name)))
    return FAIL(COORD_EXISTS, "%s is attached already", name);
  TRY(ARRAY_RESERVE(roster->spare.at, roster->spare.capacity,
                    roster->by_id.count - roster->members + 1));
  if (!roster->spare.count)
    return add_worker(roster, name, worker);
  *worker = roster->spare.at[roster->spare.count - 1];
  TRY(set_name(roster, *worker, name));
  roster->spare.count--;
  return COORD_OK;
}

static coord_status find_expected(struct request *request, struct worker **found) {
  const struct message *message = &request->message;
  struct worker *worker = roster_worker(request->hub, message->name, message->name_size);
  if (!worker || is_undeclared(worker) || (!worker->group && message->from != HUB_ID))
    return FAIL(COORD_NOT_FOUND, "this run has no worker '%.*s'", NAME_OF(message));
  if (worker->state == WORKER_ATTACHED)
    return FAIL(COORD_EXISTS, "%s is attached already", worker->name);
  if (worker->state == WORKER_RETIRED || worker->launch != message->word[ATTACH_LAUNCH])
    return FAIL(COORD_DENIED, "this process is not the one that the run expects as %s",
                worker->name);
  *found = worker;
  return COORD_OK;
}

static coord_status add_site(struct hub *hub, uint64_t node, struct site **found) {
  if (!(*found = find_site(hub, node)))
    *found = TABLE_NEW(&hub->roster->sites, &node, struct site, node);
  return *found ? COORD_OK : FAIL_MEMORY();
}

static void drop_empty_site(struct hub *hub, struct site *site) {
  if (site && list_empty(&site->workers)) {
    table_remove(&hub->roster->sites, &site->entry);
    free(site);
  }
}

/* A guest learns of its namespace from its profile. */
static coord_status give_own_namespace(struct worker *guest) {
  coord_value profile;
  struct draft draft;
  value_begin(&profile, &draft);
  (void)coord_value_add_map(&profile, 1);
  (void)map_add_text(&profile, "namespace", guest->name);
  value_drop(&guest->profile);
  coord_status status = value_finish(&guest->profile, &profile, COORD_OK);
  return status == COORD_OK ? roster_read_namespace(guest, &guest->profile) : status;
}

coord_status roster_attach(struct request *request) {
  struct hub *hub = request->hub;
  const struct message *message = &request->message;
  struct worker *worker = NULL;
  struct site *site = NULL;
  coord_value address = {0};
  coord_status status = value_keep(&address, &message->value[0]);
  if (status == COORD_OK)
    status = add_site(hub, message->from, &site);
  if (status == COORD_OK)
    status = message->name_size ? find_expected(request, &worker)
                                : add_undeclared(hub, message->from, &worker);
  if (status != COORD_OK) {
    value_drop(&address);
    drop_empty_site(hub, site);
    return status;
  }
  assert(worker->state != WORKER_ATTACHED && list_empty(&worker->requests));
  worker->state = WORKER_ATTACHED;
  worker->node = message->from;
  worker->address = address;
  list_append(&site->workers, &worker->in_site);
  roster_notify(hub, worker, MONITOR_STATE);
  tell_of_worker(hub, "attached", worker);
  if (hub->roster->isolates_guests && is_undeclared(worker))
    TRY(give_own_namespace(worker));
  hub->reply.worker = worker->id;
  hub->reply.word[ATTACHED_STOP_PHASE] = worker->stop;
  message_name(&hub->reply, worker->name);
  TRY(value_keep(&hub->reply.value[ATTACHED_ROUNDS], &worker->rounds));
  return value_keep(&hub->reply.value[ATTACHED_PROFILE], &worker->profile);
}

/* The supervisor is told of the first write that is lost with its worker. */
static void abandon_requests(struct worker *worker) {
  char what[ERROR_TEXT_MAX / 2];
  bool told = false;
  for (struct request *request;
       (request = LIST_POP(&worker->requests, struct request, in_worker));) {
    if (request->message.flags & FLAG_ASYNC && !request->committed && !told) {
      request_describe(request, what, sizeof what);
      events_tell(request->hub, "abandoned", worker->id, worker->launch, 0, what);
      told = true;
    }
    request_abandon(request);
  }
}

static void detach(struct hub *hub, struct worker *worker) {
  assert(worker->state == WORKER_ATTACHED && !list_linked(&worker->in_site));
  abandon_requests(worker);
  observers_forget(worker);
  value_drop(&worker->address);
  worker->state = is_undeclared(worker) ? WORKER_RETIRED : WORKER_EXPECTED;
  roster_notify(hub, worker, MONITOR_STATE);
  tell_of_worker(hub, "detached", worker);
  worker->node = 0;
  if (is_undeclared(worker)) {
    table_remove(&hub->roster->by_name, &worker->entry);
    worker->stop = STOP_NONE;
    assert(hub->roster->spare.count < hub->roster->spare.capacity);
    hub->roster->spare.at[hub->roster->spare.count++] = worker;
  }
}

static void roster_detach(struct hub *hub, struct worker *worker) {
  if (worker->state != WORKER_ATTACHED)
    return;
  list_remove(&worker->in_site);
  drop_empty_site(hub, find_site(hub, worker->node));
  detach(hub, worker);
}

void roster_leave(struct hub *hub, struct worker *worker) {
  list_remove(&worker->in_site);
  detach(hub, worker);
}

void roster_node_gone(struct hub *hub, uint64_t node) {
  struct site *site = find_site(hub, node);
  if (!site)
    return;
  table_remove(&hub->roster->sites, &site->entry);
  /* All requests go first, so that what one worker gives up is not handed to another of these. */
  LIST_EACH (struct worker, worker, &site->workers, in_site)
    abandon_requests(worker);
  for (struct worker *worker; (worker = LIST_POP(&site->workers, struct worker, in_site));)
    detach(hub, worker);
  free(site);
}

void roster_host_gone(struct hub *hub, uint32_t host) {
  TABLE_EACH (struct site, site, &hub->roster->sites, entry)
    if (host_of(site->node) == host)
      LIST_EACH (struct worker, worker, &site->workers, in_site)
        abandon_requests(worker);
  TABLE_EACH (struct site, site, &hub->roster->sites, entry)
    if (host_of(site->node) == host)
      roster_node_gone(hub, site->node);
}

void roster_expect(struct hub *hub, struct worker *worker, int64_t launch) {
  roster_detach(hub, worker);
  worker->launch = launch;
  worker->stop = STOP_NONE;
  if (worker->state == WORKER_EXPECTED)
    return;
  worker->state = WORKER_EXPECTED;
  roster_notify(hub, worker, MONITOR_STATE);
}

void roster_retire(struct hub *hub, struct worker *worker) {
  roster_detach(hub, worker);
  worker->state = WORKER_RETIRED;
  worker->retired_at = ++hub->roster->marks;
  roster_notify(hub, worker, MONITOR_STATE);
}

void roster_free(struct hub *hub) {
  struct roster *roster = hub->roster;
  if (!roster)
    return;
  TABLE_EACH (struct site, site, &roster->sites, entry) {
    table_remove(&roster->sites, &site->entry);
    free(site);
  }
  TABLE_EACH (struct worker, worker, &roster->by_name, entry) {
    observers_forget(worker);
    table_remove(&roster->by_name, &worker->entry);
  }
  for (uint32_t id = 0; id < roster->by_id.count; id++) {
    clear_worker(roster->by_id.at[id]);
    free(roster->by_id.at[id]);
  }
  TABLE_EACH (struct group, group, &roster->groups, entry)
    free_group(roster, group);
  free(roster->forgotten.at);
  free(roster->by_id.at);
  free(roster->spare.at);
  free(roster);
}
