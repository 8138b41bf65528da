/* Parameter tables: rows of numbers under 64-bit keys, spread over servers by a hash of the key.
 *
 * Rows travel between callers and servers over direct links. The hub says where the servers are,
 * and keeps the clients' clocks. A client's clock moves only once its earlier pushes are applied,
 * so a pull that has waited for the slowest clock sees all that was pushed before it.
 *
 * In params/: wire.h has the messages, hub.c the hub's part, handle.h what a worker knows of a
 * table, calls.c and transfer.c the caller's part, and server.c and freeze.c the server's. This
 * file opens a table, and passes each operation and message to the part that it is for. */
#include "base/dtype.h"
#include "core/client/opening.h"
#include "core/primitives/params/calls.h"
#include "core/primitives/params/server.h"

#include <stdlib.h>

#define DESTROYED "the table has been destroyed"

static coord_status params_receive(coord_client *client, const struct message *message);

static struct table *handles_of(const coord_client *client) {
  return client->state[FAMILY_PARAMS];
}

static struct handle *find_handle(const coord_client *client, uint64_t id) {
  return TABLE_FIND(handles_of(client), &id, sizeof id, struct handle, entry);
}

static void free_handle(struct handle *handle) {
  handle->destroyed = true;
  calls_fail(handle, COORD_CLOSED, DESTROYED);
  server_free(handle->server);
  for (uint32_t i = 0; i < handle->location_capacity; i++) {
    free(handle->locations[i].name);
    free(handle->locations[i].detail);
  }
  free(handle->locations);
  tickets_free(&handle->legs);
  table_remove(handles_of(handle->client), &handle->entry);
  free(handle);
}

static void params_free(coord_client *client) {
  TABLE_EACH (struct handle, handle, handles_of(client), entry)
    free_handle(handle);
}

static coord_status make_locations(struct handle *handle, size_t count) {
  uint32_t had = handle->location_capacity;
  TRY(ARRAY_RESERVE(handle->locations, handle->location_capacity, count));
  memset(handle->locations + had, 0, (handle->location_capacity - had) * sizeof *handle->locations);
  return COORD_OK;
}

static coord_status take_terms(coord_op *op, const struct message *reply) {
  struct handle *handle = find_handle(op->client, reply->object);
  coord_reader reader = {&reply->value[0], 0};
  coord_item item;
  int64_t term[TERMS];
  op->object->id = reply->object;
  if (!handle && !(handle = TABLE_NEW(handles_of(op->client), &reply->object, struct handle, id)))
    return FAIL_MEMORY();
  handle->client = op->client;
  if (handle->session)
    return COORD_OK;
  TRY(reader_expect(&reader, COORD_TYPE_LIST, &item));
  for (int i = 0; i < TERMS; i++) {
    TRY(reader_expect(&reader, COORD_TYPE_INT, &item));
    term[i] = item.integer;
  }
  if (term[TERM_DTYPE] < 0 || term[TERM_DTYPE] >= DTYPE_COUNT || term[TERM_SERVERS] < 1 ||
      term[TERM_SERVERS] > MAX_SERVERS || term[TERM_INDEX] >= term[TERM_SERVERS])
    return FAIL(COORD_INVALID, "the coordinator described a table that cannot be");
  TRY(make_locations(handle, (size_t)term[TERM_SERVERS]));
  handle->layout = (struct layout){(coord_dtype)term[TERM_DTYPE], (uint32_t)term[TERM_WIDTH]};
  handle->servers = (uint32_t)term[TERM_SERVERS];
  handle->staleness = term[TERM_STALENESS];
  handle->clock = term[TERM_CLOCK];
  if (term[TERM_INDEX] >= 0)
    TRY(server_make(handle, (uint32_t)term[TERM_INDEX], term[TERM_REPLACES]));
  handle->session = (uint32_t)term[TERM_SESSION];
  return opening_deliver(op->client, reply->object, params_receive);
}

static void opened(coord_op *op, const struct message *reply) {
  op_complete(op, take_terms(op, reply));
}

static coord_status read_dtype(struct message *request) {
  static const char choices[] =
      "`dtype` of a table is the name of a type of number, such as \"f32\"";
  const coord_value given = request->value[OPTION_DTYPE_NAME];
  coord_item name;
  request->value[OPTION_DTYPE_NAME] = (coord_value){0};
  if (!value_present(&given))
    return COORD_OK;
  TRY(coord_reader_next(&(coord_reader){&given, 0}, &name));
  if (name.type != COORD_TYPE_STRING)
    return FAIL(COORD_INVALID, "%s, not %s", choices, type_phrase(name.type));
  for (int dtype = COORD_BOOL + 1; dtype < DTYPE_COUNT; dtype++) {
    if (text_equals(name.data, name.size, coord_dtype_name((coord_dtype)dtype))) {
      message_give(request, OPTION_DTYPE, dtype);
      return COORD_OK;
    }
  }
  return FAIL(COORD_INVALID, "%s, not \"%.*s\"", choices, name.size < 80 ? (int)name.size : 80,
              name.data);
}

static coord_status params_open(coord_op *op, const coord_start *start) {
  struct message request = {0};
  operation_marshal(start->operation, start->args, &request);
  TRY(op_make_handle(op, request.name, request.name_size));
  TRY(read_dtype(&request));
  op->on_reply = opened;
  opening_begin(op);
  return op_request(op, &request);
}

static coord_status begin(struct handle *handle, coord_op *op, const coord_arg *args) {
  bool serves = op->code >= OP_PARAMS_SERVE;
  if (serves && !handle->server)
    return FAIL(COORD_INVALID, "%s is not one of its servers", op->client->name);
  if (serves)
    return server_begin(handle->server, op, args);
  if (op->flags & FLAG_STOPPED)
    return FAIL(COORD_STOPPED, "%s is being stopped", op->client->name);
  if (op->code == OP_PARAMS_SAVE || op->code == OP_PARAMS_LOAD)
    return transfer_begin(handle, op, args);
  return call_begin(handle, op, args);
}

static coord_status params_begin(coord_op *op, const coord_start *start) {
  if (op->code == OP_PARAMS_OPEN)
    return params_open(op, start);
  struct handle *handle = find_handle(op->client, op->object->id);
  coord_status status =
      handle && handle->session ? begin(handle, op, start->args) : FAIL(COORD_CLOSED, DESTROYED);
  if (status != COORD_OK)
    error_format("%s on params '%s': %s", operations[op->code].public.verb, op->object->name,
                 coord_error_message());
  return status;
}

static coord_status take_location(struct handle *handle, const struct message *notice) {
  struct head head = head_of(notice);
  if (head.number >= MAX_SERVERS || head.standing > SERVER_ENDED)
    return FAIL(COORD_INVALID, "it told of a server that cannot be");
  uint32_t index = (uint32_t)head.number;
  TRY(make_locations(handle, index + 1));
  if (handle->locations[index].standing == SERVER_PRESENT) {
    handle->locations[index].standing = SERVER_AWAITED;
    calls_lose(handle, index, "was lost", "it has ended");
  }
  struct server_location *location = &handle->locations[index];
  free(location->name);
  free(location->detail);
  *location = (struct server_location){.worker = head.worker, .node = notice->id};
  if (!(location->name = text_copy(notice->name ? notice->name : "", notice->name_size)))
    return FAIL_MEMORY();
  TRY(value_to_text(&notice->value[0], &location->detail));
  location->standing = (enum standing)head.standing;
  handle->epoch = head.session > handle->epoch ? head.session : handle->epoch;
  handle_nudge(handle);
  return COORD_OK;
}

/* The node of the server or the client whose end a notice tells of, or 0. */
static uint64_t ended_node(const struct handle *handle, const struct message *notice) {
  struct head head = head_of(notice);
  if (head.kind == KIND_SERVER && head.number < handle->servers &&
      handle->locations[head.number].standing == SERVER_PRESENT)
    return handle->locations[head.number].node;
  return head.kind == KIND_ENDED ? notice->id : 0;
}

static coord_status params_receive(coord_client *client, const struct message *message) {
  struct handle *handle = find_handle(client, message->object);
  enum kind kind = head_of(message).kind;
  if (kind > KIND_NUDGE || (kind <= KIND_DESTROYED && message->from != HUB_ID))
    return FAIL(COORD_INVALID, "it sent a message about a table that it may not send");
  if (handle && ended_node(handle, message)) {
    node_drain(node_of(handle),
               ended_node(handle, message)); /* take what it sent before it ended */
    handle = find_handle(client, message->object);
  }
  if (!handle)
    return opening_hold(client, message);
  switch (kind) {
  case KIND_SERVER:
    return take_location(handle, message);
  case KIND_DESTROYED:
    free_handle(handle);
    return COORD_OK;
  case KIND_ANSWER:
    calls_take_answer(handle, message);
    return COORD_OK;
  case KIND_NUDGE:
    handle->nudged = false;
    calls_advance(handle);
    if (handle->server)
      server_work(handle->server);
    return COORD_OK;
  default:
    if (!handle->server)
      return FAIL(COORD_INVALID, "it sent a request to a worker that is not a server");
    return server_receive(handle->server, message);
  }
}

static void params_unlinked(struct endpoint *endpoint, const struct link_end *end) {
  LIST_EACH (coord_client, client, &endpoint->all_clients, in_endpoint) {
    TABLE_EACH (struct handle, handle, handles_of(client), entry) {
      for (uint32_t i = 0; i < handle->servers; i++)
        if (handle->locations[i].standing == SERVER_PRESENT &&
            handle->locations[i].node == end->peer)
          calls_lose(handle, i, end->lives ? "is out of reach" : "was lost", end->reason);
      if (handle->server)
        server_unlinked(handle->server, end->peer);
    }
  }
}

static uint64_t waited_for(const coord_op *op, uint64_t last_sender, char *name, size_t size) {
  return op->status == COORD_OK && host_of(last_sender) ? last_sender : 0;
}

const struct client_handlers params_client = {.client_size = sizeof(struct table),
                                              .begin = params_begin,
                                              .receive = params_receive,
                                              .unlinked = params_unlinked,
                                              .free = params_free,
                                              .describe = params_describe,
                                              .missing = params_missing,
                                              .waited_for = waited_for};
