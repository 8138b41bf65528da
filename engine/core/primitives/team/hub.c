#include "core/primitives/team/hub.h"

#include "core/hub/outages.h"
#include "core/hub/selector.h"
#include "core/primitives/team/epoch.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* A member that ends without a word may have done its part of the collective that the others are
 * finishing. They are given this long, unless one of them finds that it needs that member. */
#define BENEFIT_OF_DOUBT (250 * MILLISECOND)

/* A link's end may be seen before the death that caused it is known here. Failing the call then
 * would let its caller open a lineup with the dead one in it, so the news is awaited this long. */
#define NEWS_WITHIN SECOND

void seat_tell(const struct seat *seat, struct message notice, enum wire_kind kind) {
  if (!seat->attached || seat->detached)
    return;
  notice.type = MSG_TEAM;
  notice.to = seat->tie.worker->node;
  notice.worker = seat->tie.worker->id;
  notice.object = (uint64_t)seat->lineup->serial;
  notice.word[WIRE_KIND] = kind;
  node_tell(seat->lineup->hub->node, &notice);
}

static void wake(struct lineup *lineup) {
  hub_wake(lineup->hub, lineup->team->object.id, &lineup->serial, sizeof lineup->serial);
}

static void record(struct fault *fault, const struct seat *seat, int64_t from) {
  if (!fault->seat || from < fault->from)
    *fault = (struct fault){seat, from};
  wake(seat->lineup);
}

static bool applies(const struct fault *fault, int64_t number) {
  return fault->seat && fault->from <= number;
}

static void end_doubt(struct timer *timer) {
  struct lineup *lineup = CONTAINER(timer, struct lineup, doubt);
  record(&lineup->lost, lineup->doubted, 1);
  hub_settle(lineup->hub);
}

static void wake_pairs(const struct seat *seat) {
  hub_wake(seat->lineup->hub, SCOPE_WORKER, &seat->tie.worker->id, sizeof seat->tie.worker->id);
}

static void end_suspicion(struct timer *timer) {
  struct lineup *lineup = CONTAINER(timer, struct lineup, suspicion);
  for (struct seat *seat = lineup->seats; seat < lineup->seats + lineup->size; seat++) {
    if (seat->links == LINKS_SUSPECT) {
      seat->links = LINKS_CUT;
      wake_pairs(seat);
    }
  }
  wake(lineup);
  hub_settle(lineup->hub);
}

/* Whether to act on a member's report that its link to another has ended. */
static bool is_cut(struct seat *seat, const struct seat *reporter) {
  struct lineup *lineup = seat->lineup;
  struct node *node = lineup->hub->node;
  seat->unlinked_from = reporter;
  const char *outage =
      outages_verdict(lineup->hub, seat->tie.worker->node, reporter->tie.worker->node);
  if (outage && !lineup->outage)
    lineup->outage = text_copy(outage, strlen(outage));
  if (seat->gone || seat->links == LINKS_CUT || outage) {
    if (!seat->gone && !seat->is_unreached)
      wake_pairs(reporter);
    seat->is_unreached |= !seat->gone;
    return true;
  }
  seat->links = LINKS_SUSPECT;
  if (!timer_running(&seat->lineup->suspicion))
    timer_start(&node->timers, &seat->lineup->suspicion, node_now(node) + NEWS_WITHIN,
                end_suspicion);
  return false;
}

/* `finished` is the count of its collectives, or negative if that is not known. */
static void vacate(struct seat *seat, int64_t finished) {
  struct lineup *lineup = seat->lineup;
  struct node *node = lineup->hub->node;
  if (seat->gone)
    return;
  seat->gone = true;
  lineup->users -= seat->opened;
  losses_settle(seat);
  wake_pairs(seat);
  wake(lineup);
  if (seat->excused)
    return;
  if (!seat->opened && lineup->first_cause && !lineup->first_cause->opened) {
    record(&lineup->lost, lineup->first_cause, 1); /* it has ended because of that one */
  } else if (finished >= 0) {
    record(&lineup->lost, seat, finished + 1);
  } else if (!lineup->doubted) {
    lineup->doubted = seat;
    timer_start(&node->timers, &lineup->doubt, node_now(node) + BENEFIT_OF_DOUBT, end_doubt);
  }
}

static void seat_changed(struct hub *hub, struct tie *tie, enum tie_event event) {
  struct seat *seat = CONTAINER(tie, struct seat, tie);
  struct lineup *lineup = seat->lineup;
  const struct worker *worker = tie->worker;
  lineup->stale |= event == TIE_RESTART;
  if (worker->state == WORKER_ATTACHED) {
    lineup->stale |= seat->detached;
    if (seat->attached)
      return;
    seat->attached = true;
    seat->launch = worker->launch;
    seat_tell(seat, (struct message){0}, WIRE_FORMED);
    if (++lineup->attached == lineup->size)
      wake(lineup);
  } else if (seat->attached || worker->state == WORKER_RETIRED) {
    seat->detached = true;
    vacate(seat, seat->opened ? -1 : 0);
    if (worker->state == WORKER_RETIRED && worker->failed && seat == lineup->doubted)
      record(&lineup->lost, seat, 1);
  }
}

static void free_lineup(struct lineup *lineup) {
  for (uint32_t rank = 0; rank < lineup->size; rank++) {
    seat_tell(&lineup->seats[rank], (struct message){0}, WIRE_DISBANDED);
    tie_cut(&lineup->seats[rank].tie);
  }
  losses_free(lineup);
  timer_stop(&lineup->hub->node->timers, &lineup->doubt);
  timer_stop(&lineup->hub->node->timers, &lineup->suspicion);
  list_remove(&lineup->in_team);
  value_drop(&lineup->chart);
  free(lineup->outage);
  free(lineup);
}

static void free_unused(struct team_object *team) {
  LIST_EACH (struct lineup, lineup, &team->lineups, in_team)
    if (!lineup->users && &lineup->in_team != team->lineups.next)
      free_lineup(lineup);
}

static void free_team(struct hub *hub, struct object *object) {
  LIST_EACH (struct lineup, lineup, &((struct team_object *)object)->lineups, in_team)
    free_lineup(lineup);
}

static const struct worker *culprit_of(const struct lineup *lineup) {
  const struct seat *seat = lineup->lost.seat ? lineup->lost.seat : lineup->doubted;
  return seat ? seat->tie.worker : NULL;
}

static coord_status add_lineup(struct request *request, const struct workers *members) {
  struct team_object *team = (struct team_object *)request->object;
  struct lineup *last = LIST_HEAD_OF(&team->lineups, struct lineup, in_team);
  struct lineup *lineup = calloc(1, sizeof *lineup + members->count * sizeof *lineup->seats);
  if (!lineup)
    return FAIL_MEMORY();
  lineup->hub = request->hub;
  lineup->team = team;
  lineup->serial = (int64_t)++request->hub->roster->marks;
  lineup->size = members->count;
  list_insert_after(&team->lineups, &lineup->in_team);
  const struct worker *culprit = last ? culprit_of(last) : NULL;
  for (uint32_t rank = 0; culprit && rank < lineup->size; rank++)
    if (members->at[rank] == culprit)
      lineup->first_cause = &lineup->seats[rank];
  for (uint32_t rank = 0; rank < lineup->size; rank++) {
    lineup->seats[rank].lineup = lineup;
    tie_to(&lineup->seats[rank].tie, members->at[rank], seat_changed);
  }
  for (uint32_t rank = 0; rank < lineup->size; rank++) /* one's loss may be laid on a later one */
    seat_changed(request->hub, &lineup->seats[rank].tie, TIE_STATE);
  for (uint32_t rank = 0; last && rank < last->size; rank++) {
    struct seat *seat = &last->seats[rank];
    if (seat->opened || seat->gone)
      continue;
    seat->left = true; /* it will open the new one */
    seat->excused = last->doubted || last->abandoned.seat;
    vacate(seat, 0);
  }
  free_unused(team);
  return COORD_OK;
}

/* While a member has ended for good, another lineup would be no better, and what was sent in this
 * one can still be received. */
static bool will_do(const struct lineup *lineup, const struct workers *members, uint32_t opener) {
  bool retired = false;
  if (!lineup || lineup->size != members->count || lineup->seats[opener].gone)
    return false;
  for (uint32_t rank = 0; rank < lineup->size; rank++) {
    if (lineup->seats[rank].tie.worker != members->at[rank])
      return false;
    retired |= members->at[rank]->state == WORKER_RETIRED;
  }
  return retired || !(lineup->stale || lineup->seats[opener].told);
}

static coord_status take_seat(struct request *request, const struct workers *members) {
  struct list *lineups = &((struct team_object *)request->object)->lineups;
  uint32_t rank = 0;
  while (rank < members->count && members->at[rank] != request->worker)
    rank++;
  if (rank == members->count)
    return FAIL(COORD_INVALID, "%s is not a member of team '%s', and only members can open it",
                request->worker->name, team_name(request->object));
  if (!will_do(LIST_HEAD_OF(lineups, struct lineup, in_team), members, rank))
    TRY(add_lineup(request, members));
  struct lineup *lineup = CONTAINER(lineups->next, struct lineup, in_team);
  lineup->users += !lineup->seats[rank].opened;
  lineup->seats[rank].opened = true;
  request->hub->reply.word[OPENED_LINEUP] = lineup->serial;
  request->hub->reply.word[OPENED_RANK] = rank;
  request->hub->reply.word[OPENED_SIZE] = lineup->size;
  return COORD_OK;
}

static coord_status with_members(struct request *request, bool joins) {
  struct workers members = {0};
  coord_status status = selector_resolve(request->hub, &request->message.value[0], &members);
  if (status == COORD_OK && joins)
    status = take_seat(request, &members);
  free(members.at);
  return status;
}

static coord_status create(struct request *request) {
  return with_members(request, false);
}

static coord_status join(struct request *request) {
  return with_members(request, true);
}

static int by_host(const void *left, const void *right) {
  const struct berth *a = left;
  const struct berth *b = right;
  if (host_of(a->node) != host_of(b->node))
    return host_of(a->node) < host_of(b->node) ? -1 : 1;
  return (a->rank > b->rank) - (a->rank < b->rank);
}

static coord_status add_berth(const struct lineup *lineup, uint32_t rank, struct berth *berth,
                              struct bytes *addresses) {
  const struct worker *worker = lineup->seats[rank].tie.worker;
  char *address = NULL;
  *berth = (struct berth){worker->node, worker->id, rank, addresses->size};
  TRY(value_to_text(&worker->address, &address));
  coord_status status = bytes_append(addresses, address, strlen(address) + 1);
  free(address);
  return status;
}

static coord_status draw_chart(struct lineup *lineup, uint32_t first, uint32_t count,
                               coord_value *chart) {
  struct bytes addresses = {0};
  struct berth *berths = calloc(count, sizeof *berths);
  coord_status status = berths ? COORD_OK : FAIL_MEMORY();
  for (uint32_t i = 0; i < count && status == COORD_OK; i++)
    status = add_berth(lineup, first + i, &berths[i], &addresses);
  if (status == COORD_OK) {
    coord_value *list = &lineup->hub->scratch;
    qsort(berths, count, sizeof *berths, by_host);
    coord_value_clear(list);
    (void)coord_value_add_list(list, 2);
    (void)coord_value_add_bytes(list, berths, count * sizeof *berths);
    (void)coord_value_add_bytes(list, addresses.data, addresses.size);
    status = value_keep(chart, list);
  }
  bytes_free(&addresses);
  free(berths);
  return status;
}

static struct lineup *lineup_of(const struct request *request) {
  if (request->object)
    LIST_EACH (struct lineup, lineup, &((struct team_object *)request->object)->lineups, in_team)
      if (lineup->serial == request->message.word[ATTEND_LINEUP])
        return lineup;
  return NULL;
}

/* A request has its sender's rank in value[0]. */
static struct seat *seat_of(const struct request *request) {
  struct lineup *lineup = lineup_of(request);
  coord_item rank;
  if (!lineup ||
      reader_expect(&(coord_reader){&request->message.value[0], 0}, COORD_TYPE_INT, &rank) ||
      rank.integer < 0 || rank.integer >= lineup->size)
    return NULL;
  struct seat *seat = &lineup->seats[rank.integer];
  return seat->tie.worker == request->worker && seat->opened && !seat->gone ? seat : NULL;
}

/* Neither of the two is at fault, so each is given the other. */
static coord_status blame_link(struct request *request, const struct seat *seat) {
  char what[ERROR_TEXT_MAX / 4];
  const char *names[] = {seat->unlinked_from->tie.worker->name, seat->tie.worker->name};
  const struct seat *named = seat->tie.worker == request->worker ? seat->unlinked_from : seat;
  const char *outage = seat->lineup->outage;
  coord_status status = request_lost(request, named->tie.worker);
  request_describe(request, what, sizeof what);
  return FAIL(status, "%s lost its link to %s while %s was waiting for %s%s%s", names[0], names[1],
              request->worker->name, what, outage ? ": " : "", outage ? outage : "");
}

static coord_status blame(struct request *request, const struct seat *culprit, bool gave_up) {
  char what[ERROR_TEXT_MAX / 2];
  const struct worker *worker = culprit->tie.worker;
  if (!gave_up && culprit->is_unreached)
    return blame_link(request, culprit);
  coord_status status = request_lost(request, worker);
  if (!gave_up && (!culprit->left || culprit->detached))
    return status;
  request_describe(request, what, sizeof what);
  return FAIL(status, "%s %s while %s was waiting for %s", worker->name,
              gave_up ? "gave up on a collective" : "left", request->worker->name, what);
}

static bool anyone_missing(const struct lineup *lineup, int64_t number) {
  for (uint32_t rank = 0; rank < lineup->size; rank++)
    if (lineup->seats[rank].reached < number)
      return true;
  return false;
}

static void reach(struct seat *seat, int64_t number) {
  struct lineup *lineup = seat->lineup;
  if (number <= seat->reached)
    return;
  seat->reached = number;
  if (lineup->abandoned.seat && !anyone_missing(lineup, lineup->abandoned.from))
    wake(lineup);
}

/* One with a timeout of its own goes on waiting for the missing after another has given up on them,
 * so that it too can say who they were. */
static bool is_abandoned(const struct request *request, const struct lineup *lineup) {
  int64_t number = request->message.word[ATTEND_NUMBER];
  return applies(&lineup->abandoned, number) &&
         (!(request->message.flags & (FLAG_TIMED | FLAG_TRY)) || number > lineup->abandoned.from ||
          !anyone_missing(lineup, number));
}

static coord_status attend_collective(struct request *request, struct seat *seat) {
  const struct message *message = &request->message;
  struct lineup *lineup = seat->lineup;
  int64_t number = message->word[ATTEND_NUMBER];
  reach(seat, number);
  bool cut = message_has(message, ATTEND_CUT);
  if (cut)
    TRY(object_check_index(request->object, "rank", message->word[ATTEND_CUT], lineup->size));
  cut = cut && is_cut(&lineup->seats[message->word[ATTEND_CUT]], seat);
  if (!applies(&lineup->lost, number) && lineup->doubted && (cut || message->word[ATTEND_CHART]))
    record(&lineup->lost, lineup->doubted, 1);
  if (!applies(&lineup->lost, number) && !applies(&lineup->abandoned, number) && cut)
    record(&lineup->lost, &lineup->seats[message->word[ATTEND_CUT]], number);
  bool lost = applies(&lineup->lost, number);
  if (lost || is_abandoned(request, lineup)) {
    lineup->stale = seat->excused = true;
    return blame(request, lost ? lineup->lost.seat : lineup->abandoned.seat, !lost);
  }
  if (!message->word[ATTEND_CHART] || lineup->attached < lineup->size ||
      applies(&lineup->abandoned, number))
    return request_wait(request, request->object->id, &lineup->serial, sizeof lineup->serial);
  if (!value_present(&lineup->chart))
    TRY(draw_chart(lineup, 0, lineup->size, &lineup->chart));
  return value_keep(&request->hub->reply.value[0], &lineup->chart);
}

static coord_status attend_pair(struct request *request, struct seat *seat) {
  const struct message *message = &request->message;
  struct lineup *lineup = seat->lineup;
  int64_t rank = message->word[ATTEND_NUMBER];
  TRY(object_check_index(request->object, "rank", rank, lineup->size));
  struct seat *other = &lineup->seats[rank];
  if (seat->is_unreached && seat->unlinked_from == other && !message_has(message, ATTEND_CUT)) {
    seat->told = true;
    return blame_link(request, seat);
  }
  if (other->gone || (message_has(message, ATTEND_CUT) && is_cut(other, seat))) {
    seat->told = true;
    request->hub->reply.word[REFUSED_BY_TAKER] = losses_taken(seat, other) > 0;
    /* One that had yet to open this lineup has gone only because another broke it. */
    if (!other->opened && !other->detached && (lineup->abandoned.seat || lineup->doubted))
      return lineup->doubted ? blame(request, lineup->doubted, false)
                             : blame(request, lineup->abandoned.seat, true);
    bool was_passed_by = !other->opened && !other->detached && lineup->lost.seat;
    return blame(request, was_passed_by ? lineup->lost.seat : other, false);
  }
  if (message->word[ATTEND_CHART] && other->attached)
    return draw_chart(lineup, (uint32_t)rank, 1, &request->hub->reply.value[0]);
  return request_wait(request, SCOPE_WORKER, &other->tie.worker->id, sizeof other->tie.worker->id);
}

static coord_status take_note(struct seat *seat, const struct message *note) {
  struct lineup *lineup = seat->lineup;
  int64_t kind = note->word[NOTE_KIND];
  int64_t number = note->word[NOTE_NUMBER];
  coord_status status = COORD_OK;
  if (kind == NOTE_REFUSED || kind == NOTE_RAISED)
    return losses_take_note(seat, note);
  reach(seat, number);
  if (kind == NOTE_GAVE_UP && !seat->excused) {
    lineup->stale = seat->excused = true;
    record(&lineup->abandoned, seat, number);
  } else if (kind == NOTE_LEFT) {
    status = losses_take_counts(seat, &note->value[1]);
    seat->left = true;
    vacate(seat, number < INT64_MAX ? number : -1);
    free_unused(lineup->team);
  }
  return status;
}

static coord_status handle(struct request *request) {
  const struct message *message = &request->message;
  struct seat *seat = seat_of(request);
  if (message->type == OP_TEAM_LEAVE)
    return seat ? take_note(seat, message) : COORD_OK;
  if (!seat)
    return FAIL(COORD_CLOSED, "%s has left team '%s'", request->worker->name,
                team_name(request->object));
  return is_collective(message->type) ? attend_collective(request, seat)
                                      : attend_pair(request, seat);
}

static coord_status missing(struct request *request, struct workers *workers) {
  const struct lineup *lineup = lineup_of(request);
  int64_t number = request->message.word[ATTEND_NUMBER];
  if (!lineup)
    return COORD_OK;
  if (!is_collective(request->message.type))
    return workers_add(workers, lineup->seats[number].tie.worker);
  for (uint32_t rank = 0; rank < lineup->size; rank++)
    if (lineup->seats[rank].reached < number)
      TRY(workers_add(workers, lineup->seats[rank].tie.worker));
  return COORD_OK;
}

static void describe(struct request *request, char *text, size_t size) {
  const struct message *message = &request->message;
  const char *name = request->object ? team_name(request->object) : "";
  int64_t number = message->word[ATTEND_NUMBER];
  if (is_collective(message->type))
    (void)snprintf(text, size, "%s in team '%s' (collective %" PRId64 ")",
                   operations[message->type].public.verb, name, number);
  else
    (void)snprintf(text, size, "rank %" PRId64 " of team '%s' to %s", number, name,
                   message->type == OP_TEAM_SEND ? "take what is sent" : "send");
}

const struct handlers lineup_handlers = {.handle = handle,
                                         .missing = missing,
                                         .describe = describe,
                                         .size = sizeof(struct team_object),
                                         .create = create,
                                         .join = join,
                                         .free = free_team};
