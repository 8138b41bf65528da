/* Real TLS links, with OpenSSL made to lack X25519, as a FIPS provider may, and its key updates
 * counted. */
#include "checks.h"

#include "api/api.h"
#include "os/link/tls/tls.h"

#include <openssl/ssl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

static bool lacks_x25519;
static atomic_int refusals, key_updates;

/* The linker sends the engine's calls here. */
// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
long __real_SSL_CTX_ctrl(SSL_CTX *context, int command, long number, void *pointer);
int __real_SSL_key_update(SSL *ssl, int kind);
long __wrap_SSL_CTX_ctrl(SSL_CTX *context, int command, long number, void *pointer);
int __wrap_SSL_key_update(SSL *ssl, int kind);

long __wrap_SSL_CTX_ctrl(SSL_CTX *context, int command, long number, void *pointer) {
  if (!lacks_x25519 || command != SSL_CTRL_SET_GROUPS_LIST || !strstr(pointer, "X25519"))
    return __real_SSL_CTX_ctrl(context, command, number, pointer);
  refusals++;
  return 0;
}

int __wrap_SSL_key_update(SSL *ssl, int kind) {
  key_updates++;
  return __real_SSL_key_update(ssl, kind);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

static void *await_done(void *client) {
  (void)coord_store_wait(client, "done", NULL, NULL);
  return NULL;
}

/* A guest adds to a counter, one call at a time. */
static void count(bool hub_lacks, bool guest_lacks, int64_t calls) {
  coord_engine *engine = NULL;
  coord_client *guest = NULL;
  coord_counters *counters = NULL;
  coord_value *one = NULL;
  pthread_t thread = 0;
  int64_t sum = 0;
  lacks_x25519 = hub_lacks;
  OK(coord_engine_new(&(coord_engine_options){.size = sizeof(coord_engine_options),
                                              .transport = COORD_TRANSPORT_TLS},
                      &engine));
  OK(tls_ready(links_transport(&engine->os, coord_engine_address(engine))));
  lacks_x25519 = guest_lacks;
  assert_int_equal(pthread_create(&thread, NULL, await_done, coord_engine_client(engine)), 0);
  OK(coord_connect(&(coord_connect_options){.size = sizeof(coord_connect_options),
                                            .address = coord_engine_address(engine),
                                            .token_file = coord_engine_token_file(engine)},
                   &guest));
  OK(coord_counters_open(guest, "calls", 1, NULL, &counters));
  for (int64_t call = 1; call <= calls; call++) {
    OK(coord_counters_add(counters, 0, 1, NULL, &sum));
    assert_int_equal(sum, call);
  }
  OK(coord_value_new(&one));
  OK(coord_value_add_int(one, 1));
  OK(coord_store_put(guest, "done", one, NULL));
  coord_value_free(one);
  pthread_join(thread, NULL);
  OK(coord_client_close(guest));
  OK(coord_engine_free(engine));
}

static void either_end_or_both_may_lack_x25519(void **state) {
  count(true, false, 1);
  count(false, true, 1);
  count(true, true, 1);
  assert_int_equal(refusals, 4);
}

static void each_end_changes_its_key_long_before_the_ciphers_bound(void **state) {
  count(false, false, 70000);
  assert_int_equal(key_updates, 2);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(either_end_or_both_may_lack_x25519),
      cmocka_unit_test(each_end_changes_its_key_long_before_the_ciphers_bound),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
