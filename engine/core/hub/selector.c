#include "core/hub/selector.h"

#include "base/limits.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>

coord_status workers_add(struct workers *workers, struct worker *worker) {
  TRY(ARRAY_RESERVE(workers->at, workers->capacity, workers->count + 1));
  workers->at[workers->count++] = worker;
  return COORD_OK;
}

static coord_status choose(struct hub *hub, struct workers *workers, struct worker *worker) {
  if (worker->mark == hub->roster->marks)
    return COORD_OK;
  worker->mark = hub->roster->marks;
  return workers_add(workers, worker);
}

static coord_status choose_group(struct hub *hub, struct workers *workers,
                                 const struct group *group, const char *glob) {
  for (uint32_t rank = 0; rank < group->size; rank++) {
    struct worker *worker = group->workers.at[rank];
    if (!glob || fnmatch(glob, worker->name, 0) == 0)
      TRY(choose(hub, workers, worker));
  }
  return COORD_OK;
}

static coord_status unknown(struct hub *hub, const char *name, size_t size) {
  const char *slash = memchr(name, '/', size);
  const struct group *known = slash ? roster_group(hub, name, (size_t)(slash - name)) : NULL;
  if (known)
    return FAIL(COORD_NOT_FOUND,
                "there is no worker '%.*s': group '%s' has %" PRIu32 ", from rank 0", (int)size,
                name, known->name, known->size);
  char groups[256] = "";
  size_t at = 0;
  TABLE_EACH (struct group, group, &hub->roster->groups, entry) {
    if (at >= sizeof groups)
      break;
    at += (size_t)snprintf(groups + at, sizeof groups - at, "%s%s", at ? ", " : "", group->name);
  }
  return FAIL(COORD_NOT_FOUND, "there is no group or worker '%.*s'; the groups are: %s", (int)size,
              name, at ? groups : "none");
}

/* Only `*` and `?` are special in a selector, so fnmatch's other special characters are escaped. */
static coord_status choose_matching(struct hub *hub, struct workers *workers,
                                    const coord_item *name) {
  char glob[2 * MAX_NAME + 1];
  size_t size = 0;
  for (const char *at = name->data; at < name->data + name->size; at++) {
    if (!*at)
      return COORD_OK; /* no name has a zero byte */
    if (*at == '[' || *at == '\\')
      glob[size++] = '\\';
    glob[size++] = *at;
  }
  glob[size] = '\0';
  bool ranks = strchr(glob, '/') != NULL;
  TABLE_EACH (struct group, group, &hub->roster->groups, entry)
    if (ranks || fnmatch(glob, group->name, 0) == 0)
      TRY(choose_group(hub, workers, group, ranks ? glob : NULL));
  return COORD_OK;
}

static coord_status choose_named(struct hub *hub, struct workers *workers, const coord_item *name) {
  if (name->type != COORD_TYPE_STRING || name->size > MAX_NAME)
    return FAIL(COORD_INVALID, "a selector is a name, a glob or a list of those, not %s",
                name->type == COORD_TYPE_STRING ? "a string so long" : type_phrase(name->type));
  const struct group *named = roster_group(hub, name->data, name->size);
  if (named)
    return choose_group(hub, workers, named, NULL);
  struct worker *worker = roster_worker(hub, name->data, name->size);
  if (worker)
    return choose(hub, workers, worker);
  if (!memchr(name->data, '*', name->size) && !memchr(name->data, '?', name->size))
    return unknown(hub, name->data, name->size);
  return choose_matching(hub, workers, name);
}

coord_status selector_resolve(struct hub *hub, const coord_value *selector,
                              struct workers *workers) {
  coord_reader reader = {selector, 0};
  coord_item item;
  hub->roster->marks++;
  TRY(coord_reader_next(&reader, &item));
  if (!item_is_list(&item))
    return choose_named(hub, workers, &item);
  for (size_t left = item.size; left; left--) {
    TRY(coord_reader_next(&reader, &item));
    TRY(choose_named(hub, workers, &item));
  }
  return COORD_OK;
}

coord_status selector_one(struct hub *hub, const char *name, size_t size, struct worker **worker) {
  const struct group *group = roster_group(hub, name, size);
  if (group && group->size != 1)
    return FAIL(COORD_INVALID, "'%s' is a group of %" PRIu32 ": name one worker, such as '%s/0'",
                group->name, group->size, group->name);
  *worker = group ? group->workers.at[0] : roster_worker(hub, name, size);
  return *worker ? COORD_OK : unknown(hub, name, size);
}

coord_status workers_write(const struct workers *workers, coord_value *value) {
  TRY(coord_value_add_list(value, workers->count));
  for (uint32_t i = 0; i < workers->count; i++)
    TRY(value_add_text(value, workers->at[i]->name));
  return COORD_OK;
}

void workers_text(const struct workers *workers, char *text, size_t size) {
  enum { SHOWN = 8 };
  size_t at = 0;
  text[0] = '\0';
  for (uint32_t i = 0; i < workers->count && i < SHOWN && at < size; i++)
    at += (size_t)snprintf(text + at, size - at, "%s%s", i ? ", " : "", workers->at[i]->name);
  if (workers->count > SHOWN && at < size)
    (void)snprintf(text + at, size - at, " and %" PRIu32 " more", workers->count - SHOWN);
}
