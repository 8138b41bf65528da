/* Links over TCP: frames in TLS records, each frame followed by the bytes of its attached values.
 *
 * OpenSSL is driven directly on the socket's events. What is sent outside a turn of the loop is
 * written at once; what is sent inside one is gathered, and written together at its end. Only a
 * bounded stretch is encrypted ahead of the socket, and a large value is held by reference. */
#ifndef OS_LINK_TLS_H
#define OS_LINK_TLS_H

#include "os/os.h"

/* Takes the token from a file, or makes one up. The TLS context waits for its first use. */
coord_status tls_new(struct os *os, const char *token_file, bool publish);
void tls_free(struct tls *tls);

/* "" unless it was published. */
const char *tls_token_file(const struct tls *tls);

/* Makes the TLS context. DENIED if there is no token. */
coord_status tls_ready(struct os *os);

/* Takes over a socket that has connected, for the next `tls_connect`. */
void tls_use_next(struct os *os, int socket);

coord_status tls_connect(struct os *os, const char *address, struct link **link);

/* As in core/wire/driver.h. */
coord_status tls_redial(struct driver *driver, const char *address, struct link **link);
coord_status tls_send_frame(struct driver *driver, struct link *base, const char *frame, bool more);
bool tls_answers(struct driver *driver, struct link *base, int64_t *round_trip);

/* Outside the loop: goes on with handshakes and with writing, and looks for stalls, but reads no
 * message. Returns whether any link has got further. */
bool tls_tend(struct os *os);

/* In a forked child: closes its copies of the sockets. */
void tls_disown(struct os *os);

/* Takes over a socket that was accepted. */
void tls_accept(struct os *os, int socket);

/* Closes the oldest accepted link whose handshake is unfinished. Returns whether there was one. */
bool tls_evict(struct os *os);

#endif
