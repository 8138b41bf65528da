/* Sends that were complete for their sender, and were not received.
 *
 * A receiver notes a send that it refuses at once. Each member that leaves notes its counts of
 * sends, so the rest are known when both ends have left. The sender is told, and raises the loss
 * from its next send, recv or leave. If it has gone, or goes first, the lifecycle script gets the
 * event "lost_send". What a member that died had received is not known, and its death is reported.
 */
#include "core/hub/control.h"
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

static const char *name_of(const struct seat *seat) {
  return seat->tie.worker->name;
}

/* The seat at which the same process is in the team now, if it still is. */
static struct seat *present_seat(struct seat *seat) {
  if (!seat->gone || seat->detached)
    return seat->gone ? NULL : seat;
  LIST_EACH (struct lineup, lineup, &seat->lineup->team->lineups, in_team)
    for (struct seat *each = lineup->seats; each < lineup->seats + lineup->size; each++)
      if (each->tie.worker == seat->tie.worker && each->opened && !each->gone)
        return each;
  return NULL;
}

/* The event has the launches of the two, and the list of their names, the code and the text. */
static void report_unseen(const struct seat *sender, const struct message *loss) {
  struct hub *hub = sender->lineup->hub;
  struct message event = {.word = {0, sender->launch, loss->word[LOSS_RECEIVER_LAUNCH]}};
  struct draft draft;
  message_name(&event, "lost_send");
  value_begin(&event.value[0], &draft);
  (void)coord_value_add_list(&event.value[0], 4);
  (void)value_add_text(&event.value[0], name_of(sender));
  (void)coord_value_add_value(&event.value[0], &loss->value[0]);
  (void)value_add_text(&event.value[0], coord_status_name((coord_status)loss->status));
  if (coord_value_add_string(&event.value[0], loss->name, loss->name_size) != COORD_OK ||
      control_post(hub, &event) != COORD_OK)
    hub->node->broken = true;
  value_drop(&event.value[0]);
}

static void tell_sender(struct seat *sender, struct message loss) {
  struct seat *present = present_seat(sender);
  if (!present) {
    report_unseen(sender, &loss);
    return;
  }
  loss.word[LOSS_NUMBER] = ++present->losses;
  if (present != sender) /* ranks may differ there, and no recv waits for an answer */
    loss.word[LOSS_RECEIVER_RANK] = -1;
  message_drop(&present->loss);
  if (message_keep(&present->loss, &loss) != COORD_OK)
    sender->lineup->hub->node->broken = true;
  seat_tell(present, loss, WIRE_LOST);
}

/* The loss has the thread's message. */
static void lose(struct seat *sender, const struct seat *receiver, coord_status status) {
  char text[ERROR_TEXT_MAX];
  struct message loss = {.status = (uint8_t)status,
                         .word = {[LOSS_RECEIVER_RANK] = receiver - receiver->lineup->seats,
                                  [LOSS_RECEIVER_LAUNCH] = receiver->launch}};
  struct draft draft;
  (void)snprintf(text, sizeof text, "%s", coord_error_message());
  message_name(&loss, text);
  value_begin(&loss.value[0], &draft);
  (void)value_add_text(&loss.value[0], name_of(receiver));
  tell_sender(sender, loss);
  value_drop(&loss.value[0]);
}

static void compare(struct lineup *lineup, struct pair *pair) {
  struct seat *sender = &lineup->seats[pair->ranks[0]];
  const struct seat *receiver = &lineup->seats[pair->ranks[1]];
  int64_t lost = pair->sent - pair->taken;
  if (lost <= 0 || !sender->gone || !receiver->gone || (receiver->opened && !receiver->left))
    return;
  pair->taken = pair->sent;
  lose(sender, receiver,
       FAIL(COORD_PEER_LOST, "%s left team '%s' without receiving %" PRId64 " %s from %s",
            name_of(receiver), team_name(&lineup->team->object), lost, lost > 1 ? "sends" : "send",
            name_of(sender)));
}

static coord_status find_pair(struct lineup *lineup, uint32_t sender, uint32_t receiver,
                              struct pair **found) {
  const uint32_t ranks[] = {sender, receiver};
  if ((*found = TABLE_FIND(&lineup->pairs, ranks, sizeof ranks, struct pair, entry)))
    return COORD_OK;
  struct pair *pair = malloc(sizeof *pair);
  if (!pair)
    return FAIL_MEMORY();
  *pair = (struct pair){.ranks = {sender, receiver}};
  if (table_add(&lineup->pairs, &pair->entry, pair->ranks, sizeof ranks) != COORD_OK) {
    free(pair);
    return COORD_LIMIT;
  }
  list_append(&lineup->seats[receiver].inbound, &pair->in_receiver);
  list_append(&lineup->seats[sender].outbound, &pair->in_sender);
  *found = pair;
  return COORD_OK;
}

int64_t losses_taken(const struct seat *sender, const struct seat *receiver) {
  LIST_EACH (struct pair, pair, &sender->outbound, in_sender)
    if (&sender->lineup->seats[pair->ranks[1]] == receiver)
      return pair->taken;
  return 0;
}

coord_status losses_take_counts(struct seat *seat, const coord_value *counts) {
  struct lineup *lineup = seat->lineup;
  uint32_t own = (uint32_t)(seat - lineup->seats);
  coord_item all;
  TRY(reader_expect(&(coord_reader){counts, 0}, COORD_TYPE_BYTES, &all));
  for (size_t at = 0; all.size - at >= sizeof(struct send_count); at += sizeof(struct send_count)) {
    struct send_count count;
    struct pair *pair = NULL;
    memcpy(&count, all.data + at, sizeof count);
    TRY(object_check_index(&lineup->team->object, "rank", count.rank, lineup->size));
    if (count.sent < 0 || count.taken < 0)
      return FAIL(COORD_INVALID, "a count of sends is negative");
    TRY(find_pair(lineup, (uint32_t)count.rank, own, &pair));
    pair->taken = count.taken;
    TRY(find_pair(lineup, own, (uint32_t)count.rank, &pair));
    pair->sent = count.sent;
  }
  return COORD_OK;
}

coord_status losses_take_note(struct seat *seat, const struct message *note) {
  struct lineup *lineup = seat->lineup;
  int64_t number = note->word[NOTE_NUMBER];
  if (note->word[NOTE_KIND] == NOTE_RAISED) {
    if (number == seat->losses)
      message_drop(&seat->loss);
    return COORD_OK;
  }
  TRY(object_check_index(&lineup->team->object, "rank", number, lineup->size));
  lose(&lineup->seats[number], seat,
       FAIL(COORD_MISMATCH, "%s refused an earlier send from %s: %.*s", name_of(seat),
            name_of(&lineup->seats[number]), NAME_OF(note)));
  return COORD_OK;
}

void losses_settle(struct seat *seat) {
  struct message unseen = seat->loss;
  seat->loss = (struct message){0};
  if (unseen.name)
    tell_sender(seat, unseen);
  message_drop(&unseen);
  LIST_EACH (struct pair, pair, &seat->inbound, in_receiver)
    compare(seat->lineup, pair);
  LIST_EACH (struct pair, pair, &seat->outbound, in_sender)
    compare(seat->lineup, pair);
}

void losses_free(struct lineup *lineup) {
  for (uint32_t rank = 0; rank < lineup->size; rank++)
    message_drop(&lineup->seats[rank].loss);
  TABLE_EACH (struct pair, pair, &lineup->pairs, entry) {
    table_remove(&lineup->pairs, &pair->entry);
    free(pair);
  }
}
