/* Who is in an elastic team's next step, or why there can be none. */
#include "base/limits.h"
#include "core/hub/events.h"
#include "core/hub/selector.h"
#include "core/primitives/team/elastic/membership.h"
#include "core/primitives/team/payload.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* A member may leave on its way to failing, and then it is replaced. It counts as gone for good if
 * it is still running after this long. */
#define FAILS_WITHIN (2 * SECOND)

/* Once the state is lost, the rest of the group is given this long to bring a checkpoint. */
#define GATHERS_WITHIN (600 * SECOND)

enum fate { FATE_OPEN, FATE_COMPLETED, FATE_FAILED, FATES };

/* The team's workers as they are now. */
struct census {
  struct elastic *team;
  struct workers all;        /* the selector's, and then those that `run:scale` has yet to stop */
  struct workers waiting;    /* of those */
  uint32_t possible;         /* that are waiting, or may come */
  uint32_t dropped;          /* of those, that were dropped and have not come back */
  bool has_holder;           /* some living member holds the state */
  uint32_t fates[FATES];     /* of those that held the state in the last step */
  const struct worker *lost; /* the first that has gone for good */
};

static struct elastic_member *at(const struct census *census, const struct workers *workers,
                                 uint32_t index) {
  return member_known(census->team, workers->at[index]);
}

static bool may_come(const struct elastic_member *member) {
  const struct incarnation *life = &member->life;
  return worker_of(member)->state != WORKER_RETIRED &&
         !(life->attached && life->left_at &&
           elastic_now(member->team) >= life->left_at + FAILS_WITHIN);
}

static coord_status list_all(struct elastic *team, struct workers *all) {
  struct elastic_member *member = NULL;
  coord_status status = selector_resolve(team->hub, &team->object->object.options.value[0], all);
  if (status != COORD_NOT_FOUND) /* as it is once a group has been removed */
    TRY(status);
  for (uint32_t i = 0; i < all->count; i++)
    TRY(member_find(team, all->at[i], &member));
  TABLE_EACH (struct elastic_member, each, &team->members, entry)
    if (each->life.attached && worker_of(each)->mark != team->hub->roster->marks &&
        (each->phase == PHASE_WAITING || member_holds(each)))
      TRY(workers_add(all, worker_of(each)));
  return COORD_OK;
}

static bool went_before(const struct worker *worker, const struct worker *other) {
  if (!other || worker->failed != other->failed)
    return !other || worker->failed;
  return worker->retired_at < other->retired_at;
}

/* One that has left and lives on has done what it meant to. */
static enum fate fate_of(const struct elastic_member *member) {
  if (may_come(member))
    return FATE_OPEN;
  return member->has_completed || member->life.attached ? FATE_COMPLETED : FATE_FAILED;
}

/* Whether the last step was the end of the work. One member may have failed after it, and its
 * replacement is then a latecomer. If more have, those that completed may only have left early. */
static bool is_finished(const struct census *census, const struct elastic_member *asker) {
  uint32_t own = member_holds(asker) && asker->life.round == census->team->step.round;
  return !is_in_step(asker) && census->fates[FATE_COMPLETED] && census->fates[FATE_OPEN] == own &&
         census->fates[FATE_FAILED] + own <= 1;
}

static coord_status take_census(struct census *census) {
  TRY(list_all(census->team, &census->all));
  for (uint32_t i = 0; i < census->all.count; i++) {
    struct elastic_member *member = at(census, &census->all, i);
    const struct incarnation *life = &member->life;
    census->possible += may_come(member);
    census->dropped += life->attached && life->is_out && !life->left_at &&
                       member->phase != PHASE_WAITING && !life->knows_of_loss;
    census->has_holder |= life->attached && member_holds(member) && may_come(member);
    if (member_holds(member) && life->round == census->team->step.round)
      census->fates[fate_of(member)]++;
    else if (member->failed_in && member->failed_in == census->team->step.round)
      census->fates[FATE_FAILED]++;
    if (!may_come(member) && went_before(worker_of(member), census->lost))
      census->lost = worker_of(member);
    if (life->attached && life->left_at && may_come(member))
      step_review_by(census->team, life->left_at + FAILS_WITHIN);
    if (member->phase == PHASE_WAITING)
      TRY(workers_add(&census->waiting, worker_of(member)));
  }
  return COORD_OK;
}

static void report(const struct elastic_member *member, const char *kind, bool flag) {
  const struct worker *worker = worker_of(member);
  events_tell(member->team->hub, kind, worker->id, worker->launch, flag,
              elastic_name(member->team));
}

static void set_stranded(struct elastic_member *member, bool is_stranded) {
  if (member->life.is_stranded != is_stranded)
    report(member, "stranded", is_stranded);
  member->life.is_stranded = is_stranded;
}

static void refuse(struct elastic_member *member, coord_status status,
                   const struct worker *culprit) {
  member_refuse(member, status, culprit);
  set_stranded(member, status == COORD_PEER_LOST);
  member_enter(member, PHASE_ABSENT);
  elastic_wake(member->team, OP_TEAM_BEGIN);
}

static void refuse_latecomer(struct elastic_member *member) {
  report(member, "latecomer", false);
  refuse(member,
         FAIL(COORD_STOPPED,
              "the other members of team '%s' have completed, after %" PRId64 " steps",
              elastic_name(member->team), member->team->steps),
         NULL);
}

static const char *ending_of(const struct worker *worker) {
  if (worker->state == WORKER_RETIRED)
    return worker->ending ? worker->ending : "ended";
  return "has left";
}

static void refuse_too_few(const struct census *census) {
  struct elastic *team = census->team;
  const struct worker *lost = census->lost;
  for (uint32_t i = 0; i < census->waiting.count; i++) {
    struct elastic_member *member = at(census, &census->waiting, i);
    if (member->phase != PHASE_WAITING)
      continue;
    if (is_finished(census, member))
      refuse_latecomer(member);
    else if (lost)
      refuse(member,
             FAIL(COORD_PEER_LOST,
                  "%s %s and will not be replaced, so team '%s' can have only %" PRIu32
                  " of the %" PRId64 " members that its min_size asks for",
                  lost->name, ending_of(lost), elastic_name(team), census->possible,
                  team->min_size),
             lost);
    else
      refuse(member,
             FAIL(team->version ? COORD_PEER_LOST : COORD_INVALID,
                  "team '%s' has a min_size of %" PRId64 ", but only %" PRIu32 " %s",
                  elastic_name(team), team->min_size, census->possible,
                  census->possible == 1 ? "worker" : "workers"),
             NULL);
  }
}

/* Each may now load a checkpoint, and begin again. */
static void refuse_lost_state(const struct census *census) {
  struct elastic *team = census->team;
  team->lost_at = 0;
  for (uint32_t i = 0; i < census->waiting.count; i++) {
    struct elastic_member *member = at(census, &census->waiting, i);
    member->life.knows_of_loss = true;
    refuse(member,
           FAIL(COORD_PEER_LOST,
                "team '%s' has lost the state of step %" PRId64 ", which %s was the last to hold; "
                "to go on, load a checkpoint and give its `step` to begin",
                elastic_name(team), team->steps,
                team->last_holder ? team->last_holder->name : "a member"),
           team->last_holder);
  }
}

static coord_status mismatch(const struct elastic_member *member,
                             const struct elastic_member *source) {
  char texts[2][MAX_NAME + 16];
  const struct elastic_member *pair[] = {source, member};
  for (int i = 0; i < 2; i++)
    (void)snprintf(texts[i], sizeof texts[i], "%s has", worker_of(pair[i])->name);
  if (source->life.signature && member->life.signature)
    (void)outlines_contrast(texts[0], &source->life.outline, texts[1], &member->life.outline);
  else
    error_format("%s a state, and %s none", texts[!source->life.signature],
                 texts[!!source->life.signature]);
  return FAIL(COORD_MISMATCH, "the members of team '%s' have states that differ: %s",
              elastic_name(member->team), coord_error_message());
}

static bool differs(const struct elastic_member *member, const struct elastic_member *source) {
  return !member_holds(member) && member->life.signature != source->life.signature;
}

static coord_status add_epoch_of(struct request *request, const struct workers *members,
                                 int64_t *serial) {
  TRY(epoch_add(request, members));
  struct team_epoch *epoch =
      CONTAINER(((struct team_object *)request->object)->epochs.next, struct team_epoch, in_team);
  for (uint32_t rank = 0; rank < epoch->size; rank++)
    epoch->slots[rank].opened = true;
  epoch->users = epoch->size;
  *serial = epoch->serial;
  return COORD_OK;
}

static bool serves_again(const struct elastic *team, const struct team_epoch *epoch,
                         const struct workers *members) {
  bool same = epoch->serial == team->step.epoch && !team->step.disbands && !epoch->stale &&
              epoch->size == members->count;
  for (uint32_t rank = 0; same && rank < epoch->size; rank++)
    same = epoch->slots[rank].monitor.worker == members->at[rank] && !epoch->slots[rank].gone;
  return same;
}

/* Lists the source and then those who are behind, and keeps the ranks of those. */
static coord_status list_healing(const struct census *census, const struct workers *members,
                                 struct elastic_member *source, struct workers *healing) {
  coord_value ranks;
  struct draft draft;
  TRY(workers_add(healing, worker_of(source)));
  for (uint32_t rank = 0; rank < members->count; rank++)
    if (!member_holds(at(census, members, rank)))
      TRY(workers_add(healing, members->at[rank]));
  value_drop(&census->team->step.behind);
  if (healing->count == 1)
    return COORD_OK;
  value_begin(&ranks, &draft);
  (void)coord_value_add_list(&ranks, healing->count - 1);
  for (uint32_t rank = 0; rank < members->count; rank++)
    if (!member_holds(at(census, members, rank)))
      (void)coord_value_add_int(&ranks, rank);
  return value_finish(&census->team->step.behind, &ranks, COORD_OK);
}

static coord_status make_epochs(struct request *request, struct elastic *team,
                                const struct workers *members, const struct workers *healing) {
  struct step *step = &team->step;
  coord_value names;
  struct draft draft;
  LIST_EACH (struct team_epoch, epoch, &team->object->epochs, in_team)
    if (value_present(&step->behind) || !serves_again(team, epoch, members))
      step_disband(team, epoch);
  step->disbands = step->disbands_healing = false;
  step->healing_epoch = 0;
  if (!list_empty(&team->object->epochs))
    return COORD_OK;
  step->most_called = 0;
  value_drop(&step->names);
  value_begin(&names, &draft);
  TRY(value_finish(&step->names, &names, workers_write(members, &names)));
  struct message event = {.word = {[EVENT_SUBJECT] = (int64_t)team->object->object.id},
                          .value = {step->names}};
  message_name(&event, "members");
  TRY(events_post(team->hub, &event));
  if (healing)
    TRY(add_epoch_of(request, healing, &step->healing_epoch));
  return add_epoch_of(request, members, &step->epoch);
}

static void admit(struct elastic_member *member, uint32_t rank, bool heals) {
  struct elastic *team = member->team;
  struct incarnation *life = &member->life;
  if (!member_holds(member)) {
    life->version = 0;
    life->has_moved |= life->checkpoint != team->steps;
  }
  life->offered = team->version;
  life->round = team->step.round;
  life->rank = rank;
  life->heals = heals;
  life->heard_at = team->step.began_at;
  life->owes_vote = true;
  set_stranded(member, false);
  life->is_out = life->knows_of_loss = false;
  member_enter(member, PHASE_STEPPING);
}

static coord_status begin_step(struct request *request, const struct census *census,
                               const struct workers *members, struct elastic_member *source) {
  struct elastic *team = census->team;
  struct workers healing = {0};
  coord_status status = list_healing(census, members, source, &healing);
  bool copies = healing.count > 1 && source->life.signature;
  if (status == COORD_OK)
    status = make_epochs(request, team, members, copies ? &healing : NULL);
  free(healing.at);
  TRY(status);
  assert(member_holds(source) && members->count >= team->min_size);
  team->lost_at = 0;
  team->step.is_open = true;
  team->step.round++;
  team->step.began_at = elastic_now(team);
  team->step.balance = 0;
  team->step.fewest_called = INT64_MAX;
  for (uint32_t rank = 0; rank < members->count; rank++) {
    struct elastic_member *member = at(census, members, rank);
    admit(member, rank, copies && (member == source || !member_holds(member)));
  }
  elastic_wake(team, OP_TEAM_BEGIN);
  return COORD_OK;
}

static struct elastic_member *first_holder(const struct census *census,
                                           const struct workers *workers) {
  for (uint32_t i = 0; i < workers->count; i++)
    if (member_holds(at(census, workers, i)))
      return at(census, workers, i);
  return NULL;
}

/* Those who could not be reached sit out for a while, if the rest can do without them. */
static void leave_out_benched(const struct census *census, struct workers *members) {
  int64_t now = elastic_now(census->team);
  uint32_t kept = 0;
  bool has_holder = false;
  for (uint32_t i = 0; i < members->count; i++) {
    const struct elastic_member *member = at(census, members, i);
    kept += member->life.benched_until <= now;
    has_holder |= member->life.benched_until <= now && member_holds(member);
  }
  if (!has_holder || kept < census->team->min_size || kept == members->count)
    return;
  kept = 0;
  for (uint32_t i = 0; i < members->count; i++)
    if (at(census, members, i)->life.benched_until <= now)
      members->at[kept++] = members->at[i];
  members->count = kept;
}

/* A state that does not fit is its own member's failure, and the rest go on. */
static coord_status go_on(struct request *request, struct census *census) {
  struct workers *members = &census->waiting;
  uint32_t kept = 0;
  leave_out_benched(census, members);
  struct elastic_member *source = first_holder(census, members);
  for (uint32_t i = 0; i < members->count; i++) {
    struct elastic_member *member = at(census, members, i);
    if (differs(member, source))
      refuse(member, mismatch(member, source), NULL);
    else
      members->at[kept++] = members->at[i];
  }
  members->count = kept;
  if (kept >= census->team->min_size)
    return begin_step(request, census, members, source);
  if (census->possible < census->team->min_size)
    refuse_too_few(census);
  return COORD_OK;
}

/* The step from which a member could start a new team; negative if there is none. */
static int64_t start_of(const struct elastic_member *member) {
  if (member->life.checkpoint >= 0 && !member->life.has_moved)
    return member->life.checkpoint;
  return member->team->steps ? -1 : 0;
}

static bool has_gathered(const struct census *census) {
  struct elastic *team = census->team;
  if (census->waiting.count + census->dropped >= census->possible || !team->version)
    return census->waiting.count + census->dropped >= census->possible;
  team->lost_at = team->lost_at ? team->lost_at : elastic_now(team);
  step_review_by(team, team->lost_at + GATHERS_WITHIN);
  return elastic_now(team) >= team->lost_at + GATHERS_WITHIN;
}

static coord_status start(struct request *request, struct census *census) {
  struct elastic *team = census->team;
  const struct workers *members = &census->waiting;
  struct elastic_member *source = at(census, members, 0);
  for (uint32_t i = 1; i < members->count; i++)
    if (start_of(at(census, members, i)) > start_of(source))
      source = at(census, members, i);
  if (start_of(source) < 0) {
    refuse_lost_state(census);
    return COORD_OK;
  }
  if (members->count < team->min_size)
    return COORD_OK;
  for (uint32_t i = 0; i < members->count; i++) {
    if (!differs(at(census, members, i), source))
      continue;
    coord_status status = mismatch(at(census, members, i), source);
    for (uint32_t j = 0; j < members->count; j++)
      refuse(at(census, members, j), status, NULL);
    return COORD_OK;
  }
  team->steps = start_of(source);
  source->life.version = ++team->version;
  return begin_step(request, census, members, source);
}

static coord_status consider(struct request *request, struct census *census) {
  struct elastic *team = census->team;
  if (first_holder(census, &census->waiting))
    return go_on(request, census);
  if (!census->waiting.count)
    return COORD_OK;
  if (is_finished(census, at(census, &census->waiting, 0))) {
    for (uint32_t i = 0; i < census->waiting.count; i++)
      refuse_latecomer(at(census, &census->waiting, i));
    return COORD_OK;
  }
  if (census->has_holder)
    return COORD_OK;
  if (has_gathered(census))
    TRY(start(request, census));
  if (!count_awaited(team) && census->possible < team->min_size &&
      (!team->version || has_gathered(census)))
    refuse_too_few(census);
  return COORD_OK;
}

static void free_census(struct census *census) {
  free(census->all.at);
  free(census->waiting.at);
}

coord_status begin_consider(struct request *request, struct elastic *team) {
  struct census census = {.team = team};
  assert(!count_awaited(team) && !team->step.is_open);
  coord_status status = take_census(&census);
  if (status == COORD_OK)
    status = consider(request, &census);
  free_census(&census);
  return status;
}

coord_status begin_missing(struct elastic *team, struct workers *missing) {
  struct census census = {.team = team};
  coord_status status = take_census(&census);
  bool needs_holder = census.has_holder && !first_holder(&census, &census.waiting);
  for (uint32_t i = 0; i < census.all.count && status == COORD_OK; i++) {
    const struct elastic_member *member = at(&census, &census.all, i);
    if (member->phase != PHASE_WAITING &&
        (!needs_holder || (member->life.attached && member_holds(member))) && may_come(member))
      status = workers_add(missing, worker_of(member));
  }
  free_census(&census);
  return status;
}
