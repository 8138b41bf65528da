#include "os/link/tls/psk.h"

#include "base/error.h"

#include <openssl/core_names.h>
#include <openssl/err.h>
#include <openssl/kdf.h>
#include <string.h>

static bool derive(const struct token *token, const char *label, unsigned char *out, size_t size) {
  EVP_KDF *kdf = EVP_KDF_fetch(NULL, "HKDF", NULL);
  EVP_KDF_CTX *context = kdf ? EVP_KDF_CTX_new(kdf) : NULL;
  OSSL_PARAM params[] = {
      OSSL_PARAM_construct_utf8_string(OSSL_KDF_PARAM_DIGEST, "SHA256", 0),
      OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_KEY, (void *)token->text, token->size),
      OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_INFO, (void *)label, strlen(label)),
      OSSL_PARAM_construct_end()};
  bool derived = context && EVP_KDF_derive(context, out, size, params) == 1;
  EVP_KDF_CTX_free(context);
  EVP_KDF_free(kdf);
  return derived;
}

static const struct psk *psk_of(const SSL *ssl) {
  return SSL_CTX_get_app_data(SSL_get_SSL_CTX(ssl));
}

static SSL_SESSION *new_session(SSL *ssl) {
  static const unsigned char aes_128_gcm_sha256[] = {0x13, 0x01};
  const SSL_CIPHER *cipher = SSL_CIPHER_find(ssl, aes_128_gcm_sha256);
  SSL_SESSION *session = cipher ? SSL_SESSION_new() : NULL;
  if (session && SSL_SESSION_set1_master_key(session, psk_of(ssl)->key, PSK_BYTES) &&
      SSL_SESSION_set_cipher(session, cipher) &&
      SSL_SESSION_set_protocol_version(session, TLS1_3_VERSION))
    return session;
  SSL_SESSION_free(session);
  return NULL;
}

static int offer_key(SSL *ssl, const EVP_MD *digest, const unsigned char **identity, size_t *size,
                     SSL_SESSION **session) {
  *identity = psk_of(ssl)->identity;
  *size = PSK_IDENTITY_BYTES;
  *session = new_session(ssl);
  return *session != NULL;
}

static int find_key(SSL *ssl, const unsigned char *identity, size_t size, SSL_SESSION **session) {
  bool known = size == PSK_IDENTITY_BYTES && !CRYPTO_memcmp(identity, psk_of(ssl)->identity, size);
  *session = known ? new_session(ssl) : NULL;
  return 1;
}

/* Without this a client would take any server that shows a certificate in place of the key. */
static int refuse_certificate(X509_STORE_CTX *store, void *argument) {
  X509_STORE_CTX_set_error(store, X509_V_ERR_CERT_REJECTED);
  return 0;
}

/* A new context inherits the settings of the system's openssl.cnf, any of which could make every
 * handshake fail. So each is overridden here. A FIPS provider may lack X25519. */
static bool set_protocol(SSL_CTX *context) {
  SSL_CTX_clear_options(context, ~(uint64_t)0);
  SSL_CTX_set_security_level(context, 3); /* 128 bits */
  SSL_CTX_set_verify(context, SSL_VERIFY_NONE, NULL);
  bool has_groups = SSL_CTX_set1_groups_list(context, "X25519:P-256") ||
                    SSL_CTX_set1_groups_list(context, "P-256");
  return has_groups && SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) &&
         SSL_CTX_set_max_proto_version(context, TLS1_3_VERSION) &&
         SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256") &&
         SSL_CTX_set1_sigalgs_list(context, "ECDSA+SHA256") && SSL_CTX_set_num_tickets(context, 0);
}

coord_status psk_open(struct psk *psk, const struct token *token) {
  /* An engine's own thread may still be in OpenSSL when a process exits without closing it. */
  (void)OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, NULL);
  ERR_clear_error();
  SSL_CTX *context = psk->context = SSL_CTX_new(TLS_method());
  if (!context || !derive(token, "coord psk key", psk->key, sizeof psk->key) ||
      !derive(token, "coord psk identity", psk->identity, sizeof psk->identity) ||
      !set_protocol(context) || !SSL_CTX_set_app_data(context, psk))
    return psk_fail(false);
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
  ERR_clear_error();
  SSL_CTX_set_read_ahead(context, 1);
  SSL_CTX_set_default_read_buffer_len(context, 1 << 16);
  SSL_CTX_set_cert_verify_callback(context, refuse_certificate, NULL);
  SSL_CTX_set_psk_use_session_callback(context, offer_key);
  SSL_CTX_set_psk_find_session_callback(context, find_key);
  return COORD_OK;
}

void psk_close(struct psk *psk) {
  SSL_CTX_free(psk->context);
  explicit_bzero(psk, sizeof *psk);
}

bool psk_was_used(const SSL *ssl) {
  return SSL_session_reused(ssl) == 1;
}

coord_status psk_fail(bool in_handshake) {
  unsigned long error = ERR_peek_error();
  const char *text = ERR_reason_error_string(error);
  int reason = ERR_GET_REASON(error);
  ERR_clear_error();
  if (in_handshake &&
      (reason == SSL_R_SSLV3_ALERT_HANDSHAKE_FAILURE ||
       reason == SSL_R_SSLV3_ALERT_ILLEGAL_PARAMETER || reason == SSL_R_TLSV1_ALERT_DECRYPT_ERROR ||
       reason == SSL_R_CERTIFICATE_VERIFY_FAILED))
    return FAIL(COORD_DENIED,
                "the two sides do not hold the same token; use this run's token file");
  return FAIL(in_handshake ? COORD_DENIED : COORD_IO, "TLS failed: %s",
              text ? text : "no reason was given");
}
