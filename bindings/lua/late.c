/* The `coord` program loads OpenSSL and SQLite when it first calls them: linking them would be a
 * quarter of what a worker's start costs, and most workers call neither.
 *
 * Each function here stands in for the library's own. If the library cannot be loaded it fails as
 * that one would, and the library's message for an error is the loader's. A function that the
 * engine calls and that is missing here makes the linker take the library after all. */
#include <dlfcn.h>
#include <openssl/err.h>
#include <openssl/kdf.h>
#include <openssl/ssl.h>
#include <sqlite3.h>
#include <stdio.h>

static _Thread_local char problem[256];

static void *find(void *_Atomic *found, const char *library, const char *name) {
  void *function = *found;
  if (function)
    return function;
  void *handle = dlopen(library, RTLD_LAZY | RTLD_LOCAL);
  if (!(function = handle ? dlsym(handle, name) : NULL))
    (void)snprintf(problem, sizeof problem, "%s", dlerror());
  *found = function;
  return function;
}

// clang-format off
// NOLINTBEGIN(bugprone-macro-parentheses,readability-inconsistent-declaration-parameter-name)
#define WITH0(_)             (void), ()
#define WITH1(A)             (A a), (a)
#define WITH2(A, B)          (A a, B b), (a, b)
#define WITH3(A, B, C)       (A a, B b, C c), (a, b, c)
#define WITH4(A, B, C, D)    (A a, B b, C c, D d), (a, b, c, d)
#define WITH5(A, B, C, D, E) (A a, B b, C c, D d, E e), (a, b, c, d, e)

#define DEFINE(type, name, call, failure, parameters, arguments)                                   \
  type name parameters {                                                                           \
    static void *_Atomic found;                                                                    \
    __typeof__(name) *function = NULL;                                                             \
    call (*(void **)&function = find(&found, LIBRARY, #name)) ? function arguments : failure;      \
  }
#define GIVES(type, failure, name, with) DEFINE(type, name, return, failure, with)
#define DOES(name, with)                 DEFINE(void, name, , (void)0, with)
/* Freeing nothing loads nothing. */
#define FREES(name, object)              DEFINE(void, name, if (a), (void)0, (object a), (a))

typedef int bio_reader(BIO *, char *, size_t, size_t *);
typedef int bio_writer(BIO *, const char *, size_t, size_t *);
typedef long bio_controller(BIO *, int, long, void *);
typedef int verifier(X509_STORE_CTX *, void *);

#define LIBRARY "libssl.so.3" /* and libcrypto, which it needs */
DOES(BIO_clear_flags, WITH2(BIO *, int))
GIVES(void *, NULL, BIO_get_data, WITH1(BIO *))
FREES(BIO_meth_free, BIO_METHOD *)
GIVES(BIO_METHOD *, NULL, BIO_meth_new, WITH2(int, const char *))
GIVES(int, 0, BIO_meth_set_ctrl, WITH2(BIO_METHOD *, bio_controller *))
GIVES(int, 0, BIO_meth_set_read_ex, WITH2(BIO_METHOD *, bio_reader *))
GIVES(int, 0, BIO_meth_set_write_ex, WITH2(BIO_METHOD *, bio_writer *))
GIVES(BIO *, NULL, BIO_new, WITH1(const BIO_METHOD *))
DOES(BIO_set_data, WITH2(BIO *, void *))
DOES(BIO_set_flags, WITH2(BIO *, int))
DOES(BIO_set_init, WITH2(BIO *, int))
GIVES(int, 0, BIO_test_flags, WITH2(const BIO *, int))
GIVES(int, 1, CRYPTO_memcmp, WITH3(const void *, const void *, size_t))
DOES(ERR_clear_error, WITH0())
GIVES(unsigned long, 0, ERR_peek_error, WITH0())
GIVES(const char *, problem, ERR_reason_error_string, WITH1(unsigned long))
FREES(EVP_KDF_CTX_free, EVP_KDF_CTX *)
GIVES(EVP_KDF_CTX *, NULL, EVP_KDF_CTX_new, WITH1(EVP_KDF *))
GIVES(int, 0, EVP_KDF_derive, WITH4(EVP_KDF_CTX *, unsigned char *, size_t, const OSSL_PARAM *))
GIVES(EVP_KDF *, NULL, EVP_KDF_fetch, WITH3(OSSL_LIB_CTX *, const char *, const char *))
FREES(EVP_KDF_free, EVP_KDF *)
GIVES(int, 0, OPENSSL_init_ssl, WITH2(uint64_t, const OPENSSL_INIT_SETTINGS *))
DOES(OPENSSL_thread_stop, WITH0())
GIVES(OSSL_PARAM, (OSSL_PARAM){0}, OSSL_PARAM_construct_end, WITH0())
GIVES(OSSL_PARAM, (OSSL_PARAM){0}, OSSL_PARAM_construct_octet_string,
      WITH3(const char *, void *, size_t))
GIVES(OSSL_PARAM, (OSSL_PARAM){0}, OSSL_PARAM_construct_utf8_string,
      WITH3(const char *, char *, size_t))
GIVES(const SSL_CIPHER *, NULL, SSL_CIPHER_find, WITH2(SSL *, const unsigned char *))
GIVES(uint64_t, 0, SSL_CTX_clear_options, WITH2(SSL_CTX *, uint64_t))
GIVES(long, 0, SSL_CTX_ctrl, WITH4(SSL_CTX *, int, long, void *))
FREES(SSL_CTX_free, SSL_CTX *)
GIVES(void *, NULL, SSL_CTX_get_ex_data, WITH2(const SSL_CTX *, int))
GIVES(SSL_CTX *, NULL, SSL_CTX_new, WITH1(const SSL_METHOD *))
DOES(SSL_CTX_set_cert_verify_callback, WITH3(SSL_CTX *, verifier *, void *))
GIVES(int, 0, SSL_CTX_set_ciphersuites, WITH2(SSL_CTX *, const char *))
DOES(SSL_CTX_set_default_read_buffer_len, WITH2(SSL_CTX *, size_t))
GIVES(int, 0, SSL_CTX_set_ex_data, WITH3(SSL_CTX *, int, void *))
GIVES(int, 0, SSL_CTX_set_num_tickets, WITH2(SSL_CTX *, size_t))
DOES(SSL_CTX_set_psk_find_session_callback, WITH2(SSL_CTX *, SSL_psk_find_session_cb_func))
DOES(SSL_CTX_set_psk_use_session_callback, WITH2(SSL_CTX *, SSL_psk_use_session_cb_func))
FREES(SSL_SESSION_free, SSL_SESSION *)
GIVES(SSL_SESSION *, NULL, SSL_SESSION_new, WITH0())
DOES(SSL_CTX_set_security_level, WITH2(SSL_CTX *, int))
DOES(SSL_CTX_set_verify, WITH3(SSL_CTX *, int, SSL_verify_cb))
GIVES(int, 0, SSL_SESSION_set1_master_key, WITH3(SSL_SESSION *, const unsigned char *, size_t))
GIVES(int, 0, SSL_SESSION_set_cipher, WITH2(SSL_SESSION *, const SSL_CIPHER *))
GIVES(int, 0, SSL_SESSION_set_protocol_version, WITH2(SSL_SESSION *, int))
GIVES(int, -1, SSL_do_handshake, WITH1(SSL *))
FREES(SSL_free, SSL *)
GIVES(SSL_CTX *, NULL, SSL_get_SSL_CTX, WITH1(const SSL *))
GIVES(int, SSL_ERROR_SSL, SSL_get_error, WITH2(const SSL *, int))
GIVES(BIO *, NULL, SSL_get_rbio, WITH1(const SSL *))
GIVES(int, 0, SSL_get_shutdown, WITH1(const SSL *))
GIVES(int, 0, SSL_has_pending, WITH1(const SSL *))
GIVES(SSL *, NULL, SSL_new, WITH1(SSL_CTX *))
GIVES(int, 0, SSL_key_update, WITH2(SSL *, int))
GIVES(int, 0, SSL_read_ex, WITH4(SSL *, void *, size_t, size_t *))
GIVES(int, 0, SSL_session_reused, WITH1(const SSL *))
DOES(SSL_set_accept_state, WITH1(SSL *))
DOES(SSL_set_bio, WITH3(SSL *, BIO *, BIO *))
DOES(SSL_set_connect_state, WITH1(SSL *))
DOES(SSL_set_verify, WITH3(SSL *, int, SSL_verify_cb))
GIVES(int, 0, SSL_want, WITH1(const SSL *))
GIVES(int, 0, SSL_write_ex, WITH4(SSL *, const void *, size_t, size_t *))
GIVES(const SSL_METHOD *, NULL, TLS_method, WITH0())
DOES(X509_STORE_CTX_set_error, WITH2(X509_STORE_CTX *, int))
#undef LIBRARY

typedef int row_visitor(void *, int, char **, char **);

#define LIBRARY "libsqlite3.so.0"
GIVES(int, SQLITE_CANTOPEN, sqlite3_bind_blob,
      WITH5(sqlite3_stmt *, int, const void *, int, sqlite3_destructor_type))
GIVES(int, SQLITE_CANTOPEN, sqlite3_bind_blob64,
      WITH5(sqlite3_stmt *, int, const void *, sqlite3_uint64, sqlite3_destructor_type))
GIVES(int, SQLITE_CANTOPEN, sqlite3_bind_int64, WITH3(sqlite3_stmt *, int, sqlite3_int64))
GIVES(int, SQLITE_OK, sqlite3_close, WITH1(sqlite3 *))
GIVES(const void *, NULL, sqlite3_column_blob, WITH2(sqlite3_stmt *, int))
GIVES(int, 0, sqlite3_column_bytes, WITH2(sqlite3_stmt *, int))
GIVES(sqlite3_int64, 0, sqlite3_column_int64, WITH2(sqlite3_stmt *, int))
GIVES(int, SQLITE_CANTOPEN, sqlite3_errcode, WITH1(sqlite3 *))
GIVES(const char *, problem, sqlite3_errmsg, WITH1(sqlite3 *))
GIVES(int, SQLITE_CANTOPEN, sqlite3_exec,
      WITH5(sqlite3 *, const char *, row_visitor *, void *, char **))
GIVES(int, SQLITE_OK, sqlite3_finalize, WITH1(sqlite3_stmt *))
GIVES(int, SQLITE_CANTOPEN, sqlite3_open_v2, WITH4(const char *, sqlite3 **, int, const char *))
GIVES(int, SQLITE_CANTOPEN, sqlite3_prepare_v2,
      WITH5(sqlite3 *, const char *, int, sqlite3_stmt **, const char **))
GIVES(int, SQLITE_CANTOPEN, sqlite3_step, WITH1(sqlite3_stmt *))
GIVES(int, 0, sqlite3_system_errno, WITH1(sqlite3 *))
GIVES(sqlite3_vfs *, NULL, sqlite3_vfs_find, WITH1(const char *))
GIVES(int, SQLITE_CANTOPEN, sqlite3_vfs_register, WITH2(sqlite3_vfs *, int))
GIVES(int, SQLITE_OK, sqlite3_vfs_unregister, WITH1(sqlite3_vfs *))
// NOLINTEND(bugprone-macro-parentheses,readability-inconsistent-declaration-parameter-name)
// clang-format on
