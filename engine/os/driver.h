/* The real driver: core/wire/driver.h over libevent, links, shared memory, processes and SQLite. */
#ifndef OS_DRIVER_H
#define OS_DRIVER_H

#include "os/os.h"

/* `os` must be zeroed. `os_close` must follow once the node is freed, even if this fails. */
coord_status os_open(struct os *os, struct node *node);
void os_close(struct os *os);

/* In a forked child, closes its copies of the listening sockets and the TCP connections. */
void os_disown(struct os *os);

#endif
