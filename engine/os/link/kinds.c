#include "os/link/kinds.h"

#include "os/link/shm/shm.h"
#include "os/link/tls/tls.h"

#include <stdlib.h>

/* A node's address lists its listening sockets in this order. */
static const struct link_kind *const kinds[] = {&shm_kind, &tls_kind, NULL};

coord_status links_open(struct os *os) {
  for (size_t i = 0; kinds[i]; i++) {
    struct transport *transport = calloc(1, kinds[i]->transport_size);
    if (!transport)
      return FAIL_MEMORY();
    *transport = (struct transport){.kind = kinds[i], .os = os, .socket = -1};
    list_append(&os->transports, &transport->in_os);
    kinds[i]->open(transport);
  }
  return COORD_OK;
}
