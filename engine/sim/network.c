/* Simulated links. Each keeps order, as TCP does. A cut delays its messages until a retransmission
 * after the cut ends. A reset loses the messages in flight. A link to a host that has crashed stays
 * silent for ever. Inside a host, all that has been sent can be drained at once, as from a ring. */
#include "core/node/channel/channel.h"
#include "core/wire/frame.h"
#include "sim/sim.h"

#include <assert.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define LOCAL_LATENCY (2 * SIM_MICROSECOND)
/* While a large message is arriving, its link is marked as `heard` this often. */
#define HEARD_EVERY (20 * MILLISECOND)
/* A message of up to SHARED_SEGMENT bytes that is queued behind another arrives together with
 * it. */
enum { HEADER_BYTES = 64, SHARED_SEGMENT = 256 };
/* The sizes that a path and a spawn message count as. Their real sizes depend on where the run's
 * directories are, and a seed's history must not. */
enum { PATH_BYTES = 16, SPAWN_BYTES = 512 };

/* The packets of the handshake that a `redial` makes. */
enum { HANDSHAKE_ASKED = MSG_COUNT, HANDSHAKE_DONE };

struct packet {
  struct list node;
  int64_t begins, arrives;
  struct message message;
};

coord_status sim_listen(struct sim_node *self) {
  coord_sim *sim = self->sim;
  TRY(ARRAY_RESERVE(sim->ports, sim->port_capacity, sim->port_count + 1));
  sim->ports[sim->port_count] = (struct sim_port){self, self->process->host, false};
  self->number = ++sim->port_count;
  self->driver.nonce = (uint64_t)self->number << 32;
  (void)snprintf(self->address, sizeof self->address, "sim:%" PRIu32, self->number);
  return COORD_OK;
}

const struct sim_port *sim_port_at(const coord_sim *sim, const char *address) {
  char *end = NULL;
  unsigned long number = strncmp(address, "sim:", 4) == 0 ? strtoul(address + 4, &end, 10) : 0;
  return number && !*end && number <= sim->port_count ? &sim->ports[number - 1] : NULL;
}

static int64_t later(int64_t a, int64_t b) {
  return a > b ? a : b;
}

static int64_t cut_until(const struct sim_host *from, const struct sim_host *to) {
  int64_t until = from == to ? 0 : later(from->cut_until, to->cut_until);
  for (uint32_t i = 0; i < from->cut_count; i++)
    until = from->cuts[i].to == to ? later(until, from->cuts[i].until) : until;
  return until;
}

/* A cut in either direction stops a link, because acknowledgements travel back. */
static bool is_cut(const struct sim_link *link) {
  return later(cut_until(link->here, link->there), cut_until(link->there, link->here)) >
         link->sim->now;
}

static int64_t round_trip(const struct sim_link *link) {
  int64_t latency = link->here == link->there ? 0 : deadline_after(0, link->sim->options.latency);
  return 2 * later(latency, LOCAL_LATENCY);
}

static void on_arrival(struct timer *event) {
  struct sim_link *link = CONTAINER(event, struct sim_link, arrival);
  if (!list_linked(&link->in_ready))
    list_append(&link->owner->ready, &link->in_ready);
  /* An agent is woken by a later event, so that it reads local messages in batches as a real one
   * does. */
  process_wake(link->owner, !link->owner->node->agent || link->here != link->there);
}

static void schedule_arrival(struct sim_link *link) {
  coord_sim *sim = link->sim;
  const struct packet *first = LIST_HEAD_OF(&link->packets, struct packet, node);
  int64_t when = first ? first->arrives : link->ends;
  if (first && when > later(first->begins, sim->now) + HEARD_EVERY)
    when = later(first->begins, sim->now) + HEARD_EVERY;
  if (when > sim->now || !first || first->arrives > link->held_from)
    when = later(when, link->held_until);
  when = when < link->stalls_at ? when : link->stalls_at;
  if (when == NEVER || link->closed)
    timer_stop(&sim->queue, &link->arrival);
  else
    timer_start(&sim->queue, &link->arrival, when, on_arrival);
}

/* The pause between retransmissions doubles each time, so delivery may resume as long after a cut's
 * end as the cut lasted. */
static void hold_back(struct sim_link *to) {
  coord_sim *sim = to->sim;
  int64_t until = cut_until(to->there, to->here);
  if (until <= later(sim->now, to->held_until))
    return;
  double overshoot = coord_sim_random(sim) * (double)(until - sim->now) / 1e9;
  to->held_from = to->held_until > sim->now ? to->held_from : sim->now;
  to->held_until =
      deadline_after(until < NEVER / 2 ? until : 0, until < NEVER / 2 ? overshoot : INFINITY);
}

static bool is_stalled(const struct sim_link *from) {
  return is_cut(from) || from->there->crashed || from->connects_at == NEVER ||
         (from->other && from->other->held_until > from->sim->now);
}

static void check_for_stall(struct sim_link *from) {
  if (from->here == from->there || from->stalls_at != NEVER || !is_stalled(from))
    return;
  from->stalls_at = from->sim->now + 2 * round_trip(from);
  schedule_arrival(from);
}

/* Returns when a small message that is sent now reaches `to`. */
static int64_t arrival_at(struct sim_link *to) {
  coord_sim *sim = to->sim;
  const coord_sim_options *options = &sim->options;
  int64_t latency = to->here == to->there ? 0 : deadline_after(0, options->latency);
  if (to->there->drawn_at != sim->now || options->delay_chance > 0)
    to->there->jitter = 1 + coord_sim_random(sim) / 4;
  to->there->drawn_at = sim->now;
  int64_t when = sim->now + (int64_t)((double)later(latency, LOCAL_LATENCY) * to->there->jitter);
  if (options->delay_chance > 0 && coord_sim_random(sim) < options->delay_chance) {
    double share = coord_sim_random(sim); /* short delays are more likely */
    when += deadline_after(0, options->delay * share * share * share);
  }
  return later(later(when, sim->delayed_until), to->last_arrival);
}

static bool may_hold_path(const coord_item *item) {
  return item->type == COORD_TYPE_STRING && item->size <= PATH_MAX &&
         memchr(item->data, '/', item->size) && !memchr(item->data, 0, item->size);
}

/* The size that a value counts as. Each part is rounded, so the order of a map's keys does not
 * matter. */
static uint64_t value_wire_size(const coord_value *value) {
  coord_reader reader = {value, 0};
  coord_item item;
  struct segment where;
  uint64_t tree = VALUE_HEADER;
  uint64_t data = 0;
  for (uint64_t left = value->size > 0; left; left--) {
    size_t start = reader.position;
    if (reader_next(&reader, &item, &where) != COORD_OK)
      return round_up(value->size, VALUE_ALIGN);
    if (item.type == COORD_TYPE_LIST || item.type == COORD_TYPE_MAP)
      left += item.size * (item.type == COORD_TYPE_MAP ? 2 : 1);
    bool path = may_hold_path(&item);
    size_t encoded = reader.position - start;
    tree += path ? PATH_BYTES : encoded;
    data += !path && where.size > encoded ? round_up(where.size, VALUE_ALIGN) : 0;
  }
  return value->size ? round_up(tree, VALUE_ALIGN) + data : 0;
}

static uint64_t wire_size(const struct message *message) {
  if (message->type == MSG_SPAWN)
    return SPAWN_BYTES;
  uint64_t size = HEADER_BYTES + message->name_size;
  for (int i = 0; i < MESSAGE_VALUES; i++)
    size += value_wire_size(&message->value[i]);
  return size;
}

static void time_packet(struct sim_link *to, struct packet *packet) {
  coord_sim *sim = to->sim;
  uint64_t size = to->here != to->there ? wire_size(&packet->message) : 0;
  packet->begins = packet->arrives = arrival_at(to);
  bool behind = packet->begins == to->last_arrival;
  if (to->here != to->there) {
    double seconds = (double)size / sim->options.bandwidth;
    int64_t span = deadline_after(0, seconds < 1e8 ? seconds : 1e8);
    packet->arrives += behind && size <= SHARED_SEGMENT ? 0 : span;
    if (size > INLINE_MAX) {
      to->there->sending_until = later(to->there->sending_until, sim->now) + span;
      to->here->receiving_until = later(to->here->receiving_until, sim->now) + span;
      packet->arrives = later(packet->arrives, to->there->sending_until);
      packet->arrives = later(packet->arrives, to->here->receiving_until);
    }
  }
  assert(packet->arrives >= sim->now && packet->arrives >= to->last_arrival);
  to->last_arrival = packet->arrives;
  uint8_t type = packet->message.type;
  if (type == MSG_PING || type == MSG_PONG || type >= MSG_RESUME)
    return;
  sim_expect(sim, packet->arrives);
  sim->traffic.messages++;
  if (to->of_coordinator) {
    sim->traffic.coordinator_messages++;
    sim->traffic.coordinator_bytes += size;
  }
}

static void end_link(struct sim_link *link, coord_status ending, int64_t when) {
  link->ending = ending;
  link->ends = when;
  link->unaware = false;
  schedule_arrival(link);
}

coord_status sim_send(struct driver *driver, struct link *link, const struct message *message) {
  struct sim_node *self = sim_node_of(driver);
  coord_sim *sim = self->sim;
  struct sim_link *from = (struct sim_link *)link;
  struct sim_link *to = from->other;
  assert(!to || (to->other == from && !to->closed));
  if (self->process->dying)
    return COORD_OK;
  if (from->unaware && !is_cut(from))
    end_link(from, COORD_IO, sim->now + round_trip(from));
  if (to && to->here != to->there)
    hold_back(to);
  check_for_stall(from);
  if (!to)
    return COORD_OK;
  struct packet *packet = malloc(sizeof *packet);
  if (!packet)
    return FAIL_MEMORY();
  coord_status status = message_keep(&packet->message, message);
  if (status != COORD_OK) {
    free(packet);
    return status;
  }
  if (sim->trace && message->type < MSG_RESUME)
    sim->trace(sim->trace_data, self, to->owner, &packet->message);
  if (message->type == MSG_SPAWN)
    self->process->turns = 0; /* starting many workers is not polling */
  time_packet(to, packet);
  bool first = list_empty(&to->packets);
  list_append(&to->packets, &packet->node);
  if (first)
    schedule_arrival(to);
  return COORD_OK;
}

static void free_packet(struct packet *packet) {
  message_drop(&packet->message);
  free(packet);
}

static void report_end(struct sim_link *link) {
  const char *reason = link->ending == COORD_NOT_FOUND ? "nothing listens there"
                       : link->ending == COORD_IO      ? "the connection was reset"
                                                       : LINK_CLOSED;
  node_link_ended(link->owner->node, &link->link, link->ending, reason);
}

static void take_packet(struct sim_link *link) {
  struct packet *packet = LIST_POP(&link->packets, struct packet, node);
  struct sim_node *self = link->owner;
  struct message message = packet->message; /* the core may change it */
  if (message.type == HANDSHAKE_ASKED)
    (void)sim_send(&self->driver, &link->link, &(struct message){.type = HANDSHAKE_DONE});
  else if (message.type == HANDSHAKE_DONE)
    channel_connected(self->node, &link->link);
  else
    node_receive(self->node, &link->link, &message);
  free_packet(packet);
}

static void deliver(struct sim_link *link, int64_t until) {
  struct sim_node *self = link->owner;
  int64_t now = self->sim->now;
  if (link->reading)
    return;
  link->reading = true;
  until = link->held_until > now ? link->held_from : until;
  while (!link->closed) {
    struct packet *packet = LIST_HEAD_OF(&link->packets, struct packet, node);
    link->link.heard |= packet && packet->begins <= until && link->held_until <= now;
    if (packet ? packet->arrives > until : link->ends == NEVER || link->ends > until)
      break;
    self->progress = true;
    link->link.heard |= packet != NULL;
    if (!packet) {
      report_end(link);
      break;
    }
    take_packet(link);
  }
  link->reading = false;
  if (link->stalls_at <= now) {
    link->stalls_at = NEVER;
    if (!link->closed && !sim_answers(&self->driver, &link->link, NULL))
      channel_stalled(self->node, &link->link);
  }
  schedule_arrival(link);
}

bool sim_answers(struct driver *driver, struct link *link, int64_t *time) {
  const struct sim_link *own = (struct sim_link *)link;
  if (time)
    *time = round_trip(own);
  return own->other && own->connects_at <= own->sim->now && !is_stalled(own);
}

bool sim_flushed(struct driver *driver, struct link *link) {
  const struct sim_link *to = ((struct sim_link *)link)->other;
  return link->shared || (to && later(to->last_arrival, to->held_until) <= to->sim->now);
}

void sim_take_callers(struct driver *driver) {
  struct sim_node *self = sim_node_of(driver);
  for (bool again = true; again;) { /* a delivery may close any other link */
    again = false;
    LIST_EACH (struct sim_link, link, &self->links, in_owner) {
      if (!link->link.shared || link->link.outgoing || link->link.greeted || link->reading)
        continue;
      deliver(link, NEVER);
      if ((again = link->link.greeted || link->closed))
        break;
    }
  }
}

void sim_drain(struct driver *driver, struct link *link) {
  struct sim_link *own = (struct sim_link *)link;
  deliver(own, own->here == own->there ? NEVER : own->owner->sim->now);
}

static struct sim_link *new_end(struct sim_node *owner, uint32_t there) {
  struct sim_link *link = calloc(1, sizeof *link);
  if (!link)
    return NULL;
  link->sim = owner->sim;
  link->owner = owner;
  link->here = owner->sim->hosts[owner->process->host];
  link->there = owner->sim->hosts[there];
  link->ends = link->stalls_at = NEVER;
  list_append(&owner->links, &link->in_owner);
  return link;
}

coord_status sim_connect(struct driver *driver, const char *address, struct link **link) {
  struct sim_node *self = sim_node_of(driver);
  const struct sim_port *port = sim_port_at(self->sim, address);
  if (!port)
    return FAIL(COORD_NOT_FOUND, "'%s' is not an address in this simulation", address);
  struct sim_link *local = new_end(self, port->host);
  if (!local)
    return FAIL_MEMORY();
  *link = &local->link;
  local->connects_at = self->sim->now + round_trip(local);
  if (is_stalled(local)) {
    local->connects_at = NEVER;
    check_for_stall(local);
  } else if (!port->node) {
    local->link.shared = local->here == local->there && self->shares && port->shares;
    end_link(local, COORD_NOT_FOUND, arrival_at(local));
  } else if ((local->other = new_end(port->node, self->process->host))) {
    local->other->other = local;
    local->of_coordinator = local->other->of_coordinator = self->node->hub || port->node->node->hub;
    local->link.shared = local->other->link.shared =
        local->here == local->there && self->shares && port->node->shares;
  } else {
    sim_close_link(driver, *link, false);
    return FAIL_MEMORY();
  }
  return COORD_OK;
}

coord_status sim_redial(struct driver *driver, const char *address, struct link **link) {
  TRY(sim_connect(driver, address, link));
  (void)sim_send(driver, *link, &(struct message){.type = HANDSHAKE_ASKED});
  return COORD_OK;
}

static void lose_packets_in_flight(struct sim_link *to) {
  int64_t now = to->sim->now;
  int64_t until = to->held_until > now ? to->held_from : now;
  LIST_EACH (struct packet, packet, &to->packets, node) {
    if (packet->arrives <= until)
      continue;
    list_remove(&packet->node);
    free_packet(packet);
  }
  to->last_arrival = to->held_until = 0;
}

void sim_link_cut(struct sim_link *link) {
  struct sim_link *from = link->other;
  if (list_empty(&link->packets) && link->ends == NEVER)
    return;
  hold_back(link);
  schedule_arrival(link);
  if (from)
    check_for_stall(from);
}

/* The reset may itself be lost on its way to one end. That end finds out when it retransmits, or
 * when it probes a peer that has not yet answered. */
void sim_link_reset(struct sim_link *link) {
  struct sim_link *ends[] = {link, link->other};
  if (!link->other || link->link.shared)
    return;
  double draw = coord_sim_random(link->sim);
  bool is_quiet = ends[draw < 0.5]->link.greeted && sim_flushed(NULL, &ends[draw < 0.5]->link);
  for (int i = 0; i < 2; i++) {
    lose_packets_in_flight(ends[i]);
    ends[i]->other = NULL;
    end_link(ends[i], COORD_IO, link->sim->now + (draw < 0.5 ? i : !i) * round_trip(link) / 2);
  }
  if (is_quiet && (draw < 0.25 || draw >= 0.75)) {
    end_link(ends[draw < 0.5], COORD_IO, NEVER);
    ends[draw < 0.5]->unaware = true;
  }
}

/* As in TCP, closing a connection that has unread bytes resets it. */
void sim_close_link(struct driver *driver, struct link *link, bool abrupt) {
  struct sim_link *own = (struct sim_link *)link;
  struct sim_link *other = own->other;
  if (own->closed)
    return;
  own->closed = true;
  own->other = NULL;
  timer_stop(&own->owner->sim->queue, &own->arrival);
  list_remove(&own->in_ready);
  list_move(&own->owner->closed, &own->in_owner);
  if (!other)
    return;
  other->other = NULL;
  const struct packet *unread = LIST_HEAD_OF(&own->packets, struct packet, node);
  bool resets = abrupt || (!link->shared && unread && unread->arrives <= own->sim->now);
  if (abrupt)
    lose_packets_in_flight(other);
  hold_back(other);
  end_link(other, resets ? COORD_IO : COORD_PEER_LOST,
           own->here->crashed ? NEVER : arrival_at(other));
}

static void sweep(struct sim_node *self) {
  for (struct sim_link *link; (link = LIST_POP(&self->closed, struct sim_link, in_owner));) {
    assert(link->closed && !link->other && !timer_running(&link->arrival));
    for (struct packet *packet; (packet = LIST_POP(&link->packets, struct packet, node));)
      free_packet(packet);
    free(link);
  }
}

void sim_take_messages(struct sim_node *self) {
  for (struct sim_link *link; (link = LIST_POP(&self->ready, struct sim_link, in_ready));)
    deliver(link, self->sim->now);
  sweep(self);
}

void sim_close_links(struct sim_node *self) {
  LIST_EACH (struct sim_link, link, &self->links, in_owner)
    sim_close_link(&self->driver, &link->link, false);
  sweep(self);
  if (self->number)
    self->sim->ports[self->number - 1] = (struct sim_port){NULL, self->process->host, self->shares};
}
