/* The far end of a TLS link, on a connected socket that it is given as its standard input.
 *
 *     tls_peer send TOKEN_FILE FILE   proves the token, sends the file, and prints what comes back
 *     tls_peer pretend                a server with a certificate and no token; prints what it gets
 */
#include "os/link/tls/psk.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static void print_until_closed(SSL *ssl) {
  char data[4096];
  for (size_t size = 0; SSL_read_ex(ssl, data, sizeof data, &size);)
    (void)fwrite(data, 1, size, stdout);
}

static bool send_file(SSL *ssl, const char *path) {
  char data[4096];
  FILE *file = fopen(path, "rbe");
  if (!file)
    return false;
  for (size_t size = 0; (size = fread(data, 1, sizeof data, file));)
    if (!SSL_write_ex(ssl, data, size, &size))
      break;
  return fclose(file) == 0;
}

static bool send_with_token(const char *token_file, const char *path) {
  struct token token;
  struct psk psk = {0};
  bool ready = token_open(&token, token_file) == COORD_OK && psk_open(&psk, &token) == COORD_OK;
  SSL *ssl = ready ? SSL_new(psk.context) : NULL;
  bool sent = ssl && SSL_set_fd(ssl, STDIN_FILENO) && SSL_connect(ssl) == 1 && send_file(ssl, path);
  if (sent)
    print_until_closed(ssl);
  SSL_free(ssl);
  psk_close(&psk);
  token_close(&token);
  return sent;
}

static bool pretend(void) {
  EVP_PKEY *key = EVP_EC_gen("P-256");
  X509 *certificate = X509_new();
  SSL_CTX *context = SSL_CTX_new(TLS_server_method());
  bool ready = key && certificate && context && X509_set_pubkey(certificate, key) &&
               X509_gmtime_adj(X509_getm_notBefore(certificate), 0) &&
               X509_gmtime_adj(X509_getm_notAfter(certificate), 3600) &&
               X509_sign(certificate, key, EVP_sha256()) &&
               SSL_CTX_use_certificate(context, certificate) &&
               SSL_CTX_use_PrivateKey(context, key);
  SSL *ssl = ready ? SSL_new(context) : NULL;
  if (ssl && SSL_set_fd(ssl, STDIN_FILENO) && SSL_accept(ssl) == 1)
    print_until_closed(ssl);
  SSL_free(ssl);
  SSL_CTX_free(context);
  X509_free(certificate);
  EVP_PKEY_free(key);
  return ready;
}

int main(int argc, char **argv) {
  (void)signal(SIGPIPE, SIG_IGN);
  if (argc == 4 && !strcmp(argv[1], "send"))
    return !send_with_token(argv[2], argv[3]);
  return argc == 2 && !strcmp(argv[1], "pretend") ? !pretend() : 2;
}
