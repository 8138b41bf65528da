/* Who is in the run: groups, their workers, and which node each worker is attached at.
 *
 * A worker is *expected* until it attaches and again after it goes, since only the supervisor knows
 * whether a replacement is coming; the supervisor *retires* it if none is. A request is taken only
 * from the node that the worker is attached at, and a node attaches only with the launch that is
 * expected, so nothing from an earlier incarnation is ever accepted. */
#ifndef CORE_HUB_ROSTER_H
#define CORE_HUB_ROSTER_H

#include "core/hub/request.h"

#include <assert.h>

enum worker_state { WORKER_EXPECTED, WORKER_ATTACHED, WORKER_RETIRED };

struct group {
  struct entry entry;
  char *name;
  uint32_t size;
  uint32_t topology_size; /* the number of ranks in its latest topology */
  struct workers workers; /* by rank; those past `size` were removed by shrinking */
  struct list monitors;
};

struct worker {
  struct entry entry;
  char *name;
  uint32_t id, rank;
  struct group *group; /* NULL for main, agents and guests */
  enum worker_state state;
  enum stop_phase stop;
  int64_t launch;
  coord_value profile;    /* what it is told about itself */
  coord_value rounds;     /* its part of its group's latest topology */
  char *ending;           /* once retired: "completed", "was killed by SIGKILL" */
  bool failed, completed; /* one that was stopped has done neither */
  uint64_t retired_at;    /* orders the ends of workers */
  char *prefix;           /* its namespace and a slash, or NULL */
  uint32_t prefix_size;

  uint64_t node; /* while attached */
  coord_value address;
  struct list in_site;

  struct list requests, awaited_by, monitors, observing;
  uint64_t mark; /* for whoever needs to visit each worker once */
};

enum monitor_event {
  MONITOR_STATE,   /* its state, or whether it is in its group, has changed */
  MONITOR_RESTART, /* its whole group starts afresh */
};

/* Something that depends on a worker, such as a lease or a slot at a barrier. */
struct monitor {
  struct list in_worker;
  struct worker *worker;
  void (*changed)(struct hub *hub, struct monitor *monitor,
                  enum monitor_event event); /* may cut this monitor only */
};

static inline void monitor_start(struct monitor *monitor, struct worker *worker,
                                 void (*changed)(struct hub *, struct monitor *,
                                                 enum monitor_event)) {
  assert(!list_linked(&monitor->in_worker));
  monitor->worker = worker;
  monitor->changed = changed;
  list_append(&worker->monitors, &monitor->in_worker);
}

static inline void monitor_stop(struct monitor *monitor) {
  list_remove(&monitor->in_worker);
  monitor->worker = NULL;
}

/* A worker that has located another, and whose node is told when that one goes. */
struct observer {
  struct monitor monitor;
  struct list in_observer;
  uint64_t node;
};

void observer_free(struct observer *observer);

/* Something that depends on who is in a group, or in any group. */
struct group_monitor {
  struct list in_group;
  coord_status (*grown)(struct hub *hub, struct group_monitor *monitor);
  void (*topology_changed)(struct group_monitor *monitor); /* may be NULL */
};

static inline bool worker_removed(const struct worker *worker) {
  return worker->group && worker->rank >= worker->group->size;
}

struct roster {
  struct table groups, by_name;
  struct table sites;         /* the nodes that workers are attached at */
  struct workers by_id;       /* main is 0 */
  struct workers spare;       /* guests that have gone, to be used again */
  struct workers forgotten;   /* likewise, of groups that have been forgotten */
  struct list group_monitors; /* of every group */
  uint32_t members, guests;
  uint64_t marks;
  bool isolates_guests; /* each guest comes with a namespace, which is its name */
};

coord_status roster_new(struct hub *hub);
void roster_free(struct hub *hub);

struct worker *roster_worker(struct hub *hub, const char *name, size_t size);
struct group *roster_group(struct hub *hub, const char *name, size_t size);

/* The worker that sent a request; DENIED if that is not its present incarnation. */
coord_status roster_identify(struct hub *hub, const struct message *message,
                             struct worker **worker);

/* Gives the worker the namespace under the key "namespace" of a map, if there is one. */
coord_status roster_read_namespace(struct worker *worker, const coord_value *profile);

/* Declares a group, or changes its size. */
coord_status roster_resize(struct hub *hub, const char *name, size_t name_size, int64_t size);

/* Gives a group a topology, as a list of each rank's rounds, and tells its workers. The group grows
 * if it has fewer ranks. */
coord_status roster_set_topology(struct hub *hub, const char *name, size_t name_size,
                                 const coord_value *rounds);

/* Frees a group that has no workers left, unless something still depends on one that it had. */
coord_status roster_forget(struct hub *hub, const char *name, size_t size);

/* Makes the worker expected under `launch`, or retired. Either detaches it first. */
void roster_expect(struct hub *hub, struct worker *worker, int64_t launch);
void roster_retire(struct hub *hub, struct worker *worker);

void roster_notify(struct hub *hub, struct worker *worker, enum monitor_event event);

/* Detaches the workers of a node, or of every node of a host. */
void roster_node_gone(struct hub *hub, uint64_t node);
void roster_host_gone(struct hub *hub, uint32_t host);

/* Attaches the worker that a request asks for. */
coord_status roster_attach(struct request *request);

/* Detaches one that asks to be. Its node lives on, and others may yet attach there. */
void roster_leave(struct hub *hub, struct worker *worker);

/* Whether the node is one at which workers are attached, or may be. */
bool roster_has_site(struct hub *hub, uint64_t node);

#endif
