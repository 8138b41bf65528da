/* A channel's connections: dialling, choosing one, and telling how long there has been none.
 *
 * A channel is *down* from the end or the stall of its connection until it has one that works. The
 * peer is out of reach only while its host takes no connection, so a process that computes or is
 * stopped is never taken for that. */
#include "core/node/channel/state.h"

#include <assert.h>
#include <stdlib.h>

#define FIRST_PAUSE MILLISECOND
#define LONGEST_PAUSE (60 * SECOND)

/* The end that took the first connection lets the other dial first. */
#define HEAD_START (5 * MILLISECOND)

/* After a peer's system has closed a connection in order, the peer has this long to be reached. The
 * end of another connection counts as one with it if it comes within SHUT_WITH. */
#define SHUT_TIMEOUT (100 * MILLISECOND)
#define SHUT_WITH SECOND

static void tend(struct timer *timer);

static int64_t least(int64_t a, int64_t b) {
  return a < b ? a : b;
}

static int64_t longest_pause(const struct channel *channel) {
  return retry_interval(channel->node->lost_after) + 2 * channel->round_trip;
}

static void tend_in(struct channel *channel, int64_t delay) {
  struct node *node = channel->node;
  int64_t when = node_now(node) + delay;
  if (!timer_running(&channel->tending) || when < channel->tending.deadline)
    timer_start(&node->timers, &channel->tending, when, tend);
}

/* Only a channel that is closed closes its connections in order: see `idle`. */
static void drop(struct channel *channel, struct link *connection) {
  struct driver *driver = channel->node->driver;
  struct link **places[] = {&channel->writer, &channel->reader, &channel->idle,
                            &channel->attempts[0], &channel->attempts[1]};
  if (!connection)
    return;
  link_heard(&channel->link);
  for (size_t i = 0; i < COUNT_OF(places); i++)
    if (*places[i] == connection)
      *places[i] = NULL;
  connection->channel = NULL;
  driver->close(driver, connection, !channel->closed);
}

static void drop_attempts(struct channel *channel) {
  drop(channel, channel->attempts[0]);
  drop(channel, channel->attempts[1]);
}

static void go_down(struct channel *channel) {
  assert(!channel->closed);
  int64_t now = node_now(channel->node);
  if (!channel->down) {
    channel->down = true;
    channel->tended_at = now;
    channel->shut_at = now - channel->shut_at < SHUT_WITH ? channel->shut_at : 0;
    channel_weigh(channel);
  }
  int64_t head_start = channel->link.outgoing ? 0 : HEAD_START;
  tend_in(channel, least(channel->pause + head_start, longest_pause(channel)));
}

static void come_up(struct channel *channel) {
  drop_attempts(channel);
  channel->down = false;
  channel->down_for = 0;
}

void connections_drop(struct channel *channel) {
  drop(channel, channel->writer);
  drop(channel, channel->reader);
  drop(channel, channel->idle);
  drop_attempts(channel);
  if (channel->closed)
    timer_stop(&channel->node->timers, &channel->tending);
  else
    go_down(channel);
}

void connections_retire(struct channel *channel) {
  free(channel->address);
  channel->address = NULL;
  connections_drop(channel);
}

bool link_is_down(const struct link *link) {
  return link && link->channel && link->channel->down;
}

int64_t link_down_for(const struct link *link) {
  return link_is_down(link) ? link->channel->down_for : 0;
}

bool channels_any_down(struct node *node) {
  TABLE_EACH (struct channel, channel, &node->channels, entry)
    if (channel->down && !channel->closed)
      return true;
  return false;
}

const char *link_error(const struct link *link) {
  const struct channel *channel = link->channel;
  return channel && channel->down && channel->error ? channel->error : "";
}

/* Dialling. */

static void note_error(struct channel *channel, const char *text) {
  if (channel->failure != COORD_OK)
    return;
  free(channel->error);
  channel->error = text ? text_copy(text, strlen(text)) : NULL;
}

static void dial(struct channel *channel, struct link **place) {
  struct driver *driver = channel->node->driver;
  struct link *connection = NULL;
  drop(channel, *place);
  if (driver->redial(driver, channel->address, &connection) != COORD_OK) {
    note_error(channel, coord_error_message());
    return;
  }
  connection->channel = channel;
  connection->outgoing = true;
  *place = connection;
}

static bool answers(struct channel *channel, struct link *connection) {
  struct driver *driver = channel->node->driver;
  return connection && driver->answers(driver, connection, &channel->round_trip);
}

/* The system's own retries back off, and would go on sleeping after the outage has ended. So the
 * latest attempt is replaced; the first is left, in case that is too soon for a slow network. */
static void dial_again(struct channel *channel, int64_t now) {
  bool pending = channel->attempts[0] || channel->attempts[1];
  if (!channel->address || (pending && now - channel->dialled_at < longest_pause(channel)))
    return;
  channel->dialled_at = now;
  dial(channel, &channel->attempts[channel->attempts[0] != NULL]);
}

static bool wants_idle(const struct channel *channel) {
  return &channel->link == channel->node->uplink && !channel->link.launch && !channel->idle &&
         channel->answered;
}

/* Whether heartbeats say when the peer is lost: see core/hub/hosts.h. */
static bool has_heartbeats(const struct channel *channel) {
  const struct node *node = channel->node;
  uint64_t peer = channel->link.peer;
  return node->hub ? peer && peer == agent_of(host_of(peer)) : node->agent && peer == HUB_ID;
}

/* A guest's link has no heartbeats, so it needs traffic for either end to notice that the other has
 * gone. */
static bool is_guest_link(const struct channel *channel) {
  const struct node *node = channel->node;
  return node->hub ? !has_heartbeats(channel)
                   : !node->agent && &channel->link == node->uplink && !channel->link.launch;
}

static void keep_up(struct channel *channel) {
  if (wants_idle(channel))
    dial(channel, &channel->idle);
  if (!is_guest_link(channel))
    return;
  channel_touch(channel);
  tend_in(channel, least(channel->node->lost_after / 8 + 1, LONGEST_PAUSE));
}

/* Returns whether the peer has been out of reach for too long. */
static bool judge(struct channel *channel) {
  struct node *node = channel->node;
  const char *error = channel->error ? channel->error : "no answer came";
  bool too_long = channel->down_for - 2 * longest_pause(channel) > node->lost_after;
  if (channel_is_between_peers(channel))
    outage_report(node, channel->id, channel->link.peer, channel->down_for, too_long, error);
  else if (channel->shut_at &&
           channel->down_for >= least(SHUT_TIMEOUT, node->lost_after / 8) + 4 * channel->round_trip)
    channel_fail(channel, FAIL(COORD_PEER_LOST, LINK_CLOSED));
  else if (too_long && !has_heartbeats(channel))
    channel_fail(channel, FAIL(COORD_PEER_LOST, "it could not be reached for %g s: %s",
                               (double)node->lost_after / 1e9, error));
  return too_long;
}

/* Time counts only while this end is trying. A node that is `away` accepts no connections, so it
 * counts only on channels that it dialled itself. */
static void count_down_time(struct channel *channel, int64_t now) {
  if (channel->link.outgoing || !channel->node->away)
    channel->down_for += least(now - channel->tended_at, 2 * longest_pause(channel));
  channel->tended_at = now;
}

static void tend(struct timer *timer) {
  struct channel *channel = CONTAINER(timer, struct channel, tending);
  struct node *node = channel->node;
  int64_t now = node_now(node);
  if (channel->down && answers(channel, channel->writer)) {
    come_up(channel);
    channel_weigh(channel);
    channel->pause = channel->writer == channel->reader ? 0 : channel->pause;
  }
  if (!channel->down) {
    keep_up(channel);
    return;
  }
  if (answers(channel, channel->attempts[0]) || answers(channel, channel->attempts[1])) {
    channel->down_for = 0; /* and the driver will say what becomes of that attempt */
    return;
  }
  count_down_time(channel, now);
  dial_again(channel, now);
  int64_t most = judge(channel) ? LONGEST_PAUSE : longest_pause(channel);
  channel->pause = least(channel->pause + channel->pause / 2 + FIRST_PAUSE, most);
  tend_in(channel, channel->pause);
}

static void fire_if_due(struct node *node, struct timer *timer, int64_t now) {
  if (!timer_running(timer) || timer->deadline > now)
    return;
  timer_stop(&node->timers, timer);
  timer->fire(timer);
}

bool channels_tend(struct node *node) {
  bool connecting = false;
  int64_t now = node_now(node);
  TABLE_EACH (struct channel, channel, &node->channels, entry) {
    if (channel->closed)
      continue;
    fire_if_due(node, &channel->acknowledging, now);
    fire_if_due(node, &channel->tending, now);
    connecting |= channel->down && channel->pause < longest_pause(channel);
  }
  return connecting;
}

/* Choosing. */

static coord_status send_resume(struct channel *channel, struct link *connection,
                                enum resume_kind kind) {
  struct driver *driver = channel->node->driver;
  struct message resume = {.type = MSG_RESUME,
                           .flags = kind == RESUME_NEW && !channel->down ? FLAG_MORE : 0,
                           .id = channel->id,
                           .word = {[RESUME_NEXT] = (int64_t)channel->outbox.first.number,
                                    [RESUME_RECEIVED] = (int64_t)channel->received,
                                    [RESUME_RANK] = channel->rank,
                                    [RESUME_KIND] = kind}};
  const char *space = strchr(driver->address, ' ');
  message_name(&resume, space ? space + 1 : driver->address);
  return driver->send(driver, connection, &resume);
}

void connection_begin(struct channel *channel, struct link *connection) {
  assert(!channel->closed);
  if (channel->writer != channel->reader)
    drop(channel, channel->writer);
  connection->channel = channel;
  channel->writer = connection;
  channel->outbox.unsent = channel->outbox.first;
  bool is_new = channel->link.outgoing && !channel->answered;
  coord_status status = send_resume(channel, connection, is_new ? RESUME_NEW : RESUME_KNOWN);
  if (status != COORD_OK)
    channel_fail(channel, status);
  come_up(channel);
  channel_flush(channel);
  channel_weigh(channel);
}

/* Keeps the numeric address, since a name may have several and the name server may be out of reach
 * too. */
static void take_address(struct channel *channel, const struct link *connection) {
  const char *found = connection->address;
  char *copy = found && channel->address ? text_copy(found, strlen(found)) : NULL;
  if (copy) {
    free(channel->address);
    channel->address = copy;
  }
}

/* A rank is odd if the end that made the channel has dialled, so no two are equal. */
void channel_connected(struct node *node, struct link *connection) {
  struct channel *channel = connection->channel;
  if (channel)
    take_address(channel, connection);
  if (!channel || connection == channel->writer)
    return;
  if (connection == channel->idle) {
    connection->greeted = true;
    (void)send_resume(channel, connection, RESUME_IDLE);
  } else if (answers(channel, channel->writer)) {
    drop(channel, connection);
    tend_in(channel, 0);
  } else {
    channel->attempts[connection == channel->attempts[1]] = NULL;
    channel->rank = (channel->rank | 1) + 1 + channel->link.outgoing;
    connection_begin(channel, connection);
  }
}

/* Makes a connection the reader. The caller has drained the last one, in case its sender is killed.
 */
static coord_status read_from(struct channel *channel, struct link *connection,
                              const struct message *resume) {
  if (resume->word[RESUME_NEXT] < 0 || (uint64_t)resume->word[RESUME_NEXT] > channel->received)
    return FAIL(COORD_INVALID, "it has left out messages");
  TRY(channel_take_count(channel, resume->word[RESUME_RECEIVED]));
  if (!channel->link.outgoing && !channel->answered && resume->name_size &&
      !(channel->address = text_copy(resume->name, resume->name_size)))
    return FAIL_MEMORY();
  drop(channel, channel->reader);
  channel->reader = connection;
  channel->incoming = (uint64_t)resume->word[RESUME_NEXT];
  channel->answered = true;
  channel->confirmed |= resume->word[RESUME_KIND] == RESUME_KNOWN;
  channel->pause = channel->shut_at = 0;
  note_error(channel, NULL);
  if (connection != channel->writer) {
    channel->rank = resume->word[RESUME_RANK];
    connection_begin(channel, connection);
  }
  channel_flush(channel);
  channel_weigh(channel);
  if (wants_idle(channel) || is_guest_link(channel))
    tend_in(channel, wants_idle(channel) ? 0 : longest_pause(channel));
  return COORD_OK;
}

/* If it is given no reason, the caller asks the hub. It may have meant another process, which had
 * this port before.
 */
static void refuse(struct node *node, struct link *connection, const char *reason) {
  struct message bye = {.type = MSG_BYE, .status = reason ? COORD_PEER_LOST : COORD_OK};
  message_name(&bye, reason ? reason : "");
  (void)node->driver->send(node->driver, connection, &bye);
  node->driver->close(node->driver, connection, false);
}

static bool outranks(const struct message *resume, const struct channel *channel) {
  return !channel->writer || channel->down || resume->word[RESUME_RANK] > channel->rank;
}

static void take_call(struct node *node, struct link *connection, const struct message *resume) {
  struct channel *channel = channel_find(node, resume->id);
  if (!channel && resume->word[RESUME_KIND] == RESUME_NEW)
    (void)channel_new(node, resume->id, &channel);
  if (channel && channel->reader && resume->word[RESUME_KIND] != RESUME_IDLE)
    node->driver->drain(node->driver, channel->reader);
  if (!channel || channel->closed || resume->word[RESUME_RANK] > INT64_MAX / 2) {
    refuse(node, connection, channel ? channel->why_broken : NULL);
  } else if (resume->word[RESUME_KIND] == RESUME_IDLE) {
    drop(channel, channel->idle);
    channel->confirmed = true;
    channel->idle = connection;
    connection->channel = channel;
  } else if (!outranks(resume, channel)) {
    node->driver->close(node->driver, connection, true);
  } else {
    coord_status status = read_from(channel, connection, resume);
    if (status == COORD_OK)
      return;
    channel_fail(channel, status);
    refuse(node, connection, channel->error);
  }
}

static void take_answer(struct channel *channel, struct link *connection,
                        const struct message *resume) {
  struct driver *driver = channel->node->driver;
  if (channel->reader)
    driver->drain(driver, channel->reader);
  coord_status status =
      connection == channel->writer ? read_from(channel, connection, resume) : COORD_OK;
  if (status != COORD_OK)
    channel_fail(channel, status);
}

void connection_resume(struct node *node, struct link *connection, const struct message *resume) {
  struct channel *channel = connection->channel;
  connection->greeted = true;
  if (resume->type == MSG_RESUME && !channel)
    take_call(node, connection, resume);
  else if (resume->type == MSG_RESUME)
    take_answer(channel, connection, resume);
  else if (resume->type == MSG_FOREIGN)
    node_link_ended(node, connection, node_refuse_version(node, connection, resume),
                    coord_error_message());
  else
    node_link_ended(node, connection, COORD_INVALID, "it did not begin with a hello");
}

/* Losing. */

void channel_stalled(struct node *node, struct link *connection) {
  struct channel *channel = connection->channel;
  if (!channel || (connection != channel->writer && connection != channel->idle && !channel->down))
    return;
  if (connection == channel->idle) {
    drop(channel, connection);
    tend_in(channel, longest_pause(channel));
  } else {
    go_down(channel);
  }
}

/* A node that has yet to join is told at once that its address or its token is wrong. A worker has
 * those from its agent. */
static bool is_final(const struct channel *channel, coord_status status) {
  const struct node *node = channel->node;
  bool joining = &channel->link == node->uplink && !channel->answered;
  if (status == COORD_DENIED)
    return joining;
  if (status == COORD_NOT_FOUND || status == COORD_PEER_LOST)
    return joining && !channel->pause && !channel->link.launch && !node->agent;
  return status != COORD_IO;
}

void channel_disconnected(struct node *node, struct link *connection, coord_status status,
                          const char *reason) {
  struct channel *channel = connection->channel;
  bool shut = status == COORD_PEER_LOST && connection->greeted;
  bool mattered = connection == channel->writer || channel->down;
  take_address(channel, connection);
  drop(channel, connection);
  if (is_final(channel, status)) {
    channel_fail(channel, FAIL(status, "%s", reason));
    return;
  }
  if (shut)
    channel->shut_at = node_now(node);
  if (mattered) {
    note_error(channel, reason);
    go_down(channel);
  } else if (wants_idle(channel)) {
    tend_in(channel, longest_pause(channel));
  }
}
