/* What the members of an elastic team and the hub send each other: see membership.h. */
#ifndef CORE_PRIMITIVES_TEAM_ELASTIC_WIRE_H
#define CORE_PRIMITIVES_TEAM_ELASTIC_WIRE_H

/* The options of an open, which are its words. */
enum { OPEN_ELASTIC, OPEN_MIN_SIZE, OPEN_STEP_TIMEOUT };

/* Words of OP_TEAM_BEGIN. Its value[0] is the state's outline, if the signature has changed. */
enum {
  BEGIN_STEP,       /* of the checkpoint that the member has loaded, if it is given */
  BEGIN_SIGNATURE,  /* of its state; 0 if it has given none */
  BEGIN_KNOWN_EPOCH /* the last whose members it was told of */
};

/* Words of the reply. A *healing epoch* has the source, and then those who are behind. */
enum {
  BEGUN_STEPS,
  BEGUN_EPOCH,
  BEGUN_RANK,
  BEGUN_HEALING_EPOCH /* 0 unless this member is in one */
};
enum {
  BEGUN_MEMBERS, /* their names, unless the epoch is known */
  BEGUN_BEHIND   /* their ranks, if there are any */
};

/* Words of OP_TEAM_COMMIT. */
enum {
  COMMIT_VOTE,
  COMMIT_CALLED, /* how many collectives the member has called in the epoch */
  COMMIT_BALANCE /* its sends in the epoch, less its receives */
};

#endif
