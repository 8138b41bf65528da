/* What one worker knows of one table, however many times it has opened it. */
#ifndef CORE_PRIMITIVES_PARAMS_HANDLE_H
#define CORE_PRIMITIVES_PARAMS_HANDLE_H

#include "core/client/endpoint.h"
#include "core/primitives/params/rows.h"
#include "core/primitives/params/wire.h"

/* Where a server is, as the hub last said. */
struct server_location {
  enum standing standing;
  uint32_t worker;
  uint64_t node;
  char *name;
  char *detail; /* its address, or how it ended */
};

struct handle {
  struct entry entry;
  uint64_t id;
  coord_client *client;
  bool destroyed, nudged;
  struct server_location *locations;
  uint32_t location_capacity, epoch;

  /* From the answer to the open. */
  uint32_t session, servers;
  struct layout layout;
  int64_t staleness;
  int64_t clock; /* -1 if it has none */
  int64_t slowest;

  /* calls.c */
  struct list held, aside, sent, abandoned;
  struct tickets legs;
  uint64_t backlog; /* the bytes of all those calls */
  uint64_t pushes;  /* that have been sent */
  size_t unapplied; /* pushes that have left `held` and are not complete */

  struct server *server; /* NULL unless this worker is one */
};

static inline struct node *node_of(const struct handle *handle) {
  return handle->client->endpoint->node;
}

/* Schedules the handle's calls and its server to go on, after the messages that have already
 * arrived. */
void handle_nudge(struct handle *handle);

#endif
