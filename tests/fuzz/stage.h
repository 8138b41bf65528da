/* A coordinator with no driver under it but a clock. It has the groups "a" of 3, "ab" of 12 and
 * "none" of 0; a/0, a/1 and a/2 are attached, the last by way of the agent of host 1. */
#ifndef FUZZ_STAGE_H
#define FUZZ_STAGE_H

#include "core/node/node.h"
#include "input.h"

enum { STAGE_LINKS = 4, STAGE_OBJECTS = 4 };

struct stage {
  struct driver driver;
  struct node node;
  int64_t now;
  struct link links[STAGE_LINKS]; /* to a/0, a/1, a/2 and the agent */
  bool closed[STAGE_LINKS];
  uint64_t objects[STAGE_OBJECTS]; /* the ids of the last to be opened */
  unsigned object_count;
};

void stage_open(struct stage *stage);
void stage_close(struct stage *stage);

/* Delivers a message on a link, unless that has been closed; on STAGE_LINKS it comes from main. */
void stage_deliver(struct stage *stage, unsigned link, struct message *message);

uint64_t stage_peer(const struct stage *stage, unsigned link);
void stage_pass_time(struct stage *stage, int64_t nanoseconds);

#endif
