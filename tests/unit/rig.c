#include "rig.h"

#include "api/api.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_RANKS = 80, MOST_HOSTS = 8, MOST_VALUES = 4096, MOST_LAUNCHES = 256 };

struct launched {
  worker_body *body;
  int64_t rank, pid;
  int status; /* -1 while it runs */
};

coord_sim *world;
coord_client *coordinator;

static struct {
  struct staging staging;
  void (*body)(void);
  bool done;
  coord_engine *engine;
  unsigned hosts;
  int64_t agents[MOST_HOSTS];
  struct launched launches[MOST_LAUNCHES]; /* from 1 */
  int64_t size, launch_count, latest[MOST_RANKS];
  coord_value *values[MOST_VALUES];
  size_t value_count;
  char event_text[256];
  struct bytes output, trace;
} rig;

static coord_value *new_value(void) {
  assert_true(rig.value_count < MOST_VALUES);
  OK(coord_value_new(&rig.values[rig.value_count]));
  return rig.values[rig.value_count++];
}

coord_value *number(int64_t integer) {
  coord_value *value = new_value();
  OK(coord_value_add_int(value, integer));
  return value;
}

static coord_value *text(const char *words) {
  coord_value *value = new_value();
  OK(value_add_text(value, words));
  return value;
}

coord_value *floats(uint64_t count, float each) {
  coord_tensor *tensor = NULL;
  coord_value *value = new_value();
  OK(coord_tensor_new(COORD_F32, 1, &count, &tensor));
  OK(coord_tensor_fill(tensor, coord_scalar_float(each)));
  OK(coord_value_add_tensor(value, tensor));
  coord_tensor_free(tensor);
  return value;
}

int64_t take_number(coord_value *value) {
  coord_item item;
  OK(reader_expect(&(coord_reader){value, 0}, COORD_TYPE_INT, &item));
  coord_value_free(value);
  return item.integer;
}

float take_last_float(coord_value *value) {
  coord_item item;
  float last = 0;
  OK(reader_expect(&(coord_reader){value, 0}, COORD_TYPE_TENSOR, &item));
  memcpy(&last, item.data + item.size - sizeof last, sizeof last);
  coord_value_free(value);
  return last;
}

void announce(coord_client *client, const char *key) {
  OK(coord_store_put(client, key, number(1), NULL));
}

void await_key(coord_client *client, const char *key) {
  OK(coord_store_wait(client, key, NULL, NULL));
}

static void order(enum opcode code, coord_arg *args) {
  OK(perform(coordinator, code, NULL, args, NULL, OUTPUTS(0)));
}

/* Takes one event, and says whether it is of that kind. */
static bool take_event(const char *wanted) {
  coord_op *op = NULL;
  coord_arg event[COORD_MAX_RESULTS];
  char *words = NULL;
  OK(perform(coordinator, OP_CONTROL_EVENT, NULL, ARGS(0), WITH(.async = &op), OUTPUTS(0)));
  OK(coord_op_wait(op));
  OK(coord_op_results(op, event));
  const char *kind = event[0].text;
  if (value_to_text(event[4].value, &words) != COORD_OK)
    words = text_copy("", 0);
  (void)snprintf(rig.event_text, sizeof rig.event_text, "%s", words);
  if (!strcmp(kind, "started"))
    rig.launches[event[1].integer].pid = event[2].integer;
  if (!strcmp(kind, "exited"))
    rig.launches[event[1].integer].status =
        (int)(event[3].integer ? 128 + event[3].integer : event[2].integer);
  if (!strcmp(kind, "output"))
    OK(bytes_append(&rig.output, words, strlen(words)));
  bool found = !strcmp(kind, wanted);
  free(words);
  coord_op_free(op);
  return found;
}

const char *await_event(const char *kind) {
  while (!take_event(kind))
    continue;
  return rig.event_text;
}

static const char *terminated(struct bytes *bytes) {
  OK(bytes_reserve(bytes, 1));
  bytes->data[bytes->size] = '\0';
  return bytes->data;
}

const char *output_so_far(void) {
  return terminated(&rig.output);
}

const char *coordinator_address(void) {
  return coord_engine_address(rig.engine);
}

static coord_transport transport(void) {
  return rig.staging.unshared ? COORD_TRANSPORT_TLS : COORD_TRANSPORT_AUTO;
}

static int be_agent(void *data) {
  coord_engine *engine = NULL;
  coord_engine_options options = {sizeof options, transport(), .join = coordinator_address()};
  OK(coord_engine_new(&options, &engine));
  (void)coord_sleep(coord_engine_client(engine), INFINITY, NULL);
  coord_engine_free(engine);
  return 0;
}

unsigned add_host(void) {
  OK(coord_sim_start(world, rig.hosts, &(coord_sim_program){.main = be_agent},
                     &rig.agents[rig.hosts]));
  while (strncmp(await_event("attached"), "agent/", strlen("agent/")) != 0)
    continue;
  return rig.hosts++;
}

int64_t agent_pid(unsigned host) {
  return rig.agents[host];
}

static int be_worker(void *data) {
  const struct launched *self = data;
  coord_client *client = NULL;
  if (coord_connect(NULL, &client) != COORD_OK)
    return 1;
  self->body(client, self->rank);
  coord_client_close(client);
  return 0;
}

static const char *find_program(void *data, const coord_value *command,
                                coord_sim_program *program) {
  coord_reader reader = {command, 0};
  coord_item item;
  OK(coord_reader_find(&reader, "launch"));
  OK(coord_reader_next(&reader, &item));
  *program = (coord_sim_program){.main = be_worker, .data = &rig.launches[item.integer]};
  return rig.launches[item.integer].body ? NULL : "there is no such program";
}

static const char *name_of(int64_t rank) {
  static char name[32];
  (void)snprintf(name, sizeof name, "w/%" PRId64, rank);
  return name;
}

static coord_value *ring_of(int64_t size) {
  coord_value *ring = new_value();
  (void)coord_value_add_list(ring, (size_t)size);
  for (int64_t rank = 0; rank < size; rank++) {
    (void)coord_value_add_list(ring, 1);
    (void)coord_value_add_list(ring, 2);
    for (int64_t step = 1; step >= -1; step -= 2) {
      (void)coord_value_add_list(ring, 1);
      OK(coord_value_add_int(ring, (rank + size + step) % size));
    }
  }
  return ring;
}

void declare(int64_t size) {
  rig.size = size;
  order(OP_CONTROL_GROUP, ARGS({true, .text = "w", 1}, INT(size)));
  order(OP_CONTROL_TOPOLOGY, ARGS({true, .text = "w", 1}, {true, .value = ring_of(size)}));
}

static coord_arg named(int64_t rank) {
  return (coord_arg){true, .text = name_of(rank), strlen(name_of(rank))};
}

static coord_value *profile_of(int64_t rank) {
  coord_value *profile = new_value();
  (void)coord_value_add_map(profile, 2);
  (void)value_add_text(profile, "rank");
  (void)coord_value_add_int(profile, rank);
  (void)value_add_text(profile, "size");
  (void)coord_value_add_int(profile, rig.size);
  return profile;
}

void launch_on(unsigned host, int64_t rank, worker_body *body) {
  int64_t id = rig.latest[rank] = ++rig.launch_count;
  coord_value *command = new_value();
  assert_true(id < MOST_LAUNCHES);
  rig.launches[id] = (struct launched){body, rank, 0, -1};
  (void)coord_value_add_map(command, 2);
  (void)value_add_text(command, "launch");
  (void)coord_value_add_int(command, id);
  (void)value_add_text(command, "env");
  (void)coord_value_add_map(command, 1);
  (void)value_add_text(command, "COORD_NAME");
  OK(value_add_text(command, name_of(rank)));
  order(OP_CONTROL_EXPECT, ARGS(named(rank), INT(id), {true, .value = profile_of(rank)}));
  order(OP_CONTROL_LAUNCH, ARGS(INT(host + 1), INT(id), {true, .value = command}));
}

void launch(int64_t rank, worker_body *body) {
  launch_on((unsigned)(rank % rig.hosts), rank, body);
}

void launch_all(int64_t size, worker_body *body) {
  declare(size);
  for (int64_t rank = 0; rank < size; rank++)
    launch(rank, body);
}

int64_t pid_of(int64_t rank) {
  while (!rig.launches[rig.latest[rank]].pid)
    take_event("");
  return rig.launches[rig.latest[rank]].pid;
}

int await_exit(int64_t rank) {
  while (rig.launches[rig.latest[rank]].status == -1)
    take_event("");
  int status = rig.launches[rig.latest[rank]].status;
  rig.latest[rank] = 0;
  return status;
}

void retire(int64_t rank, const char *how) {
  order(OP_CONTROL_RETIRE,
        ARGS(named(rank), {true, .value = text(how)}, INT(strcmp(how, "completed") != 0)));
}

void finish(void) {
  for (int64_t rank = 0; rank < MOST_RANKS; rank++) {
    if (rig.latest[rank]) {
      assert_int_equal(await_exit(rank), 0);
      retire(rank, "completed");
    }
  }
}

void kill_worker(int64_t rank) {
  assert_true(coord_sim_signal(world, pid_of(rank), SIGKILL));
  assert_int_equal(await_exit(rank), 128 + SIGKILL);
}

void order_stop(int64_t rank) {
  order(OP_CONTROL_STOP, ARGS(named(rank), INT(STOP_NOW)));
}

void set_lost_after(double seconds) {
  order(OP_CONTROL_LOST_AFTER, ARGS({true, .number = seconds}));
}

void open_storage(const char *path) {
  order(OP_CONTROL_STORAGE, ARGS({true, .value = text(path)}));
}

static void trace_node(const struct sim_node *node) {
  char name[32] = "hub";
  if (node->process->name)
    (void)snprintf(name, sizeof name, "%s", node->process->name);
  else if (!node->node->hub)
    (void)snprintf(name, sizeof name, node->node->agent ? "agent%u" : "guest%u",
                   node->process->host);
  OK(bytes_append(&rig.trace, name, strlen(name)));
}

static void trace_message(void *data, const struct sim_node *from, const struct sim_node *to,
                          const struct message *message) {
  static const char *const names[MSG_COUNT] = {
      [MSG_CANCEL] = "cancel", [MSG_EVENT] = "event",     [MSG_UNLINKED] = "unlinked",
      [MSG_SPAWN] = "spawn",   [MSG_SIGNAL] = "signal",   [MSG_CREDIT] = "credit",
      [MSG_DROP] = "drop",     [MSG_REPLY] = "reply",     [MSG_CALL] = "call",
      [MSG_UNCALL] = "uncall", [MSG_GONE] = "gone",       [MSG_STOP] = "stop",
      [MSG_HELLO] = "hello",   [MSG_FETCHED] = "fetched", [MSG_FETCH] = "fetch",
      [MSG_WANT] = "want",     [MSG_BUCKET] = "bucket"};
  char line[128];
  int type = message->type;
  if (type == MSG_PING || type == MSG_PONG)
    return;
  const char *noun = type < OP_COUNT ? operations[type].public.kind : names[type];
  const char *verb = type < OP_COUNT     ? operations[type].public.verb
                     : type == MSG_EVENT ? message->name
                     : type == MSG_REPLY ? coord_status_name(message->status)
                                         : "";
  (void)snprintf(line, sizeof line, ": %s%s%s%s%s\n", noun ? noun : "other", verb[0] ? " " : "",
                 verb, message->flags & FLAG_REF ? " (claim)" : "",
                 message->value[0].size > 1 << 16 ? " (bulk)" : "");
  trace_node(from);
  OK(bytes_append(&rig.trace, " > ", 3));
  trace_node(to);
  OK(bytes_append(&rig.trace, line, strlen(line)));
}

void rig_trace_begin(void) {
  rig.trace.size = 0;
  world->trace = trace_message;
}

const char *rig_trace_end(void) {
  world->trace = NULL;
  return terminated(&rig.trace);
}

static int be_coordinator(void *data) {
  OK(coord_engine_new(
      &(coord_engine_options){sizeof(coord_engine_options), .transport = transport()},
      &rig.engine));
  coordinator = coord_engine_client(rig.engine);
  do
    add_host();
  while (rig.hosts < rig.staging.hosts);
  rig.body();
  rig.done = true;
  coord_sim_halt(world);
  return 0;
}

void play(struct staging staging, void (*body)(void)) {
  coord_sim_options options = {sizeof options,
                               staging.seed,
                               50e-6,
                               staging.bandwidth > 0 ? staging.bandwidth : 1e9,
                               staging.delay_chance,
                               0.01,
                               find_program,
                               NULL,
                               NULL};
  memset(&rig, 0, sizeof rig);
  rig.staging = staging;
  rig.body = body;
  OK(coord_sim_new(&options, &world));
  OK(coord_sim_start(world, 0, &(coord_sim_program){.main = be_coordinator}, NULL));
  coord_sim_run(world, 1e6, 10000000);
  coord_sim_free(world);
  while (rig.value_count)
    coord_value_free(rig.values[--rig.value_count]);
  bytes_free(&rig.output);
  bytes_free(&rig.trace);
  if (!rig.done)
    fail_msg("it hung, with seed %" PRIu64 " on %u hosts", staging.seed, rig.hosts);
}

void play_everywhere(void (*body)(void)) {
  play((struct staging){0}, body);
  play((struct staging){.unshared = true}, body);
  for (uint64_t seed = 1; seed <= 12; seed++)
    play((struct staging){.seed = seed, .hosts = seed % 2 ? 3 : 1, .delay_chance = 0.3}, body);
}
