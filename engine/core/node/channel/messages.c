/* A channel's messages: numbering, acknowledging, and putting parts together. */
#include "core/node/channel/state.h"

#include "base/limits.h"
#include "core/node/agent.h"
#include "core/wire/frame.h"

#include <assert.h>
#include <stdlib.h>

/* No more than this of attached values is with the driver, so that acknowledgements for the other
 * direction do not wait behind all of a large value. */
enum { MOST_BYTES_IN_FLIGHT = 16 << 20 };

/* After ACK_ALONG messages an acknowledgement goes with the next message. After ACK_MESSAGES or
 * ACK_BYTES it goes by itself. */
enum { ACK_ALONG = 64, ACK_MESSAGES = 512, ACK_BYTES = 512 << 10 };
#define ACK_DELAY (50 * MILLISECOND)

#define LONGEST_MEMORY (60 * SECOND) /* of a closed channel */

coord_status channel_new(struct node *node, uint64_t id, struct channel **made) {
  struct channel *channel = TABLE_NEW(&node->channels, &id, struct channel, id);
  if (!channel)
    return FAIL_MEMORY();
  channel->link.channel = channel;
  channel->node = node;
  channel->outbox.spares = &node->spare_blobs;
  *made = channel;
  return COORD_OK;
}

coord_status channel_open(struct node *node, struct link *connection, const char *address,
                          struct link **link) {
  struct channel *channel = NULL;
  char *copy = text_copy(address, strlen(address));
  if (!copy || channel_new(node, node->driver->nonce++, &channel) != COORD_OK) {
    free(copy);
    node->driver->close(node->driver, connection, false);
    return FAIL_MEMORY();
  }
  channel->address = copy;
  channel->confirmed = channel->link.outgoing = connection->outgoing = true;
  channel->rank = 1;
  connection_begin(channel, connection);
  *link = &channel->link;
  return COORD_OK;
}

bool channel_is_between_peers(const struct channel *channel) {
  const struct node *node = channel->node;
  uint64_t peer = channel->link.peer;
  return peer && !node->hub && &channel->link != node->uplink &&
         !(node->agent && host_of(peer) == host_of(node->id));
}

void channel_fail(struct channel *channel, coord_status status) {
  if (channel->closed || channel->failure != COORD_OK)
    return;
  free(channel->error);
  channel->error = text_copy(coord_error_message(), strlen(coord_error_message()));
  channel->failure = status;
  list_append(&channel->node->ending_channels, &channel->in_node);
  channel->node->links_broken = true;
}

void outage_report(struct node *node, uint64_t channel, uint64_t peer, int64_t duration,
                   bool too_long, const char *error) {
  struct message report = {.type = MSG_OUTAGE,
                           .to = HUB_ID,
                           .id = channel,
                           .word = {[OUTAGE_PEER] = (int64_t)peer,
                                    [OUTAGE_DURATION] = duration,
                                    [OUTAGE_TOO_LONG] = too_long}};
  message_name(&report, error);
  (void)node_send(node, &report); /* it is sent again */
}

void channel_weigh(struct channel *channel) {
  struct node *node = channel->node;
  bool was_full = channel->full;
  channel->full = outbox_bytes(&channel->outbox) >= CHANNEL_BYTES;
  if (!channel->full && !was_full)
    return;
  bool congests = channel->full && (channel->down || &channel->link == node->uplink);
  node->full_channels += channel->full - was_full;
  node->congested_channels += congests - channel->congests;
  assert(0 <= node->congested_channels && node->congested_channels <= node->full_channels);
  if (node->agent && congests != channel->congests && channel->link.peer == HUB_ID)
    agent_pause_workers(node->agent, congests);
  channel->congests = congests;
  if (!channel->full && !channel->closed)
    node->roles->has_room(node, channel->link.peer);
}

/* Sending. */

static void write_message(struct channel *channel, const struct message *message) {
  struct driver *driver = channel->node->driver;
  coord_status status = channel->writer ? driver->send(driver, channel->writer, message) : COORD_OK;
  if (status != COORD_OK)
    channel_fail(channel, status);
}

/* `frame` is the message as it has just been added to the outbox. */
static void write_frame(struct channel *channel, const struct message *message, const char *frame) {
  struct driver *driver = channel->node->driver;
  if (!driver->send_frame)
    write_message(channel, message);
  else if (driver->send_frame(driver, channel->writer, frame, message->flags & FLAG_MORE))
    channel_fail(channel, COORD_LIMIT);
}

void channel_flush(struct channel *channel) {
  struct outbox *outbox = &channel->outbox;
  while (channel->writer && channel->failure == COORD_OK &&
         outbox->unsent.number < outbox->end.number &&
         outbox->unsent.attached_bytes - outbox->first.attached_bytes < MOST_BYTES_IN_FLIGHT) {
    struct message message;
    coord_status status = outbox_read(outbox, &outbox->unsent, &message);
    if (status == COORD_OK)
      write_message(channel, &message);
    else
      channel_fail(channel, status);
  }
}

enum ack_kind { ACK_ALONE, ACK_WITH_NEXT, ACK_PROBING };

static void acknowledge(struct channel *channel, enum ack_kind kind) {
  channel->owed_count = channel->owed_bytes = 0;
  if (timer_running(&channel->acknowledging))
    timer_stop(&channel->node->timers, &channel->acknowledging);
  write_message(channel, &(struct message){.type = MSG_ACK,
                                           .flags = kind == ACK_WITH_NEXT ? FLAG_MORE : 0,
                                           .word = {[ACK_RECEIVED] = (int64_t)channel->received,
                                                    [ACK_WANTS_ANSWER] = kind == ACK_PROBING}});
}

static bool is_heartbeat(const struct message *message) {
  return message->type == MSG_PING || message->type == MSG_PONG;
}

coord_status channel_send(struct node *node, struct link *link, const struct message *message) {
  struct channel *channel = link->channel;
  struct outbox *outbox = &channel->outbox;
  if (channel->closed || channel->failure != COORD_OK)
    return COORD_OK;
  if (is_heartbeat(message)) {
    write_message(channel, message);
    return COORD_OK;
  }
  TRY(outbox_add(outbox, message));
  if (channel->writer && !outbox->unsent.attached &&
      outbox->unsent.number + 1 == outbox->end.number) {
    const char *frame = outbox->frames.data + outbox->unsent.offset;
    assert(outbox->unsent.offset + frame_bytes_size(frame) == outbox->end.offset);
    outbox->unsent.number++;
    outbox->unsent.offset = outbox->end.offset;
    if (channel->owed_count >= ACK_ALONG || channel->owed_bytes)
      acknowledge(channel, ACK_WITH_NEXT);
    write_frame(channel, message, frame);
  } else {
    channel_flush(channel);
  }
  if (outbox_bytes(outbox) >= CHANNEL_BYTES)
    channel_weigh(channel);
  return COORD_OK;
}

coord_status link_send_uncopied(struct node *node, struct link *link,
                                const struct message *message) {
  struct channel *channel = link->channel;
  if (!channel || channel->closed || channel->failure != COORD_OK)
    return link_send(node, link, message);
  TRY(outbox_add_uncopied(&channel->outbox, message));
  channel_flush(channel);
  channel_weigh(channel);
  return COORD_OK;
}

void link_copy_pending(struct link *link) {
  if (link && link->channel && outbox_copy_pending(&link->channel->outbox) != COORD_OK)
    channel_fail(link->channel, COORD_LIMIT); /* and its outbox is never read again */
}

static void acknowledge_late(struct timer *timer) {
  acknowledge(CONTAINER(timer, struct channel, acknowledging), ACK_ALONE);
}

void channel_touch(struct channel *channel) {
  acknowledge(channel, ACK_ALONE);
}

void link_probe(struct node *node, struct link *link) {
  if (link->channel)
    acknowledge(link->channel, ACK_PROBING);
}

/* Receiving. */

coord_status channel_take_count(struct channel *channel, int64_t count) {
  if (count < 0 || (uint64_t)count > channel->outbox.end.number)
    return FAIL(COORD_INVALID, "it acknowledged what was never sent");
  bool skips = (uint64_t)count > channel->outbox.unsent.number; /* they came by another way */
  outbox_acknowledge(&channel->outbox, (uint64_t)count);
  if (skips)
    write_message(channel, &(struct message){.type = MSG_SKIP, .word = {[SKIP_TO] = count}});
  return COORD_OK;
}

/* A few small messages can stay in the peer's outbox for good. But large values hold its memory,
 * and a worker cannot be found deadlocked while it has anything unacknowledged. */
static void owe_acknowledgement(struct channel *channel, const struct message *message) {
  struct node *node = channel->node;
  for (int i = 0; i < MESSAGE_VALUES; i++)
    channel->owed_bytes += message->value[i].size > INLINE_MAX ? message->value[i].size : 0;
  if (++channel->owed_count >= ACK_MESSAGES || channel->owed_bytes >= ACK_BYTES)
    acknowledge(channel, ACK_ALONE);
  else if (!timer_running(&channel->acknowledging) &&
           (channel->owed_bytes || message->type == MSG_PART || channel_is_between_peers(channel)))
    timer_start(&node->timers, &channel->acknowledging, node_now(node) + ACK_DELAY,
                acknowledge_late);
}

/* A part that this node only forwards is not direct: see handover.h. */
static bool is_own_part(const struct message *message) {
  return message->type == MSG_PART && message->flags & FLAG_DIRECT;
}

static coord_status place_part(struct channel *channel, const struct message *part, uint64_t size,
                               coord_value *place) {
  struct driver *driver = channel->node->driver;
  uint64_t offset = (uint64_t)part->word[PART_OFFSET];
  uint64_t whole_size = (uint64_t)part->word[PART_WHOLE];
  if ((uint64_t)part->word[PART_SLOT] >= MESSAGE_VALUES || whole_size > 2 * MAX_VALUE_BYTES ||
      offset >= whole_size || size > whole_size - offset)
    return FAIL(COORD_INVALID, "it sent a part that lies outside its value");
  struct blob **whole = &channel->wholes[part->word[PART_SLOT]];
  if (!*whole && !offset)
    TRY(driver->allocate(driver, whole_size, false, whole));
  if (!*whole || (*whole)->size != whole_size)
    return FAIL(COORD_INVALID, "it sent a part of a value that it had not begun");
  *place = (coord_value){.bytes = (*whole)->data + offset, .size = size, .blob = *whole};
  return COORD_OK;
}

coord_status channel_place(struct node *node, struct link *connection,
                           const struct message *message, uint64_t size, coord_value *value) {
  struct channel *channel = connection->channel;
  struct blob *blob = NULL;
  if (is_own_part(message) && channel && channel->reader == connection &&
      channel->incoming == channel->received) {
    TRY(place_part(channel, message, size, value));
    blob_hold(value->blob);
    return COORD_OK;
  }
  TRY(node->driver->allocate(node->driver, size, false, &blob));
  *value = value_in(blob);
  return COORD_OK;
}

static coord_status take_part(struct channel *channel, const struct message *part) {
  coord_value place;
  TRY(place_part(channel, part, part->value[0].size, &place));
  if (place.size && place.bytes != part->value[0].bytes)
    memcpy((char *)place.bytes, part->value[0].bytes, place.size);
  return COORD_OK;
}

static void deliver_with_wholes(struct channel *channel, struct message *message) {
  struct blob *wholes[MESSAGE_VALUES];
  for (int i = 0; i < MESSAGE_VALUES; i++) {
    if ((wholes[i] = channel->wholes[i]))
      message->value[i] = value_in(wholes[i]);
    channel->wholes[i] = NULL;
  }
  node_deliver(channel->node, &channel->link, message);
  for (int i = 0; i < MESSAGE_VALUES; i++)
    blob_drop(wholes[i]);
}

void channel_take(struct channel *channel, uint64_t number, struct message *message) {
  bool is_sound = channel->failure == COORD_OK || channel->failure == COORD_PEER_LOST;
  if (number != channel->received || channel->closed || !is_sound)
    return;
  channel->received++;
  owe_acknowledgement(channel, message);
  if (is_own_part(message)) {
    coord_status status = take_part(channel, message);
    if (status != COORD_OK)
      channel_fail(channel, status);
  } else if (channel->wholes[0] || channel->wholes[1] || channel->wholes[2]) {
    deliver_with_wholes(channel, message);
  } else {
    node_deliver(channel->node, &channel->link, message);
  }
}

static void take_acknowledgement(struct channel *channel, const struct message *ack) {
  coord_status status = channel_take_count(channel, ack->word[ACK_RECEIVED]);
  channel->confirmed |= ack->word[ACK_RECEIVED] > 0;
  if (status != COORD_OK)
    channel_fail(channel, status);
  if (ack->word[ACK_WANTS_ANSWER])
    acknowledge(channel, ACK_ALONE);
  channel_flush(channel);
  channel_weigh(channel);
}

static void take_bye(struct channel *channel, const struct message *bye) {
  struct node *node = channel->node;
  channel->confirmed = true;
  if (!channel_is_between_peers(channel)) {
    node_link_ended(node, &channel->link, COORD_PEER_LOST, LINK_CLOSED);
  } else if (bye->status != COORD_OK) {
    error_format("%.*s", NAME_OF(bye));
    node_link_ended(node, &channel->link, COORD_IO, coord_error_message());
  } else {
    connections_retire(channel);
  }
}

void channel_receive(struct node *node, struct link *connection, struct message *message) {
  struct channel *channel = connection->channel;
  if (channel && connection == channel->reader && message->type < MSG_RESUME &&
      !is_heartbeat(message))
    channel_take(channel, channel->incoming++, message);
  else if (channel && message->type == MSG_BYE)
    take_bye(channel, message);
  else if (!connection->greeted)
    connection_resume(node, connection, message);
  else if (channel && message->type == MSG_ACK)
    take_acknowledgement(channel, message);
  else if (channel && message->type == MSG_SKIP &&
           (uint64_t)message->word[SKIP_TO] <= channel->received)
    channel->incoming = (uint64_t)message->word[SKIP_TO];
  else if (channel && (channel->link.greeted || !is_heartbeat(message)))
    node_deliver(node, &channel->link, message);
}

void link_drain(struct node *node, struct link *link) {
  const struct channel *channel = link->channel;
  if (!channel) {
    node->driver->drain(node->driver, link);
    return;
  }
  if (channel->reader)
    node->driver->drain(node->driver, channel->reader);
  if (channel->writer && channel->writer != channel->reader)
    node->driver->drain(node->driver, channel->writer);
}

bool link_heard(struct link *link) {
  struct link *reader = link->channel ? link->channel->reader : NULL;
  if (reader) {
    link->heard |= reader->heard;
    reader->heard = false;
  }
  return link->heard;
}

bool link_has_unacknowledged(const struct link *link) {
  return link->channel && !outbox_is_empty(&link->channel->outbox);
}

bool channel_is_open(struct node *node, uint64_t id) {
  const struct channel *channel = channel_find(node, id);
  return channel && !channel->closed;
}

uint64_t channel_last_broken(struct node *node, uint64_t peer) {
  LIST_EACH (struct channel, channel, &node->broken_channels, in_broken)
    if (channel->link.peer == peer)
      return channel->id;
  return 0;
}

bool link_is_full(const struct link *link) {
  return link && link->channel && link->channel->full;
}

/* Ending. */

static void free_channel(struct channel *channel) {
  assert(channel->closed && !channel->full && !channel->writer && !channel->reader);
  timer_stop(&channel->node->timers, &channel->tending);
  table_remove(&channel->node->channels, &channel->entry);
  list_remove(&channel->in_node);
  free(channel->address);
  free(channel->error);
  free(channel->why_broken);
  list_remove(&channel->in_broken);
  free(channel);
}

static void forget(struct timer *timer);

static void forget_later(struct channel *channel) {
  struct node *node = channel->node;
  int64_t delay = node->lost_after < LONGEST_MEMORY / 2 ? 2 * node->lost_after : LONGEST_MEMORY;
  timer_start(&node->timers, &channel->tending, node_now(node) + delay, forget);
}

/* A peer that has never heard from this end would make the channel anew, and have its first
 * messages delivered twice. It may compute for hours first, so the hub is asked until that has
 * ended. */
static void forget(struct timer *timer) {
  struct channel *channel = CONTAINER(timer, struct channel, tending);
  if (channel->confirmed || !channel_is_between_peers(channel)) {
    free_channel(channel);
    return;
  }
  outage_report(channel->node, channel->id, channel->link.peer, 0, false, "");
  forget_later(channel);
}

void channel_forget(struct node *node, uint64_t id) {
  struct channel *channel = channel_find(node, id);
  if (channel)
    channel->confirmed = true;
}

void link_close(struct node *node, struct link *link, const char *reason) {
  struct channel *channel = link->channel;
  if (!channel) {
    node->driver->close(node->driver, link, false);
    return;
  }
  if (channel->closed)
    return;
  struct message bye = {.type = MSG_BYE, .status = reason ? COORD_PEER_LOST : COORD_OK};
  message_name(&bye, reason ? reason : "");
  channel->closed = true;
  channel->why_broken = reason ? text_copy(reason, strlen(reason)) : NULL;
  if (channel->why_broken)
    list_insert_after(&node->broken_channels, &channel->in_broken);
  write_message(channel, &bye);
  connections_drop(channel);
  timer_stop(&node->timers, &channel->acknowledging);
  outbox_free(&channel->outbox);
  channel_weigh(channel);
  for (int i = 0; i < MESSAGE_VALUES; i++) {
    blob_drop(channel->wholes[i]);
    channel->wholes[i] = NULL;
  }
  list_move(&node->ending_channels, &channel->in_node);
  node->links_broken = true;
}

/* A broken channel is remembered for a while, so that its peer can be told why. */
void channels_work(struct node *node) {
  for (struct channel *channel;
       (channel = LIST_POP(&node->ending_channels, struct channel, in_node));) {
    if (!channel->closed)
      node_link_ended(node, &channel->link, channel->failure,
                      channel->error ? channel->error : "out of memory");
    else if (channel->confirmed && !channel->why_broken)
      free_channel(channel);
    else
      forget_later(channel);
  }
}

void channels_free(struct node *node) {
  TABLE_EACH (struct channel, channel, &node->channels, entry) {
    link_close(node, &channel->link, NULL);
    free_channel(channel);
  }
  spare_blobs_free(&node->spare_blobs);
}
