/* Setting a node up on the real network before it joins: its token and its listener. A node on
 * another host also connects to the coordinator here, which tells it its own address. */
#ifndef OS_BOOTSTRAP_H
#define OS_BOOTSTRAP_H

#include "os/os.h"

#include <coord/engine.h>

coord_status bootstrap_coordinator(struct os *os, const coord_engine_options *options);
coord_status bootstrap_agent(struct os *os, const coord_engine_options *options, double seconds);

/* A client that was `launched` is on the same host as the agent whose address it was given. */
coord_status bootstrap_client(struct os *os, const coord_connect_options *options, bool launched,
                              double seconds);

#endif
