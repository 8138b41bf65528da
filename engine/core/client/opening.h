/* Messages for a gossip or a parameter table that the client does not know. One that overtakes the
 * answer to an open is held until that answer. Any other is late, for an object that has been
 * destroyed, and is dropped; so nothing has to be remembered of such an object. */
#ifndef CORE_CLIENT_OPENING_H
#define CORE_CLIENT_OPENING_H

#include "core/client/client.h"

/* From now until the open completes, such messages are held. */
void opening_begin(coord_op *open);

coord_status opening_hold(coord_client *client, const struct message *message);

/* Passes on what has been held for the object, which the client now knows. */
coord_status opening_deliver(coord_client *client, uint64_t object,
                             coord_status (*receive)(coord_client *, const struct message *));

#endif
