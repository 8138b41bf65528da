/* Accepting links: one listening socket for each kind of link that the node takes. */
#ifndef OS_LINK_LISTENER_H
#define OS_LINK_LISTENER_H

#include "os/link/link.h"

/* Starts listening, and sets the driver's address. */
coord_status listener_open(struct os *os, const struct listening *listening);
void listener_close(struct os *os);

/* The driver's `take_callers`: see core/wire/driver.h. */
void listener_take_callers(struct driver *driver);

/* In a forked child, closes its copies of the listening sockets. */
void listener_disown(const struct os *os);

#endif
