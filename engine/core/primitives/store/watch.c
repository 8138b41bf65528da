/* Watches on the store. A watch is an object with no name: it queues every change under its prefix,
 * in order, until its worker takes it, and ends with that worker. */
#include "core/hub/objects.h"
#include "core/hub/roster.h"
#include "core/primitives/store/store.h"

#include <stdio.h>

enum { NEXT_BATCH }; /* the word of its request */

enum { MAX_UNREAD = 1 << 20, MAX_UNREAD_MIB = 256, BATCH_BYTES = 4096 };

struct watch {
  struct object object;
  struct watcher watcher;
  struct monitor owner;
  struct list changes;
  size_t unread;
  uint64_t unread_bytes;
  size_t hidden; /* the bytes of its owner's namespace */
  bool overrun;
};

static uint64_t size_of(const struct message *change) {
  return change->name_size + value_size(&change->value[0]);
}

static void key_changed(struct hub *hub, struct watcher *watcher, const char *key, size_t size,
                        const coord_value *value) {
  struct watch *watch = CONTAINER(watcher, struct watch, watcher);
  if (size < watch->hidden || watch->overrun)
    return;
  struct message change = {.name = key + watch->hidden,
                           .name_size = (uint32_t)(size - watch->hidden)};
  if (value)
    change.value[0] = *value;
  watch->unread_bytes += size_of(&change);
  watch->overrun = ++watch->unread > MAX_UNREAD || watch->unread_bytes > MAX_UNREAD_MIB << 20 ||
                   owned_message_append(&watch->changes, &change) != COORD_OK;
  if (watch->overrun) /* its owner learns at once, and not after working through them */
    owned_messages_free(&watch->changes);
  object_wake_all(&watch->object);
}

static void owner_changed(struct hub *hub, struct monitor *monitor, enum monitor_event event) {
  if (monitor->worker->state != WORKER_ATTACHED)
    object_destroy(hub, &CONTAINER(monitor, struct watch, owner)->object);
}

static coord_status create(struct request *request) {
  struct watch *watch = (struct watch *)request->object;
  watch->watcher.changed = key_changed;
  watch->hidden = request->worker->prefix_size;
  monitor_start(&watch->owner, request->worker, owner_changed);
  return store_watch(request->hub, &watch->watcher, request->message.name,
                     request->message.name_size);
}

static void free_watch(struct hub *hub, struct object *object) {
  struct watch *watch = (struct watch *)object;
  store_unwatch(hub, &watch->watcher);
  monitor_stop(&watch->owner);
  owned_messages_free(&watch->changes);
}

/* The first change, and with `batch` as many more as fit a small answer. */
static size_t count_taken(struct watch *watch, bool batch) {
  size_t count = 0;
  uint64_t bytes = 0;
  LIST_EACH (struct owned_message, change, &watch->changes, node) {
    bytes += size_of(&change->message);
    if (count && (!batch || bytes > BATCH_BYTES))
      break;
    count++;
  }
  return count;
}

static coord_status handle(struct request *request) {
  struct watch *watch = (struct watch *)request->object;
  size_t count = count_taken(watch, request->message.word[NEXT_BATCH]);
  if (watch->overrun)
    return FAIL(COORD_LIMIT, "the watch on '%s' fell more than %d changes or %d MiB behind",
                OBJECT_NAME(&watch->object), MAX_UNREAD, MAX_UNREAD_MIB);
  if (!count)
    return request_wait(request, watch->object.id, NULL, 0);
  coord_value *pairs = reply_value(request->hub);
  coord_status status = coord_value_add_list(pairs, 2 * count);
  for (; count; count--, watch->unread--) {
    struct owned_message *change = LIST_HEAD_OF(&watch->changes, struct owned_message, node);
    (void)coord_value_add_string(pairs, change->message.name, change->message.name_size);
    status = coord_value_add_value(pairs, &change->message.value[0]);
    watch->unread_bytes -= size_of(&change->message);
    owned_message_free(change);
  }
  return status;
}

static void describe(struct request *request, char *text, size_t size) {
  (void)snprintf(text, size, "a change under '%s'", OBJECT_NAME(request->object));
}

const struct handlers watch_handlers = {.handle = handle,
                                        .describe = describe,
                                        .size = sizeof(struct watch),
                                        .anonymous = true,
                                        .create = create,
                                        .free = free_watch};
