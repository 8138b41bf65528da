/* The hub's part in gossip: it tells each member which of its neighbours take part, and where
 * they are. The weights themselves never come here: see gossip.h. */
#ifndef CORE_PRIMITIVES_GOSSIP_HUB_H
#define CORE_PRIMITIVES_GOSSIP_HUB_H

#include "core/hub/hub.h"

extern const struct handlers gossip_handlers;

#endif
