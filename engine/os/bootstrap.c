#include "os/bootstrap.h"

#include "os/link/listener.h"
#include "os/link/tls.h"

#include <stdio.h>
#include <stdlib.h>

coord_status presence_of_coordinator(struct os *os, const coord_engine_options *options) {
  struct listening listening = {.local = options->transport != COORD_TRANSPORT_TLS,
                                .exactly = options->listen};
  if (options->listen)
    TRY(address_host(options->listen, listening.host));
  else if (!listening.local)
    TRY(host_written("127.0.0.1", listening.host));
  if (options->listen && options->advertise)
    TRY(host_written(options->advertise, listening.host));
  TRY(tls_new(os, options->token_file, true));
  return listener_new(os, &listening);
}

/* A node that is started beside another is called by the same host as that one. */
static coord_status follow(const char *address, struct listening *listening) {
  const char *far = address_far(address);
  return far ? address_host(far, listening->host) : COORD_OK;
}

static coord_status come_over_tcp(struct os *os, const char *address, double seconds, bool patient,
                                  struct listening *listening) {
  int socket = -1;
  TRY(tls_ready(os));
  TRY(socket_reach(address, seconds, patient, &socket));
  tls_use_next(os, socket);
  socket_host(socket, false, listening->host);
  socket_host(socket, true, listening->home);
  return COORD_OK;
}

static bool is_beside(const char *address) {
  return address_is_local(address) || address[0] == EVERY_HOST[0];
}

coord_status presence_of_agent(struct os *os, const coord_engine_options *options, double seconds) {
  struct listening listening = {.local = options->transport != COORD_TRANSPORT_TLS};
  char advertised[HOST_MAX] = "";
  if (options->advertise)
    TRY(host_written(options->advertise, advertised));
  if (options->token_file)
    TRY(tls_new(os, options->token_file, true));
  TRY(is_beside(options->join) ? follow(options->join, &listening)
                               : come_over_tcp(os, options->join, seconds, true, &listening));
  if (advertised[0])
    memcpy(listening.host, advertised, sizeof advertised);
  return listener_new(os, &listening);
}

coord_status presence_of_client(struct os *os, const coord_connect_options *options, bool launched,
                                double seconds) {
  struct listening listening = {.local = address_is_local(options->address)};
  const char *home = launched ? getenv("COORD_HUB_HOST") : NULL;
  bool secure = options->token_file && address_far(options->address);
  if (secure)
    TRY(tls_new(os, options->token_file, false));
  if (!launched && !is_beside(options->address))
    TRY(come_over_tcp(os, options->address, seconds, false, &listening));
  else if (secure)
    TRY(follow(options->address, &listening));
  if (home)
    (void)snprintf(listening.home, sizeof listening.home, "%s", home);
  return listener_new(os, &listening);
}
