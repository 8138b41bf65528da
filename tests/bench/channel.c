#include "channel.h"

#include "measure.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

static struct channel secured(int socket) {
  SSL_CTX *context = SSL_CTX_new(TLS_method());
  require(socket >= 0 && context && SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) &&
              SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256") &&
              !setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)),
          "setting up TLS");
  SSL_CTX_set_read_ahead(context, 1);
  SSL_CTX_set_default_read_buffer_len(context, 1 << 16);
  struct channel channel = {socket, SSL_new(context)};
  require(channel.ssl && SSL_set_fd(channel.ssl, socket), "setting up TLS");
  return channel;
}

static struct channel dial_path(const char *path) {
  struct sockaddr_un to = {.sun_family = AF_UNIX};
  struct channel channel = {socket(AF_UNIX, SOCK_STREAM, 0), NULL};
  snprintf(to.sun_path, sizeof to.sun_path, "%s", path);
  require(channel.socket >= 0 && !connect(channel.socket, (struct sockaddr *)&to, sizeof to),
          "connecting");
  return channel;
}

struct channel channel_dial(const char *address) {
  char host[INET_ADDRSTRLEN];
  const char *colon = strchr(address, ':');
  if (address[0] == '/' || !colon)
    return dial_path(address);
  struct sockaddr_in to = {AF_INET, htons((uint16_t)strtol(colon + 1, NULL, 10)), {0}, {0}};
  snprintf(host, sizeof host, "%.*s", (int)(colon - address), address);
  struct channel channel = secured(socket(AF_INET, SOCK_STREAM, 0));
  require(inet_pton(AF_INET, host, &to.sin_addr) == 1 &&
              !connect(channel.socket, (struct sockaddr *)&to, sizeof to) &&
              SSL_connect(channel.ssl) == 1,
          "connecting");
  return channel;
}

int channel_listen(char *address, size_t size) {
  struct sockaddr_in at = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  int listener = socket(AF_INET, SOCK_STREAM, 0);
  require(listener >= 0 && !bind(listener, (struct sockaddr *)&at, sizeof at) &&
              !listen(listener, 1) &&
              !getsockname(listener, (struct sockaddr *)&at, &(socklen_t){sizeof at}),
          "listening");
  snprintf(address, size, "127.0.0.1:%d", ntohs(at.sin_port));
  return listener;
}

struct channel channel_accept(int listener, const char *folder) {
  struct channel channel = secured(accept(listener, NULL, NULL));
  require(!chdir(folder) && SSL_use_certificate_chain_file(channel.ssl, "certificate") == 1 &&
              SSL_use_PrivateKey_file(channel.ssl, "key", SSL_FILETYPE_PEM) == 1 &&
              SSL_accept(channel.ssl) == 1,
          "accepting");
  return channel;
}

void channel_poll(struct channel channel) {
  require(!fcntl(channel.socket, F_SETFL, O_NONBLOCK), "polling");
}

void channel_write(struct channel channel, const void *data, size_t size) {
  size_t written = 0;
  if (!channel.ssl)
    require(write(channel.socket, data, size) == (ssize_t)size, "writing");
  while (channel.ssl && !SSL_write_ex(channel.ssl, data, size, &written))
    require(SSL_get_error(channel.ssl, 0) == SSL_ERROR_WANT_WRITE, "writing");
}

size_t channel_read(struct channel channel, void *data, size_t size) {
  size_t got = 0;
  if (!channel.ssl) {
    ssize_t plain = read(channel.socket, data, size);
    require(plain > 0, "reading");
    return (size_t)plain;
  }
  while (!SSL_read_ex(channel.ssl, data, size, &got))
    require(SSL_get_error(channel.ssl, 0) == SSL_ERROR_WANT_READ, "reading");
  return got;
}
