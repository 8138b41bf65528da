#include "os/bootstrap.h"

#include "os/link/listener.h"
#include "os/token.h"

#include <stdio.h>
#include <stdlib.h>

static coord_status load_token(struct os *os, const char *path, bool publish) {
  if (!(os->token = malloc(sizeof *os->token)))
    return FAIL_MEMORY();
  TRY(token_open(os->token, path));
  return publish ? token_publish(os->token) : COORD_OK;
}

coord_status bootstrap_coordinator(struct os *os, const coord_engine_options *options) {
  struct listening listening = {.local = options->transport != COORD_TRANSPORT_TLS,
                                .exactly = options->listen};
  if (options->listen)
    TRY(address_host(options->listen, listening.host));
  else if (!listening.local)
    TRY(host_format("127.0.0.1", listening.host));
  if (options->listen && options->advertise)
    TRY(host_format(options->advertise, listening.host));
  TRY(load_token(os, options->token_file, true));
  return listener_open(os, &listening);
}

/* A node that joins one on its own host is reached by the same host name as that one. */
static coord_status inherit_host(const char *address, struct listening *listening) {
  const char *tcp = address_tcp(address);
  return tcp ? address_host(tcp, listening->host) : COORD_OK;
}

static bool is_on_this_host(const char *address) {
  return address_is_local(address) || address[0] == EVERY_HOST[0];
}

coord_status bootstrap_agent(struct os *os, const coord_engine_options *options, double seconds) {
  struct listening listening = {.local = options->transport != COORD_TRANSPORT_TLS};
  char advertised[HOST_MAX] = "";
  if (options->advertise)
    TRY(host_format(options->advertise, advertised));
  if (options->token_file)
    TRY(load_token(os, options->token_file, true));
  TRY(is_on_this_host(options->join)
          ? inherit_host(options->join, &listening)
          : links_reach(os, options->join, seconds, true, listening.host));
  if (advertised[0])
    memcpy(listening.host, advertised, sizeof advertised);
  return listener_open(os, &listening);
}

coord_status bootstrap_client(struct os *os, const coord_connect_options *options, bool launched,
                              double seconds) {
  struct listening listening = {.local = address_is_local(options->address)};
  const char *hub_host = launched ? getenv("COORD_HUB_HOST") : NULL;
  bool secure = options->token_file && address_tcp(options->address);
  if (secure)
    TRY(load_token(os, options->token_file, false));
  if (!launched && !is_on_this_host(options->address))
    TRY(links_reach(os, options->address, seconds, false, listening.host));
  else if (secure)
    TRY(inherit_host(options->address, &listening));
  if (hub_host)
    (void)snprintf(os->hub_host, sizeof os->hub_host, "%s", hub_host);
  return listener_open(os, &listening);
}
