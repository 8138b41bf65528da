/* The hub's record of an elastic team, shared by the files of this folder.
 *
 * The team works in *steps*. The hub chooses each step's members when all of the last one's have
 * called `begin` again or are gone, and it alone decides whether the step is committed. So all who
 * go on get the same answer, and one that is frozen or cut off can commit nothing.
 *
 * Each commit makes a new *version* of the state. A member *holds* the state if it has that
 * version, and is otherwise *behind*. A step always has a member that holds the state.
 *
 * Steps share an epoch (../hub.c) until the members change or a step fails. The hub ends the calls
 * of a failed step by disbanding its epoch.
 *
 *     hub.c     requests, and the members' comings and goings
 *     begin.c   who is in the next step, and why there can be none
 *     step.c    votes, failure, and `step_timeout`
 *     client.c  the member's side, and healing */
#ifndef CORE_PRIMITIVES_TEAM_ELASTIC_MEMBERSHIP_H
#define CORE_PRIMITIVES_TEAM_ELASTIC_MEMBERSHIP_H

#include "core/primitives/team/elastic/wire.h"
#include "core/primitives/team/epoch.h"

enum phase {
  PHASE_ABSENT,   /* nobody waits for it */
  PHASE_WAITING,  /* it is in `begin` */
  PHASE_STEPPING, /* it has yet to vote */
  PHASE_VOTED,    /* it is in `commit` */
  PHASE_DUE,      /* its step is over, and the next one waits for it */
  PHASES
};

/* What is known of one process of a worker. It is zeroed when another attaches. */
struct incarnation {
  bool attached;
  bool owes_vote;           /* it has begun a step, and has not called `commit` */
  bool committed;           /* the answer to its vote */
  bool heals;               /* it is in the step's healing epoch */
  bool has_moved;           /* its state is no longer that of the checkpoint that it names */
  bool knows_of_loss;       /* it has been told that the state is lost */
  bool is_stranded;         /* its last `begin` has raised PEER_LOST */
  bool is_out;              /* it has been dropped from its latest step, or has gone */
  uint32_t rank;            /* in its latest step */
  int64_t round;            /* the number of that step among all that have begun */
  int64_t version, offered; /* that it holds, and that it will hold once it is healed */
  int64_t checkpoint;       /* the step that it has named, or -1 */
  int64_t left_at, heard_at, benched_until;
  uint64_t signature;
  coord_value outline;
  struct message refusal; /* the answer to its request, if this has a status */
};

struct elastic_member {
  struct entry entry;
  uint32_t id; /* its worker's */
  struct monitor monitor;
  struct elastic *team;
  enum phase phase;
  bool has_completed;
  int64_t failed_in; /* the round in which an earlier process of its last held the state */
  struct incarnation life;
};

/* The step that has begun last. */
struct step {
  bool is_open; /* it may yet be committed */
  bool disbands, disbands_healing;
  int64_t round, began_at;
  int64_t epoch, healing_epoch; /* serial numbers */
  coord_value names, behind;
  uint64_t balance;
  int64_t fewest_called, most_called; /* of collectives, by those who have voted and by anyone */
};

struct elastic {
  struct hub *hub;
  struct team_object *object;
  int64_t min_size, step_timeout;
  struct table members;
  uint32_t counts[PHASES];
  int64_t steps, version; /* the version is 0 until the team has started */
  int64_t lost_at;        /* when a member first found that nobody holds the state; or 0 */
  const struct worker *last_holder; /* to have gone */
  struct step step;
  struct timer review;
};

static inline struct worker *worker_of(const struct elastic_member *member) {
  return member->monitor.worker;
}

static inline const char *elastic_name(const struct elastic *team) {
  return team_name(&team->object->object);
}

static inline int64_t elastic_now(const struct elastic *team) {
  return node_now(team->hub->node);
}

static inline bool member_holds(const struct elastic_member *member) {
  return member->life.version && member->life.version == member->team->version;
}

/* Whether it is still a member of the step that has begun last. */
static inline bool is_in_step(const struct elastic_member *member) {
  return member->life.round && member->life.round == member->team->step.round &&
         !member->life.is_out;
}

static inline bool is_awaited(const struct elastic_member *member) {
  return member->phase >= PHASE_STEPPING;
}

static inline uint32_t count_awaited(const struct elastic *team) {
  return team->counts[PHASE_STEPPING] + team->counts[PHASE_VOTED] + team->counts[PHASE_DUE];
}

static inline void member_enter(struct elastic_member *member, enum phase phase) {
  assert(member->team->counts[member->phase] > 0);
  member->team->counts[member->phase]--;
  member->team->counts[member->phase = phase]++;
}

/* hub.c */

/* The first gives NULL for a member that the second would make. */
struct elastic_member *member_known(struct elastic *team, const struct worker *worker);
coord_status member_find(struct elastic *team, struct worker *worker,
                         struct elastic_member **member);

/* Fails the member's waiting request with the thread's message. `culprit` may be NULL. */
void member_refuse(struct elastic_member *member, coord_status status,
                   const struct worker *culprit);

/* Requests of one type wait in one queue. */
void elastic_wake(struct elastic *team, enum opcode code);

/* Something has happened that may let the next step begin. */
void elastic_reconsider(struct elastic *team);

/* begin.c */

/* Begins a step, or refuses those who wait for one, or leaves them waiting. */
coord_status begin_consider(struct request *request, struct elastic *team);

/* Adds those for whom a `begin` waits. */
coord_status begin_missing(struct elastic *team, struct workers *missing);

/* step.c */

void step_take_vote(struct elastic_member *member, const struct message *vote);

/* A member waits in the collective with that number. */
void step_note_collective(struct elastic *team, int64_t number);

/* The step cannot be committed. With `disbands`, the calls that are under way fail too. */
void step_fail(struct elastic *team, bool disbands);

/* The team goes on without the member. */
void step_drop(struct elastic_member *member);

/* Frees an epoch, and keeps out of the next steps a member that others could not reach in it. */
void step_disband(struct elastic *team, struct team_epoch *epoch);

/* Whether some member is kept waiting by one that is in no call of the team. */
bool step_will_drop(struct elastic *team);

/* Has the team looked at again by then. */
void step_review_by(struct elastic *team, int64_t deadline);

#endif
