/* A blocking connection for the peers' programs: a Unix socket, or TLS 1.3 over TCP with the cipher
 * that coord uses. Any failure ends the program. */
#ifndef BENCH_CHANNEL_H
#define BENCH_CHANNEL_H

#include <openssl/ssl.h>

struct channel {
  int socket;
  SSL *ssl; /* NULL on a Unix socket */
};

/* `address` is a path, or HOST:PORT for TLS. */
struct channel channel_dial(const char *address);

/* Listens on a free port of loopback, and says where. */
int channel_listen(char *address, size_t size);

/* `folder` has the files `certificate` and `key`. */
struct channel channel_accept(int listener, const char *folder);

/* From now on it spins where it would sleep. */
void channel_poll(struct channel channel);

void channel_write(struct channel channel, const void *data, size_t size);

/* Reads some bytes, up to `size`. */
size_t channel_read(struct channel channel, void *data, size_t size);

#endif
