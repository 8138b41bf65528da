/* The hub's part in a parameter table: who serves it and where, and the clocks of its clients. */
#include "core/hub/hub.h"
#include "base/compare.h"
#include "core/hub/objects.h"
#include "core/hub/selector.h"
#include "core/primitives/params/rows.h"
#include "core/primitives/params/wire.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* A server, a client, or any other worker that has opened the table. */
struct party {
  struct entry entry;
  struct monitor monitor;
  struct params_object *table;
  uint32_t worker;
  uint32_t session; /* 0 unless its present incarnation has opened the table */
  int64_t index;    /* among the servers, or -1 */
  enum standing standing;
  bool client, counted, left;
  bool was_removed; /* when it opened the table, so no selector could choose it as a client */
  bool replaced;    /* an earlier incarnation had opened the table */
  int64_t clock;
};

struct params_object {
  struct object object;
  struct table parties;
  struct workers servers;
  uint32_t sessions;
  int64_t slowest;     /* of the clocks that count; it never goes back */
  uint32_t at_slowest; /* 0 only if none counts */
  struct timers levels;
};

static struct party *find_party(const struct params_object *table, const struct worker *worker) {
  return TABLE_FIND(&table->parties, &worker->id, sizeof worker->id, struct party, entry);
}

static void tell(struct hub *hub, const struct party *listener, struct message notice,
                 struct head head) {
  if (!listener->session || listener->monitor.worker->state != WORKER_ATTACHED)
    return;
  head_write(&notice, head);
  notice.to = listener->monitor.worker->node;
  notice.worker = listener->worker;
  notice.object = listener->table->object.id;
  node_tell(hub->node, &notice);
}

static void tell_of_server(struct hub *hub, const struct party *listener,
                           const struct party *server) {
  const struct worker *worker = server->monitor.worker;
  struct message notice = {.id = worker->node, .value = {worker->address}};
  coord_value ending;
  struct draft draft;
  value_begin(&ending, &draft);
  if (server->standing == SERVER_ENDED) {
    bool said = value_add_text(&ending, worker->ending ? worker->ending : "ended") == COORD_OK;
    notice.value[0] = said ? ending : (coord_value){0};
  }
  message_name(&notice, worker->name);
  tell(hub, listener, notice,
       (struct head){KIND_SERVER, .standing = (uint8_t)server->standing, .worker = worker->id,
                     .session = server->session, .number = (uint64_t)server->index});
  value_drop(&ending);
}

static void review_server(struct hub *hub, struct party *server) {
  enum standing standing = server->session ? SERVER_PRESENT : SERVER_AWAITED;
  if (server->monitor.worker->state == WORKER_RETIRED)
    standing = SERVER_ENDED;
  if (server->index < 0 || standing == server->standing)
    return;
  server->standing = standing;
  TABLE_EACH (struct party, party, &server->table->parties, entry)
    tell_of_server(hub, party, server);
}

/* One of the slowest has moved on, or no longer counts. */
static void pass_slowest(struct params_object *table) {
  int64_t least = INT64_MAX;
  if (--table->at_slowest)
    return;
  TABLE_EACH (struct party, party, &table->parties, entry) {
    if (party->counted && party->clock <= least) {
      table->at_slowest = party->clock == least ? table->at_slowest + 1 : 1;
      least = party->clock;
    }
  }
  table->slowest = table->at_slowest ? least : table->slowest;
  timers_fire(&table->levels, table->slowest);
}

/* A client that comes late, or again, starts at the slowest clock. */
static void count(struct party *party) {
  if (party->counted || !party->client || party->left || worker_removed(party->monitor.worker))
    return;
  party->counted = true;
  party->clock = party->table->slowest;
  party->table->at_slowest++;
}

static void discount(struct party *party) {
  bool was_slowest = party->counted && party->clock == party->table->slowest;
  party->counted = false;
  LIST_EACH (struct request, request, &party->monitor.worker->requests, in_worker)
    if (request->object == &party->table->object)
      request_wake(request);
  if (was_slowest)
    pass_slowest(party->table);
}

static void end_session(struct hub *hub, struct party *party) {
  const struct params_object *table = party->table;
  struct head head = {KIND_ENDED, .session = party->session};
  party->session = 0;
  party->left = false;
  party->replaced = true;
  discount(party);
  for (uint32_t i = 0; i < table->servers.count; i++)
    tell(hub, find_party(table, table->servers.at[i]),
         (struct message){.id = party->monitor.worker->node}, head);
}

static void party_changed(struct hub *hub, struct monitor *monitor, enum monitor_event event) {
  struct party *party = CONTAINER(monitor, struct party, monitor);
  const struct worker *worker = monitor->worker;
  if (party->session && worker->state != WORKER_ATTACHED)
    end_session(hub, party);
  if (worker->state == WORKER_RETIRED || worker_removed(worker))
    discount(party);
  else if (event == MONITOR_RESTART)
    count(party);
  review_server(hub, party);
}

static coord_status add_party(struct params_object *table, struct worker *worker,
                              struct party **found) {
  if ((*found = find_party(table, worker)))
    return COORD_OK;
  struct party *party = TABLE_NEW(&table->parties, &worker->id, struct party, worker);
  if (!party)
    return FAIL_MEMORY();
  party->table = table;
  party->index = -1;
  monitor_start(&party->monitor, worker, party_changed);
  *found = party;
  return COORD_OK;
}

/* Without the option, the clients are the workers of all groups that are not servers. */
static coord_status resolve_clients(struct hub *hub, const struct params_object *table,
                                    struct workers *clients) {
  const coord_value *selector = &table->object.options.value[OPTION_CLIENTS];
  if (value_present(selector))
    return selector_resolve(hub, selector, clients);
  for (uint32_t id = 0; id < hub->roster->by_id.count; id++) {
    struct worker *worker = hub->roster->by_id.at[id];
    const struct party *party = find_party(table, worker);
    if (worker->group && !worker_removed(worker) && (!party || party->index < 0))
      TRY(workers_add(clients, worker));
  }
  return COORD_OK;
}

/* Finds the clients, those that a group has gained since the table was made among them. */
static coord_status enrol_clients(struct hub *hub, struct params_object *table) {
  struct workers clients = {0};
  struct party *party = NULL;
  coord_status status = resolve_clients(hub, table, &clients);
  for (uint32_t i = 0; i < clients.count && status == COORD_OK; i++)
    if ((status = add_party(table, clients.at[i], &party)) == COORD_OK)
      party->client = true;
  free(clients.at);
  return status;
}

static coord_status settle_options(struct message *options) {
  bool ragged = options->word[OPTION_RAGGED];
  int64_t width = message_word_or(options, OPTION_WIDTH, 1);
  if (ragged && message_has(options, OPTION_WIDTH))
    return FAIL(COORD_INVALID, "a ragged table has a length for each key, and no `width`");
  if (width < 1)
    return FAIL(COORD_INVALID, "width must be at least 1, not %" PRId64, width);
  if (width > MAX_ROW)
    return FAIL(COORD_LIMIT, "width is at most %d, not %" PRId64, MAX_ROW, width);
  if (options->word[OPTION_STALENESS] < 0)
    return FAIL(COORD_INVALID, "staleness is 0 or more");
  if (!ragged)
    message_give(options, OPTION_WIDTH, width);
  message_give(options, OPTION_STALENESS, message_word_or(options, OPTION_STALENESS, INT64_MAX));
  message_give(options, OPTION_DTYPE, message_word_or(options, OPTION_DTYPE, COORD_F32));
  return COORD_OK;
}

static coord_status create(struct request *request) {
  struct params_object *table = (struct params_object *)request->object;
  struct message *options = &table->object.options;
  TRY(settle_options(options));
  if (!value_present(&options->value[OPTION_SERVERS]))
    return WAITING;
  TRY(selector_resolve(request->hub, &options->value[OPTION_SERVERS], &table->servers));
  if (!table->servers.count)
    return FAIL(COORD_INVALID, "`servers` of params '%s' chooses nobody",
                OBJECT_NAME(&table->object));
  if (table->servers.count > MAX_SERVERS)
    return FAIL(COORD_LIMIT, "a table has at most %d servers", MAX_SERVERS);
  for (uint32_t i = 0; i < table->servers.count; i++) {
    struct party *server = NULL;
    TRY(add_party(table, table->servers.at[i], &server));
    server->index = i;
    review_server(request->hub, server);
  }
  TRY(enrol_clients(request->hub, table));
  TABLE_EACH (struct party, party, &table->parties, entry)
    if (party->monitor.worker->state != WORKER_RETIRED)
      count(party);
  return COORD_OK;
}

static coord_status check_same(struct hub *hub, const struct params_object *table, const char *role,
                               const coord_value *selector, const struct workers *own) {
  struct workers asked = {0};
  char has[256];
  char wanted[256];
  coord_status status = selector_resolve(hub, selector, &asked);
  uint64_t mark = ++hub->roster->marks;
  bool same = asked.count == own->count;
  for (uint32_t i = 0; i < own->count; i++)
    own->at[i]->mark = mark;
  for (uint32_t i = 0; i < asked.count; i++)
    same = same && asked.at[i]->mark == mark;
  if (status == COORD_OK && !same) {
    workers_text(own, has, sizeof has);
    workers_text(&asked, wanted, sizeof wanted);
    status = FAIL(COORD_MISMATCH, "params '%s' has the %s %s, not %s", OBJECT_NAME(&table->object),
                  role, own->count ? has : "(none)", asked.count ? wanted : "(none)");
  }
  free(asked.at);
  return status;
}

/* Whether an open gives a selector that is not written as the creator's was. */
static bool differs(const struct request *request, int option) {
  const coord_value *asked = &request->message.value[option];
  bool same = false;
  return value_present(asked) &&
         (values_equal(asked, &request->object->options.value[option], &same) != COORD_OK || !same);
}

static coord_status check_options(struct request *request, const struct params_object *table) {
  const struct message *asked = &request->message;
  int64_t dtype = table->object.options.word[OPTION_DTYPE];
  if (message_word_or(asked, OPTION_DTYPE, dtype) != dtype)
    return FAIL(COORD_MISMATCH, "params '%s' has dtype = %s, not %s", OBJECT_NAME(&table->object),
                coord_dtype_name((coord_dtype)dtype),
                coord_dtype_name((coord_dtype)asked->word[OPTION_DTYPE]));
  if (differs(request, OPTION_SERVERS))
    TRY(check_same(request->hub, table, "servers", &asked->value[OPTION_SERVERS], &table->servers));
  if (!differs(request, OPTION_CLIENTS))
    return COORD_OK;
  struct workers clients = {0};
  coord_status status = resolve_clients(request->hub, table, &clients);
  if (status == COORD_OK)
    status = check_same(request->hub, table, "clients", &asked->value[OPTION_CLIENTS], &clients);
  free(clients.at);
  return status;
}

static coord_status join(struct request *request) {
  struct hub *hub = request->hub;
  struct params_object *table = (struct params_object *)request->object;
  const int64_t *option = table->object.options.word;
  struct party *party = find_party(table, request->worker);
  TRY(check_options(request, table));
  if (request->worker->group && (!party || party->was_removed))
    TRY(enrol_clients(hub, table));
  TRY(add_party(table, request->worker, &party));
  party->was_removed = worker_removed(request->worker);
  if (!party->session) {
    if (party->was_removed) /* it has a clock for its last step, and holds nobody back */
      party->clock = table->slowest;
    party->session = ++table->sessions;
    count(party);
    review_server(hub, party);
    for (uint32_t i = 0; i < table->servers.count; i++)
      if (i != party->index)
        tell_of_server(hub, party, find_party(table, table->servers.at[i]));
  }
  const int64_t terms[TERMS] = {[TERM_WIDTH] = option[OPTION_WIDTH],
                                [TERM_DTYPE] = option[OPTION_DTYPE],
                                [TERM_STALENESS] = option[OPTION_STALENESS],
                                [TERM_SERVERS] = table->servers.count,
                                [TERM_SESSION] = party->session,
                                [TERM_INDEX] = party->index,
                                [TERM_CLOCK] =
                                    party->counted || party->was_removed ? party->clock : -1,
                                [TERM_REPLACES] = party->replaced};
  coord_value *list = reply_value(hub);
  TRY(coord_value_add_list(list, TERMS));
  for (int i = 0; i < TERMS; i++)
    TRY(coord_value_add_int(list, terms[i]));
  return COORD_OK;
}

static coord_status handle(struct request *request) {
  struct params_object *table = (struct params_object *)request->object;
  struct party *party = find_party(table, request->worker);
  enum opcode code = request->message.type;
  if (!party || (code != OP_PARAMS_PULL && code != OP_PARAMS_CLOCK && code != OP_PARAMS_LEAVE))
    return FAIL(COORD_INVALID, "that request is not for the coordinator");
  if (code == OP_PARAMS_PULL && party->counted &&
      table->slowest < request->message.word[PULL_CLOCK])
    return request_wait_for_level(request, &table->levels, request->message.word[PULL_CLOCK]);
  if (code == OP_PARAMS_LEAVE) {
    party->left = true;
    discount(party);
  }
  if (code == OP_PARAMS_CLOCK && party->clock++ == table->slowest && party->counted)
    pass_slowest(table);
  request->hub->reply.word[CLOCK_OWN] = party->clock;
  request->hub->reply.word[CLOCK_SLOWEST] = table->slowest;
  return COORD_OK;
}

static coord_status missing(struct request *request, struct workers *workers) {
  const struct params_object *table = (struct params_object *)request->object;
  if (!table)
    return COORD_OK;
  TABLE_EACH (struct party, party, &table->parties, entry)
    if (party->counted && party->clock < request->message.word[PULL_CLOCK])
      TRY(workers_add(workers, party->monitor.worker));
  return COORD_OK;
}

static void describe(struct request *request, char *text, size_t size) {
  (void)snprintf(text, size, "the clocks of params '%s' to reach %" PRId64,
                 request->object ? OBJECT_NAME(request->object) : "",
                 request->message.word[PULL_CLOCK]);
}

static void free_table(struct hub *hub, struct object *object) {
  struct params_object *table = (struct params_object *)object;
  TABLE_EACH (struct party, party, &table->parties, entry) {
    tell(hub, party, (struct message){0}, (struct head){.kind = KIND_DESTROYED});
    monitor_stop(&party->monitor);
    table_remove(&table->parties, &party->entry);
    free(party);
  }
  free(table->servers.at);
}

const struct handlers params_handlers = {.handle = handle,
                                         .missing = missing,
                                         .describe = describe,
                                         .size = sizeof(struct params_object),
                                         .create = create,
                                         .join = join,
                                         .free = free_table};
