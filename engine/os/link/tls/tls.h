/* Links over TCP: frames in TLS records, each frame followed by the bytes of its attached values.
 *
 * OpenSSL is driven directly on the socket's events. What is sent outside a step of the loop is
 * written at once. What is sent inside a step is gathered, and written together at its end. Only a
 * bounded amount is encrypted ahead of the socket, and a large value is held by reference. */
#ifndef OS_LINK_TLS_TLS_H
#define OS_LINK_TLS_TLS_H

#include "os/link/link.h"

extern const struct link_kind tls_kind;

/* Makes the TLS context, which otherwise waits for its first use. DENIED if there is no token. */
coord_status tls_ready(struct transport *transport);

#endif
