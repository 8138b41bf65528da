/* Selectors: "group", "group/3", a glob with `*` and `?`, "main", or a list of those. */
#ifndef CORE_HUB_SELECTOR_H
#define CORE_HUB_SELECTOR_H

#include "core/hub/roster.h"

/* Adds the chosen workers, each once: in the order of the list, then of the groups, then by rank.
 * A name that the run does not have is NOT_FOUND; a glob may match nobody. The caller frees. */
coord_status selector_resolve(struct hub *hub, const coord_value *selector,
                              struct workers *workers);

/* The worker of that name, or the only one of the group of that name. */
coord_status selector_one(struct hub *hub, const char *name, size_t size, struct worker **worker);

coord_status workers_add(struct workers *workers, struct worker *worker);

/* Writes a list of their names. */
coord_status workers_write(const struct workers *workers, coord_value *value);

/* "a/0, a/1 and 7 more" */
void workers_text(const struct workers *workers, char *text, size_t size);

#endif
