/* Making and freeing engines and clients. */
#include "api/api.h"
#include "core/bulk/refs.h"
#include "core/client/trace.h"
#include "core/gpu/import.h"
#include "core/hub/hub.h"
#include "core/node/agent.h"
#include "core/node/channel/handover.h"
#include "core/roles.h"
#include "os/bootstrap.h"
#include "os/devices.h"
#include "os/discovery.h"
#include "os/driver.h"
#include "os/link/link.h"
#include "os/process/children.h"
#include "os/storage/files.h"
#include "os/token.h"

#include <stdlib.h>

#define JOIN_SECONDS 30.0

void engine_free(coord_engine *engine) {
  char message[ERROR_TEXT_MAX]; /* keeps the error of a failed start */
  memcpy(message, coord_error_message(), sizeof message);
  standby_stop(engine);
  scheduler_free(engine->scheduler);
  handlers_free(engine);
  node_free(&engine->node);
  if (engine_simulated(engine))
    sim_close(&engine->sim);
  else
    os_close(&engine->os);
  pthread_mutex_destroy(&engine->lock);
  free(engine);
  error_format("%s", message);
}

/* A simulated process may end in the middle of a call, with the lock held. */
static void interrupt(struct sim_node *node) {
  coord_engine *engine = CONTAINER(node, coord_engine, sim);
  (void)pthread_mutex_trylock(&engine->lock);
  pthread_mutex_unlock(&engine->lock);
  engine->polling = false;
  scheduler_halt(engine->scheduler);
  endpoint_fail(engine->node.endpoint, COORD_CLOSED, "this process has ended");
}

static void discard(struct sim_node *node) {
  engine_free(CONTAINER(node, coord_engine, sim));
}

/* Gives the caller an engine that has been set up with `status`, or frees it after a failure. */
static coord_status keep_engine(coord_engine *engine, coord_status status, coord_engine **made) {
  if (status == COORD_OK)
    *made = engine;
  else
    engine_free(engine);
  return status;
}

static coord_status new_engine(coord_engine **made) {
  coord_engine *engine = calloc(1, sizeof *engine);
  if (!engine)
    return FAIL_MEMORY();
  pthread_mutex_init(&engine->lock, NULL);
  engine->sim.interrupt = interrupt;
  engine->sim.discard = discard;
  coord_status status = sim_current() ? sim_open(&engine->sim, &engine->node, sim_current())
                                      : os_open(&engine->os, &engine->node);
  if (status == COORD_OK) {
    engine->node.driver->files = &os_files; /* the user's files are real in a simulation too */
    status = node_open(&engine->node);
  }
  return keep_engine(engine, status, made);
}

static bool has_joined(void *context) {
  const struct node *node = context;
  return node_joined(node) || node->endpoint->failure != COORD_OK;
}

static coord_status join(coord_engine *engine, const char *address, int64_t launch,
                         double timeout) {
  const struct endpoint *endpoint = engine->node.endpoint;
  TRY(node_join(&engine->node, address, launch));
  if (!engine_block(engine, has_joined, &engine->node, timeout))
    return FAIL(COORD_TIMEOUT, "the run at %s did not answer in %g s", address, timeout);
  if (endpoint->failure != COORD_OK)
    return FAIL(endpoint->failure, "the run at %s could not be joined: %s", address,
                endpoint->failure_text ? endpoint->failure_text : "out of memory");
  return COORD_OK;
}

coord_status client_attach(coord_client *client, const char *name, int64_t launch, double timeout) {
  const coord_engine *engine = engine_of(client);
  coord_value address;
  struct draft draft;
  coord_op *op = NULL;
  bool routed = engine->node.hub || engine->node.agent;
  value_begin(&address, &draft);
  (void)value_add_text(&address, routed ? "" : engine->node.driver->address);
  coord_start start = {&operations[OP_WORKER_ATTACH].public,
                       NULL,
                       ARGS(NAME(name), INT(launch), {true, .value = &address}),
                       INFINITY,
                       true,
                       COORD_CALLER_WAITS};
  coord_status status = op_start(client, &start, &op);
  value_drop(&address); /* before the wait, in which a simulated process may be killed */
  TRY(status);
  status = engine_await(op, timeout)
               ? op_outcome(op)
               : FAIL(COORD_TIMEOUT, "the coordinator did not answer in %g s", timeout);
  op_free(op);
  return status;
}

coord_status engine_attach_client(coord_engine *engine, const char *name, int64_t launch,
                                  double timeout) {
  TRY(client_new(engine->node.endpoint, &engine->client));
  return client_attach(engine->client, name, launch, timeout);
}

/* Whether this engine would share memory with the one at `address`. */
static bool is_near(const coord_engine *engine, const char *address) {
  if (!engine_simulated(engine))
    return address_is_local(address);
  const struct sim_port *port = sim_port_at(engine->sim.sim, address);
  return port && port->node && port->node->shares && port->host == engine->sim.process->host;
}

static coord_status be_coordinator(coord_engine *engine, const coord_engine_options *options) {
  TRY(hub_new(&engine->node, &object_refs));
  engine->sim.shares = options->transport != COORD_TRANSPORT_TLS;
  if (!engine_simulated(engine))
    TRY(bootstrap_coordinator(&engine->os, options));
  return engine_attach_client(engine, "main", 0, INFINITY);
}

static coord_status be_agent(coord_engine *engine, const coord_engine_options *options) {
  double timeout = options->timeout > 0 ? options->timeout : JOIN_SECONDS;
  TRY(agent_new(&engine->node, is_near(engine, options->join) ? options->join : ""));
  engine->sim.shares = options->transport != COORD_TRANSPORT_TLS;
  if (!engine_simulated(engine)) {
    TRY(children_new(&engine->os));
    TRY(bootstrap_agent(&engine->os, options, timeout));
  }
  TRY(join(engine, options->join, 0, timeout));
  return engine_attach_client(engine, NULL, 0, JOIN_SECONDS);
}

coord_status coord_engine_new(const coord_engine_options *options, coord_engine **made) {
  coord_engine *engine = NULL;
  options = options ? options : &(coord_engine_options){.size = sizeof *options};
  if (!made || options->size != sizeof *options)
    return FAIL(COORD_INVALID, "coord_engine_new needs options whose `size` is their own, and "
                               "somewhere to put the engine");
  if (options->transport != COORD_TRANSPORT_AUTO && options->transport != COORD_TRANSPORT_TLS)
    return FAIL(COORD_INVALID, "there is no transport %d", (int)options->transport);
  TRY(new_engine(&engine));
  engine->transport = options->transport;
  engine->listens = options->listen != NULL;
  engine_enter(engine);
  coord_status status = options->join ? be_agent(engine, options) : be_coordinator(engine, options);
  engine_leave(engine);
  return keep_engine(engine, status, made);
}

static bool in_use(coord_engine *engine) {
  engine_enter(engine);
  bool used = engine->handlers_running || engine->script.busy || engine->polling ||
              !list_empty(&engine->sleepers);
  engine_leave(engine);
  return used;
}

coord_status client_drain(coord_client *client) {
  char text[ERROR_TEXT_MAX];
  coord_engine *engine = engine_of(client);
  engine_enter(engine);
  coord_status status =
      client->name && !client->closed && client->endpoint->failure == COORD_OK
          ? client_finish(client, OP_WORKER_DRAIN, ARGS(INT(false), INT(true)), INFINITY, NULL)
          : COORD_OK;
  bool fails = status != COORD_OK && !client->faulted && !client_is_guest(client);
  if (status != COORD_OK)
    memcpy(text, coord_error_message(), sizeof text);
  if (status != COORD_OK && !fails)
    client_report(client, "unseen", text);
  engine_leave(engine);
  if (fails)
    (void)coord_fail(client, text);
  return status == COORD_OK ? COORD_OK : FAIL(COORD_REMOTE, "%s", text);
}

void engine_linger(coord_engine *engine) {
  import_set_allocator(&engine->node, NULL); /* nothing here would call it */
  for (int64_t pause = MILLISECOND / 4; !handover_advance(&engine->node, true);
       pause += pause < SECOND / 8 ? pause / 4 : 0)
    engine_step(engine, engine_now(engine) + pause);
}

void coord_client_linger(coord_client *client) {
  coord_engine *engine = coord_client_engine(client);
  if (!engine)
    return;
  engine_enter(engine);
  engine_linger(engine);
  engine_leave(engine);
}

static void wind_up(coord_engine *engine) {
  script_finish(engine);
  standby_stop(engine);
  engine->os.on_unshared_link = NULL;
  LIST_EACH (coord_client, client, &engine->node.endpoint->all_clients, in_endpoint) {
    client_leave(client);
    trace_flush(client);
  }
  if (engine->external)
    external_leave(engine);
  else if (!engine->node.agent)
    engine_linger(engine);
  callbacks_finish(engine);
  if (!engine_simulated(engine))
    links_release(&engine->os);
}

coord_status coord_engine_free(coord_engine *engine) {
  if (!engine)
    return COORD_OK;
  if (engine->shared)
    return FAIL(COORD_INVALID, "workers share this engine: coord_client_close closes each");
  if (!engine_simulated(engine) && in_use(engine))
    return FAIL(COORD_INVALID, "an engine or client cannot be freed inside one of its callbacks, "
                               "or while another thread waits in it");
  char message[ERROR_TEXT_MAX]; /* a caller may free the engine before it reads this */
  memcpy(message, coord_error_message(), sizeof message);
  coord_engine_detach(engine);
  bool is_client = engine->client && !engine->node.hub && !engine->node.agent;
  coord_status status = is_client ? client_drain(engine->client) : COORD_OK;
  if (status != COORD_OK)
    memcpy(message, coord_error_message(), sizeof message);
  wind_up(engine);
  engine_free(engine);
  error_format("%s", message);
  return status;
}

static coord_status start_standby(struct os *os) {
  return standby_start(CONTAINER(os, coord_engine, os));
}

static coord_status be_client(coord_engine *engine, const coord_connect_options *options,
                              int64_t launch) {
  double timeout = options->timeout;
  engine->os.on_unshared_link = start_standby;
  engine->sim.shares = is_near(engine, options->address);
  if (!engine_simulated(engine))
    TRY(bootstrap_client(&engine->os, options, launch != 0, timeout));
  TRY(join(engine, options->address, launch, timeout));
  if (engine->shared)
    return COORD_OK;
  if (options->worker && !launch)
    return external_attach(engine, options->worker, timeout);
  return engine_attach_client(engine, options->worker, launch, timeout);
}

/* Reads what a worker's agent has told it, and returns its launch, or 0. It needs no timeout, since
 * its link ends if its run does. */
static int64_t read_launch(coord_connect_options *options) {
  const struct sim_process *process = sim_current();
  *options = (coord_connect_options){.size = sizeof *options, .timeout = INFINITY};
  if (process) {
    options->address = process->parent ? process->parent->address : NULL;
    options->worker = process->name;
    return process->launch;
  }
  const char *launch = getenv("COORD_LAUNCH");
  if (launch)
    devices_expect();
  options->address = getenv("COORD_ADDRESS");
  options->token_file = getenv("COORD_TOKEN_FILE");
  options->worker = getenv("COORD_NAME");
  return launch ? strtoll(launch, NULL, 10) : 0;
}

coord_status launch_read(struct launch *launch) {
  launch->number = read_launch(&launch->options);
  launch->ranks = sim_current() ? NULL : getenv("COORD_RANKS");
  if (launch->number && launch->options.address && launch->options.worker)
    return COORD_OK;
  return FAIL(COORD_NOT_FOUND, "this process was not started by coord: run it as a group's `cmd`, "
                               "or give an address or a run directory");
}

coord_status engine_share(const struct launch *launch, coord_engine **made) {
  coord_engine *engine = NULL;
  TRY(new_engine(&engine));
  engine->shared = true;
  engine->staying = launch->ranks ? sharing_count(launch->ranks) : SIZE_MAX;
  engine_enter(engine);
  coord_status status = be_client(engine, &launch->options, launch->number);
  engine_leave(engine);
  return keep_engine(engine, status, made);
}

static coord_status connect_to(const coord_connect_options *options, int64_t launch,
                               coord_client **client) {
  coord_engine *engine = NULL;
  TRY(new_engine(&engine));
  engine_enter(engine);
  coord_status status = be_client(engine, options, launch);
  engine_leave(engine);
  if (status == COORD_OK)
    *client = engine->client;
  else
    engine_free(engine);
  return status;
}

static coord_status connect_by_directory(const coord_connect_options *options,
                                         coord_client **client) {
  struct discovered_run found;
  TRY(discover_run(options->run_dir, options->timeout, &found));
  coord_connect_options completed = *options;
  completed.address = found.address;
  completed.token_file = options->token_file ? options->token_file : found.token_file;
  coord_status status = connect_to(&completed, 0, client);
  return status == COORD_OK ? status
                            : FAIL(status, "%s: %s", options->run_dir, coord_error_message());
}

coord_status coord_spare_connect(coord_client **client) {
  struct launch launch;
  TRY(launch_read(&launch));
  launch.options.worker = NULL;
  return connect_to(&launch.options, launch.number, client);
}

static coord_status connect_as_spare(coord_client **client) {
  coord_client *own = NULL;
  TRY(coord_spare_connect(&own));
  coord_status status = coord_spare_take_over(&own);
  if (status == COORD_OK)
    *client = own;
  else
    engine_free(engine_of(own));
  return status;
}

coord_status coord_connect(const coord_connect_options *options, coord_client **client) {
  coord_connect_options own;
  if (!client)
    return FAIL(COORD_INVALID, "coord_connect needs somewhere to put the client");
  if (!options) {
    struct launch launch;
    TRY(launch_read(&launch));
    if (strstr(launch.options.worker, "/spare"))
      return connect_as_spare(client);
    return launch.ranks && sharing_count(launch.ranks) > 1
               ? sharing_connect(&launch, client)
               : connect_to(&launch.options, launch.number, client);
  }
  if (options->size != sizeof *options || !options->address == !options->run_dir ||
      !(options->timeout >= 0))
    return FAIL(COORD_INVALID, "coord_connect needs options with their own `size`, either an "
                               "address or a run directory, and a timeout of 0 or more");
  own = *options;
  own.timeout = own.timeout > 0 ? own.timeout : JOIN_SECONDS;
  return own.run_dir ? connect_by_directory(&own, client) : connect_to(&own, 0, client);
}

coord_status coord_client_close(coord_client *client) {
  coord_engine *engine = coord_client_engine(client);
  if (engine && (engine->node.hub || engine->node.agent))
    return FAIL(COORD_INVALID, "this is an engine's own client: coord_engine_free closes it");
  return engine && engine->shared ? sharing_close(client) : coord_engine_free(engine);
}

coord_client *coord_engine_client(coord_engine *engine) {
  return engine ? engine->client : NULL;
}

const char *coord_engine_address(const coord_engine *engine) {
  if (!engine)
    return "";
  const char *entrance = engine->script.hooks.entrance;
  return entrance && *entrance ? entrance : engine->node.driver->address;
}

const char *coord_engine_token_file(const coord_engine *engine) {
  return engine && !engine_simulated(engine) ? token_file(engine->os.token) : "";
}

coord_engine *coord_client_engine(coord_client *client) {
  return client ? engine_of(client) : NULL;
}

coord_transport coord_engine_transport(const coord_engine *engine) {
  return engine ? engine->transport : COORD_TRANSPORT_AUTO;
}

bool coord_engine_listens(const coord_engine *engine) {
  return engine && engine->listens;
}
