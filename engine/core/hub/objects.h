/* Objects by name: the first open with the required options creates one, an open without them
 * waits for that, and an option that is given must agree. All kinds share one set of names.
 *
 * A family with objects gives their `size`, and three more handlers, for which `request->object`
 * is set: `create` fills in a zeroed one, or returns WAITING if the options are not enough;
 * `join` runs for every open, the creator's too; `free` also takes one that is half made. */
#ifndef CORE_HUB_OBJECTS_H
#define CORE_HUB_OBJECTS_H

#include "core/hub/request.h"

/* The first member of every kind of object. */
struct object {
  struct entry entry;
  struct list in_hub;
  enum family family;
  const char *kind;
  uint64_t id;
  struct message options; /* the request that made it; a `create` gives it the defaults */
  struct list requests;
};

#define OBJECT_NAME(object) ((object)->options.name ? (object)->options.name : "")

/* Sets `request->object` for a method; CLOSED if the object has been destroyed. */
coord_status object_find(struct request *request);

/* Frees the object. Its waiting requests fail with CLOSED. */
void object_destroy(struct hub *hub, struct object *object);
void objects_destroy_all(struct hub *hub);

/* For `create`: the required option in word `slot`, which must be from 1 to `most`. */
coord_status object_size_option(const struct request *request, int slot, const char *name,
                                int64_t most, int64_t *size);

/* INVALID unless `index` is below `count`. */
coord_status object_check_index(const struct object *object, const char *noun, int64_t index,
                                int64_t count);

/* Runs every waiting request of the object again. */
void object_wake_all(struct object *object);

#endif
