/* TLS 1.3 with the token as an external pre-shared key, and X25519 or P-256 for forward secrecy.
 *
 * Neither side holds or accepts a certificate, so a handshake succeeds only between two holders of
 * the token. The key and its public identity are derived from the token under different labels. */
#ifndef OS_LINK_TLS_PSK_H
#define OS_LINK_TLS_PSK_H

#include "os/token.h"

#include <openssl/ssl.h>

enum { PSK_BYTES = 32, PSK_IDENTITY_BYTES = 16 };

struct psk {
  SSL_CTX *context;
  unsigned char key[PSK_BYTES], identity[PSK_IDENTITY_BYTES];
};

/* `psk` must be zeroed, and must not move. `psk_close` must follow, even if this fails. */
coord_status psk_open(struct psk *psk, const struct token *token);
void psk_close(struct psk *psk);

/* Whether a finished handshake was made with the key. */
bool psk_was_used(const SSL *ssl);

/* Turns the error in OpenSSL's queue into a status and a message for the user. */
coord_status psk_fail(bool in_handshake);

#endif
