/* The hub's part in a team: who is in it and where, who has not come, and whose loss ends a call.
 *
 * An *epoch* is one incarnation of each member. A loss breaks it for good, and the next open makes
 * another, so nothing that was sent in one epoch is ever taken for part of the next.
 *
 * Tensors never come here, and a call that ends quickly does not either. One that has waited a
 * moment *attends*: it sends a request that the hub holds until the call can no longer succeed, and
 * cancels it when it has. So every long wait is one that the hub knows of, and every member is
 * given the same culprit. */
#include "core/hub/hub.h"
#include "core/hub/outages.h"
#include "core/hub/selector.h"
#include "core/primitives/team/elastic/hub.h"
#include "core/primitives/team/epoch.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* A member that ends without leaving may have done its part of the collective that the others are
 * finishing. They are given this long, unless one of them finds that it needs that member. */
#define BENEFIT_OF_DOUBT (250 * MILLISECOND)

/* A link's end may be seen before the death that caused it is known here. Failing the call then
 * would let its caller open an epoch with the dead one in it, so the news is awaited this long. */
#define NEWS_WITHIN SECOND

void slot_tell(const struct member_slot *slot, struct message notice, enum wire_kind kind) {
  if (!slot->attached || slot->detached)
    return;
  notice.type = MSG_TEAM;
  notice.to = slot->monitor.worker->node;
  notice.worker = slot->monitor.worker->id;
  notice.object = (uint64_t)slot->epoch->serial;
  notice.word[WIRE_KIND] = kind;
  node_tell(slot->epoch->hub->node, &notice);
}

static void wake(struct team_epoch *epoch) {
  hub_wake(epoch->hub, epoch->team->object.id, &epoch->serial, sizeof epoch->serial);
}

static void record(struct fault *fault, const struct member_slot *slot, int64_t from) {
  if (!fault->slot || from < fault->from)
    *fault = (struct fault){slot, from};
  wake(slot->epoch);
}

static bool applies(const struct fault *fault, int64_t number) {
  return fault->slot && fault->from <= number;
}

static void end_doubt(struct timer *timer) {
  struct team_epoch *epoch = CONTAINER(timer, struct team_epoch, doubt);
  record(&epoch->lost, epoch->doubted, 1);
  hub_settle(epoch->hub);
}

static void wake_pairs(const struct member_slot *slot) {
  hub_wake(slot->epoch->hub, SCOPE_WORKER, &slot->monitor.worker->id,
           sizeof slot->monitor.worker->id);
}

static void end_suspicion(struct timer *timer) {
  struct team_epoch *epoch = CONTAINER(timer, struct team_epoch, suspicion);
  for (struct member_slot *slot = epoch->slots; slot < epoch->slots + epoch->size; slot++) {
    if (slot->links == LINKS_SUSPECT) {
      slot->links = LINKS_CUT;
      wake_pairs(slot);
    }
  }
  wake(epoch);
  hub_settle(epoch->hub);
}

/* Whether to act on a member's report that its link to another has ended. */
static bool is_cut(struct member_slot *slot, const struct member_slot *reporter) {
  struct team_epoch *epoch = slot->epoch;
  struct node *node = epoch->hub->node;
  slot->unlinked_from = reporter;
  const char *outage =
      outages_verdict(epoch->hub, slot->monitor.worker->node, reporter->monitor.worker->node);
  if (outage && !epoch->outage)
    epoch->outage = text_copy(outage, strlen(outage));
  if (slot->gone || slot->links == LINKS_CUT || outage) {
    if (!slot->gone && !slot->is_unreached)
      wake_pairs(reporter);
    slot->is_unreached |= !slot->gone;
    return true;
  }
  slot->links = LINKS_SUSPECT;
  if (!timer_running(&slot->epoch->suspicion))
    timer_start(&node->timers, &slot->epoch->suspicion, node_now(node) + NEWS_WITHIN,
                end_suspicion);
  return false;
}

/* `finished` is the count of its collectives, or negative if that is not known. */
static void vacate(struct member_slot *slot, int64_t finished) {
  struct team_epoch *epoch = slot->epoch;
  struct node *node = epoch->hub->node;
  if (slot->gone)
    return;
  slot->gone = true;
  assert(epoch->users >= slot->opened);
  epoch->users -= slot->opened;
  losses_settle(slot);
  wake_pairs(slot);
  wake(epoch);
  if (slot->excused)
    return;
  if (!slot->opened && epoch->first_cause && !epoch->first_cause->opened) {
    record(&epoch->lost, epoch->first_cause, 1); /* it has ended because of that one */
  } else if (finished >= 0) {
    record(&epoch->lost, slot, finished + 1);
  } else if (!epoch->doubted) {
    epoch->doubted = slot;
    timer_start(&node->timers, &epoch->doubt, node_now(node) + BENEFIT_OF_DOUBT, end_doubt);
  }
}

static void slot_changed(struct hub *hub, struct monitor *monitor, enum monitor_event event) {
  struct member_slot *slot = CONTAINER(monitor, struct member_slot, monitor);
  struct team_epoch *epoch = slot->epoch;
  const struct worker *worker = monitor->worker;
  epoch->stale |= event == MONITOR_RESTART;
  if (worker->state == WORKER_ATTACHED) {
    epoch->stale |= slot->detached;
    if (slot->attached)
      return;
    slot->attached = true;
    slot->launch = worker->launch;
    slot_tell(slot, (struct message){0}, WIRE_FORMED);
    assert(epoch->attached < epoch->size);
    if (++epoch->attached == epoch->size)
      wake(epoch);
  } else if (slot->attached || worker->state == WORKER_RETIRED) {
    slot->detached = true;
    vacate(slot, slot->opened ? -1 : 0);
    if (worker->state == WORKER_RETIRED && worker->failed && slot == epoch->doubted)
      record(&epoch->lost, slot, 1);
  }
}

void epoch_free(struct team_epoch *epoch) {
  for (uint32_t rank = 0; rank < epoch->size; rank++) {
    slot_tell(&epoch->slots[rank], (struct message){0}, WIRE_DISBANDED);
    monitor_stop(&epoch->slots[rank].monitor);
  }
  losses_free(epoch);
  timer_stop(&epoch->hub->node->timers, &epoch->doubt);
  timer_stop(&epoch->hub->node->timers, &epoch->suspicion);
  list_remove(&epoch->in_team);
  value_drop(&epoch->address_table);
  free(epoch->outage);
  free(epoch);
}

static void free_unused(struct team_object *team) {
  LIST_EACH (struct team_epoch, epoch, &team->epochs, in_team)
    if (!epoch->users && &epoch->in_team != team->epochs.next)
      epoch_free(epoch);
}

static void free_team(struct hub *hub, struct object *object) {
  LIST_EACH (struct team_epoch, epoch, &((struct team_object *)object)->epochs, in_team)
    epoch_free(epoch);
  elastic_free(((struct team_object *)object)->elastic);
}

static const struct worker *culprit_of(const struct team_epoch *epoch) {
  const struct member_slot *slot = epoch->lost.slot ? epoch->lost.slot : epoch->doubted;
  return slot ? slot->monitor.worker : NULL;
}

coord_status epoch_add(struct request *request, const struct workers *members) {
  struct team_object *team = (struct team_object *)request->object;
  struct team_epoch *last = LIST_HEAD_OF(&team->epochs, struct team_epoch, in_team);
  struct team_epoch *epoch = calloc(1, sizeof *epoch + members->count * sizeof *epoch->slots);
  if (!epoch)
    return FAIL_MEMORY();
  epoch->hub = request->hub;
  epoch->team = team;
  epoch->serial = (int64_t)++request->hub->roster->marks;
  assert(!last || last->serial < epoch->serial);
  epoch->size = members->count;
  list_insert_after(&team->epochs, &epoch->in_team);
  const struct worker *culprit = last ? culprit_of(last) : NULL;
  for (uint32_t rank = 0; culprit && rank < epoch->size; rank++)
    if (members->at[rank] == culprit)
      epoch->first_cause = &epoch->slots[rank];
  for (uint32_t rank = 0; rank < epoch->size; rank++) {
    epoch->slots[rank].epoch = epoch;
    monitor_start(&epoch->slots[rank].monitor, members->at[rank], slot_changed);
  }
  for (uint32_t rank = 0; rank < epoch->size; rank++) /* a loss may be blamed on a later slot */
    slot_changed(request->hub, &epoch->slots[rank].monitor, MONITOR_STATE);
  for (uint32_t rank = 0; last && rank < last->size; rank++) {
    struct member_slot *slot = &last->slots[rank];
    if (slot->opened || slot->gone)
      continue;
    slot->left = true; /* it will open the new one */
    slot->excused = last->doubted || last->abandoned.slot;
    vacate(slot, 0);
  }
  free_unused(team);
  return COORD_OK;
}

/* Whether an open can join this epoch. If a member has ended for good, it can: a new epoch would be
 * broken too, and what was sent in this one can still be received. */
static bool will_do(const struct team_epoch *epoch, const struct workers *members,
                    uint32_t opener) {
  bool retired = false;
  if (!epoch || epoch->size != members->count || epoch->slots[opener].gone)
    return false;
  for (uint32_t rank = 0; rank < epoch->size; rank++) {
    if (epoch->slots[rank].monitor.worker != members->at[rank])
      return false;
    retired |= members->at[rank]->state == WORKER_RETIRED;
  }
  return retired || !(epoch->stale || epoch->slots[opener].told);
}

/* No collective can succeed once a member has ended for good. One whose collective has failed may
 * still open the team once more, and learn that from its next call. After that its open fails, so
 * that a loop of retries ends. */
static coord_status check_retry(struct request *request, struct team_epoch *epoch,
                                const struct workers *members, uint32_t rank) {
  struct member_slot *slot = epoch && rank < epoch->size ? &epoch->slots[rank] : NULL;
  const struct worker *ended = NULL;
  if (!slot || slot->monitor.worker != request->worker || slot->detached || !slot->excused)
    return COORD_OK;
  for (uint32_t i = 0; i < members->count; i++) {
    const struct worker *each = members->at[i];
    if (each->state == WORKER_RETIRED && (!ended || each->retired_at < ended->retired_at))
      ended = each;
  }
  if (!ended || (!slot->has_retried && !slot->left)) {
    slot->has_retried |= ended != NULL;
    return COORD_OK;
  }
  coord_status status = request_lost(request, ended);
  return FAIL(status, "%s %s and will not be replaced, so %s cannot open team '%s' again",
              ended->name, ended->ending ? ended->ending : "ended", request->worker->name,
              team_name(request->object));
}

static coord_status take_slot(struct request *request, const struct workers *members) {
  struct list *epochs = &((struct team_object *)request->object)->epochs;
  uint32_t rank = 0;
  while (rank < members->count && members->at[rank] != request->worker)
    rank++;
  if (rank == members->count && worker_removed(request->worker))
    return FAIL(COORD_STOPPED, "%s is being removed from its group, and cannot open team '%s'",
                request->worker->name, team_name(request->object));
  if (rank == members->count)
    return FAIL(COORD_INVALID, "%s is not a member of team '%s', and only members can open it",
                request->worker->name, team_name(request->object));
  if (((struct team_object *)request->object)->elastic)
    return elastic_join(request, rank, members->count);
  TRY(check_retry(request, LIST_HEAD_OF(epochs, struct team_epoch, in_team), members, rank));
  if (!will_do(LIST_HEAD_OF(epochs, struct team_epoch, in_team), members, rank))
    TRY(epoch_add(request, members));
  struct team_epoch *epoch = CONTAINER(epochs->next, struct team_epoch, in_team);
  assert(rank < epoch->size && !epoch->slots[rank].gone);
  epoch->users += !epoch->slots[rank].opened;
  epoch->slots[rank].opened = true;
  request->hub->reply.word[OPENED_EPOCH] = epoch->serial;
  request->hub->reply.word[OPENED_RANK] = rank;
  request->hub->reply.word[OPENED_SIZE] = epoch->size;
  return COORD_OK;
}

static coord_status with_members(struct request *request, bool joins) {
  struct workers members = {0};
  coord_status status = selector_resolve(request->hub, &request->message.value[0], &members);
  if (status == COORD_OK && joins)
    status = take_slot(request, &members);
  free(members.at);
  return status;
}

static coord_status create(struct request *request) {
  TRY(with_members(request, false));
  return elastic_create(request);
}

static coord_status join(struct request *request) {
  return with_members(request, true);
}

static int by_host(const void *left, const void *right) {
  const struct member_address *a = left;
  const struct member_address *b = right;
  if (host_of(a->node) != host_of(b->node))
    return host_of(a->node) < host_of(b->node) ? -1 : 1;
  return (a->rank > b->rank) - (a->rank < b->rank);
}

static coord_status add_address(const struct team_epoch *epoch, uint32_t rank,
                                struct member_address *row, struct bytes *addresses) {
  const struct worker *worker = epoch->slots[rank].monitor.worker;
  char *address = NULL;
  *row = (struct member_address){worker->node, worker->id, rank, addresses->size};
  TRY(value_to_text(&worker->address, &address));
  coord_status status = bytes_append(addresses, address, strlen(address) + 1);
  free(address);
  return status;
}

static coord_status write_address_table(struct team_epoch *epoch, uint32_t first, uint32_t count,
                                        coord_value *address_table) {
  struct bytes addresses = {0};
  struct member_address *rows = calloc(count, sizeof *rows);
  coord_status status = rows ? COORD_OK : FAIL_MEMORY();
  for (uint32_t i = 0; i < count && status == COORD_OK; i++)
    status = add_address(epoch, first + i, &rows[i], &addresses);
  if (status == COORD_OK) {
    coord_value *list = &epoch->hub->scratch;
    qsort(rows, count, sizeof *rows, by_host);
    coord_value_clear(list);
    (void)coord_value_add_list(list, 2);
    (void)coord_value_add_bytes(list, rows, count * sizeof *rows);
    (void)coord_value_add_bytes(list, addresses.data, addresses.size);
    status = value_keep(address_table, list);
  }
  bytes_free(&addresses);
  free(rows);
  return status;
}

struct team_epoch *epoch_find(const struct team_object *team, int64_t serial) {
  LIST_EACH (struct team_epoch, epoch, &team->epochs, in_team)
    if (epoch->serial == serial)
      return epoch;
  return NULL;
}

static struct team_epoch *epoch_of(const struct request *request) {
  const struct team_object *team = (struct team_object *)request->object;
  return team ? epoch_find(team, request->message.word[ATTEND_EPOCH]) : NULL;
}

/* A request has its sender's rank in value[0]. */
static struct member_slot *slot_of(const struct request *request) {
  struct team_epoch *epoch = epoch_of(request);
  coord_item rank;
  if (!epoch ||
      reader_expect(&(coord_reader){&request->message.value[0], 0}, COORD_TYPE_INT, &rank) ||
      rank.integer < 0 || rank.integer >= epoch->size)
    return NULL;
  struct member_slot *slot = &epoch->slots[rank.integer];
  return slot->monitor.worker == request->worker && slot->opened && !slot->gone ? slot : NULL;
}

/* The link has failed and neither member has, so each one's error names the other. */
static coord_status blame_link(struct request *request, const struct member_slot *slot) {
  char what[ERROR_TEXT_MAX / 4];
  const char *names[] = {slot->unlinked_from->monitor.worker->name, slot->monitor.worker->name};
  const struct member_slot *named =
      slot->monitor.worker == request->worker ? slot->unlinked_from : slot;
  const char *outage = slot->epoch->outage;
  coord_status status = request_lost(request, named->monitor.worker);
  request_describe(request, what, sizeof what);
  return FAIL(status, "%s lost its link to %s while %s was waiting for %s%s%s", names[0], names[1],
              request->worker->name, what, outage ? ": " : "", outage ? outage : "");
}

static coord_status blame(struct request *request, const struct member_slot *culprit,
                          bool gave_up) {
  char what[ERROR_TEXT_MAX / 2];
  const struct worker *worker = culprit->monitor.worker;
  if (!gave_up && culprit->is_unreached)
    return blame_link(request, culprit);
  coord_status status = request_lost(request, worker);
  if (!gave_up && (!culprit->left || culprit->detached))
    return status;
  request_describe(request, what, sizeof what);
  return FAIL(status, "%s %s while %s was waiting for %s", worker->name,
              gave_up ? "gave up on a collective" : "left", request->worker->name, what);
}

static bool anyone_missing(const struct team_epoch *epoch, int64_t number) {
  for (uint32_t rank = 0; rank < epoch->size; rank++)
    if (epoch->slots[rank].reached < number)
      return true;
  return false;
}

static void reach(struct member_slot *slot, int64_t number) {
  struct team_epoch *epoch = slot->epoch;
  if (number <= slot->reached)
    return;
  slot->reached = number;
  if (epoch->abandoned.slot && !anyone_missing(epoch, epoch->abandoned.from))
    wake(epoch);
}

/* A call with its own timeout goes on waiting after another member has given up, so that its error
 * too can name the missing. */
static bool is_abandoned(const struct request *request, const struct team_epoch *epoch) {
  int64_t number = request->message.word[ATTEND_NUMBER];
  return applies(&epoch->abandoned, number) &&
         (!(request->message.flags & (FLAG_TIMED | FLAG_TRY)) || number > epoch->abandoned.from ||
          !anyone_missing(epoch, number));
}

static coord_status attend_collective(struct request *request, struct member_slot *slot) {
  const struct message *message = &request->message;
  struct team_epoch *epoch = slot->epoch;
  int64_t number = message->word[ATTEND_NUMBER];
  reach(slot, number);
  bool cut = message_has(message, ATTEND_CUT);
  if (cut)
    TRY(object_check_index(request->object, "rank", message->word[ATTEND_CUT], epoch->size));
  cut = cut && is_cut(&epoch->slots[message->word[ATTEND_CUT]], slot);
  if (!applies(&epoch->lost, number) && epoch->doubted &&
      (cut || message->word[ATTEND_ADDRESS_TABLE]))
    record(&epoch->lost, epoch->doubted, 1);
  if (!applies(&epoch->lost, number) && !applies(&epoch->abandoned, number) && cut)
    record(&epoch->lost, &epoch->slots[message->word[ATTEND_CUT]], number);
  bool lost = applies(&epoch->lost, number);
  if (lost || is_abandoned(request, epoch)) {
    epoch->stale = slot->excused = true;
    return blame(request, lost ? epoch->lost.slot : epoch->abandoned.slot, !lost);
  }
  if (!message->word[ATTEND_ADDRESS_TABLE] || epoch->attached < epoch->size ||
      applies(&epoch->abandoned, number))
    return request_wait(request, request->object->id, &epoch->serial, sizeof epoch->serial);
  if (!value_present(&epoch->address_table))
    TRY(write_address_table(epoch, 0, epoch->size, &epoch->address_table));
  return value_keep(&request->hub->reply.value[0], &epoch->address_table);
}

static coord_status attend_pair(struct request *request, struct member_slot *slot) {
  const struct message *message = &request->message;
  struct team_epoch *epoch = slot->epoch;
  int64_t rank = message->word[ATTEND_NUMBER];
  TRY(object_check_index(request->object, "rank", rank, epoch->size));
  struct member_slot *other = &epoch->slots[rank];
  if (slot->is_unreached && slot->unlinked_from == other && !message_has(message, ATTEND_CUT)) {
    slot->told = true;
    return blame_link(request, slot);
  }
  if (other->gone || (message_has(message, ATTEND_CUT) && is_cut(other, slot))) {
    slot->told = true;
    request->hub->reply.word[REFUSED_BY_TAKER] = losses_taken(slot, other) > 0;
    /* One that had yet to open this epoch has gone only because another broke it. */
    if (!other->opened && !other->detached && (epoch->abandoned.slot || epoch->doubted))
      return epoch->doubted ? blame(request, epoch->doubted, false)
                            : blame(request, epoch->abandoned.slot, true);
    bool was_passed_by = !other->opened && !other->detached && epoch->lost.slot;
    return blame(request, was_passed_by ? epoch->lost.slot : other, false);
  }
  if (message->word[ATTEND_ADDRESS_TABLE] && other->attached)
    return write_address_table(epoch, (uint32_t)rank, 1, &request->hub->reply.value[0]);
  return request_wait(request, SCOPE_WORKER, &other->monitor.worker->id,
                      sizeof other->monitor.worker->id);
}

static coord_status take_note(struct member_slot *slot, const struct message *note) {
  struct team_epoch *epoch = slot->epoch;
  int64_t kind = note->word[NOTE_KIND];
  int64_t number = note->word[NOTE_NUMBER];
  coord_status status = COORD_OK;
  if (kind == NOTE_REFUSED || kind == NOTE_RAISED)
    return losses_take_note(slot, note);
  reach(slot, number);
  if (kind == NOTE_GAVE_UP && !slot->excused) {
    epoch->stale = slot->excused = true;
    record(&epoch->abandoned, slot, number);
  } else if (kind == NOTE_LEFT) {
    status = losses_take_counts(slot, &note->value[NOTE_COUNTS]);
    slot->left = true;
    vacate(slot, number < INT64_MAX ? number : -1);
    free_unused(epoch->team);
  }
  return status;
}

static coord_status handle(struct request *request) {
  const struct message *message = &request->message;
  if (is_about_steps(message))
    return elastic_handle(request);
  elastic_hear(request);
  struct member_slot *slot = slot_of(request);
  if (message->type == OP_TEAM_LEAVE)
    return slot ? take_note(slot, message) : COORD_OK;
  if (!slot)
    return FAIL(COORD_CLOSED, "%s has left team '%s'", request->worker->name,
                team_name(request->object));
  return is_collective(message->type) ? attend_collective(request, slot)
                                      : attend_pair(request, slot);
}

static coord_status missing(struct request *request, struct workers *workers) {
  const struct team_epoch *epoch = epoch_of(request);
  int64_t number = request->message.word[ATTEND_NUMBER];
  if (request->object && is_about_steps(&request->message))
    return elastic_missing(request, workers);
  if (!epoch)
    return COORD_OK;
  if (!is_collective(request->message.type))
    return workers_add(workers, epoch->slots[number].monitor.worker);
  for (uint32_t rank = 0; rank < epoch->size; rank++)
    if (epoch->slots[rank].reached < number)
      TRY(workers_add(workers, epoch->slots[rank].monitor.worker));
  return COORD_OK;
}

static void describe(struct request *request, char *text, size_t size) {
  const struct message *message = &request->message;
  const char *name = request->object ? team_name(request->object) : "";
  int64_t number = message->word[ATTEND_NUMBER];
  if (is_about_steps(message))
    elastic_describe(request, text, size);
  else if (is_collective(message->type))
    (void)snprintf(text, size, "%s in team '%s' (collective %" PRId64 ")",
                   operations[message->type].public.verb, name, number);
  else
    (void)snprintf(text, size, "rank %" PRId64 " of team '%s' to %s", number, name,
                   message->type == OP_TEAM_SEND ? "take what is sent" : "send");
}

const struct handlers team_handlers = {.handle = handle,
                                       .withdraw = elastic_withdraw,
                                       .is_timed = elastic_is_timed,
                                       .missing = missing,
                                       .describe = describe,
                                       .size = sizeof(struct team_object),
                                       .create = create,
                                       .join = join,
                                       .free = free_team};
