/* Puts a node together from the layers of the core, and takes it apart. It is the only module that
 * knows them all, so each layer includes only those below it. */
#ifndef CORE_ROLES_H
#define CORE_ROLES_H

#include "core/node/node.h"

/* Gives a zeroed node, which has its driver, an endpoint. Even after a failure it is to be freed.
 */
coord_status node_open(struct node *node);

/* Frees the roles and closes the links. */
void node_free(struct node *node);

#endif
