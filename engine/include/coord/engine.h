/* Engines: the coordinator of a run, and the agent of a host. An engine does its work only inside
 * a call into coord. */
#ifndef COORD_ENGINE_H
#define COORD_ENGINE_H

#include <coord/client.h>

typedef struct coord_engine coord_engine;

typedef enum coord_transport {
  COORD_TRANSPORT_AUTO = 0, /* shared memory inside a host */
  COORD_TRANSPORT_TLS = 1   /* TLS on loopback, even inside a host */
} coord_transport;

typedef struct coord_engine_options {
  size_t size; /* sizeof(coord_engine_options) */
  coord_transport transport;
  const char *token_file; /* a coordinator with none makes up a token */
  const char *join;       /* a coordinator's address: the engine is an agent of that run */
} coord_engine_options;

/* A coordinator, or with `join` an agent. An agent takes over its process's SIGCHLD and children,
 * so it wants a process of its own. Fails with INVALID, LIMIT, DENIED, TIMEOUT or IO. */
COORD_API coord_status coord_engine_new(const coord_engine_options *options, coord_engine **engine);

/* An agent first kills every process below it. */
COORD_API void coord_engine_free(coord_engine *engine);

/* The engine's own client, which it frees: "main" on a coordinator. */
COORD_API coord_client *coord_engine_client(coord_engine *engine);

/* Where others reach it, and a file from which this user's processes can read its token. */
COORD_API const char *coord_engine_address(const coord_engine *engine);
COORD_API const char *coord_engine_token_file(const coord_engine *engine);

/* Does the work that is due, waiting at most `timeout` seconds for there to be some. */
COORD_API coord_status coord_engine_step(coord_engine *engine, double timeout);

/* Forks a process that is about to be an agent. The child returns at once with `*child` true. The
 * parent passes SIGTERM and SIGINT on, waits for the child, kills whatever it left, and returns
 * with the status to exit with. Should the parent die first, the agent ends its run. */
COORD_API coord_status coord_engine_guard(bool *child, int *exit_status);

#endif
