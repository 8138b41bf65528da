/* Making and freeing engines and clients. */
#include "api/api.h"
#include "core/agent.h"
#include "core/hub.h"
#include "os/children.h"
#include "os/devices.h"
#include "os/listener.h"
#include "os/tls.h"

#include <stdlib.h>

#define JOIN_SECONDS 30.0

static void free_engine(coord_engine *engine) {
  char message[ERROR_TEXT_MAX]; /* that of a failed start outlives the cleaning up */
  memcpy(message, coord_error_message(), sizeof message);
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
  endpoint_fail(engine->node.endpoint, COORD_CLOSED, "this process has ended");
}

static void discard(struct sim_node *node) {
  free_engine(CONTAINER(node, coord_engine, sim));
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
  if (status == COORD_OK)
    status = endpoint_new(&engine->node);
  if (status == COORD_OK)
    *made = engine;
  else
    free_engine(engine);
  return status;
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

static coord_status attach(coord_engine *engine, const char *name, int64_t launch, double timeout) {
  coord_value address;
  struct draft draft;
  coord_op *op = NULL;
  bool routed = engine->node.hub || engine->node.agent;
  TRY(client_new(engine->node.endpoint, &engine->client));
  value_begin(&address, &draft);
  (void)value_add_text(&address, routed ? "" : engine->node.driver->address);
  coord_start start = {&operations[OP_WORKER_ATTACH].public, NULL,
                       ARGS(NAME(name), INT(launch), {true, .value = &address}), INFINITY, true};
  coord_status status = op_start(engine->client, &start, &op);
  value_drop(&address);
  TRY(status);
  status = engine_await(op, timeout)
               ? op_outcome(op)
               : FAIL(COORD_TIMEOUT, "the coordinator did not answer in %g s", timeout);
  op_free(op);
  return status;
}

/* Whether this engine would share memory with the one at `address`. */
static bool is_near(const coord_engine *engine, const char *address) {
  if (!engine_simulated(engine))
    return address_is_local(address);
  const struct sim_port *port = sim_port_at(engine->sim.sim, address);
  return port && port->node && port->node->shares && port->host == engine->sim.process->host;
}

static coord_status be_coordinator(coord_engine *engine, const coord_engine_options *options) {
  TRY(hub_new(&engine->node));
  engine->sim.shares = options->transport != COORD_TRANSPORT_TLS;
  if (!engine_simulated(engine)) {
    TRY(tls_new(&engine->os, options->token_file, true));
    TRY(listener_new(&engine->os, options->transport != COORD_TRANSPORT_TLS));
  }
  return attach(engine, "main", 0, INFINITY);
}

static coord_status be_agent(coord_engine *engine, const coord_engine_options *options) {
  TRY(agent_new(&engine->node, is_near(engine, options->join) ? options->join : ""));
  engine->sim.shares = options->transport != COORD_TRANSPORT_TLS;
  if (!engine_simulated(engine)) {
    TRY(children_new(&engine->os));
    if (options->token_file)
      TRY(tls_new(&engine->os, options->token_file, true));
    TRY(listener_new(&engine->os, options->transport != COORD_TRANSPORT_TLS));
  }
  TRY(join(engine, options->join, 0, JOIN_SECONDS));
  return attach(engine, NULL, 0, JOIN_SECONDS);
}

coord_status coord_engine_new(const coord_engine_options *options, coord_engine **made) {
  coord_engine *engine = NULL;
  options = options ? options : &(coord_engine_options){.size = sizeof *options};
  if (!made || options->size != sizeof *options)
    return FAIL(COORD_INVALID, "coord_engine_new needs options whose `size` is their own, and "
                               "somewhere to put the engine");
  TRY(new_engine(&engine));
  engine_enter(engine);
  coord_status status = options->join ? be_agent(engine, options) : be_coordinator(engine, options);
  engine_leave(engine);
  if (status == COORD_OK)
    *made = engine;
  else
    free_engine(engine);
  return status;
}

void coord_engine_free(coord_engine *engine) {
  if (!engine)
    return;
  if (!engine->node.agent && engine_simulated(engine))
    sim_linger(&engine->sim);
  else if (!engine->node.agent)
    os_linger(&engine->os);
  free_engine(engine);
}

static coord_status be_client(coord_engine *engine, const coord_connect_options *options,
                              int64_t launch) {
  bool local = engine->sim.shares = is_near(engine, options->address);
  double timeout = options->timeout > 0 ? options->timeout : JOIN_SECONDS;
  if (!engine_simulated(engine)) {
    if (!local && options->token_file)
      TRY(tls_new(&engine->os, options->token_file, false));
    TRY(listener_new(&engine->os, local));
  }
  TRY(join(engine, options->address, launch, timeout));
  return attach(engine, options->worker, launch, timeout);
}

/* What a worker's agent has told it; returns its launch, or 0. It can wait for as long as it takes:
 * if its run ends, so does its link. */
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

coord_status coord_connect(const coord_connect_options *options, coord_client **client) {
  coord_engine *engine = NULL;
  coord_connect_options launched;
  int64_t launch = options ? 0 : read_launch(&launched);
  if (!options && (!launch || !launched.address || !launched.worker))
    return FAIL(
        COORD_NOT_FOUND,
        "this process was not started by coord: run it as a group's `cmd`, or give an address");
  options = options ? options : &launched;
  if (!client || options->size != sizeof *options || !options->address)
    return FAIL(COORD_INVALID, "coord_connect needs options with their own `size` and an address, "
                               "and somewhere to put the client");
  TRY(new_engine(&engine));
  engine_enter(engine);
  coord_status status = be_client(engine, options, launch);
  engine_leave(engine);
  if (status == COORD_OK)
    *client = engine->client;
  else
    free_engine(engine);
  return status;
}

void coord_client_close(coord_client *client) {
  coord_engine *engine = client ? engine_of(client) : NULL;
  if (engine && !engine->node.hub && !engine->node.agent)
    coord_engine_free(engine);
}

coord_client *coord_engine_client(coord_engine *engine) {
  return engine ? engine->client : NULL;
}

const char *coord_engine_address(const coord_engine *engine) {
  return engine ? engine->node.driver->address : "";
}

const char *coord_engine_token_file(const coord_engine *engine) {
  return engine && !engine_simulated(engine) ? tls_token_file(engine->os.tls) : "";
}

struct step {
  const bool *progress;
  bool looked;
};

static bool has_worked(void *context) {
  struct step *step = context;
  bool worked = step->looked && *step->progress;
  step->looked = true;
  return worked;
}

coord_status coord_engine_step(coord_engine *engine, double timeout) {
  if (!engine || !(timeout >= 0))
    return FAIL(COORD_INVALID, "coord_engine_step needs an engine, and a timeout of 0 or more");
  engine_enter(engine);
  const bool *progress = engine_simulated(engine) ? &engine->sim.progress : &engine->os.progress;
  engine_block(engine, has_worked, &(struct step){progress, false}, timeout);
  engine_leave(engine);
  return COORD_OK;
}
