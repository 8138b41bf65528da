/* The tree of the store's keys. A node exists while it, or one below it, is in use. */
#ifndef CORE_PRIMITIVES_STORE_KEYS_H
#define CORE_PRIMITIVES_STORE_KEYS_H

#include "base/table.h"

struct key {
  struct entry entry;
  struct list children, in_parent, watchers;
  struct record *record; /* what the store holds here */
  size_t size;           /* of the segment */
  struct key *parent;    /* with the segment after it, this is the node's key in the table */
  char segment[];
};

struct keys {
  struct table table;
  struct key *root;
};

coord_status keys_init(struct keys *keys);

/* Frees a tree in which nothing is in use. */
void keys_free(struct keys *keys);

/* The empty path is the root. */
struct key *keys_find(const struct keys *keys, const char *path, size_t size);
coord_status keys_make(struct keys *keys, const char *path, size_t size, struct key **key);

/* Frees the node if it is not in use, and so on upwards. */
void keys_prune(struct keys *keys, struct key *key);

/* Writes the node's path, of at most MAX_NAME bytes, and returns its size. */
size_t key_path(const struct key *key, char *path);

/* The node after `key` in a walk of `top` and all below it, parents first; NULL at the end. */
struct key *key_next(const struct key *top, struct key *key);

#endif
