/* An elastic team's step: its votes, its failure, and who keeps the others waiting. */
#include "core/hub/events.h"
#include "core/hub/hub.h"
#include "core/hub/outages.h"
#include "core/primitives/team/elastic/membership.h"

#include <inttypes.h>
#include <stdio.h>

/* A member that could not be reached sits out this many times as long as it has cost the rest. */
enum { BENCHED_FOR = 4 };

static void end_step(struct elastic *team, bool committed) {
  assert(!committed || (!team->counts[PHASE_STEPPING] && !team->counts[PHASE_DUE]));
  team->step.is_open = false;
  team->steps += committed;
  team->version += committed;
  TABLE_EACH (struct elastic_member, member, &team->members, entry) {
    if (member->phase != PHASE_VOTED)
      continue;
    member_enter(member, PHASE_DUE);
    member->life.committed = committed;
    member->life.has_moved |= committed;
    member->life.version = committed ? team->version : member->life.version;
  }
  elastic_wake(team, OP_TEAM_COMMIT);
  elastic_wake(team, OP_TEAM_ATTEND);
}

/* An epoch has monitors, so it cannot be freed while one of those is being told of a change. */
void step_fail(struct elastic *team, bool disbands) {
  if (team->step.is_open)
    end_step(team, false);
  team->step.disbands |= disbands;
  step_review_by(team, elastic_now(team));
}

/* The members' programs disagree, so another try would fail in the same way. */
static void refuse_voters(struct elastic *team, const char *problem) {
  coord_status status =
      FAIL(COORD_MISMATCH, "the members of team '%s' disagree on step %" PRId64 ": %s",
           elastic_name(team), team->steps + 1, problem);
  TABLE_EACH (struct elastic_member, member, &team->members, entry)
    if (member->phase == PHASE_VOTED)
      member_refuse(member, status, NULL);
  step_fail(team, true);
}

void step_note_collective(struct elastic *team, int64_t number) {
  struct step *step = &team->step;
  step->most_called = number > step->most_called ? number : step->most_called;
  if (step->is_open && step->most_called > step->fewest_called)
    refuse_voters(team, "one has called commit without a collective that another has called");
}

void step_take_vote(struct elastic_member *member, const struct message *vote) {
  struct elastic *team = member->team;
  struct step *step = &team->step;
  int64_t called = vote->word[COMMIT_CALLED];
  member->life.owes_vote = member->life.committed = false;
  if (member->phase != PHASE_STEPPING)
    return;
  if (!step->is_open || !vote->word[COMMIT_VOTE]) {
    member_enter(member, PHASE_DUE);
    step_fail(team, true);
    return;
  }
  member_enter(member, PHASE_VOTED);
  step->balance += (uint64_t)vote->word[COMMIT_BALANCE];
  step->fewest_called = called < step->fewest_called ? called : step->fewest_called;
  step_note_collective(team, called);
  if (!step->is_open || team->counts[PHASE_STEPPING])
    return;
  if (step->balance)
    refuse_voters(team, "a send has not been received");
  else
    end_step(team, true);
}

/* One that has left its epoch has done its part, so the others may finish the calls that they are
 * in. */
void step_drop(struct elastic_member *member) {
  struct elastic *team = member->team;
  const struct team_epoch *epoch = epoch_find(team->object, team->step.epoch);
  if (is_in_step(member)) {
    bool has_left = epoch && epoch->slots[member->life.rank].left;
    team->step.disbands_healing |= member->life.heals && !has_left;
    step_fail(team, !has_left);
  }
  member->life.is_out = true;
  member_enter(member, PHASE_ABSENT);
  elastic_reconsider(team);
}

static void announce(const struct elastic_member *member, const char *reason) {
  char text[ERROR_TEXT_MAX];
  (void)snprintf(text, sizeof text, "%s is dropped from team '%s' at step %" PRId64 ": %s",
                 worker_of(member)->name, elastic_name(member->team), member->team->steps + 1,
                 reason);
  events_tell(member->team->hub, "dropped", 0, 0, 0, text);
}

static uint32_t host_at(const struct member_slot *slot) {
  return host_of(slot->monitor.worker->node);
}

static uint32_t count_on_host(const struct team_epoch *epoch, uint32_t host) {
  uint32_t count = 0;
  for (uint32_t rank = 0; rank < epoch->size; rank++)
    count += host_at(&epoch->slots[rank]) == host;
  return count;
}

/* Of two members that cannot reach each other, the one whose host has fewer members sits out, and
 * so do those. */
static void bench(struct elastic *team, const struct team_epoch *epoch, const struct member_slot *a,
                  const struct member_slot *b) {
  char reason[ERROR_TEXT_MAX / 2];
  int64_t now = elastic_now(team);
  uint32_t with_a = count_on_host(epoch, host_at(a));
  uint32_t with_b = count_on_host(epoch, host_at(b));
  const struct member_slot *out = (with_a == with_b ? a > b : with_a < with_b) ? a : b;
  const struct member_slot *in = out == a ? b : a;
  (void)snprintf(reason, sizeof reason, "its host cannot reach %s", in->monitor.worker->name);
  for (const struct member_slot *slot = epoch->slots; slot < epoch->slots + epoch->size; slot++) {
    struct elastic_member *member = member_known(team, slot->monitor.worker);
    if (member->life.benched_until > now ||
        (slot != out && (host_at(slot) != host_at(out) || host_at(slot) == host_at(in))))
      continue;
    member->life.benched_until = now + BENCHED_FOR * (now - team->step.began_at);
    announce(member, reason);
  }
}

static bool takes_part(struct elastic *team, const struct member_slot *slot) {
  const struct elastic_member *member = member_known(team, slot->monitor.worker);
  return !slot->detached && is_in_step(member) && member->life.benched_until <= elastic_now(team);
}

void step_disband(struct elastic *team, struct team_epoch *epoch) {
  for (const struct member_slot *slot = epoch->slots; slot < epoch->slots + epoch->size; slot++)
    if (slot->is_unreached && takes_part(team, slot) && takes_part(team, slot->unlinked_from))
      bench(team, epoch, slot, slot->unlinked_from);
  epoch_free(epoch);
}

static void disband_failed(struct elastic *team) {
  struct step *step = &team->step;
  LIST_EACH (struct team_epoch, epoch, &team->object->epochs, in_team)
    if (epoch->serial == step->epoch ? step->disbands : step->disbands_healing)
      step_disband(team, epoch);
}

/* A newcomer is not kept waiting while the state is held, since only a holder can take it in. Nor
 * is a call of a failed step. */
static bool is_kept_waiting(struct elastic *team, const struct request *request, bool is_held) {
  const struct elastic_member *member = member_known(team, request->worker);
  if (request->message.type == OP_TEAM_BEGIN)
    return (member_holds(member) || !is_held) && !team->step.is_open;
  return is_awaited(member) && (request->message.type >= OP_TEAM_BEGIN ||
                                epoch_find(team->object, request->message.word[ATTEND_EPOCH]));
}

static int64_t first_wait(struct elastic *team) {
  int64_t first = NEVER;
  bool is_held = false;
  if (team->step_timeout == NEVER)
    return NEVER;
  TABLE_EACH (struct elastic_member, member, &team->members, entry)
    is_held |= member_holds(member) && member->life.attached && !member->life.left_at;
  LIST_EACH (struct request, request, &team->object->object.requests, in_object)
    if (request->since < first && is_kept_waiting(team, request, is_held))
      first = request->since;
  return first;
}

static bool is_in_call(const struct elastic_member *member) {
  LIST_EACH (struct request, request, &worker_of(member)->requests, in_worker)
    if (request->object == &member->team->object->object)
      return true;
  return false;
}

bool step_will_drop(struct elastic *team) {
  TABLE_EACH (struct elastic_member, member, &team->members, entry)
    if (is_awaited(member) && !is_in_call(member))
      return first_wait(team) != NEVER;
  return false;
}

/* A member that waits in a call is heard from several times in each `step_timeout`, so one that is
 * frozen in a call is told apart from those that wait for it. */
static void drop_silent(struct elastic *team, int64_t since) {
  char reason[64];
  (void)snprintf(reason, sizeof reason, "it kept the others waiting for %g s",
                 (double)team->step_timeout / 1e9);
  TABLE_EACH (struct elastic_member, member, &team->members, entry) {
    int64_t silent_since = member->life.heard_at > since ? member->life.heard_at : since;
    if (member->phase != PHASE_STEPPING && member->phase != PHASE_DUE)
      continue;
    if (elastic_now(team) - silent_since < team->step_timeout) {
      step_review_by(team, silent_since + team->step_timeout);
      continue;
    }
    announce(member, reason);
    step_drop(member);
  }
}

static bool is_heard(struct elastic *team, const struct member_slot *slot) {
  const struct elastic_member *member = member_known(team, slot->monitor.worker);
  return takes_part(team, slot) &&
         (member->phase == PHASE_VOTED ||
          elastic_now(team) - member->life.heard_at < team->step_timeout / 2);
}

/* Members that all reach the hub may still be waiting for each other across an outage. */
static void drop_unreached(struct elastic *team, int64_t since) {
  const struct team_epoch *epoch = epoch_find(team->object, team->step.epoch);
  if (!epoch || team->step.disbands || !table_count(&team->hub->outages))
    return;
  for (const struct member_slot *a = epoch->slots; a < epoch->slots + epoch->size; a++) {
    for (const struct member_slot *b = epoch->slots; b < a; b++) {
      if (outages_duration(team->hub, a->monitor.worker->node, b->monitor.worker->node, since) <
              team->step_timeout ||
          !is_heard(team, a) || !is_heard(team, b))
        continue;
      bench(team, epoch, a, b);
      team->step.disbands_healing = true;
      step_fail(team, true);
    }
  }
}

static void review(struct timer *timer) {
  struct elastic *team = CONTAINER(timer, struct elastic, review);
  disband_failed(team);
  int64_t since = first_wait(team);
  if (since != NEVER)
    drop_silent(team, since);
  if (since != NEVER && elastic_now(team) - since >= team->step_timeout)
    drop_unreached(team, since);
  elastic_reconsider(team);
  hub_settle(team->hub);
}

void step_review_by(struct elastic *team, int64_t deadline) {
  if (deadline < (timer_running(&team->review) ? team->review.deadline : NEVER))
    timer_start(&team->hub->node->timers, &team->review, deadline, review);
}
