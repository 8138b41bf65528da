/* The requests of an elastic team's members, and their comings and goings. */
#include "core/primitives/team/elastic/hub.h"

#include "base/limits.h"
#include "core/hub/selector.h"
#include "core/primitives/team/elastic/membership.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { DEFAULT_STEP_TIMEOUT = 600 };

static struct elastic *elastic_of(const struct request *request) {
  return ((struct team_object *)request->object)->elastic;
}

void elastic_wake(struct elastic *team, enum opcode code) {
  uint8_t key = (uint8_t)code;
  hub_wake(team->hub, team->object->object.id, &key, sizeof key);
}

/* Monitors cannot be added while one is being told of a change, so a request does the work. */
void elastic_reconsider(struct elastic *team) {
  uint8_t key = OP_TEAM_BEGIN;
  if (!count_awaited(team))
    hub_wake_first(team->hub, team->object->object.id, &key, sizeof key);
}

static coord_status wait_in_turn(struct request *request, struct elastic *team) {
  step_review_by(team, deadline_after(elastic_now(team), (double)team->step_timeout / 1e9));
  return request_wait(request, request->object->id, &request->message.type, 1);
}

static void forget_life(struct elastic_member *member) {
  value_drop(&member->life.outline);
  message_drop(&member->life.refusal);
  member->life = (struct incarnation){0};
}

static void depart(struct elastic_member *member) {
  if (member_holds(member))
    member->team->last_holder = worker_of(member);
  step_drop(member);
}

/* A worker that had completed is to run again. If all had ended, that is new work. */
static void run_again(struct elastic_member *member) {
  bool is_new_work = member_holds(member);
  TABLE_EACH (struct elastic_member, each, &member->team->members, entry)
    is_new_work &= each == member || worker_of(each)->state == WORKER_RETIRED;
  if (is_new_work)
    member->team->steps = 0;
}

static void member_changed(struct hub *hub, struct monitor *monitor, enum monitor_event event) {
  struct elastic_member *member = CONTAINER(monitor, struct elastic_member, monitor);
  const struct worker *worker = monitor->worker;
  bool attached = worker->state == WORKER_ATTACHED;
  if (member->has_completed && worker->state != WORKER_RETIRED)
    run_again(member);
  member->has_completed = worker->state == WORKER_RETIRED && worker->completed;
  if (member->life.attached && !attached)
    depart(member);
  if (!member->life.attached && attached) {
    member->failed_in = member_holds(member) ? member->life.round : member->failed_in;
    forget_life(member);
  }
  member->life.attached = attached;
  elastic_reconsider(member->team);
}

struct elastic_member *member_known(struct elastic *team, const struct worker *worker) {
  return TABLE_FIND(&team->members, &worker->id, sizeof worker->id, struct elastic_member, entry);
}

coord_status member_find(struct elastic *team, struct worker *worker,
                         struct elastic_member **found) {
  if ((*found = member_known(team, worker)))
    return COORD_OK;
  struct elastic_member *member = TABLE_NEW(&team->members, &worker->id, struct elastic_member, id);
  if (!member)
    return FAIL_MEMORY();
  member->team = team;
  member->life.attached = worker->state == WORKER_ATTACHED;
  team->counts[PHASE_ABSENT]++;
  monitor_start(&member->monitor, worker, member_changed);
  *found = member;
  return COORD_OK;
}

/* A stop is a latecomer's, and its details say that it has completed. */
void member_refuse(struct elastic_member *member, coord_status status,
                   const struct worker *culprit) {
  struct message refusal = {.status = (uint8_t)status};
  struct draft draft;
  bool completed = status == COORD_STOPPED;
  message_name(&refusal, coord_error_message());
  value_begin(&refusal.value[0], &draft);
  (void)coord_value_add_map(&refusal.value[0], culprit || completed);
  if (culprit)
    (void)map_add_text(&refusal.value[0], "worker", culprit->name);
  else if (completed)
    (void)map_add_bool(&refusal.value[0], "completed", true);
  message_drop(&member->life.refusal);
  if (message_keep(&member->life.refusal, &refusal) != COORD_OK)
    member->team->hub->node->broken = true;
  value_drop(&refusal.value[0]);
}

static coord_status give_refusal(struct request *request, struct elastic_member *member) {
  struct message refusal = member->life.refusal;
  member->life.refusal = (struct message){0};
  (void)coord_value_add_value(reply_value(request->hub), &refusal.value[0]);
  coord_status status = FAIL((coord_status)refusal.status, "%.*s", NAME_OF(&refusal));
  message_drop(&refusal);
  return status;
}

coord_status elastic_create(struct request *request) {
  struct team_object *object = (struct team_object *)request->object;
  struct message *options = &object->object.options;
  int64_t min_size = 1;
  if (!options->word[OPEN_ELASTIC])
    return COORD_OK;
  if (message_has(options, OPEN_MIN_SIZE))
    TRY(object_size_option(request, OPEN_MIN_SIZE, "min_size", MAX_WORKERS, &min_size));
  double timeout = word_to_float(
      message_word_or(options, OPEN_STEP_TIMEOUT, float_to_word(DEFAULT_STEP_TIMEOUT)));
  if (!(timeout >= 0.001))
    return FAIL(COORD_INVALID, "step_timeout must be at least 0.001 seconds, not %g", timeout);
  message_give(options, OPEN_MIN_SIZE, min_size);
  message_give(options, OPEN_STEP_TIMEOUT, float_to_word(timeout));
  if (!(object->elastic = malloc(sizeof *object->elastic)))
    return FAIL_MEMORY();
  *object->elastic = (struct elastic){.hub = request->hub,
                                      .object = object,
                                      .min_size = min_size,
                                      .step_timeout = deadline_after(0, timeout)};
  return COORD_OK;
}

coord_status elastic_join(struct request *request, uint32_t rank, uint32_t size) {
  struct elastic_member *member = NULL;
  TRY(member_find(elastic_of(request), request->worker, &member));
  member->life.has_moved &= !member->life.left_at;
  member->life.left_at = 0;
  request->hub->reply.word[OPENED_RANK] = rank;
  request->hub->reply.word[OPENED_SIZE] = size;
  request->hub->reply.word[OPENED_STEP_TIMEOUT] = member->team->step_timeout;
  return COORD_OK;
}

void elastic_free(struct elastic *team) {
  if (!team)
    return;
  TABLE_EACH (struct elastic_member, member, &team->members, entry) {
    table_remove(&team->members, &member->entry);
    monitor_stop(&member->monitor);
    forget_life(member);
    free(member);
  }
  timer_stop(&team->hub->node->timers, &team->review);
  value_drop(&team->step.names);
  value_drop(&team->step.behind);
  free(team);
}

static coord_status check_not_waiting(const struct elastic_member *member) {
  if (member->phase != PHASE_WAITING && member->phase != PHASE_VOTED)
    return COORD_OK;
  return FAIL(COORD_INVALID, "%s is still waiting in an earlier %s of team '%s'",
              worker_of(member)->name, member->phase == PHASE_VOTED ? "commit" : "begin",
              elastic_name(member->team));
}

static coord_status arrive(struct elastic_member *member, const struct message *request) {
  struct incarnation *life = &member->life;
  TRY(check_not_waiting(member));
  if (value_present(&request->value[0])) {
    value_drop(&life->outline);
    TRY(value_keep(&life->outline, &request->value[0]));
  }
  life->signature = (uint64_t)request->word[BEGIN_SIGNATURE];
  int64_t checkpoint = message_word_or(request, BEGIN_STEP, -1);
  if (life->knows_of_loss && checkpoint != life->checkpoint)
    life->has_moved = life->knows_of_loss = false;
  life->checkpoint = checkpoint;
  life->owes_vote = false;
  if (member->phase == PHASE_STEPPING)
    step_fail(member->team, true);
  member_enter(member, PHASE_WAITING);
  return COORD_OK;
}

static coord_status begin(struct request *request, struct elastic_member *member) {
  struct elastic *team = member->team;
  struct message *reply = &request->hub->reply;
  if (!request->state)
    TRY(arrive(member, &request->message));
  request->state = member;
  if (member->phase == PHASE_WAITING && !count_awaited(team)) {
    coord_status status = begin_consider(request, team);
    if (status != COORD_OK) {
      elastic_withdraw(request);
      return status;
    }
  }
  if (member->phase == PHASE_WAITING)
    return wait_in_turn(request, team);
  if (member->life.refusal.status != COORD_OK)
    return give_refusal(request, member);
  assert(member->life.round == team->step.round);
  reply->word[BEGUN_STEPS] = team->steps;
  reply->word[BEGUN_EPOCH] = team->step.epoch;
  reply->word[BEGUN_RANK] = member->life.rank;
  reply->word[BEGUN_HEALING_EPOCH] = member->life.heals ? team->step.healing_epoch : 0;
  if (request->message.word[BEGIN_KNOWN_EPOCH] != team->step.epoch)
    TRY(value_keep(&reply->value[BEGUN_MEMBERS], &team->step.names));
  return value_keep(&reply->value[BEGUN_BEHIND], &team->step.behind);
}

static coord_status commit(struct request *request, struct elastic_member *member) {
  if (!request->state) {
    TRY(check_not_waiting(member));
    if (!member->life.owes_vote)
      return FAIL(COORD_INVALID, "%s has no step of team '%s' to commit: call begin first",
                  request->worker->name, elastic_name(member->team));
    step_take_vote(member, &request->message);
  }
  request->state = member;
  if (member->phase == PHASE_VOTED)
    return wait_in_turn(request, member->team);
  if (member->life.refusal.status != COORD_OK)
    return give_refusal(request, member);
  request->hub->reply.word[RESULT] = member->life.committed;
  return COORD_OK;
}

bool is_about_steps(const struct message *request) {
  return (request->type >= OP_TEAM_BEGIN && request->type <= OP_TEAM_HEALED) ||
         (request->type == OP_TEAM_LEAVE && request->word[NOTE_KIND] == NOTE_QUIT);
}

coord_status elastic_handle(struct request *request) {
  struct elastic *team = elastic_of(request);
  struct elastic_member *member = team ? member_known(team, request->worker) : NULL;
  if (!member || member->life.left_at)
    return FAIL(COORD_CLOSED, "%s has left team '%s'", request->worker->name,
                team_name(request->object));
  if (!request->since)
    member->life.heard_at = elastic_now(team);
  switch (request->message.type) {
  case OP_TEAM_BEGIN:
    return begin(request, member);
  case OP_TEAM_COMMIT:
    return commit(request, member);
  case OP_TEAM_ATTEND:
    return member->phase == PHASE_STEPPING && team->step.is_open ? wait_in_turn(request, team)
                                                                 : COORD_OK;
  case OP_TEAM_HEALED:
    member->life.version = member->life.owes_vote && member->life.offered > member->life.version
                               ? member->life.offered
                               : member->life.version;
    return COORD_OK;
  default:
    depart(member);
    member->life.left_at = elastic_now(team);
    object_wake_all(request->object);
    return COORD_OK;
  }
}

/* A vote that is withdrawn counts against the step. A member of the last step that stops waiting in
 * `begin` is waited for again. */
void elastic_withdraw(struct request *request) {
  struct elastic_member *member = request->state;
  if (!member)
    return;
  struct elastic *team = member->team;
  if (member->phase == PHASE_VOTED)
    step_fail(team, true);
  else if (member->phase == PHASE_WAITING)
    member_enter(member, member_holds(member) && is_in_step(member) ? PHASE_DUE : PHASE_ABSENT);
  elastic_reconsider(team);
}

void elastic_hear(struct request *request) {
  struct elastic *team = elastic_of(request);
  struct elastic_member *member = team ? member_known(team, request->worker) : NULL;
  if (!member || request->since)
    return;
  member->life.heard_at = elastic_now(team);
  step_review_by(team, deadline_after(elastic_now(team), (double)team->step_timeout / 1e9));
  if (is_collective(request->message.type) &&
      request->message.word[ATTEND_EPOCH] == team->step.epoch)
    step_note_collective(team, request->message.word[ATTEND_NUMBER]);
}

/* Members that wait together outside coord are not missing for each other. */
static bool both_attend(const struct request *request, const struct worker *worker) {
  if (request->message.type != OP_TEAM_ATTEND)
    return false;
  LIST_EACH (struct request, other, &request->object->requests, in_object)
    if (other->worker == worker && other->message.type == OP_TEAM_ATTEND)
      return true;
  return false;
}

/* A wait outside coord has its library's timeout. */
bool elastic_is_timed(struct request *request) {
  return request->message.type == OP_TEAM_ATTEND ||
         (request->object && elastic_of(request) && step_will_drop(elastic_of(request)));
}

coord_status elastic_missing(struct request *request, struct workers *workers) {
  struct elastic *team = elastic_of(request);
  if (!count_awaited(team))
    return begin_missing(team, workers);
  TABLE_EACH (struct elastic_member, member, &team->members, entry)
    if ((member->phase == PHASE_STEPPING || member->phase == PHASE_DUE) &&
        worker_of(member) != request->worker && !both_attend(request, worker_of(member)))
      TRY(workers_add(workers, worker_of(member)));
  return COORD_OK;
}

void elastic_describe(struct request *request, char *text, size_t size) {
  const struct elastic *team = request->object ? elastic_of(request) : NULL;
  const char *verb = operations[request->message.type].public.verb;
  if (!team)
    (void)snprintf(text, size, "%s in a team", verb);
  else if (request->message.type == OP_TEAM_BEGIN && team->version && !count_awaited(team))
    (void)snprintf(text, size, "begin in team '%s' (step %" PRId64 ", min_size %" PRId64 ")",
                   elastic_name(team), team->steps + 1, team->min_size);
  else
    (void)snprintf(text, size, "%s in team '%s' (step %" PRId64 ")", verb, elastic_name(team),
                   team->steps + 1);
}
