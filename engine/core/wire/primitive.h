/* A row of the table of primitives, which is in core/primitives.c. The hub and the client know a
 * primitive by its row alone. */
#ifndef CORE_WIRE_PRIMITIVE_H
#define CORE_WIRE_PRIMITIVE_H

#include "core/wire/message.h"

struct primitive {
  const struct handlers *hub;           /* see hub/request.h */
  const struct client_handlers *client; /* see client/client.h */
};

extern const struct primitive primitives[FAMILY_COUNT];

// NOLINTBEGIN(bugprone-macro-parentheses): it declares `each`
#define PRIMITIVES_EACH(each)                                                                      \
  for (const struct primitive *each = primitives; each < primitives + FAMILY_COUNT; each++)
// NOLINTEND(bugprone-macro-parentheses)

/* For a type of message that a client receives: the primitive that it is for. */
extern const enum family message_families[MSG_COUNT];

#endif
