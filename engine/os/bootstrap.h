/* What each role needs of the real network before it joins: its token, its listener, and for one
 * that comes over TCP, the connection by which it learns its own address. */
#ifndef OS_BOOTSTRAP_H
#define OS_BOOTSTRAP_H

#include "os/os.h"

#include <coord/engine.h>

coord_status bootstrap_coordinator(struct os *os, const coord_engine_options *options);
coord_status bootstrap_agent(struct os *os, const coord_engine_options *options, double seconds);

/* One that was `launched` is on the host of the agent whose address it was given. */
coord_status bootstrap_client(struct os *os, const coord_connect_options *options, bool launched,
                              double seconds);

#endif
