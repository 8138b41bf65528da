#include "core/hub/objects.h"

#include "base/limits.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

coord_status object_find(struct request *request) {
  const struct operation *operation = &operations[request->message.type];
  struct object *object = tickets_find(&request->hub->objects, request->message.object);
  if (!object)
    return FAIL(COORD_CLOSED, "the %s has been destroyed", operation->public.kind);
  if (operation->family != FAMILY_OBJECT && operation->family != object->family)
    return FAIL(COORD_MISMATCH, "%s '%s' has no operation %s", object->kind, OBJECT_NAME(object),
                operation->public.verb);
  request->object = object;
  return COORD_OK;
}

coord_status object_size_option(const struct request *request, int slot, const char *name,
                                int64_t most, int64_t *size) {
  if (!message_has(&request->message, slot))
    return WAITING;
  *size = request->message.word[slot];
  if (*size < 1)
    return FAIL(COORD_INVALID, "%s must be at least 1, not %" PRId64, name, *size);
  if (*size > most)
    return FAIL(COORD_LIMIT, "%s is at most %" PRId64 ", not %" PRId64, name, most, *size);
  return COORD_OK;
}

coord_status object_check_index(const struct object *object, const char *noun, int64_t index,
                                int64_t count) {
  if (index >= 0 && index < count)
    return COORD_OK;
  return FAIL(COORD_INVALID, "%s '%s' has no %s %" PRId64 ": they are 0 to %" PRId64, object->kind,
              OBJECT_NAME(object), noun, index, count - 1);
}

void object_wake_all(struct object *object) {
  LIST_EACH (struct request, request, &object->requests, in_object)
    request_wake(request);
}

void object_destroy(struct hub *hub, struct object *object) {
  object_wake_all(object);
  for (struct request *request; (request = LIST_POP(&object->requests, struct request, in_object));)
    request->object = NULL;
  if (object->entry.hh.tbl)
    table_remove(&hub->objects_by_name, &object->entry);
  tickets_withdraw(&hub->objects, object->id);
  list_remove(&object->in_hub);
  assert(hub->object_count > 0);
  hub->object_count--;
  primitives[object->family].hub->free(hub, object);
  message_drop(&object->options);
  free(object);
}

void objects_destroy_all(struct hub *hub) {
  for (struct object *object; (object = LIST_POP(&hub->all_objects, struct object, in_hub));)
    object_destroy(hub, object);
}

static coord_status create(struct request *request, bool named) {
  struct hub *hub = request->hub;
  const struct operation *operation = &operations[request->message.type];
  const struct handlers *handlers = primitives[operation->family].hub;
  if (hub->object_count == MAX_OBJECTS)
    return FAIL(COORD_LIMIT, "a run has at most %d objects; destroy those that are done with",
                MAX_OBJECTS);
  struct object *object = request->object = calloc(1, handlers->size);
  if (!object)
    return FAIL_MEMORY();
  hub->object_count++;
  object->family = operation->family;
  object->kind = operation->public.kind;
  list_append(&hub->all_objects, &object->in_hub);
  const struct message *options = &object->options;
  coord_status status = message_keep(&object->options, &request->message);
  if (status == COORD_OK)
    status = tickets_issue(&hub->objects, object, &object->id);
  if (status == COORD_OK)
    status = handlers->create(request);
  if (status == COORD_OK && named)
    status = table_add(&hub->objects_by_name, &object->entry, options->name, options->name_size);
  if (status != COORD_OK) {
    object_destroy(hub, object);
    request->object = NULL;
  } else if (named) {
    hub_wake(hub, SCOPE_UNMADE, options->name, options->name_size);
  }
  return status;
}

static const char *option_text(const coord_param *param, const struct message *options,
                               char text[32]) {
  int64_t word = options->word[param->slot];
  if (param->type == COORD_ARG_BOOL)
    return word ? "true" : "false";
  if (!message_has(options, param->slot))
    return "unset";
  if (param->type == COORD_ARG_FLOAT)
    (void)snprintf(text, 32, "%g", word_to_float(word));
  else
    (void)snprintf(text, 32, "%" PRId64, word);
  return word == INT64_MAX ? "unbounded" : text;
}

static coord_status agree(const struct request *request) {
  const struct message *asked = &request->message;
  const struct object *object = request->object;
  const coord_operation *operation = &operations[asked->type].public;
  if (object->options.type != asked->type)
    return FAIL(COORD_MISMATCH, "'%s' is the name of a %s, and cannot be opened as a %s",
                OBJECT_NAME(object), object->kind, operation->kind);
  for (const coord_param *param = operation->params; param->name; param++) {
    char has[32];
    char wanted[32];
    if (param->type <= COORD_ARG_BOOL && message_has(asked, param->slot) &&
        asked->word[param->slot] != object->options.word[param->slot])
      return FAIL(COORD_MISMATCH, "%s '%s' has %s = %s, not %s", object->kind, OBJECT_NAME(object),
                  param->name, option_text(param, &object->options, has),
                  option_text(param, asked, wanted));
  }
  return COORD_OK;
}

static coord_status open_object(struct request *request) {
  struct hub *hub = request->hub;
  const struct message *asked = &request->message;
  bool named = !primitives[operations[asked->type].family].hub->anonymous;
  if (named && !asked->name_size)
    return FAIL(COORD_INVALID, "a name cannot be empty");
  if (named)
    request->object =
        TABLE_FIND(&hub->objects_by_name, asked->name, asked->name_size, struct object, entry);
  coord_status status = request->object ? agree(request) : create(request, named);
  if (status == WAITING)
    return request_wait(request, SCOPE_UNMADE, asked->name, asked->name_size);
  TRY(status);
  const struct handlers *handlers = primitives[request->object->family].hub;
  hub->reply.object = request->object->id;
  return handlers->join ? handlers->join(request) : COORD_OK;
}

static coord_status handle(struct request *request) {
  if (request->message.type != OP_DESTROY)
    return open_object(request);
  object_destroy(request->hub, request->object);
  return COORD_OK;
}

static void describe(struct request *request, char *text, size_t size) {
  (void)snprintf(text, size, "%s '%.*s' to be created, by an open that gives its options",
                 operations[request->message.type].public.kind, NAME_OF(&request->message));
}

const struct handlers object_handlers = {.handle = handle, .describe = describe};
