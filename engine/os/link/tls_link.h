/* What tls.c and tls_health.c share. */
#ifndef OS_LINK_TLS_LINK_H
#define OS_LINK_TLS_LINK_H

#include "os/link/psk.h"
#include "os/link/stream.h"
#include "os/link/tls.h"

struct tls {
  struct token token;
  struct psk psk;
  BIO_METHOD *method;
  struct list unauthenticated; /* accepted links that have yet to prove the token, oldest first */
  size_t unauthenticated_count;
  int next_socket;
  struct os *os;
  struct list links;   /* changed only inside the fork gate */
  struct list watched; /* those that may have bytes on their way */
  struct timer check;  /* at those */
};

struct tls_link {
  struct os_link base;
  SSL *ssl;
  struct event *writable;
  struct list in_unauthenticated, in_links, in_watched;
  int64_t dialled_at;
  bool probes;
  unsigned records; /* under its present key */
  bool secure, blocked,
      write_failed; /* write_failed: writing has failed, and reading will find out why */
  int error;        /* the system's, if there was one */
  unsigned held;
  char *address;
  struct bytes cipher;
  size_t cipher_sent;
  struct stream_out out;
  struct stream_in in;
};

/* tls.c. Each does as much as the socket allows now. */
coord_status tls_handshake(struct tls_link *link);
void tls_write_out(struct tls_link *link);

/* tls_health.c: the link has written something, which may never be acknowledged. */
void tls_watch(struct tls_link *link);

#endif
