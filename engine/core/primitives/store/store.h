/* The store: values under keys that are paths. Keys form a tree by their segments, so a prefix
 * covers "a/b" and "a/b/c" and never "a/bc", and costs only what lies under it.
 *
 * A change to a durable key is seen, and acknowledged, only once it is on disk; other changes to
 * that key wait their turn. */
#ifndef CORE_PRIMITIVES_STORE_STORE_H
#define CORE_PRIMITIVES_STORE_STORE_H

#include "core/hub/hub.h"
#include "core/primitives/store/keys.h"

struct store {
  struct keys keys;
  struct list records;
  size_t key_count;
};

static inline struct store *store_in(const struct hub *hub) {
  return hub->state[FAMILY_STORE];
}

/* One who is told of each change at or below a prefix; `value` is NULL for a removal. */
struct watcher {
  struct list in_key;
  struct key *key;
  void (*changed)(struct hub *hub, struct watcher *watcher, const char *key, size_t size,
                  const coord_value *value);
};

coord_status store_watch(struct hub *hub, struct watcher *watcher, const char *prefix, size_t size);
void store_unwatch(struct hub *hub, struct watcher *watcher);

/* For the driver. */

coord_status store_load(struct hub *hub, const char *path, size_t size, const coord_value *value);

/* A save has ended; `failure` is NULL if it is on disk. */
void store_saved(struct hub *hub, const char *path, size_t size, const char *failure);

#endif
