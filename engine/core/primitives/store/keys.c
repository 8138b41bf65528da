#include "core/primitives/store/keys.h"

#include "base/error.h"
#include "base/limits.h"

#include <stdlib.h>
#include <string.h>

enum { PARENT_SIZE = sizeof(void *) };

coord_status keys_init(struct keys *keys) {
  keys->root = calloc(1, sizeof *keys->root);
  return keys->root ? COORD_OK : FAIL_MEMORY();
}

void keys_free(struct keys *keys) {
  free(keys->root);
}

static struct key *find_child(const struct keys *keys, struct key *parent, const char *segment,
                              size_t size) {
  char whole[PARENT_SIZE + MAX_NAME];
  memcpy(whole, (void *)&parent, PARENT_SIZE);
  memcpy(whole + PARENT_SIZE, segment, size);
  return TABLE_FIND(&keys->table, whole, PARENT_SIZE + size, struct key, entry);
}

static struct key *add_child(struct keys *keys, struct key *parent, const char *segment,
                             size_t size) {
  struct key *key = calloc(1, sizeof *key + size);
  if (!key)
    return NULL;
  key->parent = parent;
  key->size = size;
  memcpy(key->segment, segment, size);
  if (table_add(&keys->table, &key->entry, (void *)&key->parent, PARENT_SIZE + size) != COORD_OK) {
    free(key);
    return NULL;
  }
  list_append(&parent->children, &key->in_parent);
  return key;
}

static size_t segment_size(const char *path, size_t size) {
  const char *slash = memchr(path, '/', size);
  return slash ? (size_t)(slash - path) : size;
}

struct key *keys_find(const struct keys *keys, const char *path, size_t size) {
  struct key *key = keys->root;
  for (size_t at = 0; size && at <= size && key;) {
    size_t length = segment_size(path + at, size - at);
    key = find_child(keys, key, path + at, length);
    at += length + 1;
  }
  return key;
}

coord_status keys_make(struct keys *keys, const char *path, size_t size, struct key **key) {
  *key = keys->root;
  for (size_t at = 0; size && at <= size;) {
    size_t length = segment_size(path + at, size - at);
    struct key *child = find_child(keys, *key, path + at, length);
    if (!child && !(child = add_child(keys, *key, path + at, length))) {
      keys_prune(keys, *key);
      return FAIL_MEMORY();
    }
    *key = child;
    at += length + 1;
  }
  return COORD_OK;
}

void keys_prune(struct keys *keys, struct key *key) {
  while (key->parent && !key->record && list_empty(&key->children) && list_empty(&key->watchers)) {
    struct key *parent = key->parent;
    list_remove(&key->in_parent);
    table_remove(&keys->table, &key->entry);
    free(key);
    key = parent;
  }
}

size_t key_path(const struct key *key, char *path) {
  size_t size = 0;
  for (const struct key *at = key; at->parent; at = at->parent)
    size += at->size + (at != key);
  char *end = path + size;
  for (const struct key *at = key; at->parent; at = at->parent) {
    if (at != key)
      *--end = '/';
    end -= at->size;
    memcpy(end, at->segment, at->size);
  }
  return size;
}

struct key *key_next(const struct key *top, struct key *key) {
  struct key *next = LIST_HEAD_OF(&key->children, struct key, in_parent);
  for (; !next && key != top; key = key->parent)
    next = list_after(&key->parent->children, &key->in_parent, offsetof(struct key, in_parent));
  return next;
}
