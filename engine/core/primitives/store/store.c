#include "core/primitives/store/store.h"

#include "base/compare.h"
#include "base/limits.h"
#include "core/hub/roster.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

/* What a write makes of a key. */
struct change {
  coord_value value; /* kept */
  bool present, durable;
  struct worker *owner;
  double ttl;
  bool renew; /* the owner and the time to live are replaced too */
};

struct record {
  struct list in_store;
  struct hub *hub;
  struct key *key;
  coord_value value;
  bool present, durable;
  struct monitor owner;
  struct timer expiry;
  struct saving *saving;
};

struct saving {
  struct change change;
  uint64_t request[2];
};

/* Words of a put's request. */
enum { REPLACE, EPHEMERAL, TTL, DURABLE };

/* Values of a compare-and-swap. */
enum { CAS_EXPECTED, CAS_NEW };

static coord_status store_new(struct hub *hub) {
  struct store *store = hub->state[FAMILY_STORE] = calloc(1, sizeof *store);
  return store ? keys_init(&store->keys) : FAIL_MEMORY();
}

static struct record *find_record(struct hub *hub, const char *path, size_t size) {
  const struct key *key = keys_find(&store_in(hub)->keys, path, size);
  return key ? key->record : NULL;
}

static coord_status make_record(struct hub *hub, const char *path, size_t size,
                                struct record **record) {
  struct store *store = store_in(hub);
  struct key *key = NULL;
  if (store_in(hub)->key_count == MAX_KEYS)
    return FAIL(COORD_LIMIT, "the store holds at most %d keys", MAX_KEYS);
  TRY(keys_make(&store->keys, path, size, &key));
  *record = key->record = calloc(1, sizeof **record);
  if (!*record) {
    keys_prune(&store->keys, key);
    return FAIL_MEMORY();
  }
  (*record)->hub = hub;
  (*record)->key = key;
  list_append(&store->records, &(*record)->in_store);
  store_in(hub)->key_count++;
  return COORD_OK;
}

static void free_record(struct record *record) {
  struct hub *hub = record->hub;
  if (record->saving)
    value_drop(&record->saving->change.value);
  free(record->saving);
  timer_stop(&hub->node->timers, &record->expiry);
  monitor_stop(&record->owner);
  value_drop(&record->value);
  list_remove(&record->in_store);
  assert(store_in(hub)->key_count > 0);
  store_in(hub)->key_count--;
  record->key->record = NULL;
  keys_prune(&store_in(hub)->keys, record->key);
  free(record);
}

static void apply(struct record *record, const struct change *change);

static void expire(struct timer *timer) {
  struct record *record = CONTAINER(timer, struct record, expiry);
  struct hub *hub = record->hub;
  apply(record, &(struct change){0});
  hub_settle(hub);
}

static void owner_changed(struct hub *hub, struct monitor *monitor, enum monitor_event event) {
  if (monitor->worker->state != WORKER_ATTACHED)
    apply(CONTAINER(monitor, struct record, owner), &(struct change){0});
}

/* Takes over the change's value. May free the record. */
static void apply(struct record *record, const struct change *change) {
  struct hub *hub = record->hub;
  char path[MAX_NAME];
  size_t size = key_path(record->key, path);
  bool visible = record->present || change->present;
  value_drop(&record->value);
  record->value = change->value;
  record->present = change->present;
  record->durable = change->durable && change->present;
  if (change->renew || !change->present) {
    monitor_stop(&record->owner);
    timer_stop(&hub->node->timers, &record->expiry);
  }
  if (change->owner)
    monitor_start(&record->owner, change->owner, owner_changed);
  if (change->ttl > 0)
    timer_start(&hub->node->timers, &record->expiry,
                deadline_after(node_now(hub->node), change->ttl), expire);
  for (struct key *key = record->key; key && visible; key = key->parent)
    LIST_EACH (struct watcher, watcher, &key->watchers, in_key)
      watcher->changed(hub, watcher, path, size, record->present ? &record->value : NULL);
  if (record->present)
    hub_wake(hub, SCOPE_KEY, path, size);
  else if (!record->saving)
    free_record(record);
}

static coord_status save(struct request *request, struct record *record,
                         const struct change *change) {
  const struct message *message = &request->message;
  struct driver *driver = request->hub->node->driver;
  struct saving *saving = malloc(sizeof *saving);
  if (!saving)
    return FAIL_MEMORY();
  *saving = (struct saving){*change, {message->from, message->id}};
  coord_status status = driver->save(driver, message->name, message->name_size,
                                     change->present && change->durable ? &change->value : NULL);
  if (status != COORD_OK) {
    free(saving);
    return status;
  }
  assert(!record->saving);
  record->saving = saving;
  request->committed = true;
  return COORD_OK;
}

/* Gives the key `value`, or with NULL removes it. */
static coord_status write_key(struct request *request, struct record *record,
                              const coord_value *value, struct change change) {
  const struct message *message = &request->message;
  if (!record)
    TRY(make_record(request->hub, message->name, message->name_size, &record));
  change.present = value != NULL;
  bool on_disk = record->durable || change.durable;
  coord_status status = value ? value_keep(&change.value, value) : COORD_OK;
  if (status == COORD_OK && on_disk)
    status = save(request, record, &change);
  if (status != COORD_OK) {
    value_drop(&change.value);
    if (!record->present)
      free_record(record);
    return status;
  }
  if (on_disk)
    return request_wait(request, SCOPE_DURABLE, message->name, message->name_size);
  apply(record, &change);
  return COORD_OK;
}

void store_saved(struct hub *hub, const char *path, size_t size, const char *failure) {
  struct record *record = find_record(hub, path, size);
  struct saving *saving = record->saving;
  struct request *request = hub_find_request(hub, saving->request);
  record->saving = NULL;
  if (!request)
    saving->change.owner = NULL;
  if (failure) {
    value_drop(&saving->change.value);
    if (request)
      request_fail(request, FAIL(COORD_IO, "the durable key '%.*s' was not changed: %s", (int)size,
                                 path, failure));
    if (!record->present)
      free_record(record);
  } else {
    apply(record, &saving->change);
  }
  free(saving);
  hub_wake(hub, SCOPE_DURABLE, path, size); /* the saver is first in line */
  hub_settle(hub);
}

coord_status store_load(struct hub *hub, const char *path, size_t size, const coord_value *value) {
  struct record *record = NULL;
  struct change change = {.present = true, .durable = true};
  if (!size || size > MAX_NAME || find_record(hub, path, size))
    return FAIL(COORD_INVALID, "it holds a key that is not valid");
  TRY(value_keep(&change.value, value));
  coord_status status = make_record(hub, path, size, &record);
  if (status == COORD_OK)
    apply(record, &change);
  else
    value_drop(&change.value);
  return status;
}

static coord_status put(struct request *request, struct record *record) {
  const struct message *message = &request->message;
  struct change change = {.ttl = word_to_float(message->word[TTL]), .renew = true};
  change.durable = message_word_or(message, DURABLE, record && record->durable);
  change.owner = message->word[EPHEMERAL] ? request->worker : NULL;
  if (message_has(message, TTL) && !(change.ttl > 0))
    return FAIL(COORD_INVALID, "ttl is a number of seconds above 0");
  if (change.durable && (change.owner || change.ttl > 0))
    return FAIL(COORD_INVALID, "the key '%.*s' is durable, so it cannot be ephemeral or have a ttl",
                NAME_OF(message));
  if (record && record->present && !message_word_or(message, REPLACE, true))
    return FAIL(COORD_EXISTS, "the key '%.*s' has a value already", NAME_OF(message));
  return write_key(request, record, &message->value[0], change);
}

static bool read_number(const coord_value *value, int64_t if_nil, coord_item *number) {
  if (coord_reader_next(&(coord_reader){value, 0}, number) != COORD_OK)
    *number = (coord_item){.type = COORD_TYPE_BYTES};
  if (number->type == COORD_TYPE_NIL)
    *number = (coord_item){.type = COORD_TYPE_INT, .integer = if_nil, .number = (double)if_nil};
  return number->type == COORD_TYPE_INT || number->type == COORD_TYPE_FLOAT;
}

static coord_status add(struct request *request, struct record *record) {
  coord_item held;
  coord_item delta;
  coord_value *sum = &request->hub->scratch;
  if (!read_number(&request->message.value[0], 1, &delta))
    return FAIL(COORD_INVALID, "`delta` of add must be a number, not %s", type_phrase(delta.type));
  if (!read_number(record ? &record->value : NULL, 0, &held))
    return FAIL(COORD_MISMATCH, "the key '%.*s' holds %s, which cannot be added to",
                NAME_OF(&request->message), type_phrase(held.type));
  coord_value_clear(sum);
  if (held.type == COORD_TYPE_FLOAT || delta.type == COORD_TYPE_FLOAT)
    TRY(coord_value_add_float(sum, held.number + delta.number));
  else if (__builtin_add_overflow(held.integer, delta.integer, &held.integer))
    return FAIL(COORD_LIMIT, "the key '%.*s' would pass 64 bits", NAME_OF(&request->message));
  else
    TRY(coord_value_add_int(sum, held.integer));
  return write_key(request, record, sum, (struct change){.durable = record && record->durable});
}

static coord_status swap(struct request *request, struct record *record, bool *done) {
  const struct message *message = &request->message;
  coord_item new;
  TRY(values_equal(record ? &record->value : NULL, &message->value[CAS_EXPECTED], done));
  TRY(coord_reader_next(&(coord_reader){&message->value[CAS_NEW], 0}, &new));
  if (!*done)
    return COORD_OK;
  return write_key(request, record, new.type == COORD_TYPE_NIL ? NULL : &message->value[CAS_NEW],
                   (struct change){.durable = record && record->durable});
}

static coord_status modify(struct request *request, struct record *record) {
  const struct message *message = &request->message;
  bool done = true;
  if (request->committed) {
    /* It is on disk, and has been applied. */
  } else if (record && record->saving) {
    request->message.flags &= (uint8_t)~FLAG_TRY; /* this is no wait for another worker */
    return request_wait(request, SCOPE_DURABLE, message->name, message->name_size);
  } else if (message->type == OP_STORE_PUT) {
    TRY(put(request, record));
  } else if (message->type == OP_STORE_ADD) {
    TRY(add(request, record));
  } else if (message->type == OP_STORE_CAS) {
    TRY(swap(request, record, &done));
  } else if ((done = record != NULL)) {
    TRY(write_key(request, record, NULL, (struct change){0}));
  }
  request->hub->reply.word[RESULT] = done;
  record = message->type == OP_STORE_ADD
               ? find_record(request->hub, message->name, message->name_size)
               : NULL;
  return record ? value_keep(&request->hub->reply.value[0], &record->value) : COORD_OK;
}

static size_t without_last_slash(const char *prefix, size_t size) {
  return size && prefix[size - 1] == '/' ? size - 1 : size;
}

static coord_status list(struct request *request) {
  const struct message *message = &request->message;
  struct key *top = keys_find(&store_in(request->hub)->keys, message->name,
                              without_last_slash(message->name, message->name_size));
  coord_value *values = reply_value(request->hub);
  size_t hidden = request->worker->prefix_size;
  /* The key that has the name of a namespace lies outside it. */
  struct key *first = top && message->name_size == hidden ? key_next(top, top) : top;
  size_t count = 0;
  for (struct key *key = first; key; key = key_next(top, key))
    count += key->record && key->record->present;
  TRY(coord_value_add_map(values, count));
  for (struct key *key = first; key; key = key_next(top, key)) {
    char path[MAX_NAME];
    if (!key->record || !key->record->present)
      continue;
    TRY(coord_value_add_string(values, path + hidden, key_path(key, path) - hidden));
    TRY(coord_value_add_value(values, &key->record->value));
  }
  return COORD_OK;
}

static coord_status handle(struct request *request) {
  const struct message *message = &request->message;
  if (message->type == OP_STORE_LIST)
    return list(request);
  if (!message->name_size)
    return FAIL(COORD_INVALID, "a key cannot be empty");
  struct record *record = find_record(request->hub, message->name, message->name_size);
  if (message->type != OP_STORE_GET && message->type != OP_STORE_WAIT)
    return modify(request, record);
  if (record && record->present)
    return value_keep(&request->hub->reply.value[0], &record->value);
  if (message->type == OP_STORE_GET)
    return COORD_OK;
  return request_wait(request, SCOPE_KEY, message->name, message->name_size);
}

static void describe(struct request *request, char *text, size_t size) {
  (void)snprintf(text, size, "key '%.*s'%s", NAME_OF(&request->message),
                 request->message.type == OP_STORE_WAIT ? "" : " to reach the disk");
}

coord_status store_watch(struct hub *hub, struct watcher *watcher, const char *prefix,
                         size_t size) {
  struct key *key = NULL;
  TRY(keys_make(&store_in(hub)->keys, prefix, without_last_slash(prefix, size), &key));
  watcher->key = key;
  list_append(&key->watchers, &watcher->in_key);
  return COORD_OK;
}

void store_unwatch(struct hub *hub, struct watcher *watcher) {
  list_remove(&watcher->in_key);
  if (watcher->key)
    keys_prune(&store_in(hub)->keys, watcher->key);
  watcher->key = NULL;
}

/* Removes every key that is not durable. */
static void store_clear(struct hub *hub) {
  LIST_EACH (struct record, record, &store_in(hub)->records, in_store)
    if (!record->durable)
      apply(record, &(struct change){0});
}

static void store_free(struct hub *hub) {
  if (!store_in(hub))
    return;
  for (struct record *record;
       (record = LIST_POP(&store_in(hub)->records, struct record, in_store));)
    free_record(record);
  keys_free(&store_in(hub)->keys);
  free(store_in(hub));
}

const struct handlers store_handlers = {.handle = handle,
                                        .describe = describe,
                                        .start = store_new,
                                        .reset = store_clear,
                                        .stop = store_free};
