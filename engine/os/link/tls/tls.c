#include "os/link/tls/tls.h"

#include "core/node/channel/channel.h"
#include "os/link/tcp.h"
#include "os/link/tls/fork_gate.h"
#include "os/link/tls/health.h"

#include <assert.h>
#include <errno.h>
#include <openssl/err.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
  RECORD = 1 << 14,
  ENCRYPT_AHEAD = 1 << 17,
  ENCRYPT_AT_ONCE = 1 << 18,
  RECORDS_PER_KEY = 1 << 16, /* AES-GCM is safe for 2^24.5, and OpenSSL does not count them */
  BYTES_PER_TURN = 1 << 20,  /* then other links get a turn */
  BYTES_PER_DRAIN = 1 << 26,
  MOST_HELD = 64,
  MOST_UNAUTHENTICATED = 1024
};
#define HANDSHAKE_TIME (30 * SECOND)

static int bio_write(BIO *bio, const char *data, size_t size, size_t *written) {
  struct tls_link *link = BIO_get_data(bio);
  *written = size;
  return link->write_failed || bytes_append(&link->cipher, data, size) == COORD_OK;
}

static int bio_read(BIO *bio, char *data, size_t size, size_t *read) {
  struct tls_link *link = BIO_get_data(bio);
  ssize_t got = recv(link->base.socket, data, size, 0);
  BIO_clear_retry_flags(bio);
  if (got < 0 && (errno == EAGAIN || errno == EINTR))
    BIO_set_retry_read(bio);
  else if (got <= 0 && !link->error)
    link->error = got ? errno : EPIPE;
  link->base.link.heard |= got > 0;
  *read = got > 0 ? (size_t)got : 0;
  return got > 0;
}

static long bio_control(BIO *bio, int command, long number, void *pointer) {
  return command == BIO_CTRL_FLUSH;
}

/* Turns the link's failure into a status. A TLS error after the handshake cannot be told from
 * damage in transit, so it counts as a failure of the network. */
static coord_status fail(struct tls_link *link) {
  bool alert = ERR_GET_REASON(ERR_peek_error()) > SSL_AD_REASON_OFFSET;
  const char *peer = link->address ? link->address : "the peer";
  if (!link->error || alert)
    return psk_fail(!link->secure);
  ERR_clear_error();
  if (link->secure)
    return link->error == EPIPE ? FAIL(COORD_PEER_LOST, LINK_CLOSED)
                                : os_fail(link->error, "the connection to %s broke", peer);
  coord_status status =
      os_fail(link->error == EPIPE ? ECONNRESET : link->error, "%s could not be reached", peer);
  return link->error == ECONNREFUSED ? COORD_NOT_FOUND : status;
}

static coord_status encrypt_more(struct tls_link *link, size_t ahead) {
  while (link->secure && link->cipher.size < ahead) {
    const char *data = NULL;
    size_t written = 0;
    size_t size = stream_peek(&link->out, &data);
    if (!size)
      break;
    fork_gate_enter();
    bool done = (++link->records % RECORDS_PER_KEY ||
                 SSL_key_update(link->ssl, SSL_KEY_UPDATE_NOT_REQUESTED)) &&
                SSL_write_ex(link->ssl, data, size < RECORD ? size : RECORD, &written);
    coord_status status = done ? COORD_OK : psk_fail(false);
    fork_gate_leave();
    TRY(status);
    stream_consume(&link->out, written);
  }
  return COORD_OK;
}

static void set_blocked(struct tls_link *link, bool blocked) {
  if (blocked != link->blocked)
    os_set_watching(link->base.os, link->writable, blocked);
  link->blocked = blocked;
}

static void stop_writing(struct tls_link *link) {
  link->write_failed = true;
  stream_out_free(&link->out);
  set_blocked(link, false);
}

static void write_out(struct tls_link *link) {
  list_remove(&link->base.in_holding);
  link->held = 0;
  for (size_t total = 0; !link->write_failed;) {
    if (link->cipher_sent == link->cipher.size) {
      link->cipher_sent = link->cipher.size = 0;
      coord_status status = encrypt_more(link, ENCRYPT_AHEAD);
      if (status != COORD_OK) {
        link_end_at(&link->base, status, 0);
        break;
      }
    }
    size_t left = link->cipher.size - link->cipher_sent;
    assert(link->cipher_sent <= link->cipher.size);
    if (!left || total > BYTES_PER_DRAIN) {
      set_blocked(link, left != 0);
      return;
    }
    health_watch(link);
    ssize_t sent =
        send(link->base.socket, link->cipher.data + link->cipher_sent, left, MSG_NOSIGNAL);
    if (sent < 0 && (errno == EAGAIN || errno == EINTR)) {
      set_blocked(link, true);
      return;
    }
    if (sent < 0) {
      link->error = link->error ? link->error : errno;
      break;
    }
    link->cipher_sent += (size_t)sent;
    total += (size_t)sent;
  }
  stop_writing(link);
}

static void on_writable(evutil_socket_t socket, short what, void *argument) {
  struct tls_link *link = argument;
  link->base.os->progress = true;
  if (!link->base.closed)
    write_out(link);
}

static void release(struct os_link *link) {
  write_out((struct tls_link *)link);
}

/* Whether the message has exactly one large value, which is borrowed and small enough to encrypt at
 * once. The chunks of a tensor are like that. */
static bool is_borrowed_chunk(const struct message *message) {
  const coord_value *value = message->value;
  return !value->blob && !value->draft && value->size > INLINE_MAX &&
         value->size <= ENCRYPT_AT_ONCE && !value[1].draft && !value[2].draft &&
         value[1].size + value[2].size <= INLINE_MAX;
}

/* On a link with nothing else to write, the value is encrypted at once, so it need not be copied
 * first. */
static coord_status send_uncopied(struct tls_link *link, const struct message *message) {
  TRY(bytes_reserve(&link->cipher, message->value[0].size + FRAME_MAX));
  TRY(stream_put_borrowed(&link->out, message));
  coord_status status = encrypt_more(link, SIZE_MAX);
  if (status == COORD_OK) {
    write_out(link);
  } else {
    link_end_at(&link->base, status, 0);
    stop_writing(link);
  }
  return COORD_OK;
}

static void write_or_hold(struct tls_link *link, bool more) {
  if (link->blocked)
    return;
  if (link->base.os->dispatching || (more && ++link->held < MOST_HELD))
    link_hold(&link->base);
  else
    write_out(link);
}

static coord_status send_message(struct os_link *base, const struct message *message) {
  struct tls_link *link = (struct tls_link *)base;
  if (link->secure && !link->blocked && is_borrowed_chunk(message)) {
    write_out(link);
    if (!link->blocked && !link->write_failed)
      return send_uncopied(link, message);
  }
  if (link->write_failed)
    return COORD_OK;
  TRY(stream_put(&link->out, message));
  if (message->type == MSG_BYE) /* the link is about to be closed */
    write_out(link);
  else if (message->type == MSG_ACK && message->flags & FLAG_MORE) /* it must not split a batch */
    link_hold(base);
  else
    write_or_hold(link, message->flags & FLAG_MORE);
  return COORD_OK;
}

static coord_status send_frame(struct driver *driver, struct link *base, const char *frame,
                               bool more) {
  struct tls_link *link = (struct tls_link *)base;
  assert(link->base.kind == &tls_kind);
  if (link->write_failed || link->base.socket < 0)
    return COORD_OK;
  TRY(stream_put_frame(&link->out, frame));
  write_or_hold(link, more);
  links_release_unless(os_of(driver), more);
  return COORD_OK;
}

static void forget_unauthenticated(struct tls_link *link) {
  tls_of(link)->unauthenticated_count -= list_linked(&link->in_unauthenticated);
  list_remove(&link->in_unauthenticated);
}

static void note_address(struct tls_link *link) {
  char address[ADDRESS_MAX];
  char *copy = socket_peer(link->base.socket, address) ? text_copy(address, strlen(address)) : NULL;
  if (!copy)
    return;
  free(link->address);
  link->address = copy;
  link->base.link.address = link->dialled_at ? copy : NULL;
}

static coord_status handshake(struct tls_link *link) {
  fork_gate_enter();
  ERR_clear_error();
  int result = SSL_do_handshake(link->ssl);
  bool goes_on = result == 1 || SSL_get_error(link->ssl, result) == SSL_ERROR_WANT_READ;
  coord_status status = goes_on ? COORD_OK : fail(link);
  fork_gate_leave();
  if (result == 1 && !psk_was_used(link->ssl))
    return FAIL(COORD_DENIED, "the other side did not prove that it holds the token");
  if (result == 1) {
    link->secure = true;
    forget_unauthenticated(link);
    timer_stop(&link->base.os->node->timers, &link->base.deadline);
    note_address(link);
  }
  if (result == 1 && link->dialled_at)
    channel_connected(link->base.os->node, &link->base.link);
  write_out(link); /* an alert too, so that the other side can say why */
  return status;
}

/* Sets `*read` to 0 if no whole record has arrived yet. */
static coord_status decrypt(struct tls_link *link, char *space, size_t size, size_t *read) {
  coord_status status = COORD_OK;
  fork_gate_enter();
  if (!SSL_read_ex(link->ssl, space, size, read)) {
    *read = 0;
    if (!BIO_should_retry(SSL_get_rbio(link->ssl)) || !SSL_want_read(link->ssl))
      status = SSL_get_shutdown(link->ssl) ? FAIL(COORD_PEER_LOST, LINK_CLOSED) : fail(link);
  }
  fork_gate_leave();
  return status;
}

/* Unless it is `thorough`, it stops once OpenSSL has no buffered bytes. If the socket has more, its
 * event fires again. */
static coord_status read_in(struct tls_link *link, bool thorough) {
  size_t most = thorough ? BYTES_PER_DRAIN : BYTES_PER_TURN;
  if (!link->secure)
    TRY(handshake(link));
  for (size_t total = 0; link->secure && !link->base.closed;) {
    char *space = NULL;
    size_t size = 0;
    size_t read = 0;
    TRY(stream_space(&link->in, &space, &size));
    TRY(decrypt(link, space, size, &read));
    if (!read)
      break;
    link->base.os->progress = true;
    TRY(stream_take(&link->in, read, &link->base));
    total += read;
    if (!SSL_has_pending(link->ssl) && (total > most || (!thorough && !stream_in_value(&link->in))))
      break;
  }
  return COORD_OK;
}

static void read_link(struct os_link *base, bool thorough) {
  struct tls_link *link = (struct tls_link *)base;
  link->base.reading = true;
  coord_status status = read_in(link, thorough);
  link->base.reading = false;
  if (status != COORD_OK)
    link_end(&link->base, status);
}

static bool flushed(struct os_link *base) {
  struct tls_link *link = (struct tls_link *)base;
  const char *data = NULL;
  return !link->write_failed && !stream_peek(&link->out, &data) &&
         link->cipher_sent == link->cipher.size && tcp_health(base->socket, NULL) == TCP_IS_IDLE;
}

/* Bytes that OpenSSL buffered beyond the handshake would raise no event later. There are none,
 * because the peer sends nothing more until this end has written. */
static bool tend(struct tls_link *link) {
  bool was_secure = link->secure;
  if (link->blocked)
    write_out(link);
  coord_status status = !was_secure && link->dialled_at ? handshake(link) : COORD_OK;
  if (status != COORD_OK)
    link_end(&link->base, status);
  else if (link->base.link.channel && link->secure)
    (void)health_check(link);
  return was_secure != link->secure;
}

static bool tend_links(struct transport *transport) {
  struct tls *tls = (struct tls *)transport;
  bool connected = false;
  LIST_EACH (struct tls_link, link, &tls->links, in_links)
    if (!link->base.closed)
      connected |= tend(link);
  health_check_watched(tls);
  return connected;
}

static void disown(struct transport *transport) {
  LIST_EACH (struct tls_link, link, &((struct tls *)transport)->links, in_links)
    close(link->base.socket);
}

static void free_link(struct os_link *base) {
  struct tls_link *link = (struct tls_link *)base;
  forget_unauthenticated(link);
  os_unwatch(base->os, link->writable, -1);
  list_remove(&link->in_watched);
  if (base->abrupt)
    tcp_abort_on_close(base->socket);
  if (link->ssl) {
    fork_gate_enter();
    list_remove(&link->in_links);
    SSL_free(link->ssl);
    fork_gate_leave();
  }
  bytes_free(&link->cipher);
  stream_out_free(&link->out);
  stream_in_free(&link->in);
  free(link->address);
}

static coord_status set_up(struct tls *tls) {
  psk_close(&tls->psk);
  TRY(psk_open(&tls->psk, tls->base.os->token));
  if (!(tls->method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "coord")))
    return FAIL_MEMORY();
  BIO_meth_set_write_ex(tls->method, bio_write);
  BIO_meth_set_read_ex(tls->method, bio_read);
  BIO_meth_set_ctrl(tls->method, bio_control);
  return COORD_OK;
}

coord_status tls_ready(struct transport *transport) {
  struct tls *tls = (struct tls *)transport;
  if (!transport->os->token)
    return FAIL(COORD_DENIED, "a link over TCP needs the run's token file");
  if (tls->method)
    return COORD_OK;
  fork_gate_enter();
  coord_status status = set_up(tls);
  fork_gate_leave();
  return status;
}

static coord_status attach_ssl(struct tls_link *link) {
  struct os *os = link->base.os;
  struct tls *tls = tls_of(link);
  TRY(tls_ready(&tls->base));
  if (os->on_unshared_link)
    TRY(os->on_unshared_link(os));
  link->writable = event_new(os->base, link->base.socket, EV_WRITE | EV_PERSIST, on_writable, link);
  fork_gate_enter();
  if ((link->ssl = SSL_new(tls->psk.context)))
    list_append(&tls->links, &link->in_links);
  BIO *bio = link->writable && link->ssl ? BIO_new(tls->method) : NULL;
  fork_gate_leave();
  if (!bio)
    return FAIL_MEMORY();
  BIO_set_data(bio, link);
  BIO_set_init(bio, 1);
  SSL_set_bio(link->ssl, bio, bio);
  return COORD_OK;
}

static coord_status new_link(struct transport *transport, int socket, struct tls_link **link) {
  if (!(*link = (struct tls_link *)link_new(transport, socket)))
    return FAIL_MEMORY();
  coord_status status = socket >= 0 ? attach_ssl(*link) : COORD_OK;
  if (status != COORD_OK)
    link_shut(&(*link)->base);
  return status;
}

static coord_status reach(struct transport *transport, const char *address, double seconds,
                          bool retries, char own_host[HOST_MAX]) {
  struct tls *tls = (struct tls *)transport;
  assert(tls->next_socket < 0);
  TRY(tls_ready(transport));
  TRY(socket_reach(address, seconds, retries, &tls->next_socket, transport->os->hub_host));
  socket_own_host(tls->next_socket, own_host);
  return COORD_OK;
}

static coord_status dial(struct tls *tls, const char *address, int *socket) {
  char whole[ADDRESS_MAX];
  const char *hub_host = tls->base.os->hub_host;
  *socket = tls->next_socket;
  tls->next_socket = -1;
  if (*socket >= 0)
    return COORD_OK;
  if (address[0] != EVERY_HOST[0] || !hub_host[0])
    return socket_dial(address, socket);
  (void)snprintf(whole, sizeof whole, "%s%s", hub_host, address + 1);
  return socket_dial(whole, socket);
}

static coord_status connect_link(struct transport *transport, const char *address,
                                 struct link **made) {
  struct tls_link *link = NULL;
  int socket = -1;
  TRY(tls_ready(transport));
  coord_status status = dial((struct tls *)transport, address, &socket);
  if (status != COORD_OK && status != COORD_NOT_FOUND && status != COORD_IO)
    return status;
  TRY(new_link(transport, socket, &link));
  link->address = text_copy(address, strlen(address));
  link->dialled_at = os_now();
  if (status == COORD_OK) {
    note_address(link);
    SSL_set_verify(link->ssl, SSL_VERIFY_PEER, NULL);
    SSL_set_connect_state(link->ssl);
    status = handshake(link);
  }
  if (status != COORD_OK)
    link_end_at(&link->base, status, 0);
  *made = &link->base.link;
  return COORD_OK;
}

static bool evict(struct transport *transport) {
  struct tls *tls = (struct tls *)transport;
  struct tls_link *oldest =
      LIST_HEAD_OF(&tls->unauthenticated, struct tls_link, in_unauthenticated);
  assert(!oldest == !tls->unauthenticated_count);
  if (oldest) {
    forget_unauthenticated(oldest);
    link_shut(&oldest->base);
  }
  return oldest != NULL;
}

static void accept_link(struct transport *transport, int socket) {
  struct tls *tls = (struct tls *)transport;
  const struct node *node = transport->os->node;
  struct tls_link *link = NULL;
  if (new_link(transport, socket, &link) != COORD_OK)
    return;
  SSL_set_accept_state(link->ssl);
  if (tls->unauthenticated_count == MOST_UNAUTHENTICATED)
    evict(transport);
  tls->unauthenticated_count++;
  list_append(&tls->unauthenticated, &link->in_unauthenticated);
  /* Only hubs and agents limit the time, because a worker that dials another may start to compute
   * in the middle of its handshake. */
  if (node->hub || node->agent)
    link_end_at(&link->base, FAIL(COORD_TIMEOUT, "its handshake took too long"),
                os_now() + HANDSHAKE_TIME);
}

/* A name may resolve differently here than on other hosts, and a number may be a router's. So only
 * a number that can be bound, or localhost, narrows the listener to one interface. */
static coord_status listen_on_free_port(const char *host, int *socket, int *port) {
  char address[ADDRESS_MAX];
  bool number = host[0] == '[' || !host[strspn(host, "0123456789.")];
  (void)snprintf(address, sizeof address, "%s:0", host);
  if ((number || !strcmp(host, "localhost")) && socket_listen(address, socket, port) == COORD_OK)
    return COORD_OK;
  return socket_listen(EVERY_HOST ":0", socket, port);
}

static coord_status listen_on_tcp(struct transport *transport, const struct listening *listening,
                                  char address[ADDRESS_MAX]) {
  int port = 0;
  if (!listening->host[0])
    return COORD_OK;
  TRY(listening->exactly ? socket_listen(listening->exactly, &transport->socket, &port)
                         : listen_on_free_port(listening->host, &transport->socket, &port));
  (void)snprintf(address, ADDRESS_MAX, "%s:%d", listening->host, port);
  return COORD_OK;
}

static bool serves(const char *address) {
  return !address_is_local(address);
}

static void open_transport(struct transport *transport) {
  ((struct tls *)transport)->next_socket = -1;
  transport->os->driver.send_frame = send_frame;
  transport->os->driver.answers = health_answers;
}

static void close_transport(struct transport *transport) {
  struct tls *tls = (struct tls *)transport;
  assert(list_empty(&tls->links) && list_empty(&tls->watched) && !tls->unauthenticated_count);
  timer_stop(&transport->os->node->timers, &tls->check);
  descriptor_close(tls->next_socket);
  if (tls->psk.context) {
    fork_gate_enter();
    psk_close(&tls->psk);
    BIO_meth_free(tls->method);
    fork_gate_leave();
  }
}

const struct link_kind tls_kind = {
    .transport_size = sizeof(struct tls),
    .link_size = sizeof(struct tls_link),
    .serves = serves,
    .open = open_transport,
    .listen = listen_on_tcp,
    .accept = accept_link,
    .connect = connect_link,
    .send = send_message,
    .flushed = flushed,
    .read = read_link,
    .release = release,
    .free = free_link,
    .close = close_transport,
    .reach = reach,
    .evict = evict,
    .tend = tend_links,
    .disown = disown,
};
