#include "core/hub/namespace.h"

#include "core/hub/objects.h"

/* An empty name is a mistake, unless the name is optional, as a prefix is. */
static bool has_own_name(const struct message *message) {
  const struct operation *operation = &operations[message->type];
  return operation->namespaced &&
         (message->name_size || operation->public.params->role != COORD_ARG_REQUIRED);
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
