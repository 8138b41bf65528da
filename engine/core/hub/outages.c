#include "core/hub/outages.h"

#include "core/hub/events.h"
#include "core/hub/hosts.h"
#include "core/hub/roster.h"
#include "core/node/channel/channel.h"

#include <stdio.h>
#include <stdlib.h>

/* An outage is over when it has not been reported for this many of the longest pauses. */
enum { QUIET_PAUSES = 4, TEXT_MAX = 512 };

struct outage {
  struct entry entry;
  uint32_t hosts[2]; /* the lower first */
  int64_t since, reported_at, told_at;
  int64_t duration; /* in the latest report */
  bool is_listed;
  char error[TEXT_MAX], verdict[2 * TEXT_MAX];
};

static void order_hosts(uint64_t node, uint64_t other, uint32_t hosts[2]) {
  bool swapped = host_of(other) < host_of(node);
  hosts[swapped] = host_of(node);
  hosts[!swapped] = host_of(other);
}

static struct outage *find_outage(struct hub *hub, const uint32_t hosts[2]) {
  return TABLE_FIND(&hub->outages, hosts, 2 * sizeof *hosts, struct outage, entry);
}

static bool is_going_on(struct hub *hub, const struct outage *outage) {
  return node_now(hub->node) - outage->reported_at <
         QUIET_PAUSES * retry_interval(hub->node->lost_after);
}

static coord_status note(struct hub *hub, const struct message *report, struct outage **found) {
  uint32_t hosts[2];
  int64_t now = node_now(hub->node);
  order_hosts(report->from, (uint64_t)report->word[OUTAGE_PEER], hosts);
  struct outage *outage = find_outage(hub, hosts);
  if (!outage && !(outage = TABLE_NEW(&hub->outages, hosts, struct outage, hosts)))
    return FAIL_MEMORY();
  int64_t since = report->word[OUTAGE_DURATION] > 0 && report->word[OUTAGE_DURATION] < now
                      ? now - report->word[OUTAGE_DURATION]
                      : now;
  if (!outage->reported_at || !is_going_on(hub, outage) || since < outage->since)
    outage->since = since;
  outage->reported_at = now;
  outage->duration = now - since;
  (void)snprintf(outage->error, sizeof outage->error, "%.*s", NAME_OF(report));
  *found = outage;
  return COORD_OK;
}

static void order_unlink(struct hub *hub, uint64_t to, uint64_t peer, const struct message *report,
                         bool lives, const char *why) {
  struct message order = {.type = MSG_UNLINK,
                          .to = to,
                          .id = report->id,
                          .word = {[UNLINK_PEER] = (int64_t)peer, [UNLINK_LIVES] = lives}};
  message_name(&order, why);
  node_tell(hub->node, &order);
}

/* Orders the two hosts by name, since their numbers depend on which joined first. */
static const char *name_of(struct hub *hub, const struct outage *outage, bool second) {
  const char *names[] = {hosts_name(hub, outage->hosts[0]), hosts_name(hub, outage->hosts[1])};
  return names[second != (strcmp(names[0], names[1]) > 0)];
}

static void write_verdict(struct hub *hub, struct outage *outage) {
  const char *first = name_of(hub, outage, false);
  const char *second = name_of(hub, outage, true);
  (void)snprintf(outage->verdict, sizeof outage->verdict,
                 "%s%s and %s%s could not reach each other for %g s: %s",
                 first[0] ? "hosts " : "a guest", first,
                 first[0]    ? ""
                 : second[0] ? "host "
                             : "another",
                 second, (double)hub->node->lost_after / 1e9, outage->error);
}

static bool is_missed(struct hub *hub, uint64_t node) {
  return host_of(node) ? hosts_is_missed(hub, host_of(node))
                       : link_is_down(node_link(hub->node, node));
}

/* There is no verdict while the hub misses one of the two hosts itself, since that host is about to
 * be lost or to return. */
coord_status outages_receive(struct hub *hub, const struct message *report) {
  struct outage *outage = NULL;
  uint64_t peer = (uint64_t)report->word[OUTAGE_PEER];
  uint32_t host = host_of(peer);
  if (host && !hosts_has(hub, host)) {
    order_unlink(hub, report->from, peer, report, false, "its host is lost");
    return COORD_OK;
  }
  if (peer != agent_of(host) && !roster_has_site(hub, peer)) {
    order_unlink(hub, report->from, peer, report, false, "it has ended");
    return COORD_OK;
  }
  if (!report->word[OUTAGE_DURATION])
    return COORD_OK;
  TRY(note(hub, report, &outage));
  if (!report->word[OUTAGE_TOO_LONG] || is_missed(hub, peer) || is_missed(hub, report->from))
    return COORD_OK;
  write_verdict(hub, outage);
  if (!outage->told_at || outage->reported_at - outage->told_at > hub->node->lost_after) {
    outage->told_at = outage->reported_at;
    events_tell(hub, "outage", outage->hosts[0], outage->hosts[1], 0, outage->verdict);
  }
  order_unlink(hub, report->from, peer, report, true, outage->verdict);
  order_unlink(hub, peer, report->from, report, true, outage->verdict);
  return COORD_OK;
}

const char *outages_verdict(struct hub *hub, uint64_t node, uint64_t other) {
  uint32_t hosts[2];
  order_hosts(node, other, hosts);
  const struct outage *outage = find_outage(hub, hosts);
  return outage && outage->verdict[0] ? outage->verdict : NULL;
}

int64_t outages_duration(struct hub *hub, uint64_t node, uint64_t other, int64_t after) {
  uint32_t hosts[2];
  order_hosts(node, other, hosts);
  const struct outage *outage = find_outage(hub, hosts);
  return outage && outage->reported_at > after ? outage->duration : 0;
}

/* As `hosts_write_silent`, for the guests that are linked to the hub itself. */
static size_t write_guests(struct hub *hub, coord_value *list) {
  size_t count = 0;
  TABLE_EACH (struct peer, peer, &hub->node->peers, entry) {
    const struct link *link = LIST_HEAD_OF(&peer->links, struct link, in_peer);
    if (host_of(peer->id) || !link_is_down(link))
      continue;
    count++;
    if (list)
      (void)outage_write(list, "", NULL, link_down_for(link), link_error(link));
  }
  return count;
}

coord_status outages_write(struct hub *hub, coord_value *list) {
  struct table *outages = &hub->outages;
  size_t count = 0;
  TABLE_EACH (struct outage, outage, outages, entry)
    count += outage->is_listed = is_going_on(hub, outage);
  TRY(coord_value_add_list(list, count + hosts_write_silent(hub, NULL) + write_guests(hub, NULL)));
  hosts_write_silent(hub, list);
  write_guests(hub, list);
  TABLE_EACH (struct outage, outage, outages, entry)
    if (outage->is_listed)
      (void)outage_write(list, name_of(hub, outage, false), name_of(hub, outage, true),
                         node_now(hub->node) - outage->since, outage->error);
  return value_check(list);
}

void outages_forget(struct hub *hub, uint32_t host) {
  TABLE_EACH (struct outage, outage, &hub->outages, entry) {
    if (host && outage->hosts[0] != host && outage->hosts[1] != host)
      continue;
    table_remove(&hub->outages, &outage->entry);
    free(outage);
  }
}
