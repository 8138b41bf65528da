/* The table of the kinds of link. A new kind needs a folder here and an entry in kinds.c. */
#ifndef OS_LINK_KINDS_H
#define OS_LINK_KINDS_H

#include "os/os.h"

/* Gives the node a transport of each kind. `links_close` must follow, even if this fails. */
coord_status links_open(struct os *os);

#endif
