/* Sends that were complete for their sender, and were not received.
 *
 * A receiver notes a send that it refuses at once. Each member that leaves notes its counts of
 * sends, so the rest are known when both ends have left. The sender is told, and raises the loss
 * from its next send, recv or leave. If it has gone, or goes first, the supervisor gets the
 * event "lost_send". What a member that died had received is not known, and its death is reported.
 */
#include "core/hub/events.h"
#include "core/primitives/team/epoch.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

struct pair {
  struct entry entry;
  struct list in_sender, in_receiver;
  uint32_t ranks[2]; /* of the sender and of the receiver */
  int64_t sent, taken;
};

static const char *name_of(const struct member_slot *slot) {
  return slot->monitor.worker->name;
}

/* The slot at which the same process is in the team now, if it still is. */
static struct member_slot *present_slot(struct member_slot *slot) {
  if (!slot->gone || slot->detached)
    return slot->gone ? NULL : slot;
  LIST_EACH (struct team_epoch, epoch, &slot->epoch->team->epochs, in_team)
    for (struct member_slot *each = epoch->slots; each < epoch->slots + epoch->size; each++)
      if (each->monitor.worker == slot->monitor.worker && each->opened && !each->gone)
        return each;
  return NULL;
}

/* The event has the launches of the two, and the list of their names, the code and the text. */
static void report_unseen(const struct member_slot *sender, const struct message *loss) {
  struct hub *hub = sender->epoch->hub;
  struct message event = {
      .word = {[EVENT_A] = sender->launch, [EVENT_B] = loss->word[LOSS_RECEIVER_LAUNCH]}};
  struct draft draft;
  message_name(&event, "lost_send");
  value_begin(&event.value[0], &draft);
  (void)coord_value_add_list(&event.value[0], 4);
  (void)value_add_text(&event.value[0], name_of(sender));
  (void)coord_value_add_value(&event.value[0], &loss->value[0]);
  (void)value_add_text(&event.value[0], coord_status_name((coord_status)loss->status));
  if (coord_value_add_string(&event.value[0], loss->name, loss->name_size) != COORD_OK ||
      events_post(hub, &event) != COORD_OK)
    hub->node->broken = true;
  value_drop(&event.value[0]);
}

static void tell_sender(struct member_slot *sender, struct message loss) {
  struct member_slot *present = present_slot(sender);
  if (!present) {
    report_unseen(sender, &loss);
    return;
  }
  loss.word[LOSS_NUMBER] = ++present->losses;
  if (present != sender) /* ranks may differ there, and no recv waits for an answer */
    loss.word[LOSS_RECEIVER_RANK] = -1;
  message_drop(&present->loss);
  if (message_keep(&present->loss, &loss) != COORD_OK)
    sender->epoch->hub->node->broken = true;
  slot_tell(present, loss, WIRE_LOST);
}

/* The loss has the thread's message. */
static void lose(struct member_slot *sender, const struct member_slot *receiver,
                 coord_status status) {
  char text[ERROR_TEXT_MAX];
  struct message loss = {.status = (uint8_t)status,
                         .word = {[LOSS_RECEIVER_RANK] = receiver - receiver->epoch->slots,
                                  [LOSS_RECEIVER_LAUNCH] = receiver->launch}};
  struct draft draft;
  (void)snprintf(text, sizeof text, "%s", coord_error_message());
  message_name(&loss, text);
  value_begin(&loss.value[0], &draft);
  (void)value_add_text(&loss.value[0], name_of(receiver));
  tell_sender(sender, loss);
  value_drop(&loss.value[0]);
}

static void compare(struct team_epoch *epoch, struct pair *pair) {
  struct member_slot *sender = &epoch->slots[pair->ranks[0]];
  const struct member_slot *receiver = &epoch->slots[pair->ranks[1]];
  int64_t lost = pair->sent - pair->taken;
  if (lost <= 0 || !sender->gone || !receiver->gone || (receiver->opened && !receiver->left))
    return;
  pair->taken = pair->sent;
  lose(sender, receiver,
       FAIL(COORD_PEER_LOST, "%s left team '%s' without receiving %" PRId64 " %s from %s",
            name_of(receiver), team_name(&epoch->team->object), lost, lost > 1 ? "sends" : "send",
            name_of(sender)));
}

static coord_status find_pair(struct team_epoch *epoch, uint32_t sender, uint32_t receiver,
                              struct pair **found) {
  const uint32_t ranks[] = {sender, receiver};
  if ((*found = TABLE_FIND(&epoch->pairs, ranks, sizeof ranks, struct pair, entry)))
    return COORD_OK;
  struct pair *pair = TABLE_NEW(&epoch->pairs, ranks, struct pair, ranks);
  if (!pair)
    return FAIL_MEMORY();
  list_append(&epoch->slots[receiver].inbound, &pair->in_receiver);
  list_append(&epoch->slots[sender].outbound, &pair->in_sender);
  *found = pair;
  return COORD_OK;
}

int64_t losses_taken(const struct member_slot *sender, const struct member_slot *receiver) {
  LIST_EACH (struct pair, pair, &sender->outbound, in_sender)
    if (&sender->epoch->slots[pair->ranks[1]] == receiver)
      return pair->taken;
  return 0;
}

coord_status losses_take_counts(struct member_slot *slot, const coord_value *counts) {
  struct team_epoch *epoch = slot->epoch;
  uint32_t own = (uint32_t)(slot - epoch->slots);
  coord_item all;
  TRY(reader_expect(&(coord_reader){counts, 0}, COORD_TYPE_BYTES, &all));
  for (size_t at = 0; all.size - at >= sizeof(struct send_count); at += sizeof(struct send_count)) {
    struct send_count count;
    struct pair *pair = NULL;
    memcpy(&count, all.data + at, sizeof count);
    TRY(object_check_index(&epoch->team->object, "rank", count.rank, epoch->size));
    if (count.sent < 0 || count.taken < 0)
      return FAIL(COORD_INVALID, "a count of sends is negative");
    TRY(find_pair(epoch, (uint32_t)count.rank, own, &pair));
    pair->taken = count.taken;
    TRY(find_pair(epoch, own, (uint32_t)count.rank, &pair));
    pair->sent = count.sent;
  }
  return COORD_OK;
}

coord_status losses_take_note(struct member_slot *slot, const struct message *note) {
  struct team_epoch *epoch = slot->epoch;
  int64_t number = note->word[NOTE_NUMBER];
  if (note->word[NOTE_KIND] == NOTE_RAISED) {
    if (number == slot->losses)
      message_drop(&slot->loss);
    return COORD_OK;
  }
  TRY(object_check_index(&epoch->team->object, "rank", number, epoch->size));
  lose(&epoch->slots[number], slot,
       FAIL(COORD_MISMATCH, "%s refused an earlier send from %s: %.*s", name_of(slot),
            name_of(&epoch->slots[number]), NAME_OF(note)));
  return COORD_OK;
}

void losses_settle(struct member_slot *slot) {
  struct message unseen = slot->loss;
  slot->loss = (struct message){0};
  if (unseen.name)
    tell_sender(slot, unseen);
  message_drop(&unseen);
  LIST_EACH (struct pair, pair, &slot->inbound, in_receiver)
    compare(slot->epoch, pair);
  LIST_EACH (struct pair, pair, &slot->outbound, in_sender)
    compare(slot->epoch, pair);
}

void losses_free(struct team_epoch *epoch) {
  for (uint32_t rank = 0; rank < epoch->size; rank++)
    message_drop(&epoch->slots[rank].loss);
  TABLE_EACH (struct pair, pair, &epoch->pairs, entry) {
    table_remove(&epoch->pairs, &pair->entry);
    free(pair);
  }
}
