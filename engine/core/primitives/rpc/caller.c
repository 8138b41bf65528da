#include "core/primitives/rpc/caller.h"

#include "core/gpu/path.h"
#include "core/node/channel/channel.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>

/* After a link ends the hub is given this long to say that the worker is gone. */
#define DOUBT_SECONDS 2.0
#define WAS_LOST "was lost before it answered"
#define ONLY_RANK "/0"

struct place {
  struct entry entry;
  uint64_t node;
  struct list contacts;
};

struct contact {
  struct entry entry;
  coord_client *client;
  struct list in_place;
  struct place *place; /* NULL while it is not known */
  uint32_t worker;
  uint8_t flags;
  uint64_t doubted; /* the node whose link ended */
  coord_op *locating;
  struct list waiting, sent;
  uint64_t backlog;      /* the bytes of those calls */
  const char *full_name; /* the worker's, where `name` is that of its group of one */
  char name[];           /* as the caller gives it, and then `full_name` */
};

const char *call_target(const coord_op *op) {
  return ((const struct contact *)op->state)->full_name;
}

/* The nodes at which the contacts of all its clients are. */
static struct table *places_of(const struct endpoint *endpoint) {
  return endpoint->state[FAMILY_RPC];
}

static struct place *find_place(struct endpoint *endpoint, uint64_t node) {
  return TABLE_FIND(places_of(endpoint), &node, sizeof node, struct place, entry);
}

static void leave_place(struct contact *contact) {
  struct place *place = contact->place;
  contact->place = NULL;
  list_remove(&contact->in_place);
  if (place && list_empty(&place->contacts)) {
    table_remove(places_of(contact->client->endpoint), &place->entry);
    free(place);
  }
}

static coord_status enter_place(struct contact *contact, uint64_t node) {
  struct endpoint *endpoint = contact->client->endpoint;
  struct place *place = find_place(endpoint, node);
  if (!place && !(place = TABLE_NEW(places_of(endpoint), &node, struct place, node)))
    return FAIL_MEMORY();
  contact->place = place;
  list_append(&place->contacts, &contact->in_place);
  return COORD_OK;
}

static void free_contact(struct contact *contact) {
  assert(list_empty(&contact->sent) && list_empty(&contact->waiting));
  leave_place(contact);
  table_remove(&rpc_of(contact->client)->contacts, &contact->entry);
  free(contact);
}

void contacts_free(coord_client *client) {
  TABLE_EACH (struct contact, contact, &rpc_of(client)->contacts, entry)
    free_contact(contact);
}

/* A call keeps its method's name in `result`, and its arguments too until they are sent. */
static coord_status send_call(struct contact *contact, coord_op *op, const coord_value *args,
                              bool more) {
  struct endpoint *endpoint = contact->client->endpoint;
  assert(contact->place && !op->ticket);
  TRY(tickets_issue(&endpoint->tickets, op, &op->ticket));
  op->answerer = contact->place->node;
  struct message call = {.type = MSG_CALL,
                         .flags = contact->flags | (more ? FLAG_MORE : 0),
                         .worker = contact->worker,
                         .to = op->answerer,
                         .id = op->ticket,
                         .name = op->result.name,
                         .name_size = op->result.name_size,
                         .value = {*args, [CALL_CALLER] = op->client->name_value}};
  list_append(&contact->sent, &op->in_line);
  if (op->client->borrowing == op && value_is_on_gpu(args))
    return gpu_send(endpoint->node, &call, op);
  return node_send(endpoint->node, &call);
}

static coord_status settle_at(struct contact *contact, const struct message *reply) {
  char *address = NULL;
  uint64_t node = (uint64_t)reply->word[LOCATED_NODE];
  contact->worker = (uint32_t)reply->word[LOCATED_WORKER];
  contact->flags = 0;
  TRY(value_to_text(&reply->value[0], &address));
  coord_status status = node_reach(contact->client->endpoint->node, node, address, &contact->flags);
  free(address);
  return status == COORD_OK ? enter_place(contact, node) : status;
}

/* A draining client ignores the bound, since it must send its calls before it can stop waiting for
 * them. */
static bool has_room(const struct contact *contact) {
  struct node *node = contact->client->endpoint->node;
  if (!node->full_channels || contact->client->drain)
    return true;
  return !link_is_full(node_link(node, contact->place->node));
}

static void send_waiting(struct contact *contact) {
  for (coord_op *op; contact->place && has_room(contact) &&
                     (op = LIST_POP(&contact->waiting, coord_op, in_line));) {
    coord_status status = send_call(contact, op, &op->result.value[0], false);
    if (status == COORD_OK)
      value_drop(&op->result.value[0]);
    else
      op_complete(op, status);
  }
}

void contacts_send_held(struct endpoint *endpoint, uint64_t id) {
  TABLE_EACH (struct place, place, places_of(endpoint), entry)
    if (!id || place->node == id)
      LIST_EACH (struct contact, contact, &place->contacts, in_place)
        send_waiting(contact);
}

static coord_status locate(struct contact *contact);

static void fail_waiting(struct contact *contact, coord_status status) {
  for (coord_op *op; (op = LIST_POP(&contact->waiting, coord_op, in_line));)
    op_complete(op, status);
}

static void located(coord_op *search) {
  struct contact *contact = search->parent;
  coord_op *first = LIST_HEAD_OF(&contact->waiting, coord_op, in_line);
  coord_status status = search->status;
  bool again = status == COORD_TIMEOUT || status == COORD_CANCELLED;
  contact->locating = NULL;
  if (status != COORD_CANCELLED)
    contact->doubted = 0;
  if (status == COORD_OK && (status = settle_at(contact, &search->result)) != COORD_OK)
    fail_waiting(contact, status);
  if (again && first && (status = locate(contact)) != COORD_OK)
    fail_waiting(contact, status);
  send_waiting(contact);
  for (coord_op *op; !again && search->status != COORD_OK &&
                     (op = LIST_POP(&contact->waiting, coord_op, in_line));)
    op_answer(op, &(struct message){.status = (uint8_t)search->status,
                                    .name = search->result.name,
                                    .name_size = search->result.name_size,
                                    .value = {search->result.value[0]}});
  if (search->status == COORD_NOT_FOUND)
    free_contact(contact);
  op_free(search);
}

static coord_status locate(struct contact *contact) {
  coord_arg args[COORD_MAX_PARAMS] = {{true, .text = contact->name, strlen(contact->name)},
                                      {true, .integer = (int64_t)contact->doubted}};
  coord_start start = {&operations[OP_WORKER_LOCATE].public,        NULL, args,
                       contact->doubted ? DOUBT_SECONDS : INFINITY, true, COORD_CALLER_WAITS};
  TRY(op_start(contact->client, &start, &contact->locating));
  contact->locating->parent = contact;
  contact->locating->on_done = located;
  return COORD_OK;
}

static void withdraw(coord_op *op, coord_status status) {
  struct contact *contact = op->state;
  if (op->ticket) {
    struct message uncall = {.type = MSG_UNCALL,
                             .flags = contact->flags,
                             .worker = contact->worker,
                             .to = op->answerer,
                             .id = op->ticket};
    (void)node_send(contact->client->endpoint->node, &uncall);
  }
  list_remove(&op->in_line);
  if (contact->locating && list_empty(&contact->waiting))
    op_withdraw(contact->locating, COORD_CANCELLED);
  error_format("%s while waiting for %s to answer '%s'", withdrawal_phrase(status),
               contact->full_name, op->result.name);
  if (status == COORD_TIMEOUT)
    op_fail_naming(op, status, "missing", contact->full_name);
  else
    op_complete(op, status);
}

static coord_status find_contact(coord_client *client, const coord_arg *name,
                                 struct contact **found) {
  *found = TABLE_FIND(&rpc_of(client)->contacts, name->text, name->size, struct contact, entry);
  if (*found)
    return COORD_OK;
  struct contact *contact = calloc(1, sizeof *contact + 2 * name->size + 1 + sizeof ONLY_RANK);
  if (!contact)
    return FAIL_MEMORY();
  contact->client = client;
  memcpy(contact->name, name->text, name->size);
  char *full_name = memcpy(contact->name + name->size + 1, name->text, name->size);
  if (!strchr(full_name, '/') && strcmp(full_name, "main") != 0)
    memcpy(full_name + name->size, ONLY_RANK, sizeof ONLY_RANK);
  contact->full_name = full_name;
  if (table_add(&rpc_of(client)->contacts, &contact->entry, contact->name, name->size) !=
      COORD_OK) {
    free(contact);
    return COORD_LIMIT;
  }
  *found = contact;
  return COORD_OK;
}

/* Whether no other code of the client is due to run. */
static bool is_idle(const coord_client *client) {
  return !client->borrowing && !rpc_of(client)->accepted && list_empty(&rpc_of(client)->due) &&
         list_empty(&client->notified);
}

static void leave_backlog(coord_op *op) {
  assert(((struct contact *)op->state)->backlog >= op->backlog);
  ((struct contact *)op->state)->backlog -= op->backlog;
}

static coord_status add_to_backlog(struct contact *contact, coord_op *op, const coord_value *args) {
  if (contact->backlog >= MAX_BACKLOG_BYTES)
    return FAIL(COORD_LIMIT,
                "%s has yet to answer %" PRIu64 " MiB of calls from %s, and the most is %" PRIu64
                " MiB: wait for earlier calls",
                contact->full_name, contact->backlog >> 20, op->client->name,
                MAX_BACKLOG_BYTES >> 20);
  contact->backlog += op->backlog = sizeof *op + MESSAGE_ROOM + value_size(args);
  op->release = leave_backlog;
  return COORD_OK;
}

coord_status rpc_call(coord_op *op, const coord_arg *args, bool blocking) {
  struct endpoint *endpoint = op->client->endpoint;
  struct contact *contact = NULL;
  const coord_value *value =
      args[CALL_ARGS].given && args[CALL_ARGS].value ? args[CALL_ARGS].value : &(coord_value){0};
  if (op->flags & FLAG_STOPPED)
    return FAIL(COORD_STOPPED, "%s is being stopped, and can make no call", op->client->name);
  TRY(find_contact(op->client, &args[CALL_TARGET], &contact));
  op->state = contact;
  op->withdraw = withdraw;
  TRY(add_to_backlog(contact, op, value));
  TRY(message_name_in(&op->result, args[CALL_METHOD].text, args[CALL_METHOD].size, op->room));
  if ((op->borrows = value_is_on_gpu(value) && blocking && is_idle(op->client)))
    op->client->borrowing = op;
  if (contact->place && list_empty(&contact->waiting) && has_room(contact))
    return send_call(contact, op, value, args[CALL_MORE].given && args[CALL_MORE].integer);
  TRY(op->borrows ? gpu_keep(endpoint->node, &op->result.value[0], value, op)
                  : node_keep(endpoint->node, &op->result.value[0], value));
  list_append(&contact->waiting, &op->in_line);
  return contact->place || contact->locating ? COORD_OK : locate(contact);
}

static void lose(struct contact *contact, const char *fate, const char *reason) {
  leave_place(contact);
  struct list held;
  list_take(&held, &contact->waiting);
  for (coord_op *op; (op = LIST_POP(&contact->sent, coord_op, in_line)) ||
                     (op = LIST_POP(&held, coord_op, in_line));) {
    error_format("%s %s '%s': %s", contact->full_name, fate, op->result.name, reason);
    op_fail_naming(op, COORD_PEER_LOST, "worker", contact->full_name);
  }
}

/* The first contact at the node that is `worker`, or with a negative one the first of any. */
static struct contact *contact_at(struct endpoint *endpoint, uint64_t node, int64_t worker) {
  struct place *place = find_place(endpoint, node);
  if (place)
    LIST_EACH (struct contact, contact, &place->contacts, in_place)
      if (worker < 0 || contact->worker == worker)
        return contact;
  return NULL;
}

void contacts_unlinked(struct endpoint *endpoint, const struct link_end *end) {
  for (struct contact *contact; (contact = contact_at(endpoint, end->peer, -1));) {
    contact->doubted = end->lives ? 0 : end->peer;
    lose(contact, end->lives ? "is out of reach, and has not answered" : WAS_LOST, end->reason);
  }
}

void contacts_gone(struct endpoint *endpoint, const struct message *notice) {
  uint64_t node = (uint64_t)notice->word[GONE_NODE];
  if (notice->from != HUB_ID)
    return;
  bool is_worker = host_of(node) && node != agent_of(host_of(node));
  if (notice->word[GONE_WITH_NODE] && is_worker && !endpoint->node->hub && !endpoint->node->agent)
    node_unlink(endpoint->node, node, "it has ended");
  else
    node_drain(endpoint->node, node);
  for (struct contact *contact; (contact = contact_at(endpoint, node, notice->word[GONE_WORKER]));)
    lose(contact, WAS_LOST, "it has ended");
}
