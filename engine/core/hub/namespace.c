#include "core/hub/namespace.h"

#include "core/hub/objects.h"

#include <stdlib.h>

/* With a size of 0, it has none. */
static coord_status namespace_set(struct worker *worker, const char *name, size_t size) {
  char *prefix = NULL;
  if (size >= MAX_NAME)
    return FAIL(COORD_LIMIT, "a namespace is less than %d bytes", MAX_NAME);
  if (size) {
    if (!(prefix = calloc(1, size + 2)))
      return FAIL_MEMORY();
    memcpy(prefix, name, size);
    prefix[size++] = '/';
  }
  free(worker->prefix);
  worker->prefix = prefix;
  worker->prefix_size = (uint32_t)size;
  return COORD_OK;
}

coord_status namespace_read(struct worker *worker, const coord_value *profile) {
  coord_reader reader = {profile, 0};
  coord_item name;
  bool given = coord_reader_find(&reader, "namespace") == COORD_OK &&
               coord_reader_next(&reader, &name) == COORD_OK && name.type == COORD_TYPE_STRING;
  return namespace_set(worker, given ? name.data : NULL, given ? name.size : 0);
}

/* A team is named by its members. An empty name is a mistake, unless it is a prefix. */
static bool has_own_name(const struct message *message) {
  if (message->type == OP_STORE_LIST || message->type == OP_WATCH_OPEN)
    return true;
  return message->name_size && message->type != OP_TEAM_OPEN &&
         (operation_opens(message->type) || operations[message->type].family == FAMILY_STORE);
}

coord_status namespace_apply(struct request *request, char room[MAX_NAME]) {
  struct message *message = &request->message;
  const struct worker *worker = request->worker;
  if (!worker->prefix || !has_own_name(message))
    return COORD_OK;
  if (message->name_size > MAX_NAME - worker->prefix_size)
    return FAIL(COORD_LIMIT, "a name or key is at most %d bytes, with the namespace '%s' before it",
                MAX_NAME, worker->prefix);
  memcpy(room, worker->prefix, worker->prefix_size);
  if (message->name_size)
    memcpy(room + worker->prefix_size, message->name, message->name_size);
  message->name = room;
  message->name_size += worker->prefix_size;
  return COORD_OK;
}

void namespace_vacate(struct hub *hub, const char *name, size_t size) {
  LIST_EACH (struct object, object, &hub->all_objects, in_hub) {
    const struct message *options = &object->options;
    if (options->name_size > size && options->name[size] == '/' &&
        !memcmp(options->name, name, size))
      object_destroy(hub, object);
  }
}
