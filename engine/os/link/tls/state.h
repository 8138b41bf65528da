/* The state of the TLS transport and of its links, which tls.c and health.c share. */
#ifndef OS_LINK_TLS_STATE_H
#define OS_LINK_TLS_STATE_H

#include "os/link/tls/psk.h"
#include "os/link/tls/stream.h"

struct tls {
  struct transport base;
  struct psk psk;
  BIO_METHOD *method;
  struct list unauthenticated; /* accepted links that are still in their handshake, oldest first */
  size_t unauthenticated_count;
  int next_socket;     /* a connection that `links_reach` has made for the next link, or -1 */
  struct list links;   /* changed only inside the fork gate, so that a child can walk it */
  struct list watched; /* links that may have unacknowledged bytes */
  struct timer check;  /* when to check those for a stall */
};

struct tls_link {
  struct os_link base;
  SSL *ssl;
  struct event *writable;
  struct list in_unauthenticated, in_links, in_watched;
  int64_t dialled_at; /* 0 for a link that was accepted */
  unsigned records;   /* how many it has encrypted */
  unsigned held;      /* how many messages it holds back */
  bool probes;        /* TCP keep-alive probes go out every second */
  bool secure;        /* the handshake has finished */
  bool blocked;       /* it waits for the socket to become writable */
  bool write_failed;  /* the next read will find out why */
  int error;          /* the system's, if there was one */
  char *address;
  struct bytes cipher;
  size_t cipher_sent;
  struct stream_out out;
  struct stream_in in;
};

static inline struct tls *tls_of(const struct tls_link *link) {
  return (struct tls *)link->base.transport;
}

#endif
