#include "core/hub/hosts.h"

#include "base/limits.h"
#include "core/hub/events.h"
#include "core/hub/roster.h"
#include "core/node/agent.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { BEATS_BACK = 3 };

struct host {
  struct entry entry;
  struct hub *hub;
  uint32_t number;
  unsigned silent_beats;
  struct timer beat;
  int64_t heard_at;    /* the last beat that found it heard */
  unsigned beats_back; /* counts down after a silence */
  char *name;
  char address[];
};

static struct host *find_host(struct hub *hub, uint32_t number) {
  return TABLE_FIND(&hub->hosts, &number, sizeof number, struct host, entry);
}

bool hosts_has(struct hub *hub, uint32_t host) {
  return find_host(hub, host) != NULL;
}

const char *hosts_address(struct hub *hub, uint32_t number) {
  const struct host *host = find_host(hub, number);
  return host ? host->address : "";
}

const char *hosts_name(struct hub *hub, uint32_t number) {
  const struct host *host = find_host(hub, number);
  return !host ? "" : host->name ? host->name : host->address;
}

coord_status hosts_set_name(struct hub *hub, uint32_t number, const char *name, size_t size) {
  struct host *host = find_host(hub, number);
  if (!host)
    return COORD_OK;
  free(host->name);
  return (host->name = text_copy(name, size)) ? COORD_OK : FAIL_MEMORY();
}

/* For how many nanoseconds the hub has missed a host; 0 if it has not. */
static int64_t silence_of(struct hub *hub, uint32_t number) {
  const struct host *host = find_host(hub, number);
  struct link *link = host ? node_link(hub->node, agent_of(number)) : NULL;
  bool missed = link && (link_is_down(link) || (host->silent_beats && !link_heard(link)));
  return missed ? node_now(hub->node) - host->heard_at + 1 : 0;
}

bool hosts_is_missed(struct hub *hub, uint32_t number) {
  const struct host *host = find_host(hub, number);
  return host && (host->beats_back || silence_of(hub, number));
}

coord_status outage_write(coord_value *list, const char *host, const char *other, int64_t duration,
                          const char *error) {
  (void)coord_value_add_map(list, 3);
  (void)value_add_text(list, "hosts");
  (void)coord_value_add_list(list, other ? 2 : 1);
  (void)value_add_text(list, host);
  if (other)
    (void)value_add_text(list, other);
  (void)map_add_float(list, "seconds", (double)duration / 1e9);
  return map_add_text(list, "error", error);
}

size_t hosts_write_silent(struct hub *hub, coord_value *list) {
  size_t count = 0;
  TABLE_EACH (struct host, host, &hub->hosts, entry) {
    int64_t silence = silence_of(hub, host->number);
    count += silence > 0;
    if (silence && list)
      (void)outage_write(list, hosts_name(hub, host->number), NULL, silence,
                         link_error(node_link(hub->node, agent_of(host->number))));
  }
  return count;
}

void hosts_remove(struct hub *hub, uint32_t number) {
  struct host *host = find_host(hub, number);
  timer_stop(&hub->node->timers, &host->beat);
  table_remove(&hub->hosts, &host->entry);
  free(host->name);
  free(host);
}

void hosts_free(struct hub *hub) {
  TABLE_EACH (struct host, host, &hub->hosts, entry)
    hosts_remove(hub, host->number);
}

static void beat(struct timer *timer) {
  struct host *host = CONTAINER(timer, struct host, beat);
  struct node *node = host->hub->node;
  struct link *link = node_link(node, agent_of(host->number));
  double lost_after = host->hub->lost_after;
  host->silent_beats = link_heard(link) ? 0 : host->silent_beats + 1;
  host->heard_at = link->heard ? node_now(node) : host->heard_at;
  host->beats_back =
      host->silent_beats > 1 ? BEATS_BACK : host->beats_back - (host->beats_back > 0);
  link->heard = false;
  if (host->silent_beats > BEATS_UNTIL_LOST) {
    char reason[ERROR_TEXT_MAX];
    const char *error = link_error(link);
    (void)snprintf(reason, sizeof reason, "it was silent for %g s%s%s", lost_after,
                   error[0] ? ": " : "", error);
    node_unlink(node, link->peer, reason);
    return;
  }
  int64_t interval = deadline_after(0, lost_after / BEATS_UNTIL_LOST);
  node_tell(node, &(struct message){
                      .type = MSG_PING,
                      .to = link->peer,
                      .word = {[PING_INTERVAL] = interval, [PING_LOST_AFTER] = node->lost_after}});
  interval = host->silent_beats == BEATS_UNTIL_LOST ? last_beat(node->lost_after) : interval;
  timer_start(&node->timers, timer, deadline_after(node_now(node), (double)interval / 1e9), beat);
}

coord_status hosts_set_lost_after(struct hub *hub, double seconds) {
  if (!(seconds > 0))
    return FAIL(COORD_INVALID, "lost_after is a number of seconds above 0");
  hub->lost_after = seconds;
  hub->node->lost_after = deadline_after(0, seconds > 1e-9 ? seconds : 1e-9);
  TABLE_EACH (struct host, host, &hub->hosts, entry)
    timer_start(&hub->node->timers, &host->beat, 0, beat);
  return COORD_OK;
}

coord_status hosts_admit(struct node *node, const struct message *hello, uint64_t *id) {
  struct hub *hub = node->hub;
  if (table_count(&hub->hosts) == MAX_HOSTS)
    return FAIL(COORD_LIMIT, "a run has at most %d hosts", MAX_HOSTS);
  struct host *host = calloc(1, sizeof *host + hello->name_size + 1);
  if (!host)
    return FAIL_MEMORY();
  host->hub = hub;
  host->heard_at = node_now(hub->node);
  if (hello->name_size)
    memcpy(host->address, hello->name, hello->name_size);
  host->number = ++hub->hosts_admitted;
  if (table_add(&hub->hosts, &host->entry, &host->number, sizeof host->number) != COORD_OK) {
    free(host);
    return COORD_LIMIT;
  }
  timer_start(&hub->node->timers, &host->beat, 0, beat);
  *id = agent_of(host->number);
  return COORD_OK;
}

coord_status hosts_order(struct hub *hub, enum message_type type, const struct message *request) {
  struct message order = *request;
  if (!hosts_has(hub, (uint32_t)request->word[ORDER_HOST]))
    return FAIL(COORD_PEER_LOST, "host %" PRId64 " is not part of the run",
                request->word[ORDER_HOST]);
  order.type = (uint8_t)type;
  order.flags = 0;
  order.to = agent_of((uint32_t)request->word[ORDER_HOST]);
  if (type == MSG_SPAWN)
    return node_send(hub->node, &order);
  node_tell(hub->node, &order); /* if it were lost, the supervisor would wait for ever */
  return COORD_OK;
}

coord_status hosts_receive(struct hub *hub, const struct message *message) {
  uint32_t host = host_of(message->from);
  if (!host || message->from != agent_of(host))
    return FAIL(COORD_INVALID, "it sent what only an agent may send");
  if (message->type == MSG_EVENT)
    return events_post(hub, message);
  uint64_t node = (uint64_t)message->word[UNLINKED_NODE];
  if (message->type == MSG_UNLINKED && host_of(node) == host && node != message->from) {
    node_unlink(hub->node, node, "it has ended"); /* what it sent directly is taken first */
    roster_node_gone(hub, node);
  }
  return COORD_OK;
}
